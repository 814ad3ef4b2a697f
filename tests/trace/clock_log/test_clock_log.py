import dataclasses
import datetime
import gzip
import os
import time

import numpy as np
import pytest
from trace_files import attach, codes

from graphprof import InputError
from graphprof.common.record import GpuRecord, SessionRecord
from graphprof.common.units import MS, SECOND
from graphprof.common.zstd import zstd
from graphprof.trace.clock_log.fields import NVIDIA_SMI
from graphprof.trace.clock_log.log import read_log
from graphprof.trace.read import read_trace


@pytest.fixture(scope="module")
def trace(samples):
    return read_trace(samples / "gemm-throttle-recover.json.gz")


@pytest.fixture(scope="module")
def smi(samples):
    return (samples / "gemm-throttle-recover.smi.csv").read_text()


@pytest.fixture
def join(trace, tmp_path):
    def join(content, trace=trace, modified=0):
        path = tmp_path / "clock.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (modified, modified))
        return attach(trace, path)

    return join


@pytest.fixture
def local_zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()


def cells(smi):
    return [line.split(", ") for line in smi.splitlines()[1:]]


def moment(row):
    return datetime.datetime.strptime(row[0], "%Y/%m/%d %H:%M:%S.%f")


def unix(when):
    return when.replace(tzinfo=datetime.timezone.utc).timestamp()


def lines(header, rows):
    return "".join(f"{line}\n" for line in [header, *(", ".join(map(str, row)) for row in rows)])


def retimed(smi, spell, delimiter=", "):
    rows = [[spell(moment(row)), *row[1:]] for row in cells(smi)]
    return "".join(delimiter.join(row) + "\n" for row in [smi.splitlines()[0].split(", "), *rows])


def assert_same(clock, expected, within_ns=0):
    np.testing.assert_allclose(clock.time - expected.time, 0, atol=within_ns)
    for column in ("sm_mhz", "power_w", "power_limit_w", "temperature_c", "reasons"):
        np.testing.assert_array_equal(getattr(clock, column), getattr(expected, column), column)


def test_two_real_logs_of_one_run_agree(trace, samples):
    joined = [attach(trace, samples / f"gemm-throttle-recover.{kind}.csv") for kind in ("smi", "nvml")]
    smi, nvml = (each.clocks[0] for each in joined)
    assert [(each.warnings, each.clocks[0].utc_offset_s) for each in joined] == [((), 0), ((), None)]
    assert (smi.sm_mhz[0], smi.power_limit_w[0], smi.reasons.max(), nvml.reasons.max()) == (1980, 700, 4, 4)
    onsets = [clock.time[np.argmax(clock.sm_mhz < 1980)] - trace.work.start[0] for clock in (smi, nvml)]
    assert 0 < onsets[1] < 300 * MS
    assert abs(onsets[0] - onsets[1]) < 30 * MS


def spreadsheet(smi):
    bare = smi.replace(" MHz", "").replace(" W", "").replace(", ", ";").replace("1980", "1.980")
    rows = [row.split(";") for row in bare.splitlines()]
    for row in rows[1:]:
        row[0], row[4], row[5] = (cell.replace(".", ",") for cell in (row[0], row[4], row[5]))
    return "sep=;\r\nClock log, GPU 0;;\r\n;;\r\n" + "".join(";".join(f'"{c}"' for c in row) + ";\r\n" for row in rows)


