"""The words for a fix's saving, a plan and a what-if, which every view shares."""

from graphprof.common.units import duration, percent, span_of
from graphprof.results.advice import BASES, Fix, WhatIf
from graphprof.results.report import TraceReport

CHANGES_RESULTS = "changes results"


def saving(fix: Fix) -> str:
    """`2.9 ms a step`, or for a cost that lies outside the usual step, `27 ms in all`."""
    return f"{duration(fix.step_saving_ns)} a step" if fix.step_saving_ns else f"{duration(fix.saving_ns)} in all"


def has_plan(trace: TraceReport) -> bool:
    """A plan of the first fix alone says nothing more."""
    return bool(trace.plan) and [step.remedy for step in trace.plan] != [fix.remedy for fix in trace.fixes[:1]]


def start(trace: TraceReport) -> str:
    """`the step of 46.3 ms with no profiler`"""
    model = trace.models[0]
    gpu = f"GPU {model.device}'s" if len(trace.models) > 1 else "the"
    return f"{gpu} {'step' if model.steps else 'stretch'} of {duration(model.step_ns)} {BASES[model.basis]}"


def answer(trace: TraceReport, what_if: WhatIf) -> str:
    """One or more sentences."""
    reasons = "".join(f" {name} does not apply: {why}." for name, why in what_if.not_applied.items())
    applied = [name for name in what_if.remedies if name not in what_if.not_applied]
    if not applied or what_if.step_ns is None or what_if.step_range_ns is None:
        return reasons.strip()
    change = what_if.step_ns / max(trace.models[0].step_ns, 1) - 1
    return (
        f"With {', '.join(applied)}, {start(trace)} becomes {duration(what_if.step_ns)} "
        f"({span_of(*what_if.step_range_ns)}), {percent(abs(change))} {'longer' if change > 0 else 'shorter'}.{reasons}"
    )
