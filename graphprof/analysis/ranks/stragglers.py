"""The GPUs that the others wait for inside collectives, and what it would save to have them on time."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphprof.analysis.advice import MIN_SAVING_SHARE, rank, saving_sentence
from graphprof.analysis.ranks.gpus import JobGpu
from graphprof.analysis.remedies.registry import REMEDIES
from graphprof.common.units import count, duration, percent
from graphprof.results.advice import Finding, Fix, PlanStep, StepModel
from graphprof.results.causes import PARTS
from graphprof.results.collectives import LateArrival
from graphprof.results.report import DeviceReport, RankRow, Straggler, TraceReport

# A wait counts from this share of the span.
MIN_WAIT_SHARE = 0.05
# With this share of every GPU's collectives matched, the matches are trusted over the totals.
WELL_MATCHED = 0.9
# A straggler keeps the others waiting this many times as long as it waits itself. Below that, they take turns.
MIN_IMBALANCE = 2
# By totals alone: the GPU that arrives last spends far less time inside collectives than those that wait for it.
MAX_STRAGGLER_COMM = 0.75
# A cause explains a straggler if it accounts for this much of the others' wait.
EXPLAINED_SHARE = 0.4
# Where waiting makes up this much of a GPU's exposed collectives, overlapping them is the wrong remedy.
MOSTLY_WAITING = 0.5

REMEDY = "even_ranks"
_FOR_COLLECTIVES = {remedy.name for remedy in REMEDIES if remedy.cause == "exposed_comm"}

_WHY = {
    "throttled": ("its clock is throttled", "Check that GPU's power limit and cooling, or take its node out."),
    "starved": ("it waits for its data loader", "Check that rank's storage and loader workers."),
    "host_bound": ("its host is late to launch work", "Look for work that only this rank does, and for a busy CPU."),
    "slow_kernels": (
        "its kernels take longer, from more work or a slower GPU",
        "Check the balance of work, and record the clock with graphprof.session().",
    ),
    "unknown": ("the traces do not say why", "Analyse that rank's trace alone."),
}
_TURNS = (
    "Give the ranks equal work in each step, such as batches of like length, and make pauses such as garbage "
    "collection fall in the same step on all of them."
)


def find_stragglers(gpus: Sequence[JobGpu], peers: Sequence[int]) -> tuple[Straggler, ...]:
    """The GPUs that hold the others up, worst first."""
    if len(peers) < 2:
        return ()
    rows = {index: gpus[index].row for index in peers}
    waits = {
        index: row.behind_share
        for index, row in rows.items()
        if row.behind_share and row.behind_share >= max(MIN_WAIT_SHARE, MIN_IMBALANCE * (row.waited_share or 0))
    }
    if not is_well_matched([gpus[index] for index in peers]):
        waits = _by_totals(rows) or waits
    if not waits or len(waits) == len(peers):
        return ()
    others = [row for index, row in rows.items() if index not in waits]
    usual = {part: float(np.median([row.shares[part] for row in others])) for part in PARTS}
    found = []
    for index, wait in sorted(waits.items(), key=lambda item: -item[1]):
        why = _why(rows[index], usual, wait)
        message = (
            f"The straggler is {rows[index].label}: {_WHY[why][0]}. "
            f"The others spend {percent(wait)} of their time waiting for it inside collectives."
        )
        found.append(Straggler(index, why, wait, message))
    return tuple(found)


def is_well_matched(peers: Sequence[JobGpu]) -> bool:
    return all(
        gpu.matched and all(each.matched >= WELL_MATCHED * each.recorded for each in gpu.matched) for gpu in peers
    )


def lateness(arrival: LateArrival) -> str:
    return f"{duration(arrival.late_ns)} late to one {arrival.name}, {arrival.instead}"


def _by_totals(rows: dict[int, RankRow]) -> dict[int, float]:
    """A collective ends for all when the last GPU joins it, so those with the least time inside them are late."""
    ordered = np.sort([row.comm_share for row in rows.values()])
    # The waiting GPUs differ among themselves, so the late ones are told by the widest step below the median.
    last = int(np.diff(ordered)[: len(rows) // 2].argmax())
    if ordered[last] > min(ordered[last + 1] - MIN_WAIT_SHARE, MAX_STRAGGLER_COMM * ordered[last + 1]):
        return {}
    waiting = float(np.median(ordered[last + 1 :]))
    return {index: waiting - row.comm_share for index, row in rows.items() if row.comm_share <= ordered[last]}


def _why(row: RankRow, usual: dict[str, float], wait: float) -> str:
    extra = {part: row.shares[part] - usual[part] for part in PARTS}
    causes = {
        "throttled" if row.throttled else "slow_kernels": extra["compute"] + extra["graph_hidden"],
        "starved": extra["dataloader"],
        "host_bound": extra["host"] + extra["cooldown"] + extra["profiler"],
    }
    why = max(causes, key=causes.__getitem__)
    return why if causes[why] >= EXPLAINED_SHARE * wait else "unknown"


def without_stragglers(trace: TraceReport) -> TraceReport:
    """A saved report may be opened among other traces than it was made with."""
    findings = tuple(each for each in trace.findings if each.kind != "straggler")
    fixes = tuple(each for each in trace.fixes if each.cause != "straggler")
    return replace(
        trace, findings=findings, fixes=fixes, plan=tuple(each for each in trace.plan if each.remedy != REMEDY)
    )


def add_stragglers(
    traces: list[TraceReport], gpus: Sequence[JobGpu], peers: Sequence[int], stragglers: Sequence[Straggler]
) -> None:
    """Gives each straggler's traces a finding, and those of all the peers a fix: the whole job gains."""
    for straggler in stragglers:
        for index, device in gpus[straggler.row].cycles:
            cost, advice = round(straggler.wait_share * device.span_ns), _WHY[straggler.why][1]
            finding = Finding("straggler", straggler.message, advice, cost, device.id, *_example(device))
            ranked = sorted((*traces[index].findings, finding), key=lambda each: -each.cost_ns)
            traces[index] = replace(traces[index], findings=tuple(ranked))
    late = {straggler.row for straggler in stragglers}
    waiting = [gpus[index].row for index in peers if index not in late]
    if stragglers:
        worst = stragglers[0]
        wait, where, (reason, advice) = worst.wait_share, gpus[worst.row].label, _WHY[worst.why]
        problem = f"The others wait for {where}: {reason}."
    elif len(peers) > 1 and (wait := min(row.waited_share or 0 for row in waiting)) >= MIN_WAIT_SHARE:
        arrival = max((each for index in peers for each in gpus[index].latest), key=lambda each: each.late_ns)
        where, advice = arrival.gpu, _TURNS
        problem = f"The GPUs take turns at being late. At worst {arrival.gpu} was {lateness(arrival)}."
        wait /= 2  # evened out, each does the mean of the work, which lies about halfway to the most
    else:
        return
    # The whole job gains what the waiting GPUs gain, each of which is played again with shorter collectives.
    gains = [
        _gain(traces[index], device, wait) for peer in peers if peer not in late for index, device in gpus[peer].cycles
    ]
    gain = float(np.median(gains))
    if gain < MIN_SAVING_SHARE:
        return
    condition = (
        f"With {count(len(late), 'late GPU')} on time" if len(late) > 1 else "On time," if late else "Evened out,"
    )
    for peer in peers:
        row = gpus[peer].row
        waited = wait if row.waited_share is None else row.waited_share
        misread = peer not in late and waited >= MOSTLY_WAITING * row.shares["exposed_comm"]
        for index, device in gpus[peer].cycles:
            fix = _fix(traces[index], device, gain, where, advice)
            model = _model(traces[index], device)
            outcome = saving_sentence(fix, condition, device.span_ns, model.basis if model else "traced")
            fix = replace(fix, message=f"{problem} {outcome}")
            traces[index] = _with_fix(traces[index], device, fix, drop_overlap=misread)


