"""Times reading a long clock log beside a bare pass of csv.reader over it. Exits 1 if it takes over 6 times as long.

python benchmarks/clock_log.py [--rows 1000000]
"""

import argparse
import csv
import datetime
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from graphprof.trace.clock_log.log import read_log

TARGET = 6  # csv.reader only splits the cells, and converting them takes most of the time
RUNS = 3
START = datetime.datetime(2026, 3, 1, 22)


def samples(rows: int, gpus: int) -> Iterator[tuple[datetime.datetime, int, int, float, int, int]]:
    """(time, GPU, MHz, W, C, reasons) every 20 ms, all changing in every row."""
    chance = random.Random(0)
    for row in range(rows):
        moment = START + datetime.timedelta(milliseconds=row // gpus * 20 + row % gpus)
        mhz = chance.randrange(1410, 1995, 15)
        yield moment, row % gpus, mhz, chance.uniform(400, 700), chance.randrange(50, 80), 4 * (mhz < 1980)


def nvidia_smi(rows: int) -> Iterator[str]:
    yield (
        "timestamp, index, uuid, name, clocks.current.sm [MHz], clocks.max.sm [MHz], power.draw [W], power.limit [W], "
        "temperature.gpu, utilization.gpu [%], clocks_event_reasons.active\n"
    )
    for moment, gpu, mhz, watts, celsius, reasons in samples(rows, gpus=8):
        yield (
            f"{moment:%Y/%m/%d %H:%M:%S}.{moment.microsecond // 1000:03}, {gpu}, "
            f"GPU-5d1b4f3e-0000-4000-8000-00000000000{gpu}, NVIDIA H200, {mhz} MHz, 1980 MHz, {watts:.2f} W, 700.00 W, "
            f"{celsius}, 100 %, 0x{reasons:016X}\n"
        )


def script(rows: int) -> Iterator[str]:
    yield "unix_ns,sm_mhz,power_w,temp_c,reasons\n"
    for moment, _, mhz, watts, celsius, reasons in samples(rows, gpus=1):
        yield f"{round(moment.timestamp() * 1e6) * 1000},{mhz},{watts:.3f},{celsius},{reasons}\n"


def bare_pass(path: Path) -> None:
    with path.open(newline="") as file:
        for _ in csv.reader(file):
            pass


def cpu_seconds(read: Callable[[Path], object], path: Path) -> float:
    began = time.process_time()
    read(path)
    return time.process_time() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, ratios = parser.parse_args().rows, []
    with tempfile.TemporaryDirectory() as folder:
        for write in (nvidia_smi, script):
            path = Path(folder, "clock.csv")
            with path.open("w") as file:
                file.writelines(write(rows))
            runs = [(cpu_seconds(bare_pass, path), cpu_seconds(read_log, path)) for _ in range(RUNS)]
            bare, ours = map(min, zip(*runs, strict=True))
            ratios.append(ours / bare)
            print(
                f"{write.__name__}, {rows:,} rows: csv.reader {bare:.2f} s, graphprof {ours:.2f} s, {ours / bare:.1f}x"
            )
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
