"""The messages of Perfetto's format that an export uses, with the field numbers of perfetto_trace.proto."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphprof.export import wire
from graphprof.export.wire import Fields
from graphprof.trace.columns import Interner
from graphprof.trace.model import Floats, Ints

BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4  # TrackEvent.Type
INT64 = range(-(1 << 63), 1 << 63)

_PACKET = 1  # of Trace
_TIMESTAMP, _SEQUENCE, _TRACK_EVENT, _TRACK_DESCRIPTOR = 8, 10, 11, 60  # of TracePacket
_UUID, _TRACK_NAME, _PARENT, _IS_COUNTER = 1, 2, 5, 8  # of TrackDescriptor
_ANNOTATION, _TYPE, _TRACK, _CATEGORY, _NAME, _COUNTER_VALUE, _FLOW = 4, 9, 11, 22, 23, 44, 47  # of TrackEvent
_BOOL, _INT, _DOUBLE, _STRING, _KEY = 2, 4, 5, 6, 10  # of DebugAnnotation


def tracks(described: Sequence[tuple[str, int, bool]]) -> bytes:
    """Each track's name, its parent's uuid or 0, and whether it is a counter. The uuids count from 1."""
    names, parents, are_counters = np.array(described, object).reshape(-1, 3).T
    fields = wire.integers(_UUID, np.arange(len(names)) + 1) + wire.strings(_TRACK_NAME, names)
    fields[parents > 0] += wire.integers(_PARENT, parents[parents > 0])
    fields[are_counters.astype(bool)] += wire.strings(_IS_COUNTER, [""])
    return _packets(wire.nested(_TRACK_DESCRIPTOR, fields))


def events(times: Ints, types: ArrayLike, uuids: Ints, bodies: Fields) -> bytes:
    fields = wire.integers(_TYPE, types) + wire.integers(_TRACK, uuids) + bodies
    return _packets(wire.nested(_TRACK_EVENT, fields), wire.integers(_TIMESTAMP, times))


def counter_values(values: Floats) -> Fields:
    return wire.fixed(_COUNTER_VALUE, values)


def flows(ids: Ints) -> Fields:
    return wire.fixed(_FLOW, ids.astype(np.int64))


def bodies(names: list[str], categories: list[str], args: list[dict[str, Any]]) -> Fields:
    """The fields of each event that do not depend on any other event."""
    fields = _repeating(_NAME, names)
    fields += np.where(wire.column(categories).astype(bool), _repeating(_CATEGORY, categories), wire.column([b""]))
    keys, values = list(chain.from_iterable(args)), wire.column(chain.from_iterable(map(dict.values, args)))
    annotations = wire.nested(_ANNOTATION, _repeating(_KEY, keys) + _values(values)).tolist()
    ends = np.cumsum(list(map(len, args)), dtype=np.int64).tolist()
    return fields + wire.column(map(b"".join, map(annotations.__getitem__, map(slice, [0, *ends], ends))))


def _packets(payloads: Fields, times: Fields | None = None) -> bytes:
    head = wire.integers(_SEQUENCE, [1])
    return wire.joined(wire.nested(_PACKET, (head if times is None else times + head) + payloads))


def _repeating(field: int, values: list[str]) -> Fields:
    """Strings of which few differ."""
    distinct: Interner[str] = Interner()
    numbers = np.fromiter(map(distinct.__getitem__, values), np.intp, len(values))
    return wire.strings(field, distinct)[numbers]


def _values(values: NDArray[np.object_]) -> Fields:
    types: Interner[type] = Interner()
    numbers = np.fromiter(map(types.__getitem__, map(type, values.tolist())), np.intp, len(values))
    fields = np.empty(len(values), object)
    for kind, number in types.items():
        rows = np.flatnonzero(numbers == number)
        fields[rows] = _of_one_type(kind, values[rows])
    return fields


def _of_one_type(kind: type, values: NDArray[np.object_]) -> Fields:
    if kind is str:
        return wire.strings(_STRING, values)
    if kind is float:
        return wire.fixed(_DOUBLE, values.astype(float))
    if kind not in (int, bool):
        return wire.nested(_STRING, wire.column(map(msgspec.json.encode, values)))
    try:
        return wire.integers(_INT if kind is int else _BOOL, values)
    except OverflowError:
        fits = (values >= INT64.start) & (values < INT64.stop)
        fields = wire.integers(_INT, np.where(fits, values, 0))
        fields[~fits] = wire.strings(_STRING, map(str, values[~fits]))
        return fields
