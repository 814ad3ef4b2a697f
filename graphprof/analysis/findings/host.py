"""Idle time before the host had launched the next work."""

from collections.abc import Sequence

from graphprof.analysis.findings.building import gap_finding, is_notable
from graphprof.analysis.places import briefly
from graphprof.analysis.totals import Totals
from graphprof.common.units import duration, percent
from graphprof.results.advice import Finding, Fix
from graphprof.results.causes import BY_KEY
from graphprof.results.report import DeviceReport

NAMED_CAUSES = 3
MIN_NAMED_SHARE = 0.05


def find(totals: Totals) -> Finding | None:
    device = totals.report
    if not is_notable(device, "host"):
        return None
    shares = sorted(((ns / device.gap_ns["host"], key) for key, ns in device.host_ns.items()), reverse=True)
    causes = (
        f"{percent(share)} {BY_KEY[key].label}" for share, key in shares[:NAMED_CAUSES] if share >= MIN_NAMED_SHARE
    )
    message = f"The host had not launched the next work yet: {', '.join(causes)}."
    gap = next((gap for gap in device.largest_gaps if gap.cause == "host"), None)
    if gap and gap.host_cause not in ("sync", "launch"):  # those two lie in whatever op comes next, which is innocent
        outside = "outside any op" if gap.host_cause == "python" else "spread over many short events"
        where = f"in {briefly(gap.ops[0])}" if gap.ops else outside
        message += f" The longest gap, {duration(gap.end_ns - gap.start_ns)}, is {where}."
    record = totals.diagnosis.device.trace.record
    advice = "The trace points to no fix that would win much of it back."
    if shares[0][1] == "launch":
        advice += " A profiler slows every launch, so some of it is the cost of recording."
    if shares[0][1] == "warmup":
        advice = "Later steps do not pay for first-time work. Run a few before recording."
    if record and record.unprofiled_step_ns and device.step_ns and record.unprofiled_step_ns < device.step_ns:
        advice = f"With no profiler the step takes {duration(record.unprofiled_step_ns)}. {advice}"
    return gap_finding(totals, "host", message, advice)


def remedy(finding: Finding, device: DeviceReport, fixes: Sequence[Fix]) -> str:
    """The advice of the best fix for this GPU's host, so that a finding and its fix never disagree."""
    own = [fix for fix in fixes if fix.device == device.id]
    if for_host := [fix for fix in own if BY_KEY[fix.cause].group == "host"]:
        return for_host[0].advice
    if 2 * device.host_ns["sync"] > finding.cost_ns and any(fix.cause == "copy" for fix in own):
        return "A copy that blocks ends in a sync, so start with the fix for the copies."
    return finding.advice
