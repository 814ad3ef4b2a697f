"""Times `graphprof analyze` on many small ranks, in its local pool and on Dask, beside one process doing the same.

python benchmarks/ranks.py [--ranks 1000]
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import big_traces
from distributed import LocalCluster

SERIAL = """
import sys, graphprof
from concurrent.futures import ThreadPoolExecutor
print(graphprof.analyze(sys.argv[1], executor=ThreadPoolExecutor(1)))
"""


def write_ranks(folder: Path, ranks: int) -> None:
    """Copies of a real training trace of 1,000 kernels."""
    header, key, events = gzip.decompress((big_traces.SAMPLES / "compile-graph.json.gz").read_bytes()).partition(
        b'"traceEvents"'
    )
    rest = gzip.compress(key + events)
    for rank in range(ranks):
        info = b'"distributedInfo": {"rank": %d, "world_size": %d},' % (rank, ranks)
        (folder / f"rank{rank}.1.pt.trace.json.gz").write_bytes(gzip.compress(header + info) + rest)


def timed(label: str, command: list[str], baseline: float | None = None) -> float:
    began = time.perf_counter()
    text = subprocess.run([sys.executable, *command], check=True, capture_output=True, text=True).stdout
    seconds = time.perf_counter() - began
    print(f"{label:12} {seconds:6.1f} s  {(baseline or seconds) / seconds:.2f}x  {len(text.splitlines())} lines")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1000)
    with tempfile.TemporaryDirectory() as folder:
        write_ranks(Path(folder), parser.parse_args().ranks)
        print(f"{os.cpu_count()} cores")
        serial = timed("one process", ["-c", SERIAL, folder])
        command = ["-m", "graphprof", "analyze", folder]
        timed("local pool", command, serial)
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=os.cpu_count(), **options) as cluster:
            timed("Dask", [*command, "--scheduler", cluster.scheduler_address], serial)


if __name__ == "__main__":
    main()
