"""graphprof.tune on nine tutorial programs, and on three of programs.py that it was not developed on.

python benchmarks/tune.py TUTORIALS FILE [PROGRAM...]    saves the results in FILE, and exits 1 if a target is missed

The tutorials are not part of this project. TUTORIALS is a Python file whose `PROGRAMS[name][0]`, for each name in BEST,
takes the set of remedies that are on and returns a step. It calls fused_attention `sdpa`, and cuda_graph `graphs`.

Each tutorial is then built with its kept remedies and listed edits written in, and timed beside its best known set.
It needs a CUDA GPU with 80 GB, torchvision, timm and transformers. Compiling takes most of the time, so each program
has a process. They take turns on the GPU, so each takes longer than it would alone.
"""

import argparse
import contextlib
import functools
import importlib.util
import json
import logging
import multiprocessing
import os
import signal
import statistics
import sys
import time
from pathlib import Path

import graphprof

HELD_OUT = ("vit-train", "lstm-train", "nerf-train")
# The fastest of the sets that were timed on an H100.
BEST = {
    "resnet-train": "bf16 channels_last pinned no_sync compile cuda_graph",
    "gpt-train": "fused_attention pad fused_optimizer no_sync compile cuda_graph",
    "bert-finetune": "bf16 fused_optimizer no_sync cuda_graph",
    "ranker-train": "fused_optimizer no_sync cuda_graph",
    "policy-update": "fused_optimizer no_sync cuda_graph",
    "llama-prefill": "fused_attention compile cuda_graph",
    "mobilenet-serve": "channels_last compile cuda_graph",
    "two-towers": "bf16",
    "prefetch-serve": "bf16",
}
LEAST_GAIN, MOST_OVER_BEST = 3.0, 1.15
_TUTORIAL_NAMES = {"fused_attention": "sdpa", "cuda_graph": "graphs"}


def build(tutorials, name, remedies=()):
    import programs
    import torch

    torch.manual_seed(0)
    if name in HELD_OUT:
        return getattr(programs, name.replace("-", "_"))(set(remedies))
    if "tf32" in remedies:
        torch.set_float32_matmul_precision("high")
    spec = importlib.util.spec_from_file_location("tutorials", tutorials)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # torch.compile looks a module up by name
    spec.loader.exec_module(module)
    return module.PROGRAMS[name][0]({_TUTORIAL_NAMES.get(each, each) for each in remedies})


def signal_groups(leaders, number):
    for leader in leaders:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(leader, number)


class Turns:
    """While one process measures, the others are stopped, but for those that only import or compile."""

    def __init__(self, lock, leaders, place):
        self.lock, self.leaders, self.place, self.is_measuring = lock, leaders, place, False

    def use_gpu(self, uses):
        if not uses:
            self.leaders[self.place] = 0
        elif not self.is_measuring:
            with self.lock:
                self.leaders[self.place] = os.getpid()

    def alone(self, function):
        @functools.wraps(function)
        def run(*args):
            with self.lock:
                others, self.is_measuring = [each for each in self.leaders if each not in (0, os.getpid())], True
                try:
                    signal_groups(others, signal.SIGSTOP)
                    return function(*args)
                finally:
                    signal_groups(others, signal.SIGCONT)
                    self.is_measuring = False

        return run


def share_the_gpu(turns):
    import torch
    from torch._dynamo import callback_handler

    from graphprof.api import tune as api
    from graphprof.capture.tuning.stopwatch import Stopwatch
    from graphprof.capture.tuning.workshop import Workshop

    def attempt_and_free(*args, attempt=Workshop.attempt):
        outcome = attempt(*args)
        torch.cuda.empty_cache()
        return outcome

    Workshop.attempt = attempt_and_free
    Stopwatch.step_ns, api._record = turns.alone(Stopwatch.step_ns), turns.alone(api._record)
    callback_handler.register_start_callback(lambda why: "AUTOTUNING" in str(why) or turns.use_gpu(False))
    callback_handler.register_end_callback(lambda why: "AUTOTUNING" in str(why) or turns.use_gpu(True))


