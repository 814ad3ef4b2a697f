"""graphprof.analyze: from files to a Report."""

import functools
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphprof.analysis.remedies.registry import parse_sets
from graphprof.api.inputs import sources
from graphprof.api.inputs.examine import Request
from graphprof.api.inputs.gather import gather
from graphprof.api.inputs.selection import BetweenArgument, StepsArgument, selection_of
from graphprof.api.inputs.timelines import read_again, with_evidence
from graphprof.common.errors import GraphprofError, InputError
from graphprof.results.report import Report, has_content
from graphprof.trace.files.content import Content, content_at
from graphprof.trace.files.source import StrPath

if TYPE_CHECKING:
    from concurrent.futures import Executor

Logs = StrPath | Sequence[StrPath] | None


def analyze(
    source: Any,
    telemetry: Logs = None,
    *,
    steps: StepsArgument = None,
    between: BetweenArgument = None,
    within: str | None = None,
    what_if: str | Sequence[str] = (),
    executor: "Executor | None" = None,
) -> Report:
    """Explain a trace file, a folder of them, a session, a finished torch profile, or a list of these.

    Raises InputError if nothing could be analysed; among several files, the bad ones are in `Report.errors`.

    Args:
        telemetry: A clock log taken beside the traces, or a list with one for each node.
        steps: Add up only these steps, counted from 0: `3`, `slice(2, 5)` or `"1:"`.
        between: Add up only this time from the first GPU work: `"10ms:40ms"`, or a pair of nanoseconds.
        within: Add up only the GPU work launched under the record_function or NVTX range of this name.
        what_if: Remedies to predict the step with, each alone or joined by commas: `["bf16", "bf16,compile"]`.
        executor: Where to read the files. By default, many files are read in a local process pool.
    """
    request = request_of(telemetry, steps, between, within, what_if)
    for log in request.logs:
        if content_at(log) in (Content.TRACE, Content.EXPORT):
            raise InputError(log, "is a trace, not a clock log; give several traces in a list")
    with sources.as_files(source) as given:
        report = gather(given, request, executor=executor)
        if executor is None and "ipykernel" in sys.modules:  # a notebook is about to draw it
            report = with_evidence(report, request.logs)
    # With a single trace, a log that could not be used must not go unnoticed.
    single = len(report.traces) == 1 and not sources.is_many(source)
    if report.errors and (not has_content(report) or (single and request.logs)):
        raise InputError(report.errors[0].path, report.errors[0].message)
    if not has_content(report):
        raise GraphprofError("there is no trace to analyse")
    return replace(report, _read_again=functools.partial(read_again, logs=request.logs))


def request_of(
    telemetry: Logs,
    steps: StepsArgument = None,
    between: BetweenArgument = None,
    within: str | None = None,
    what_if: str | Sequence[str] = (),
) -> Request:
    logs = [telemetry] if isinstance(telemetry, str | os.PathLike) else telemetry or ()
    return Request(tuple(os.fspath(log) for log in logs), selection_of(steps, between, within), parse_sets(what_if))
