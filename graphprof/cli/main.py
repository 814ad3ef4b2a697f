"""The `graphprof` command: finds the subcommand, and turns errors into messages and exit codes."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import click

from graphprof._version import __version__
from graphprof.cli.output import BAD_INPUT, complain
from graphprof.cli.streams import tolerant_streams
from graphprof.common.errors import GraphprofError
from graphprof.common.heap import keep_freed_memory
from graphprof.common.signals import unwinding_on_termination

# Each is a module of this package with a click `command`, whose callback returns the exit code (None for 0).
SUBCOMMANDS = ("analyze", "diff", "compare", "export", "view", "run", "verify", "doctor")

RARE_COLLECTION = 200_000  # objects; Python's default is a few hundred

BUG = 70  # EX_SOFTWARE of sysexits.h
INTERRUPTED = 130  # as a shell reports SIGINT


class _LazyGroup(click.Group):
    """Imports only the subcommand in use, to keep start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in SUBCOMMANDS and not ctx.resilient_parsing and (hint := _what_was_meant(args[0])):
            ctx.fail(f"No such command {args[0]!r}. {hint}")
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUBCOMMANDS:
            return None
        if cmd_name in ("analyze", "diff", "compare", "export"):  # they end soon, and start no program of the user's
            # BLAS threads are never used and slow to start, and the collector would only walk live objects.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
            gc.set_threshold(RARE_COLLECTION)
            atexit.register(gc.freeze)
            keep_freed_memory()
        return import_module(f"graphprof.cli.{cmd_name}").command


def _what_was_meant(word: str) -> str | None:
    import difflib

    if os.path.exists(word):
        return "To explain a trace, put `analyze` before it."
    return next((f"Did you mean `{name}`?" for name in difflib.get_close_matches(word, SUBCOMMANDS)), None)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="graphprof")
def _graphprof() -> None:
    """Read a GPU profile, say what to fix first and what that will save, and prove that the fix helped.

    Start with: graphprof analyze TRACE
    """


def main(args: Sequence[str] | None = None) -> int:
    with unwinding_on_termination(), tolerant_streams() as stdout:
        status = _status_of(args)
        if stdout.failure:
            complain(f"stdout: cannot be written: {stdout.failure}")
            return BAD_INPUT
        return status


def _status_of(args: Sequence[str] | None) -> int:
    try:
        return _graphprof.main(args, prog_name="graphprof", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except GraphprofError as error:
        complain(str(error))
        return BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except Exception:  # left to Python, this would exit 1, which a script takes for a finding
        sys.excepthook(*sys.exc_info())
        complain("this is a bug in graphprof; please report it with the text above")
        return BUG
