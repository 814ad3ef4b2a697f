"""Blocks that the Markdown views share. A view is a function of (result, verbose) that yields blocks."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from graphprof.results.gate import Gate
from graphprof.results.report import Failure
from graphprof.results.views import view
from graphprof.views.markdown.table import draw
from graphprof.views.markdown.text import code, escaped, prose
from graphprof.views.privacy import for_sharing
from graphprof.views.tables.columns import Table

# A comment on a pull request is read in passing.
ROWS = 8
NOTICES = 6
MAX_CHARACTERS = 65_536  # GitHub refuses a longer comment
FITTED_LINES = 40  # of each table or list, where the whole is too long; a list of every gate has fewer

_CUT = "Rows were cut to fit the {:,} characters of a comment: {:,} of {:,} lines are left out. `--json` has them all."
_VERDICTS = {"passed": "passed", "failed": "**failed**", "not_judged": "**cannot be judged**"}


def document(result: object, *, verbose: bool = False) -> str:
    with for_sharing(result, name_stragglers=False):
        blocks = list(filter(None, view(result, "markdown")(result, verbose)))
    whole = "\n\n".join(blocks) + "\n"
    return whole if len(whole) <= MAX_CHARACTERS else _fitted(blocks, sum(map(bool, whole.split("\n"))))


def _fitted(blocks: Sequence[str], total: int) -> str:
    """Shortens each table and list, and then drops lines from the end. A line is never split, as that could end a code
    span early and let its text become markup.
    """
    lines = [line for block in blocks for line in (*block.split("\n")[:FITTED_LINES], "")]
    room = MAX_CHARACTERS - len(f"\n</details>\n\n{_CUT.format(MAX_CHARACTERS, total, total)}\n")
    kept = lines[: bisect.bisect(list(itertools.accumulate(len(line) + 1 for line in lines)), room)]
    is_folded = sum(line.startswith("<details>") for line in kept) > kept.count("</details>")
    closing = ["", "</details>"] if is_folded else []
    return "\n".join([*kept, *closing, "", _CUT.format(MAX_CHARACTERS, total - sum(map(bool, kept)), total), ""])


def bullets(items: Sequence[str], limit: int | None) -> str:
    """A bulleted list of items that are Markdown already."""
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
