"""Writes one small program as XLA and rocprofv3 would record it.

Every 100 us, inside the range "step", it launches an upload of 5 us and then a kernel of 40 us, on GPU 1.
"""

import contextlib
import json
import sqlite3
import tempfile
from pathlib import Path

START = 10**9
PID, TID = 900, 901


def moments(steps):
    return enumerate(range(START, START + 100_000 * steps, 100_000))


def _varint(number):
    number, out = number % (1 << 64), bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def proto(*fields):
    """Protobuf's wire format for pairs of a field's number and its value, written without the reader's own schema."""
    parts = []
    for number, value in fields:
        data = value.encode() if isinstance(value, str) else value
        is_number = isinstance(data, int)
        parts += [_varint(number << 3 | 2 * (not is_number)), _varint(data) if is_number else _varint(len(data)) + data]
    return b"".join(parts)


def plane(name, lines=(), **stats):
    """`lines` maps a name to its events, each (name, start in ns, length in ns, stats)."""
    kinds, stat_kinds = {}, {}

    def stat(key, value):
        kind = stat_kinds.setdefault(key, len(stat_kinds) + 1)
        if key == "kernel_details":  # XLA stores text that repeats as the name of another stat
            return proto((1, kind), (7, stat_kinds.setdefault(value, len(stat_kinds) + 1)))
        return proto((1, kind), (3 if isinstance(value, int) else 5, value))

    def event(name, start, length, stats):
        timed = (1, kinds.setdefault(name, len(kinds) + 1)), (2, (start - START) * 1000 + 999), (3, length * 1000)
        return proto(*timed, *((4, stat(*pair)) for pair in stats.items()))

    fields = [(2, name)]
    for number, (title, events) in enumerate(dict(lines).items()):
        fields.append((3, proto((1, number), (2, title), (3, START), *((4, event(*each)) for each in events))))
    fields += [(6, stat(*pair)) for pair in stats.items()]
    for number, table in ((4, kinds), (5, stat_kinds)):
        fields += [(number, proto((1, key), (2, proto((1, key), (2, text))))) for text, key in table.items()]
    return proto((1, proto(*fields)))


def xplane(steps, kernel="scale", **gpu):
    host, work = [], []
    for step, ns in moments(steps):
        copy = {"correlation_id": 2 * step + 1, "memcpy_details": "kind_src:pinned size:64"}
        launch = {"correlation_id": 2 * step + 2, "kernel_details": "grid:8,1,1 block:128,1,1"}
        host += [("step", ns, 90_000, {"step_num": step}), ("MemoryAllocation", ns + 500, 0, {"addr": 8})]
        host += [("MemcpyH2D", ns + 1000, 2000, copy), (kernel, ns + 10_000, 2000, launch)]
        work += [("MemcpyH2D", ns + 4000, 5000, copy), (kernel, ns + 14_000, 40_000, launch)]
    properties = {"core_count": 80, "compute_cap_major": 7, "compute_cap_minor": 0, "clock_rate": 1_530_000} | gpu
    return (
        plane("/host:CPU", {"python": host})
        + plane("/device:GPU:1", {"Stream #7(Compute)": work, "XLA Ops": work[:9]}, **properties)
        + plane("Task Environment", profile_start_time=1_771_595_639_214_724_894)
    )


def rocprof_records(steps, hip=True, hsa=False):
    """Regions, copies and dispatches. Work has the id of the innermost region that was open at its launch."""
    regions, copies, dispatches = [], [], []
    for step, ns in moments(steps):
        first = 4 * step + 1
        regions.append(("MARKER_CORE_RANGE_API", "roctxThreadRangeA", ns, ns + 90_000, first))
        if hip:
            regions.append(("HIP_RUNTIME_API_EXT", "hipMemcpyAsync", ns + 1000, ns + 3000, first + 1))
            regions.append(("HIP_RUNTIME_API_EXT", "hipLaunchKernel", ns + 10_000, ns + 12_000, first + 2))
        if hsa:
            regions.append(("HSA_CORE_API", "hsa_signal_store_screlease", ns + 11_000, ns + 11_500, first + 3))
        copies.append((ns + 4000, ns + 9000, first + hip))
        dispatches.append((ns + 14_000, ns + 54_000, first + (3 if hsa else 2 * hip)))
    return regions, copies, dispatches


