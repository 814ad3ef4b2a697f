"""A trace that was not Chrome JSON, as the events that torch.profiler would have written."""

from collections.abc import Iterator
from typing import Any

import msgspec

from graphprof.export.events import Track, made, title
from graphprof.trace import roles
from graphprof.trace.chrome.events import Event
from graphprof.trace.chrome.metadata import SOURCE_FORMAT_KEY
from graphprof.trace.model import Direction, GpuProperties, HostKind, Ints, Pinning, Trace, WorkKind

_WORK = {
    WorkKind.KERNEL: "kernel",
    WorkKind.COPY: "gpu_memcpy",
    WorkKind.MEMSET: "gpu_memset",
    WorkKind.GRAPH: "gpu_graph",
}
_HOST = {
    HostKind.OP: "cpu_op",
    HostKind.ANNOTATION: "user_annotation",
    HostKind.PYTHON: "python_function",
    HostKind.OS: "os_runtime",
    HostKind.OVERHEAD: "overhead",
}
# As torch's cupti_monitor spells them.
_COPY_KINDS = {
    Direction.HOST_TO_DEVICE: "HtoD",
    Direction.DEVICE_TO_HOST: "DtoH",
    Direction.WITHIN_DEVICE: "DtoD",
    Direction.PEER: "PtoP",
    Direction.WITHIN_HOST: "HtoH",
}
_CHUNK = 65_536


def events(trace: Trace) -> Iterator[Event]:
    work, calls, host, names = trace.work, trace.calls, trace.host, trace.names
    # Kernels that copy or fill, which would be read back as copies if they had torch's own category.
    blits = {code for code, name in enumerate(names) if roles.of_name(name, roles.NOT_KERNELS)}
    streams: dict[tuple[int, int], Track] = {}
    columns = (work.start, work.end, work.name, work.kind, work.device, work.stream, work.correlation, work.graph)
    for start, end, name, kind, device, stream, correlation, graph, *more in _rows(
        *columns, work.size, work.direction, work.pinning, work.node
    ):
        if (device, stream) not in streams:
            # Viewers keep 32 bits of a tid, and the streams of a second process on one GPU are numbered above that.
            track = streams[device, stream] = (device, stream if stream < 1 << 31 else f"stream {stream}")
            yield title("process", track, f"GPU {device}")
            yield title("thread", track, f"stream {stream}")
        args = {"device": device, "stream": stream, "correlation": correlation} | _work_args(trace, kind, graph, *more)
        start, end = (time - trace.gpu_shift_ns.get(device, 0) for time in (start, end))  # as the original had them
        category = "blit_kernel" if kind == WorkKind.KERNEL and name in blits else _WORK[kind]
        yield made("X", category, names[name], streams[device, stream], start, end, args)
    threads = [_track(thread) for thread in trace.threads]
    shapes = [inputs.shapes for inputs in trace.details.distinct_inputs]
    columns_of_ops = (
        host.start,
        host.end,
        host.name,
        host.thread,
        host.kind,
        trace.details.inputs,
        trace.details.sequence,
    )
    for start, end, name, thread, kind, inputs, sequence in _rows(*columns_of_ops):
        args = {"Input Dims": shapes[inputs]} if inputs >= 0 else {}
        args |= {"Sequence number": sequence} if sequence >= 0 else {}
        yield made("X", _HOST[kind], names[name], threads[thread], start, end, args)
    for start, end, name, thread, correlation in _rows(
        calls.start, calls.end, calls.name, calls.thread, calls.correlation
    ):
        yield made("X", "cuda_runtime", names[name], threads[thread], start, end, {"correlation": correlation})


def _work_args(
    trace: Trace, kind: int, graph: int, size: int, direction: int, pinning: int, node: int
) -> dict[str, Any]:
    args: dict[str, Any] = {"graph id": graph} if graph else {}
    if node >= 0:
        args["graph node id"] = graph << 32 | node
    if kind == WorkKind.KERNEL and size in trace.launch_dims:
        args["grid"], args["block"] = trace.launch_dims[size]
    elif kind != WorkKind.KERNEL and size:
        args["bytes"] = size
    if direction:
        args["copy kind"] = _COPY_KINDS[Direction(direction)]
    if pinning:
        args["dst kind" if direction == Direction.DEVICE_TO_HOST else "src kind"] = Pinning(pinning).name.lower()
    return args


def _properties(device: int, gpu: GpuProperties) -> dict[str, Any]:
    major, minor = gpu.capability or (None, None)
    known = {"numSms": gpu.sms, "computeMajor": major, "computeMinor": minor, "totalGlobalMem": gpu.memory_bytes}
    return {"id": device, "name": gpu.name} | {key: value for key, value in known.items() if value is not None}


def metadata(trace: Trace) -> dict[str, bytes]:
    known = {
        "schemaVersion": 1,
        SOURCE_FORMAT_KEY: trace.profiler,
        "deviceProperties": [_properties(device, gpu) for device, gpu in trace.gpus.items()],
        "cuda_driver_version": trace.cuda_version,
        "baseTimeNanoseconds": trace.base_time_ns,
        "distributedInfo": trace.rank is not None and {"rank": trace.rank, "world_size": trace.world_size},
    }
    return {key: msgspec.json.encode(value) for key, value in known.items() if value}


def _rows(*columns: Ints) -> Iterator[tuple[Any, ...]]:
    for first in range(0, len(columns[0]), _CHUNK):
        yield from zip(*(column[first : first + _CHUNK].tolist() for column in columns), strict=True)


def _track(thread: str) -> Track:
    pid, tid = (int(part) if part.isdecimal() else part for part in thread.rpartition("/")[::2])
    return pid, tid
