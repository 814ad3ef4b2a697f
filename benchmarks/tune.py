"""graphprof.tune on the programs of tutorials.py, and on three of programs.py that it was not developed on.

python benchmarks/tune.py tune FILE [PROGRAM...]    tunes each with no edit, and saves the results in FILE
python benchmarks/tune.py edit FILE [PROGRAM...]    times each with its kept remedies and listed edits written in,
                                                    beside the best set that is known for it

It needs a CUDA GPU with 80 GB, torchvision, timm and transformers. Compiling takes most of the time, so each program
has a process. While one is timed or profiled, the others are stopped, so each takes longer than it would alone.
"""

import argparse
import contextlib
import functools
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


def build(name, remedies=()):
    import programs
    import torch
    import tutorials

    torch.manual_seed(0)
    if name in HELD_OUT:
        return getattr(programs, name.replace("-", "_"))(set(remedies))
    if "tf32" in remedies:
        torch.set_float32_matmul_precision("high")
    return tutorials.PROGRAMS[name][0]({_TUTORIAL_NAMES.get(each, each) for each in remedies})


def signal_groups(leaders, number):
    for leader in leaders:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(leader, number)


def alone(function, lock, leaders):
    @functools.wraps(function)
    def run(*args, **kwargs):
        with lock:
            others = [each for each in leaders if each not in (0, os.getpid())]
            try:
                signal_groups(others, signal.SIGSTOP)
                return function(*args, **kwargs)
            finally:
                signal_groups(others, signal.SIGCONT)

    return run


def tune(name, options, exclusive):
    import torch

    from graphprof.api import tune as api
    from graphprof.capture.tuning.stopwatch import Stopwatch
    from graphprof.capture.tuning.workshop import Workshop

    began, attempt = time.monotonic(), Workshop.attempt

    def attempt_and_free(*args):  # the programs share the GPU's memory
        outcome = attempt(*args)
        torch.cuda.empty_cache()
        return outcome

    api._show = lambda text: print(f"{name} {time.monotonic() - began:.0f} s: {text}", flush=True)
    Workshop.attempt, Stopwatch.step_ns, api._record = (
        attempt_and_free,
        *map(exclusive, (Stopwatch.step_ns, api._record)),
    )
    logging.basicConfig(format=f"{name}: %(message)s", stream=sys.stdout)
    logging.getLogger("graphprof.tune").setLevel(logging.DEBUG)
    step = build(name)
    began = time.monotonic()
    result = graphprof.tune(step, budget_s=options.budget)
    print(f"\n== {name}\n{result}\n", flush=True)
    return result.to_dict() | {"seconds": time.monotonic() - began}


def edit(job, options, exclusive):
    import torch

    from graphprof.capture.tuning.stopwatch import Stopwatch

    name, remedies = job
    step = build(name, remedies)
    for _ in range(3):
        step()
    torch.cuda.empty_cache()
    step_ns = exclusive(Stopwatch(torch, "cuda", in_lockstep=False).step_ns)(step)
    print(f"{name} with {', '.join(remedies)}: {step_ns / 1e6:.3f} ms", flush=True)
    return step_ns


def work(function, job, options, lock, leaders, place, results):
    os.setpgrp()  # so that its compiler's workers are stopped with it
    leaders[place] = os.getpid()
    exclusive = functools.partial(alone, lock=lock, leaders=leaders) if options.quiet_gpu else lambda function: function
    results[job] = function(job, options, exclusive)


def side_by_side(function, jobs, options):
    """The results of the jobs that ended in time."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    os.environ.setdefault("OMP_NUM_THREADS", "4")
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + options.limit
    with context.Manager() as manager:
        results, lock, leaders = manager.dict(), context.Lock(), context.RawArray("i", len(jobs))
        workers = [
            context.Process(target=work, args=(function, job, options, lock, leaders, place, results))
            for place, job in enumerate(jobs)
        ]
        try:
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join(max(deadline - time.monotonic(), 0))
        finally:
            signal_groups([each.pid for each in workers if each.is_alive()], signal.SIGKILL)
        return dict(results)


def tune_all(options):
    names = options.programs or [*BEST, *HELD_OUT]
    results = side_by_side(tune, names, options)
    options.file.write_text(json.dumps(results, indent=1))
    print("| Program | Before, ms | After | Gain | Kept | Left | Seconds |")
    gains = {name: each["step_before_ns"] / each["step_after_ns"] for name, each in results.items()}
    for name in filter(results.get, names):
        each = results[name]
        times = [f"{each[key] / 1e6:.3g}" for key in ("step_before_ns", "step_after_ns")]
        kept, left = ", ".join(each["remedies"]), ", ".join(step["remedy"] for step in each["plan"])
        print(f"| {' | '.join([name, *times, f'{gains[name]:.2f}x', kept, left])} | {each['seconds']:.0f} |")
    means = [statistics.geometric_mean([gains.get(name, 1) for name in group]) for group in (BEST, HELD_OUT)]
    print(f"Geometric mean {means[0]:.2f}x; held out {means[1]:.2f}x. A program with no result counts as 1x.")
    return means[0] < LEAST_GAIN


def edit_all(options):
    tuned, pairs = json.loads(options.file.read_text()), {}
    for name in options.programs or filter(tuned.get, BEST):
        edited = {*tuned[name]["remedies"], *(step["remedy"] for step in tuned[name]["plan"])}
        pairs[name] = [(name, tuple(sorted(remedies))) for remedies in (edited, BEST[name].split())]
    times = side_by_side(edit, list({job: None for pair in pairs.values() for job in pair}), options)
    print("| Program | Edited, ms | The best known | Ratio |")
    ratios = []
    for name, pair in pairs.items():
        edited, best = (times.get(job, float("nan")) / 1e6 for job in pair)
        ratios.append(edited / best)
        print(f"| {name} | {edited:.3g} | {best:.3g} | {ratios[-1]:.2f} |")
    return not all(ratio <= MOST_OVER_BEST for ratio in ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["tune", "edit"])
    parser.add_argument("file", type=Path)
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--budget", type=float, default=300, help="tune's budget_s")
    parser.add_argument("--limit", type=float, default=400, help="end all programs after this many seconds")
    parser.add_argument("--no-stopping", dest="quiet_gpu", action="store_false", help="quicker, but times are noise")
    arguments = parser.parse_args()
    sys.exit({"tune": tune_all, "edit": edit_all}[arguments.action](arguments))
