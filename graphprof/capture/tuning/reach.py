"""Finds what a step can reach: through its closure, the globals that it names, and their attributes and items."""

import contextlib
import functools
import io
import random
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from graphprof.capture.tuning import holders
from graphprof.capture.tuning.holders import CONTAINERS, Holder
from graphprof.capture.tuning.origin import is_library

# A longer container is a data set. Its own contents are saved, but its items are not looked into.
MOST_ITEMS = 10_000
# A few seconds of walking. The nearest objects come first, and a large model has a tenth as many.
MOST_OBJECTS = 500_000
# A library's wrapper has the model within this many of its objects. Further on lies the whole process.
MOST_FOREIGN_HOPS = 4

_LEAVES = (type(None), bool, int, float, complex, str, bytes, ModuleType)
# What these hold moves on outside Python's memory, so an object that has one would be broken by rewinding it.
_LIVE_PACKAGES = {"threading", "_thread", "queue", "_queue", "multiprocessing", "concurrent", "socket", "asyncio"}
_NAMESPACES = ("SimpleNamespace", "Namespace")


@dataclass
class Found:
    holders: list[Holder] = field(default_factory=list)
    own_holders: list[Holder] = field(default_factory=list)  # those of them that are no library's affair
    tensors: list[tuple[str, Any]] = field(default_factory=list)  # each with its name
    arrays: list[tuple[str, np.ndarray]] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)  # of random numbers
    modules: list[Any] = field(default_factory=list)
    optimizers: list[Any] = field(default_factory=list)