def written_in_ns(tutorials, name, remedies, stopwatch):
    import torch

    torch.set_float32_matmul_precision("highest")
    step = build(tutorials, name, remedies)
    for _ in range(3):
        step()
    torch.cuda.empty_cache()
    step_ns = stopwatch.step_ns(step)
    print(f"{name} written with {', '.join(sorted(remedies))}: {step_ns / 1e6:.3f} ms", flush=True)
    return step_ns


def work(tutorials, name, budget_s, turns, results):
    import torch

    from graphprof.api import tune as api
    from graphprof.capture.tuning.stopwatch import Stopwatch

    os.setpgrp()  # so that its compiler's workers are stopped with it
    share_the_gpu(turns)
    logging.basicConfig(format=f"{name}: %(message)s", stream=sys.stdout)
    logging.getLogger("graphprof.tune").setLevel(logging.DEBUG)
    step = build(tutorials, name)
    turns.use_gpu(True)
    began = time.monotonic()
    api._show = lambda text: print(f"{name} {time.monotonic() - began:.0f} s: {text}", flush=True)
    result = graphprof.tune(step, budget_s=budget_s)
    print(f"\n== {name}\n{result}\n", flush=True)
    results[name] = result.to_dict() | {"seconds": time.monotonic() - began}
    del step
    if name in BEST:
        edited, best = {*result.remedies, *(each.remedy for each in result.plan)}, set(BEST[name].split())
        stopwatch = Stopwatch(torch, "cuda", in_lockstep=False)
        results[name] |= {"edited_ns": (edited_ns := written_in_ns(tutorials, name, edited, stopwatch))}
        results[name] |= {"best_ns": edited_ns if best == edited else written_in_ns(tutorials, name, best, stopwatch)}
    turns.use_gpu(False)


def side_by_side(tutorials, names, budget_s, limit_s):
    """What the programs had found when they ended, or when the time did."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "3")
    os.environ.setdefault("OMP_NUM_THREADS", "4")
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + limit_s
    with context.Manager() as manager:
        results, lock, leaders = manager.dict(), context.Lock(), context.RawArray("i", len(names))
        workers = [
            context.Process(target=work, args=(tutorials, name, budget_s, Turns(lock, leaders, place), results))
            for place, name in enumerate(names)
        ]
        try:
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join(max(deadline - time.monotonic(), 0))
        finally:
            signal_groups([each.pid for each in workers if each.is_alive()], signal.SIGKILL)
        return {name: results[name] for name in names if name in results}


def report(results):
    """Returns whether a target is missed."""
    print("| Program | Before, ms | After | Edited | Best known | Gain | Kept | Left | Seconds |")
    gains = {name: each["step_before_ns"] / each["step_after_ns"] for name, each in results.items()}
    for name, each in results.items():
        keys = "step_before_ns", "step_after_ns", "edited_ns", "best_ns"
        times = [f"{each[key] / 1e6:.3g}" if key in each else "" for key in keys]
        kept, left = ", ".join(each["remedies"]), ", ".join(step["remedy"] for step in each["plan"])
        print(f"| {' | '.join([name, *times, f'{gains[name]:.2f}x', kept, left])} | {each['seconds']:.0f} |")
    means = [statistics.geometric_mean([gains.get(name, 1) for name in group]) for group in (BEST, HELD_OUT)]
    print(f"Geometric mean {means[0]:.2f}x; held out {means[1]:.2f}x. A program with no result counts as 1x.")
    timed = [results[name] for name in BEST if "best_ns" in results.get(name, ())]
    close = [each for each in timed if each["edited_ns"] <= MOST_OVER_BEST * each["best_ns"]]
    return means[0] < LEAST_GAIN or len(close) < len(BEST)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tutorials")
    parser.add_argument("file", type=Path)
    parser.add_argument("programs", nargs="*", default=[*BEST, *HELD_OUT])
    parser.add_argument("--budget", type=float, default=300, help="tune's budget_s")
    parser.add_argument("--limit", type=float, default=500, help="end all programs after this many seconds")
    options = parser.parse_args()
    found = side_by_side(options.tutorials, options.programs, options.budget, options.limit)
    options.file.write_text(json.dumps(found, indent=1))
    sys.exit(report(found))