def _model(trace: TraceReport, device: DeviceReport) -> StepModel | None:
    """The model of this GPU's step. None in a report that an earlier release saved."""
    return next((model for model in trace.models if model.device == device.id), None)


def _gain(trace: TraceReport, device: DeviceReport, wait: float) -> float:
    """The share of the step that goes with this share of the span taken out of the collectives."""
    model = _model(trace, device)
    # With no model, what the trace shows of the collectives running alone stands in for one.
    times = model.step_with_shorter_collectives_ns if model else ()
    times = times or (device.span_ns, device.span_ns - device.exposed_comm_ns)
    shorter = wait * device.span_ns / max(device.comm_ns, 1)
    return 1 - float(np.interp(shorter, np.linspace(0, 1, len(times)), times)) / max(times[0], 1)


def _fix(trace: TraceReport, device: DeviceReport, gain: float, where: str, advice: str) -> Fix:
    model = _model(trace, device)
    before = model.step_ns if model and model.steps else device.step_ns
    after = before and round(before * (1 - gain))
    # The late GPU may keep some of its wait's worth of other slowness.
    spread = (round(after * (1 - MIN_SAVING_SHARE)), (before + after) // 2) if before and after else None
    saving, example = round(gain * device.span_ns), _example(device)
    return Fix(
        "straggler",
        device.id,
        where,
        "",
        advice,
        saving,
        after,
        before,
        True,
        *example,
        REMEDY,
        step_after_range_ns=spread,
    )


def _with_fix(trace: TraceReport, device: DeviceReport, fix: Fix, *, drop_overlap: bool) -> TraceReport:
    others = [
        each for each in trace.fixes if not (drop_overlap and (each.cause, each.device) == ("exposed_comm", device.id))
    ]
    place = sum(rank(each, device) <= rank(fix, device) for each in others)
    plan = trace.plan
    if drop_overlap:
        plan = tuple(itertools.takewhile(lambda step: step.remedy not in _FOR_COLLECTIVES, plan))
    # One GPU's plan takes its wait for the others as given, so it cannot go on from this fix.
    if not place and fix.step_after_ns and fix.step_after_range_ns:
        plan = (PlanStep(REMEDY, fix.step_after_ns, fix.step_after_range_ns, False, fix.advice, None),)
    return replace(trace, fixes=(*others[:place], fix, *others[place:]), plan=plan, why_no_fix=None)


def _example(device: DeviceReport) -> tuple[int, int]:
    """The time by which it missed the collective that it was latest to; failing that, its whole span."""
    if device.collectives and device.collectives.latest:
        worst = device.collectives.latest[0]
        return max(worst.start_ns - worst.late_ns, device.start_ns), worst.start_ns
    return device.start_ns, device.end_ns
