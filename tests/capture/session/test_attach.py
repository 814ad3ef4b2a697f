import gc
import gzip
import inspect
import json
import os
import sys
import time
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recordings import events, load, mark, marks, replay_is_off, run_script

import graphprof
from graphprof import GraphprofWarning
from graphprof.capture.session.sampler import ClockSample
from graphprof.common.record import COUNTER_CATEGORY
from graphprof.common.zstd import zstd

torch = pytest.importorskip("torch")
profile, schedule = torch.profiler.profile, torch.profiler.schedule

pytestmark = pytest.mark.filterwarnings("ignore:.*clears events")


def process_state():
    patched = (torch.autograd.profiler.profile, profile, torch.cuda.CUDAGraph)
    finders = [finder for finder in sys.meta_path if "graphprof" in type(finder).__module__]
    collectors = [callback for callback in gc.callbacks if "graphprof" in repr(callback)]
    return [dict(vars(owner)) for owner in patched], finders, collectors, replay_is_off()


@pytest.fixture(autouse=True)
def everything_is_put_back():
    before = process_state()
    yield
    assert process_state() == before


@pytest.fixture
def exported(tmp_path):
    def export(profiler, name="trace.json", **options):
        profiler.export_chrome_trace(str(tmp_path / name), **options)
        assert not [file for file in os.listdir(tmp_path) if file.startswith(".")]
        return load(tmp_path / name)

    return export


@pytest.fixture
def one_clock_sample(monkeypatch):
    class Sampler:
        gpus = ()

        def __init__(self):
            self.samples = [ClockSample(time.time_ns(), 0, {"sm_mhz": 1980.0})]

        def stop(self):
            pass

    monkeypatch.setattr("graphprof.capture.session.cycle.Sampler", Sampler)
    monkeypatch.setattr("graphprof.capture.session.cycle.cuda.driver", lambda: True)
    monkeypatch.setattr("graphprof.capture.session.cycle.cuda.devices_in_use", list)


@pytest.mark.parametrize("kind", [profile, torch.autograd.profiler.profile])
def test_graphs_are_off_only_while_the_profiler_runs(kind, exported):
    with graphprof.attach():
        assert not replay_is_off()
        with kind() as profiler:
            assert replay_is_off()
            mark("inside")
        assert not replay_is_off()
    trace = exported(profiler)  # also after detaching
    assert marks(trace) == ["inside"]
    assert (trace["graphprof"]["graphs"], trace["graphprof"]["own_profiler"]) == (False, True)
    assert trace["graphprof"]["switches"]


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
@pytest.mark.parametrize("options", [{}, {"use_python_export": True}])
def test_every_way_to_export_has_the_clock_and_the_owner_s_metadata(one_clock_sample, exported, name, options):
    if not options.keys() <= inspect.signature(profile.export_chrome_trace).parameters.keys():
        pytest.skip("this torch has no exporter in Python")
    with graphprof.attach():
        with profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            profiler.add_metadata_json("mine", '{"a": 1}')
            mark("inside")
        trace = exported(profiler, name, **options)
    (clock,), (inside,) = events(trace, cat=COUNTER_CATEGORY), events(trace, name="mark:inside")
    assert trace["mine"] == {"a": 1} and "graphprof" in trace
    assert clock["args"]["value"] == 1980 and abs(inside["ts"] - clock["ts"]) < 60e6


@pytest.mark.parametrize("suffix", [".json", ".json.gz", ".json.zst"])
def test_the_record_is_added_whatever_the_exporter_compresses_with(tmp_path, monkeypatch, suffix):
    """From torch 2.16 on, the exporter in Python writes zstd too."""
    opener = {".json": open, ".json.gz": gzip.open, ".json.zst": zstd.open}[suffix]

    def export(profiler, path):
        profiler.kineto_results.save(plain := str(tmp_path / "plain"))
        with opener(path, "wb") as file, open(plain, "rb") as source:
            file.write(source.read())

    monkeypatch.setattr(torch.autograd.profiler.profile, "export_chrome_trace", export)
    with graphprof.attach(), torch.autograd.profiler.profile() as profiler:
        mark("inside")
    profiler.export_chrome_trace(path := str(tmp_path / f"trace{suffix}"))
    with opener(path, "rb") as file:
        trace = json.load(file)
    assert marks(trace) == ["inside"] and trace["graphprof"]["switches"]


def test_a_profile_that_was_analysed_exports_with_one_record(tmp_path):
    with graphprof.attach(), profile() as profiler:
        mark("inside")
    assert graphprof.analyze(profiler).to_dict()["traces"][0]["session"]["graphs"] is False
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    keys = json.loads((tmp_path / "trace.json").read_text(), object_pairs_hook=lambda pairs: [k for k, _ in pairs])
    assert keys.count("graphprof") == 1


def test_each_cycle_of_a_schedule_is_switched_and_its_waiting_steps_are_timed(tmp_path):
    off, handler = [], torch.profiler.tensorboard_trace_handler(str(tmp_path), use_gzip=True)
    with graphprof.attach(), profile(schedule=schedule(wait=3, warmup=1, active=1), on_trace_ready=handler) as profiler:
        for step in range(10):
            off.append(int(replay_is_off()))
            mark(step)
            time.sleep(0.01)
            profiler.step()
    assert off == [0, 0, 0, 1, 1] * 2
    traces = [load(path) for path in sorted(tmp_path.iterdir())]
    assert [marks(trace) for trace in traces] == [["4"], ["9"]]
    assert all(trace["graphprof"]["unprofiled_step_ns"] >= 10e6 for trace in traces)


def test_graphs_true_leaves_replay_on(exported):
    with graphprof.attach(graphs=True), profile() as profiler:
        assert not replay_is_off()
    assert exported(profiler)["graphprof"]["graphs"] is True


