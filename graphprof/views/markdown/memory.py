"""A trace's memory as Markdown."""

from collections.abc import Iterator

from graphprof.results.memory import MemoryRemedy
from graphprof.results.report import TraceReport
from graphprof.views import memory as words
from graphprof.views.markdown.parts import bullets, titled
from graphprof.views.markdown.text import escaped, prose
from graphprof.views.tables.memory import TABLES
from graphprof.views.text import printable

REMEDIES = 2


def memory(trace: TraceReport, verbose: bool) -> Iterator[str]:
    for each in trace.memory[: None if verbose else 1]:
        yield f"**{words.title(each, trace)}**"
        yield prose(f"{each.message} {words.parts(each)}")
        yield from (f"Note: {prose(note)}" for note in each.notes)
        yield bullets(list(map(_remedy, each.remedies)), None if verbose else REMEDIES)
        for table in TABLES:
            yield from titled(table, each, verbose, folded=True)


def _remedy(remedy: MemoryRemedy) -> str:
    block = "".join(f"\n      {printable(line)}" for line in (remedy.code or "").splitlines())
    text = f"**{escaped(words.name(remedy))} saves {words.saving(remedy)}.** {prose(f'{remedy.advice} {remedy.cost}')}"
    return text + (f"\n{block}\n" if block else "")
