"""The saved state of one thing each. `restore` writes only what has changed, since memory may be read-only."""

import contextlib
import weakref
from typing import Any

import numpy as np

from graphprof.capture.tuning import settings
from graphprof.capture.tuning.holders import Holder


class SavedSetting:
    def __init__(self, setting: settings.Setting) -> None:
        self._read, self._write = setting
        self._value = self._read()

    def has_changed(self) -> bool:
        try:
            return not settings.is_equal(self._read(), self._value)
        except RuntimeError:  # torch will not read an older switch while a newer one disagrees with it
            return True

    def restore(self) -> None:
        if self.has_changed():
            self._write(self._value)


class SavedHolder:
    def __init__(self, holder: Holder) -> None:
        self.holder, self.values = holder, holder.read()

    @property
    def name(self) -> str:
        return self.holder.name_of_change(self.values)

    def has_changed(self) -> bool:
        return not self.holder.holds(self.values)

    def restore(self) -> None:
        if self.holder.may_rewind and self.has_changed():
            self.holder.write(self.values)


class SavedArray:
    def __init__(self, name: str, array: np.ndarray) -> None:
        self.name, self._array, self._bytes = name, array, array.tobytes()

    def has_changed(self) -> bool:
        return self._array.tobytes() != self._bytes

    def restore(self) -> None:
        if self.has_changed():
            self._array[...] = np.frombuffer(self._bytes, self._array.dtype).reshape(self._array.shape)


class SavedStorage:
    """The bytes under any number of tensors, so that views, ties and strides need no care."""

    def __init__(self, torch: Any, name: str, storage: Any, on_gpu: bool) -> None:
        self.name, self.storage, self._torch = name, storage, torch
        self.copy = self._bytes().to(storage.device if on_gpu else "cpu", copy=True)

    def _bytes(self) -> Any:
        return self._torch.empty(0, dtype=self._torch.uint8, device=self.storage.device).set_(self.storage)

    def has_changed(self) -> bool:
        """On a GPU, writing is cheaper than asking."""
        return self.storage.device.type != "cpu" or not self._torch.equal(self._bytes(), self.copy)

    def restore(self) -> None:
        if self.storage.nbytes() < len(self.copy):
            self.storage.resize_(len(self.copy))
        if self.has_changed():
            self._bytes()[: len(self.copy)].copy_(self.copy)


class SavedTensor:
    """Which memory a tensor uses, and how."""

    def __init__(self, name: str, tensor: Any) -> None:
        self.name, self.tensor, self._version = name, tensor, _version(tensor)
        self._requires_grad = tensor.requires_grad
        self._data = tensor.data if storage_of(tensor) is not None else None

    def was_written(self) -> bool:
        return _version(self.tensor) != self._version

    def _has_moved(self) -> bool:
        return self._data is not None and _layout(self.tensor) != _layout(self._data)

    def restore(self) -> None:
        if self._has_moved():
            self.tensor.data = self._data
        if self.tensor.requires_grad != self._requires_grad and self.tensor.is_leaf:
            self.tensor.requires_grad_(self._requires_grad)

    def restore_value(self) -> None:
        """Into the memory that it has now, from that of its storage."""
        if self._has_moved():
            self.tensor.data.copy_(self._data)


class SavedGradient:
    """Most steps make a new gradient. The old one is not kept alive, or the GPU would have to hold both."""

    def __init__(self, tensor: Any, on_gpu: bool) -> None:
        self._tensor, self.copy = tensor, None
        if (gradient := tensor.grad) is not None:
            self._original = weakref.ref(gradient)
            stays = on_gpu or storage_of(gradient) is None
            self.copy = gradient.detach().to(gradient.device if stays else "cpu", copy=True)

    def restore(self) -> None:
        original = None if self.copy is None else self._original()
        self._tensor.grad = None
        if original is not None and not original.is_sparse:
            self._tensor.grad = original
            self.restore_value()
        elif self.copy is not None:
            self._tensor.grad = self.copy.to(self._tensor.device, copy=True)

    def restore_value(self) -> None:
        if self.copy is not None and self._tensor.grad is not None:
            self._tensor.grad.detach().copy_(self.copy)


def storage_of(tensor: Any) -> Any:
    """None for a tensor that has no memory of its own: a sparse one, a wrapper, or one on the meta device."""
    with contextlib.suppress(RuntimeError, ValueError):
        if not tensor.is_nested and (storage := tensor.untyped_storage()).data_ptr():
            return storage
    return None


def _layout(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else tensor._version
