"""Protobuf's wire format, for a column of values at a time. The library takes microseconds for each field.

Each function gives the bytes of one field for each value, and `+` joins such fields row by row into messages.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphprof.trace.model import Ints, Mask

Objects = NDArray[np.object_]

_VARINT, _FIXED64, _DELIMITED = 0, 1, 2
_VARINT_LIMITS = np.array([1 << bits for bits in range(7, 64, 7)], np.uint64)  # from which a further byte is needed
_TABULATED = 1 << 14  # nearly every length, and most other numbers, are below this and are looked up


@dataclass(frozen=True)
class Fields:
    """Bytes for each row. They stay in pieces until they are written, so that nesting a message copies nothing."""

    pieces: tuple[Objects, ...]  # columns of bytes; one of a single row stands for the same bytes in every row
    sizes: Ints

    def __add__(self, other: "Fields") -> "Fields":
        return Fields(self.pieces + other.pieces, self.sizes + other.sizes)

    def take(self, rows: Ints) -> "Fields":
        """These rows, each in one piece. Meant for a few rows that are taken many times."""
        return Fields((functools.reduce(np.add, self.pieces)[rows],), self.sizes[rows])

    def grouped(self, counts: Ints) -> "Fields":
        """A row for each run of so many successive rows."""
        offsets = np.r_[0, np.cumsum(self.sizes)][np.r_[0, np.cumsum(counts)]]
        return cut(self.joined(), offsets[:-1], offsets[1:])

    def joined(self) -> bytes:
        table = np.empty((len(self.sizes), len(self.pieces)), object)
        for place, piece in enumerate(self.pieces):
            table[:, place] = piece
        return b"".join(table.ravel().tolist())


def column(values: Iterable[Any]) -> Objects:
    return np.fromiter(values, object)


def cut(text: bytes | mmap, starts: Ints, ends: Ints) -> Fields:
    return Fields((column(map(text.__getitem__, map(slice, starts.tolist(), ends.tolist()))),), ends - starts)


def placed(rows: int, groups: Sequence[tuple[Mask, Fields]]) -> Fields:
    """Each group's fields in the rows that its mask marks, and nothing in the other rows."""
    width = max((len(fields.pieces) for _, fields in groups), default=0)
    pieces, sizes = tuple(np.full(rows, b"", object) for _ in range(width)), np.zeros(rows, np.int64)
    for mask, fields in groups:
        sizes[mask] = fields.sizes
        for whole, piece in zip(pieces, fields.pieces, strict=False):
            whole[mask] = piece
    return Fields(pieces, sizes)


def integers(field: int, values: ArrayLike) -> Fields:
    return _varints(_tag(field, _VARINT), np.asarray(values, np.int64))


def fixed(field: int, values: NDArray[Any]) -> Fields:
    """Doubles, or integers of 64 bits."""
    little_endian = values.astype(values.dtype.newbyteorder("<"))
    tag, digits = _tag(field, _FIXED64), little_endian.view(np.uint8).reshape(-1, 8)
    return Fields((_tagged(tag, digits),), np.full(len(values), len(tag) + 8))


def nested(field: int, payloads: Fields) -> Fields:
    return _varints(_tag(field, _DELIMITED), np.asarray(payloads.sizes, np.int64)) + payloads


def strings(field: int, values: Iterable[str]) -> Fields:
    return byte_strings(field, map(str.encode, values))


def byte_strings(field: int, values: Iterable[bytes]) -> Fields:
    texts = list(values)
    return nested(field, Fields((column(texts),), np.fromiter(map(len, texts), np.int64, len(texts))))


@functools.cache
def _tag(field: int, wire_type: int) -> bytes:
    return _encoded(b"", np.array([field << 3 | wire_type], np.uint64))[0]


@functools.cache
def _table(tag: bytes) -> Objects:
    return _encoded(tag, np.arange(_TABULATED, dtype=np.uint64))


def _varints(tag: bytes, signed: NDArray[np.int64]) -> Fields:
    values = signed.view(np.uint64)
    large = values >= _TABULATED
    fields = _table(tag)[np.where(large, 0, signed)]
    fields[large] = _encoded(tag, values[large])
    return Fields((fields,), len(tag) + _lengths(values))


def _lengths(values: NDArray[np.uint64]) -> Ints:
    return np.searchsorted(_VARINT_LIMITS, values, side="right") + 1


def _encoded(tag: bytes, values: NDArray[np.uint64]) -> Objects:
    """Seven bits a byte, lowest first, with the top bit set in all but the last."""
    fields = np.empty(len(values), object)
    lengths = _lengths(values)
    for length in np.flatnonzero(np.bincount(lengths)):
        rows = lengths == length
        digits = (values[rows, None] >> np.arange(0, 7 * length, 7, dtype=np.uint64)).astype(np.uint8)
        digits[:, :-1] |= 0x80
        fields[rows] = _tagged(tag, digits)
    return fields


def _tagged(tag: bytes, rows: NDArray[np.uint8]) -> Objects:
    whole = np.empty((len(rows), len(tag) + rows.shape[1]), np.uint8)
    whole[:, : len(tag)], whole[:, len(tag) :] = list(tag), rows
    return whole.view(f"V{whole.shape[1]}").ravel().astype(object)
