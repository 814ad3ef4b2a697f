"""Writes a trace again with what graphprof found in it, for Perfetto and other viewers."""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import IO, cast

import msgspec
from isal import igzip

from graphprof.api.analyze import Logs, request_of
from graphprof.api.inputs.gather import gather
from graphprof.api.outputs import JSON_EXPORT, PERFETTO_EXPORT, check_output
from graphprof.common.errors import GraphprofWarning, InputError
from graphprof.common.files import staged
from graphprof.common.record import COUNTER_CATEGORY, OVERLAY_CATEGORY
from graphprof.export import chrome, columns, pftrace
from graphprof.export.events import Batch, Kind, Track, batched
from graphprof.export.marks import JSON_MARK, PFTRACE_MARK
from graphprof.export.metadata import needed
from graphprof.export.names import NAME_CATEGORY, named
from graphprof.export.overlay import is_from_log, overlay
from graphprof.results.comparison import Comparison, ComparisonEvidence
from graphprof.results.evidence import Evidence
from graphprof.results.report import TraceReport
from graphprof.trace.chrome.metadata import WARNINGS_KEY
from graphprof.trace.files.source import Progress, StrPath
from graphprof.trace.model import SNAPSHOT, Trace
from graphprof.trace.read import original_events

PERFETTO_NAMES = (".pftrace", ".perfetto-trace")
_JSON_NAMES = (".json", ".json.gz")
_GZIP_LEVEL = 1  # of isal's 0 to 3; the higher ones are slower, and pack a trace hardly any smaller


def export_trace(
    source: StrPath, output: StrPath, telemetry: Logs = None, *, force: bool = False, progress: Progress | None = None
) -> TraceReport:
    """The format follows from the output's name."""
    request = request_of(telemetry)
    check_export(output, [source, *request.logs], force=force)
    if os.path.isdir(source):
        raise InputError(source, "is a folder; export takes one trace at a time")
    report = gather([source], request, progress=progress)
    if report.errors:
        raise InputError(report.errors[0].path, report.errors[0].message)
    if not report._evidence:
        raise InputError(source, "is a saved report, which holds no events; export the trace that it was made from")
    if report.traces[0].format == SNAPSHOT:
        raise InputError(source, "is a memory snapshot, which has no timeline; `graphprof view` draws its memory")
    write_trace(report.traces[0], report._evidence[0], output, inputs=request.logs)
    return report.traces[0]


def write_named_trace(comparison: Comparison, path: StrPath) -> None:
    """The graphed trace, with each kernel inside a slice that names its op."""
    evidence = comparison._evidence
    eager = [comparison.eager.path] if comparison.eager else []
    write_trace(comparison.graphed, evidence.graphed, path, names=evidence, inputs=eager)


def check_export(path: StrPath, inputs: Iterable[StrPath], *, force: bool) -> None:
    """Refuses at once what would fail after a long read."""
    name = os.fspath(path).lower()
    if not name.endswith(PERFETTO_NAMES + _JSON_NAMES):
        raise InputError(path, "the name must end in .pftrace, .json or .json.gz, which chooses the format")
    check_output(path, PERFETTO_EXPORT if name.endswith(PERFETTO_NAMES) else JSON_EXPORT, inputs, force=force)


def write_trace(
    report: TraceReport,
    evidence: Evidence,
    path: StrPath,
    *,
    names: ComparisonEvidence | None = None,
    inputs: Iterable[StrPath] = (),
) -> None:
    name, trace = os.fspath(path).lower(), evidence.trace
    with (
        staged(path, inputs=[trace.path, *inputs]) as draft,
        draft.open("wb") as file,
        tempfile.TemporaryFile() as spool,
        _events(trace) as (own, metadata),
    ):
        batches = chain(named(own, names) if names else own, batched(overlay(report, evidence)))
        if name.endswith(PERFETTO_NAMES):
            file.write(PFTRACE_MARK)
            pftrace.write(file, batches, spool)
            return
        # The copy is valid JSON, so it would no longer show that events were lost.
        damage = {WARNINGS_KEY: msgspec.json.encode(trace.warnings)} if trace.warnings else {}
        with _compressed(file) if name.endswith(".gz") else contextlib.nullcontext(file) as output:
            chrome.write(output, batches, spool, lambda: JSON_MARK | metadata() | damage, _host_test(trace))


@contextlib.contextmanager
def _events(trace: Trace) -> Iterator[tuple[Iterable[Batch], Callable[[], dict[str, bytes]]]]:
    """The trace's events, less an earlier overlay, and a way to get its top-level keys once they have been read."""
    if not trace.is_chrome_json or not os.path.isfile(trace.path):
        if trace.is_chrome_json:
            message = (
                f"{trace.path} cannot be read again, so the export has only the events and fields that were analysed."
            )
            warnings.warn(message, GraphprofWarning, stacklevel=1)
        yield batched(columns.events(trace)), lambda: columns.metadata(trace)
        return
    replaced = {device for device, clock in trace.clocks.items() if is_from_log(clock)}

    def is_kept(kind: Kind) -> bool:
        if kind.category == COUNTER_CATEGORY:
            return kind.track[0] not in replaced
        return kind.category == NAME_CATEGORY or not kind.category.startswith(OVERLAY_CATEGORY)

    with original_events(trace.path) as originals:
        batches = (Batch(text, events, floor=trace.format == "jax") for text, events in originals)
        yield (batch.only([*map(is_kept, batch.kinds)]) for batch in batches), lambda: needed(originals.metadata)


def _host_test(trace: Trace) -> Callable[[Track], bool]:
    threads = set(trace.threads)
    # Paddle draws one thread as two rows, "7(C++)" and "7(Python)".
    return lambda track: (name := f"{track[0]}/{track[1]}") in threads or name.partition("(")[0] in threads


def _compressed(file: IO[bytes]) -> IO[bytes]:
    return cast(IO[bytes], igzip.IGzipFile("", "wb", _GZIP_LEVEL, file, mtime=0))
