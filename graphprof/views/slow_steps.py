"""Slow steps in words."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence

from graphprof.common.units import duration
from graphprof.results.report import TraceReport
from graphprof.results.slow_steps import SLOW_CAUSES, SlowStep, TracedSlowStep

NAMED_STEPS = 4
NAMED_CAUSES = 2  # as many as fit one screen beside the rest of a report

_SOURCE_LINE = re.compile(r"\S+:\d+ \(")  # a place may also be an op, a module or two clocks


def of_trace(trace: TraceReport, verbose: bool) -> list[str]:
    owner = trace.main_worker
    return sentences(owner.slow_steps if owner else ())[: None if verbose else NAMED_CAUSES]


def sentences(steps: Sequence[SlowStep]) -> list[str]:
    """A sentence for each cause and place, costliest first."""
    groups: dict[tuple[str, str], list[SlowStep]] = defaultdict(list)
    for step in steps:
        groups[step.cause, step.where].append(step)
    ordered = sorted(groups.values(), key=lambda group: sum(each.usual_ns - each.ns for each in group))
    return [_sentence(group) for group in ordered]


def _sentence(group: list[SlowStep]) -> str:
    names = [each.name for each in group if isinstance(each, TracedSlowStep) and each.name]
    noun = ""
    if len(names) < len(group):
        noun, names = f"Step{'s' * (len(group) > 1)} ", [f"{each.step}" for each in group]
    if len(names) > NAMED_STEPS:
        names[NAMED_STEPS - 1 :] = [f"{len(names) - NAMED_STEPS + 1:,} more"]
    listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    ns, usual_ns = (statistics.median(getattr(each, key) for each in group) for key in ("ns", "usual_ns"))
    return f"{noun}{listed} took {times(ns, usual_ns)}, {why(group[0])}."


def times(ns: float, usual_ns: float) -> str:
    ratio = ns / max(usual_ns, 1)
    factor = f"{ratio:,.0f}" if ratio >= 5 else f"{ratio:.1f}" if ratio >= 1.5 else f"{ratio:.2f}"
    return f"{factor}x as long as usual ({duration(ns)} against {duration(usual_ns)})"


def why(step: SlowStep) -> str:
    cause = SLOW_CAUSES.get(step.cause, step.cause)
    if not step.where:
        return cause
    return f"{cause} at {step.where}" if _SOURCE_LINE.match(step.where) else f"{cause}: {step.where}"
