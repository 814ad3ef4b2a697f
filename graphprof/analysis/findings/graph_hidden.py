"""Loop iterations that ran inside a graph and left no record."""

from graphprof.analysis.findings.building import gap_finding
from graphprof.analysis.totals import Totals
from graphprof.common.units import count
from graphprof.results.advice import Finding


def find(totals: Totals) -> Finding | None:
    return gap_finding(totals, "graph_hidden", *_words(totals)) if totals.report.gap_ns["graph_hidden"] else None


def _words(totals: Totals) -> tuple[str, str]:
    device = totals.report
    graphs, record, traits = device.graphs, totals.diagnosis.device.trace.record, totals.diagnosis.device.traits
    advice = f"This is not idle time. {traits.how_to_see_graphs} to see it."
    if traits.fits_session and (record is None or record.captured_graphs is None):
        advice += " To see each iteration with graphs on, call graphprof.attach(graphs=True) at start-up."
    return (
        f"{unrecorded_work(graphs.hiding_launches)} about {count(rough(graphs.hidden_iterations), 'loop iteration')}: "
        "the GPU was working, but the profiler keeps only one iteration of a graph's loop.",
        advice,
    )


def rough(number: int) -> int:
    """Two significant digits, for a count that is an estimate."""
    return round(number, min(0, 2 - len(str(number))))


def unrecorded_work(launches: int) -> str:
    return f"{count(launches, 'graph launch', 'graph launches')} {'hides' if launches == 1 else 'hide'}"
