"""Idle time that the trace does not explain."""

from graphprof.analysis.findings.building import gap_finding, is_notable
from graphprof.analysis.totals import Totals
from graphprof.results.advice import Finding


def find(totals: Totals) -> Finding | None:
    if not is_notable(totals.report, "unknown"):
        return None
    message = "The trace does not say why the GPU was idle: launch calls or GPU records around these gaps are missing."
    return gap_finding(totals, "unknown", message, _advice(totals))


def _advice(totals: Totals) -> str:
    device, gaps = totals.diagnosis.device, totals.idle["unknown"]
    if device.trace.holes or totals.diagnosis.partial.count:
        return "The warning says what the trace lacks."
    ids = device.work.correlation
    if ids.any() and 2 * gaps.lengths[ids[device.next_work(gaps.end)] == 0].sum() > gaps.total:
        return "This profiler ties no call to the work that ends them, so recording again would show no more."
    return f"{device.traits.how_to_record_launches}, over a shorter window."
