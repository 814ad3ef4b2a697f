"""A watched job in words."""

from collections.abc import Iterator
from pathlib import PurePath

from graphprof.common.units import count, duration, percent
from graphprof.results.report import Report, TraceReport
from graphprof.results.watch import WatchedSlowStep, WatchedTrace, WatchReport
from graphprof.views import slow_steps

NOTABLE_THROTTLING = 0.1  # of the steps


def headline(watch: WatchReport) -> str:
    job = count(watch.steps, "step") + (f" of {duration(watch.step_ns)}" if watch.step_ns else "")
    job += f" in {count(len(watch.processes), 'process', 'processes')}" if len(watch.processes) > 1 else ""
    if not watch.steps:
        return f"Watched {job}: none has ended. Call the watch's step() at the end of each."
    if watch.step_ns is None:
        return f"Watched {job}, too few to know the usual one."
    lasting = sum(each.lasting for each in watch.slow_steps)
    alone = len(watch.slow_steps) - lasting + watch.unlisted
    found = [count(alone, "slow step")] * bool(alone) + [count(lasting, "lasting slowdown")] * bool(lasting)
    return f"Watched {job}: {' and '.join(found) or 'none was slow'}."


def sentences(watch: WatchReport) -> Iterator[str]:
    """What the watch saw, the gravest first."""
    for process in watch.processes:
        if overdue := process.overdue:
            whose = f" of rank {process.rank}" if process.rank is not None else ""
            yield (
                f"Step {overdue.step}{whose} had run for {duration(overdue.ns)} when the log was last written"
                f"{overdue.where and f', and was at {overdue.where}'}."
            )
    yield from (_lasting(each) for each in watch.slow_steps if each.lasting)
    alone = [each for each in watch.slow_steps if not each.lasting]
    for rank in dict.fromkeys(each.rank for each in alone):
        for sentence in slow_steps.sentences([each for each in alone if each.rank == rank]):
            yield sentence if rank is None else f"Rank {rank}: {sentence}"
    held = [point for point in watch.series if point.throttled and point.mhz]
    steps = sum(point.steps for point in held)
    if held and steps >= NOTABLE_THROTTLING * sum(point.steps for point in watch.series):
        mhz = sum((point.mhz or 0) * point.steps for point in held) / steps
        full = f" of {watch.max_mhz:,.0f}" if watch.max_mhz else ""
        share = percent(steps / sum(point.steps for point in watch.series))
        yield f"A limit held the clock at about {mhz:,.0f}{full} MHz for {share} of the steps."
    if not all(process.ended for process in watch.processes):
        yield "The job is still running, or was killed."


def _lasting(slow: WatchedSlowStep) -> str:
    span = f"From step {slow.step} on, steps" if slow.until is None else f"Steps {slow.step} to {slow.until - 1}"
    rank = f"Rank {slow.rank}: " if slow.rank is not None else ""
    return f"{rank}{span} took {slow_steps.times(slow.ns, slow.usual_ns)}, {slow_steps.why(slow)}."


def traces(report: Report) -> Iterator[tuple[int, str]]:
    """Each trace's index in the report, and that trace set against the usual step."""
    indexes = {PurePath(trace.path).name: index for index, trace in enumerate(report.traces)}
    for each in report.watch.traces if report.watch else ():
        if report.watch and (index := indexes.get(PurePath(each.path).name)) is not None:
            yield index, _against_usual(each, report.traces[index], report.watch)


def _against_usual(watched: WatchedTrace, trace: TraceReport, watch: WatchReport) -> str:
    text = f"The trace of steps {watched.step} to {watched.step + watched.steps - 1}"
    owner, usual_ns = trace.main_worker, watch.step_ns
    if owner is None or not owner.steps or not usual_ns:
        return f"{text}: {trace.headline}"
    lengths = [step.end_ns - step.start_ns for step in owner.steps]
    text += (
        f" has steps of {duration(min(lengths))} to {duration(max(lengths))} under the profiler, against the usual "
        f"{duration(usual_ns)} without it."
    )
    slowdown = next((each for each in watch.slow_steps if each.lasting and each.trace == watched.path), None)
    if slowdown and sum(lengths) < len(lengths) * slowdown.ns:
        text += " The slowdown had let up: while a profiler starts, a loader can catch up and a GPU can cool."
    if owner.slow_steps:
        slowest = max(owner.slow_steps, key=lambda each: each.ns)
        return f"{text} Its slow step spent the extra time {slow_steps.why(slowest)}."
    return f"{text} {trace.headline}"
