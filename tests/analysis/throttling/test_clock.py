import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from program import Program, regions

import graphprof


def steady(step, steps=500, seed=0, **top_level):
    """`step(n)` gives each step's kernels as (name, us), which get 1% of noise."""
    program, noise = Program(**top_level), random.Random(seed)
    for number in range(steps):
        for name, length in step(number):
            program.kernel(name, round(length * noise.uniform(0.995, 1.005), 3))
    return program


def flat(steps=1000):
    return steady(lambda n: [("gemm", 1000)], steps)


def test_real_throttling_from_kernels_alone(samples):
    gpu = graphprof.analyze(samples / "gemm-throttle-recover.json.gz").traces[0].devices[0]

    assert (gpu.clock.throttled, gpu.clock.evidence, gpu.clock.throttled_mhz) == (True, ("kernels",), None)
    assert gpu.clock.slowdown == pytest.approx(0.157, abs=0.01)
    assert gpu.clock.onset_ns - gpu.start_ns == pytest.approx(30e6, abs=10e6)
    assert [region.confidence for region in regions(gpu, "throttle")] == ["likely"] * 3
    assert gpu.top_kernels[0].full_clock_ns / 1200 == pytest.approx(1.375e6, rel=0.01)


@pytest.mark.parametrize("log", ["nvml", "smi"])
def test_a_real_log_adds_the_cause_and_keeps_the_edges(samples, log):
    path = samples / "gemm-throttle-recover.json.gz"
    trace = graphprof.analyze(path, samples / f"gemm-throttle-recover.{log}.csv").traces[0]
    clock = trace.devices[0].clock

    assert (clock.cause, clock.peak_mhz, clock.evidence) == ("power_cap", 1980, ("kernels", "telemetry"))
    assert clock.throttled_mhz == pytest.approx(1500, abs=45)
    assert clock.onset_ns == graphprof.analyze(path).traces[0].devices[0].clock.onset_ns
    assert any("UTC+00:00" in note for note in trace.notes) == (log == "smi")


def test_a_real_trace_that_starts_hot_needs_telemetry(samples):
    path = samples / "already-throttled.json.gz"
    gpu = graphprof.analyze(path, samples / "already-throttled.nvml.csv").traces[0].devices[0]

    alone = graphprof.analyze(path).traces[0]

    assert alone.devices[0].clock.throttled is None
    assert "cannot be ruled out" in alone.notes[0]
    assert (gpu.clock.throttled, gpu.clock.from_start, gpu.clock.slowdown) == (True, True, None)
    assert [(region.start_ns, region.end_ns) for region in gpu.regions] == [(gpu.start_ns, gpu.end_ns)]


def test_real_contention_is_not_throttling(samples):
    assert graphprof.analyze(samples / "contention.json.gz").traces[0].devices[0].clock.throttled is None


@settings(max_examples=15)
@given(st.floats(0.06, 0.4), st.integers(20, 60), st.sampled_from([[900], [300, 1200, 700], [500, 500, 900, 200]]))
def test_a_drop_is_measured_whatever_shapes_share_the_kernel(tmp_path_factory, drop, onset, shapes):
    program = steady(lambda n: [("gemm", length * (1 + drop * (n >= onset))) for length in shapes], 150)
    gpu = program.gpu(tmp_path_factory.mktemp("drop"))

    assert gpu.clock.slowdown == pytest.approx(drop * (150 - onset) / 150, abs=0.005)
    assert gpu.clock.onset_ns - gpu.start_ns == pytest.approx(onset * sum(shapes) * 1000, abs=6e6)
    assert gpu.clock.lost_ns == pytest.approx(drop * (150 - onset) * sum(shapes) * 1000, rel=0.1)


def test_recorded_shapes_tell_a_larger_input_from_a_slower_clock(tmp_path):
    def verdict(later_shape):
        program = Program()
        for number in range(400):
            program.kernel("gemm", 1000 if number < 100 else 1200, "aten::mm", [[later_shape if number >= 100 else 10]])
        return program.gpu(tmp_path).clock.throttled

    assert (verdict(10), verdict(12)) == (True, None)


