"""The messages of Perfetto's format that an export uses, with the field numbers of perfetto_trace.proto."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from graphprof.export import wire
from graphprof.export.wire import Fields, Objects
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
    has_parent, are_counters = parents > 0, are_counters.astype(bool)
    fields += wire.placed(len(names), [(has_parent, wire.integers(_PARENT, parents[has_parent]))])
    fields += wire.placed(len(names), [(are_counters, wire.strings(_IS_COUNTER, [""]))])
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
    has_category = wire.column(categories).astype(bool)
    category = wire.placed(len(names), [(has_category, _repeating(_CATEGORY, list(filter(None, categories))))])
    keys, values = list(chain.from_iterable(args)), list(chain.from_iterable(map(dict.values, args)))
    annotations = wire.nested(_ANNOTATION, _repeating(_KEY, keys) + _values(values))
    return _repeating(_NAME, names) + category + annotations.grouped(np.fromiter(map(len, args), np.int64, len(args)))


def _packets(payloads: Fields, times: Fields | None = None) -> bytes:
    head = wire.integers(_SEQUENCE, [1])
    return wire.nested(_PACKET, (head if times is None else times + head) + payloads).joined()


def _repeating(field: int, values: list[str]) -> Fields:
    """Strings of which few differ."""
    distinct: Interner[str] = Interner()
    numbers = np.fromiter(map(distinct.__getitem__, values), np.intp, len(values))
    return wire.strings(field, distinct).take(numbers)


def _values(values: list[Any]) -> Fields:
    types: Interner[type] = Interner()
    numbers = np.fromiter(map(types.__getitem__, map(type, values)), np.intp, len(values))
    column, masks = wire.column(values), {kind: numbers == number for kind, number in types.items()}
    return wire.placed(len(values), [(mask, _of_one_type(kind, column[mask])) for kind, mask in masks.items()])


def _of_one_type(kind: type, values: Objects) -> Fields:
    if kind is str:
        return wire.strings(_STRING, values)
    if kind is float:
        return wire.fixed(_DOUBLE, values.astype(float))
    if kind not in (int, bool):
        return wire.byte_strings(_STRING, map(msgspec.json.encode, values))
    try:
        return wire.integers(_INT if kind is int else _BOOL, values)
    except OverflowError:
        fits = (values >= INT64.start) & (values < INT64.stop)
        digits = wire.strings(_STRING, map(str, values[~fits]))
        return wire.placed(len(values), [(fits, wire.integers(_INT, values[fits])), (~fits, digits)])
