"""From what a user names to trace files."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from graphprof.common.errors import InputError
from graphprof.trace.files.content import looks_like_trace
from graphprof.trace.files.source import unpacked_name


def find_traces(folder: str | os.PathLike[str]) -> list[Path]:
    """The traces at any depth, by name. Hidden files and folders are left out."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [path for name in files if not name.startswith(".") and _is_trace(path := Path(parent, name))]
    return sorted(found)


def _is_trace(path: Path) -> bool:
    """A rank that died while saving leaves an empty file or a dangling link. It is reported, not skipped."""
    return looks_like_trace(path) or (unpacked_name(path).endswith(".trace.json") and not path.exists())


def is_profile(source: Any) -> bool:
    return hasattr(source, "export_chrome_trace")


def is_many(source: Any) -> bool:
    return not isinstance(source, str | os.PathLike) and isinstance(source, Sequence | Iterator | set)


@contextlib.contextmanager
def as_files(source: Any) -> Iterator[list[Any]]:
    """One source or several as a list, in which each torch profile is a file that lasts for the block."""
    with contextlib.ExitStack() as stack:
        given = list(source) if is_many(source) else [source]
        yield [stack.enter_context(exported(each)) if is_profile(each) else each for each in given]


def expand(source: Any) -> list[str]:
    """The files that a path or a finished session stands for."""
    if hasattr(source, "paths"):
        return [os.fspath(path) for path in source.paths]
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"expected a path, a folder, a session or a torch profile, not {type(source).__name__}")
    source = os.fspath(source) if os.path.lexists(source) else os.path.expanduser(source)
    if not os.path.isdir(source):
        return [source]
    if found := find_traces(source):
        return [str(path) for path in found]
    raise InputError(source, "this folder holds no trace")


@contextlib.contextmanager
def exported(profile: Any) -> Iterator[str]:
    """A torch profile as a file that lasts for the block."""
    from graphprof.capture.session.export import export_profile

    with tempfile.TemporaryDirectory(prefix="graphprof-") as folder:
        path = Path(folder, "torch.profiler.json")
        export_profile(profile, path)
        yield str(path)
