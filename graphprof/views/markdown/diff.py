"""A Diff as Markdown, for a pull request."""

from collections.abc import Iterator

from graphprof.results.diff import Diff
from graphprof.views.markdown.parts import remarks, titled
from graphprof.views.markdown.table import draw
from graphprof.views.markdown.text import prose
from graphprof.views.tables import diff as tables


def diff(result: Diff, verbose: bool) -> Iterator[str]:
    yield f"### graphprof diff: {result.verdict}"
    yield prose(result.headline)
    yield remarks(result.gates, result.errors, [notice.message for notice in result.warnings], verbose)
    yield draw(tables.SIDES, result)
    shown = result if verbose else tables.moved(result)
    yield from titled(tables.of_work(result), shown, verbose)
    yield from titled(tables.CAUSES, shown, verbose)
    yield from titled(tables.KERNELS, shown, verbose, folded=True)
