"""The fields of an event that graphprof reads."""

import re
from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec
import numpy as np
from msgspec import Raw

from graphprof.trace.model import Ints

Label = str | int | float | None
_Args = TypeVar("_Args", bound=msgspec.Struct)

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
