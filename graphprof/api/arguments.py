"""Checks the arguments that several verbs take."""

import operator
import os
from pathlib import Path
from typing import Any


def whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} takes whole numbers, not {value!r}")
    return operator.index(value)


def output_folder(output: str | os.PathLike[str]) -> Path:
    """Absolute, since the job may change its directory before anything is saved."""
    if not isinstance(output, str | os.PathLike):
        raise TypeError(f"output must be the path of a folder, not {output!r}")
    folder = Path(os.path.expanduser(output))
    try:
        return folder.absolute()
    except OSError:  # the working directory is gone, which saving will report
        return folder
