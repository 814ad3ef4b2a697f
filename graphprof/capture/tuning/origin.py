"""Tells the program's own code from its libraries'."""

import functools
import site
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import FrameType


@functools.cache
def _library_folders() -> tuple[str, ...]:
    own = str(Path(__file__).parents[2])
    return own, sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()


def is_library(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package in ("torch", "numpy") or package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(str(module)), "__dict__", {}).get("__file__")
    return package != "__main__" and isinstance(file, str) and _is_installed(file)


@functools.cache
def _is_installed(file: str) -> bool:
    path = Path(file)
    return "site-packages" in path.parts or any(map(path.is_relative_to, _library_folders()))


def line_of(frames: Iterable[tuple[FrameType, int]]) -> str:
    """` at train.py:31`, for the first of these frames that is the program's. Nothing if none is."""
    own = ((frame, line) for frame, line in frames if not is_library(frame.f_globals.get("__name__")))
    return next((f" at {Path(frame.f_code.co_filename).name}:{line}" for frame, line in own), "")
