"""Reads `steps`, `between` and `within`, as they are typed on a command line or given in Python."""

import operator
import re
from decimal import Decimal
from typing import Any

from graphprof.common.errors import GraphprofError
from graphprof.common.units import MS, SECOND, US
from graphprof.results.selection import Selection

StepsArgument = int | slice | range | str | None
BetweenArgument = str | tuple[int | str | None, int | str | None] | None

_UNITS = {"ns": 1, "us": US, "\N{MICRO SIGN}s": US, "\N{GREEK SMALL LETTER MU}s": US, "ms": MS, "s": SECOND}
_TIME = re.compile(r"\s*(\d{1,18}(?:\.\d*)?|\.\d+)\s*(\w*)\s*")
_MAX_INDEX = 1 << 62  # a saved report holds int64


def selection_of(steps: StepsArgument, between: BetweenArgument, within: str | None) -> Selection | None:
    """The selection that these arguments make. None for the whole trace."""
    if within is not None and not isinstance(within, str):
        raise TypeError(f"within must be the name of a range, not {within!r}")
    if steps is None and between is None and within is None:
        return None
    return Selection(None if steps is None else _slice(steps), None if between is None else _between(between), within)


def nanoseconds(text: str) -> int:
    """The nanoseconds in a time such as `2.5ms`. Only 0 needs no unit."""
    parts = _TIME.fullmatch(text)
    if parts and (parts[2] in _UNITS or not (parts[2] or Decimal(parts[1]))):
        return min(round(Decimal(parts[1]) * _UNITS.get(parts[2], 1)), _MAX_INDEX)
    raise GraphprofError(f"{text!r} is not a time: give a number with ns, us, ms or s, such as 40ms")


def _slice(steps: Any) -> tuple[int | None, int | None, int | None]:
    try:
        if isinstance(steps, str):
            numbers = [int(part) if part.strip() else None for part in steps.split(":")]
            steps = numbers[0] if len(numbers) == 1 else slice(*numbers)
        if not isinstance(steps, slice | range):
            steps = slice(operator.index(steps), steps + 1 or None)
        start, stop, step = (
            None if each is None else max(min(operator.index(each), _MAX_INDEX), -_MAX_INDEX)
            for each in (steps.start, steps.stop, steps.step)
        )
        if step != 0:
            return start or (None if (step or 1) > 0 else start), stop, None if step == 1 else step
    except (TypeError, ValueError):
        pass
    raise GraphprofError(f"steps must be a number or a slice of the steps, such as 3, 2:5 or 1:, not {steps!r}")


def _between(between: Any) -> tuple[int, int | None]:
    edges = between.split(":") if isinstance(between, str) else between
    if not isinstance(edges, list | tuple) or len(edges) != 2:
        raise GraphprofError(f"between must be a start and an end, such as 10ms:40ms or 1s:, not {between!r}")
    start, end = map(_edge, edges)
    return start or 0, end


def _edge(edge: Any) -> int | None:
    if edge is None or isinstance(edge, str):
        return nanoseconds(edge) if edge and edge.strip() else None
    if not hasattr(edge, "__index__") or edge < 0:  # a float could be meant as seconds
        raise GraphprofError(f"{edge!r} is not a time: give whole nanoseconds from 0 up, or text such as '40ms'")
    return min(operator.index(edge), _MAX_INDEX)
