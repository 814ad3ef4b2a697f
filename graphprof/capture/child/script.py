"""Tells the user's script from the other Pythons that its command starts, and speaks for it at exit."""

import atexit
import os
import sys
from collections.abc import Callable
from pathlib import Path

from graphprof.switches.command import commands

_PARENT_RANK = "GRAPHPROF_PARENT_RANK"
_RANK_VARIABLES = ("RANK", "LOCAL_RANK")


def is_script() -> bool:
    """True for the user's script and for each rank of it; false for a launcher and for the script's helpers.

    Ask once, before the program runs: its helpers learn what they are from a variable that is set here.
    """
    if not sys.orig_argv:
        return False
    call = commands.parse_python(sys.orig_argv, 0)
    target = call.module or "".join(sys.orig_argv[call.target : call.target + 1])
    if target in commands.RANK_LAUNCHER_MODULES or Path(target).name in commands.RANK_LAUNCHERS:
        return False
    rank = ",".join(os.environ.get(name, "") for name in _RANK_VARIABLES)
    parent_rank, os.environ[_PARENT_RANK] = os.environ.get(_PARENT_RANK), rank
    return parent_rank != rank


def explain_silence(say: Callable[[str], None], what: str, why: Callable[[], str]) -> None:
    """At exit, say why this process left no `what`, if `why` gives a reason. A forked child says nothing."""
    pid = os.getpid()

    def explain() -> None:
        if pid == os.getpid() and (reason := why()):
            say(f"process {pid} left no {what} of its own: {reason}")

    atexit.register(explain)
