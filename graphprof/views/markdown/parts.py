"""Blocks that the Markdown views share. A view is a function of (result, verbose) that yields blocks."""

from collections.abc import Iterator, Sequence
from typing import Any

from graphprof.results.gate import Gate
from graphprof.results.report import Failure
from graphprof.results.views import view
from graphprof.views.markdown.table import draw
from graphprof.views.markdown.text import code, escaped, prose
from graphprof.views.privacy import for_sharing
from graphprof.views.tables.columns import Table

# A comment on a pull request holds 65,536 characters, and is read in passing.
ROWS = 8
NOTICES = 6

_VERDICTS = {"passed": "passed", "failed": "**failed**", "not_judged": "**cannot be judged**"}


def document(result: object, *, verbose: bool = False) -> str:
    with for_sharing(result, name_stragglers=False):
        return "\n\n".join(filter(None, view(result, "markdown")(result, verbose))) + "\n"


def bullets(items: Sequence[str], limit: int | None) -> str:
    """Of items that are Markdown already."""
    rest = [f"and {len(items) - limit:,} more"] if limit is not None and len(items) > limit else []
    return "\n".join(f"- {item}" for item in [*items[:limit], *rest])


def remarks(gates: Sequence[Gate], errors: Sequence[Failure], warnings: Sequence[str], verbose: bool) -> str:
    """Gates are always listed in full: they are why the job failed."""
    verdicts = [f"Gate {code(gate.kind)} {_VERDICTS[gate.verdict]}: {prose(gate.message)}" for gate in gates]
    notices = [f"**Error:** {code(error.path)}: {prose(error.message)}" for error in errors]
    notices += [f"**Warning:** {prose(message)}" for message in warnings]
    return bullets([*verdicts, *notices], None if verbose else len(verdicts) + NOTICES)


def titled(table: Table, owner: Any, verbose: bool, *, folded: bool = False) -> Iterator[str]:
    if not (text := draw(table, owner, None if verbose else ROWS)):
        return
    if folded:  # a table's title is our own text, so it needs no escaping as HTML
        yield from (f"<details><summary>{table.title}</summary>", text, "</details>")
    else:
        yield from (f"**{escaped(table.title)}**", text)
