"""A clock that wanders under a power cap, and a host whose speed drifts, neither fail a gate nor let a regression pass.

`benchmarks/gates.py` recorded the traces in traces/gates, on an H200 with torch 2.11.
"""

import functools
import itertools
import random
from pathlib import Path

import pytest
from program import Program
from pytest import approx
from runs import MODEL, diffed, run

import graphprof
from graphprof.analysis.gate import judge_diff

TRACES = Path(__file__).parents[2] / "traces" / "gates"


@functools.cache
def recorded(name, steps=None):
    return graphprof.analyze(TRACES / f"{name}.json.gz", steps=steps)


def gate(diff):
    return judge_diff(diff, 0.03).verdict


def timed(us):
    return {"graphprof": {"unprofiled_step_ns": 1000 * us}}


class TestUnderAPowerCap:
    @pytest.mark.parametrize(
        ("before", "after"), list(itertools.permutations(["cool.0", "hot.0", "hot.1", "hot.2"], 2))
    )
    def test_unchanged_code_is_neither_slower_nor_faster(self, before, after):
        """Of the hot runs, the one with the highest samples has the slowest GEMM."""
        diff = graphprof.diff(recorded(f"streaming.same.{before}"), recorded(f"streaming.same.{after}"))

        assert diff.verdict in (("same",) if "cool.0" in (before, after) else ("same", "inconclusive"))
        assert gate(diff) != "failed"

    @pytest.mark.parametrize(
        ("before", "after"),
        [
            ("streaming.same.cool.0", "streaming.added.hot.1"),
            ("streaming.same.hot.2", "streaming.added.hot.0"),
            ("stack.same.hot.1", "stack.rare.hot.0"),
        ],
    )
    def test_five_percent_more_work_fails(self, before, after):
        diff = graphprof.diff(recorded(before), recorded(after))

        assert (gate(diff), diff.code_change, diff.ops[0].name) == ("failed", approx(0.05, abs=0.01), "aten::abs")

    def test_a_clock_that_rose_more_than_its_samples_hides_no_work(self):
        diff = graphprof.diff(recorded("streaming.same.hot.0", "0:12"), recorded("streaming.added.hot.1", "12:24"))

        assert (diff.step_change < -0.05, gate(diff)) == (True, "not_judged")

    @pytest.mark.parametrize("traced", [{"hot": 0.02, "mhz": 1900}, {"mhz": 1980}], ids=["nearly", "wholly"])
    def test_the_clock_may_recover_between_the_timed_steps_and_the_traced_ones(self, tmp_path, traced):
        cool = run(pause=70, mhz=1980, **timed(1060))

        same, slower = (
            diffed(tmp_path, cool, run(kernels, pause=70, **traced, **timed(1350)))
            for kernels in (MODEL, [*MODEL, ("aten::abs", "abs", 60, 0)])
        )

        assert (same.verdict, same.basis, gate(same), gate(slower)) == ("same", "traced", "passed", "failed")


def host_bound(launches=100, python=0, **top_level):
    """Steps of 30 us a launch, on a host as unsteady as a real one."""
    program, chance = Program(**top_level), random.Random(launches)
    for number in range(12):
        with program.inside(f"ProfilerStep#{number}"):
            for _ in range(launches):
                program.call("cudaLaunchKernel", chance.uniform(6, 10))
                program.work("tiny", 2)
                program.wait(22)
            program.wait(python)
    program.clock(lambda ms: 1980)
    return program


class TestOnAnUnsteadyHost:
    @pytest.mark.parametrize(("before", "after"), ["01", "10"])
    def test_what_only_the_timed_steps_show_is_not_judged(self, before, after):
        """The same code took 1.92 ms and 1.31 ms with no profiler, and 3.44 ms and 3.31 ms as traced."""
        diff = graphprof.diff(recorded(f"tiny.same.cool.{before}"), recorded(f"tiny.same.cool.{after}"))

        assert (diff.verdict, gate(diff)) == ("inconclusive", "not_judged")
        assert "waits for the host" in diff.headline

    def test_what_the_traced_steps_show_too_fails(self, tmp_path):
        diff = diffed(tmp_path, host_bound(**timed(1500)), host_bound(python=750, **timed(2250)))

        assert (diff.basis, diff.code_change, gate(diff)) == ("unprofiled", approx(0.5), "failed")

    @pytest.mark.parametrize("timings", [({}, {}), (timed(1500), timed(1800))], ids=["traced", "timed"])
    def test_a_fifth_more_time_fails_where_more_launches_account_for_it(self, tmp_path, timings):
        before = host_bound(**timings[0])

        more, as_many = (diffed(tmp_path, before, host_bound(*after, **timings[1])) for after in ((120, 0), (100, 600)))

        assert (gate(more), more.code_change, gate(as_many)) == ("failed", approx(0.2, abs=0.01), "not_judged")

    def test_more_launches_in_the_same_time_neither_fail_nor_pass(self, tmp_path):
        assert gate(diffed(tmp_path, host_bound(**timed(1500)), host_bound(120, **timed(1500)))) == "not_judged"

    def test_a_quicker_host_does_not_pay_for_gpu_work(self, tmp_path):
        def job(added, python):
            program, chance = Program(), random.Random(0)
            for number in range(12):
                with program.inside(f"ProfilerStep#{number}"):
                    for name, length in [("gemm", 3000), ("norm", 3000), *[("gelu", 1000)] * 4, *added]:
                        program.call("cudaLaunchKernel", chance.uniform(6, 10))
                        program.work(name, length)
                    program.sync()
                    program.wait(python)
            program.clock(lambda ms: 1980)
            return program

        diff = diffed(tmp_path, job([], 1100), job([("abs", 500)], 900))

        assert (diff.code_change, gate(diff)) == (approx(0.028, abs=0.002), "not_judged")
        assert "waits for the host" in judge_diff(diff, 0.03).message
