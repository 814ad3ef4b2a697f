"""Lists the nodes of the graph that a stream is capturing, by asking the CUDA driver. Nothing is changed."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphprof.capture import cuda
from graphprof.common.captured import NodeKind, NodeWork

_CAPTURE_ACTIVE = 1
_KINDS: dict[int, NodeKind] = {0: "kernel", 1: "copy", 2: "memset"}  # by CUgraphNodeType
_EDGE_DATA_BYTES = 8  # the size of CUgraphEdgeData
_LONGEST_DEMANGLED = 1024  # Kineto writes a longer symbol as it is
NODE_ID_MASK = 0xFFFFFFFF  # the upper half of a tools id is the graph's, and changes when the graph is instantiated


class DriverError(Exception):
    pass


class _KernelParams(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("arguments", ctypes.c_void_p),
        ("extra", ctypes.c_void_p),
        ("kernel", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
    )


@dataclass(frozen=True)
class Nodes:
    """A graph's nodes, in the order of capture."""

    work: list[NodeWork]
    waits_for: dict[int, tuple[int, ...]]  # as in CapturedGraph
    tools_ids: list[int]  # empty before CUDA 13.1


def can_list() -> bool:
    """Kernel names and these edge queries came with CUDA 12.3."""
    return hasattr(cuda.driver(), "cuFuncGetName") and hasattr(cuda.driver(), "cuGraphGetEdges_v2")


def being_captured(stream: int, demangle: Callable[[str], str]) -> Nodes | None:
    """None if the stream has no capture that can still succeed."""
    status, graph = ctypes.c_int(), ctypes.c_void_p()
    _call(
        "cuStreamGetCaptureInfo_v2",
        ctypes.c_void_p(stream),
        ctypes.byref(status),
        None,
        ctypes.byref(graph),
        None,
        None,
    )
    if status.value != _CAPTURE_ACTIVE:
        return None
    count = ctypes.c_size_t()
    _call("cuGraphGetNodes", graph, None, ctypes.byref(count))
    handles = (ctypes.c_void_p * count.value)()
    if count.value:
        _call("cuGraphGetNodes", graph, handles, ctypes.byref(count))
    nodes = [ctypes.c_void_p(handle) for handle in handles]
    has_ids = hasattr(cuda.driver(), "cuGraphNodeGetToolsId")
    return Nodes(
        work=[_work(node, demangle) for node in nodes],
        waits_for=_waits_for(graph, list(handles)),
        tools_ids=[_ask("cuGraphNodeGetToolsId", ctypes.c_ulonglong, node) for node in nodes] if has_ids else [],
    )


def executable_id(executable: int) -> int:
    """The "graph id" that a trace gives this graph's kernels; 0 before CUDA 13.1."""
    if not hasattr(cuda.driver(), "cuGraphExecGetId"):
        return 0
    return _ask("cuGraphExecGetId", ctypes.c_uint, ctypes.c_void_p(executable))


def _work(node: ctypes.c_void_p, demangle: Callable[[str], str]) -> NodeWork:
    kind = _KINDS.get(_ask("cuGraphNodeGetType", ctypes.c_int, node), "other")
    if kind != "kernel":
        return NodeWork(kind)
    params, symbol = _KernelParams(), ctypes.c_char_p()
    _call("cuGraphKernelNodeGetParams_v2", node, ctypes.byref(params))
    if params.function:
        _call("cuFuncGetName", ctypes.byref(symbol), ctypes.c_void_p(params.function))
    else:
        _call("cuKernelGetName", ctypes.byref(symbol), ctypes.c_void_p(params.kernel))
    name = (symbol.value or b"").decode(errors="replace")
    name = demangle(name) if len(name) <= _LONGEST_DEMANGLED else name
    return NodeWork(kind, name, tuple(params.grid), tuple(params.block))


def _waits_for(graph: ctypes.c_void_p, handles: list[int]) -> dict[int, tuple[int, ...]]:
    count = ctypes.c_size_t()
    _call("cuGraphGetEdges_v2", graph, None, None, None, ctypes.byref(count))
    sources, targets = (ctypes.c_void_p * count.value)(), (ctypes.c_void_p * count.value)()
    if count.value:
        # The driver refuses to list edges that carry data, as overlapped launches do, unless it can return that too.
        data = ctypes.create_string_buffer(_EDGE_DATA_BYTES * count.value)
        _call("cuGraphGetEdges_v2", graph, sources, targets, data, ctypes.byref(count))
    places = {handle: place for place, handle in enumerate(handles)}
    earlier: list[list[int]] = [[] for _ in handles]
    for source, target in zip(sources, targets, strict=True):
        earlier[places[target]].append(places[source])
    return {node: tuple(sorted(nodes)) for node, nodes in enumerate(earlier) if node and nodes != [node - 1]}


def _ask(function: str, result_type: Any, subject: ctypes.c_void_p) -> int:
    result = result_type()
    _call(function, subject, ctypes.byref(result))
    return result.value


def _call(function: str, *arguments: object) -> None:
    if code := getattr(cuda.driver(), function)(*arguments):
        raise DriverError(f"{function} gave CUDA error {code}")
