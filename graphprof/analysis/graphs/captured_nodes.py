"""The nodes of the graphs that a session record stores, in the terms of the trace that holds it."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from graphprof.analysis.base import frames
from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.nest import NONE
from graphprof.analysis.base.origin_table import OriginTable
from graphprof.common.captured import UNKNOWN, CapturedGraph, CapturedGraphs, NodeWork
from graphprof.common.origin import Origin
from graphprof.trace.columns import LaunchSizes
from graphprof.trace.model import Ints

# What a node and its work in a replay have in common is called a key. A kernel's is a hash of its name, grid and block.
COPY_KEY, MEMSET_KEY, NO_WORK_KEY = 1, 2, 3
# Finding which nodes wait for which takes memory as the square of their number: 25 MB at this many.
MAX_ORDERED_NODES = 20_000


def kernel_keys(name: Ints, size: Ints) -> Ints:
    return mix(name, size)


class StoredTables:
    """The record's tables, which its graphs share."""

    def __init__(self, stored: CapturedGraphs, names: Sequence[str]) -> None:
        self.stored, self.origin_table = stored, OriginTable()
        wanted = {work.name for work in stored.work}
        codes = {name: code for code, name in enumerate(names) if name in wanted}
        self.keys = np.array([_key(work, codes) for work in stored.work], np.int64)
        self.is_kernel = np.array([work.kind == "kernel" for work in stored.work], bool)
        self._lines = [frames.source_line(list(reversed(stack))) for stack in stored.stacks]

    def is_sound(self, graph: CapturedGraph) -> bool:
        """A record comes from a file, so its indexes are checked."""
        stored, count = self.stored, len(graph.work)
        columns = ((graph.ops, stored.ops), (graph.modules, stored.modules), (graph.stacks, stored.stacks))
        return (
            _within(graph.work, 0, len(stored.work))
            and all(len(column) == count and _within(column, UNKNOWN, len(table)) for column, table in columns)
            and all(_within(earlier, 0, node) for node, earlier in graph.waits_for.items())
        )

    def op_number(self, op: int, module: int, stack: int) -> int:
        if op == module == stack == UNKNOWN:
            return NONE
        origin = msgspec.structs.replace(
            self.stored.ops[op] if op != UNKNOWN else Origin(),
            module=self.stored.modules[module] if module != UNKNOWN else None,
            stack=(line,) if stack != UNKNOWN and (line := self._lines[stack]) else (),  # reports show only this frame
        )
        return self.origin_table.number(origin)


def _key(work: NodeWork, codes: dict[str, int]) -> int:
    if work.kind != "kernel":
        return {"copy": COPY_KEY, "memset": MEMSET_KEY}.get(work.kind, NO_WORK_KEY)
    size = LaunchSizes()[work.grid, work.block]
    return int(kernel_keys(np.array([codes.get(work.name, NONE)]), np.array([size]))[0])


def _within(indexes: Sequence[int], lowest: int, end: int) -> bool:
    return not indexes or (min(indexes) >= lowest and max(indexes) < end)


class StoredGraph:
    def __init__(self, stored: CapturedGraph, tables: StoredTables) -> None:
        self.stored, self._tables = stored, tables
        self._named = tables.is_sound(stored)
        work = np.array(stored.work if _within(stored.work, 0, len(tables.keys)) else (), np.int64)
        self.keys = tables.keys[work]
        self.signature = int(self.keys[tables.is_kernel[work]].sum())  # the same in any order

    @cached_property
    def ops(self) -> Ints:
        """For each node, its number in the table of ops."""
        if not self._named:
            return np.full(len(self.keys), NONE, np.int32)
        columns = zip(self.stored.ops, self.stored.modules, self.stored.stacks, strict=True)
        return np.array([self._tables.op_number(*node) for node in columns], np.int32)

    def ops_of_runs(self, key: int, runs: int) -> list[int]:
        """The ops of one replay's work that has this key, in order of start."""
        nodes, agreed = np.flatnonzero(self.keys == key).tolist(), self._tables.origin_table.common
        if len(nodes) != runs or not self._named:  # a part of the replay is missing, and any of the nodes may have run
            return [agreed(self.ops[nodes].tolist())] * runs
        return [op for group in self._in_turn(nodes) for op in [agreed(self.ops[group].tolist())] * len(group)]

    def _in_turn(self, nodes: list[int]) -> list[list[int]]:
        """Split nodes into groups that must run one after the other. Within a group they may run in any order."""
        if not self.stored.waits_for:
            return [[node] for node in nodes]
        if len(self.keys) > MAX_ORDERED_NODES:
            return [nodes]
        before_the_rest, common = [], -1  # sets of nodes, as bits
        for node in reversed(nodes):
            common &= self._ancestors[node]
            before_the_rest.append(common)
        groups: list[list[int]] = []
        earlier = 0
        for node, waited_for in zip(nodes, reversed(before_the_rest), strict=True):
            if earlier & waited_for == earlier:
                groups.append([])
            groups[-1].append(node)
            earlier |= 1 << node
        return groups

    @cached_property
    def _ancestors(self) -> list[int]:
        """For each node, the bits of those that it waits for, directly or not."""
        ancestors: list[int] = []
        for node in range(len(self.keys)):
            bits = 0
            for earlier in self.stored.waits_for.get(node, (node - 1,) if node else ()):
                bits |= ancestors[earlier] | 1 << earlier
            ancestors.append(bits)
        return ancestors
