"""Tokens a second, where an inference server's step marks count them."""

import re

import numpy as np

from graphprof.analysis.base.steps import Steps
from graphprof.common.units import SECOND
from graphprof.results.result import FrozenMap
from graphprof.trace.model import Mask

# The groups of the first pattern that fits add up to a step's tokens.
_COUNTS = (
    re.compile(r"step\[\w+ bs=\d+ toks=(\d{1,12})"),  # SGLang's prefill
    re.compile(r"step\[DECODE bs=(\d{1,12})"),  # one token for each request
    re.compile(r"execute_(?:\d+_)?context_\d+\((?:sq)?(\d{1,12})\w*\)_generation_\d+\((?:sq)?(\d{1,12})"),  # vLLM
)


def tokens_of(mark: str) -> int | None:
    found = next(filter(None, (pattern.match(mark) for pattern in _COUNTS)), None)
    return sum(map(int, found.groups())) if found else None


def token_rates(steps: Steps, among: Mask) -> FrozenMap[float]:
    """Tokens a second by phase, as the median over whole steps.

    A mean would count the time in which the server had no request.
    """
    rates: dict[str, list[float]] = {}
    for row in np.flatnonzero(among & steps.whole).tolist():
        if (phase := steps.phases[row]) and (tokens := tokens_of(steps.names[row])):
            rates.setdefault(phase, []).append(tokens * SECOND / int(steps.end[row] - steps.start[row]))
    return FrozenMap({phase: float(np.median(each)) for phase, each in rates.items()})
