"""CUPTI is detached after a profile, or its cost is told once."""

import os
import sys
import warnings

import pytest
from recordings import run_script

from graphprof.capture.profiler import cupti

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUPTI is detached only on Linux")


@pytest.mark.parametrize(
    ("cuda", "variables", "kept", "detaches", "told"),
    [
        ("13.0", {}, False, True, ""),
        ("12.6", {}, False, True, ""),
        ("12.4", {}, False, False, "on CUDA 12.4"),
        ("12.4", {"TEARDOWN_CUPTI": "1"}, False, True, ""),
        ("13.0", {"TEARDOWN_CUPTI": "0"}, False, False, ""),
        ("12.8", {"TEARDOWN_CUPTI": "0", "DISABLE_CUPTI_LAZY_REINIT": "1"}, False, False, "torch asks"),
        ("13.0", {"CUDA_INJECTION64_PATH": "libtool.so"}, False, False, ""),
        ("13.0", {}, True, False, "a reason"),
        (None, {}, False, False, ""),
    ],
)
def test_when_it_is_detached(monkeypatch, cuda, variables, kept, detaches, told):
    waits = []
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(cupti, "_cost_was_told", False)
    monkeypatch.setattr(cupti, "_keepers", set())
    monkeypatch.setattr(cupti, "_call_runtime_while_alive", lambda _: waits.append(os.environ["TEARDOWN_CUPTI"]))
    monkeypatch.setattr(os, "environ", dict(variables))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            if kept:
                cupti.keep_attached("keeper", "a reason")
            with cupti.detached_afterwards():
                pass
    assert waits == ["1", "1"] * detaches and os.environ == variables
    assert [told in str(each.message) for each in caught] == [True] * bool(told)


# CUPTI has a thread of its own for as long as it is attached.
BACK_TO_BACK = """
import faulthandler, os, threading, torch, graphprof
from recordings import events

faulthandler.dump_traceback_later(45, exit=True)

def threads():
    return len(os.listdir("/proc/self/task"))

x = torch.ones(256, 256, device="cuda")
{build}
for _ in range(4):
    step()
counts = []
for _ in range(20):
    with graphprof.session(graphs={graphs}) as session:
        for _ in range(3):
            step()
    step()
    counts.append(len(events(session.paths[0], cat="kernel")))
assert counts == [counts[0]] * 20 and counts[0] >= 3 and "TEARDOWN_CUPTI" not in os.environ, counts

detached = threads()
with torch.profiler.profile() as plain:
    step()
assert threads() > detached and any(event.device_type.name == "CUDA" for event in plain.events())
"""
GRAPH = """
x.sin_()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x.sin_().cos_()
step = graph.replay
"""
COMPILED = """
compiled = torch.compile(lambda x: (x @ x).sin(), mode="reduce-overhead")
step = lambda: compiled(x)
"""
BUSY_THREADS = """
import ctypes, torch._inductor.config

def poll(stream=torch.cuda.Stream()):  # as NCCL's watchdog does, but without a pause
    query = ctypes.CDLL(torch._C.__file__).cudaStreamQuery  # outside the GIL
    while threading.main_thread().is_alive():
        assert query(ctypes.c_void_p(stream.cuda_stream)) == 0

for _ in range(3):
    threading.Thread(target=poll).start()
step = x.sin_
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("build", "graphs"),
    [(GRAPH, True), (COMPILED, True), (COMPILED, False), (BUSY_THREADS, False)],
    ids=["graph", "compiled with graphs", "compiled", "busy threads"],
)
def test_twenty_sessions_back_to_back_lose_no_kernel_and_leave_it_detached(tmp_path, build, graphs):
    done = run_script(BACK_TO_BACK.format(build=build, graphs=graphs), tmp_path)
    assert "GraphprofWarning" not in done.stderr
