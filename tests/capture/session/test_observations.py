"""What a session adds to torch's events: marks, the unprofiled step time, and Inductor's skipped graphs."""

import gc
import time
from unittest import mock

import pytest
from recordings import events, load

import graphprof
from graphprof.capture.session import graph_skips
from graphprof.capture.session.step_timer import StepTimer
from graphprof.common.record import COMPILE_MARK, GC_MARK

torch = pytest.importorskip("torch")
schedule = torch.profiler.schedule


def record_of(session, cycle=0):
    return load(session.paths[cycle])["graphprof"]


def marked(session, name):
    return events(session.paths[0], cat="user_annotation", name=name)


@pytest.fixture
def eager_collector():
    thresholds = gc.get_threshold()
    gc.set_threshold(20, 1 << 20, 1 << 20)
    yield
    gc.set_threshold(*thresholds)


def test_an_automatic_collection_is_marked_for_as_long_as_it_takes(tmp_path, eager_collector):
    finalised = []

    class Slow:
        def __del__(self):
            time.sleep(0.03)
            finalised.append(True)

    callbacks = list(gc.callbacks)
    with graphprof.session(tmp_path, with_stack=True) as session:
        gc.collect(0)
        garbage = Slow()
        garbage.itself = garbage
        del garbage
        kept = []
        while not finalised:
            kept.append([])
    assert max(event["dur"] for event in marked(session, GC_MARK)) >= 30_000
    assert gc.callbacks == callbacks


def test_each_compilation_is_marked_and_collections_stay_out_of_the_compiled_code(tmp_path, eager_collector):
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, dynamic=False)
    def step(x):
        return x.cos()

    step(torch.ones(1))
    with graphprof.session(tmp_path) as session:
        torch.compiler.reset()
        for size in 2, 2, 3:
            step(torch.ones(size))
        compiled = len(graphs)
    assert len(marked(session, COMPILE_MARK)) == compiled - 1 == 2 and marked(session, GC_MARK)
    assert not any("profiler" in graph.code for graph in graphs)


@pytest.mark.skipif(not hasattr(torch.compiler, "set_stance"), reason="needs torch 2.6")
@pytest.mark.filterwarnings("ignore:.*gc.collect")
def test_a_collection_inside_compiled_code_is_not_compiled(tmp_path):
    @torch.compile(backend="eager")
    def step(x):
        y = x.cos()
        gc.collect(0)
        return y.sin()

    step(torch.ones(2))
    with graphprof.session(tmp_path) as session, torch.compiler.set_stance("fail_on_recompile"):
        step(torch.ones(2))
    assert marked(session, GC_MARK) and not marked(session, COMPILE_MARK)


def test_the_usual_unprofiled_step_leaves_out_warm_up_outliers_and_profiled_steps(tmp_path, monkeypatch):
    now = [0]
    monkeypatch.setattr(
        "graphprof.capture.session.step_timer.time", type("Clock", (), {"perf_counter_ns": lambda: now[0]})
    )
    monkeypatch.setattr("graphprof.capture.cuda.in_use", lambda: False)
    with graphprof.session(tmp_path, schedule=schedule(wait=5, warmup=1, active=1)) as session:
        for length in [9000, 500, 10, 11, 10, 70, 70, 900, 20, 20, 300, 21, 70, 70]:
            now[0] += length
            session.step()
    assert [record_of(session, cycle)["unprofiled_step_ns"] for cycle in (0, 1)] == [10, 20]


@pytest.mark.parametrize("options", [{}, {"schedule": schedule(wait=2, warmup=1, active=1)}])
def test_too_few_unprofiled_steps_give_no_time(tmp_path, options):
    with graphprof.session(tmp_path, **options) as session:
        for _ in range(4):
            session.step()
    assert record_of(session)["unprofiled_step_ns"] is None


def test_a_gpu_that_torch_does_not_drive_gives_no_time(monkeypatch):
    monkeypatch.setattr("graphprof.capture.cuda.in_use", lambda: True)
    monkeypatch.setattr("graphprof.capture.cuda.record_event", lambda _: None)
    timer = StepTimer()
    for step in range(5):
        timer.step_ended(step)
    assert timer.usual_step_ns() is None


