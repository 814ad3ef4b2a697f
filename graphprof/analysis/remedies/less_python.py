"""The host runs code of its own, outside any op, while the GPU waits."""

from functools import cached_property

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base import frames
from graphprof.analysis.idle.gaps import LATENCY_NS
from graphprof.analysis.idle.host_time import LONG_PAUSE_NS
from graphprof.analysis.remedies.base import HostRemedy, Words, longest
from graphprof.analysis.totals import Totals
from graphprof.common.units import duration
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import HostKind


class LessPython(HostRemedy):
    name, cause = "less_python", "python"

    @cached_property
    def _found(self) -> tuple[places.Places, Intervals]:
        """The places, and the stretches of the host's time that lie in them."""
        host = self.totals.diagnosis.host.time
        time = self.totals.window.clip(host.doing["python"])
        # A short op or a collection in the middle of a stretch does not make it two places.
        stretches = Intervals.union(time.start, time.end, bridge=LONG_PAUSE_NS + LATENCY_NS)
        costs = self.waited.within(stretches.start, stretches.end)
        found = places.of_stretches(self.device, host, stretches[costs > 0], costs[costs > 0])
        return found, stretches[costs > 0][found.chosen]

    @cached_property
    def time(self) -> Intervals:
        return self.totals.diagnosis.host.time.doing["python"] & self._found[1]

    def words(self) -> Words:
        found, waited = self._found[0], self.waited & self._found[1]
        code = "Python" if self.traits.is_torch or self.traits.has_stacks else "host code"
        if found.first.startswith("in Optimizer.step#"):
            advice = (
                "This is the optimizer's own code. Give Adam, AdamW or SGD fused=True, or capture the step in a graph."
            )
        else:
            advice = "Make that code cheaper, or move it to a thread or process that launches nothing."
            advice += self.traits.how_to_see_the_code
        call = _library_call(self.totals, *longest(waited))
        problem = f"The GPU waited {duration(waited.total)} in all for {code} {found}{call}."
        return Words(f"{code} {found.first}", problem, advice, longest(waited), place=found.place)


def _library_call(totals: Totals, start: int, end: int) -> str:
    """A clause on what the user's code had called in this stretch. A frame names no line, so this finds the spot."""
    trace = totals.diagnosis.device.trace
    host = trace.host
    rows = np.flatnonzero((host.end > start) & (host.start < end) & (host.kind == HostKind.PYTHON))
    covers = 2 * (np.minimum(host.end[rows], end) - np.maximum(host.start[rows], start)) > end - start
    rows = rows[covers & totals.diagnosis.host.time.op_threads[host.thread[rows]]]
    stack = [trace.names[code] for code in host.name[rows].tolist()]  # outermost first
    own = [depth for depth, frame in enumerate(stack) if frames.owner(frame) == frames.Owner.USER]
    called = [frame for frame in stack[own[-1] + 1 :] if not frames.is_wrapper(frame)] if own else []
    return f", mostly in its call of {places.briefly(called[0])}" if called else ""
