"""An iterator cannot be put back, so each is asked for only a few steps' batches, which are then served again."""

import copy
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from graphprof.capture.tuning.holders import Holder
from graphprof.capture.tuning.reach import MOST_ITEMS, is_stream
from graphprof.common.errors import GraphprofError
from graphprof.switches.undo_log import UndoLog

# Enough to pass through a usual cycle of gradient accumulation, and for the libraries to set themselves up.
CYCLE_STEPS = 4
_END = object()  # of an epoch. A loader with persistent workers goes on with the same iterator


class Feed:
    """Stands in for one iterator, on the step's thread."""

    def __init__(self, torch: Any, name: str, source: Any) -> None:
        self._torch, self.feed_name, self._source, self._thread = torch, name, source, threading.get_ident()
        self._served: list[Any] = []
        self.place = self.waited_ns = 0

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if threading.get_ident() != self._thread:
            return next(self._source)
        if self.place == len(self._served):
            began = time.perf_counter_ns()
            self._served.append(next(self._source, _END))
            self.waited_ns += time.perf_counter_ns() - began
        item, self.place = self._served[self.place], self.place + 1
        if item is _END:
            raise StopIteration
        # New containers around the same tensors, since a step may do `batch.pop("labels")`.
        return self._torch.utils._pytree.tree_map(self._shallow_copy, item)

    @property
    def items(self) -> list[Any]:
        return [each for each in self._served if each is not _END]

    def _shallow_copy(self, leaf: object) -> object:
        return copy.copy(leaf) if hasattr(leaf, "__dict__") and not self._torch.is_tensor(leaf) else leaf

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


class Feeds:
    def __init__(self, torch: Any, step: Callable[[], object], log: UndoLog) -> None:
        """Undoing `log` puts the iterators back in their places."""
        self._torch, self._log, self._steps = torch, log, 0
        self._feeds: dict[int, Feed] = {}
        self._step = self._with_feeds("step", step)

    def fill(self, holders: Iterable[Holder]) -> None:
        """Run the step until every iterator in these holders has given the batches that will be served again."""
        self._stand_in(holders)
        self._cycle()
        if self._stand_in(holders):  # the step has made an iterator, on first use or for a new epoch
            self._cycle()

    def _cycle(self) -> None:
        try:
            for _ in range(CYCLE_STEPS):
                self.step()
        except StopIteration as error:
            raise GraphprofError(f"tune() needs batches for {CYCLE_STEPS} steps, and the step's ran out") from error

    def _stand_in(self, holders: Iterable[Holder]) -> bool:
        """Returns whether there was a new iterator."""
        known = len(self._feeds)
        for holder in holders:
            values = holder.read()  # of a dictionary, its keys too
            pairs = [(each, self._with_feeds(holder.name, each)) for each in values[: 2 * MOST_ITEMS]]
            if swapped := [(old, new) for old, new in pairs if new is not old]:
                self._log.defer(functools.partial(_swap_back, holder, swapped))
                holder.write([new for _, new in pairs] + values[len(pairs) :])
        return len(self._feeds) > known

    def _with_feeds(self, name: str, value: Any) -> Any:
        """The value itself, if it holds no iterator. A tuple or a partial cannot be changed, and is made anew."""
        kind = type(value)
        if kind is tuple and len(value) <= MOST_ITEMS:
            items = tuple(self._with_feeds(name, each) for each in value)
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if kind is functools.partial and (args := self._with_feeds(name, value.args)) is not value.args:
            keywords = {key: self._with_feeds(key, each) for key, each in value.keywords.items()}
            return functools.partial(value.func, *args, **keywords)
        if kind is not Feed and is_stream(value):
            return self._feeds.setdefault(id(value), Feed(self._torch, name, value))
        return value

    @property
    def used(self) -> list[Feed]:
        return [feed for feed in self._feeds.values() if feed.items]

    def step(self) -> object:
        if self._steps == CYCLE_STEPS:
            self.rewind()
        self._steps += 1
        return self._step()

    def rewind(self) -> None:
        self._steps = 0
        for feed in self._feeds.values():
            feed.place = 0


def _swap_back(holder: Holder, swapped: list[tuple[object, object]]) -> None:
    originals, values = {id(new): old for old, new in swapped}, holder.read()
    if any(id(each) in originals for each in values):
        holder.write([originals.get(id(each), each) for each in values])
