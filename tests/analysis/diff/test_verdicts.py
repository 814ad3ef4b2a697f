"""The verdict tells the code from the clock and from chance, or says that it cannot."""

from itertools import pairwise
from pathlib import Path

import pytest
from program import Program
from pytest import approx
from runs import MODEL, diffed, run, scaled

import graphprof

TRACES = Path(__file__).parents[2] / "traces"
CAST = ("aten::copy_", "cast", 30, 0.8)  # 3% of the model
COOL, HOT = {"mhz": 1980}, {"hot": 0.15, "mhz": 1500}


def test_real_traces():
    base = TRACES / "pair-base.json.gz"
    slower, hot = (graphprof.diff(base, TRACES / f"pair-{name}.json.gz") for name in ("upcast", "hot"))
    logs = [TRACES / "pair-base.nvml.csv", TRACES / "pair-hot.nvml.csv"]
    logged = graphprof.diff(base, TRACES / "pair-hot.json.gz", logs)

    assert (slower.verdict, slower.code_change, slower.ops[0].name) == ("slower", approx(0.44, abs=0.02), "aten::copy_")
    assert (hot.verdict, hot.code_change_range) == ("inconclusive", approx((0, 0.14), abs=0.02))
    assert (logged.verdict, logged.clock_source, logged.errors) == ("same", "samples", ())
    assert (logged.before.mhz, logged.after.mhz < 1750) == (1980, True)


def test_a_hot_gpu_is_not_the_codes_fault(tmp_path):
    diff = diffed(tmp_path, run(**COOL), run(steps=20, **HOT))

    assert (diff.verdict, diff.code_change) == ("same", approx(0, abs=0.002))
    assert (diff.step_change, diff.clock_change) == (approx(0.138, abs=0.002), approx(0.138, abs=0.002))
    assert [op.after_ns for op in diff.ops] == approx([op.before_ns for op in diff.ops], rel=0.002)


def test_a_small_regression_shows_through_the_clock(tmp_path):
    diff = diffed(tmp_path, run(**COOL), run([*MODEL, CAST], **HOT))

    assert (diff.verdict, diff.code_change, diff.ops[0].name) == ("slower", approx(0.03, abs=0.002), "aten::copy_")


def test_a_regression_that_a_cooler_gpu_hides(tmp_path):
    diff = diffed(tmp_path, run(**HOT), run([*MODEL, CAST], **COOL))

    assert (diff.step_change < 0, diff.verdict, diff.code_change) == (True, "slower", approx(0.03, abs=0.002))


def test_the_clock_does_not_scale_the_hosts_time(tmp_path):
    diff = diffed(tmp_path, run(pause=1000, **COOL), run(pause=1000, **HOT))

    assert (diff.verdict, diff.code_change) == ("same", approx(0, abs=0.002))


def test_with_no_clock_record_a_slowdown_of_all_kernels_may_be_the_codes(tmp_path):
    alike, with_more = (diffed(tmp_path, run(), run(kernels, hot=0.15)) for kernels in (MODEL, [*MODEL, CAST]))

    assert (alike.verdict, alike.code_change_range) == ("inconclusive", approx((0, 0.138), abs=0.002))
    assert (with_more.verdict, with_more.code_change) == ("slower", approx(0.03, abs=0.002))
    assert diffed(tmp_path, run(), run(hot=0.02)).verdict == "same"


def test_under_a_power_cap_equal_samples_excuse_only_a_little(tmp_path):
    verdicts = [diffed(tmp_path, run(**HOT), run(hot=hot, mhz=1500)).verdict for hot in (0.19, 0.28)]

    assert verdicts == ["same", "inconclusive"]