@pytest.mark.gpu
def test_a_gpu_bound_step_is_timed_although_the_host_runs_ahead(tmp_path):
    def step():
        torch.cuda._sleep(40_000_000)  # 20 ms or more

    torch.ones(1, device="cuda")
    step()
    torch.cuda.synchronize()
    ran_ahead = []
    with graphprof.session(tmp_path, steps=range(6, 8)) as session:
        for _ in range(8):
            step()
            session.step()
            ran_ahead.append(not torch.cuda.current_stream().query())
    kernel_ns = min(event["dur"] for event in events(session.paths[0], cat="kernel")) * 1000
    print(f"unprofiled step {record_of(session)['unprofiled_step_ns']} ns, its kernel {kernel_ns:.0f} ns")
    assert all(ran_ahead[:4])
    assert record_of(session)["unprofiled_step_ns"] == pytest.approx(kernel_ns, rel=0.25)


def skip(reason):
    from torch._inductor.cudagraph_utils import log_cudagraph_skip_and_bump_counter

    log_cudagraph_skip_and_bump_counter(reason)


def test_inductor_s_reasons_are_kept_once_each_from_waiting_steps_too(tmp_path, monkeypatch):
    # torch would log the name that is not UTF-8, and xdist cannot pass such a log on.
    monkeypatch.setattr("logging.Logger.warning", lambda *_, **__: None)
    with graphprof.session(tmp_path, steps=range(2, 3)) as session:
        for _ in range(3):
            skip('skipping cudagraphs due to mutated inputs. Found from:\n  File "caf\udce9.py"')
            session.step()
    assert record_of(session)["graph_skips"][-1:] == [
        'skipping cudagraphs due to mutated inputs. Found from:\n  File "caf?.py"'
    ]
    assert len(set(record_of(session)["graph_skips"])) == len(record_of(session)["graph_skips"])


def test_attach_keeps_a_bounded_number_of_reasons_from_before_the_profile(tmp_path):
    with graphprof.attach():
        for number in range(graph_skips.MOST_REASONS + 5):
            skip(f"reason {number}")
        with torch.profiler.profile() as profiler:
            pass
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    reasons = load(tmp_path / "trace.json")["graphprof"]["graph_skips"]
    assert "reason 0" in reasons and len(reasons) == graph_skips.MOST_REASONS


@pytest.fixture
def fresh_compiler():
    yield
    torch.compiler.reset()
    torch._dynamo.utils.clear_compilation_metrics()


def test_a_skip_in_an_earlier_compilation_is_found(tmp_path, fresh_compiler):
    if not hasattr(torch._dynamo.utils.CompilationMetrics, "cudagraph_skip_reason"):
        pytest.skip("this torch does not remember it")
    torch.compile(lambda x: x.cos(), backend=lambda graph, _: skip("skipping, a CPU op") or graph)(torch.ones(1))
    with graphprof.session(tmp_path) as session:
        pass
    assert record_of(session)["graph_skips"][-1] == "skipping, a CPU op"


def test_an_earlier_skip_for_a_changed_input_is_worded_as_torch_did(tmp_path, monkeypatch):
    from torch._inductor import cudagraph_trees as trees

    manager, logged = mock.MagicMock(warned_mutation=set()), []
    placeholder = mock.Mock(users=[], mutating_use_stack_trace="train.py:41")
    manager.ids_to_funcs = {
        7: mock.Mock(placeholders=[placeholder] * 2, mutated_input_idxs=[0, 1], static_input_idxs=[0])
    }
    manager._get_cuda_graph_recorded_tensor_checker = lambda: lambda _: False
    monkeypatch.setattr(trees, "log_cudagraph_skip_and_bump_counter", logged.append)
    monkeypatch.setitem(trees.local.tree_manager_containers, 99, mock.Mock(tree_manager=manager))
    trees.CUDAGraphTreeManager._update_non_cudagraph_managed_mutation(manager, 7, [None, None])
    with graphprof.session(tmp_path) as session:
        pass
    assert "mutated inputs (1 instances)" in logged[0] and logged[0] in record_of(session)["graph_skips"]


@pytest.mark.gpu
def test_a_skip_from_before_the_session_is_found(tmp_path, fresh_compiler):
    step, x = torch.compile(lambda x: x.add_(1).cos(), mode="reduce-overhead"), torch.ones(8, device="cuda")
    step(x)
    with graphprof.session(tmp_path, graphs=True) as session:
        step(x)
    assert any("mutated inputs" in reason for reason in record_of(session)["graph_skips"])
