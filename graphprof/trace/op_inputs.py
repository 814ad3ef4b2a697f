"""The inputs of an op, as the profiler recorded them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

# The JSON text of an op's shapes, dtypes, values and strides, each empty where it was not recorded.
InputsText = tuple[bytes, bytes, bytes, bytes]


@dataclass(frozen=True)
class OpInputs:
    """Lists with an item for each argument, or empty lists. They come from a file, so check an item's type."""

    text: InputsText

    @cached_property
    def shapes(self) -> list[Any]:
        """Such as `[[2, 3], [3, 4], []]`. A list of tensors nests one level deeper."""
        return _items(self.text[0])

    @cached_property
    def dtypes(self) -> list[Any]:
        """Such as `["float", "c10::BFloat16", "Scalar"]`."""
        return _items(self.text[1])

    @cached_property
    def values(self) -> list[Any]:
        """Arguments that are not tensors, such as `[None, [2, 2], False]`. Only of ops whose work depends on them."""
        return [_value(item) for item in _items(self.text[2])]

    @cached_property
    def strides(self) -> list[Any]:
        """Each input's strides, kept only for ops whose work depends on them."""
        return _items(self.text[3])


def decoded(text: bytes | str) -> Any:
    """The value of a JSON text. None where the text is not JSON."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _items(text: bytes) -> list[Any]:
    items = decoded(text)
    return items if isinstance(items, list) else []


def _value(item: Any) -> Any:
    """torch writes each value as Python prints it, and a whole float with a bare point (`0.`)."""
    if not isinstance(item, str):
        return item
    return decoded(item.lower() + ("0" if item.endswith(".") else ""))
