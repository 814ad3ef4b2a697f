"""What is left of a profile's plan once the best set is on."""

from collections.abc import Callable, Collection, Sequence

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
    offered: list[PlanStep | Fix] = [*trace.plan, *trace.fixes]
    steps = {each.remedy: each for each in offered if each.remedy and each.remedy not in settled}
    places = {fix.remedy: fix.where for fix in trace.fixes}
    edits: list[Edit] = []
    now = predict([",".join(kept)])[0] if kept else trace.models[0].step_ns
    while steps:
        done = [*kept, *(edit.remedy for edit in edits)]
        times = predict([",".join([*done, name]) for name in steps])
        ns, name = min((ns or 0, name) for ns, name in zip(times, steps, strict=True))
        if not now or not ns or ns > (1 - MIN_GAIN) * now:
            break
        # The model's share is taken, and not its time, since the trials have measured where it starts from.
        step, left_ns = steps.pop(name), round(after_ns * ns / now)
        edits.append(
            Edit(name, left_ns, after_ns - left_ns, step.changes_results, places.get(name), step.advice, step.code)
        )
        after_ns, now = left_ns, ns
    return tuple(edits)
