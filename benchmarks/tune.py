"""graphprof.tune on nine tutorial programs, and on three of programs.py that it was not developed on.

python benchmarks/tune.py TUTORIALS FILE [PROGRAM...]    adds the results to FILE, and exits 1 if a target is missed

The tutorials are not part of this project. TUTORIALS is a Python file whose `PROGRAMS[name]`, for each name in BEST,
begins with a function from the set of remedies that are on to a step, and the list of those that it has switches for.
It calls fused_attention `sdpa`, and cuda_graph `graphs`.

Each program is then built with its kept remedies and listed edits on, and a tutorial is timed beside its best known
set. It needs a CUDA GPU, torchvision, timm and transformers.
"""

import argparse
import importlib.util
import json
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import graphprof
from graphprof.analysis.remedies import cuda_graph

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
LEAST_GAIN, MOST_OVER_BEST, BUDGET_S = 3.0, 1.15, 300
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
    builder, switches, *_ = module.PROGRAMS[name]
    step = builder({_TUTORIAL_NAMES.get(each, each) for each in remedies})
    return with_printed_graph(step) if "cuda_graph" in remedies and "graphs" not in switches else step


def with_printed_graph(step):
    """For a program that holds its own input."""
    import torch

    names = {"torch": torch, "step": lambda _: step(), "fixed_batch": torch.zeros(1, device="cuda")}
    exec(cuda_graph.CODE, names)
    return lambda: names["graphed_step"](names["fixed_batch"])


def written_in_ns(tutorials, name, remedies, stopwatch):
    import torch

    torch.set_float32_matmul_precision("highest")
    torch.cuda.empty_cache()
    step = build(tutorials, name, remedies)
    for _ in range(3):
        step()
    step_ns = stopwatch.step_ns(step)
    print(f"{name} written with {', '.join(sorted(remedies))}: {step_ns / 1e6:.3f} ms", flush=True)
    return step_ns


def measure(tutorials, name):
    import torch

    from graphprof.capture.tuning.stopwatch import Stopwatch

    step, began = build(tutorials, name), time.monotonic()
    result = graphprof.tune(step)
    found = result.to_dict() | {"seconds": time.monotonic() - began}
    print(f"\n== {name}\n{result}\n", flush=True)
    del step
    edited = {*result.remedies, *(each.remedy for each in result.plan)}
    stopwatch = Stopwatch(torch, "cuda", in_lockstep=False)
    found["edited_ns"] = written_in_ns(tutorials, name, edited, stopwatch)
    if name in BEST:
        best = set(BEST[name].split())
        found["best_ns"] = found["edited_ns"] if best == edited else written_in_ns(tutorials, name, best, stopwatch)
    return found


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
    close = [each for each in results.values() if each["edited_ns"] <= MOST_OVER_BEST * each.get("best_ns", 0)]
    return (
        means[0] < LEAST_GAIN or len(close) < len(BEST) or any(each["seconds"] > BUDGET_S for each in results.values())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tutorials")
    parser.add_argument("file", type=Path)
    parser.add_argument("programs", nargs="*", default=[*BEST, *HELD_OUT])
    options = parser.parse_args()
    results = json.loads(options.file.read_text()) if options.file.exists() else {}
    for program in options.programs:
        # A process each, since a profile, a compile or a global setting would affect the next program.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[program] = pool.submit(measure, options.tutorials, program).result()
        options.file.write_text(json.dumps(results, indent=1))
    sys.exit(report(results))
