"""The search, on made-up times; the code; and the edits that are left."""

import ast
import dataclasses
import math
import random

from hypothesis import given
from hypothesis import strategies as st

import graphprof
from graphprof.analysis.tuning.code import Particulars, code
from graphprof.analysis.tuning.edits import edits_left
from graphprof.analysis.tuning.search import MIN_GAIN, Search

NAMES = ("tf32", "bf16", "channels_last", "fused_optimizer", "compile", "cuda_graph")


def searched(time_of, planned=(), needs=None, candidates=NAMES):
    tried = []
    search = Search(time_of(frozenset()), lambda names: tried.append(names) or time_of(names), needs or {})
    return search.run(candidates, planned), tried


def test_a_remedy_that_loses_alone_is_found_in_a_set():
    def time_of(names):
        host = 10 if "cuda_graph" in names else 1300 if "bf16" in names else 1000
        return max(host, 300 if "bf16" in names else 990)

    assert searched(time_of)[0] == {"bf16", "cuda_graph"}


def test_a_graph_that_only_compiled_code_allows_is_found_with_what_it_needs():
    def time_of(names):
        return None if "cuda_graph" in names and "compile" not in names else 1000 >> len(names - {"no_sync"})

    candidates = "no_sync", "compile", "cuda_graph"
    assert searched(time_of, needs={"cuda_graph": "no_sync"}, candidates=candidates)[0] == set(candidates)


@given(st.integers(), st.sets(st.sampled_from(NAMES)))
def test_it_keeps_just_the_remedies_that_gain_and_tries_no_set_twice(seed, planned):
    draw = random.Random(seed)
    factors = {name: draw.choice([0.5, 0.8, 1, 1, 1.4, math.nan]) for name in NAMES}

    def time_of(names):
        time = 10**6 * math.prod(factors[name] for name in names)
        return None if math.isnan(time) else round(time)

    best, tried = searched(time_of, planned)
    assert best == {name for name in NAMES if factors[name] < 1} and len(tried) == len(set(tried))


@given(st.integers())
def test_whatever_the_times_the_best_is_sound_and_near_the_fastest(seed):
    draw, times = random.Random(seed), {frozenset(): 1000}
    best, _ = searched(lambda names: times.setdefault(names, draw.choice([None, draw.randint(500, 1500)])))
    assert times[best] * (1 - MIN_GAIN) <= min(filter(None, times.values())) and times[best] <= 1000


@given(st.text("a. \n\r\x0c\u2028\\#'"))
def test_text_from_the_program_stays_in_comments(text):
    def parsed(name):
        step = Particulars("cuda", "channels_last", ("Adam",), True, (name,), (name,), True)
        return ast.dump(ast.parse(code([*NAMES, "no_sync"], step)))

    assert parsed(text) == parsed("Model")


def test_the_edits_left_are_the_plans_own_and_start_from_the_measured_step(samples):
    path = samples / "slow-step.json.gz"
    trace = graphprof.analyze(path).traces[0]

    def predict(sets):
        return [each.step_ns for each in graphprof.analyze(path, what_if=sets).traces[0].what_if]

    kept, *rest = trace.plan
    edits = edits_left(trace, predict, [kept.remedy], {kept.remedy}, kept.step_after_ns // 2)
    assert edits[0].remedy in [each.remedy for each in rest] and kept.remedy not in [each.remedy for each in edits]
    assert edits[-1].step_after_ns + sum(each.saving_ns for each in edits) == kept.step_after_ns // 2
    assert math.isclose(edits[-1].step_after_ns, rest[-1].step_after_ns / 2, rel_tol=0.1)


def test_no_work_of_the_host_is_left_beside_a_graph_of_the_whole_step(samples):
    trace = graphprof.analyze(samples / "slow-step.json.gz").traces[0]
    trace = dataclasses.replace(trace, plan=(dataclasses.replace(trace.plan[0], remedy="less_python"),), fixes=())

    def left_after(kept):
        edits = edits_left(trace, lambda sets: [50 if "less_python" in each else 100 for each in sets], [kept], {}, 100)
        return [each.remedy for each in edits]

    assert (left_after("bf16"), left_after("cuda_graph")) == (["less_python"], [])
