"""How much steps, or calls, differ from each other."""

import math

import numpy as np

from graphprof.trace.model import Ints

_UPPER_QUARTILE = 1.15  # of the distance from the middle, in standard deviations of a normal distribution
MIN_DRIFTING_STEPS = 8  # with fewer, a slow drift cannot be told from chance


def spread(values: Ints) -> float:
    """A standard deviation that ignores the oddest quarter. The median distance would be too unsteady for few steps."""
    return float(np.sort(np.abs(values - np.median(values)))[3 * (len(values) - 1) // 4]) / _UPPER_QUARTILE


def spread_and_jitter(lengths: Ints) -> tuple[int, int]:
    """The standard deviation of one kind's steps, and the same from each step to the next."""
    deviation = jitter = float(np.std(lengths, ddof=1)) if len(lengths) > 1 else 0
    if len(lengths) >= MIN_DRIFTING_STEPS:
        jitter = min(deviation, math.sqrt(np.mean(np.diff(lengths).astype(float) ** 2) / 2))
    return round(deviation), round(jitter)
