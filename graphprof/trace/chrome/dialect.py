"""What the dialects share: sorting events into the tables by their labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphprof.trace.apis import plain_call, platform_of
from graphprof.trace.chrome import memory_events
from graphprof.trace.chrome.events import Decode, Event, Label, trailing_integer
from graphprof.trace.chrome.memo import RowMemo
from graphprof.trace.chrome.microseconds import times
from graphprof.trace.chrome.parsing.stream import EventStream
from graphprof.trace.columns import Tables
from graphprof.trace.model import Ints, Notice

Columns = dict[str, ArrayLike]


class Route(IntEnum):
    SKIP = 0
    WORK = 1
    CALL = 2
    HOST = 3
    WAIT = 4
    OTHER = 5  # handed to `Dialect.add_other`
    MEMORY = 6


class LabelRow(NamedTuple):
    """What an event's labels say about it."""

    route: int = Route.SKIP
    kind: int = 0
    name: int = 0
    lane: int = 0  # a host event's thread, or the stream of GPU work
    device: int = 0
    pid: int = 0  # of GPU work, which tells merged processes apart
    role: int = 0  # where the dialect tells it by more than the name


class Dialect(ABC):
    """One profiler's use of the Chrome format."""

    format: ClassVar[str]
    splits: ClassVar[bool] = True  # whether the later events can be read without the earlier ones

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.recognised = False  # whether any event was of this dialect
        self.platform: str | None = None
        self._rows = RowMemo(self.classify, len(LabelRow._fields))

    @staticmethod
    @abstractmethod
    def wrote(metadata: dict[str, bytes], first: Sequence[Event]) -> bool:
        """Whether a file with these leading keys and events is of this dialect."""

    @abstractmethod
    def classify(self, ph: Label, cat: Label, name: Label, pid: Label, tid: Label) -> LabelRow: ...

    @abstractmethod
    def add_work(self, events: Sequence[Event], rows: dict[str, Ints]) -> None:
        """`rows` holds the columns that `classify` gave."""

    @abstractmethod
    def add_calls(self, events: Sequence[Event], rows: dict[str, Ints]) -> None: ...

    @abstractmethod
    def describe(self, metadata: dict[str, bytes], notices: list[Notice]) -> dict[str, Any]:
        """The fields of the Trace besides its tables."""

    def add_host(self, events: Sequence[Event], rows: dict[str, Ints]) -> None:
        self.tables.host.add(*self.times(events), **rows, **self.details(events, rows))

    def times(self, events: Sequence[Event]) -> tuple[Ints, Ints]:
        return times(events)

    def details(self, events: Sequence[Event], rows: dict[str, Ints]) -> Columns:
        return {}

    def add_waits(self, events: Sequence[Event], rows: dict[str, Ints]) -> None:
        raise NotImplementedError(f"{self.format} routes no events here")

    def add_other(self, events: Sequence[Event]) -> None:
        raise NotImplementedError(f"{self.format} routes no events here")

    def quick_decoder(self) -> Decode | None:
        return None

    def take(self, stream: EventStream, until: Callable[[], bool] = lambda: False) -> None:
        """Add the stream's events, to its end or until the condition holds."""
        stream.quick = self.quick_decoder()
        for batch in stream:
            self.add(batch.events)
            batch.events.clear()  # the next batch then reuses memory that is still in the CPU's cache
            stream.quick = self.quick_decoder()
            if until():
                return

    def add(self, events: Sequence[Event]) -> None:
        rows = self._rows
        self.add_classified(events, rows.columns([rows[e.ph, e.cat, e.name, e.pid, e.tid] for e in events]))

    def add_classified(self, events: Sequence[Event], rows: Ints) -> None:
        """`rows` has a row for each field of `LabelRow`, and a column for each event."""
        for route, many in enumerate(np.bincount(rows[0]).tolist()):
            if route == Route.SKIP or not many:
                continue
            if many == len(events):
                self._add(route, events, rows)
            else:
                chosen = np.flatnonzero(rows[0] == route)
                self._add(route, [events[index] for index in chosen.tolist()], rows[:, chosen])

    def _add(self, route: int, events: Sequence[Event], rows: Ints) -> None:
        self.recognised |= route not in (Route.WAIT, Route.OTHER)
        _, kind, name, lane, device, pid, role = rows
        if route == Route.WORK:
            self.add_work(events, {"kind": kind, "name": name, "stream": lane, "device": device, "pid": pid})
        elif route == Route.CALL:
            self.add_calls(events, {"name": name, "thread": lane})
        elif route == Route.WAIT:
            self.add_waits(events, {"kind": kind, "device": device})
        elif route == Route.OTHER:
            self.add_other(events)
        elif route == Route.MEMORY:
            memory_events.add(self.tables.memory, events, kind, lane)
        else:
            self.add_host(events, {"kind": kind, "name": name, "thread": lane, "role": role})

    def absorb(self, later: "Dialect") -> None:
        """Add what was read from the rest of the file."""
        self.tables.absorb(later.tables)
        self.recognised |= later.recognised
        self.platform = self.platform or later.platform

    def work_row(self, kind: int, name: str, pid: Label, tid: Label) -> LabelRow:
        lane, device = trailing_integer(tid), trailing_integer(pid)
        return LabelRow(Route.WORK, kind, self.tables.names[name], lane, device, self.tables.work_pids[str(pid)])

    def call_row(self, name: str, pid: Label, tid: Label) -> LabelRow:
        return LabelRow(Route.CALL, 0, self.call_name(name), self.tables.threads[f"{pid}/{tid}"])

    def host_row(self, kind: int, name: str, pid: Label, tid: Label, role: int = 0) -> LabelRow:
        return LabelRow(Route.HOST, kind, self.tables.names[name], self.tables.threads[f"{pid}/{tid}"], role=role)

    def call_name(self, name: str) -> int:
        self.platform = self.platform or platform_of(name)
        return self.tables.names[plain_call(name)]


def text(name: Label) -> str:
    return "unknown" if name is None else str(name)
