"""rocprofv3's `*_results.json`."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from graphprof.trace.chrome.events import UNDECODABLE
from graphprof.trace.files import limits
from graphprof.trace.files.source import Progress, Source
from graphprof.trace.model import GpuProperties, Trace
from graphprof.trace.pieces import pieces
from graphprof.trace.rocprof.records import Copy, Dispatch, Records, Region, gpu_properties

_GPU = 2  # an agent's type
_NOT_A_NUMBER = re.compile(rb"(?<=[:,\[])\s*-?(?:NaN|Infinity)")  # its statistics and counters may hold these


class _Handle(Struct, frozen=True, gc=False):
    handle: int = 0


class _Size(Struct, frozen=True, gc=False):
    x: int = 0
    y: int = 0
    z: int = 0


class _Id(Struct, frozen=True, gc=False):
    internal: int = 0


class _Launch(Struct, frozen=True, gc=False):
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    kernel_id: int = 0
    workgroup_size: _Size = _Size()
    grid_size: _Size = _Size()


class _Record(Struct, gc=False):
    """The fields of a dispatch, a copy and a call together."""

    kind: int = 0
    operation: int = 0
    thread_id: int = 0
    correlation_id: _Id = _Id()
    start_timestamp: int = 0
    end_timestamp: int = 0
    stream_id: _Handle | None = None  # early releases have only hardware queues
    dispatch_info: _Launch = _Launch()
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    bytes: int = 0


class _Kind(Struct):
    kind: str = ""
    operations: list[str] = []


class _Message(Struct, gc=False):
    key: int
    value: str


class _Strings(Struct):
    buffer_records: list[_Kind] = []
    marker_api: list[_Message] = []


class _Symbol(Struct, gc=False):
    kernel_id: int = 0
    kernel_name: str = ""
    formatted_kernel_name: str = ""


class _Buffers(Struct):
    """Left as text, to be decoded a piece at a time."""

    kernel_dispatch: list[Raw] = []
    memory_copy: list[Raw] = []
    hip_api: list[Raw] = []
    hsa_api: list[Raw] = []
    marker_api: list[Raw] = []


class _Metadata(Struct):
    pid: int = 0


class _Process(Struct):
    metadata: _Metadata = field(default_factory=_Metadata)
    agents: list[dict[str, Any]] = []
    strings: _Strings = field(default_factory=_Strings)
    kernel_symbols: list[_Symbol] = []
    buffer_records: _Buffers = field(default_factory=_Buffers)


class _File(Struct):
    processes: list[_Process] = field(name="rocprofiler-sdk-tool")


def read(path: str, source: Source, progress: Progress | None) -> Trace:
    text = source.whole(source.text(), "record with `--output-format rocpd`, which is read in pieces")
    if text.startswith(codecs.BOM_UTF8):
        del text[: len(codecs.BOM_UTF8)]
    records = Records()
    gpus: dict[int, GpuProperties] = {}
    try:
        for process in _decoded(text).processes:
            gpus |= _add(process, records)
    except RecursionError:
        raise limits.too_deep() from None
    except UNDECODABLE as error:
        raise limits.damaged("rocprofv3's JSON", error) from None
    return records.trace(path, "rocprofv3", gpus)


def _decoded(text: bytearray) -> _File:
    try:
        return msgspec.json.decode(text, type=_File)
    except UNDECODABLE:
        return msgspec.json.decode(_NOT_A_NUMBER.sub(b"null", text), type=_File)


def _add(process: _Process, records: Records) -> dict[int, GpuProperties]:
    """Gives the machine's GPUs, by their numbers."""
    pid, buffers, strings = process.metadata.pid, process.buffer_records, process.strings
    agents = [agent for agent in process.agents if agent.get("type") == _GPU]
    gpus = {msgspec.convert(agent.get("id"), _Handle): number for number, agent in enumerate(agents)}
    kernels = {each.kernel_id: each.formatted_kernel_name or each.kernel_name for each in process.kernel_symbols}
    messages = {each.key: each.value for each in strings.marker_api}
    names = {
        (number, operation): (kind.kind, name)
        for number, kind in enumerate(strings.buffer_records)
        for operation, name in enumerate(kind.operations)
    }

    def common(record: _Record) -> tuple[int, int, int, int]:
        return record.start_timestamp, record.end_timestamp, pid, record.correlation_id.internal

    def dispatch(record: _Record) -> Dispatch:
        launch = record.dispatch_info
        grid, block = map(msgspec.structs.astuple, (launch.grid_size, launch.workgroup_size))
        stream, name = record.stream_id or launch.queue_id, kernels.get(launch.kernel_id) or "unknown"
        return Dispatch(*common(record), gpus.get(launch.agent_id, 0), stream.handle, name, grid, block)

    def copy(record: _Record) -> Copy:
        ends = [gpus[agent] for agent in (record.src_agent_id, record.dst_agent_id) if agent in gpus] or [0]
        stream, (_, name) = record.stream_id or _Handle(), names.get((record.kind, record.operation), ("", ""))
        return Copy(*common(record), ends[0], stream.handle, name, record.bytes, ends[0] != ends[-1])

    def region(record: _Record) -> Region:
        category, name = names.get((record.kind, record.operation), ("", ""))
        return Region(*common(record), record.thread_id, category, messages.get(record.correlation_id.internal, name))

    for piece in _pieces(buffers.kernel_dispatch):
        records.add_dispatches(list(map(dispatch, piece)))
    for piece in _pieces(buffers.memory_copy):
        records.add_copies(list(map(copy, piece)))
    for piece in _pieces(buffers.hip_api + buffers.hsa_api + buffers.marker_api):
        records.add_regions(list(map(region, piece)))
    return dict(enumerate(map(gpu_properties, agents)))


def _pieces(texts: list[Raw]) -> Iterator[Iterator[_Record]]:
    decode = msgspec.json.Decoder(_Record).decode
    return (map(decode, texts[piece]) for piece in pieces(len(texts)))
