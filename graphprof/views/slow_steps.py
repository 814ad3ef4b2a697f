"""Slow steps in words."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from graphprof.common.units import duration
from graphprof.results.report import TraceReport
from graphprof.results.slow_steps import SLOW_CAUSES, SlowStep

NAMED_STEPS = 4
NAMED_CAUSES = 2  # as many as fit one screen beside the rest of a report

_PREPOSITIONS = ("in ", "at ", "between ", "after ", "before ")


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
    numbers = [f"{each.step}" for each in group]
    if len(numbers) > NAMED_STEPS:
        numbers[NAMED_STEPS - 1 :] = [f"{len(numbers) - NAMED_STEPS + 1:,} more"]
    listed = " and ".join(filter(None, [", ".join(numbers[:-1]), numbers[-1]]))
    ns, usual_ns = (statistics.median(getattr(each, key) for each in group) for key in ("ns", "usual_ns"))
    return f"Step{'s' * (len(group) > 1)} {listed} took {times(ns, usual_ns)}, {why(group[0])}."


def times(ns: float, usual_ns: float) -> str:
    ratio = ns / max(usual_ns, 1)
    factor = f"{ratio:,.0f}" if ratio >= 5 else f"{ratio:.1f}" if ratio >= 1.5 else f"{ratio:.2f}"
    return f"{factor}x as long as usual ({duration(ns)} against {duration(usual_ns)})"


def why(step: SlowStep) -> str:
    cause = SLOW_CAUSES.get(step.cause, step.cause)
    if not step.where:
        return cause
    return f"{cause} {step.where}" if step.where.startswith(_PREPOSITIONS) else f"{cause}: {step.where}"
