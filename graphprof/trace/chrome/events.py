"""The fields of an event that graphprof reads, and their exact conversion to numbers."""

import re
from collections.abc import Sequence
from decimal import Decimal, DecimalException
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from msgspec import Raw

from graphprof.trace.model import Floats, Ints

Label = str | int | float | None
_Args = TypeVar("_Args", bound=msgspec.Struct)

_MAX_US = 4e15  # the year 2096; a start plus a length still fits int64 ns
_EXACT_US = 2.0**43  # below this, a double resolves nanoseconds
_FLOATS = msgspec.json.Decoder(list[float])
_DIGITS = re.compile(r"(-?\d{1,18})\D*$")


class Event(msgspec.Struct, gc=False):
    ph: Label = None
    cat: Label = None
    name: Label = None
    pid: Label = None
    tid: Label = None
    ts: Raw = Raw(b"null")  # kept as text: a double cannot hold nanoseconds since 1970
    dur: Label = None
    args: Raw = Raw(b"{}")


def times(events: Sequence[Event]) -> tuple[Ints, Ints]:
    """Start and length in ns. The length is negative where either is unusable."""
    stamps = [event.ts for event in events]
    start, known = _starts(stamps)
    length_us = _floats([event.dur for event in events])
    known &= (length_us >= 0) & (length_us < _MAX_US)
    return start, np.where(known, _ns(np.where(known, length_us, 0)), -1)


def starts(events: Sequence[Event]) -> tuple[Ints, Any]:
    """Start in ns, and whether it is known."""
    return _starts([event.ts for event in events])


def _starts(stamps: Sequence[Raw]) -> tuple[Ints, Any]:
    text = b"[%b]" % b",".join(stamps)
    if b'"' in text:
        text = text.replace(b'"', b"")
    try:
        us = np.array(_FLOATS.decode(text))
    except (msgspec.DecodeError, msgspec.ValidationError):
        return _starts_one_by_one(stamps)
    size = np.abs(us).max(initial=0)
    if len(us) != len(stamps) or size >= _MAX_US:
        return _starts_one_by_one(stamps)
    if size < _EXACT_US:
        return _ns(us), np.ones(len(us), bool)
    if b"e" in text or b"E" in text or b"-" in text:
        return _starts_one_by_one(stamps)
    fraction = _fractions(text, len(us))
    return np.rint(us - fraction / 1000).astype(np.int64) * 1000 + fraction, np.ones(len(us), bool)


def _ns(us: Floats) -> Ints:
    whole = np.floor(us)  # scaling the whole number at once would round it
    return whole.astype(np.int64) * 1000 + np.rint((us - whole) * 1000).astype(np.int64)


def _fractions(text: bytes, length: int) -> Ints:
    """The nanoseconds after the point of each number in a JSON array, from its digits."""
    chars = np.frombuffer(text + b"    ", np.uint8)
    points = np.flatnonzero(chars == ord("."))
    tenths = np.zeros(len(points), np.int64)
    inside = np.ones(len(points), bool)
    for place in range(1, 5):
        digit = chars[points + place] - np.uint8(ord("0"))
        inside &= digit < 10
        tenths = tenths * 10 + digit * inside
    if len(points) == length:
        return (tenths + 5) // 10
    fraction = np.zeros(length, np.int64)
    fraction[np.searchsorted(np.flatnonzero(chars == ord(",")), points)] = (tenths + 5) // 10
    return fraction


def _starts_one_by_one(stamps: Sequence[Raw]) -> tuple[Ints, Any]:
    start, known = np.zeros(len(stamps), np.int64), np.zeros(len(stamps), bool)
    for row, stamp in enumerate(stamps):
        try:
            us = Decimal(bytes(stamp).strip(b'"').decode("latin-1"))
            if abs(us) < _MAX_US:
                start[row], known[row] = round(us * 1000), True
        except DecimalException:
            continue
    return start, known


def _floats(values: Sequence[Any]) -> Floats:
    try:
        return np.array(values, np.float64)
    except (ValueError, OverflowError):
        return np.array([number(value) for value in values])


def number(value: Any) -> float:
    """NaN for anything that is not a number or the text of one."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def trailing_integer(label: Label) -> int:
    """7 for `7`, `"7"` and `"stream 7"`; 0 where there is none."""
    found = _DIGITS.search(str(int(label) if isinstance(label, float) else label)[-64:])
    return int(found[1]) if found else 0


def integers(values: Sequence[int]) -> Ints:
    try:
        return np.array(values, np.int64)
    except OverflowError:  # ids are unsigned, and -1 is sometimes written as 2**64 - 1
        return np.array([value % (1 << 64) for value in values], np.uint64).view(np.int64)


class ArgsDecoder(Generic[_Args]):
    """Decodes the `args` of many events at once. A value of the wrong type costs that value, never the event."""

    def __init__(self, kind: type[_Args]) -> None:
        self._kind = kind
        self._many = msgspec.json.Decoder(list[kind], strict=False)  # type: ignore[valid-type]
        self._one = msgspec.json.Decoder(kind, strict=False)
        self._fields = msgspec.json.Decoder(dict[str, Raw])

    def __call__(self, events: Sequence[Event]) -> list[_Args]:
        try:
            return self._many.decode(b"[%b]" % b",".join([event.args for event in events]))
        except ValueError:
            return [self._lenient(bytes(event.args).decode(errors="replace")) for event in events]

    def _lenient(self, text: str) -> _Args:
        try:
            return self._one.decode(text)
        except ValueError:
            pass
        try:
            fields = self._fields.decode(text)
        except ValueError:
            return self._kind()
        wanted = self._kind.__struct_encode_fields__
        usable = {key: fields[key] for key in wanted if key in fields and self._fits(key, fields[key])}
        return self._one.decode(msgspec.json.encode(usable))

    def _fits(self, key: str, value: Raw) -> bool:
        try:
            self._one.decode(msgspec.json.encode({key: value}))
        except ValueError:
            return False
        return True
