"""Whether `analyze` grows linearly on XPlane and on rocprofv3's files. Needs Linux, and exits 1 if it does not."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from other_formats import WRITERS

STEPS = 25_000  # of five events each
MAX_GROWTH = 13  # at ten times the size


def write(format: str, steps: int, path: Path) -> None:
    path.write_bytes(WRITERS[format](steps))


def cost(format: str, steps: int, path: Path) -> tuple[float, float]:
    """CPU seconds and peak MB."""
    with ProcessPoolExecutor(1) as pool:  # a child's peak starts from its parent's memory, so this process stays small
        pool.submit(write, format, steps, path).result()
    process = subprocess.Popen([sys.executable, "-m", "graphprof", "analyze", path], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"analyze failed on {format}")
    seconds, peak = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
    print(f"{format}: {path.stat().st_size / 2**20:,.0f} MB in {seconds:.1f} s, with a peak of {peak:,.0f} MB")
    return seconds, peak


def main() -> int:
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for format in WRITERS:
            small, large = (cost(format, steps, Path(folder, "trace")) for steps in (STEPS, 10 * STEPS))
            missed |= any(after > MAX_GROWTH * before for before, after in zip(small, large, strict=True))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