def test_shapes_are_read_however_long_the_trace_is(tmp_path):
    program = Program()
    for number in range(400):
        program.kernel("gemm", 1000 if number < 100 else 1200, "aten::mm", [[10 if number < 100 else 12]])
    path = program.save(tmp_path / "trace.json")
    frame = '{"ph": "X", "cat": "python_function", "name": "poll", "pid": 100, "tid": 2, "ts": %d, "dur": 1},\n'
    frames = "".join(frame % (10**7 + number) for number in range(200_001))
    path.write_text(path.read_text().replace('"traceEvents": [', f'"traceEvents": [{frames}'))

    assert graphprof.analyze(path).traces[0].devices[0].clock.throttled is None


@pytest.mark.parametrize(("slow_grids", "verdict"), [(7, None), (10, True)])
def test_the_clock_slows_every_grid_of_a_kernel(tmp_path, slow_grids, verdict):
    program = Program()
    for number in range(1200):
        grid = number % 10
        program.kernel("add", 270 if number > 300 and grid < slow_grids else 250, grid=grid)

    assert program.gpu(tmp_path).clock.throttled is verdict


@pytest.mark.parametrize("kernels", [1, 8])
@pytest.mark.parametrize("pause", [0, 57_000])
def test_a_quick_first_call_is_no_baseline(tmp_path, pause, kernels):
    program = Program()
    for number in range(1200):
        program.kernel(f"add{number % kernels}", 235 if number < kernels else 250)
        program.wait(pause if number == kernels - 1 else 0)

    assert program.gpu(tmp_path).clock.throttled is None


@pytest.mark.parametrize("onset_ms", [6, 10, 40, 400])
def test_the_baseline_ends_where_this_gpu_slows(tmp_path, onset_ms):
    gpu = steady(lambda n: [("gemm", 2000 if 2 * n < onset_ms else 2400)]).gpu(tmp_path)

    assert gpu.clock.lost_ns == pytest.approx((500 - onset_ms / 2) * 400e3, rel=0.02)
    assert gpu.clock.onset_ns - gpu.start_ns == pytest.approx(onset_ms * 1e6, abs=5e6)


def test_the_first_calls_of_a_long_step_are_a_baseline_together(tmp_path):
    step = [(f"gemm{layer}", 1000) for layer in range(60)]
    gpu = steady(lambda n: [(name, us * (1.2 if n else 1)) for name, us in step], steps=8).gpu(tmp_path)

    assert gpu.clock.slowdown == pytest.approx(0.2 * 7 / 8, abs=0.01)


def test_memory_bound_kernels_need_not_follow(tmp_path):
    gpu = steady(lambda n: [("gemm", 1400 * (1.17 if n > 20 else 1)), ("add", 700)]).gpu(tmp_path)

    assert gpu.clock.throttled
    assert gpu.top_kernels[1].full_clock_ns == pytest.approx(gpu.top_kernels[1].total_ns, rel=0.005)


@pytest.mark.parametrize(
    "step",
    [
        lambda n: [("gemm", 1000 * (1 + 0.4 * n / 500))],
        lambda n: [("reduce", 1000 * (1.3 if n > 100 else 1)), ("gemm", 40)],
        lambda n: [("gemm", 1000 * (2 if n > 100 else 1))],
        lambda n: [("gemm", 500), ("ncclDevKernel_AllReduce", 1000 * (1.3 if n > 100 else 1))],
        lambda n: [("attention", random.Random(n).uniform(500, 1500))],
        lambda n: [("gemm", 1000 * (1.3 if n < 30 else 1))],
        lambda n: [("gemm", 1000 * (1.3 if 200 < n < 210 else 1))],
    ],
    ids=["growing", "beside a steady GEMM", "doubled", "NCCL waits", "random shapes", "warm-up", "a blip"],
)
def test_look_alikes(tmp_path, step):
    gpu = steady(step).gpu(tmp_path)

    assert (gpu.clock.throttled, gpu.regions) == (None, ())


