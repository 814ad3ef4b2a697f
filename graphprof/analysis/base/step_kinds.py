"""Sorts a GPU's steps into kinds, so that each kind has a mean that is worth comparing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphprof.analysis.base.spread import spread_and_jitter
from graphprof.results.typical_step import Oddness, StepKind, TypicalStep
from graphprof.trace.model import Floats, Ints, Mask

MIN_STEPS = 3  # with fewer, one odd step cannot be told from the usual one, nor a cycle from two stalls
MIN_STEPS_FOR_STRAYS = 5  # among fewer, two often agree by chance and make the others look odd
# A step or a place in a cycle stands out by this many standard deviations, and by at least this share of a step.
STANDS_OUT = 5
MIN_DIFFERENCE = 0.03
SHORT_PERIODS = range(2, 17)  # these are all tried; a longer one shows in the spacing of the slow steps
MIN_REGULAR_SHARE = 0.75  # of the steps at a place in the cycle, for the place to be a long one
BETTER_FIT = 0.5  # a multiple of the period always fits a little better, so it must leave this share of the error
_MEDIAN_DISTANCE = 0.6745  # from the middle, in standard deviations of a normal distribution


class Kind(NamedTuple):
    rows: Ints
    phase: str | None
    kind: StepKind
    cycle: tuple[int, int]
    odd: Oddness | None

    def labelled(self, step: TypicalStep, lengths: Ints) -> TypicalStep:
        """`step` as the mean of this kind. `lengths` are those of all steps."""
        spread, jitter = spread_and_jitter(lengths[self.rows])
        return replace(
            step,
            spread_ns=spread,
            jitter_ns=jitter,
            kind=self.kind,
            phase=self.phase,
            cycle=self.cycle,
            odd=self.odd,
            count=len(self.rows),
            bursts=1 + int(np.count_nonzero(np.diff(self.rows) > 1)),
        )


def sort_steps(lengths: Ints, phases: Sequence[str | None]) -> list[Kind]:
    """The kind that takes the most time comes first. The rows leave out only steps that the trace cut short."""
    kinds: list[Kind] = []
    for phase in dict.fromkeys(phases):
        kinds += _of_phase(lengths, np.flatnonzero([each == phase for each in phases]), phase)
    return sorted(kinds, key=lambda kind: (kind.odd is not None, -lengths[kind.rows].sum()))


def _of_phase(every: Ints, rows: Ints, phase: str | None) -> Iterator[Kind]:
    lengths = every[rows].astype(float)
    expected, long_places = _cycle(lengths)
    period, longs = len(long_places), int(long_places.sum())
    is_long, excess = np.resize(long_places, len(rows)), lengths / np.resize(expected, len(rows)) - 1
    first, last = rows == 0, rows == len(every) - 1
    may_be_odd = first | last | (len(rows) >= MIN_STEPS_FOR_STRAYS)
    # The trace begins with the first step's GPU work and ends with the last one's, so either may lack host time.
    cut = (first | last) & (excess < 0)
    places: dict[StepKind, tuple[Mask, int]] = {"usual": (~is_long, period - longs), "longer": (is_long, longs)}
    for kind, (at_place, times) in places.items():
        if not times:
            continue
        odd = may_be_odd & (np.abs(excess) > max(_threshold(excess), _threshold(excess[at_place])))
        groups: dict[Oddness | None, Mask] = {None: ~odd, "first": odd & first & ~cut, "stray": odd & ~first & ~cut}
        for oddness, in_group in groups.items():
            if (chosen := at_place & in_group).any():
                yield Kind(rows[chosen], phase, kind, (times, period), oddness)


def _cycle(lengths: Floats) -> tuple[Floats, Mask]:
    """For each place in the steps' cycle, its median length and whether it is a long one. Often there is one place."""
    median = np.median(lengths)
    best, least_error = (np.array([median]), np.array([False])), np.inf
    excess = lengths / median - 1
    spacing = np.diff(np.flatnonzero(excess > _threshold(excess)))
    for period in sorted({*SHORT_PERIODS, *([int(np.median(spacing))] if len(spacing) else [])} - {1}):
        if len(lengths) <= (MIN_STEPS - 1) * period:
            break
        places = [lengths[place::period] for place in range(period)]
        expected = np.array([np.median(each) for each in places])
        excess = lengths / np.resize(expected, len(lengths)) - 1
        # A median lies nearer to a few steps than their true middle does.
        long = expected > expected.min() * (1 + _threshold(excess * len(lengths) / (len(lengths) - period)))
        if not long.any():
            continue
        halfway = (expected[long].min() + expected[~long].max()) / 2
        regular = all(
            len(places[place]) >= MIN_STEPS and np.mean(places[place] > halfway) >= MIN_REGULAR_SHARE
            for place in np.flatnonzero(long).tolist()
        )
        if regular and (error := np.abs(excess).sum() / (len(lengths) - period)) < BETTER_FIT * least_error:
            best, least_error = (expected, long), error
    return best


def _threshold(excess: Floats) -> float:
    return max(STANDS_OUT * float(np.median(np.abs(excess))) / _MEDIAN_DISTANCE, MIN_DIFFERENCE)
