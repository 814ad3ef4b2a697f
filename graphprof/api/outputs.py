"""Which existing files a command may write over."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from graphprof.common.errors import InputError
from graphprof.common.files import check_replaceable
from graphprof.export.marks import PFTRACE_MARK
from graphprof.trace.files.content import Content, content_at
from graphprof.trace.files.source import StrPath

_PAGE_MARK = b'<meta name="generator" content="graphprof '
_HEAD_BYTES = 1 << 10  # a page has its mark within the first few hundred


class OutputKind(NamedTuple):
    noun: str
    is_at: Callable[[StrPath], bool]


def _head(path: StrPath) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""


PAGE = OutputKind("a page", lambda path: _head(path).startswith(b"<!doctype") and _PAGE_MARK in _head(path))
JSON_EXPORT = OutputKind("an export", lambda path: content_at(path) == Content.EXPORT)
PERFETTO_EXPORT = OutputKind("a Perfetto export", lambda path: _head(path).startswith(PFTRACE_MARK))


def check_output(path: StrPath, kind: OutputKind, inputs: Iterable[StrPath] = (), *, force: bool = False) -> None:
    """Refuses at once what would fail after a long read, or would cost the user a file. An empty one is no loss."""
    check_replaceable(path, inputs)
    if not force and os.path.isfile(path) and os.path.getsize(path) and not kind.is_at(path):
        raise InputError(
            path,
            f"exists, and is not {kind.noun} that graphprof wrote. Was the output's name left out? "
            "Choose another name, or replace it with --force",
        )
