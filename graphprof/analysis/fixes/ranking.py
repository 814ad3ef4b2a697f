"""Asks each kind of fix for its proposal, works out the saving, and puts the largest first."""

from collections.abc import Iterator, Sequence
from importlib import import_module

from graphprof.analysis.findings.dataloader import has_workers
from graphprof.analysis.fixes.baseline import Baseline, Saving
from graphprof.analysis.fixes.proposal import MIN_SAVING_SHARE, Proposal, is_worth_it
from graphprof.analysis.totals import Totals
from graphprof.common.units import duration, percent
from graphprof.results.advice import Fix
from graphprof.results.causes import BY_KEY
from graphprof.results.report import DeviceReport

# A step that would fall by less than this is one that the fault does not touch: it came once or twice in the trace.
MIN_STEP_GAIN = 0.02
# Such a fault is listed only from this share of the time. Every trace has a slower first step and a hiccup or two.
MIN_ONE_OFF_SHARE = 0.1
# Taking a batch that is ready costs far less than this share of the usual step, so a longer wait is for the workers.
WORKER_BOUND_SHARE = 0.25


def rank_fixes(gpus: Sequence[Totals]) -> tuple[Fix, ...]:
    return tuple(sorted((fix for totals in gpus for fix in _useful_now(totals)), key=lambda fix: -fix.saving_ns))


def why_no_fix(devices: Sequence[DeviceReport]) -> str:
    """Only a GPU whose time is accounted for is called healthy."""
    if all(device.is_too_short for device in devices):
        return "No fix to offer: the trace has too little GPU work to judge. Record a few whole steps."
    unexplained = max(device.share(_unexplained_ns(device)) for device in devices)
    if unexplained >= MIN_SAVING_SHARE:
        return f"No fix to offer: the trace does not show enough about {percent(unexplained)} of the time."
    if any(device.clock.throttled for device in devices):
        return "Nothing to fix in the code that this trace shows, though the GPU was throttled."
    if (host := max(device.share(device.gap_ns["host"]) for device in devices)) >= MIN_SAVING_SHARE:
        return (
            f"No fix to offer: the GPU waited for the host {percent(host)} of the time, but for no one lasting cause."
        )
    if (queued := max(device.share(device.gap_ns["queued"]) for device in devices)) >= MIN_ONE_OFF_SHARE:
        return f"No fix to offer, though {percent(queued)} of the time goes to short gaps between kernels."
    return f"Nothing to fix: no change that this trace points to would save {percent(MIN_SAVING_SHARE)} or more."


def _unexplained_ns(device: DeviceReport) -> int:
    waits = sum(wait.total_ns for wait in device.queued_waits)
    return device.gap_ns["unknown"] + device.gap_ns["graph_hidden"] + waits


def _useful_now(totals: Totals) -> list[Fix]:
    """While a loader's workers set the pace, time saved anywhere else only makes the wait for them longer."""
    fixes = list(_fixes(totals))
    for fix in fixes:
        before, after = fix.step_before_ns, fix.step_after_ns
        if fix.cause == "dataloader" and before and after and after <= (1 - WORKER_BOUND_SHARE) * before:
            return [fix] if has_workers(totals) else fixes
    return fixes


def _fixes(totals: Totals) -> Iterator[Fix]:
    baseline = Baseline(totals)
    for key in (key for key, cause in BY_KEY.items() if cause.fix):
        proposal: Proposal | None = import_module(f"{__package__}.kinds.{key}").propose(totals)
        if proposal is None:
            continue
        outcome = baseline.after(proposal.change)
        share = outcome.saving_ns / baseline.span_ns
        is_hiccup = BY_KEY[key].group == "host" and _leaves_the_step(baseline, outcome) and share < MIN_ONE_OFF_SHARE
        if is_worth_it(totals.report, share * totals.report.span_ns) and not is_hiccup:
            uneven = _uneven(totals, baseline, outcome)
            yield Fix(
                cause=key,
                device=totals.report.id,
                where=proposal.where,
                message=f"{proposal.problem} {_saving(key, proposal, baseline, outcome)}{uneven}",
                advice=proposal.advice,
                saving_ns=outcome.saving_ns,
                step_after_ns=outcome.step_ns,
                step_before_ns=baseline.stated_step_ns,
                estimate=proposal.estimate,
                start_ns=proposal.example[0],
                end_ns=proposal.example[1],
            )


def _leaves_the_step(baseline: Baseline, outcome: Saving) -> bool:
    before, after = baseline.step_ns, outcome.step_ns
    return before is not None and after is not None and after > (1 - MIN_STEP_GAIN) * before


def _uneven(totals: Totals, baseline: Baseline, outcome: Saving) -> str:
    """A sentence for a saving that is much more than the usual step's, summed over the steps."""
    before, after = baseline.step_ns, outcome.step_ns
    if before is None or after is None or _leaves_the_step(baseline, outcome):
        return ""
    if 2 * (before - after) * len(totals.report.steps) >= outcome.saving_ns:
        return ""
    return f" Most of the {duration(outcome.saving_ns)} saved in all lies outside the usual steps."


def _saving(cause: str, proposal: Proposal, baseline: Baseline, outcome: Saving) -> str:
    before, after = baseline.stated_step_ns, outcome.step_ns
    about = "an estimated " if proposal.estimate else ""
    if before and after is not None and not _leaves_the_step(baseline, outcome):
        text = f"{proposal.condition} the step falls from {duration(before)} to {about}{duration(after)}"
    else:
        share = percent(outcome.saving_ns / baseline.span_ns)
        text = f"{proposal.condition} this stretch takes {about}{duration(outcome.saving_ns)} ({share}) less"
        if before:
            return f"{text}, and the usual step stays at {duration(before)}."
    if baseline.is_without_profiler:
        return f"{text}, with no profiler running."
    if baseline.is_host_corrected:
        return f"{text}, as traced but with the profiler's cost on the host taken out."
    if BY_KEY[cause].group == "host" and not baseline.has_timed_step:
        return f"{text}, as traced: the profiler slows the host, so expect to save less."
    return f"{text}."
