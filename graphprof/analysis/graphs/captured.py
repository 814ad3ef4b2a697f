"""Gives the work inside replays the names that were stored when its graph was captured.

First each replay is tied to a stored graph, then its work to that graph's nodes. Where several answers fit, only what
they have in common is kept.
"""

import re
from collections.abc import Iterable

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.nest import NONE, nothing
from graphprof.analysis.base.origins import CapturedNames
from graphprof.analysis.graphs.captured_nodes import COPY_KEY, MEMSET_KEY, StoredGraph, StoredTables, kernel_keys
from graphprof.analysis.graphs.replays import Replays, find_replays
from graphprof.common.captured import REPLAY_MARK
from graphprof.trace.model import CallRole, HostRole, Ints, Trace, WorkKind

_MARK = re.compile(re.escape(REPLAY_MARK) + r"(\d{1,9})")
# The driver may run a small copy or memset node as a kernel of its own, such as memcpy32_post.
_COPY_KERNEL, _MEMSET_KERNEL = re.compile(r"^memcpy\d*(_\w+)?$"), re.compile(r"^memset\d*(_\w+)?$")


def captured_names(trace: Trace, devices: Iterable[Device]) -> CapturedNames | None:
    """None where the trace stores no graphs."""
    if trace.record is None or trace.record.captured_graphs is None:
        return None
    tables = StoredTables(trace.record.captured_graphs, trace.names)
    graphs = [StoredGraph(stored, tables) for stored in tables.stored.graphs]
    op_of_work = nothing(len(trace.work))
    for device in devices:
        if len(replays := find_replays(device)):
            op_of_work[device.trace_rows(replays.rows)] = _name_replays(device, replays, graphs, tables)
    return op_of_work, tables.origin_table.origins


def _name_replays(device: Device, replays: Replays, graphs: list[StoredGraph], tables: StoredTables) -> Ints:
    """For each of `replays.rows`, its number in the table of ops."""
    keys = _keys(device)[replays.rows]
    node_ids = device.work.node[replays.rows]
    kernel_signature = replays.total(np.where(np.isin(keys, (COPY_KEY, MEMSET_KEY)), 0, keys))
    marked, graph_id, sizes = _marked_graphs(device, replays), device.work.graph[replays.first], np.diff(replays.bounds)
    # Replays of one graph that hold the same work are named together.
    _, kind = np.unique(mix(marked, graph_id, sizes, replays.total(mix(keys))), return_inverse=True)
    by_kind = np.argsort(kind, kind="stable")
    found = nothing(len(keys))
    for alike in np.split(by_kind, np.flatnonzero(np.diff(kind[by_kind])) + 1):
        first = alike[0]
        candidates = _candidates(graphs, int(marked[first]), int(graph_id[first]), int(kernel_signature[first]))
        if not candidates:
            continue
        places = replays.bounds[alike, np.newaxis] + np.arange(sizes[first])  # a row for each replay
        by_key = np.take_along_axis(places, np.argsort(keys[places], axis=1, kind="stable"), axis=1)
        found[by_key] = _ops_by_order(keys[by_key[0]], candidates, tables)
        if len(candidates) == 1:
            _correct_by_node_id(found, places.ravel(), keys, node_ids, candidates[0])
    return found


def _keys(device: Device) -> Ints:
    work = device.work
    keys = kernel_keys(work.name, work.size)
    keys[(work.kind == WorkKind.COPY) | device.named(_COPY_KERNEL)] = COPY_KEY
    keys[(work.kind == WorkKind.MEMSET) | device.named(_MEMSET_KERNEL)] = MEMSET_KEY
    return keys


def _marked_graphs(device: Device, replays: Replays) -> Ints:
    """For each replay, the number in the mark before its launch; NONE where there is no mark."""
    trace, activity = device.trace, device.activity
    marks = activity.events(HostRole.BOOKKEEPING)
    number_of_name = nothing(len(trace.names))
    for code in np.unique(trace.host.name[marks]).tolist():
        if parts := _MARK.fullmatch(trace.names[code]):
            number_of_name[code] = int(parts[1])
    marks = marks[number_of_name[trace.host.name[marks]] != NONE]
    launches = activity.calls(CallRole.GRAPH_LAUNCH)
    thread, time = activity.moments(launches)
    number_of_call = nothing(len(trace.calls) + 1)  # the last entry answers for "no call"
    for each in np.unique(trace.host.thread[marks]).tolist():
        own_marks, own = marks[trace.host.thread[marks] == each], thread == each
        begun = np.searchsorted(trace.host.start[own_marks], time[own], "right")
        has_mark = np.diff(begun, prepend=0) > 0  # since the thread's previous launch
        number_of_call[launches[own][has_mark]] = number_of_name[trace.host.name[own_marks[begun[has_mark] - 1]]]
    return number_of_call[device.calls_of(replays.first)]


def _candidates(graphs: list[StoredGraph], marked: int, graph_id: int, kernel_signature: int) -> list[StoredGraph]:
    if marked != NONE:
        return [graph for graph in graphs if graph.stored.number == marked]
    if graph_id and (same_id := [graph for graph in graphs if graph.stored.graph_id == graph_id]):
        return same_id
    return [graph for graph in graphs if graph.signature == kernel_signature]


def _ops_by_order(sorted_keys: Ints, candidates: list[StoredGraph], tables: StoredTables) -> list[int]:
    keys, counts = np.unique(sorted_keys, return_counts=True)
    runs = list(zip(keys.tolist(), counts.tolist(), strict=True))
    answers = ([op for key, count in runs for op in graph.ops_of_runs(key, count)] for graph in candidates)
    return [tables.origin_table.common(ops) for ops in zip(*answers, strict=True)]


def _correct_by_node_id(found: Ints, places: Ints, keys: Ints, node_ids: Ints, graph: StoredGraph) -> None:
    """CUDA's own ids tell apart even the equal kernels of branches that run side by side."""
    stored = graph.stored.node_ids
    if not stored or len(stored) != len(graph.keys):
        return
    node_of_id = {node_id: node for node, node_id in enumerate(stored)}
    ids, inverse = np.unique(node_ids[places], return_inverse=True)
    nodes = np.array([node_of_id.get(each, NONE) for each in ids.tolist()])[inverse]
    # An id counts only if every node's work is as its id says: the graph may have been edited since its capture.
    if (nodes != NONE).all() and (graph.keys[nodes] == keys[places]).all():
        found[places] = graph.ops[nodes]
