"""A watched job in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphprof.results.report import Report
from graphprof.results.watch import WatchReport
from graphprof.views import watch as words
from graphprof.views.tables.report import WATCHED_SLOW_STEPS
from graphprof.views.terminal.parts import line, more
from graphprof.views.terminal.table import draw

SENTENCES = 6  # as many as fit one screen


def watch(report: Report, found: WatchReport, verbose: bool) -> Iterator[RenderableType]:
    yield line(words.headline(found), "bold")
    sentences, most = list(words.sentences(found)), None if verbose else SENTENCES
    yield from map(line, sentences[:most])
    yield from more(len(sentences), most, "finding")
    for process in found.processes if verbose else ():
        if process.overdue:
            yield ""
            yield line(f"The stack in {process.path}:", "dim")
            yield from (line(f"  {frame}") for frame in process.overdue.stack)
    yield from draw(WATCHED_SLOW_STEPS, found, None if verbose else 0)
    traces = list(words.traces(report))
    for index, text in traces[:most]:
        yield ""
        yield line(text)
        yield line(report.traces[index].path, "dim")
    yield from more(len(traces), most, "trace")
