"""Decoders for events that hold no surprise, which are much faster than `Event`'s. They fail at any other.

Each category gets a struct of its own, with just the fields that are read and `args` decoded in the same pass.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Raw

from graphprof.trace.chrome.events import Event, Label
from graphprof.trace.chrome.timing import EXACT_US

Decode = Callable[[bytes], list[Event]]


class Category(NamedTuple):
    name: str
    read: bool  # else its events are decoded only as far as `ts`
    args: type[msgspec.Struct] | None = None


@functools.lru_cache(maxsize=16)
def decoder(categories: frozenset[Category], large_times: bool) -> Decode | None:
    """`large_times` keeps `ts` as text, for times that a double cannot hold."""
    if not categories:
        return None
    exact = Annotated[float, msgspec.Meta(gt=-EXACT_US, lt=EXACT_US)]
    ts = ("ts", Raw, Raw(b"null")) if large_times else ("ts", exact, math.nan)
    union = functools.reduce(operator.or_, (_struct(category, ts) for category in categories))
    return msgspec.json.Decoder(list[union]).decode  # type: ignore[valid-type]


def _struct(category: Category, ts: Any) -> Any:
    fields = [ts]
    if category.read:
        fields += [("ph", Literal["X", "C"]), ("dur", float, math.nan)]
        fields += [(name, Label, None) for name in ("name", "pid", "tid")]
    if category.args:
        fields.append(("args", category.args, category.args()))
    constants = {"cat": category.name, "read": category.read}
    return msgspec.defstruct(
        "QuickEvent", fields, namespace=constants, tag_field="cat", tag=category.name, kw_only=True, gc=False
    )
