"""Predicted against measured steps, for the programs of programs.py under each remedy and under sets of them.

python benchmarks/plans.py record DIR    needs a CUDA GPU with 40 GB; about three minutes on 16 cores
python benchmarks/plans.py judge DIR     exits 1 if the median error is over 10%
"""

import json
import multiprocessing
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import graphprof

MOST_MEDIAN_ERROR = 0.1
BLOCKS, BLOCK_S = 5, 0.06
# Compiling takes most of the time, so every compiled variant has a process. They are then timed in turn.
LONGEST_BUILD_S = 150


def step_ns(step):
    import torch

    def block(steps):
        began = time.perf_counter_ns()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter_ns() - began) // steps

    steps = max(round(BLOCK_S * 1e9 / block(5)), 4)
    return statistics.median_low(block(steps) for _ in range(BLOCKS))


def measure(build, variants, folder, all_built, gpu, results):
    import torch

    name, steps = build.__name__.replace("_", "-"), {}
    for variant in variants:
        try:
            step = build(set(variant.split(",")))
            for _ in range(3):
                step()
            steps[variant] = step
        except Exception as error:
            print(f"{name} fails with {variant}: {str(error)[:200]}")
    torch.cuda.synchronize()
    all_built.wait(LONGEST_BUILD_S)
    with gpu:
        for variant, step in steps.items():
            results.append((name, variant, step_ns(step)))
        if "" in steps:
            with tempfile.TemporaryDirectory() as scratch:
                with graphprof.session(scratch, steps=3) as session:
                    for _ in range(7):
                        steps[""]()
                        session.step()
                shutil.move(session.paths[0], folder / f"{name}.json.gz")
    all_built.wait(LONGEST_BUILD_S)  # a process that ends would disturb those that are still being timed


def record(folder):
    from programs import PROGRAMS

    folder.mkdir(parents=True, exist_ok=True)
    jobs = []
    for build, variants in PROGRAMS.items():
        jobs += [(build, [each]) for each in variants.split() if "compile" in each]
        jobs.append((build, [each for each in variants.split() if "compile" not in each] + [""]))
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        shared = folder, context.Barrier(len(jobs)), context.Lock(), (results := manager.list())
        workers = [context.Process(target=measure, args=(*job, *shared)) for job in jobs]
        for action in "start", "join":
            for worker in workers:
                getattr(worker, action)()
        expected = {}
        for name, variant, ns in sorted(results):
            entry = expected.setdefault(f"{name}.json.gz", {"step_with_ns": {}})
            (entry["step_with_ns"] if variant else entry)[variant or "unprofiled_step_ns"] = ns
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))


def judge(folder):
    errors, inside = [], []
    print("| Program | Step, ms | Replay error | First fix | It saves | The best saves | Median error | Worst |")
    for name, entry in json.loads((folder / "expected.json").read_text()).items():
        measured, before = entry.get("step_with_ns"), entry.get("unprofiled_step_ns")
        if not measured:
            continue
        trace = graphprof.analyze(folder / name, what_if=list(measured)).traces[0]
        answers = dict(zip(measured, trace.what_if, strict=True))
        own = {variant: answers[variant].step_ns / ns - 1 for variant, ns in measured.items()}
        errors += map(abs, own.values())
        inside += [low <= measured[key] <= high for key in measured for low, high in [answers[key].step_range_ns]]
        saves = {variant: 1 - ns / before for variant, ns in measured.items() if "," not in variant}
        first, worst = trace.fixes[0].remedy, max(own, key=lambda variant: abs(own[variant]))
        cells = [
            *(name.removesuffix(".json.gz"), f"{before / 1e6:.1f}", f"{trace.models[0].replay_error:+.1%}", first),
            *(f"{saves[first]:.0%}" if first in saves else "not timed", f"{max(saves.values()):.0%}"),
            f"{statistics.median(map(abs, own.values())):.0%}",
            f"{own[worst]:+.0%} ({'a set' if ',' in worst else worst})",
        ]
        print(f"| {' | '.join(cells)} |")
    median = statistics.median(errors)
    print(
        f"Median error {median:.1%} over {len(errors)} predictions; {statistics.mean(inside):.0%} lie in their range."
    )
    return median > MOST_MEDIAN_ERROR


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("record", "judge"):
        sys.exit(__doc__)
    sys.exit({"record": record, "judge": judge}[sys.argv[1]](Path(sys.argv[2])))
