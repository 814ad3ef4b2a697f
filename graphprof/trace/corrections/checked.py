"""The corrections that every trace goes through, in order."""

from graphprof.trace.corrections.clock_offset import with_one_clock
from graphprof.trace.corrections.early_starts import without_early_starts
from graphprof.trace.corrections.other_runtimes import with_launches_told
from graphprof.trace.corrections.overruns import without_overruns
from graphprof.trace.corrections.pauses import with_pauses_marked
from graphprof.trace.corrections.thinned import with_thinning_marked
from graphprof.trace.model import Trace

# Overruns are cut before the clocks are compared, since a record that ends too late looks like a clock that is late.
_CORRECTIONS = (
    with_launches_told,
    without_overruns,
    with_one_clock,
    without_early_starts,
    with_pauses_marked,
    with_thinning_marked,
)


def checked(trace: Trace) -> Trace:
    for correction in _CORRECTIONS if len(trace.work) else ():
        trace = correction(trace)
    return trace
