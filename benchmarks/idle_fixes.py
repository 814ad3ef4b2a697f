"""What the first fix promises for a planted fault, against the step once that fix is applied. Needs a GPU.

python benchmarks/idle_fixes.py record FOLDER [FAULT...]    traces each faulty step, and times it before and after
python benchmarks/idle_fixes.py judge FOLDER                needs no GPU
"""

import gc
import json
import multiprocessing
import statistics
import sys
import time
from pathlib import Path

import torch
from torch import nn

import graphprof

TARGET = 0.15  # how far the fixed step may be from the promise
UNPROFILED_STEPS = 16
TRACED_STEPS = 6


def blocks(width, depth):
    layers = [(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))] * depth
    return nn.Sequential(*[nn.Sequential(*layer) for layer in layers]).cuda().bfloat16().requires_grad_(False)


def batch(rows, width):
    return torch.randn(rows, width, device="cuda", dtype=torch.bfloat16)


def small_ops(x, count):
    for _ in range(count):
        x = x * 0.5 + 1
    return x


def graphed(step):
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda: (graph.replay(), step)  # the graph uses the step's tensors, so they must stay alive


def item(fixed):
    model, x, stats = blocks(2048, 4), batch(8192, 2048), batch(64, 64)

    def step():
        y, log = x, []
        for block in model:
            y = block(y)
            log.append(y[0, 0] if fixed else y[0, 0].item())
            small_ops(stats, 25)

    return step


def mask(fixed):
    """Bound by launches, with a sync that blocks a capture: the remedy removes it and then captures."""
    model, x, stats = blocks(2048, 3), batch(8192, 2048), batch(64, 64)

    def step():
        y = x
        for block in model:
            y = block(y)
            row = y[0]
            (torch.where(row > 0, row, 0) if fixed else row[row > 0]).sum()
            small_ops(stats, 25)

    return graphed(step) if fixed else step


def pageable(fixed):
    model, host = blocks(2048, 3), torch.randn(16384, 2048).bfloat16()
    host = host.pin_memory() if fixed else host
    return lambda: model(host.to("cuda", non_blocking=fixed))


def small_kernels(fixed):
    model, x = blocks(512, 40), batch(256, 512)
    return graphed(lambda: model(x)) if fixed else lambda: model(x)


def empty_cache(fixed):
    model, x = blocks(2048, 4), batch(8192, 2048)
    return lambda: (model(x).shape, fixed or torch.cuda.empty_cache())


def collect(fixed):
    model, x = blocks(2048, 4), batch(8192, 2048)
    return lambda: (model(x), fixed or gc.collect())


def cpu_op(fixed):
    model, x, scores = blocks(2048, 4), batch(8192, 2048), torch.rand(200_000, device="cuda" if fixed else "cpu")
    return lambda: (scores.sort(), model(x))


def python(fixed):
    model, x = blocks(2048, 4), batch(8192, 2048)
    return lambda: (fixed or sum(i * i for i in range(200_000)), model(x))


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(0.008)
        return torch.zeros(16)


def loader(fixed):
    model, x = blocks(2048, 4), batch(8192, 2048)
    batches = iter(torch.utils.data.DataLoader(Slow(), num_workers=6 * fixed))
    return lambda: (next(batches), model(x))


FAULTS = {  # and the cause that should come first
    item: "sync",
    mask: "launch",
    pageable: "copy",
    small_kernels: "launch",
    empty_cache: "allocator",
    collect: "gc",
    cpu_op: "cpu_op",
    python: "python",
    loader: "dataloader",
}


def step_ns(step):
    """Short bursts with rests between them, so that the clock stays as it was in the trace."""
    times = []
    for _ in range(4):
        graphprof.cooldown()
        step()
        ends = [torch.cuda.Event(enable_timing=True) for _ in range(9)]
        for end in ends:
            step()
            end.record()
        torch.cuda.synchronize()
        times.append(ends[0].elapsed_time(ends[-1]) * 1e6 / (len(ends) - 1))
    return statistics.median(times)


def record(folder, fault):
    step = fault(False)
    times = {"before": step_ns(step), "after": step_ns(fault(True))}
    graphprof.cooldown()
    traced = range(UNPROFILED_STEPS, UNPROFILED_STEPS + TRACED_STEPS)
    with graphprof.session(folder / fault.__name__, steps=traced) as session:
        for _ in range(traced.stop):
            step()
            session.step()
    (folder / f"{fault.__name__}.json").write_text(json.dumps(times))


def judge(folder):
    misses = 0
    print(f"{'fault':14} {'first fix':11} {'traced':>8} {'before':>8} {'promised':>9} {'after':>8} {'off by':>7}  (ms)")
    for fault, cause in FAULTS.items():
        if not (timed := folder / f"{fault.__name__}.json").exists():
            continue
        times, trace = json.loads(timed.read_text()), graphprof.analyze(folder / fault.__name__).traces[0]
        fix = trace.fixes[0]
        off = times["after"] / fix.step_after_ns - 1
        misses += fix.cause != cause or abs(off) > TARGET
        figures = (trace.devices[0].step_ns, times["before"], fix.step_after_ns, times["after"])
        print(f"{fault.__name__:14} {fix.cause:11}", *(f"{ns / 1e6:8.2f}" for ns in figures), f"{off:+8.1%}")
    return misses


if __name__ == "__main__":
    action, where, *chosen = sys.argv[1:]
    Path(where).mkdir(parents=True, exist_ok=True)
    if action == "record":
        for fault in (fault for fault in FAULTS if not chosen or fault.__name__ in chosen):
            process = multiprocessing.get_context("fork").Process(target=record, args=(Path(where), fault))
            process.start()
            process.join()
    sys.exit(bool(judge(Path(where))))
