"""Keeps the names of a process's graphs, in bounded memory."""

import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import astuple, replace

from graphprof.capture.graphs.history import History
from graphprof.capture.graphs.nodes import NODE_ID_MASK, Nodes
from graphprof.common.captured import UNKNOWN, CapturedGraph, CapturedGraphs
from graphprof.common.origin import Origin

# A graph may be replayed in a profile and freed before the trace is written, so the latest freed ones are kept.
MAX_FREED_GRAPHS = 32
# Several times what a server needs: a large model has 3,000 nodes a graph. The oldest graphs go first.
MAX_NODES = 1_000_000

_Value = TypeVar("_Value", bound=Hashable)


@dataclass
class _Entry:
    owner: "weakref.ref[Any]"
    nodes: Nodes
    graph_id: int
    sources: list[Origin] = field(default_factory=list)
    unnamed_because: str = ""


class GraphStore:
    def __init__(self) -> None:
        self.history = History()
        self._lock = threading.RLock()
        self._entries: dict[int, _Entry] = {}  # by number, oldest first
        self._shared: dict[Any, Any] = {}  # one copy of each value, since graphs of one model have much in common

    def add(self, number: int, owner: object, nodes: Nodes, graph_id: int = 0) -> None:
        with self._lock:
            self._make_room(owner, len(nodes.work))
            nodes.work[:] = map(self._share, nodes.work)
            self._entries[number] = _Entry(weakref.ref(owner), nodes, graph_id)

    def name(self, number: int, sources: Sequence[Origin], unnamed_because: str = "") -> None:
        """`sources` has one entry a node, or none."""
        with self._lock:
            if entry := self._entries.get(number):
                entry.sources = [Origin(*map(self._share, astuple(source))) for source in sources]
                entry.unnamed_because = unnamed_because

    def nodes(self, number: int) -> Nodes | None:
        entry = self._entries.get(number)
        return entry.nodes if entry else None

    def snapshot(self) -> CapturedGraphs | None:
        work, ops, modules, stacks = tables = _Table(), _Table(), _Table(), _Table()
        with self._lock:
            graphs = tuple(
                CapturedGraph(
                    number=number,
                    work=tuple(map(work.index, entry.nodes.work)),
                    ops=tuple(ops.index(_op_alone(source)) for source in entry.sources),
                    modules=tuple(modules.index(source.module) for source in entry.sources),
                    stacks=tuple(stacks.index(source.stack) for source in entry.sources),
                    waits_for=entry.nodes.waits_for,
                    graph_id=entry.graph_id,
                    node_ids=tuple(tools_id & NODE_ID_MASK for tools_id in entry.nodes.tools_ids),
                    unnamed_because=entry.unnamed_because,
                )
                for number, entry in self._entries.items()
            )
        return CapturedGraphs(graphs, *(tuple(table) for table in tables)) if graphs else None

    def _share(self, value: _Value) -> _Value:
        return self._shared.setdefault(value, value)

    def _make_room(self, owner: object, new_nodes: int) -> None:
        # A graph object that is captured anew has freed its earlier graph.
        latest = {id(entry.owner()): number for number, entry in self._entries.items()}
        alive = {number for key, number in latest.items() if key not in (id(None), id(owner))}
        if not alive:
            self.history.forget_modules()
        freed = [number for number in self._entries if number not in alive]
        total = new_nodes + sum(len(entry.nodes.work) for entry in self._entries.values())
        for place, number in enumerate([*freed, *sorted(alive)]):
            if place >= len(freed) - MAX_FREED_GRAPHS and total <= MAX_NODES:
                break
            total -= len(self._entries.pop(number).nodes.work)
        # A node seldom has four values that no other shares, so more than that are left from graphs that have gone.
        if len(self._shared) > 4 * total:
            self._shared.clear()


def _op_alone(origin: Origin) -> Origin | None:
    return replace(origin, module=None, stack=()) if origin.op else None


class _Table(dict[Any, int]):
    def index(self, value: Hashable) -> int:
        return self.setdefault(value, len(self)) if value else UNKNOWN
