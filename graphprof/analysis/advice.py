"""Turns the planner's figures into a report's fixes, plan and what-ifs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from graphprof.analysis.model.step import Step
from graphprof.analysis.plan import Planner
from graphprof.analysis.remedies.base import Remedy, Words
from graphprof.analysis.totals import Totals
from graphprof.common.units import duration, percent, span_of
from graphprof.results.advice import BASES, MIN_STEP_GAIN, Fix, PlanStep, StepModel, WhatIf
from graphprof.results.busy import IN_REPLAY
from graphprof.results.origins import NO_OP
from graphprof.results.report import DeviceReport
from graphprof.results.result import FrozenMap

# Two runs of one program differ by a per cent or two, and one sync a step behind long kernels costs three. A smaller
# saving than this share of the time is not worth a change to the code.
MIN_SAVING_SHARE = 0.04
# A cost that came once or twice is listed only from this share. Every trace has a slower first step and a hiccup.
MIN_ONE_OFF_SHARE = 0.1
MIN_RECURRENCES = 3  # in this many steps, a cost is a habit
# A small edit comes before one that changes the whole step, if it gains this share as much.
ENOUGH_FOR_SMALLER = 0.8
# A remedy that another cannot do without comes first if it gives this share of the other's gain.
ENOUGH_FOR_NEEDED = 0.5
# Kernels are judged by their ops and shapes, so a GPU with more of its kernel time unnamed is not called healthy.
MOST_UNNAMED_SHARE = 0.5
MOSTLY = 0.5  # a part that is over this share of a saving, or of the trace, speaks for the whole
HIT_SHARE = 0.25  # of what the worst step loses. A step that loses less has only noise, and is no recurrence
COLLECTIVE_SHARES = 0, 0.25, 0.5, 0.75, 1


class Adviser:
    """Works out the fixes and the plan for one GPU."""

    def __init__(self, totals: Totals) -> None:
        self._totals, self._step = totals, Step(totals)
        self._planner = Planner(self._step)
        self._words: dict[str, Words] = {}

    @property
    def device(self) -> int:
        return self._totals.report.id

    @cached_property
    def fixes(self) -> list[Fix]:
        """The GPU's fixes, the best first."""
        fixes = sorted(
            filter(None, map(self._fix, self._planner.remedies.values())),
            key=lambda fix: rank(fix, self._totals.report),
        )
        remedies = self._planner.remedies
        for broad in [fix for fix in fixes if remedies[fix.title].is_broad]:
            for fix in [fix for fix in fixes[fixes.index(broad) :] if not remedies[fix.title].is_broad]:
                enough = ENOUGH_FOR_NEEDED if fix.title in remedies[broad.title].needs else ENOUGH_FOR_SMALLER
                if fix.saving_ns - fix.one_off_ns >= enough * broad.saving_ns:
                    fixes.remove(fix)
                    fixes.insert(fixes.index(broad), fix)
        return fixes

    def plan(self) -> tuple[PlanStep, ...]:
        planner = self._planner
        names = planner.plan(self.fixes[0].title if self.fixes else None)
        if planner.time(names) > self._step.ns - MIN_SAVING_SHARE * self._working_ns:
            return ()
        steps = []
        for count, name in enumerate(names, 1):
            remedy, so_far = planner.remedies[name], names[:count]
            words = self._words_of(remedy)
            steps.append(
                PlanStep(
                    name,
                    planner.time(so_far),
                    planner.time_range(so_far),
                    remedy.changes_results,
                    words.advice,
                    words.code,
                )
            )
        return tuple(steps)

    def what_if(self, names: tuple[str, ...]) -> WhatIf:
        planner = self._planner
        not_applied = FrozenMap({name: planner.why_not[name] for name in names if name in planner.why_not})
        return WhatIf(names, planner.time(names), planner.time_range(names), not_applied)

    def model(self) -> StepModel:
        step, collectives = self._step, self._step.nodes.of_class("collective")
        shares = COLLECTIVE_SHARES if collectives.any() else ()
        shorter = (step.graph.changed(collectives, length=step.graph.length * (1 - share)) for share in shares)
        return StepModel(
            self.device, step.steps, step.ns, step.basis, step.replay_error, tuple(map(step.time, shorter))
        )

    def basis_note(self) -> Iterator[str]:
        """Why the predictions do not start from the step that a session timed, where they do not."""
        step = self._step
        if step.measured_ns and step.basis != "measured":
            yield (
                f"Predictions start from {duration(step.ns)} a step, {BASES[step.basis]}. The session timed "
                f"{duration(step.measured_ns)} with no profiler, but the trace does not show where the difference lies."
            )

    def with_forecast(self, report: DeviceReport) -> DeviceReport:
        if "cuda_graph" not in self._planner.remedies or not self._step.steps:
            return report
        forecast_ns = self._planner.time(["warm_up", "cuda_graph"])  # a capture comes after the first-time work
        return replace(report, graphs=replace(report.graphs, forecast_step_ns=forecast_ns))

    @cached_property
    def _working_ns(self) -> float:
        """The step without its rests, which are no lost time."""
        report = self._totals.report
        return self._step.ns * (1 - report.share(report.gap_ns["cooldown"]))

    def _words_of(self, remedy: Remedy) -> Words:
        if remedy.name not in self._words:
            self._words[remedy.name] = remedy.words()
        return self._words[remedy.name]

    def _fix(self, remedy: Remedy) -> Fix | None:
        step, report = self._step, self._totals.report
        after = min(self._planner.time([remedy.name]), step.ns)
        gain = step.ns - after
        elsewhere, hits = self._lost_elsewhere(remedy)
        saving = round(gain * max(step.steps * step.repeats, 1) + elsewhere)
        one_off = saving if remedy.cause == "warmup" else round(elsewhere) * (hits < MIN_RECURRENCES)
        share = gain / max(self._working_ns, 1) + elsewhere / max(report.span_ns - report.gap_ns["cooldown"], 1)
        if share * (1 - one_off / max(saving, 1)) < MIN_SAVING_SHARE and share < MIN_ONE_OFF_SHARE:
            return None
        is_mostly_elsewhere = elsewhere > MOSTLY * saving
        if is_mostly_elsewhere and gain < MIN_SAVING_SHARE * step.ns:  # the step's own gain would mislead
            after = step.ns
        words = self._words_of(remedy)
        low, high = self._planner.time_range([remedy.name])
        fix = Fix(
            cause=remedy.cause,
            device=report.id,
            where=words.where,
            message="",
            advice=words.advice,
            saving_ns=min(saving, report.span_ns),
            step_after_ns=after if step.steps else None,
            step_before_ns=step.ns if step.steps else None,
            estimate=remedy.is_estimate,
            start_ns=words.example[0],
            end_ns=words.example[1],
            remedy=remedy.name,
            changes_results=remedy.changes_results,
            code=words.code,
            step_after_range_ns=(min(low, after), max(high, after)) if step.steps else None,
            place=words.place,
            one_off_ns=one_off,
        )
        whole_ns = report.span_ns if step.steps else step.ns
        message = f"{words.problem} {saving_sentence(fix, words.condition, whole_ns, step.basis)}"
        if fix.step_saving_ns and is_mostly_elsewhere:
            message += f" Most of the {duration(saving)} saved in all lies outside the usual steps."
        if setter := self._planner.new_pace_setter(remedy.name):
            message += f" Then {setter} set the pace."
        return replace(fix, message=message)

    def _lost_elsewhere(self, remedy: Remedy) -> tuple[float, int]:
        """What the window loses beyond the modelled steps' rate, and in how many steps it is lost."""
        step, window, steps = self._step, self._totals.window, self._totals.diagnosis.steps
        lost = remedy.lost(
            np.r_[window.start, step.stretch.start, steps.start], np.r_[window.end, step.stretch.end, steps.end]
        )
        whole, modelled, by_step = lost[0], lost[1], lost[2:]
        hits = int(np.count_nonzero(by_step > HIT_SHARE * by_step.max(initial=0)))
        return max(whole - modelled * step.repeats, 0), hits


