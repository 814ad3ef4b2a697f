"""Which of a report's traces a short view shows."""

from graphprof.results.report import Report, TraceReport
from graphprof.views.memory import first_failure


def in_focus(result: Report) -> TraceReport:
    """The trace to show in full: one that ran out of memory, the worst straggler, the typical rank, or the latest."""
    if failed := first_failure(result):
        return failed
    ranks = result.ranks
    if ranks and (ranks.stragglers or ranks.rows[ranks.typical].rank is not None):
        row = ranks.rows[ranks.stragglers[0].row if ranks.stragglers else ranks.typical]
        traces = [result.traces[index] for index in row.traces]
    else:
        traces = [trace for trace in result.traces if trace.devices] or list(result.traces)
    return max(traces, key=lambda trace: trace.base_time_ns + max((each.end_ns for each in trace.devices), default=0))
