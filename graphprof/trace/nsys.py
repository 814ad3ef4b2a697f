"""Nsight Systems' sqlite export. Any table, and most columns, may be absent."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphprof.common.units import count
from graphprof.trace.apis import plain_call
from graphprof.trace.columns import Interner, Tables, node_numbers
from graphprof.trace.corrections.checked import checked
from graphprof.trace.files.database import Database, opened_database
from graphprof.trace.files.limits import Refusal
from graphprof.trace.files.source import Progress, Source
from graphprof.trace.model import GpuProperties, HostKind, Ints, Notice, Pinning, Trace, WorkKind
from graphprof.trace.ranges import add_ranges

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_WORK = {  # table -> kind, and the columns that give its name and size
    _CUPTI + "KERNEL": (
        WorkKind.KERNEL,
        ["demangledName|shortName", *(a + b for a in ("grid", "block") for b in "XYZ")],
    ),
    _CUPTI + "MEMCPY": (WorkKind.COPY, ["copyKind", "bytes", "srcKind", "dstKind"]),
    _CUPTI + "MEMSET": (WorkKind.MEMSET, ["bytes", "bytes"]),
    _CUPTI + "GRAPH_TRACE": (WorkKind.GRAPH, ["graphId", "bytes"]),
}
_CALLS = (_CUPTI + "RUNTIME", _CUPTI + "DRIVER")
_HOST = {"OSRT_API": HostKind.OS, "PROFILER_OVERHEAD": HostKind.OVERHEAD, _CUPTI + "OVERHEAD": HostKind.OVERHEAD}
_NVTX = "NVTX_EVENTS"
_OWN_TABLES = (_CUPTI, _NVTX, *_HOST, "TARGET_INFO_", "ThreadNames", "ProcessStreams")  # how their names start
_KERNEL_TABLE = re.compile(rf"{_CUPTI}\w*KERNEL\w*")
_COPIES = {
    1: "HtoD",
    2: "DtoH",
    3: "HtoA",
    4: "AtoH",
    5: "AtoA",
    6: "AtoD",
    7: "DtoA",
    8: "DtoD",
    9: "HtoH",
    10: "PtoP",
    11: "HtoD (Managed)",
    12: "DtoH (Managed)",
    13: "PtoP (Managed)",
}
_UPLOADS, _DOWNLOADS = (1, 3), (2, 4)
_PINNINGS = {0: Pinning.PAGEABLE, 1: Pinning.PINNED, 4: Pinning.MANAGED, 6: Pinning.MANAGED}  # by memory kind
_GPU_COLUMNS = ["id", "name", "smCount", "computeMajor", "computeMinor", "totalMemory", "clockRate"]

_ID_BITS = 24  # a global id is machine, process and thread, the last two of this width
_ID_MASK = (1 << _ID_BITS) - 1
_LOSS = re.compile(r"(?=.*\b(?:CUDA|CUPTI)\b).*\b(?:dropped|lost)\b")


def read(path: str, source: Source, progress: Progress | None) -> Trace:
    with opened_database(path, source, progress, "export it again with `nsys export`") as database:
        return checked(_Reader(database).read(path))


class _Reader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables = Tables()
        self._strings = database.mapping("StringIds", "id", "value")
        self._processes: Interner[int] = Interner()
        self._lanes: dict[tuple[int, int], tuple[int, int]] = {}  # (process, its device) -> GPU, turn on that GPU

    def read(self, path: str) -> Trace:
        database = self._database
        if not database.has("StringIds") or not any(table.startswith(_OWN_TABLES) for table in database.tables):
            raise Refusal("it is a sqlite file, but not one that `nsys export --type sqlite` or rocprofv3 wrote")
        actual = {table: database.version_of(table) for table in (*_WORK, *_CALLS, *_HOST, _NVTX)}
        database.expect(list(actual.values()))
        gpus = self._place_devices([actual[table] for table in _WORK])
        for table, (kind, columns) in _WORK.items():
            self._read_work(actual[table], kind, columns)
        for table in _CALLS:
            self._read_calls(actual[table])
        for table, host_kind in _HOST.items():
            self._read_host(actual[table], host_kind)
        self._read_nvtx(actual[_NVTX])
        environment = database.mapping("TARGET_INFO_SYSTEM_ENV", "name", "value")
        version = str(environment.get("CudaDriverVersion"))
        started = database.rows("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"])
        notices = self._notices()
        fields, left_out = self._tables.finish()
        if not len(fields["work"]):
            self._refuse_if_unread(has_events=bool(len(fields["calls"]) or len(fields["host"])))
        if graphs := int(np.count_nonzero(fields["work"].kind == WorkKind.GRAPH)):
            message = (
                f"Nsight Systems recorded {count(graphs, 'graph replay')} as one row each, with no kernels, so "
                "idle time inside them counts as busy. Record with --cuda-graph-trace=node to see the kernels."
            )
            notices.append(Notice("whole_graphs", message))
        return Trace(
            path,
            "nsys",
            **fields,
            base_time_ns=next((ns for (ns,) in started if isinstance(ns, int) and 0 < ns < 1 << 62), 0),
            gpus=gpus,
            platform="cuda",
            cuda_version=int(version) if re.fullmatch(r"[1-9]\d{3,5}", version) else None,
            warnings=(*notices, *left_out),
        )

    def _refuse_if_unread(self, has_events: bool) -> None:
        """For a file in which no GPU work was found."""
        database = self._database
        database.check_any_read()
        for table in sorted(filter(_KERNEL_TABLE.fullmatch, database.tables)):
            if not database.damaged and database.has_rows(table):
                raise Refusal(f"its kernels are in the table {table}, in a form that graphprof cannot read")
        if not has_events:
            raise Refusal(
                "it is an Nsight Systems export with no events in it. Record with `nsys profile -t cuda,nvtx`, "
                "and check that any --capture-range, --delay or --duration covers the GPU work"
            )

    def _place_devices(self, tables: Sequence[str]) -> dict[int, GpuProperties]:
        """Each process numbers its own GPUs. Those numbers stand unless they clash, as when every rank sees one GPU."""
        used = sorted({pair for table in tables for pair in self._database.distinct(table, ["globalPid", "deviceId"])})
        rows = self._database.distinct("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"])
        physical = {(pid, device): gpu for pid, device, gpu in rows}
        gpus: dict[Any, Any] = {pair: physical.get((pair[0] >> _ID_BITS & _ID_MASK, pair[1]), pair[1]) for pair in used}
        pairs = {(device, gpu) for (_, device), gpu in gpus.items()}
        clash = not len(pairs) == len({device for device, _ in pairs}) == len({gpu for _, gpu in pairs})
        listed = {gpu: values for gpu, *values in self._database.rows("TARGET_INFO_GPU", _GPU_COLUMNS)}
        properties = {}
        for pair, gpu in gpus.items():
            device: int = gpu if clash else pair[1]
            self._lanes[pair] = device, sum(other == device for other, _ in self._lanes.values())
            if gpu in listed:
                properties[device] = GpuProperties.checked(*listed[gpu])
        return properties

    def _read_work(self, table: str, kind: WorkKind, own_columns: Sequence[str]) -> None:
        common = ["start", "end", "globalPid", "deviceId", "streamId", "correlationId", "graphId", "graphNodeId"]
        for batch in self._database.batches(table, [*common, *own_columns]):
            start, end, process, device, stream, correlation, graph, node, name, *size = batch
            pairs = zip(process.tolist(), device.tolist(), strict=True)
            device, turn = np.array([self._lanes.get(pair, (pair[1], 0)) for pair in pairs]).T
            if kind == WorkKind.KERNEL:
                sizes = self._tables.launch_sizes
                size = [np.array([sizes[tuple(row[:3]), tuple(row[3:])] for row in batch[-6:].T.tolist()])]
            self._tables.work.add(
                start,
                end - start,
                name=self._names(name, lambda key: self._work_name(kind, key)),
                kind=kind,
                device=device,
                stream=stream + (turn << 32),
                correlation=self._correlations(process, correlation),
                graph=np.where(graph != 0, graph, node >> 32),  # a node's id starts with its graph's
                node=node_numbers(node),
                size=size[0],
                pinning=_pinning(name, size[1], size[2]) if kind == WorkKind.COPY else Pinning.UNKNOWN,
            )

    def _work_name(self, kind: WorkKind, key: int) -> str:
        if kind == WorkKind.KERNEL:
            return self._string(key)
        if kind == WorkKind.COPY:
            return f"Memcpy {_COPIES.get(key, '')}".strip()
        return "Memset" if kind == WorkKind.MEMSET else f"Graph {key}"

    def _read_calls(self, table: str) -> None:
        columns = ["start", "end", "globalTid", "nameId", "correlationId"]
        for start, end, thread, name, correlation in self._database.batches(table, columns):
            self._tables.calls.add(
                start,
                end - start,
                name=self._names(name, lambda key: plain_call(self._string(key))),
                thread=self._threads(thread),
                correlation=self._correlations(thread, correlation),
            )

    def _read_host(self, table: str, kind: HostKind) -> None:
        for start, end, thread, name in self._database.batches(table, ["start", "end", "globalTid", "nameId"]):
            names, threads = self._names(name, self._string), self._threads(thread)
            self._tables.host.add(start, end - start, name=names, thread=threads, kind=kind)

    def _read_nvtx(self, table: str) -> None:
        for rows in self._database.row_batches(table, ["start", "end", "globalTid", "textId"], ["text"]):
            ranges = [row for row in rows if row[1]]  # marks and unclosed ranges have no end
            if ranges:
                start, end, thread = np.array([row[:3] for row in ranges], np.int64).T
                texts = [str(text or self._string(key)) for *_, key, text in ranges]
                add_ranges(self._tables, start, end, self._threads(thread), texts)

    def _string(self, key: int) -> str:
        return str(self._strings.get(key, "unknown"))

    def _names(self, keys: Ints, name: Callable[[int], str]) -> Ints:
        return _mapped(keys, lambda key: self._tables.names[name(key)])

    def _threads(self, global_ids: Ints) -> Ints:
        return _mapped(global_ids, lambda key: self._tables.threads[f"{key >> _ID_BITS & _ID_MASK}/{key & _ID_MASK}"])

    def _correlations(self, global_ids: Ints, correlation: Ints) -> Ints:
        """Each process counts from 1."""
        process = _mapped(global_ids >> _ID_BITS, self._processes.__getitem__)
        return np.where(correlation != 0, correlation + (process << 32), 0)

    def _notices(self) -> list[Notice]:
        texts = (str(text) for (text,) in self._database.rows("DIAGNOSTIC_EVENT", ["text"]))
        losses = [text for text in texts if _LOSS.match(text[:500]) and not re.search(r":\s*0\.?$", text)]
        notices = []
        if losses:
            message = f"Nsight Systems reported lost records {count(len(losses), 'time')}: {losses[0][:200]}"
            notices.append(Notice("dropped_events", message))
        return notices + self._database.notices("Export it again.")


def _pinning(copy_kind: Ints, source_kind: Ints, target_kind: Ints) -> Ints:
    host_side = np.where(np.isin(copy_kind, _UPLOADS), source_kind, target_kind)
    # A missing kind reads as 0, which is pageable. But one side of a real upload or download is the device.
    known = np.isin(copy_kind, _UPLOADS + _DOWNLOADS) & (source_kind != target_kind)
    return np.where(known, _mapped(host_side, lambda key: _PINNINGS.get(key, 0)), Pinning.UNKNOWN)


def _mapped(keys: Ints, function: Callable[[Any], int]) -> Ints:
    distinct, inverse = np.unique(keys, return_inverse=True)
    return np.array([function(key) for key in distinct.tolist()], np.int64)[inverse]
