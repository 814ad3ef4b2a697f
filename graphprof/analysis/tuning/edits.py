"""What is left of a profile's plan once the best set is on."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from graphprof.analysis.remedies.base import HostRemedy
from graphprof.analysis.remedies.no_sync import READ
from graphprof.analysis.remedies.registry import REMEDIES
from graphprof.analysis.tuning.search import MIN_GAIN
from graphprof.results.advice import Fix, PlanStep
from graphprof.results.report import TraceReport
from graphprof.results.tuning import Edit


def edits_left(
    trace: TraceReport,
    predict: Callable[[Sequence[str]], list[int | None]],
    kept: Sequence[str],
    settled: Collection[str],
    after_ns: int,
) -> tuple[Edit, ...]:
    """`predict` answers what-ifs on the trace. `settled` has the remedies that the trials have decided."""
    if "cuda_graph" in kept:  # it holds the whole step, where the plan's graph leaves the host's first and last work in
        settled = {*settled, *(remedy.name for remedy in REMEDIES if issubclass(remedy, HostRemedy))}
    offered: list[PlanStep | Fix] = [*trace.plan, *trace.fixes]
    steps = {each.remedy: each for each in offered if each.remedy and each.remedy not in settled}
    places = {fix.remedy: fix.where for fix in trace.fixes}
    if "no_sync" in kept and "no_sync" in steps:
        # Only the checks of arguments are off. A graph's prediction has those out too, and leaves the last read in.
        kept = [name for name in kept if name != "no_sync" or "cuda_graph" not in kept]
        steps["no_sync"], places["no_sync"] = replace(steps["no_sync"], advice=READ[0], code=READ[1]), ""
    edits: list[Edit] = []
    least_ns = MIN_GAIN * after_ns
    now = predict([",".join(kept)])[0] if kept else trace.models[0].step_ns
    while steps:
        done = [*kept, *(edit.remedy for edit in edits)]
        times = predict([",".join([*done, name]) for name in steps])
        ns, name = min((ns or 0, name) for ns, name in zip(times, steps, strict=True))
        if not now or not ns or after_ns * (1 - ns / now) < least_ns:
            break
        # The model's share is taken, and not its time, since the trials have measured where it starts from.
        step, left_ns = steps.pop(name), round(after_ns * ns / now)
        edits.append(
            Edit(
                name,
                left_ns,
                after_ns - left_ns,
                step.changes_results,
                places.get(name) or None,
                step.advice,
                step.code,
            )
        )
        after_ns, now = left_ns, ns
    return tuple(edits)