def test_with_two_handles_the_latest_decides_and_the_last_to_leave_restores(exported):
    first, second = graphprof.attach(), graphprof.attach(graphs=True)
    with profile():
        assert not replay_is_off()
    second.detach()
    second.detach()
    with profile():
        assert replay_is_off()
    assert "attached" in repr(first) and "detached" in repr(second)
    first.detach()
    with profile() as profiler:
        assert not replay_is_off()
    assert "graphprof" not in exported(profiler)


def test_attaching_or_detaching_in_mid_profile_leaves_the_trace_whole(exported):
    with profile() as early, graphprof.attach():
        mark("early")
    handle = graphprof.attach()
    with profile() as late:
        mark("before")
        handle.detach()
        assert not replay_is_off()
        mark("after")
    assert marks(trace := exported(early)) == ["early"] and "graphprof" not in trace
    assert marks(trace := exported(late)) == ["before", "after"] and trace["graphprof"]["own_profiler"] is False


def test_a_session_keeps_its_own_settings(tmp_path):
    with graphprof.attach(), graphprof.session(tmp_path, graphs=True) as session:
        assert not replay_is_off()
    assert gzip.decompress(session.paths[0].read_bytes()).count(b'"format_version"') == 1


def test_a_session_inside_the_owner_s_profile_adds_no_second_record(tmp_path):
    with graphprof.attach(), profile() as profiler, pytest.warns(GraphprofWarning), graphprof.session(tmp_path):
        pass
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    assert (tmp_path / "trace.json").read_text().count('"format_version"') == 1


def test_a_profiler_that_fails_to_start_leaves_replay_on(monkeypatch):
    def refuse(*_):
        raise RuntimeError("no CUPTI")

    monkeypatch.setattr(torch.autograd.profiler, "_prepare_profiler", lambda *_, **__: refuse())
    with graphprof.attach():
        profiler = profile()
        with pytest.raises(RuntimeError, match="no CUPTI"):
            profiler.start()
        profiler.profiler = None
        assert not replay_is_off()


def test_a_failure_to_add_the_record_leaves_torch_s_file(exported, monkeypatch):
    def full_disk(source, draft, *_, **__):
        draft.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("graphprof.capture.session.splice.splice", full_disk)
    with graphprof.attach(), profile() as profiler:
        mark("inside")
    with pytest.warns(GraphprofWarning, match="stays as torch wrote it.*No space"):
        assert marks(exported(profiler)) == ["inside"]


@pytest.mark.filterwarnings("ignore:.*export_memory_timeline")
def test_torch_s_own_tables_and_memory_profile_still_work(tmp_path):
    with graphprof.attach(), profile(record_shapes=True, profile_memory=True, with_stack=True) as profiler:
        mark("inside")
    assert "aten::add" in profiler.key_averages().table(row_limit=-1)
    profiler.export_memory_timeline(str(tmp_path / "memory.json"), device="cpu")
    assert len(load(tmp_path / "memory.json")) == 2


def test_a_profiler_that_graphprof_or_inductor_starts_as_a_stopwatch_is_left_alone():
    source = "with profile():\n    off = replay_is_off()"
    with graphprof.attach():
        for module, off in ("torch._inductor.utils", False), ("graphprof.capture.bench.timers", False), ("job", True):
            exec(source, names := {"__name__": module, "profile": profile, "replay_is_off": replay_is_off})
            assert names["off"] == off


def test_a_finished_profiler_is_freed_at_once():
    with graphprof.attach():
        with torch.autograd.profiler.profile() as profiler:
            mark("inside")
        reference = weakref.ref(profiler)
        del profiler
        assert reference() is None


@pytest.mark.slow
def test_a_forked_worker_is_attached_too_and_leaves_its_parent_s_profile_alone(tmp_path):
    run_script(
        """
        import os, torch, graphprof
        from recordings import mark, replay_is_off

        def forked(action):
            if (pid := os.fork()) == 0:
                os._exit(int(not action()))
            assert os.waitpid(pid, 0)[1] == 0

        def work():
            with torch.profiler.profile() as profiler:
                mark("worker")
            profiler.export_chrome_trace("worker.json")
            return True

        handle = graphprof.attach()
        forked(work)
        with torch.profiler.profile() as profiler:
            forked(lambda: not replay_is_off() and handle.detach() is None)
            assert replay_is_off()
            mark("parent")
        profiler.export_chrome_trace("parent.json")
        """,
        tmp_path,
        CUDA_VISIBLE_DEVICES="",
    )
    for name in "worker", "parent":
        assert marks(trace := load(tmp_path / f"{name}.json")) == [name] and trace["graphprof"]["own_profiler"]


@given(st.lists(st.sampled_from(["attach", "attach graphs", "detach first", "detach last", "toggle"]), max_size=10))
def test_any_order_of_attaching_detaching_and_profiling_switches_rightly_and_leaves_nothing(actions):
    before, handles, running, off = process_state(), [], None, False
    for action in actions:
        if action.startswith("attach"):
            handles.append((graphprof.attach(graphs := "graphs" in action), graphs))
        elif action == "toggle" and running is None:
            running, off = (
                profile(activities=[torch.profiler.ProfilerActivity.CPU]),
                bool(handles) and not handles[-1][1],
            )
            running.start()
        elif action == "toggle":
            running, off = running.stop(), False
        elif handles:
            handles.pop(0 if "first" in action else -1)[0].detach()
            off = off and bool(handles)
        assert replay_is_off() == off
    for handle, _ in handles:
        handle.detach()
    if running is not None:
        running.stop()
    assert process_state() == before


def test_a_bad_argument_attaches_nothing():
    with pytest.raises(TypeError, match="graphs must be True or False"):
        graphprof.attach("yes")