SAME_LOG = {
    "no units": lambda smi: smi.replace(" MHz", "").replace(" W", ""),
    "old names": lambda smi: smi.replace("clocks_event", "clocks_throttle").replace(
        "clocks.current.sm [MHz]", "clocks.sm"
    ),
    "repeated header": lambda smi: smi.replace("\n", "\n" + smi.splitlines()[0] + "\n", 40),
    "cut in a time": lambda smi: smi + "2026/12/25 04:4",
    "cut in a clock": lambda smi: smi + smi.splitlines()[-1].partition(" MHz")[0][:-2],
    "appended to a cut line": lambda smi: smi.splitlines()[0] + "\n2026/12/2" + smi,
    "after another query": lambda smi: "timestamp, index, name\n2026/12/25 04:41:45.225, 0, A\n" + smi,
    "no last newline": lambda smi: smi.rstrip(),
    "PowerShell": lambda smi: smi.replace("\n", "\r\n").encode("utf-16"),
    "old Mac": lambda smi: smi.replace("\n", "\r"),
    "gzip": lambda smi: gzip.compress(smi.encode()),
    "zstd": lambda smi: zstd.compress(smi.encode()),
    "tabs": lambda smi: smi.replace(", ", "\t"),
    "newest first": lambda smi: lines(smi.splitlines()[0], cells(smi)[::-1]),
    "one column": lambda smi: "".join(f'"{line}"\n' for line in smi.splitlines()),
    "Windows-1252": lambda smi: smi.replace("1980", "1\xa0980").replace(", 0x", " °C, 0x").encode("cp1252"),
    "German spreadsheet": spreadsheet,
}


@pytest.mark.parametrize("form", SAME_LOG)
def test_as_people_save_it(join, smi, form):
    joined = join(SAME_LOG[form](smi))
    assert_same(joined.clocks[0], join(smi).clocks[0])
    assert joined.warnings == ()


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
def test_a_compressed_log_that_is_cut_off_says_so(join, smi, pack):
    packed = pack(smi.encode())
    [warning] = join(packed + packed[:12]).warnings
    assert (warning.code, warning.message.endswith("stream is cut off.")) == ("log_rows_skipped", True)
    with pytest.raises(InputError, match=r"clock\.csv: its \w+ stream is cut off"):
        join(packed[:12])


TIME_FORMS = {
    "ISO": (lambda t: t.isoformat(), 0),
    "with a zone": (lambda t: (t - datetime.timedelta(hours=3.5)).isoformat() + "-03:30", 0),
    "US": (lambda t: f"{t:%m/%d/%y %I:%M:%S.%f %p}", 0),
    "day first": (lambda t: f"{t:%d.%m.%Y %H:%M:%S,%f}", 0),
    "month name": (lambda t: f"{t:%d-%b-%Y %H:%M:%S.%f}", 0),
    "date(1)": (lambda t: f"{t:%a %b %d %H:%M:%S.%f} UTC {t:%Y}", 0),
    "JavaScript": (lambda t: f"{t + datetime.timedelta(hours=1):%a %b %d %Y %H:%M:%S.%f} GMT+0100", 0),
    "Japanese": (lambda t: f"{t:%Y}年{t:%m}月{t:%d}日 {t:%H:%M:%S.%f}", 0),
    "time only": (lambda t: f"{t:%H:%M:%S.%f}", 0),
    "Unix seconds": (lambda t: f"{unix(t):.3f}", 0),
    "Unix ms": (lambda t: f"{unix(t) * 1000:,.0f}", 0),
    "Unix ns in 15 digits": (lambda t: f"{unix(t) * 1e9:.14E}", 10_000),
    "spreadsheet days": (lambda t: f"{unix(t) / 86400 + 25569:.10f}", 10_000),
    "Excel's mm:ss.0": (lambda t: f"{t:%M:%S}.{t.microsecond // 100_000}", 50 * MS),
    "whole seconds": (lambda t: f"{t:%m/%d/%Y %H:%M:%S}", 100 * MS),
}


@pytest.mark.parametrize("form", TIME_FORMS)
def test_forms_of_time(join, smi, form):
    spell, within_ns = TIME_FORMS[form]
    assert_same(join(retimed(smi, spell, ";")).clocks[0], join(smi).clocks[0], within_ns)


@pytest.mark.parametrize("spelling", ["%m/%d/%Y", "%d/%m/%Y"])
def test_overlap_tells_day_from_month(join, trace, smi, spelling):
    earlier = dataclasses.replace(trace, base_time_ns=trace.base_time_ns - 20 * 86_400 * SECOND)
    log = retimed(smi, lambda t: (t - datetime.timedelta(days=20)).strftime(spelling + " %H:%M:%S.%f"))
    assert_same(join(log, earlier).clocks[0], join(smi).clocks[0])


