"""What the dialects share: sorting events into the tables by their labels."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from enum import IntEnum
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphprof.trace.chrome.events import Event, Label, times
from graphprof.trace.columns import Tables
from graphprof.trace.model import Ints, Notice

Labels = tuple[Label, Label, Label, Label, Label]  # ph, cat, name, pid, tid
Columns = dict[str, ArrayLike]

_LABELS = attrgetter("ph", "cat", "name", "pid", "tid")
_MAX_REMEMBERED = 50_000  # names that hold an address or a duration never repeat
NOT_SLICES = frozenset("MCsftiIbenNODPRvVc")  # Chrome's phases that have no duration


class Route(IntEnum):
    SKIP = 0
    WORK = 1
    CALL = 2
    HOST = 3
    OTHER = 4  # handed to `Dialect.other`


class Row(NamedTuple):
    """What an event's labels say about it."""

    route: int = Route.SKIP
    kind: int = 0
    name: int = 0
    lane: int = 0  # a host event's thread, or the stream of GPU work
    device: int = 0


class _Rows(dict[Labels, int]):
    """Classifies each distinct set of labels once, so that an event costs one look-up."""

    def __init__(self, classify: Callable[..., Row]) -> None:
        self._classify = classify
        self._values = array("q")

    def __missing__(self, labels: Labels) -> int:
        self._values.extend(self._classify(*labels))
        number = self[labels] = len(self)
        return number

    def of(self, events: Sequence[Event]) -> Ints:
        if len(self) > _MAX_REMEMBERED:
            self.clear()
            self._values = array("q")
        numbers = np.fromiter(map(self.__getitem__, map(_LABELS, events)), np.intp, len(events))
        return np.frombuffer(self._values, np.int64).reshape(-1, len(Row._fields))[numbers]


class Dialect(ABC):
    """One profiler's use of the Chrome format."""

    format: ClassVar[str]

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.recognised = False  # whether any event was of this dialect
        self._rows = _Rows(self.classify)

    @staticmethod
    @abstractmethod
    def wrote(metadata: dict[str, bytes], first: Sequence[Event]) -> bool:
        """Whether a file with these leading keys and events is of this dialect."""

    @abstractmethod
    def classify(self, ph: Label, cat: Label, name: Label, pid: Label, tid: Label) -> Row: ...

    @abstractmethod
    def work(self, events: Sequence[Event], columns: dict[str, Ints]) -> Columns:
        """The columns of Work that `args` gives or corrects."""

    @abstractmethod
    def correlations(self, events: Sequence[Event]) -> Ints: ...

    def details(self, events: Sequence[Event]) -> Columns:
        return {"shapes": -1, "stack": -1, "sequence": -1}

    @abstractmethod
    def other(self, events: Sequence[Event]) -> None: ...

    @abstractmethod
    def describe(self, metadata: dict[str, bytes], notices: list[Notice]) -> dict[str, Any]:
        """The fields of the Trace besides its tables."""

    def add(self, events: Sequence[Event]) -> None:
        if not events:
            return
        rows = self._rows.of(events)
        for route in (Route.WORK, Route.CALL, Route.HOST, Route.OTHER):
            chosen = np.flatnonzero(rows[:, 0] == route)
            if len(chosen):
                self._add(route, [events[index] for index in chosen.tolist()], rows[chosen].T)

    def _add(self, route: Route, events: Sequence[Event], rows: Ints) -> None:
        _, kind, name, lane, device = rows
        tables = self.tables
        if route == Route.WORK:
            columns = {"kind": kind, "name": name, "stream": lane, "device": device}
            tables.work.add(*times(events), **{**columns, **self.work(events, columns)})
        elif route == Route.CALL:
            tables.calls.add(*times(events), name=name, thread=lane, correlation=self.correlations(events))
        elif route == Route.HOST:
            details = self.details(events) if tables.details else {}
            tables.host.add(*times(events), name=name, thread=lane, kind=kind, **details)
        else:
            self.other(events)

    def host_row(self, route: Route, kind: int, name: str, pid: Label, tid: Label) -> Row:
        return Row(route, kind, self.tables.names[name], self.tables.threads[f"{pid}/{tid}"])


def text(name: Label) -> str:
    return "unknown" if name is None else str(name)
