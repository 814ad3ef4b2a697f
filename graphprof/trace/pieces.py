"""Keeps the memory of columnar code near that of its results, on traces with millions of rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphprof.trace.model import Ints

PIECE_ROWS = 1 << 16  # a few temporaries of this length stay in the CPU's cache


def pieces(length: int) -> Iterator[slice]:
    return (slice(first, first + PIECE_ROWS) for first in range(0, length, PIECE_ROWS))


def in_pieces(function: Callable[..., NDArray[Any]], *columns: NDArray[Any], dtype: Any = np.int64) -> NDArray[Any]:
    """`function(*columns)`, for a function that works row by row."""
    result = np.empty(len(columns[0]), dtype)
    for piece in pieces(len(result)):
        result[piece] = function(*(column[piece] for column in columns))
    return result


def shared_if_constant(column: NDArray[Any]) -> NDArray[Any]:
    """A column of one value as a read-only view that takes no memory."""
    if len(column) and column.strides[0] and column.min() == column.max():
        return np.broadcast_to(column[0].copy(), len(column))
    return column


def narrowed(column: Ints) -> Ints:
    """The column as int32 where the values fit with room to add a few, for a column that is kept for long."""
    fits = max(-int(column.min(initial=0)), int(column.max(initial=0))) < 1 << 29
    return shared_if_constant(column.astype(np.int32) if fits else column)