@pytest.mark.parametrize("hours", [-12, -8, 1, 5.5, 5.75, 14])
def test_the_zone_is_found_by_overlap(join, smi, hours):
    joined = join(retimed(smi, lambda t: str(t + datetime.timedelta(hours=hours))))
    assert_same(joined.clocks[0], join(smi).clocks[0])
    assert (joined.clocks[0].utc_offset_s, joined.warnings) == (hours * 3600, ())


def day_long_log(smi, power):
    """A sample every 2 s from 3 hours before the work to 3 hours after, in UTC+2."""
    start = moment(cells(smi)[0]) + datetime.timedelta(hours=2)
    rows = [(start + datetime.timedelta(seconds=s), 1980, power(s)) for s in range(-10_800, 10_800, 2)]
    return lines("timestamp, clocks.sm, power.draw", rows)


def test_a_long_log_is_placed_by_its_load(join, smi):
    joined = join(day_long_log(smi, lambda second: 690 if 0 <= second < 6 else 110))
    assert (joined.clocks[0].utc_offset_s, joined.warnings) == (7200, ())
    assert len(joined.clocks[0].time) < 10


def test_a_long_steady_log_is_placed_by_its_date_or_with_a_warning(join, smi, local_zone):
    log = day_long_log(smi, lambda second: 690)
    local_zone("XXX-4")
    dated, undated = join(log, modified=unix(moment(cells(smi)[0])) + 10_800), join(log)
    assert (dated.clocks[0].utc_offset_s, dated.warnings) == (7200, ())
    assert (undated.clocks[0].utc_offset_s, codes(undated)) == (4 * 3600, ["log_zone_assumed"])
    assert "UTC+04:00, this machine's zone" in undated.warnings[0].message


def test_missing_values_spare_columns_and_flags(join, smi):
    header = (
        "timestamp, clocks.current.graphics [MHz], power.draw.instant [W], power.draw [W], temperature.gpu,"
        " clocks.max.sm [MHz], clocks_throttle_reasons.sw_power_cap, clocks_throttle_reasons.hw_thermal_slowdown"
    )
    rows = [
        [row[0], row[3], "[N/A]", row[4], "[Not Supported]", "1980 MHz", "Active", "Not Active"] for row in cells(smi)
    ]
    rows[0][1] = "[Unknown Error]"
    clock, whole = join(lines(header, rows)).clocks[0], join(smi).clocks[0]
    np.testing.assert_array_equal(clock.power_w, whole.power_w[1:])
    assert (np.isnan(clock.temperature_c).all(), set(clock.reasons), clock.max_sm_mhz) == (True, {4}, 1980)


def test_the_documented_query_gives_every_column(join, smi):
    header = NVIDIA_SMI.split("=")[1].split()[0]
    rows = [
        [t, 0, "GPU-1a", name, mhz, "1980 MHz", w, cap, c, "9 %", why] for t, _, name, mhz, w, cap, c, why in cells(smi)
    ]
    clock = join(lines(header, rows)).clocks[0]
    assert_same(clock, join(smi).clocks[0])
    assert clock.max_sm_mhz == 1980


@pytest.mark.parametrize("date", [True, False])
def test_dmon(join, trace, smi, date):
    names = f"#{'Date ' * date}  Time  gpu  pwr gtemp mtemp  sm  mclk  pclk pviol tviol"
    units = f"#{'YYYYMMDD ' * date}  HH:MM:SS  Idx  W  C  C  %  MHz  MHz  %  bool"
    seconds = sorted({moment(row).replace(microsecond=0) for row in cells(smi)})
    rows = [f" {t.strftime('%Y%m%d ' * date)}  {t:%H:%M:%S}   0  690  58  -  99  3201  1500  80  0 " for t in seconds]
    clock = join("\n".join([names, units, *rows[:2], names, units, *rows[2:], ""])).clocks[0]
    assert (clock.time + trace.base_time_ns).tolist() == [int(unix(t)) * SECOND + 500 * MS for t in seconds]
    assert (clock.sm_mhz[0], clock.power_w[0], clock.temperature_c[0], clock.reasons[0]) == (1500, 690, 58, 4)


