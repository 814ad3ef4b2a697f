"""Times `graphprof analyze` on large traces, beside json.load and HolisticTraceAnalysis. Exits 1 on a missed target.

    python benchmarks/reading.py --hta-python /path/to/venv/bin/python --like training.json.gz
    python benchmarks/reading.py small threads

Each command runs in a process of its own, start-up included. Peak memory counts its helper processes. Linux only.
"""

import argparse
import contextlib
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import big_traces

MB = 1_000_000
BASE_BYTES = 320 * MB  # 1.4 million events of the mixed kind
GROWTH = 10
THREADS = 50_000
TUNING_ROUNDS = 25  # its gains are smaller than the spread of single runs, so many neighbouring runs are compared
PARTS = ("small", "peers", "growth", "threads", "tuning")

JSON_LOAD = "import gzip, json, sys; json.load(gzip.open(sys.argv[1]))"
HTA = """
import os, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir=os.path.dirname(sys.argv[1]))
analysis.get_idle_time_breakdown(ranks=[0], visualize=False)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def run(command: list[str]) -> Cost:
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        totals = [0]
        threading.Thread(target=watch_memory, args=(process, totals), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-2000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, max(usage.ru_maxrss, *totals) * 1024 / MB)


def watch_memory(process: subprocess.Popen[bytes], totals: list[int]) -> None:
    """Sample the KiB of the command and its helpers together. wait4 gives only the peak of the largest."""
    while process.returncode is None:
        time.sleep(0.05)
        with contextlib.suppress(OSError):
            pids = [process.pid, *Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]
            status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
            totals.append(sum(map(int, re.findall(r"VmRSS:\s*(\d+)", status))))


def measure(commands: dict[str, list[str]], rounds: int) -> list[Cost]:
    """The fastest of each command's runs. They take turns, so that a busy spell slows them alike."""
    runs = [[run(command) for command in commands.values()] for _ in range(rounds)]
    best = [min(costs) for costs in zip(*runs, strict=True)]
    for label, cost in zip(commands, best, strict=True):
        print(f"{label:34} {cost.seconds:7.2f} s {cost.cpu_seconds:7.2f} CPU s {cost.peak_mb:7,.0f} MB", flush=True)
    return best


def analyze(trace: Path) -> list[str]:
    return [sys.executable, "-m", "graphprof", "analyze", str(trace)]


def big_trace(folder: Path, mix: str, size: int) -> Path:
    path = folder / f"{Path(mix).name.partition('.')[0]}-{size // MB}MB.json.gz"
    if not path.exists():
        # In a process of its own: a child's peak memory starts from that of its parent.
        code = f"import big_traces as b; print(b.write(b.Path({str(path)!r}), {mix!r}, {size}))"
        events = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent)
        print(f"wrote {path}: {int(events):,} events", flush=True)
    return path


class Target(NamedTuple):
    what: str
    value: float
    limit: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.limit if self.at_least else self.value <= self.limit


def start_up() -> list[Target]:
    small = analyze(big_traces.SAMPLES / "quadrants-graph.json.gz")
    ours, numpy = measure({"graphprof, small trace": small, "import numpy": [sys.executable, "-c", "import numpy"]}, 15)
    return [Target("small trace: time over `import numpy`", ours.seconds / numpy.seconds, 3)]


def peers(trace: Path, hta_python: str | None, rounds: int) -> list[Target]:
    commands = {f"graphprof, {trace.name}": analyze(trace), "json.load": [sys.executable, "-c", JSON_LOAD, str(trace)]}
    if hta_python:
        commands["HolisticTraceAnalysis"] = [hta_python, "-c", HTA, str(trace)]
    ours, load, *hta = measure(commands, rounds)
    name = trace.name.rpartition("-")[0]
    return [
        Target(f"{name}: speed over json.load", load.seconds / ours.seconds, 3, at_least=True),
        *(Target(f"{name}: speed over HTA", cost.seconds / ours.seconds, 15, at_least=True) for cost in hta),
        *(Target(f"{name}: memory over HTA's", ours.peak_mb / cost.peak_mb, 0.1) for cost in hta),
        Target(f"{name}: peak MB", ours.peak_mb, 300),
    ]


def many_threads(folder: Path, rounds: int) -> list[Target]:
    traces = {threads: folder / f"threads-{threads}.json" for threads in (THREADS, 1)}
    for threads, path in traces.items():
        if not path.exists():
            big_traces.write_requests(path, THREADS, threads)
    many, one = measure({f"graphprof, {path.name}": analyze(path) for path in traces.values()}, rounds + 1)
    return [Target(f"{THREADS:,} host threads: time over one thread", many.seconds / one.seconds, 3)]


def tuning(trace: Path) -> list[Target]:
    """Whether tuning the heap still pays. It is tried on one core, so with no helper."""
    one_core = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    changes = [one_core, f"{one_core}; main.keep_freed_memory = lambda: None"]
    program = "import os, sys; from graphprof.cli import main\n{}\nsys.exit(main.main())"
    commands = [[sys.executable, "-c", program.format(code), "analyze", str(trace)] for code in changes]
    runs = [[run(command).seconds for command in commands] for _ in range(TUNING_ROUNDS)]
    without_heap = statistics.median(untuned / tuned for tuned, untuned in runs)
    return [Target("time without tuning the heap", without_heap, 1.03, at_least=True)]


def growth(folder: Path, mix: str, rounds: int) -> list[Target]:
    traces = [big_trace(folder, mix, size) for size in (BASE_BYTES, GROWTH * BASE_BYTES)]
    base, large = measure({f"graphprof, {trace.name}": analyze(trace) for trace in traces}, rounds)
    return [
        Target(f"{mix}: peak MB", base.peak_mb, 300),
        Target(f"{mix}, {GROWTH}x the size: time over 1x", large.seconds / base.seconds, 13),
        Target(f"{mix}, {GROWTH}x the size: peak MB", large.peak_mb, 1200),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hta-python", help="a Python that has HolisticTraceAnalysis; without it, that is left out")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--rounds", type=int, default=2, help="each command's fastest run counts; not for tuning")
    parser.add_argument("--like", type=Path, metavar="TRACE", help="also compare on this gzipped trace, repeated")
    default_folder = Path(tempfile.gettempdir(), "graphprof-benchmark")
    parser.add_argument("--folder", type=Path, default=default_folder, help="keeps the generated traces (800 MB)")
    args = parser.parse_args()
    folder, rounds, parts = args.folder.resolve(), args.rounds, args.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    folder.mkdir(parents=True, exist_ok=True)
    # Everything starts from compiled bytecode, as an installed package does.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    if args.hta_python:
        run([args.hta_python, "-c", "import hta.trace_analysis"])
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    run(analyze(big_traces.SAMPLES / "compile-eager.json.gz"))  # compiles the bytecode
    targets = start_up() if "small" in parts else []
    for mix in ["mixed", *([str(args.like.resolve())] if args.like else [])] if "peers" in parts else ():
        targets += peers(big_trace(folder, mix, BASE_BYTES), args.hta_python, rounds)
    for mix in big_traces.MIXES if "growth" in parts else ():
        targets += growth(folder, mix, rounds)
    if "threads" in parts:
        targets += many_threads(folder, rounds)
    if "tuning" in parts:
        targets += tuning(big_trace(folder, "mixed", BASE_BYTES))
    print()
    for target in targets:
        bound = f"{'at least' if target.at_least else 'at most'} {target.limit:,}"
        print(f"{target.what:44} {target.value:8,.2f}   {bound:14} {'met' if target.met else 'MISSED'}")
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
