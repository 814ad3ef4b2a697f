"""The rules for slow steps, on step times that are given and not measured."""

import random
from collections import Counter

import pytest

from graphprof.capture.watch.blame import COLLECTING, COMPILING, LOADING
from graphprof.capture.watch.detector import MOST_LISTED, Clock, Detector, Timed
from graphprof.capture.watch.series import MOST_POINTS, Series
from graphprof.capture.watch.stacks import PROFILER, Spot
from graphprof.capture.watch.triggers import Triggers
from graphprof.capture.watch.watchdog import Seen
from graphprof.common.watch_log import Slow

MS = 1_000_000
FORWARD, FLUSH = Spot("python", "train.py", "forward", 3), Spot("python", "train.py", "flush", 9)


def watched(steps, each, clock=lambda _: Clock(), host=None):
    """`each(number)` gives a step's ms by spot."""
    detector = Detector(1.5, lambda _: None)
    for number in range(steps):
        spots = Counter({spot: round(ms * MS) for spot, ms in each(number).items()})
        detector.clock = clock(number)
        detector.add(Timed(number, spots.total(), host or spots.total(), Seen(spots, spots)))
    return detector


def found(*args, **kwargs):
    return [(each.step, each.cause, each.where, each.lasting) for each in watched(*args, **kwargs).slow.values()]


@pytest.mark.parametrize("seed", range(40))
def test_noise_warm_up_and_an_optimizer_among_micro_batches_are_no_alarm_and_a_stall_is(seed):
    rng = random.Random(seed)
    usual, period, stall = 10 ** rng.uniform(0, 3), rng.choice([1, 2, 4, 8]), rng.randrange(30, 900)

    def step(number):
        ms = usual * rng.gauss(1, 0.04) * (1.8 if number % period == 0 else 1) * (30 if number < 3 else 1)
        return {FORWARD: ms, FLUSH: (20 + 9 * usual) * (number == stall)}

    assert found(1000, step) == [(stall, "python", "at train.py:9 (flush)", False)]


def test_a_stall_is_set_against_what_a_usual_step_does():
    assert found(99, lambda n: {FORWARD: 1000, FLUSH: 600 * (n == 50)})[0][2] == "at train.py:9 (flush)"


def test_a_stall_among_the_steps_that_teach_the_usual_one_is_found():
    assert [each[0] for each in found(99, lambda n: {FORWARD: 4, FLUSH: 50 * (n == 9)})] == [9]


@pytest.mark.parametrize("spot", [COMPILING, COLLECTING, LOADING])
def test_what_was_timed_is_the_cause(spot):
    assert found(99, lambda n: {FORWARD: 4, spot: 50 * (n == 40)}) == [(40, spot.cause, "", False)]


def test_extra_time_in_many_places_has_no_cause_and_a_profilers_is_dropped():
    places = [Spot("python", "train.py", f"f{i}", i) for i in range(5)]
    assert found(99, lambda n: dict.fromkeys(places, 1 + 9 * (n == 40))) == [(40, "unknown", "", False)]
    assert found(99, lambda n: {FORWARD: 4, Spot(PROFILER): 90 * (n == 40)}) == []


def test_a_step_that_the_host_launched_in_the_usual_time_was_the_gpus():
    assert found(99, lambda n: {FORWARD: 50 if n == 40 else 4}, host=3 * MS) == [(40, "gpu", "", False)]


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_a_loader_that_falls_behind_is_one_slowdown_with_its_end(workers):
    detector = watched(900, lambda n: {FORWARD: 4, LOADING: 20 * workers * (300 <= n < 600 and n % workers == 0)})
    (slow,) = detector.slow.values()
    assert (slow.cause, slow.lasting, slow.usual_ns, detector.slow_count) == ("dataloader", True, 4 * MS, 1)
    assert slow.step == 300 and 584 <= slow.until <= 616


def test_a_lower_clock_is_reported_from_5_percent_but_only_with_a_limit():
    def step(number):
        return {FORWARD: 4.6 if number >= 200 else 4}

    ((first, *rest),) = found(900, step, lambda n: Clock(1500, True) if n >= 225 else Clock(1980))
    assert rest == ["throttle", "1,980 to 1,500 MHz", True] and 200 <= first <= 240
    assert found(900, step, lambda _: Clock(1980)) == []


def test_a_clock_that_fell_too_little_to_explain_a_slowdown_is_not_its_cause():
    slow = found(900, lambda n: {FORWARD: 4, FLUSH: 5 * (n >= 200)}, lambda n: Clock(1980 - 180 * (n > 200), n > 200))
    assert [each[1:] for each in slow] == [("python", "at train.py:9 (flush)", True)]


def test_a_slow_creep_is_seen():
    assert [each[3] for each in found(5000, lambda n: {FORWARD: 4 + n / 1500})] == [True]


def test_what_is_kept_is_bounded_and_keeps_the_worst():
    detector = watched(30_000, lambda n: {FORWARD: 4, FLUSH: (50 + 950 * (n == 100)) * (n % 50 == 0)})
    assert len(detector.slow) == MOST_LISTED and 100 in detector.slow and detector.slow_count == 599
    series = Series()
    for number in range(100_001):
        series.add(number, 900 if number == 77 else 4, Clock())
    series.close(Clock())
    points = series.points
    assert len(points) < MOST_POINTS and sum(each.steps for each in points) == 100_001 and points[0].longest_ns == 900


def test_a_step_that_recurs_is_traced_where_it_next_comes(tmp_path):
    triggers = Triggers(tmp_path, 5)
    triggers.consider(Slow(100, 9, 1, "python"), 101)
    assert triggers.next_step == -1
    triggers.consider(Slow(300, 9, 1, "python"), 301)
    assert triggers.next_step == 497  # one step of warm-up, and two before step 500
