"""What runs at the start of each Python under `graphprof run`. It needs only the standard library."""

import atexit
import contextlib
import json
import os
import sys
from types import ModuleType

from graphprof.capture.child.options import RunOptions
from graphprof.switches import live
from graphprof.switches.imports import ImportWatcher, imported

# Names a file for `graphprof verify`. Each Python adds a line of JSON as it exits: its pid, in_use and refusals.
SWITCH_LOG = "GRAPHPROF_SWITCH_LOG"


def start() -> None:
    options = RunOptions.from_variables(os.environ)
    if options.graphs_off_throughout:
        # Every rank that the command starts has this hold, from its first step to its last.
        live.hold(all_ranks=True)
        atexit.register(_say_what_replayed)
    elif options.attach or options.graphs:
        _attach_with_torch(options)
    if options.watch:
        from graphprof.capture.child.step_counter import StepCounter

        StepCounter(options.watch, say).install()
    if options.trace:
        from graphprof.capture.child.tracer import Tracer

        Tracer(options.trace, say, graphs=options.graphs, all_ranks=options.graphs_off_throughout).install()


def _attach_with_torch(options: RunOptions) -> None:
    """Importing torch here would slow every helper process, and come before the variables that a script sets for it."""

    def attach(*_: str | ModuleType) -> None:
        watcher.remove()
        try:
            from graphprof.capture.session import attachment
            from graphprof.capture.session.cycle import Settings

            attachment.attach(Settings(graphs=options.graphs, all_ranks=options.all_ranks))
        except Exception as error:
            say(f"cannot attach, which needs graphprof installed for {sys.executable}: {error}")

    watcher = ImportWatcher(lambda name: name == "torch", attach)
    watcher.install()
    if imported("torch"):  # by the program's own sitecustomize
        attach()


def say(message: str) -> None:
    # The program may have closed stderr, or a signal handler may have interrupted a write to it.
    with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
        sys.stderr.write(f"graphprof: {message}\n")


def _say_what_replayed() -> None:
    refusals = live.refusals()
    for refusal in refusals:
        say(refusal)
    if log := os.environ.get(SWITCH_LOG):
        with contextlib.suppress(OSError), open(log, "a", encoding="utf-8") as file:
            file.write(json.dumps({"pid": os.getpid(), "in_use": live.in_use(), "refusals": refusals}) + "\n")
