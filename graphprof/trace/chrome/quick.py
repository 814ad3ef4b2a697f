"""Decodes events that hold no surprise, much faster than `Event` does. It fails at any other.

Each category that a file has shown so far gets a struct of its own, with only the args that matter for it, so that a
block of events decodes in one pass.
"""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Raw

from graphprof.trace.chrome.events import Event, Label
from graphprof.trace.chrome.microseconds import EXACT_US


class Layout(NamedTuple):
    """The fields that are decoded from a category's events."""

    phases: tuple[str, ...]
    group: int | None = None  # events of one group stay together and in order; those of none are dropped
    args: type[msgspec.Struct] | None = None


class QuickDecoder:
    def __init__(self, layouts: Mapping[str, Layout], large_times: bool) -> None:
        """`large_times` keeps `ts` as text, for times that a double cannot hold."""
        self._groups = {_struct(cat, layout, large_times): layout.group for cat, layout in layouts.items()}
        union = functools.reduce(operator.or_, self._groups)
        self.decode = msgspec.json.Decoder(list[union]).decode  # type: ignore[valid-type]

    def grouped(self, events: Sequence[Event]) -> list[list[Event]]:
        """Python reads a field much faster from a list whose objects are nearly all of one type."""
        groups: dict[int | None, list[Event]] = {group: [] for group in self._groups.values()}
        lists = {kind: groups[group] for kind, group in self._groups.items()}
        for event in events:
            lists[type(event)].append(event)
        return [members for group, members in groups.items() if group is not None]


@functools.lru_cache(maxsize=256)
def _struct(cat: str, layout: Layout, large_times: bool) -> Any:
    exact = Annotated[float, msgspec.Meta(gt=-EXACT_US, lt=EXACT_US)]
    ph = ("ph", Literal[layout.phases])
    ts = ("ts", Raw, Raw(b"null")) if large_times else ("ts", exact, math.nan)
    fields: list[Any] = [ph, ts]
    if layout.group is not None:  # in the order that they are written, which is the order that msgspec tries
        fields = [ph, *((name, Label, None) for name in ("name", "pid", "tid")), ts, ("dur", float, math.nan)]
    if layout.args:
        fields.append(("args", layout.args, layout.args()))
    return msgspec.defstruct("QuickEvent", fields, namespace={"cat": cat}, tag_field="cat", tag=cat, gc=False)
