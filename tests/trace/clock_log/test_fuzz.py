"""Damaged logs through the whole analysis. GRAPHPROF_FUZZ_SECONDS runs it for that long, on fresh seeds."""

import itertools
import os
import random
import time

import numpy as np
import pytest
from trace_files import attach

from graphprof import InputError
from graphprof.analysis.diagnose import diagnose
from graphprof.analysis.summarise import summarise
from graphprof.trace.read import read_trace

pytestmark = pytest.mark.slow

QUICK_SEEDS = 300
PIECES = [
    *'0123456789:/,;."e-+ \t\n\r\0|#[]()°é٣\u2028\u0085',
    *("1e999", "-1", "nan", "inf", "9" * 25, "9" * 400, "0x", "0xFFFFFFFFFFFFFFFF", "[N/A]", "1e-400", "0.0000001"),
    *(" PM", "Z", "+99:99", "-23:59", " UTC", "24:00", "Feb 30", "9999", "0000", "1970/01/01", "2199/12/31", "46381.2"),
    *("timestamp", "date", "index", "uuid", "hostname", "clocks.sm", "clocks.max.sm", "pviol", "reasons", " MHz"),
]
ENCODINGS = ["utf-8"] * 8 + ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]


@pytest.fixture(scope="module")
def logs(samples):
    smi, nvml = ((samples / f"gemm-throttle-recover.{kind}.csv").read_text().splitlines() for kind in ("smi", "nvml"))
    smi, nvml = smi[::4], nvml[::40]
    seconds = sorted({line[11:19] for line in smi[1:]})
    return [
        smi,
        nvml,
        smi[1:],
        [";".join(f'"{cell}"' for cell in line.split(", ")) for line in smi],
        [smi[0], *(line[14:] for line in smi[1:])],
        [
            "#Date Time gpu pwr sm pclk pviol",
            *(f"20261225 {t} {gpu} 690 99 1500 80" for t in seconds for gpu in (0, 1)),
        ],
        ["timestamp,gpu,gfx_activity,gfx_0_clk,gfx_0_max_clk", *(f"{line[:10]},0,100,1600,2100" for line in nvml[1:])],
    ]


def damaged(lines, chance):
    lines = list(lines)
    for _ in range(chance.randint(1, 5)):
        row, piece = chance.choice([0, chance.randrange(len(lines))]), chance.choice(PIECES)
        place, length = chance.randint(0, len(lines[row])), chance.choice([0, 0, 1, 3, 12, 99])
        kind = chance.randrange(7)
        if kind == 0:  # the same damage in every row
            lines[1:] = [line[:place] + piece + line[place + length :] for line in lines[1:]]
        elif kind == 1:  # a whole column
            cells = [line.split(",") for line in lines]
            lines[row:] = [",".join([*each[: place % 8], piece, *each[place % 8 + 1 :]]) for each in cells[row:]]
        elif kind == 2:
            lines.insert(chance.randrange(len(lines)), lines[row])
        elif kind == 3:
            lines = lines[: chance.randint(1, len(lines))]
        else:
            lines[row] = lines[row][:place] + piece + lines[row][place + length :]
    data = ("\n".join(lines) + chance.choice(["\n", ""])).encode(chance.choice(ENCODINGS), "replace")
    return data[: chance.randint(0, len(data))] if chance.random() < 0.1 else data


@pytest.mark.filterwarnings("error")
def test_a_damaged_log_gives_a_report_or_a_refusal(samples, logs, tmp_path):
    trace, path = read_trace(samples / "gemm-throttle-recover.json.gz"), tmp_path / "clock.csv"
    seconds, began = float(os.environ.get("GRAPHPROF_FUZZ_SECONDS", "0")), time.time()
    fresh = itertools.takewhile(lambda _: time.time() < began + seconds, itertools.count(int(began) * 1000))
    outcomes = []
    for seed in fresh if seconds else range(QUICK_SEEDS):
        chance = random.Random(seed)
        path.write_bytes(damaged(chance.choice(logs), chance))
        try:
            joined = attach(trace, path)
            for clock in joined.clocks.values():
                assert (np.diff(clock.time) >= 0).all() and (clock.sm_mhz > 0).all()
            if seed % 10 == 0:
                assert "nan" not in summarise(diagnose(joined)).headline
            outcomes.append(True)
        except InputError as refusal:
            assert refusal.path == str(path)
            outcomes.append(False)
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    print(f"{len(outcomes):,} logs, {sum(outcomes):,} read")
    assert 0.2 < np.mean(outcomes) < 0.8  # the damage neither ruins every log nor spares them all