@pytest.mark.parametrize(
    ("bits", "cause"),
    [
        (0x4, "power_cap"),
        (0x20, "thermal"),
        (0x48, "thermal"),
        (0x80, "hardware"),
        (0x200, "board_limit"),
        (0x400, "reliability"),
        (0x404, "power_cap"),
    ],
)
def test_reasons_name_the_cause(tmp_path, bits, cause):
    program = flat()
    program.clock(lambda ms: 1980 if ms < 400 else 1890, lambda ms: bits * (ms >= 400))
    gpu = program.gpu(tmp_path)

    assert (gpu.clock.throttled, gpu.clock.cause, gpu.clock.throttled_mhz) == (True, cause, 1890)
    assert gpu.clock.onset_ns - gpu.start_ns == pytest.approx(300e6, abs=1e6)


def test_an_early_drop_is_no_hot_start(tmp_path):
    program = steady(lambda n: [("gemm", 1000 if n < 25 else 1170)])
    program.clock(lambda ms: 1980 if ms < 60 else 1500, lambda ms: 4 * (ms >= 160))
    clock = program.gpu(tmp_path).clock

    assert (clock.from_start, clock.lost_basis) == (False, "kernels")


def test_a_log_without_reasons_goes_by_power(tmp_path):
    program = flat()
    program.clock(lambda ms: 1980 if ms < 400 else 1500, None, power=lambda ms: 695)

    assert program.gpu(tmp_path).clock.cause == "power_cap"


@pytest.mark.parametrize(
    ("mhz", "reasons", "verdict", "cause"),
    [
        (lambda ms: 1980, lambda ms: 0, False, None),
        (lambda ms: 1980, lambda ms: 4 * (ms > 500), False, None),
        (lambda ms: 1980, lambda ms: 0x400, False, None),
        (lambda ms: 345 if ms < -50 else 1980, lambda ms: 0x401 if ms < -50 else 0, False, None),
        (lambda ms: 1200, lambda ms: 2, False, "locked"),
        (lambda ms: 345, lambda ms: 1, None, "idle"),
        (lambda ms: 345 if ms < 300 else 1980, lambda ms: int(ms < 300), None, "idle"),
        (lambda ms: 1500 if ms < 80 else 1980, lambda ms: 4 * (ms < 80), False, None),
    ],
    ids=[
        "held",
        "a flag with no drop",
        "reliability with no drop",
        "reliability when idle",
        "locked",
        "idle",
        "waking",
        "stale from an earlier run",
    ],
)
def test_clocks_that_are_not_throttled(tmp_path, mhz, reasons, verdict, cause):
    program = flat()
    program.clock(mhz, reasons)
    report = program.report(tmp_path)
    clock = report.devices[0].clock

    assert (clock.throttled, clock.cause) == (verdict, cause)
    assert [cause in note for note in report.notes] == [True] * bool(cause)


@pytest.mark.parametrize(("steps", "window"), [(250, {}), (1000, {"end_ms": 500}), (1000, {"start_ms": 500})])
def test_a_record_clears_only_long_work_that_it_spans(tmp_path, steps, window):
    program = flat(steps)
    program.clock(lambda ms: 1980, **window)

    assert program.gpu(tmp_path).clock.throttled is None


def test_a_real_hot_log_with_no_reasons_and_no_top_clock_gives_no_verdict(samples, tmp_path):
    rows = (samples / "already-throttled.nvml.csv").read_text().splitlines()
    (log := tmp_path / "cut.csv").write_text("".join(row.rpartition(",")[0] + "\n" for row in rows))
    trace = graphprof.analyze(samples / "already-throttled.json.gz", log).traces[0]

    assert (trace.devices[0].clock.throttled, trace.devices[0].clock.steady_mhz) == (None, 1485)
    assert "held" not in trace.headline
    assert "no throttle reasons" in trace.notes[0]