@pytest.mark.parametrize(
    "header",
    [
        "timestamp,gpu,gfx_activity,socket_power,hotspot,throttle_status,gfx_0_clk,gfx_0_max_clk,mem_0_clk",
        "timestamp,gpu,gfx,power_usage,hotspot_temperature,xcp,gfx_clk,max_power,mem_clock",
    ],
    ids=["metric", "monitor"],
)
def test_amd_smi(join, smi, header):
    seconds = sorted({int(unix(moment(row))) for row in cells(smi)})
    clock = join("".join(f"{header}\r\n{t},0,100,745,71,N/A,1600,2100,1300\r\n\r\n" for t in seconds)).clocks[0]

    assert len(clock.time) == len(seconds)
    assert (clock.sm_mhz[0], clock.power_w[0], clock.temperature_c[0]) == (1600, 745, 71)
    assert 2100 in (clock.max_sm_mhz, clock.power_limit_w[0])


def test_a_refusal_on_amd_names_amds_tool(join, trace):
    with pytest.raises(InputError, match=r"Add `--clock`\. Or record with: amd-smi"):
        join("timestamp,gpu,socket_power\n1798173709,0,140\n", dataclasses.replace(trace, platform="rocm"))


def test_a_long_log_reads_the_same_in_every_block(tmp_path):
    chance, rows = np.random.default_rng(0), 60_000
    times, mhz = 1_798_173_709_000 + 20 * np.arange(rows), chance.integers(345, 1980, rows)
    power = chance.integers(1, 700_000, rows) / 1000
    (path := tmp_path / "long.csv").write_text(
        lines("index, unix_ms, sm_mhz, power_w", zip(range(rows), times, mhz, power, strict=True))
    )
    (gpu,) = read_log(path).gpus

    np.testing.assert_array_equal(gpu.times[0], times * MS)
    np.testing.assert_array_equal([gpu.values["sm_mhz"], gpu.values["power_w"]], [mhz, power])


def test_no_header(join, smi):
    joined = join(smi.partition("\n")[2])
    np.testing.assert_array_equal(joined.clocks[0].sm_mhz, join(smi).clocks[0].sm_mhz)
    assert codes(joined) == ["log_without_header"]


def machine(smi, loads, labels="index"):
    """A log of several GPUs. Each one's temperature is its index."""
    rows = [
        [moment(row) + datetime.timedelta(milliseconds=gpu), row[3] if busy else 345, row[4] if busy else 70, gpu]
        + [{"index": gpu, "uuid": f"GPU-ab-0{gpu}"}[label] for label in labels.split()]
        for row in cells(smi)
        for gpu, busy in enumerate(loads)
    ]
    return lines(", ".join(["timestamp, clocks.sm, power.draw, temperature.gpu", *labels.split()]), rows)


@pytest.mark.parametrize("labels", ["index", "uuid", ""])
@pytest.mark.parametrize(
    ("loads", "gpu", "warnings"),
    [((1, 0, 0), 0, []), ((0, 0, 1), 2, ["log_gpu_assumed"]), ((1, 1, 0), 0, ["log_gpu_assumed"])],
)
def test_the_gpu_is_found_by_its_load(join, smi, labels, loads, gpu, warnings):
    joined = join(machine(smi, loads, labels))
    assert (list(joined.clocks), set(joined.clocks[0].temperature_c), codes(joined)) == ([0], {gpu}, warnings)


def test_a_uuid_settles_it(join, trace, smi):
    def recorded(uuid):
        return dataclasses.replace(trace, record=SessionRecord(gpus=(GpuRecord(0, uuid),)))

    joined = join(machine(smi, (1, 1, 1), "index uuid"), recorded("AB01"))
    assert (set(joined.clocks[0].temperature_c), joined.warnings) == ({1}, ())
    with pytest.raises(InputError, match="UUIDs differ"):
        join(machine(smi, (1, 1), "uuid"), recorded("GPU-ff"))


