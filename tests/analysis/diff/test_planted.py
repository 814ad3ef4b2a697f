"""Seeded random programs: a slowdown of 10% anywhere never passes `slower=3`, and chance alone seldom fails it."""

import random
from collections import Counter
from dataclasses import dataclass

import pytest
from program import Program

import graphprof
from graphprof.analysis.gate import judge_diff

PLANTED = 0.1  # of the whole run's time
KERNELS = {"gemm_up": 600, "gemm_down": 400, "gelu": 150, "norm": 100}  # us
STEPS = ("all", "every other", "every fifth", "the longer ones", "a few", "one", "the first", "the last third")
WAYS = ("new kernel", "one kernel", "GEMMs", "all kernels", "host")


@dataclass
class Job:
    is_longer: list[bool]  # for each step: whether it is an optimizer's, or a prefill
    is_server: bool
    jitter: float  # of each kernel
    stalls: float  # the chance of one in a step
    sampled: bool
    timed: bool  # by a session, with no profiler


def some_job(chance):
    shape, steps = chance.choice(["plain", "micro-batches", "server"]), chance.choice([3, 4, 6, 12, 12, 24, 24, 48])
    period = chance.choice([2, 4, 8])
    is_longer = {
        "plain": [False] * steps,
        "micro-batches": [number % period == period - 1 for number in range(steps)],
        "server": [number == 0 or chance.random() < 0.1 for number in range(steps)],
    }[shape]
    jitter, stalls = chance.choice([0.002, 0.01, 0.03, 0.08]), chance.choice([0, 0, 0.02, 0.05])
    return Job(is_longer, shape == "server", jitter, stalls, chance.random() < 0.5, chance.random() < 0.3)


def record(job, chance, path, added=(), way=None, *, stalls=True):
    """`added` gives the us that some steps get, by their number."""
    program, drift, ends = Program(), chance.gauss(1, 0.003), []
    for number, is_longer in enumerate(job.is_longer):
        kernels = {**KERNELS, **({"gemm_long": 2500} if is_longer else {})}
        extra = dict(added).get(number, 0)
        slowed = {"one kernel": ["gelu"], "GEMMs": ["gemm_up", "gemm_down"], "all kernels": list(kernels)}.get(way, [])
        factor = 1 + extra / sum(kernels[name] for name in slowed) if slowed else 1
        mark = f"step[{'EXTEND' if is_longer else 'DECODE'} bs=8]" if job.is_server else f"ProfilerStep#{number}"
        with program.inside(mark):
            for name, length in {**kernels, **({"sort": extra} if extra and way == "new kernel" else {})}.items():
                pace = drift * chance.gauss(1, job.jitter) * (factor if name in slowed else 1)
                program.kernel(name, length * pace, op=f"aten::{name}")
                if name == "gemm_up":
                    program.sync()
                    stall = chance.uniform(100, 3000) if chance.random() < job.stalls and stalls else 0
                    program.wait(stall + extra * (way == "host"))
            program.sync()
        program.wait(1)
        ends.append(program.now)
    if job.timed:
        program.top_level["graphprof"] = {"unprofiled_step_ns": round(1000 * min(ends[1] - ends[0], ends[2] - ends[1]))}
    if job.sampled:
        program.clock(lambda ms: 1980)
    return graphprof.analyze(program.save(path))


def planted(seed, path):
    """The gate, and what was planted."""
    chance = random.Random(seed)
    job, where, way = some_job(chance), chance.choice(STEPS), chance.choice(WAYS)
    numbers = range(len(job.is_longer))
    chosen = {
        "all": numbers,
        "every other": numbers[1::2],
        "every fifth": numbers[2::5],
        "the longer ones": [number for number in numbers if job.is_longer[number]] or numbers,
        "a few": chance.sample(numbers, 3),
        "one": [chance.choice(numbers)],
        "the first": [0],
        "the last third": numbers[-len(numbers) // 3 :],
    }[where]
    # With a stall in it, the run before may really have taken as long as the slower one.
    before = record(job, chance, path, stalls=False)
    added = dict.fromkeys(chosen, PLANTED * before.traces[0].devices[0].span_ns / 1000 / len(chosen))
    return judge_diff(graphprof.diff(before, record(job, chance, path, added, way)), 0.03), (where, way, job)


def unchanged(seed, path):
    chance = random.Random(seed)
    job = some_job(chance)
    return judge_diff(graphprof.diff(record(job, chance, path), record(job, chance, path)), 0.03), job


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.slow)], ids=["some", "many"]
)
@pytest.mark.slow
def test_a_slowdown_in_any_part_never_passes(tmp_path, seeds):
    judged = [planted(seed, tmp_path / "t.json") for seed in seeds]

    assert [what for gate, what in judged if gate.verdict == "passed"] == []
    assert sum(gate.verdict == "failed" for gate, _ in judged) > len(seeds) / 8


@pytest.mark.slow
def test_chance_alone_seldom_fails_and_mostly_passes(tmp_path):
    verdicts = Counter(unchanged(seed, tmp_path / "t.json")[0].verdict for seed in range(300))

    assert verdicts["failed"] < 300 / 50
    assert verdicts["passed"] > 300 / 2
