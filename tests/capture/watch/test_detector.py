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
from graphprof.capture.watch.windows import Windows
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

    assert found(1000, step) == [(stall, "python", "train.py:9 (flush)", False)]


def test_a_stall_is_set_against_what_a_usual_step_does():
    assert found(99, lambda n: {FORWARD: 1000, FLUSH: 600 * (n == 50)})[0][2] == "train.py:9 (flush)"


def test_a_stall_among_the_steps_that_teach_the_usual_one_is_found():
    assert [each[0] for each in found(99, lambda n: {FORWARD: 4, FLUSH: 50 * (n == 9)})] == [9]


@pytest.mark.parametrize("spot", [COMPILING, COLLECTING, LOADING])
def test_what_was_timed_is_the_cause(spot):
    assert found(99, lambda n: {FORWARD: 4, spot: 50 * (n == 40)}) == [(40, spot.cause, "", False)]


def test_extra_time_in_many_places_has_no_cause_and_a_profilers_is_dropped():
    places = [Spot("python", "train.py", f"f{i}", i) for i in range(5)]
    assert found(99, lambda n: dict.fromkeys(places, 1 + 19 * (n == 40))) == [(40, "unknown", "", False)]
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
    assert [each[1:] for each in slow] == [("python", "train.py:9 (flush)", True)]


@pytest.mark.parametrize("seed", range(10))
def test_a_limit_that_tightens_is_found_though_the_clock_is_read_late_and_wavers(seed):
    """The figures are an H100's, for a matmul whose input goes from zeros to random numbers."""
    rng = random.Random(seed)
    readings = [Clock(rng.choice([1380, 1515, 1530, 1560, 1560, 1590, 1650]), rng.random() < 0.9) for _ in range(30)]

    def clock(number):
        return Clock() if number < 190 else Clock(1695, True) if number < 700 else readings[number // 150]

    def step(number):
        return {FORWARD: rng.gauss(1, 0.01) * (1.26 if number < 40 else 1.365 if number < 624 else 1.64)}

    (slow,) = watched(4000, step, clock).slow.values()
    assert (slow.cause, slow.lasting, slow.until) == ("throttle", True, None) and 624 <= slow.step <= 1100
    assert slow.usual_ns == pytest.approx(1.365 * MS, rel=0.02) and slow.where.startswith("1,695 to 1,5")
    assert not watched(4000, lambda _: step(300), clock).slow


def test_the_short_relief_after_a_pause_does_not_end_a_slowdown():
    def clock(number):
        return Clock(1500, True) if number >= 1000 else Clock(1980)

    def with_relief(steps):
        return watched(9000, lambda n: {FORWARD: 1.63 if n >= 1000 and n - 3000 not in range(steps) else 1.35}, clock)

    assert [(each.cause, each.until) for each in with_relief(40).slow.values()] == [("throttle", None)]
    assert with_relief(40).slow_count == 1 and with_relief(2000).slow_count == 2


@pytest.mark.parametrize(("fast", "usual"), [(range(200, 235), 20), (range(600, 1000), 20), (range(100, 2000), 4)])
def test_faster_steps_become_the_usual_ones_only_once_there_are_as_many(fast, usual):
    detector = watched(2000, lambda n: {FORWARD: 4 if n in fast else 20, FLUSH: 90 * (n == 1500)})
    assert detector.usual_ns == usual * MS and list(detector.slow) == [1500]


@pytest.mark.parametrize("onset", range(200, 216))
def test_a_slowdown_has_its_own_level_wherever_in_a_block_it_begins(onset):
    (slow,) = watched(400, lambda n: {FORWARD: 3, FLUSH: 30 * (n >= onset)}).slow.values()
    assert (slow.step, slow.ns, slow.usual_ns, slow.until) == (onset, 33 * MS, 3 * MS, None)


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
    assert triggers.next_step == 496  # one step of warm-up, and three before step 500


def test_a_short_delay_with_no_cause_is_the_machines():
    detector = Detector(1.5, lambda _: None)
    for number in range(99):
        ns = {40: 20, 60: 90}.get(number, 4) * MS
        detector.add(Timed(number, ns, ns, None))
    assert [(each.step, each.cause) for each in detector.slow.values()] == [(60, "unknown")]


@pytest.mark.parametrize(
    ("host", "gpu", "lengths"),
    [
        ([4, 4, 40, 4], 52, [4, 4, 40, 4]),  # the host sets the pace
        ([1, 1, 1, 1], 16, [4, 4, 4, 4]),  # it runs ahead
        ([1, 1, 1, 200], 16, [4, 4, 4, 4]),  # and then waits for the GPU
        ([1, 1, 1, 13], 16, [4, 4, 4, 4]),  # as it may in every window
        ([1, 70, 1, 1], 56, [4, 44, 4, 4]),  # a stall costs what its lead does not cover
    ],
)
def test_the_gpus_time_for_a_window_is_shared_among_its_steps(host, gpu, lengths):
    windows = Windows()
    windows.lengths([4 * MS] * 4, 16 * MS)
    assert windows.lengths([ms * MS for ms in host], gpu * MS) == [ms * MS for ms in lengths]


def test_a_slower_gpu_behind_a_host_that_runs_ahead_slows_every_step():
    windows = Windows()
    shared = [windows.lengths([MS] * 4, ms * MS) for ms in (16, 40, 40, 40)]
    assert shared[2] == shared[3] == [10 * MS] * 4
