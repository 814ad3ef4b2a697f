"""Builds a Trace from rocprofv3's records, whichever kind of file held them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphprof.trace.apis import plain_call
from graphprof.trace.chrome.events import integers
from graphprof.trace.columns import Interner, Tables
from graphprof.trace.corrections.checked import checked
from graphprof.trace.files.limits import Refusal
from graphprof.trace.model import Calls, GpuProperties, Ints, Notice, Trace, WorkKind
from graphprof.trace.ranges import add_ranges

_ID_BITS = 40  # each process counts its calls from 1, and none comes near this
_STREAM_BITS = 32  # and its streams from 0
# How categories start, in rocprofv3 and in rocprof-sys, which writes the same database.
_CALLS = ("HIP_RUNTIME_API", "rocm_hip_api")
_RANGES = ("MARKER_CORE", "rocm_marker_api")
_DIRECTIONS = {"HOST_TO_DEVICE": "HtoD", "DEVICE_TO_HOST": "DtoH", "DEVICE_TO_DEVICE": "DtoD"}


class Dispatch(NamedTuple):
    start: int
    end: int
    pid: int
    id: int  # of the innermost call or range that was open on the launching thread
    gpu: int
    stream: int
    name: str
    threads: tuple[int, ...]  # the grid, which ROCm counts in threads where CUDA counts blocks
    block: tuple[int, ...]


class Copy(NamedTuple):
    start: int
    end: int
    pid: int
    id: int
    gpu: int  # the source's, or for an upload the target's
    stream: int
    name: str  # MEMORY_COPY_HOST_TO_DEVICE
    bytes: int
    between_gpus: bool


class Region(NamedTuple):
    """A call, or a ROCTx range."""

    start: int
    end: int
    pid: int
    id: int
    tid: int
    category: str  # HIP_RUNTIME_API
    name: str


def gpu_properties(agent: Mapping[str, Any]) -> GpuProperties:
    version, mhz = agent.get("gfx_target_version"), agent.get("max_engine_clk_fcompute")
    major, minor = divmod(version // 100, 100) if isinstance(version, int) else (None, None)  # gfx942 is 90402
    hertz = mhz * 10**6 if isinstance(mhz, int) else None
    return GpuProperties.checked(agent.get("product_name"), agent.get("cu_count"), major, minor, None, hertz)


class Records:
    def __init__(self) -> None:
        self._tables = Tables()
        self._processes: Interner[int] = Interner()
        # The id, start and thread of regions that are not HIP's calls, whose ids work may carry all the same.
        self._others = [np.zeros((3, 0), np.int64)]

    def add_dispatches(self, rows: Sequence[Dispatch]) -> None:
        sizes = [self._tables.launch_sizes[tuple(map(_blocks, row.threads, row.block)), row.block] for row in rows]
        self._add_work(rows, WorkKind.KERNEL, [row.name for row in rows], sizes)

    def add_copies(self, rows: Sequence[Copy]) -> None:
        rows = [row for row in rows if "HOST_TO_HOST" not in row.name]  # no GPU takes part
        self._add_work(rows, WorkKind.COPY, [_copy_name(row) for row in rows], [row.bytes for row in rows])

    def add_regions(self, rows: Sequence[Region]) -> None:
        tables = self._tables
        start, end, ids = self._timed(rows)
        thread = integers([tables.threads[f"{row.pid}/{row.tid}"] for row in rows])
        is_call = np.array([row.category.startswith(_CALLS) for row in rows], bool)
        calls = np.flatnonzero(is_call)
        names = [tables.names[plain_call(rows[row].name)] for row in calls.tolist()]
        tables.calls.add(start[calls], (end - start)[calls], name=names, thread=thread[calls], correlation=ids[calls])
        is_range = np.array([row.category.startswith(_RANGES) for row in rows], bool) & (end > start)
        ranges = np.flatnonzero(is_range)
        add_ranges(tables, start[ranges], end[ranges], thread[ranges], [rows[row].name for row in ranges.tolist()])
        self._others.append(np.stack([ids, start, thread])[:, ~is_call])

    def _add_work(self, rows: Sequence[Dispatch | Copy], kind: WorkKind, names: list[str], sizes: list[int]) -> None:
        start, end, ids = self._timed(rows)
        self._tables.work.add(
            start,
            end - start,
            kind=kind,
            name=[self._tables.names[name] for name in names],
            device=integers([row.gpu for row in rows]),
            stream=integers([row.stream + (self._processes[row.pid] << _STREAM_BITS) for row in rows]),
            correlation=ids,
            size=integers(sizes),
        )

    def _timed(self, rows: Sequence[Dispatch | Copy | Region]) -> tuple[Ints, Ints, Ints]:
        ids = [row.id and row.id + (self._processes[row.pid] << _ID_BITS) for row in rows]
        return integers([row.start for row in rows]), integers([row.end for row in rows]), integers(ids)

    def trace(self, path: str, format: str, gpus: Mapping[int, GpuProperties], notices: Iterable[Notice] = ()) -> Trace:
        fields, left_out = self._tables.finish()
        trace = Trace(path, format, **fields, gpus=gpus, platform="rocm", warnings=(*notices, *left_out))
        if not len(trace.work) + len(trace.calls) + len(trace.host):
            raise Refusal("it is rocprofv3's output, with no kernel or HIP call in it. Record with --runtime-trace")
        ids = _ids_of_calls(trace.work.correlation, trace.calls, np.concatenate(self._others, axis=1))
        return checked(replace(trace, work=replace(trace.work, correlation=ids)))


def _blocks(threads: int, block: int) -> int:
    return -(-threads // max(block, 1))


def _copy_name(row: Copy) -> str:
    direction = "PtoP" if row.between_gpus else _DIRECTIONS.get(row.name.removeprefix("MEMORY_COPY_"), "")
    return f"Memcpy {direction}".strip()


def _ids_of_calls(ids: Ints, calls: Calls, others: Ints) -> Ints:
    """Work that carries the id of an HSA call or of a range gets that of the HIP call around it, or else none.

    A range's id would make all the kernels inside it seem one graph replay.
    """
    others = others[:, np.isin(others[0], ids)]
    other_ids, start, thread = others[:, np.argsort(others[0])]
    if not len(other_ids):
        return ids
    around = np.zeros(len(other_ids), np.int64)
    for each in np.intersect1d(thread, calls.thread).tolist():
        own, asked = np.flatnonzero(calls.thread == each), np.flatnonzero(thread == each)
        latest = own[np.searchsorted(calls.start[own], start[asked], "right") - 1]
        inside = (calls.start[latest] <= start[asked]) & (start[asked] <= calls.end[latest])
        around[asked[inside]] = calls.correlation[latest[inside]]
    place = np.minimum(np.searchsorted(other_ids, ids), len(other_ids) - 1)
    return np.where(other_ids[place] == ids, around[place], ids)