@pytest.mark.parametrize(("loads", "expected"), [((1, 1), [0, 1]), ((0, 1, 1), [1, 2]), ((1,), [0])])
def test_a_trace_of_two_gpus(join, trace, smi, loads, expected):
    work = dataclasses.replace(trace.work, device=np.arange(len(trace.work)) // 2 % 2)
    joined = join(machine(smi, loads), dataclasses.replace(trace, work=work))
    assert [clock.temperature_c[0] for _, clock in sorted(joined.clocks.items())] == expected
    assert bool(joined.warnings) == (loads != (1, 1))


def test_doubtful_logs_draw_a_warning(join, smi):
    assert codes(join(smi.replace("H200", "A100"))) == ["log_gpu_assumed"]
    assert codes(join("".join(smi.splitlines(True)[:80]))) == ["log_partial"]
    assert codes(join(smi.replace("\n", "\n2026/13/45 99, 0\n", 2))) == ["log_rows_skipped"]


REFUSED = {
    "the file is empty": lambda smi: "",
    "a header but no samples": lambda smi: smi.splitlines()[0],
    "no time column": lambda smi: smi.replace("timestamp", "when"),
    "no time column. Add `timestamp` to the query, or `-o DT`": lambda smi: (
        "# gpu pwr sm pclk\n# Idx W % MHz\n 0 295 - 1980\n"
    ),
    "no SM clock column": lambda smi: smi.replace("clocks.current.sm", "clocks.current.memory"),
    "no header that names": lambda smi: smi.partition("\n")[2].replace(" MHz", ""),
    "clock column holds no value": lambda smi: lines("timestamp, clocks.sm", [[cells(smi)[0][0], "[N/A]"]]),
    "line 2: '0.5' is not a date": lambda smi: "time,sm_mhz\n0.5,1980\n",
    "does not overlap the trace in any time zone": lambda smi: retimed(
        smi, lambda t: str(t + datetime.timedelta(minutes=7))
    ),
    "does not overlap the trace: ": lambda smi: retimed(smi, lambda t: f"{unix(t) + 3600}"),
    "does not overlap": lambda smi: "".join(retimed(smi, lambda t, s=s: f"{unix(t) + s}") for s in (-60, 60)),
    "lost their seconds": lambda smi: retimed(smi, lambda t: f"{t:%m/%d/%Y %H:%M}"),
    "a spreadsheet rounds": lambda smi: retimed(smi, lambda t: f"{unix(t) * 1e9:.5E}"),
    "not a clock log": lambda smi: "x" * (1 << 21),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_log_that_cannot_be_used_names_the_cause(join, smi, cause):
    with pytest.raises(InputError) as refusal:
        join(REFUSED[cause](smi))
    assert refusal.value.path.endswith("clock.csv")
    assert cause in refusal.value.cause


def test_a_trace_without_wall_time(join, smi, samples):
    with pytest.raises(InputError, match="stores no wall-clock time"):
        join(smi, read_trace(samples / "jax-default.json.gz"))


def test_a_query_of_every_column(join, smi):
    """Many of nvidia-smi's columns begin like the ones that count, and some hold prose or nothing."""
    header = (
        "timestamp, count, name, pci.bus, index, display_mode, clocks_event_reasons.supported,"
        " clocks_event_reasons.active, clocks_event_reasons_counters.sw_power_cap [us], temperature.gpu,"
        " temperature.gpu.tlimit, power.draw [W], power.draw.instant [W], power.limit [W], module.power.limit [W],"
        " clocks.current.graphics [MHz], clocks.current.sm [MHz], clocks.current.memory [MHz], platform.peer_type, x"
    )
    row = (
        "{0}, 1, {2}, 0x0C, 0, [Requested functionality has been deprecated], 0x00000000000001FF, {7}, 834002687 us,"
        " {6}, 26, 1.00 W, {4}, {5}, [N/A], 1 MHz, {3}, 2619 MHz, , [Function Not Found]"
    )
    assert_same(join(lines(header, [[row.format(*each)] for each in cells(smi)])).clocks[0], join(smi).clocks[0])


def test_a_refusal_on_another_makers_device_names_no_tool_of_nvidias(join, trace):
    with pytest.raises(InputError, match=r"Add a column `sm_mhz`\. Or record with: the device's monitoring tool"):
        join("timestamp,power_w\n1790000000,300\n", dataclasses.replace(trace, platform=None, gpus={}))
