import os
import signal
import subprocess
import sys
import threading
from typing import Any

import click

from graphprof.api.run import Launch, plan
from graphprof.capture.child.options import RunOptions, TraceOptions
from graphprof.capture.child.tracer import RECORD_SIGNAL
from graphprof.cli.output import complain
from graphprof.common.errors import InputError
from graphprof.views.shell import shell_line

# As a shell reports them.
NOT_EXECUTABLE = 126
NOT_FOUND = 127
# Several steps of most jobs, in a trace of some tens of megabytes.
SIGNAL_WINDOW_S = 2.0


def _seconds(_: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not (0 <= value < threading.TIMEOUT_MAX and (value or option.name == "delay")):
        raise click.BadParameter(f"{value:g} is not a positive number of seconds")
    return value


def _folder_name(_: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """With the name forgotten, click takes the next word for it, and a long job would be saved in a folder `--`."""
    if value is not None and value.startswith("-"):
        raise click.BadParameter(f"{value!r} is no folder's name; write --{option.name} traces -- COMMAND")
    return value


@click.command(
    "run",
    short_help="Record any command, or start it with CUDA graphs off.",
    context_settings={"allow_interspersed_args": False},
)
@click.option("--dry-run", is_flag=True, help="Print the command as one shell line, variables first, and stop.")
@click.option(
    "--attach",
    is_flag=True,
    help="Make the program's own torch profilers act as sessions. Graphs are off only while one runs.",
)
@click.option(
    "--graphs", is_flag=True, help="With --attach or --trace: leave graphs on, and keep the names of their kernels."
)
@click.option(
    "--all-ranks",
    is_flag=True,
    help="With --attach: every rank profiles the same steps, so graphs that hold collectives can be turned off.",
)
@click.option(
    "--trace",
    metavar="DIR",
    callback=_folder_name,
    help="Also profile each Python process that uses a GPU, and save it in DIR.",
)
@click.option(
    "--watch",
    metavar="DIR",
    callback=_folder_name,
    help="Time every step with graphs on and no profiler, explain the slow ones, and keep the log in DIR.",
)
@click.option(
    "--delay",
    type=float,
    callback=_seconds,
    metavar="SECONDS",
    help="Start the trace this long after the first use of a GPU, or after the signal.  [default: 0]",
)
@click.option(
    "--duration",
    type=float,
    callback=_seconds,
    metavar="SECONDS",
    help="Save the trace after this long, and let the program go on.  "
    f"[default: until it ends, or {SIGNAL_WINDOW_S:g} with --on-signal]",
)
@click.option(
    "--on-signal",
    is_flag=True,
    default=None,
    help="Record one window on each signal. Each process prints the command that sends it.",
)
@click.option(
    "--with-stack",
    is_flag=True,
    default=None,
    help="Record Python stacks, for modules and source lines. It slows the host.",
)
@click.option(
    "--record-shapes/--no-record-shapes",
    default=None,
    help="Record the shapes of each op's inputs, from which savings are estimated.  [default: on]",
)
@click.option(
    "--memory", is_flag=True, default=None, help="Record each allocation with its line and module. It slows the host."
)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    dry_run: bool,
    attach: bool,
    graphs: bool,
    all_ranks: bool,
    trace: str | None,
    watch: str | None,
    words: tuple[str, ...],
    **recording: Any,
) -> int:
    """Start any command with CUDA graphs off, or record it, and exit as it does.

    \b
    graphprof run -- python train.py
    graphprof run --trace traces --delay 30 --duration 2 -- python train.py
    graphprof run --trace traces --graphs --on-signal -- vllm serve Qwen/Qwen3-8B
    graphprof run --watch traces -- python train.py
    graphprof run --attach --graphs -- python train_with_own_profiler.py
    """
    if graphs and not attach and trace is None:
        raise click.UsageError("--graphs needs --trace DIR or --attach. Alone it would change nothing.")
    if all_ranks and (graphs or not attach):
        raise click.UsageError("--all-ranks applies only to --attach without --graphs.")
    if watch is not None and trace is not None:
        raise click.UsageError("--watch records traces of its own. Give it or --trace, not both.")
    watch = None if watch is None else os.path.abspath(os.path.expanduser(watch))
    options = RunOptions(_trace_options(trace, recording), attach, graphs, all_ranks, watch)
    launch = plan(words, os.environ, options)
    if (folder := options.trace.folder if options.trace else watch) and not dry_run:
        _make_folder(folder)
    for change in launch.changes:
        complain(change)
    if dry_run:
        click.echo(shell_line(launch.env, launch.argv))
        return 0
    try:
        return _become(launch, on_signal=bool(options.trace and options.trace.on_signal))
    except (OSError, ValueError) as error:
        found = not isinstance(error, FileNotFoundError | ValueError)
        cause = getattr(error, "strerror", None) if found else "command not found"
        complain(f"{launch.argv[0]}: {cause}")
        return NOT_EXECUTABLE if found else NOT_FOUND


def _trace_options(folder: str | None, recording: dict[str, Any]) -> TraceOptions | None:
    given = {name: value for name, value in recording.items() if value is not None}
    if folder is None:
        if given:
            raise click.UsageError(f"--{min(given).replace('_', '-')} is an option of --trace DIR, which is missing.")
        return None
    if "on_signal" in given:
        if RECORD_SIGNAL is None:
            raise click.UsageError("--on-signal needs signals, which this system lacks. Use --delay and --duration.")
        given.setdefault("duration", SIGNAL_WINDOW_S)
    return TraceOptions(os.path.abspath(os.path.expanduser(folder)), **given)


def _make_folder(folder: str) -> None:
    """Fail now, rather than when a long job has run."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(folder, f"cannot be made a folder for traces: {error.strerror}") from error
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(folder, "cannot be written to")


def _become(launch: Launch, *, on_signal: bool) -> int:
    """Replace this process, so that stdin, signals, the process id and the exit status are the command's own."""
    environ = {**os.environ, **launch.env}
    if sys.platform == "win32":  # where exec starts another process and returns at once
        return subprocess.call(launch.argv, env=environ)
    # Python ignores these two, and the command would inherit that.
    actions: dict[int, signal.Handlers] = dict.fromkeys((signal.SIGPIPE, signal.SIGXFSZ), signal.SIG_DFL)
    if on_signal and RECORD_SIGNAL is not None:  # or it would end a shell script, or any launcher that is not Python
        actions[RECORD_SIGNAL] = signal.SIG_IGN
    handlers = {number: signal.signal(number, action) for number, action in actions.items()}
    try:
        os.execvpe(launch.argv[0], launch.argv, environ)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
