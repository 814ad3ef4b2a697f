"""The names of captured CUDA graphs, as a session record stores them.

A server captures a hundred graphs of one model, so what their nodes have in common is stored once, in tables.
Users keep these files: a released field is never renamed or given another meaning, and new fields need defaults.
"""

from typing import Literal

import msgspec

from graphprof.common.origin import Origin

UNKNOWN = -1  # in place of an index into a table

# An instant mark just before a graph's launch call. The graph's `number` follows, or 0 if it has none.
REPLAY_MARK = "graphprof::replay#"

NodeKind = Literal["kernel", "copy", "memset", "other"]


class NodeWork(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a node runs. Only kernels have a name, a grid and a block."""

    kind: NodeKind
    name: str = ""  # as a trace spells it
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()


class CapturedGraph(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each column has one entry a node, in the order of capture, and indexes the table of the same name."""

    number: int  # counts the captures of its process, from 1
    work: tuple[int, ...] = ()
    ops: tuple[int, ...] = ()
    modules: tuple[int, ...] = ()
    stacks: tuple[int, ...] = ()
    # A node waits for the one before it, unless it is listed here with the nodes that it waits for.
    waits_for: dict[int, tuple[int, ...]] = {}
    # CUDA's own ids, where the driver gives them: a trace's "graph id", and the low half of each "graph node id".
    graph_id: int = 0
    node_ids: tuple[int, ...] = ()
    unnamed_because: str = ""  # why its kernels have no ops, if they have none


class CapturedGraphs(msgspec.Struct, frozen=True):
    graphs: tuple[CapturedGraph, ...] = ()
    work: tuple[NodeWork, ...] = ()
    ops: tuple[Origin, ...] = ()  # each without its module and stack, which have the two tables below
    modules: tuple[str, ...] = ()
    stacks: tuple[tuple[str, ...], ...] = ()
