"""A Diff in the terminal."""

from collections.abc import Iterator

from rich.console import Console, RenderableType

from graphprof.results.diff import Diff
from graphprof.views.tables import diff as tables
from graphprof.views.terminal.parts import line, more, warnings
from graphprof.views.terminal.table import draw

# As many of each as fit one screen.
OPS, CAUSES, KERNELS = 5, 3, 4
WARNINGS = 3


def diff(result: Diff, console: Console, verbose: bool) -> Iterator[RenderableType]:
    yield line(result.headline, "bold")
    yield from warnings(result.warnings, None if verbose else WARNINGS)
    yield from draw(tables.SIDES, result)
    shown = result if verbose else tables.moved(result)
    for table, most in ((tables.of_work(result), OPS), (tables.CAUSES, CAUSES), (tables.KERNELS, KERNELS)):
        limit = None if verbose else most
        yield from draw(table, shown, limit)
        yield from more(len(table.rows(shown)), limit, "row")
