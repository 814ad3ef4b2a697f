"""Finds times that cannot be true. One such event would stretch the span and swamp every share of it."""

from collections.abc import Sequence

import numpy as np

from graphprof._units import SECOND
from graphprof.trace.model import Ints, Mask

_DAY = 86_400 * SECOND  # no profiler's buffers last this long
_MINUTE = 60 * SECOND  # GPU work may well outlast the host's last event by seconds
_OUTLASTS = 10  # times the length of everything else in the trace
_STRAYS = 1_000  # times the median distance of a start from the middle of the trace
_SAMPLE = 10_000  # starts of each table, for those medians


def impossible(tables: Sequence[tuple[Ints, Ints]], window_ns: int) -> list[Mask]:
    """A mask for each (start, end) table, of which the first is GPU work."""
    sample = np.concatenate([start[:: len(start) // _SAMPLE + 1] for start, _ in tables])
    sample = sample[sample != 0]
    if not len(sample):
        return [end - start > _DAY for start, end in tables]
    middle = _median(sample)
    reach = _STRAYS * _median(np.abs(sample - middle))
    masks = [_strays(start, middle, reach) | (end - start > max(_DAY, reach)) for start, end in tables]
    masks[0] |= _outlasting(tables, masks, window_ns)
    return masks


def _median(values: Ints) -> int:
    return int(np.partition(values, len(values) // 2)[len(values) // 2])


def _strays(start: Ints, middle: int, reach: int) -> Mask:
    far = min(max(_DAY, reach), 1 << 62)
    stray = (start < middle - far) | (start > middle + far)
    if middle > max(_MINUTE, reach):  # a start that was never collected is written as 0
        stray |= start == 0
    return stray


def _outlasting(tables: Sequence[tuple[Ints, Ints]], masks: Sequence[Mask], window_ns: int) -> Mask:
    """GPU work far longer than the profiler ran. It drains the GPU before it stops, so the host would show it."""
    (start, end), *host = tables
    if not window_ns and not any(len(times) for times, _ in host):
        return np.zeros(len(start), bool)
    kept = [~mask for mask in masks]
    latest = [start, *(ends for _, ends in host)]
    limit = np.iinfo(np.int64)
    first = min(int(times.min(where=rows, initial=limit.max)) for (times, _), rows in zip(tables, kept, strict=True))
    last = max(int(times.max(where=rows, initial=limit.min)) for times, rows in zip(latest, kept, strict=True))
    return end - start > min(max(_MINUTE, _OUTLASTS * max(last - first, window_ns)), limit.max)
