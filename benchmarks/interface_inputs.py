"""The inputs of interfaces.py: real recordings as they are, and repeated to any size. None is in big_traces.MIXES."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import big_traces
from isal import igzip

import graphprof
from graphprof.common import watch_log

RECORDED = big_traces.SAMPLES.parent / "tests" / "traces"
TRACE = RECORDED / "programs" / "unet-train.json.gz"
SNAPSHOT = RECORDED / "memory" / "leak.pickle"
OTHER_TRACES = {
    "memory": RECORDED / "memory" / "leak.json.gz",
    "graphed": big_traces.SAMPLES / "compile-graph.json.gz",
    "eager": big_traces.SAMPLES / "compile-eager.json.gz",
}
RANKS = 8  # one node's GPUs; their traces add up to the size of one large trace
BYTES_PER_EVENT = 300  # a large snapshot has an entry, and a large watch a step, for about each event of a large trace

_STEP = rb'"user_annotation", "name": "ProfilerStep#\d+", "pid": (\d+), "tid": (\d+),\s+"ts": ([\d.]+), "dur": ([\d.]+)'

PROGRAM = """
import torch

torch.manual_seed(0)
torch.set_num_threads(1)  # idle threads spin, which would count as CPU time
device = "cuda" if torch.cuda.is_available() else "cpu"
layers = [torch.nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0) for _ in range({layers})]
model, batch = torch.nn.Sequential(*layers).to(device), torch.randn(8, 4, 32, device=device)
optimizer = torch.optim.AdamW(model.parameters())

def forward():
    return model(batch).square().mean()

def step():
    optimizer.zero_grad()
    (loss := forward()).backward()
    optimizer.step()
    return loss

def loop(after_step=lambda: None):
    for _ in range(20):
        step()
        after_step()

def profiled(path):
    schedule = torch.profiler.schedule(wait=5, warmup=1, active=5, repeat=1)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=lambda p: p.export_chrome_trace(path)) as profile:
        loop(profile.step)

if __name__ == "__main__":
    loop()
    print(forward().item())
"""


def made(root: Path, like: Path, size: int) -> dict[str, str]:
    """Paths by name. Traces unpack to about `size` bytes, or with 0 stay as they were recorded."""
    folder = root / f"interfaces-{like.name.partition('.')[0]}-{size}"
    trace = folder / "logdir" / "run" / "worker.pt.trace.json.gz"
    paths = {name: folder / f"{name}.json.gz" for name in ("copy", "long_step", *OTHER_TRACES)}
    paths |= {"trace": trace, "logdir": folder / "logdir", "watched": folder / "watched", "ranks": folder / "ranks"}
    paths |= {"snapshot": folder / "snapshot.pickle", "saved": folder / "saved.json", "program": folder / "program.py"}
    if not paths["program"].exists():  # which is written last
        shutil.rmtree(folder, ignore_errors=True)
        trace.parent.mkdir(parents=True)
        for name, source in {"trace": like, **OTHER_TRACES}.items():
            if size:
                big_traces.write(paths[name], str(source), size)
            else:
                shutil.copyfile(source, paths[name])
        shutil.copyfile(trace, paths["copy"])
        _write_long_step(paths["long_step"], trace)
        _write_ranks(paths["ranks"], like, size // RANKS)
        _write_snapshot(paths["snapshot"], size // BYTES_PER_EVENT)
        _write_watch(paths["watched"], trace, max(size // BYTES_PER_EVENT, 100))
        with paths["saved"].open("w") as file:
            subprocess.run([sys.executable, "-m", "graphprof", "analyze", trace, "--json"], stdout=file, check=True)
        paths["program"].write_text(PROGRAM.format(layers=48 if size else 1))
    return {name: str(path) for name, path in paths.items()}


def _write_long_step(path: Path, trace: Path) -> None:
    """The whole trace as one step, all of which the plan must then play under each remedy."""
    text = igzip.decompress(trace.read_bytes())
    steps = re.findall(_STEP, text)
    pid, tid, start, _ = map(json.loads, steps[0])
    end = max(float(ts) + float(dur) for _, _, ts, dur in steps)
    mark = {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "pid": pid, "tid": tid}
    first = b'"traceEvents": [' + json.dumps(mark | {"ts": start, "dur": end - start}).encode() + b","
    path.write_bytes(igzip.compress(text.replace(b"ProfilerStep#", b"Part ").replace(b'"traceEvents": [', first, 1)))


def _write_ranks(folder: Path, like: Path, size: int) -> None:
    folder.mkdir()
    first = folder / "rank0.json.gz"
    big_traces.write(first, str(like), max(size, 1))
    text = igzip.decompress(first.read_bytes())
    for rank in range(1, RANKS):
        (folder / f"rank{rank}.json.gz").write_bytes(igzip.compress(text.replace(b'"rank": 0', b'"rank": %d' % rank)))


def _write_snapshot(path: Path, entries: int) -> None:
    snapshot = pickle.loads(SNAPSHOT.read_bytes())
    history = snapshot["device_traces"][0]
    length_us = history[-1]["time_us"] - history[0]["time_us"] + 1
    # As in torch's own pickles, each entry has a list of its own, of frames that are shared.
    snapshot["device_traces"][0] = [
        entry | {"time_us": entry["time_us"] + repeat * length_us, "frames": entry["frames"][:]}
        for repeat in range(-(entries // len(history)), 1)
        for entry in history
    ]
    path.write_bytes(pickle.dumps(snapshot))


def _write_watch(folder: Path, trace: Path, steps: int) -> None:
    """A real log of empty steps, with `trace` as the one that it recorded."""
    with graphprof.watch(folder, max_traces=0) as watch:
        for _ in range(steps):
            watch.step()
    (log,) = folder.glob(f"*{watch_log.SUFFIX}")
    shutil.copyfile(trace, folder / trace.name)
    log.write_text(json.dumps(json.loads(log.read_text()) | {"traces": [{"name": trace.name, "step": 1, "steps": 3}]}))
