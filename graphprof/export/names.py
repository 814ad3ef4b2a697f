"""Puts a slice with the op's name around each kernel that a comparison named."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from graphprof.common.record import OVERLAY_CATEGORY
from graphprof.export.events import NO_TIME, Batch, made
from graphprof.export.overlay import marked
from graphprof.results.comparison import ComparisonEvidence
from graphprof.trace.chrome.events import Event, trailing_integer
from graphprof.trace.model import Trace

NAME_CATEGORY = f"{OVERLAY_CATEGORY}_name"


def named(batches: Iterable[Batch], names: ComparisonEvidence) -> Iterator[Batch]:
    """The op's slice has the kernel's track and times, and comes first, so that viewers draw it as the parent."""
    unplaced = names.origin >= 0
    trace = names.graphed.trace
    work = trace.work

    @functools.cache
    def label(origin: int, inferred: bool) -> tuple[str, dict[str, Any]]:
        source = names.origins[origin]
        known = {"shapes": source.shapes, "module": source.module, "stack": "\n".join(source.stack)}
        return marked(source.op, inferred), {"inferred": inferred, **{k: value for k, value in known.items() if value}}

    for whole in batches:
        batch = whole.only([kind.category != NAME_CATEGORY for kind in whole.kinds])  # from an earlier comparison
        start, end = batch.times()
        slices: dict[int, bytes] = {}
        for shift in {0, *trace.gpu_shift_ns.values()}:  # from an event's time to its row's
            first, last = np.searchsorted(work.start, [start + shift, start + shift + 1])
            found = np.flatnonzero((last > first) & (end != NO_TIME))
            for place, *span, low, high in np.c_[found, start[found], end[found], first[found], last[found]].tolist():
                event = batch.events[place]
                rows = [row for row in _rows(event, trace, range(low, high), span[1] + shift) if unplaced[row]]
                if rows and place not in slices:
                    unplaced[rows[0]] = False
                    name, args = label(int(names.origin[rows[0]]), bool(names.inferred[rows[0]]))
                    op = made("X", NAME_CATEGORY, name, (event.pid, event.tid), span[0], span[1], args)
                    slices[place] = msgspec.json.encode(op) + b",\n"
        if slices:
            batch = batch.replaced_by(slices.get(place, b"") + text for place, text in enumerate(batch.texts()))
        yield batch


def _rows(event: Event, trace: Trace, same_start: range, end: int) -> list[int]:
    """The rows of work that this event could be. Of equal ones on several streams, those on its own."""
    work = trace.work
    # Paddle appends the duration to a name.
    rows = [
        row for row in same_start if work.end[row] == end and str(event.name).startswith(trace.names[work.name[row]])
    ]
    if len(rows) < 2:
        return rows
    place = trailing_integer(event.pid), trailing_integer(event.tid)
    return [row for row in rows if (work.device[row], work.stream[row]) == place] or rows
