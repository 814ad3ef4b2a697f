"""What the corrections share."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from graphprof.trace.model import Ints, Notice, Trace, Work


def warned(trace: Trace, code: str, message: str, holes: Iterable[tuple[int, int]] = ()) -> Trace:
    return replace(trace, warnings=(*trace.warnings, Notice(code, message)), holes=(*trace.holes, *holes))


def by_stream(work: Work) -> tuple[Ints, Ints]:
    """The rows, stream by stream and by start within each; and for each of them a number for its stream."""
    order = np.lexsort((work.stream, work.device))
    return order, np.cumsum(np.r_[0, (np.diff(work.stream[order]) != 0) | (np.diff(work.device[order]) != 0)])


def retimed(trace: Trace, start: Ints, end: Ints) -> Trace:
    """The trace with these times for its GPU work, which is sorted again."""
    order = np.argsort(start, kind="stable")
    columns = vars(replace(trace.work, start=start, end=end))
    return replace(trace, work=Work(**{name: column[order] for name, column in columns.items()}))
