"""An iterator cannot be put back, so each is asked for only a few steps' batches, which are then served again."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from graphprof.capture.tuning.reach import is_stream
from graphprof.capture.tuning.saved import SavedHolder

# Enough to pass through a usual cycle of gradient accumulation, and for the libraries to set themselves up.
CYCLE_STEPS = 4


class Feed:
    """Stands in for one iterator."""

    def __init__(self, name: str, source: Any) -> None:
        self.feed_name, self._source = name, source
        self.items: list[Any] = []
        self.place = self.waited_ns = 0

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self.place == len(self.items):
            began = time.perf_counter_ns()
            self.items.append(next(self._source))
            self.waited_ns += time.perf_counter_ns() - began
        self.place += 1
        return self.items[self.place - 1]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


class Feeds:
    def __init__(self, step: Callable[[], object]) -> None:
        self._step, self._steps = step, 0
        self._feeds: dict[int, Feed] = {}

    def stand_in(self, holders: Iterable[SavedHolder]) -> None:
        """Restoring the holders puts the iterators back in their places."""
        for each in holders:
            if each.holder.may_rewind and any(map(is_stream, each.values)):
                each.holder.write(
                    [self._feed(each.name, value) if is_stream(value) else value for value in each.values]
                )

    def _feed(self, name: str, source: object) -> Feed:
        return self._feeds.setdefault(id(source), Feed(name, source))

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
