"""session(memory=True) against the real allocator."""

import contextlib
import gc
import inspect
import sys
import warnings

import pytest

import graphprof

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

MIB = 1 << 20


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def next_line():
    return f"test_memory_gpu.py:{inspect.currentframe().f_back.f_lineno + 1} "


@contextlib.contextmanager
def room_for(mib):
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + mib * MIB) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture(autouse=True)
def own_code(monkeypatch):
    """The tests may lie in a folder named graphprof, whose lines a report would pass over."""
    from graphprof.analysis.base import frames

    owner = frames.owner
    monkeypatch.setattr(
        frames, "owner", lambda frame: frames.Owner.USER if "test_memory_gpu" in frame else owner(frame)
    )


def test_the_parts_are_the_programs_own_and_the_leak_has_its_line(tmp_path):
    gc.collect()
    # The models of earlier tests may live on in torch.compile's caches, and their weights count too.
    others = [each for each in gc.get_objects() if type(each) is torch.nn.Parameter and each.is_cuda]
    others_bytes = sum(each.untyped_storage().nbytes() + 512 for each in others)
    model = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.Linear(2048, 2048)).cuda()
    model[0].requires_grad_(False)
    optimizer, kept = torch.optim.AdamW(model[1].parameters()), []
    with graphprof.session(tmp_path, steps=4, memory=True) as session:
        for _ in range(8):
            torch.cuda.reset_peak_memory_stats()
            optimizer.zero_grad()
            model(torch.ones(8192, 2048, device="cuda")).square().mean().backward()
            optimizer.step()
            line = next_line()
            kept.append(torch.ones(MIB, device="cuda"))
            peak = torch.cuda.max_memory_allocated()
            session.step()

    [memory] = session.report.traces[0].memory
    layer = 4 * (2048 * 2048 + 2048)
    assert memory.peak_bytes == peak
    assert 2 * layer <= memory.at_peak_bytes["parameter"] <= 2 * layer + others_bytes
    assert memory.at_peak_bytes["optimizer"] == 2 * layer
    assert memory.growth_bytes == 4 * MIB and line in memory.growing[0].where
    assert not torch._C._cuda_isHistoryEnabled()


@pytest.mark.parametrize("steps", [None, 3], ids=["while recording", "before the recorded steps"])
@pytest.mark.parametrize("reason", ["full", "fragmented"])
def test_running_out_is_saved_and_the_error_goes_on(tmp_path, reason, steps):
    session = graphprof.session(tmp_path, steps=steps, memory=True)
    with room_for(4200), warnings.catch_warnings(), pytest.raises(torch.cuda.OutOfMemoryError), session:
        warnings.simplefilter("ignore", graphprof.GraphprofWarning)
        block(4096)
        held = [block(256) for _ in range(16)]
        if reason == "fragmented":
            del held[::2]
        line = next_line()
        torch.empty(1024 * MIB, dtype=torch.uint8, device="cuda")

    failure = session.report.traces[0].memory[0].out_of_memory
    assert (failure.reason, failure.requested_bytes) == (reason, 1024 * MIB)
    assert line in failure.line
    assert session.paths[0].suffix == (".pickle" if steps else ".gz")


def test_a_graphs_pool_is_not_fragmentation(tmp_path):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        block(2048).zero_()
    session = graphprof.session(tmp_path, graphs=True, memory=True)
    with room_for(100), pytest.raises(torch.cuda.OutOfMemoryError), session:
        graph.replay()
        block(1024)

    [memory] = session.report.traces[0].memory
    assert memory.graph_pool_bytes >= 2048 * MIB
    assert memory.out_of_memory.reason == "full" and "private pools" in memory.out_of_memory.message


def test_the_programs_own_history_goes_on(tmp_path):
    torch.cuda.memory._record_memory_history(stacks="python")
    try:
        block(3)
        with graphprof.session(tmp_path, memory=True):
            block(5)
        sizes = [
            each["size"] for each in torch.cuda.memory._snapshot()["device_traces"][0] if each["action"] == "alloc"
        ]
    finally:
        torch.cuda.memory._record_memory_history(None)

    assert {3 * MIB, 5 * MIB} <= set(sizes)


def test_run_records_a_program_that_dies_of_it(cli, tmp_path):
    script = tmp_path / "train.py"
    script.write_text("import torch\ntorch.ones(8, device='cuda')\ntorch.empty(1 << 40, device='cuda')\n")

    done = cli("run", "--trace", tmp_path / "traces", "--memory", "--", sys.executable, script)

    failure = graphprof.analyze(tmp_path / "traces").traces[0].memory[0].out_of_memory
    assert done.returncode == 1 and "OutOfMemoryError" in done.stderr
    assert (failure.reason, failure.requested_bytes) == ("full", 4 << 40) and "train.py:3 " in failure.line
