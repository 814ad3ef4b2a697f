import threading
import time

import pytest
from recordings import events, load, on_a_thread, run_script

import graphprof
from graphprof.common.record import COOLDOWN_MARK, COUNTER_CATEGORY, COUNTERS, PROBE_MARK

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


@pytest.fixture
def x():
    return torch.zeros(1024, device="cuda").add_(1)


def test_the_clock_is_stored_on_the_traces_own_time_axis(tmp_path, x):
    with graphprof.session(tmp_path) as session:
        x.add_(1)
        time.sleep(0.2)
        x.add_(1)
    trace = load(session.paths[0])
    first, last = sorted(event["ts"] for event in events(trace, cat="kernel"))
    clock = events(trace, cat=COUNTER_CATEGORY, name="SM clock (MHz)", pid=0)
    (gpu,) = trace["graphprof"]["gpus"]
    assert {event["name"] for event in events(trace, cat=COUNTER_CATEGORY)} == set(COUNTERS)
    assert clock[0]["ts"] < first < clock[2]["ts"] and last < clock[-1]["ts"]
    assert all(0 < event["args"]["value"] <= gpu["max_sm_mhz"] for event in clock)
    assert gpu["uuid"] == f"GPU-{torch.cuda.get_device_properties(0).uuid}"


def test_sampling_can_be_left_off(tmp_path, x):
    with graphprof.session(tmp_path, sample_clock=False) as session:
        x.add_(1)
    assert events(session.paths[0], cat="kernel")
    assert not events(session.paths[0], cat=COUNTER_CATEGORY)


@pytest.fixture
def another_thread():
    """With one, a session stops recording ops a moment before it stops recording kernels."""
    threading.Thread(target=(done := threading.Event()).wait).start()
    yield
    done.set()


def test_every_probe_kernel_is_recognised_and_gives_a_possible_clock(tmp_path, x, another_thread):
    """A later session's probe thread may take over an earlier one's handle, and Kineto then gives it that one's id."""
    for _ in range(4):
        with graphprof.session(tmp_path, probe_clock=True) as session:
            x.add_(1)
            time.sleep(0.1)
        trace = load(session.paths[0])
        probes = [event for event in events(trace, cat="kernel") if "spin" in event["name"]]
        assert len(probes) == len(events(trace, cat="user_annotation", name=PROBE_MARK)) > 1
        (kernel,) = graphprof.analyze(session.paths[0]).traces[0].devices[0].top_kernels
        assert "spin" not in kernel.name
        for probe in probes:
            assert trace["graphprof"]["probe_cycles"] / probe["dur"] < trace["graphprof"]["gpus"][0]["max_sm_mhz"]


def test_a_server_starts_runs_and_stops_on_three_threads(tmp_path, x):
    session = graphprof.session(tmp_path)
    on_a_thread(session.start)
    x.add_(1)
    on_a_thread(session.stop)
    (kernel,) = events(session.paths[0], cat="kernel")
    (op,) = events(session.paths[0], cat="cpu_op", name="aten::add_")
    assert kernel["args"]["External id"] == op["args"]["External id"]


def test_starting_or_stopping_inside_a_capture_leaves_the_graph_whole(tmp_path, x):
    graph, before = torch.cuda.CUDAGraph(), graphprof.session(tmp_path, graphs=True).start()
    with torch.cuda.graph(graph):
        x.add_(1)
        before.stop()
        with pytest.warns(graphprof.GraphprofWarning, match="being captured"), graphprof.session(tmp_path) as inside:
            x.add_(1)
        with pytest.warns(graphprof.GraphprofWarning, match="being captured"):
            graphprof.cooldown()
    graph.replay()
    assert x[0].item() == 3
    assert len(before.paths) == 1 and not inside.paths


def test_a_graph_can_be_captured_while_the_clock_is_sampled_and_probed(tmp_path, x):
    graph = torch.cuda.CUDAGraph()
    with graphprof.session(tmp_path, graphs=True, probe_clock=True), torch.cuda.graph(graph):
        x.add_(1)
        time.sleep(0.12)
    graph.replay()
    assert x[0].item() == 2


def test_cuda_is_left_alone_until_the_program_uses_it(tmp_path):
    run_script(
        """
        import time, torch, graphprof
        from graphprof.capture import cuda
        from recordings import events

        with graphprof.session(probe_clock=True) as idle:
            graphprof.cooldown()
        assert idle.paths and not torch.cuda.is_initialized() and not cuda.devices_in_use()
        with graphprof.session() as late:
            torch.ones(4, device="cuda")
        assert events(late.paths[0], name="SM clock (MHz)") and events(late.paths[0], cat="kernel")
        """,
        tmp_path,
    )


def test_a_cuda_error_passes_through_and_the_trace_so_far_is_saved(tmp_path):
    run_script(
        """
        import os, pytest, torch, graphprof
        from recordings import mark, marks, replay_is_off

        x = torch.zeros(4, device="cuda")
        with pytest.raises(RuntimeError, match="device-side assert"), graphprof.session() as session:
            mark("before")
            x[torch.tensor([99], device="cuda")].cpu()
        assert not replay_is_off() and not torch.autograd._profiler_enabled()
        assert marks(session.paths[0]) == ["before"]
        """,
        tmp_path,
    )


def test_the_users_profiler_keeps_all_its_kernels(tmp_path):
    run_script(
        """
        import torch, graphprof
        from recordings import events, on_a_thread

        x = torch.zeros(4, device="cuda")
        with torch.profiler.profile() as outer:
            x.add_(1)
            with graphprof.session():
                x.add_(1)
            x.add_(1)
        with graphprof.session() as session:
            x.add_(1)
            with torch.profiler.profile() as inner:
                x.add_(1).add_(1)
        outer.export_chrome_trace("outer.json")
        inner.export_chrome_trace("inner.json")
        assert [len(events(path, cat="kernel")) for path in ("outer.json", "inner.json", *session.paths)] == [3, 2, 1]

        def theirs_on_a_thread():
            with torch.profiler.profile() as profiler:
                x.add_(1).add_(1)
            profiler.export_chrome_trace("thread.json")

        with graphprof.session() as lost:
            x.add_(1)
            on_a_thread(theirs_on_a_thread)
        with graphprof.session() as session:
            x.add_(1)
        assert [len(events(path, cat="kernel")) for path in ("thread.json", *lost.paths, *session.paths)] == [2, 1]
        """,
        tmp_path,
    )


def test_cooldown_drains_the_gpu_and_marks_the_rest(tmp_path):
    with graphprof.session(tmp_path) as session:
        torch.cuda._sleep(20_000_000)
        rested = graphprof.cooldown()
    (kernel,) = events(session.paths[0], cat="kernel")
    (rest,) = events(session.paths[0], cat="user_annotation", name=COOLDOWN_MARK)
    assert rest["ts"] > kernel["ts"] + kernel["dur"] - 500
    assert rest["dur"] >= rested * 1e6 >= 200_000
