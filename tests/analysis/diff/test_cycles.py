"""A diff compares the whole cycle of the work, and says which kind of step moved."""

import json

import pytest
from program import Program
from pytest import approx
from runs import MODEL, diffed, run

import graphprof
from graphprof.analysis.gate import judge_diff


def job(steps=24, kernel=lambda number: 0, stall=lambda number: 0, mark="ProfilerStep#{}".format, **top_level):
    """Steps of about 1 ms, which `kernel` and `stall` lengthen by so many us on the GPU and on the host."""
    program = Program(**top_level)
    for number in range(steps):
        with program.inside(mark(number)):
            for op, name, length, _ in MODEL:
                program.kernel(name, length, op=op)
                if name == "gemm":
                    program.sync()
                    program.wait(stall(number))
            if kernel(number):
                program.kernel("adam", kernel(number), op="aten::adam")
            program.sync()
        program.wait(1)
    program.clock(lambda ms: 1980)
    return program


def every(period, us):
    return lambda number: us * (number % period == period - 1)


def at(numbers, us):
    return lambda number: us * (number in numbers)


def server(period, prefill_us, steps=60):
    marks = ("step[DECODE bs=8]", "step[EXTEND bs=1 toks=900]")
    return job(steps, every(period, prefill_us), mark=lambda number: marks[number % period == period - 1])


def gate(diff):
    return judge_diff(diff, 0.03).verdict


@pytest.mark.parametrize("period", [2, 4, 7, 30])
@pytest.mark.parametrize("where", ["kernel", "stall"])
def test_a_slowdown_in_every_so_many_steps_counts_by_its_share(tmp_path, period, where):
    diff = diffed(tmp_path, job(100), job(100, **{where: every(period, 205 * period)}))

    assert (diff.verdict, diff.code_change) == ("slower", approx(0.2, abs=0.01))
    assert f"By kind: 1 step in every {period}, " in diff.headline


def test_a_slower_optimizer_among_micro_batches(tmp_path):
    diff = diffed(tmp_path, job(20, every(4, 1000)), job(23, every(4, 4000)))

    assert (diff.verdict, diff.ops[0].name, diff.ops[0].after_ns) == ("slower", "aten::adam", 1_000_000)
    moved = [(round((each.after_ns - each.before_ns) / 1e6, 2), each.after_share) for each in diff.kinds]
    assert moved == [(3, 0.25), (0, 0.75)]


@pytest.mark.parametrize("steps", [3, 4, 7, 10, 12, 15])
def test_where_a_recording_ends_in_the_cycle_is_no_change(tmp_path, steps):
    short, long = job(steps, every(4, 3000)), job(24, every(4, 3000))

    verdicts = {diffed(tmp_path, *pair).verdict for pair in ((short, long), (long, short))}

    assert verdicts <= ({"same"} if steps >= 12 else {"same", "inconclusive"})


def test_work_that_comes_more_often_is_slower(tmp_path):
    diff = diffed(tmp_path, job(24, every(8, 1000)), job(24, every(2, 1000)))

    assert (diff.verdict, diff.kinds[0].name) == ("slower", "1 step in every 2 (1 in 8 before)")


def test_a_servers_phases_are_weighed_by_one_mix(tmp_path):
    slower, busier = (diffed(tmp_path, server(20, 3000), after) for after in (server(20, 9000), server(5, 3000)))

    assert (slower.verdict, slower.after.step_ns - slower.before.step_ns) == ("slower", approx(300_000, rel=0.001))
    assert "By kind: prefill steps, 4.03 ms to 10 ms; decode steps, 1.03 ms to 1.03 ms." in slower.headline
    assert (busier.verdict, [notice.code for notice in busier.warnings]) == ("same", ["different_mixes"])
    assert gate(diffed(tmp_path, server(99, 3000), server(5, 3000))) == "not_judged"


