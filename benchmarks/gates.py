"""Counts how `--fail-on slower=3` judges unchanged code, regressions of 5% on a hot GPU, and more launches.

python benchmarks/gates.py [--save FOLDER] [--processes 3] [--list]      needs a CUDA GPU, for about a minute
python benchmarks/gates.py --load FOLDER [--list]                        judges saved traces, with no GPU

Every trace of unchanged code is the "before" of each trace of its workload from another process. Exits 1 if an
unchanged pair fails, or if added work passes.
"""

import argparse
import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import graphprof
from graphprof.analysis.gate import judge_diff

LIMIT = 0.03
RECORDING_S = 65  # after this, what has been recorded is judged
VERDICTS = ("passed", "not_judged", "failed")
AFTER = {
    "same": "unchanged",
    "added": "a kernel of 5% added",
    "rare": "20% added to 1 step in 4",
    "deeper": "GEMMs 6% deeper, same grid",
    "more": "20% more launches",
}
HOST_BOUND = ("mlp", "tiny")


class Name(NamedTuple):
    workload: str
    variant: str
    heat: str
    process: str


def record(folder: Path, processes: int) -> None:
    script, deadline = Path(__file__).with_name("record_runs.py"), time.monotonic() + RECORDING_S
    children = [subprocess.Popen([sys.executable, script, folder, str(number)]) for number in range(processes)]
    for child in children:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(max(deadline - time.monotonic(), 0))
    for child in children:
        child.kill()
        if child.wait():
            print(f"A recording process ended early ({child.returncode}).")
    (folder / ".lock").unlink(missing_ok=True)


def judge(folder: Path, listed: bool) -> bool:
    """Prints the table, and returns whether the gate held."""
    reports = {Name(*path.name.split(".")[:4]): graphprof.analyze(path) for path in sorted(folder.glob("*.json.gz"))}
    rows = defaultdict(list)
    for old, new in itertools.permutations(reports, 2):
        if (old.workload, old.variant) == (new.workload, "same") and old.process != new.process:
            diff = graphprof.diff(reports[old], reports[new])
            verdict = judge_diff(diff, LIMIT).verdict
            heat = "host-bound" if new.workload in HOST_BOUND else f"{old.heat}, then {new.heat}"
            rows[new.variant, heat].append((verdict, diff))
            if listed and verdict != ("passed" if new.variant == "same" else "failed"):
                print(".".join(old), ".".join(new), f"{verdict}: {diff.headline}")
    print(f"{'After':28}{'GPU':16}{'Pairs':>6}", *(f"{each:>10}" for each in VERDICTS), "  As recorded  MHz after")
    for (variant, heat), pairs in sorted(rows.items(), key=lambda row: (list(AFTER).index(row[0][0]), row[0][1])):
        counts = (f"{sum(verdict == each for verdict, _ in pairs):10}" for each in VERDICTS)
        change = statistics.median(diff.step_change for _, diff in pairs)
        mhz = statistics.median(diff.after.mhz or 0 for _, diff in pairs)
        print(f"{AFTER[variant]:28}{heat:16}{len(pairs):6}", *counts, f"{change:+13.1%} {mhz:10,.0f}")
    found = {(variant, verdict) for (variant, _), pairs in rows.items() for verdict, _ in pairs}
    wrong = {(variant, "failed" if variant == "same" else "passed") for variant in AFTER}
    return ("added", "failed") in found and found.isdisjoint(wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="Keep the traces there.")
    parser.add_argument("--load", type=Path, metavar="FOLDER", help="Record nothing, and judge the traces there.")
    parser.add_argument("--processes", type=int, default=3)
    parser.add_argument("--list", action="store_true", help="Print each pair whose verdict is not the right one.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.load or options.save or Path(scratch)
        if not options.load:
            folder.mkdir(parents=True, exist_ok=True)
            record(folder, options.processes)
        sys.exit(not judge(folder, options.list))


if __name__ == "__main__":
    main()
