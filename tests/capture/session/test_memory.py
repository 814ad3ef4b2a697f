"""session(memory=True) on the CPU, and its use of CUDA's allocator against a stand-in."""

import pickle
import sys
import time
import warnings

import pytest
from allocating import MIB, frames, segment

import graphprof
from graphprof.capture.session import memory as capture

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
on_the_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, test_memory_gpu.py covers this")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(32, 128), torch.nn.Linear(128, 32)

    def forward(self, x):
        return x + self.down(torch.nn.functional.gelu(self.up(x)))


def trained(folder, batch=1024, code=""):
    with graphprof.session(folder, steps=range(3), memory=True) as session:
        model = torch.nn.Sequential(*(Block() for _ in range(6)))
        model[0].up.requires_grad_(False)
        exec(code, {"model": model})
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(batch, 32)).sum().backward()
            optimizer.step()
            session.step()
    return session.report.traces[0].memory[0]


@on_the_cpu
@pytest.mark.slow
def test_the_suggested_code_saves_what_was_promised_and_twice_the_batch_holds(tmp_path):
    plain = trained(tmp_path)
    remedy = plain.remedies[0]

    assert plain.at_peak_bytes["parameter"] == 6 * 4 * (2 * 32 * 128 + 128 + 32)
    assert any(each.name.endswith("/Block_3") for each in plain.modules)
    assert (remedy.remedy, plain.growth_bytes) == ("checkpoint", 0)
    assert plain.peak_bytes - trained(tmp_path, code=remedy.code).peak_bytes == pytest.approx(
        remedy.saving_bytes, rel=0.1
    )
    assert trained(tmp_path, 2048).peak_bytes == pytest.approx(plain.peak_at_twice_the_batch_bytes, rel=0.02)


@on_the_cpu
def test_the_error_goes_on_and_the_trace_is_saved(tmp_path):
    with pytest.raises(RuntimeError, match="allocate"), graphprof.session(tmp_path, memory=True) as session:
        torch.empty(1 << 60, dtype=torch.uint8)

    assert session.report.traces[0].memory[0].out_of_memory.requested_bytes == 1 << 60


@pytest.fixture
def allocator(monkeypatch):
    """The settings that the allocator's history was given, in turn."""
    settings, stack = [], frames(("train.py", 7, "step"))
    failure = {"action": "oom", "size": 8 * MIB, "time_us": time.time_ns() // 1000, "frames": stack}
    snapshot = {"segments": [segment(1 << 32, MIB, MIB)], "device_traces": [[failure]]}
    monkeypatch.setattr(torch.cuda, "_lazy_call", lambda call: call())
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda.memory, "_snapshot", lambda: pickle.loads(pickle.dumps(snapshot)))
    monkeypatch.setattr(torch.cuda.memory, "_record_memory_history", lambda mode, **more: settings.append((mode, more)))
    monkeypatch.setattr(torch._C, "_cuda_isHistoryEnabled", lambda: bool(settings and settings[-1][0]), raising=False)
    return settings


@on_the_cpu
def test_a_failure_before_the_recorded_steps_leaves_a_snapshot_and_no_history(tmp_path, allocator):
    error, session = (
        torch.cuda.OutOfMemoryError("CUDA out of memory"),
        graphprof.session(tmp_path, steps=3, memory=True),
    )
    with warnings.catch_warnings(record=True) as said, pytest.raises(RuntimeError) as raised, session:
        warnings.simplefilter("always")
        raise error

    assert raised.value is error and str(session.paths[0]) in str(said[0].message)
    assert session.report.traces[0].memory[0].out_of_memory.line == "train.py:7 (step)"
    assert [(mode, more.get("max_entries")) for mode, more in allocator] == [("all", capture.MAX_ENTRIES), (None, None)]


@pytest.mark.parametrize("first", [True, False], ids=["before the session", "inside it"])
def test_a_history_that_the_program_turns_on_stays_on(allocator, first):
    unpatched = torch.cuda.memory._record_memory_history
    if first:
        torch.cuda.memory._record_memory_history("state")
    history = capture.AllocatorHistory()
    if not first:
        torch.cuda.memory._record_memory_history("state")
    history.stop()

    assert allocator[-1] == ("state", {}) and torch.cuda.memory._record_memory_history is unpatched


@on_the_cpu
def test_run_records_memory(cli, tmp_path):
    (tmp_path / "train.py").write_text("import torch\ntorch.ones(1 << 20)\n")

    done = cli("run", "--trace", tmp_path / "traces", "--memory", "--", sys.executable, tmp_path / "train.py")

    assert done.returncode == 0
    assert graphprof.analyze(tmp_path / "traces").traces[0].memory[0].peak_bytes == 4 * MIB
