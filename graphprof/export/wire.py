"""Protobuf's wire format, for a column of values at a time. The library takes microseconds for each field.

Each function gives an array with the bytes of one field for each value. `+` joins such arrays row by row into messages.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Fields = NDArray[np.object_]

_VARINT, _FIXED64, _DELIMITED = 0, 1, 2
_VARINT_LIMITS = np.array([1 << bits for bits in range(7, 64, 7)], np.uint64)  # from which a further byte is needed
_TABULATED = 1 << 14  # nearly every length, and most other numbers, are below this and are looked up


def column(values: Iterable[Any]) -> NDArray[np.object_]:
    return np.fromiter(values, object)


def sizes(fields: Fields) -> NDArray[np.int64]:
    return np.fromiter(map(len, fields.tolist()), np.int64, len(fields))


def integers(field: int, values: ArrayLike) -> Fields:
    return _varints(_tag(field, _VARINT), np.asarray(values, np.int64))


def fixed(field: int, values: NDArray[Any]) -> Fields:
    """Doubles, or integers of 64 bits."""
    little_endian = values.astype(values.dtype.newbyteorder("<"))
    return _tagged(_tag(field, _FIXED64), little_endian.view(np.uint8).reshape(-1, 8))


def nested(field: int, payloads: Fields) -> Fields:
    """Messages, or strings that are already bytes."""
    return _varints(_tag(field, _DELIMITED), sizes(payloads)) + payloads


def strings(field: int, values: Iterable[str]) -> Fields:
    return nested(field, column(map(str.encode, values)))


def joined(fields: Fields) -> bytes:
    return b"".join(fields.tolist())


@functools.cache
def _tag(field: int, wire_type: int) -> bytes:
    return _encoded(b"", np.array([field << 3 | wire_type], np.uint64))[0]


@functools.cache
def _table(tag: bytes) -> Fields:
    return _encoded(tag, np.arange(_TABULATED, dtype=np.uint64))


def _varints(tag: bytes, signed: NDArray[np.int64]) -> Fields:
    values = signed.view(np.uint64)
    large = values >= _TABULATED
    fields = _table(tag)[np.where(large, 0, signed)]
    fields[large] = _encoded(tag, values[large])
    return fields


def _encoded(tag: bytes, values: NDArray[np.uint64]) -> Fields:
    """Seven bits a byte, lowest first, with the top bit set in all but the last."""
    fields = np.empty(len(values), object)
    lengths = np.searchsorted(_VARINT_LIMITS, values, side="right") + 1
    for length in np.flatnonzero(np.bincount(lengths)):
        rows = lengths == length
        digits = (values[rows, None] >> np.arange(0, 7 * length, 7, dtype=np.uint64)).astype(np.uint8)
        digits[:, :-1] |= 0x80
        fields[rows] = _tagged(tag, digits)
    return fields


def _tagged(tag: bytes, rows: NDArray[np.uint8]) -> Fields:
    whole = np.empty((len(rows), len(tag) + rows.shape[1]), np.uint8)
    whole[:, : len(tag)], whole[:, len(tag) :] = list(tag), rows
    return whole.view(f"V{whole.shape[1]}").ravel().astype(object)
