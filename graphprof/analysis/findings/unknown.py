"""Idle time that the trace does not explain."""

from graphprof.analysis.findings.building import gap_finding, is_notable
from graphprof.analysis.totals import Totals
from graphprof.results.report import Finding


def find(totals: Totals) -> Finding | None:
    if not is_notable(totals.report, "unknown"):
        return None
    device = totals.diagnosis.device
    return gap_finding(
        totals,
        "unknown",
        "The trace does not say why the GPU was idle: launch calls or GPU records around these gaps are missing.",
        "The warning says what the trace lacks."
        if device.trace.holes or totals.diagnosis.partial.count
        else f"{device.traits.how_to_record_launches}, over a shorter window.",
    )