class Reach:
    """Meets each object once, however often it is asked."""

    def __init__(self, torch: Any, own_package: str) -> None:
        """`own_package` counts as the program's even where it is installed like a library."""
        self._torch, self._own_package = torch, own_package
        self._seen: dict[int, object] = {}  # the objects are held, or their ids could be used again
        self._variables: set[tuple[int, str]] = set()
        self._queue: deque[tuple[Any, str, bool, int]] = deque()
        self._found = Found()
        optim = torch.optim
        self._stateful = (
            torch.nn.Module,
            optim.Optimizer,
            optim.lr_scheduler.LRScheduler,
            torch.amp.GradScaler,
            torch.utils.data.DataLoader,  # with persistent workers it keeps its iterator
        )
        self._generators = torch.Generator, random.Random, np.random.RandomState, np.random.BitGenerator

    def find(self, root: object, name: str) -> Found:
        self._found, limit = Found(), len(self._seen) + MOST_OBJECTS
        self._queue = deque([(root, name, True, 0)])
        while self._queue and len(self._seen) < limit:
            value, name, may_rewind, hops = self._queue.popleft()
            if id(value) not in self._seen and not issubclass(type(value), _LEAVES):
                self._seen[id(value)] = value
                with contextlib.suppress(Exception):  # any object may refuse to be looked into
                    self._visit(value, name, may_rewind, hops)
        return self._found

    def _visit(self, value: Any, name: str, may_rewind: bool, hops: int) -> None:
        kind, found = type(value), self._found  # isinstance() would wake a lazy proxy
        if issubclass(kind, self._torch.Tensor):
            found.tensors.append((name, value))
            inner = value.__tensor_flatten__()[0] if hasattr(kind, "__tensor_flatten__") else ()
            self._queue.extend((each, name, True, hops) for each in [vars(value), *(getattr(value, n) for n in inner)])
        elif issubclass(kind, np.ndarray):
            if may_rewind and value.flags.writeable and kind is not np.memmap and not value.dtype.hasobject:
                found.arrays.append((name, value))
        elif issubclass(kind, np.random.Generator):
            self._queue.append((value.bit_generator, name, True, hops))
        elif issubclass(kind, self._generators):
            found.generators += [value] * (kind is not random.SystemRandom)
        elif issubclass(kind, (*CONTAINERS, tuple)):
            self._container(value, name, may_rewind, hops)
            if self._is_own(kind.__module__):  # a subclass has attributes too
                self._instance(value, name, hops)
        elif kind is FunctionType:
            self._function(value, hops)
        elif kind in (MethodType, staticmethod, classmethod):
            self._queue.append((getattr(value, "__self__", None), "self", True, hops))
            self._queue.append((value.__func__, name, True, hops))
        elif issubclass(kind, functools.partial):
            self._queue.extend((each, name, may_rewind, hops) for each in (value.func, value.args, value.keywords))
        elif issubclass(kind, type):
            self._class(value)
        elif not _is_live(value):
            self._instance(value, name, hops)

    def _container(self, value: Any, name: str, may_rewind: bool, hops: int) -> None:
        if not isinstance(value, tuple):
            kind = holders.Dictionary if isinstance(value, dict) else holders.Collection
            self._hold(kind(name, may_rewind, value), hops)
        if len(value) <= MOST_ITEMS:
            items = list(value.items() if isinstance(value, dict) else enumerate(value))
            self._queue.extend((item, holders.member(name, key), may_rewind, hops) for key, item in items)

    def _function(self, function: FunctionType, hops: int) -> None:
        is_own = self._is_own(function.__globals__.get("__name__"))
        if not is_own and hops >= MOST_FOREIGN_HOPS:
            return
        hops = 0 if is_own else hops + 1
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._variable(holders.Attribute, name, cell, "cell_contents", is_own, hops)
        self._variable(holders.Attribute, function.__name__, function, "__defaults__", is_own, hops)
        self._queue.extend(
            (each, function.__name__, is_own, hops) for each in (function.__kwdefaults__, vars(function))
        )
        names = sorted(set(_names_in(function.__code__))) if is_own else []
        spaces = [function.__globals__]
        for space in spaces:  # which grows as `package.module.name` is followed
            for name in names:
                self._variable(holders.Global, name, space, name, True, 0)
                module = space.get(name)
                is_followed = type(module) is ModuleType and self._is_own(module.__name__)
                if is_followed and all(vars(module) is not each for each in spaces):
                    spaces.append(vars(module))

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            for key, value in vars(base).items() if self._is_own(base.__module__) else ():
                if hasattr(type(value), "__get__"):
                    self._queue.append((value, key, True, 0))
                elif not key.startswith("__"):
                    self._variable(holders.Attribute, f"{base.__name__}.{key}", base, key, True, 0)

    def _instance(self, value: Any, name: str, hops: int) -> None:
        kind, attributes = type(value), {}
        with contextlib.suppress(AttributeError):
            attributes = object.__getattribute__(value, "__dict__")
        if issubclass(kind, self._stateful):
            self._found.modules += [value] * issubclass(kind, self._torch.nn.Module)
            self._found.optimizers += [value] * issubclass(kind, self._torch.optim.Optimizer)
            may_rewind = True
        elif self._is_own(kind.__module__) or kind.__name__ in _NAMESPACES:
            may_rewind = not any(map(_is_live, attributes.values()))
        elif is_stream(value) or hops >= MOST_FOREIGN_HOPS or kind.__module__.startswith("torch._"):
            return  # the last is the compiler, whose caches hold tensors too
        else:  # a library's object that holds tensors, such as a cache or an average, is part of the model
            may_rewind = any(map(self._has_tensor, attributes.values())) and not any(map(_is_live, attributes.values()))
        hops = 0 if may_rewind or self._is_own(kind.__module__) else hops + 1
        self._queue.extend([(attributes, name, may_rewind, hops), (kind, name, True, 0)])
        for base in kind.__mro__:
            for key, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(slot, MemberDescriptorType):
                    self._variable(holders.Attribute, f"{name}.{key}", value, key, may_rewind, hops)

    def _variable(self, kind: type[Holder], name: str, owner: Any, key: str, may_rewind: bool, hops: int) -> None:
        if (id(owner), key) not in self._variables:
            self._variables.add((id(owner), key))
            self._hold(holder := kind(name, may_rewind, owner, key), hops)
            self._queue.extend((value, name, may_rewind, hops) for value in holder.read())

    def _hold(self, holder: Holder, hops: int) -> None:
        self._found.holders.append(holder)
        self._found.own_holders += [holder] * (holder.may_rewind or not hops)

    def _is_own(self, module: str | None) -> bool:
        return str(module).partition(".")[0] == self._own_package or not is_library(module)

    def _has_tensor(self, value: Any) -> bool:
        return issubclass(type(value[0] if type(value) in (list, tuple) and value else value), self._torch.Tensor)


def package_of(step: Any) -> str:
    """The package that defines the step, unless that is a wrapper's."""
    package = str(getattr(getattr(step, "func", step), "__module__", "")).partition(".")[0]
    return "" if package in ("torch", "graphprof", *sys.stdlib_module_names) else package


def is_stream(value: object) -> bool:
    """Whether the value is an iterator whose place cannot be saved."""
    kind = type(value)
    if not hasattr(kind, "__next__") or issubclass(kind, io.IOBase):
        return False
    return is_library(kind.__module__) or any(map(_is_live, getattr(value, "__dict__", {}).values()))


def _is_live(value: Any) -> bool:
    if issubclass(type(value), io.IOBase):  # a log that is only written to does not depend on the object around it
        return not value.closed and value.readable()
    return any(str(base.__module__).partition(".")[0] in _LIVE_PACKAGES for base in type(value).__mro__)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
