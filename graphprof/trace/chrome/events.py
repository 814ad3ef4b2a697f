"""The fields of an event that graphprof reads."""

import functools
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from msgspec import Raw

from graphprof.trace.model import Ints

Label = str | int | float | None
_Args = TypeVar("_Args", bound=msgspec.Struct)

UNDECODABLE = (msgspec.DecodeError, ValueError)  # the first is not a ValueError in older releases
NOT_SLICES = frozenset("MCsftiIbenNODPRvVc")  # Chrome's phases that have no duration

_DIGITS = re.compile(r"(-?\d{1,18})\D*$")


class Event(msgspec.Struct, gc=False):
    ph: Label = None
    cat: Label = None
    name: Label = None
    pid: Label = None
    tid: Label = None
    ts: Raw = Raw(b"null")
    dur: Raw = Raw(b"null")
    args: Raw = Raw(b"{}")


Decode = Callable[[bytes], list[Event]]

_EVENT = msgspec.json.Decoder(Event)


def is_event(text: bytes) -> bool:
    try:
        _EVENT.decode(text)
    except UNDECODABLE:
        return False
    return True


def trailing_integer(label: Label) -> int:
    """7 for `7`, `"7"` and `"stream 7"`; 0 where there is none."""
    found = _DIGITS.search(str(int(label) if isinstance(label, float) else label)[-64:])
    return int(found[1]) if found else 0


def packed(values: Sequence[int]) -> bytes:
    """The bytes of these values, as an int64 array holds them."""
    try:
        return struct.pack(f"{len(values)}q", *values)
    except struct.error:  # ids are unsigned, and -1 is sometimes written as 2**64 - 1
        return struct.pack(f"{len(values)}Q", *(value % (1 << 64) for value in values))


def integers(values: Sequence[int]) -> Ints:
    """Twice as fast as np.fromiter."""
    return np.frombuffer(packed(values), np.int64)


class ArgsDecoder(Generic[_Args]):
    """Decodes the `args` of many events at once. A value of the wrong type costs that value, never the event."""

    def __init__(self, kind: type[_Args]) -> None:
        self._kind = kind

    @functools.cached_property
    def _many(self) -> "msgspec.json.Decoder[list[_Args]]":
        return msgspec.json.Decoder(list[self._kind], strict=False)  # type: ignore[name-defined]

    def _one(self, text: str | bytes) -> _Args:
        return msgspec.json.decode(text, type=self._kind, strict=False)

    def __call__(self, events: Sequence[Event]) -> list[_Args]:
        args: list[Any] = [event.args for event in events]
        if args and not isinstance(args[0], Raw):  # from a quick decoder
            return args
        try:
            return self._many.decode(b"[%b]" % b",".join(args))
        except UNDECODABLE:
            return [self._lenient(bytes(event.args).decode(errors="replace")) for event in events]

    def _lenient(self, text: str) -> _Args:
        try:
            return self._one(text)
        except UNDECODABLE:
            pass
        try:
            fields = msgspec.json.decode(text, type=dict[str, Raw])
        except UNDECODABLE:
            return self._kind()
        wanted = self._kind.__struct_encode_fields__
        usable = {key: fields[key] for key in wanted if key in fields and self._fits(key, fields[key])}
        return self._one(msgspec.json.encode(usable))

    def _fits(self, key: str, value: Raw) -> bool:
        try:
            self._one(msgspec.json.encode({key: value}))
        except UNDECODABLE:
            return False
        return True
