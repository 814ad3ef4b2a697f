"""Quadrants, and Genesis through it: a variable is read at import into a flag that is read at each launch."""

import os
import sys
from types import ModuleType

from graphprof.switches.imports import imported
from graphprof.switches.switch import Flip, Switch, Unrecognised

KERNEL_MODULE = "quadrants.lang.kernel"
FLAGS = {"QD_GRAPH": "_GRAPH_ENABLED", "QD_GPU_GRAPH": "_GPU_GRAPH_ENABLED"}  # the second pair is the older spelling


def _arm(flip: Flip) -> None:
    if imported(KERNEL_MODULE) is None:
        wanted = {flag: os.environ.get(variable, "1") == "1" for variable, flag in FLAGS.items()}
        flip.defer(lambda: _correct_late_import(wanted))
    for variable in FLAGS:
        flip.setenv(variable, "0")
    flip.when_imported(KERNEL_MODULE, _clear_flags)


def _correct_late_import(wanted: dict[str, bool]) -> None:
    """An import inside the hold read our variables. Give the flags what the user's own would have."""
    kernel = sys.modules.get(KERNEL_MODULE)
    for flag, value in wanted.items():
        if hasattr(kernel, flag):
            setattr(kernel, flag, value)


def _clear_flags(flip: Flip, kernel: ModuleType) -> None:
    flags = [flag for flag in FLAGS.values() if hasattr(kernel, flag)]
    if not flags:
        raise Unrecognised(f"{KERNEL_MODULE}._GRAPH_ENABLED")
    for flag in flags:
        flip.set(kernel, flag, False)
    flip.done("Set QD_GRAPH=0 and QD_GPU_GRAPH=0, and cleared the flag that each launch reads.")


SWITCH = Switch("Quadrants", _arm)
