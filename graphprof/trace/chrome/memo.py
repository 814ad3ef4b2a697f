"""Turns events into columns at one dict look-up each, where few of them differ."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphprof.trace.chrome.events import packed
from graphprof.trace.model import Ints

_MAX_REMEMBERED = 50_000  # names that hold an address or a duration never repeat


class RowMemo(dict[tuple[Any, ...], bytes]):
    """Remembers the row of integers that a function gives for each tuple of arguments."""

    def __init__(self, function: Callable[..., Sequence[int]], width: int) -> None:
        self._function, self._width = function, width

    def __missing__(self, key: tuple[Any, ...]) -> bytes:
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        row = self[key] = packed(self._function(*key))
        return row

    def columns(self, rows: list[bytes]) -> Ints:
        return np.frombuffer(b"".join(rows), np.int64).reshape(-1, self._width).T

    def __reduce__(self) -> tuple[Any, ...]:
        """What the memo remembers is not worth sending to another process."""
        return type(self), (self._function, self._width)
