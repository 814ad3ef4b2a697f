"""The op, module and line behind each allocation."""

import functools
from functools import cached_property

import numpy as np

from graphprof.analysis.base import frames
from graphprof.analysis.base.nest import NONE, nothing, take
from graphprof.analysis.base.origins import OriginFinder
from graphprof.analysis.memory.ledger import Ledger
from graphprof.trace.model import AllocationKind, Ints, Trace

EARLIER = "(allocated before the recording)"
UNKNOWN = "(no line or op recorded)"
_BACKWARD_PREFIX = "autograd::engine::evaluate_function: "


class Sites:
    """Columns with an entry for each event of a ledger, which is NONE for a free."""

    def __init__(self, ledger: Ledger, trace: Trace, finder: OriginFinder) -> None:
        self._ledger, self._trace, self._finder = ledger, trace, finder
        self._events = events = np.flatnonzero(ledger.allocates | (ledger.kind == AllocationKind.FAIL))
        self._found = found = finder.at(ledger.thread[events], ledger.time[events])
        self.op_row, self.op, self.module = map(self._spread, (found.op_row, found.outer_op, found.module))
        self.text = list(found.text)
        self.line = self._lines()

    def _spread(self, values: Ints) -> Ints:
        column = nothing(len(self._ledger))
        column[self._events] = values
        return column

    def _lines(self) -> Ints:
        """The allocator's stack has the very line, where the profiler's has only that on which the function begins."""
        ledger, line = self._ledger, self._spread(self._found.line)
        if not self._trace.memory or not self._trace.memory.stacks:
            return line
        owner, codes = functools.cache(frames.owner), {}
        best = [frames.source_line([max(stack, key=owner, default="")]) for stack in self._trace.memory.stacks]
        for text in filter(None, dict.fromkeys(best)):
            codes[text] = len(self.text)
            self.text.append(text)
        exact = take(np.array([codes.get(text or "", NONE) for text in best], np.int32), ledger.stack)
        # The autograd thread has no stack, so its allocations take the line of the op whose gradient they are.
        events, host = self._events[self._found.backward], self._trace.host
        forward = self._finder.forward_ops(ledger.thread[events], ledger.time[events])
        forward = self._finder.ops.outermost(forward)
        first = np.minimum(np.searchsorted(ledger.time, host.start[forward]), len(ledger) - 1)
        exact[events] = np.where(ledger.time[first] <= host.end[forward], exact[first], NONE)
        return np.where(exact != NONE, exact, line)

    def name(self, code: int) -> str | None:
        return self.text[code].removeprefix(_BACKWARD_PREFIX) if code != NONE else None

    @cached_property
    def of_block(self) -> Ints:
        """A number for each block's line and op, which `where` spells out."""
        maker = self._ledger.maker
        site = (self.line[maker].astype(np.int64) + 1) * (len(self.text) + 1) + self.op[maker] + 1
        return np.where((site == 0) & (self._ledger.born == 0), NONE, site)

    def where(self, site: int) -> str:
        if site == NONE:
            return EARLIER
        line, op = divmod(site, len(self.text) + 1)
        return ", ".join(filter(None, [self.name(line - 1), self.name(op - 1)])) or UNKNOWN