@pytest.mark.parametrize(
    ("mhz", "rated", "watts", "verdict"),
    [(1980, 1980, None, False), (1500, 1980, None, None), (1500, 1980, 699, True), (1500, None, 699, None)],
)
def test_a_flat_clock_with_no_reasons_is_judged_by_the_top_clock(tmp_path, mhz, rated, watts, verdict):
    program = flat()
    program.top_level["graphprof"] = {"gpus": [{"device": 0, "max_sm_mhz": rated}]}
    program.clock(lambda ms: mhz, None, power=watts and (lambda ms: watts))

    assert program.gpu(tmp_path).clock.throttled is verdict


def test_a_steady_clock_overrules_slower_kernels(tmp_path):
    program = steady(lambda n: [("gemm", 1000 * (1.2 if n > 100 else 1))])
    program.clock(lambda ms: 1980)
    gpu = program.gpu(tmp_path)

    assert (gpu.clock.throttled, gpu.regions) == (False, ())


def test_a_hot_start_is_costed_by_the_clock_as_a_bound(tmp_path):
    program = flat()
    program.top_level["graphprof"] = {"gpus": [{"device": 0, "max_sm_mhz": 2000}]}
    program.clock(lambda ms: 1500, lambda ms: 4)
    report = program.report(tmp_path)
    gpu = report.devices[0]

    assert (gpu.clock.lost_basis, gpu.clock.peak_mhz) == ("clock", 2000)
    assert gpu.top_kernels[0].full_clock_ns == pytest.approx(0.75 * gpu.busy_ns, rel=0.001)
    assert "up to 250 ms" in report.headline


def test_probes_read_the_clock_and_stay_out_of_the_tables(tmp_path):
    program = Program(graphprof={"probe_cycles": 40_000})
    for number in range(300):
        program.kernel("varied", 1000, grid=number)
        with program.inside("graphprof::probe"):
            program.kernel("spin_kernel", 20 if number < 50 else 25)
    gpu = program.gpu(tmp_path)

    assert (gpu.clock.evidence, gpu.clock.peak_mhz, gpu.clock.throttled_mhz) == (("probe",), 2000, 1600)
    assert ([kernel.name for kernel in gpu.top_kernels], gpu.kernels) == (["varied"], 300)


def test_the_probes_of_a_later_session_are_not_the_programs_kernels(samples):
    gpu = graphprof.analyze(samples / "probe-second-session.json.gz").traces[0].devices[0]
    (kernel,) = gpu.top_kernels
    assert (gpu.kernels, kernel.calls) == (1, 1) and "add" in kernel.name


def test_the_clock_that_held_is_one_that_was_sampled(samples):
    """Every sample has the power cap's reason and reads 1,950 or 1,965 MHz. The rated clock is 1,980."""
    assert graphprof.analyze(samples / "before-fix.json.gz").traces[0].devices[0].clock.peak_mhz == 1965


def test_time_in_which_only_the_probe_ran_is_not_blamed_on_the_profilers_buffers(samples):
    (finding,) = graphprof.analyze(samples / "probe-second-session.json.gz").traces[0].findings
    assert finding.message.startswith("The clock probe ran before or after")
    assert "warm-up" not in finding.advice


def test_probes_are_found_when_their_calls_have_the_id_of_an_ended_thread(tmp_path):
    program = Program(graphprof={"probe_cycles": 40_000})
    for _ in range(20):
        program.kernel("spin_kernel", 1000)  # the program's own, outside any mark
        with program.inside("graphprof::probe"):
            program.kernel("spin_kernel", 20)
            program.kernel("beside", 30)  # the program's own, launched at the same time
    for event in program.events:
        if event["cat"] == "cuda_runtime":
            event["tid"] = 2
    kernels = {kernel.name: (kernel.calls, kernel.total_ns) for kernel in program.gpu(tmp_path).top_kernels}
    assert kernels == {"spin_kernel": (20, 20_000_000), "beside": (20, 600_000)}


def test_a_real_gemm_whose_input_grows_is_not_throttled(samples):
    assert graphprof.analyze(samples / "gemm-growing.json.gz").traces[0].devices[0].clock.throttled is None
