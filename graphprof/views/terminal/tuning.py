"""A Tuning in the terminal."""

from collections.abc import Iterator

from rich.console import Console, RenderableType

from graphprof.results.tuning import Tuning
from graphprof.views.tables.tuning import TRIALS, edit_sentence, headline, refusals
from graphprof.views.terminal.parts import line
from graphprof.views.terminal.table import draw


def tuning(result: Tuning, console: Console, verbose: bool) -> Iterator[RenderableType]:
    yield headline(result)
    if result.code:
        yield from ["", *result.code.splitlines()]
    for edit in result.plan:
        yield ""
        yield line(edit_sentence(edit))
        yield from (edit.code or "").splitlines()
    yield from draw(TRIALS, result)
    if remarks := [*refusals(result), *result.notes]:
        yield ""
        yield from map(line, remarks)
