"""Says from a Python stack what a thread is doing, and where in the user's code."""

import functools
import linecache
import os
import re
import sysconfig
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from graphprof.common.text import storable, without_site_packages

MOST_FRAMES = 200  # a deeper stack is a recursion, whose outer frames add nothing
LISTED_FRAMES = 40
PROFILER = "profiler"  # the cause of time that a profiler or the watcher took, which is never reported

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_GENERATED = re.compile(r"torchinductor_|^<(?!ipython-input|stdin|string|cell)")
_TORCH = re.compile(r"(?:torch|triton)/")
_CAUSES = {
    re.compile(r"torch/(?:profiler/|autograd/profiler)"): PROFILER,
    re.compile(r"torch/utils/data/dataloader\.py"): "dataloader",
    re.compile(r"torch/_dynamo/convert_frame\.py|triton/(?:compiler/|runtime/autotuner\.py)"): "compile",
}
# Calls that return once the GPU has caught up. They are native, and have no frame of their own.
_WAITS = re.compile(r"\.(?:item|cpu|tolist|synchronize|barrier|wait)\(")


class Spot(NamedTuple):
    cause: str
    file: str = ""
    function: str = ""
    line: int = 0

    @property
    def where(self) -> str:
        return storable(f"{self.file}:{self.line} ({self.function})") if self.file else ""


class _File(NamedTuple):
    name: str  # as it is shown
    merit: int  # as a place: 2 for the user's, 1 for a library's, 0 for the rest
    cause: str | None
    is_torch: bool


@functools.lru_cache(maxsize=4096)
def _file(path: str) -> _File:
    name = without_site_packages(path)
    if path.startswith(_PACKAGE):
        return _File(name, 0, PROFILER if path.endswith("watcher.py") else None, False)
    if name != path.replace("\\", "/"):
        cause = next((cause for pattern, cause in _CAUSES.items() if pattern.match(name)), None)
        return _File(name, 0 if _TORCH.match(name) else 1, cause, bool(_TORCH.match(name)))
    if path.startswith(sysconfig.get_path("stdlib")) or _GENERATED.search(path):
        return _File(name, 0, None, "torchinductor_" in path)
    return _File(os.path.basename(path), 2, None, False)


def spot_of(frame: FrameType, *, on_gpu: bool) -> Spot:
    """The place is the innermost frame of the user's, else of a library other than torch."""
    best, merit, cause = frame, 0, None
    for each in _outwards(frame):
        file = _file(each.f_code.co_filename)
        # The outermost cause counts, and its place is where the program called it. A record_function is no profiler.
        if file.cause and not (file.cause == PROFILER and "record_function" in _class_of(each)):
            cause, merit = file.cause, 0
        elif file.merit > merit:
            best, merit = each, file.merit
    code = frame.f_code
    if cause is None and on_gpu and _WAITS.search(linecache.getline(best.f_code.co_filename, best.f_lineno or 0)):
        cause = "gpu"
    elif cause is None:
        cause = "ops" if _file(code.co_filename).is_torch else "python"
    code = best.f_code
    return Spot(cause, _file(code.co_filename).name, code.co_name, best.f_lineno or 0) if merit else Spot(cause)


def _class_of(frame: FrameType) -> str:
    """Before Python 3.11 a code object does not know its class, and a context manager's method is given the doubt."""
    code = frame.f_code
    return getattr(code, "co_qualname", "record_function" if code.co_name in ("__enter__", "__exit__") else "")


def stack_of(frame: FrameType) -> tuple[str, ...]:
    """Outermost first."""
    lines = [f"{each.f_code.co_filename}:{each.f_lineno} ({each.f_code.co_name})" for each in _outwards(frame)]
    return tuple(map(storable, reversed(lines[:LISTED_FRAMES])))


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    for _ in range(MOST_FRAMES):
        if frame is None:
            return
        yield frame
        frame = frame.f_back