def rank(fix: Fix, device: DeviceReport) -> tuple[int, int]:
    """A cost that recurs comes before a one-off, unless that is most of the trace."""
    counted = fix.saving_ns if fix.one_off_ns > MOSTLY * device.span_ns else fix.saving_ns - fix.one_off_ns
    return -counted, -fix.saving_ns


def saving_sentence(fix: Fix, condition: str, whole_ns: int, basis: str) -> str:
    """`whole_ns` is the time of the stretch that the saving is a part of."""
    before, after, about = fix.step_before_ns, fix.step_after_ns, "an estimated " if fix.estimate else ""
    if before and after is not None and fix.step_saving_ns and fix.step_after_range_ns:
        change = f"from {duration(before)} to {about}{duration(after)} ({span_of(*fix.step_after_range_ns)})"
        return f"{condition} the step falls {change}, {BASES[basis]}."
    share = min(fix.saving_ns / max(whole_ns, 1), 1)
    text = f"{condition} this stretch takes {about}{duration(fix.saving_ns)} ({percent(share)}) less"
    if not before or after is None:
        return f"{text}, {BASES[basis]}."
    stays = after > (1 - MIN_STEP_GAIN) * before
    return f"{text}, and the usual step stays at {duration(before)} {BASES[basis]}." if stays else f"{text}."


