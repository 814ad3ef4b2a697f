"""A trace's memory in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from graphprof.results.memory import MemoryRemedy
from graphprof.results.report import TraceReport
from graphprof.views import memory as words
from graphprof.views.tables import memory as tables
from graphprof.views.terminal.advice import CODE_LINES
from graphprof.views.terminal.parts import line, more, table
from graphprof.views.terminal.table import draw

HOLDERS = 5  # as many as fit one screen, where memory is what the report is about


def memory(trace: TraceReport, verbose: bool, entries: int) -> Iterator[RenderableType]:
    leads = trace.ran_out_of_memory or not trace.devices
    for each in trace.memory[: None if verbose else 1]:
        yield ""
        yield Text.assemble((f"{words.title(each, trace)}: ", "bold"), line(f"{each.message} {words.parts(each)}"))
        yield from (line(f"Note: {note}", "dim") for note in each.notes)
        shown = each.remedies[: None if verbose else entries if leads else 1]
        if shown:
            rows = ((words.saving(remedy), _remedy(remedy, verbose)) for remedy in shown)
            yield table(("Saves", "Remedy"), rows, wrap=True)
        if rest := [f"{words.name(remedy)} saves {words.saving(remedy)}" for remedy in each.remedies[len(shown) :]]:
            yield line(f"Also: {', '.join(rest)} (--verbose)", "dim")
        for one in tables.TABLES if verbose else [tables.HOLDERS] * leads:
            yield from draw(one, each, None if verbose else HOLDERS)
    yield from more(len(trace.memory), None if verbose else 1, "GPU")


def _remedy(remedy: MemoryRemedy, verbose: bool) -> Text:
    text = Text.assemble((f"{words.name(remedy)}: ", "bold"), line(remedy.advice), " ", line(remedy.cost, "dim"))
    code = (remedy.code or "").splitlines()
    if len(code) > CODE_LINES and not verbose:
        return text.append(" --verbose has the code.", "dim")
    return Text("\n").join([text, *(line(f"  {each}", "cyan") for each in code)])
