"""One file's part of a report. This is the job that workers run."""

import gc
import os
from dataclasses import dataclass, replace

from graphprof.analysis.diagnose import diagnose, evidence_of
from graphprof.analysis.selected_time import selected_time
from graphprof.analysis.summarise import summarise
from graphprof.api.inputs import watched
from graphprof.api.inputs.latest_run import Recording, recording_of
from graphprof.api.inputs.saved import read_report
from graphprof.common import watch_log
from graphprof.common.bundle import bundle
from graphprof.common.errors import InputError
from graphprof.results.evidence import Evidence
from graphprof.results.report import Failure, Report, TraceReport
from graphprof.results.selection import Selection
from graphprof.results.watch import WatchReport
from graphprof.trace.files.content import Content, content_of
from graphprof.trace.files.source import Progress, opened, unpacked_name
from graphprof.trace.model import Notice
from graphprof.trace.read import read_source

LOG_NOT_APPLIED = "log_not_applied"
LARGE_EVENTS = 100_000  # reading these takes far longer than a collection


@dataclass(frozen=True)
class Request:
    """What the user asked of every file."""

    logs: tuple[str, ...] = ()
    selection: Selection | None = None
    what_if: tuple[tuple[str, ...], ...] = ()  # sets of remedies


@bundle
class FileOutcome:
    traces: tuple[TraceReport, ...] = ()
    errors: tuple[Failure, ...] = ()
    evidence: Evidence | None = None
    recording: Recording | None = None
    left_out: tuple[str, ...] = ()  # as a saved report lists them
    log: watch_log.WatchLog | None = None
    watch: WatchReport | None = None  # of a saved report


def examine(path: str, request: Request, progress: Progress | None = None, *, second_core: bool = False) -> FileOutcome:
    """Never raises for bad input: that goes into `errors`."""
    try:
        with opened(path, progress) as source:  # once, since it may be a pipe
            if (content := content_of(source)) == Content.SAVED_REPORT:
                return _reopened(path, read_report(source), request)
            if content == Content.WATCH_LOG or unpacked_name(path).endswith(watch_log.SUFFIX):
                return FileOutcome(log=watched.read_log(source))
            trace = read_source(path, source, progress=progress, second_core=second_core)
    except InputError as error:
        return FileOutcome(errors=(failure(error),))
    errors: list[InputError] = []
    if request.logs:  # one that cannot be used is an error, but the trace is still reported
        from graphprof.trace.clock_log import attach_logs

        trace, errors = attach_logs(trace, request.logs)
    diagnosis = diagnose(trace)
    try:
        window = selected_time(diagnosis, request.selection) if request.selection else None
    except InputError as error:
        return FileOutcome(errors=tuple(map(failure, [error, *errors])), recording=recording_of(diagnosis))
    summary = summarise(diagnosis, window, request.what_if)
    used = {clock.source for clock in trace.clocks.values()}
    summary = replace(summary, window=request.selection, clock_logs=tuple(log for log in request.logs if log in used))
    if request.selection:
        summary = replace(summary, notes=(f"Every figure is for {request.selection} only.", *summary.notes))
    evidence = replace(evidence_of(diagnosis), window=window)
    if trace.memory:
        from graphprof.analysis.memory.report import with_memory

        summary, charts = with_memory(summary, diagnosis, trace.memory)
        evidence = replace(evidence, memory=charts)
    return FileOutcome((summary,), tuple(map(failure, errors)), evidence, recording_of(diagnosis))


def _reopened(path: str, report: Report, request: Request) -> FileOutcome:
    """A saved report has no events to take a window of, or to lay a clock log over."""
    for trace in report.traces if request.selection else ():
        if trace.window != request.selection:
            raise InputError(
                path,
                f"is a saved report of {trace.window or 'the whole trace'}, and holds no events to take another window "
                "of. Save it again from its trace, with the same window",
            )
    if request.what_if and any(
        tuple(each.remedies for each in trace.what_if) != request.what_if for trace in report.traces
    ):
        raise InputError(path, "is a saved report, and holds no events to play the step from. Give --what-if its trace")
    traces, errors = report.traces, list(report.errors)
    if request.logs:
        from graphprof.trace.clock_log.log import read_log

        for log in request.logs:
            try:
                read_log(log)
            except InputError as error:
                errors.append(failure(error))
        message = (
            "The figures of a saved report stay as they were saved, so the clock log serves only its timeline. "
            "To apply the log, give it with the trace itself."
        )
        traces = tuple(replace(each, warnings=(*each.warnings, Notice(LOG_NOT_APPLIED, message))) for each in traces)
    return FileOutcome(traces, tuple(errors), left_out=report.left_out, watch=report.watch)


def examine_elsewhere(path: str, request: Request, folder: str) -> FileOutcome:
    """For a worker, whose working directory is not the caller's `folder`. The result keeps the caller's names."""
    names = {os.path.join(folder, given): given for given in (path, *request.logs)}
    logs = tuple(os.path.join(folder, log) for log in request.logs)

    def name(full: str) -> str:
        return names.get(full, full)

    outcome = examine(os.path.join(folder, path), replace(request, logs=logs))
    large = is_large(outcome.evidence)
    outcome = replace(outcome, evidence=None)
    if large:
        gc.collect()
    return replace(
        outcome,
        traces=tuple(
            replace(trace, path=name(trace.path), clock_logs=tuple(map(name, trace.clock_logs)))
            for trace in outcome.traces
        ),
        errors=tuple(replace(error, path=name(error.path)) for error in outcome.errors),
    )


def is_large(evidence: Evidence | None) -> bool:
    """Whether to collect garbage after dropping it. An analysis holds its trace in reference cycles, and Python's own
    collector counts objects, not bytes, so it could keep several traces in memory.
    """
    return evidence is not None and len(evidence.trace.work) + len(evidence.trace.host) > LARGE_EVENTS


def failure(error: InputError) -> Failure:
    return Failure(error.path, error.cause)
