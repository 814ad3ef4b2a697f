"""graphprof.diff: did a change help, at equal clock?"""

import functools
import gc
import os
from dataclasses import replace
from typing import Any

from graphprof.analysis.diff.cpu import cpu_run_of, judge_cpu
from graphprof.analysis.diff.judge import judge
from graphprof.analysis.diff.sides import Run, runs_of
from graphprof.analysis.memory.change import memory_change, without_times
from graphprof.api.analyze import Logs, request_of
from graphprof.api.inputs import sources
from graphprof.api.inputs.examine import LOG_NOT_APPLIED, Request, is_large
from graphprof.api.inputs.gather import gather
from graphprof.api.inputs.latest_run import left_out_message
from graphprof.api.inputs.selection import BetweenArgument, StepsArgument
from graphprof.api.inputs.timelines import read_again
from graphprof.common.errors import GraphprofError, InputError
from graphprof.results.diff import Diff, DiffSide
from graphprof.results.report import Failure, Report
from graphprof.trace.files.source import Progress
from graphprof.trace.model import Notice


def diff(
    before: Any,
    after: Any,
    telemetry: Logs = None,
    *,
    steps: StepsArgument = None,
    between: BetweenArgument = None,
    within: str | None = None,
) -> Diff:
    """Say whether `after` is slower or faster than `before`, apart from what the GPU's clock did.

    Each is whatever `analyze` takes, such as a trace, a folder of ranks or a saved report; or a Report.
    `telemetry` holds the clock logs of both runs. `steps`, `between` and `within` choose the same window of each.
    Raises InputError if a side has nothing to compare, or a clock log fits neither.
    """
    request = request_of(telemetry, steps, between, within)
    result, _ = compare_runs(before, after, request)
    for error in result.errors:
        if error.path in request.logs:
            raise InputError(error.path, error.message)
    return result


def compare_runs(
    before: Any, after: Any, request: Request, progress: Progress | None = None, *, will_draw: bool = False
) -> tuple[Diff, list[str]]:
    """The Diff, and the files that went into it. `will_draw` keeps both traces, so that a page reads neither again."""
    reports = []
    for source in (before, after):
        reports.append(_report(source, request, progress, will_draw))
        if not cpu_run_of(reports[-1]) and not any(trace.memory for trace in reports[-1].traces):
            _runs(reports[-1])  # which refuses a bad first side before the second is read
    traces = [trace for report in reports for trace in report.traces]
    used = {log for trace in traces for log in trace.clock_logs}
    on_cpu = all(cpu_run_of(report) and not runs_of(report) for report in reports)
    memory = memory_change(*reports)
    if on_cpu:
        result = judge_cpu(*map(cpu_run_of, reports))
    else:
        result = without_times(*reports) if memory and not all(map(runs_of, reports)) else judge(*map(_runs, reports))
    if memory:
        result = replace(result, memory=memory, headline=f"{result.headline} {memory.message}")
    # Each side is given the other's logs too, and rightly has no use for them.
    errors: dict[Failure, None] = {each: None for report in reports for each in report.errors if each.path not in used}
    unapplied = sum(notice.code == LOG_NOT_APPLIED for notice in result.warnings)
    warnings = tuple(
        notice for notice in result.warnings if notice.code != LOG_NOT_APPLIED or unapplied == len(reports)
    )
    sides = zip(("Before", "After"), reports, strict=True)
    reused = [
        Notice("several_runs", f"{side}: {left_out_message(each.left_out)}") for side, each in sides if each.left_out
    ]
    inputs = [each.path for each in traces + list(errors)] + [path for each in reports for path in each.left_out]
    drawn = tuple(_of_side(report, side, request) for report, side in zip(reports, result.sides, strict=True))
    return replace(result, errors=tuple(errors), warnings=(*reused, *warnings), _reports=drawn), inputs


def _of_side(report: Report, side: DiffSide, request: Request) -> Report:
    """The report with only the trace that speaks for the side."""
    index = [trace.path for trace in report.traces].index(side.path)
    return Report(
        traces=(report.traces[index],),
        _evidence={0: report._evidence[index]} if index in report._evidence else {},
        _read_again=report._read_again or functools.partial(read_again, logs=request.logs),
    )


def _report(source: Any, request: Request, progress: Progress | None, will_draw: bool) -> Report:
    if isinstance(source, Report):
        if request.selection and any(trace.window != request.selection for trace in source.traces):
            raise GraphprofError("a Report holds no events to take a window of; give the window to analyze()")
        return source
    with sources.as_files(source) as given:
        report = gather(given, request, progress=progress)
    if will_draw:
        return report
    # Only one large trace is in memory at a time. A later page reads it again, where its file is still there.
    large = {i for i, each in report._evidence.items() if is_large(each) and os.path.isfile(report.traces[i].path)}
    report = replace(report, _evidence={i: each for i, each in report._evidence.items() if i not in large})
    if large:
        gc.collect()
    return report


def _runs(report: Report) -> list[Run]:
    if runs := runs_of(report):
        return runs
    if report.traces:
        raise InputError(report.traces[0].path, "holds no GPU work, so there is nothing to compare")
    if report.watch:
        raise InputError(report.watch.processes[0].path, "is the log of a watch, with no trace to compare")
    if report.errors:
        raise InputError(report.errors[0].path, report.errors[0].message)
    raise GraphprofError("there is no trace to compare")