def why_no_fix(devices: Sequence[DeviceReport], has_plan: bool, all_is_well: str = "Nothing to fix") -> str:
    """Only a GPU whose time is accounted for is called healthy."""
    if all(device.is_too_short for device in devices):
        return "No fix to offer: the trace has too little GPU work to judge. Record a few whole steps."
    if has_plan:
        return f"No one remedy would save {percent(MIN_SAVING_SHARE)}, but those of the plan would together."
    unexplained = max(device.share(_unexplained_ns(device)) for device in devices)
    if unexplained >= MIN_SAVING_SHARE:
        return f"No fix to offer: the trace does not show enough about {percent(unexplained)} of the time."
    if (comm := max(device.share(device.exposed_comm_ns) for device in devices)) >= MIN_ONE_OFF_SHARE:
        return f"No fix to offer, though only collectives ran for {percent(comm)} of the time."
    if any(device.clock.throttled for device in devices):
        return f"{all_is_well} in the code that this trace shows, though the GPU was throttled."
    if (host := max(device.share(device.gap_ns["host"]) for device in devices)) >= MIN_SAVING_SHARE:
        return (
            f"No fix to offer: the GPU waited for the host {percent(host)} of the time, but for no one lasting cause."
        )
    if (queued := max(device.share(device.gap_ns["queued"]) for device in devices)) >= MIN_ONE_OFF_SHARE:
        return f"No fix to offer, though {percent(queued)} of the time goes to short gaps between kernels."
    if (unnamed := max(map(_share_with_no_op, devices))) > MOST_UNNAMED_SHARE:
        return (
            f"No fix to offer: {percent(unnamed)} of kernel time has no op, so the trace does not tell whether that "
            "work could be faster."
        )
    return f"{all_is_well}: no change that this trace points to would save {percent(MIN_SAVING_SHARE)} or more."


def _share_with_no_op(device: DeviceReport) -> float:
    return sum(op.share for op in device.ops if op.name in (NO_OP, IN_REPLAY)) if device.ops else 1


def _unexplained_ns(device: DeviceReport) -> int:
    waits = sum(wait.total_ns for wait in device.queued_waits)
    return device.gap_ns["unknown"] + device.gap_ns["graph_hidden"] + waits