def test_a_step_that_waits_for_the_host_gains_nothing_from_the_clock(tmp_path):
    def host_bound(hot):
        program = Program()
        for number in range(8):
            with program.inside(f"ProfilerStep#{number}"):
                for op, name, length, follows in MODEL:
                    program.kernel(name, length * (1 + hot * follows), op=op)
                    program.wait(1000)
        program.clock(lambda ms: 1500 if hot else 1980)
        return program

    diff = diffed(tmp_path, host_bound(0), host_bound(0.3))

    assert (diff.verdict, diff.step_change, diff.code_change) == ("same", 0, 0)
    assert [(each.before_ns, each.after_ns) for each in diff.causes if each.name == "compute"] == [(10**6, 10**6)]


def test_one_kernel_that_slows_among_steady_ones_is_the_codes(tmp_path):
    diff = diffed(tmp_path, run(), run(scaled("gemm", 1.05)))

    assert (diff.verdict, diff.code_change, diff.ops[0].name) == ("slower", approx(0.03), "aten::mm")


def test_kernels_that_all_slow_at_a_sampled_steady_clock_are_the_codes(tmp_path):
    longer = [(op, name, 1.2 * length, follows) for op, name, length, follows in MODEL]

    diff = diffed(tmp_path, run(mhz=1980), run(longer, mhz=1980))

    assert (diff.verdict, diff.code_change, diff.clock_change) == ("slower", approx(0.2), 0)


@pytest.mark.parametrize(
    "model",
    [MODEL[:1], [MODEL[0], ("aten::add", "add", 200, 0.15), ("aten::neg", "neg", 200, 0)]],
    ids=["a lone kernel", "beside kernels that wait for memory"],
)
def test_a_slower_gemm_needs_samples(tmp_path, model):
    blind = diffed(tmp_path, run(model), run(model, hot=0.15))
    sampled = diffed(tmp_path, run(model, mhz=1980), run(model, hot=0.15, mhz=1500))

    assert (blind.verdict, blind.code_change, sampled.verdict) == ("inconclusive", None, "same")
    assert "--telemetry" in blind.headline


def test_no_clock_doubles_a_kernel(tmp_path):
    diff = diffed(tmp_path, run(MODEL[:1]), run(scaled("gemm", 2, MODEL[:1])))

    assert (diff.verdict, diff.code_change_range) == ("slower", approx((0.25, 1)))
    assert (diff.code_change, diff.clock_change) == (approx(1), None)
    assert diff.headline.startswith("Slower by 25.0% to 100.0%")


def test_gemms_that_keep_their_grid_under_a_larger_batch_do_not_pass_for_the_clock(tmp_path):
    def batch(size):
        program = Program()
        for number in range(6):
            with program.inside(f"ProfilerStep#{number}"):
                for name in ("gemm_a", "gemm_b", "gelu", "norm"):
                    program.kernel(name, (4 if "gemm" in name else 1) * size, grid=132 if "gemm" in name else size)
        return program

    assert diffed(tmp_path, batch(100), batch(120)).verdict == "inconclusive"


def test_recorded_shapes_tell_more_work_under_one_grid_from_the_clock(tmp_path):
    def deep(depth, hot):
        program = Program()
        for number in range(6):
            with program.inside(f"ProfilerStep#{number}"):
                program.kernel("gemm", depth * hot, op="aten::mm", shapes=[[64, depth], [depth, 64]])
                for name in ("gelu", "norm"):
                    program.kernel(name, 200 * hot, op=f"aten::{name}", shapes=[[64, 64]])
        return program

    diff = diffed(tmp_path, deep(600, 1), deep(630, 1.15))

    assert (diff.verdict, diff.code_change) == ("slower", approx(0.03, abs=0.002))


def test_a_new_stall_on_the_host_is_named(tmp_path):
    diff = diffed(tmp_path, run(pause=100), run(pause=600))

    assert (diff.verdict, diff.causes[0].after_ns - diff.causes[0].before_ns >= 500_000) == ("slower", True)
    assert "idle time (ops on the CPU)" in diff.headline


