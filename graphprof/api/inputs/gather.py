"""Many files into one Report, in this process or on workers."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphprof.analysis.ranks import overview
from graphprof.analysis.watch import summarise_watch
from graphprof.api.inputs import sources, watched, workers
from graphprof.api.inputs.examine import FileOutcome, Request, examine, examine_elsewhere, failure
from graphprof.api.inputs.latest_run import left_out_message, of_earlier_runs
from graphprof.common.errors import InputError
from graphprof.common.text import first_line
from graphprof.common.watch_log import WatchLog
from graphprof.common.worker_process import can_start_workers
from graphprof.results.report import Failure, Report, TraceReport
from graphprof.trace.files.source import Progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Starting workers takes about as long as reading this much.
IN_PROCESS_BYTES = 4 << 20
IN_PROCESS_FILES = 32
DRAWN_TRACES = 8  # whose columns are kept for the timeline


def gather(
    given: Sequence[Any], request: Request, *, executor: "Executor | None" = None, progress: Progress | None = None
) -> Report:
    """Every failure is in the Report."""
    files, errors = _files(given)
    outcomes = dict(zip(files, _run(list(files), request, executor, progress), strict=True))
    logs = {path: outcome.log for path, outcome in outcomes.items() if outcome.log}
    # A log that is named alone brings its traces.
    named = watched.traces_of({path: log for path, log in logs.items() if files[path] is None})
    given_already = set(map(os.path.realpath, files)) if named else set()
    more = [path for path in named if os.path.isfile(path) and os.path.realpath(path) not in given_already]
    outcomes.update(zip(more, _run(more, request, executor, progress), strict=True))
    earlier = _of_earlier_runs(files, outcomes, logs)
    logs = {path: log for path, log in logs.items() if path not in earlier}
    watch = summarise_watch(logs) if logs else next((each.watch for each in outcomes.values() if each.watch), None)
    traces: list[TraceReport] = []
    evidence, left_out = {}, list(earlier)
    for outcome in (outcome for path, outcome in outcomes.items() if path not in earlier):
        if outcome.evidence:
            evidence[len(traces)] = outcome.evidence
        traces += outcome.traces
        errors += outcome.errors
        left_out += outcome.left_out
    if logs and not traces and (request.selection or request.what_if):
        errors.append(
            Failure(next(iter(logs)), "is a watch's log with no trace, so a window or a what-if has no effect")
        )
    if earlier:
        note = left_out_message(list(earlier))
        traces = [replace(trace, notes=(note, *trace.notes)) for trace in traces]
    summarised, ranks = overview.summarise(traces)
    errors = list(dict.fromkeys(errors))
    return Report(
        errors=tuple(errors), traces=summarised, ranks=ranks, left_out=tuple(left_out), watch=watch, _evidence=evidence
    )


def _files(given: Sequence[Any]) -> tuple[dict[str, int | None], list[Failure]]:
    """Each file, with the place in `given` of the folder that it was found in."""
    files: dict[str, tuple[str, int | None]] = {}
    errors = []
    for place, source in enumerate(given):
        try:
            is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))
            for path in sources.expand(source):  # named twice, a rank would count twice
                files.setdefault(os.path.realpath(path), (path, place if is_folder else None))
        except InputError as error:
            errors.append(failure(error))
    return dict(files.values()), errors


def _of_earlier_runs(
    files: Mapping[str, int | None], outcomes: Mapping[str, FileOutcome], logs: Mapping[str, WatchLog]
) -> dict[str, None]:
    """The files of earlier runs, in order. A file that the user named is always kept."""
    folders: dict[int, list[str]] = defaultdict(list)
    for path, folder in files.items():
        if folder is not None:
            folders[folder].append(path)
    earlier: list[str] = []
    for paths in folders.values():
        own_logs = {path: logs[path] for path in paths if path in logs}
        triggered = set(watched.traces_of(own_logs))  # these go with their log
        others = {path: each for path in paths if path not in triggered and (each := outcomes[path].recording)}
        old = of_earlier_runs(others)
        if own_logs:
            job = watched.latest_job(own_logs, others.values())
            began_ns = min((log.start_ns for log in job.values()), default=0)
            old |= {*own_logs, *triggered.intersection(paths)} - {*job, *watched.traces_of(job)}
            old |= {path for path, each in others.items() if each.end_ns < began_ns}
        earlier += sorted(old)
    return dict.fromkeys(earlier)


def _run(
    paths: list[str], request: Request, executor: "Executor | None", progress: Progress | None
) -> list[FileOutcome]:
    if executor is None and len(paths) == 1:
        return [examine(paths[0], request, progress, second_core=True)]
    results: Generator[tuple[int, FileOutcome | Exception], None, None]
    job = functools.partial(examine_elsewhere, request=request, folder=os.getcwd())
    if executor is not None:
        results = workers.on_executor(executor, job, paths)
    elif _pays_for_workers(paths) and can_start_workers():
        results = workers.on_local_pool(job, paths)
    else:
        keep = len(paths) <= DRAWN_TRACES
        results = ((index, examine(path, request) if keep else job(path)) for index, path in enumerate(paths))
    outcomes = {}
    with contextlib.closing(results):  # on Ctrl-C, this stops the workers
        for index, result in results:
            if isinstance(result, BaseException):
                cause = f"its worker failed: {type(result).__name__}: {first_line(result)}"
                result = FileOutcome(errors=(Failure(paths[index], cause),))
            outcomes[index] = result
            if progress:
                progress(len(outcomes), len(paths))
    return [outcomes[index] for index in range(len(paths))]


def _pays_for_workers(paths: list[str]) -> bool:
    files = list(filter(os.path.isfile, paths))
    if len(files) < sum(map(os.path.exists, paths)):  # a pipe, which only this process has open
        return False
    return len(files) > IN_PROCESS_FILES or sum(map(os.path.getsize, files)) > IN_PROCESS_BYTES
