"""Profiles of captures beside the program's own, on real torch. A capture itself needs a GPU: see test_gpu.py."""

import cProfile
import json
import threading
import time
import types

import pytest

from graphprof.capture.graphs.profile import CaptureProfile
from graphprof.capture.profiler import owner

torch = pytest.importorskip("torch")


@pytest.fixture
def kineto():
    stopped = []
    listener = types.SimpleNamespace(program_started=lambda: None, program_stopped=stopped.append)
    shared = CaptureProfile(torch, listener)
    owner.subscribe(shared)
    shared.stopped = stopped
    yield shared
    shared.stop()
    owner.unsubscribe(shared)
    assert not torch.autograd._profiler_enabled()
    assert not torch.autograd.profiler._is_profiler_enabled


def ops(result):
    return {event.name() for event in result.events()} & {"aten::sin", "aten::cos"}


def test_a_profiler_that_warms_up_keeps_its_trace_and_metadata(kineto, tmp_path):
    with torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=1)) as profile:
        profile.add_metadata("mine", "kept")
        for _ in range(2):
            assert kineto.start(details=True)
            torch.ones(1).sin()
            assert ops(kineto.stop()) == {"aten::sin"}
        profile.step()
        torch.ones(1).cos()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert {event["name"] for event in trace["traceEvents"]} & {"aten::sin", "aten::cos"} == {"aten::cos"}
    assert trace["mine"] == "kept"


def test_a_recording_profiler_is_left_alone_and_hands_over_its_events(kineto):
    with torch.profiler.profile():
        assert not kineto.start(details=True)
        torch.ones(1).sin()
        assert kineto.stop() is None
    assert [ops(result) for result in kineto.stopped] == [{"aten::sin"}]
    assert kineto.start(details=True)


@pytest.mark.parametrize("warmup", [0, 1])
def test_a_profiler_that_starts_during_a_capture_takes_over(kineto, warmup):
    profile = torch.profiler.profile(schedule=torch.profiler.schedule(wait=1 - warmup, warmup=1, active=1))
    with profile:
        assert kineto.start(details=True)
        torch.ones(1).sin()
        for _ in range(2 - warmup):
            profile.step()
        assert torch.autograd.profiler._is_profiler_enabled
        assert kineto.stop() is None
        torch.ones(1).cos()
    assert ops(profile.profiler.kineto_results) == {"aten::cos"}


def test_a_profiler_on_another_thread_waits_for_the_capture(kineto):
    def profile():
        with torch.profiler.profile():
            torch.ones(1).cos()

    assert kineto.start(details=True)
    thread = threading.Thread(target=profile)
    thread.start()
    time.sleep(0.2)
    torch.ones(1).sin()
    ours = kineto.stop()
    thread.join()
    assert ops(ours) == {"aten::sin"}
    assert [ops(result) for result in kineto.stopped] == [{"aten::cos"}]


def test_a_python_profiler_keeps_running(kineto):
    def afterwards():
        pass

    with cProfile.Profile() as python:
        assert kineto.start(details=True)
        kineto.stop()
        afterwards()
    assert afterwards.__code__ in [entry.code for entry in python.getstats()]
