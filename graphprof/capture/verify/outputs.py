"""Copies of what a function returned, taken before a later replay can overwrite them."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphprof.common.errors import GraphprofError

ROOT = "output"


@dataclass(frozen=True)
class Leaf:
    """One tensor, array or plain value."""

    values: np.ndarray
    dtype: str  # as the framework names it, since bfloat16 is held as float32


def snapshot(result: Any) -> dict[str, Leaf]:
    """The leaves of a result by path, such as `output['logits'][0]`."""
    return dict(_leaves(result, ROOT, ()))


def _leaves(value: Any, path: str, parents: tuple[int, ...]) -> Iterator[tuple[str, Leaf]]:
    if value is None or id(value) in parents:
        return
    if (array := _array(value)) is not None:
        yield path, Leaf(array, str(getattr(value, "dtype", array.dtype)).rpartition(".")[2])
        return
    for step, child in _children(value, path):
        yield from _leaves(child, path + step, (*parents, id(value)))


def _children(value: Any, path: str) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return [(f".{name}", item) for name, item in zip(value._fields, value, strict=True)]
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | Iterator):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if dataclasses.is_dataclass(value):
        return [(f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(value, "__dict__"):  # such as a model's cache
        return [(f".{name}", item) for name, item in vars(value).items() if not name.startswith("_")]
    if "__eq__" in vars(type(value)) or type(value).__module__ == "torch":  # a dtype, a device, a Decimal
        return [("", repr(value))]
    raise GraphprofError(f"{path} is a {type(value).__name__}, which cannot be compared; return tensors or numbers")


def _array(value: Any) -> np.ndarray | None:
    if isinstance(value, str | bytes) or (isinstance(value, int) and value.bit_length() > 63):
        return np.array(value, object)
    if hasattr(value, "detach") and hasattr(value, "is_sparse"):
        return _from_torch(value)
    if hasattr(value, "to_numpy"):  # Quadrants, pandas
        value = value.to_numpy()
    elif hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy
        value = value.get()
    elif not hasattr(value, "__array__") and callable(getattr(value, "numpy", None)):  # Warp, Paddle
        value = value.numpy()
    if not isinstance(value, int | float | complex) and not hasattr(value, "__array__"):
        return None
    array = np.array(value, copy=True)
    # JAX's bfloat16 and float8 are numpy extension types.
    return array.astype(np.float32) if array.dtype.kind == "V" and array.dtype.names is None else array


def _from_torch(tensor: Any) -> np.ndarray:
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):  # a DTensor: gathering it would be a collective
        tensor = tensor.to_local()
    tensor = (tensor.dequantize() if tensor.is_quantized else tensor.to_dense()).cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return tensor.resolve_conj().resolve_neg().numpy().copy()