MI300X = {"product_name": "AMD Instinct MI300X", "cu_count": 304, "gfx_target_version": 90402}


def rocprof_json(steps, kernel="scale", **traced):
    regions, copies, dispatches = rocprof_records(steps, **traced)
    kinds = [*dict.fromkeys(region[:2] for region in regions), ("MEMORY_COPY", "MEMORY_COPY_HOST_TO_DEVICE")]

    def record(start, end, id, **more):
        times = {"start_timestamp": start, "end_timestamp": end}
        return {"thread_id": TID, "correlation_id": {"internal": id, "external": 0}, **times, **more}

    def of_category(prefix):
        return [record(*each[2:], kind=kinds.index(each[:2])) for each in regions if each[0].startswith(prefix)]

    sizes = {"workgroup_size": {"x": 128, "y": 1, "z": 1}, "grid_size": {"x": 1024, "y": 1, "z": 1}}
    launch = {"agent_id": {"handle": 52}, "queue_id": {"handle": 3}, "kernel_id": 5, **sizes}
    copy = {"kind": len(kinds) - 1, "src_agent_id": {"handle": 50}, "dst_agent_id": {"handle": 52}, "bytes": 64}
    stream = {"stream_id": {"handle": 7}}
    process = {
        "metadata": {"pid": PID},
        "agents": [{"id": {"handle": 50 + n}, "type": 2 if n else 1, **(MI300X if n else {})} for n in range(3)],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": [name]} for kind, name in kinds],
            "marker_api": [{"key": each[4], "value": "step"} for each in regions if each[0].startswith("MARKER")],
        },
        "kernel_symbols": [{"kernel_id": 5, "kernel_name": "_Z5scale.kd", "formatted_kernel_name": kernel}],
        "summary": [{"stats": {"stddev": 0.5}}],
        "buffer_records": {
            "kernel_dispatch": [record(*each, dispatch_info=launch, **stream) for each in dispatches],
            "memory_copy": [record(*each, **copy, **stream) for each in copies],
            **{f"{name}_api": of_category(name.upper()) for name in ("hip", "hsa", "marker")},
        },
    }
    return json.dumps({"rocprofiler-sdk-tool": [process]}).encode()


def rocpd(steps, kernel="scale", **traced):
    """The views that graphprof reads, each over a table of its own."""
    regions, copies, dispatches = rocprof_records(steps, **traced)
    common = "start, end, stack_id, corr_id, pid, tid"
    views = {
        "rocpd_info_agent": (
            "type, type_index, product_name, extdata",
            [("CPU", 0, "EPYC", "{}"), *(("GPU", n, MI300X["product_name"], json.dumps(MI300X)) for n in range(2))],
        ),
        "regions": (
            f"category, name, {common}, extdata",
            [(*each, 0, PID, TID, '{"message": "step"}' if "MARKER" in each[0] else "{}") for each in regions],
        ),
        "memory_copies": (
            f"{common}, name, stream_id, size, src_agent_type, src_agent_type_index, dst_agent_type,"
            " dst_agent_type_index",
            [(*each, 0, PID, TID, "MEMORY_COPY_HOST_TO_DEVICE", 7, 64, "CPU", 0, "GPU", 1) for each in copies],
        ),
        "kernels": (
            f"{common}, name, agent_type_index, stream_id, grid_x, grid_y, grid_z, workgroup_x, workgroup_y,"
            " workgroup_z",
            [(*each, 0, PID, TID, kernel, 1, 7, 1024, 1, 1, 128, 1, 1) for each in dispatches],
        ),
    }
    statements = []
    for name, (columns, rows) in views.items():
        statements += [
            (f"CREATE TABLE {name}_1 ({columns})", [()]),
            (f"CREATE VIEW {name} AS SELECT * FROM {name}_1", [()]),
        ]
        statements.append((f"INSERT INTO {name}_1 VALUES ({', '.join('?' * len(columns.split(',')))})", rows))
    return database(statements)


def database(statements):
    """The bytes of a sqlite file, after each statement has run for each of its rows."""
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(sqlite3.connect(path := Path(folder, "made.db"))) as connection, connection:
            for statement, rows in statements:
                for row in rows:
                    connection.execute(statement, row)
        return path.read_bytes()


WRITERS = {"xplane": xplane, "rocprofv3": rocprof_json, "rocpd": rocpd}
