"""What the subcommands share in writing their results."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import click

from graphprof.common.errors import InputError
from graphprof.common.files import staged
from graphprof.views.text import printable

_Command = TypeVar("_Command", bound=Callable[..., Any])

FOUND = 1
BAD_INPUT = 2
# A bar that flashes by helps nobody, and its import would slow a small trace.
PROGRESS_AFTER_S = 0.5

# `--html *.json.gz`, with the page's name forgotten, would otherwise replace the first trace.
_INPUT_NAMES = (".json", ".gz", ".zst", ".sqlite", ".db", ".csv", ".nsys-rep", ".pb", ".pftrace", ".perfetto-trace")


def _page_name(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and (value.lower().endswith(_INPUT_NAMES) or value.startswith("-")):
        raise click.BadParameter(
            f"{printable(value)} looks like an input or an option; name a page, such as report.html"
        )
    return value


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and nothing else.")
html_option = click.option(
    "--html", metavar="FILE", callback=_page_name, help="Also write a self-contained page with a timeline."
)
telemetry_option = click.option(
    "--telemetry",
    "logs",
    multiple=True,
    metavar="LOG",
    help="A clock log taken beside the trace, such as nvidia-smi's CSV. Repeat it for each node.",
)
markdown_option = click.option("--markdown", is_flag=True, help="Print the result as Markdown, for a pull request.")
force_option = click.option("--force", is_flag=True, help="Replace a file that graphprof did not write as this output.")
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show everything, not one screen.")


def window_options(command: _Command) -> _Command:
    for option in (
        click.option(
            "--within", metavar="NAME", help="Only the GPU work launched under this record_function or NVTX range."
        ),
        click.option(
            "--between", metavar="START:END", help="Only this time from the first GPU work: 10ms:40ms, or 1s:"
        ),
        click.option(
            "--steps", metavar="SLICE", help="Only these steps, counted from 0: 3, 2:5, or 1: for all but the first."
        ),
    ):
        command = option(command)
    return command


def check_one_format(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise click.UsageError("--json and --markdown both print to stdout; choose one.")


def complain(message: str) -> None:
    click.echo(f"graphprof: {printable(message)}", err=True)


def emit(result: Any, *, as_json: bool, markdown: bool = False, verbose: bool = False) -> None:
    if as_json:
        sys.stdout.write(json.dumps(result.to_dict(), allow_nan=False) + "\n")
    elif markdown:
        from graphprof.views.markdown.parts import document

        sys.stdout.write(document(result, verbose=verbose))
    else:
        from graphprof.views.terminal.console import show

        show(result, verbose=verbose)


def written(write: Callable[[], object]) -> bool:
    """Whether a file could be written. If not, the command says why and still prints its result.

    Commands write their files before they print, since printing can wait for ever on a pager.
    """
    try:
        write()
    except InputError as error:
        complain(str(error))
        return False
    return True


def write_html(result: Any, path: str, inputs: Iterable[str]) -> None:
    from graphprof.views.html import page

    with staged(path, inputs=inputs) as draft:
        draft.write_text(page(result), encoding="utf-8", errors="replace")


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A callback for (done, total) that draws on a terminal's stderr once the work has run for a while."""
    if not sys.stderr.isatty():
        yield None
        return
    began = time.monotonic()
    bar: Any = None
    with contextlib.ExitStack() as stack:

        def update(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and time.monotonic() - began >= PROGRESS_AFTER_S:
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
                bar.add_task(label)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, total=total or None)

        yield update