@pytest.mark.parametrize(
    ("after", "verdict", "judged", "says"),
    [
        (job(stall=at([9], 300)), "same", "passed", ""),
        (job(stall=at([9], 9000)), "same", "not_judged", "Record more steps"),
        (job(stall=at([0], 9000)), "same", "not_judged", "--steps 1:"),
        (job(stall=at([3, 9, 11], 9000)), "inconclusive", "not_judged", "Record more steps"),
        (job(kernel=at([3, 9, 11], 9000)), "slower", "failed", ""),
        (job(stall=at([1, 3, 6, 9, 11, 16, 18, 22], 9000)), "slower", "failed", ""),
    ],
    ids=["a short stall", "a long one", "warm-up", "three stalls", "new work thrice", "stalls beyond chance"],
)
def test_odd_steps_fail_only_on_evidence_and_pass_only_if_small(tmp_path, after, verdict, judged, says):
    diff = diffed(tmp_path, job(), after)

    assert (diff.verdict, gate(diff)) == (verdict, judged)
    assert says in judge_diff(diff, 0.03).message


def test_warm_up_before_hides_nothing_after(tmp_path):
    before = job(stall=at([0], 90_000))

    assert gate(diffed(tmp_path, before, job(kernel=every(1, 100)))) == "failed"
    assert gate(diffed(tmp_path, before, job(stall=at([9], 9000)))) == "not_judged"


@pytest.mark.parametrize("released", [False, True])
def test_a_saved_report_keeps_its_cycle(tmp_path, released):
    """A released report has the usual step alone, beside the length of every step."""
    same, slower = (job(20, every(4, us)).save(tmp_path / f"{us}.json") for us in (1000, 4000))
    report = graphprof.analyze(same).to_dict()
    for step in report["traces"][0]["typical_steps"] if released else ():
        for key in ("kind", "phase", "cycle", "odd", "count", "bursts", "others"):
            del step[key]
    (baseline := tmp_path / "baseline.json").write_text(json.dumps(report))

    unchanged, changed = graphprof.diff(baseline, same), graphprof.diff(baseline, slower)

    assert (unchanged.verdict, changed.verdict, changed.code_change) == ("same", "slower", approx(0.59, abs=0.01))
    assert ([notice.code for notice in changed.warnings], bool(changed.ops)) == (
        ["old_report"] * released,
        not released,
    )


def timed(us, **options):
    return job(graphprof={"unprofiled_step_ns": 1000 * us}, **options)


class TestTheStepWithNoProfiler:
    def test_it_leads_and_is_judged(self, tmp_path):
        diff = diffed(tmp_path, timed(2000, stall=every(1, 3000)), timed(2400, stall=every(1, 3000)))

        assert (diff.basis, diff.code_change, diff.step_change, gate(diff)) == ("unprofiled", approx(0.2), 0, "failed")
        assert diff.headline.startswith("Slower by 20.0% with no profiler running (2 ms to 2.4 ms)")

    def test_what_only_the_profiler_costs_passes(self, tmp_path):
        assert gate(diffed(tmp_path, timed(1020), timed(1020, stall=every(1, 3000)))) == "passed"

    def test_its_median_does_not_hide_the_rest_of_the_cycle(self, tmp_path):
        diff = diffed(tmp_path, timed(1000, kernel=every(4, 1000)), timed(1000, kernel=every(4, 4000)))

        assert (gate(diff), diff.code_change) == ("failed", approx(0.6, abs=0.001))

    def test_work_that_began_after_it_was_timed_still_counts(self, tmp_path):
        assert gate(diffed(tmp_path, timed(1000), timed(1000, kernel=every(1, 200)))) == "failed"

    def test_on_a_hot_gpu_the_traced_steps_tell_more(self, tmp_path):
        cool = run(mhz=1980, graphprof={"unprofiled_step_ns": 1_000_000})
        hot = run(hot=0.15, mhz=1500, graphprof={"unprofiled_step_ns": 1_140_000})

        diff = diffed(tmp_path, cool, hot)

        assert (diff.verdict, diff.basis) == ("same", "traced")
        assert diff.headline.endswith("With no profiler running, a whole step went from 1 ms to 1.14 ms (+14.0%).")