def test_a_slower_host_is_not_the_codes_fault(tmp_path):
    def on_host(pace, between_calls):
        program = Program()
        for number in range(8):
            with program.inside(f"ProfilerStep#{number}"):
                for _ in range(30):
                    program.call("cudaLaunchKernel", 6 * pace)
                    program.work("tiny", 2)
                    program.wait(between_calls)
        return program

    diff = diffed(tmp_path, on_host(1, 20), on_host(1.4, 28))

    assert (diff.verdict, [notice.code for notice in diff.warnings]) == ("inconclusive", ["host_speed"])
    assert diffed(tmp_path, on_host(1, 20), on_host(1.06, 21.2)).verdict == "same"
    assert diffed(tmp_path, on_host(1, 20), on_host(1.2, 40)).verdict == "inconclusive"
    assert diffed(tmp_path, on_host(1, 20), on_host(1, 40)).verdict == "slower"


@pytest.mark.parametrize("steps", [3, 5, 20])
@pytest.mark.slow
def test_chance_alone_gives_no_verdict(tmp_path, steps):
    reports = [
        graphprof.analyze(run(steps=steps, jitter=0.02, seed=seed).save(tmp_path / "t.json")) for seed in range(21)
    ]

    verdicts = [graphprof.diff(before, after).verdict for before, after in pairwise(reports)]

    assert {"slower", "faster"}.isdisjoint(verdicts)
    assert verdicts.count("same") >= 15


def test_a_change_inside_the_spread_is_the_same(tmp_path):
    diff = diffed(tmp_path, run(jitter=0.1), run([*MODEL, CAST], jitter=0.1, seed=1))

    assert (diff.verdict, diff.noise > 0.05) == ("same", True)
    assert "aten::copy_ is new" in diff.headline


def test_a_large_change_inside_wide_noise_is_not_the_same(tmp_path):
    def uneven(lengths):
        program = Program()
        for number, length in enumerate(lengths):
            with program.inside(f"ProfilerStep#{number}"):
                program.kernel("gemm", length)
        program.clock(lambda ms: 1980)
        return program

    diff = diffed(tmp_path, uneven([1120, 1170, 1240, 1180]), uneven([1140, 1110, 980, 930]))

    assert (diff.verdict, "Record more steps" in diff.headline) == ("inconclusive", True)


def test_more_steps_narrow_the_noise(tmp_path):
    few, many = (
        diffed(
            tmp_path, run(steps=steps, jitter=0.1, **COOL), run([*MODEL, CAST], steps=steps, jitter=0.1, seed=1, **COOL)
        )
        for steps in (12, 400)
    )

    assert (few.verdict, many.verdict, many.code_change) == ("same", "slower", approx(0.03, abs=0.01))


def test_too_few_steps_are_inconclusive(tmp_path):
    diff = diffed(tmp_path, run(), run(scaled("gemm", 3), steps=2))

    assert (diff.verdict, diff.code_change, diff.step_change) == ("inconclusive", None, approx(1.2, abs=0.01))
    assert "has 2 steps" in diff.headline


def test_copies_that_come_to_overlap_are_what_moved():
    diff = graphprof.diff(TRACES / "pairs/uploads-before.json.gz", TRACES / "pairs/uploads-after.json.gz")

    assert diff.headline.endswith("What moved most: copies that overlap no kernel -1.19 ms.")


def test_a_decode_loop_that_lost_its_syncs_is_faster():
    diff = graphprof.diff(TRACES / "pairs/tokens-before.json.gz", TRACES / "pairs/tokens-after.json.gz")

    assert (diff.verdict, diff.step_change) == ("faster", approx(-0.69, abs=0.02))


def test_one_step_is_never_set_against_a_whole_trace(tmp_path):
    unmarked = Program()
    for number in range(12):
        unmarked.kernel(f"kernel{number}", 500)

    diff = diffed(tmp_path, run(), unmarked)

    assert (diff.verdict, diff.step_change) == ("inconclusive", approx(-0.5))
    assert diff.headline.endswith("The whole time went from 12 ms to 6 ms (-50.0%).")
