import gzip
import json
import lzma
import pickle
import shlex
import sqlite3

import pytest
from trace_files import codes, contents, read_bytes, rows, steps, text, totals

import graphprof
from graphprof import InputError
from graphprof.api.export import export_trace
from graphprof.common.zstd import zstd
from graphprof.trace.files.content import looks_like_trace
from graphprof.trace.model import Direction, HostKind, Pinning, WorkKind
from graphprof.trace.read import read_trace


def named(trace, table, *columns):
    return [tuple(row[column] for column in ("name", *columns)) for row in rows(trace, table)]


class TestJax:
    def test_a_real_trace(self, samples):
        trace = read_trace(samples / "jax-default.json.gz")
        assert (trace.format, trace.platform, totals(trace)["0"]["kernels"]) == ("jax", "cuda", 40)
        assert [name for (name,) in named(trace, "calls")] == ["cuGraphLaunch"] * 5
        assert set(trace.work.correlation.tolist()) == set(trace.calls.correlation.tolist())
        assert (set(trace.work.graph.tolist()), set(trace.work.stream.tolist())) == ({2}, {14})

    def test_rows_and_launches(self, tmp_path):
        def label(pid, name, tid=None):
            return {
                "ph": "M",
                "pid": pid,
                "tid": tid,
                "name": "thread_name" if tid else "process_name",
                "args": {"name": name},
            }

        def event(pid, tid, ts, name, **args):
            return {"ph": "X", "pid": pid, "tid": tid, "ts": ts, "dur": 2, "name": name, "args": args}

        details = "regs:9 grid:8,1,1 block:128,1,1"
        events = [
            *(
                label(2, "/device:GPU:1"),
                label(2, "Stream #7(Compute)", 1),
                label(2, "XLA Ops", 2),
                label(701, "/host:CPU"),
            ),
            event(701, 5, 1, "fusion", correlation_id="1"),
            event(701, 5, 4, "MemcpyH2D", correlation_id="2"),
            event(701, 5, 7, "$time sleep"),
            event(701, 5, 9, "PjitFunction(step)"),
            event(2, 1, 10, "fusion", correlation_id="1", kernel_details=details),
            event(2, 2, 10, "fusion", kernel_details=details),
            event(2, 1, 20, "MemcpyH2D", correlation_id="2", memcpy_details="kind_src:pinned size:64"),
            event(2, 1, 30, "Memset", Memset_details="num_bytes:4"),
            event(2, 1, 40, "MemoryAlloc", memalloc_details="num_bytes:4"),
        ]
        trace = read_bytes(tmp_path, json.dumps({"traceEvents": events}).encode())
        kineto_size = read_bytes(tmp_path, text(steps(1))).work.size[0]
        assert named(trace, "work", "kind", "device", "stream", "size") == [
            ("fusion", WorkKind.KERNEL, 1, 7, kineto_size),
            ("MemcpyH2D", WorkKind.COPY, 1, 7, 64),
            ("Memset", WorkKind.MEMSET, 1, 7, 4),
        ]
        assert named(trace, "calls", "correlation") == [("cuLaunchKernel", 1), ("cuMemcpyAsync", 2)]
        assert named(trace, "host", "kind") == [
            ("<built-in function sleep>", HostKind.PYTHON),
            ("PjitFunction(step)", HostKind.OP),
        ]


class TestPaddle:
    def test_a_real_cpu_trace(self, samples):
        trace = read_trace(samples / "paddle-cpu.json.gz")
        names = [name for (name,) in named(trace, "host")]
        assert (trace.format, len(trace.threads), len(trace.work), trace.warnings) == ("paddle", 1, 0, ())
        assert [name for name in names if "Step#" in name] == [f"ProfilerStep#{step}" for step in range(5)]
        assert (names.count("train"), sum("DataLoader)" in name for name in names)) == (4, 5)

    def test_gpu_events_as_its_source_writes_them(self, tmp_path):
        def event(cat, name, pid, tid, ts, correlation, **args):
            args["correlation id"] = correlation
            return {"name": name, "pid": pid, "tid": tid, "ts": ts, "dur": 1.5, "ph": "X", "cat": cat, "args": args}

        events = [
            event("CudaRuntime", "cudaLaunchKernel[1.500 us]", 9, "9(C++)", 10, 4),
            event("Kernel", "add[3][0.002 ms]", 1, 7, 20, 4, device=1, grid=[1, 1, 1], block=[2, 1, 1]),
            event("Memcpy", "MEMCPY_DtoH[1.500 us]", 1, 7, 30, 5, bytes=8),
            {},
        ]
        trace = read_bytes(tmp_path, text(events))
        assert named(trace, "work", "end", "device", "correlation") == [
            ("add[3]", 21500, 1, 4),
            ("MEMCPY_DtoH", 31500, 1, 5),
        ]
        assert (trace.format, named(trace, "calls", "correlation")) == ("paddle", [("cudaLaunchKernel", 4)])


def pid(number):
    return 1 << 48 | number << 24


def export(path, **tables):
    """A database with Nsight Systems' table and column names."""
    strings = ["gemm", "cudaLaunchKernel_v7000", "cudaGraphLaunch_v10000", "nanosleep", "warm-up"]
    tables["StringIds"] = [{"id": number, "value": value} for number, value in enumerate(strings, 1)]
    database = sqlite3.connect(path)
    for name, table in sorted(tables.items(), key=lambda item: item[0] != "StringIds"):
        name = (
            f"CUPTI_ACTIVITY_KIND_{name}" if name.startswith(("KERNEL", "RUNTIME", "GRAPH_TRACE", "MEMCPY")) else name
        )
        database.execute(f"CREATE TABLE {name} ({', '.join(table[0])})")
        database.executemany(f"INSERT INTO {name} VALUES (:{', :'.join(table[0])})", table)
    database.commit()
    database.close()
    return path


def on_gpu(start, end, correlation, process=1, **columns):
    common = {"deviceId": 0, "streamId": 7, "correlationId": correlation, "globalPid": pid(process)}
    return {"start": start, "end": end, **common, **columns}


def on_host(start, end, process=1, **columns):
    return {"start": start, "end": end, "globalTid": pid(process) + 5, **columns}


class TestNsightSystems:
    def test_whole_graphs_sleeps_and_ranges(self, tmp_path):
        path = export(
            tmp_path / "odd name?#.bin",
            KERNEL=[
                on_gpu(100, 200, 1, demangledName=1, graphNodeId=None),
                on_gpu(210, 220, 9, demangledName=1, graphNodeId=3 << 32 | 1),
            ],
            MEMCPY=[on_gpu(230, 240, 2, copyKind=2, bytes=16)],
            GRAPH_TRACE=[on_gpu(1000, 9000, 3, graphId=2)],
            RUNTIME=[on_host(50, 60, nameId=2, correlationId=1), on_host(950, 960, nameId=3, correlationId=3)],
            OSRT_API=[on_host(300, 900, nameId=4)],
            NVTX_EVENTS=[
                on_host(10, 70, text="aten::mm, seq = 4, op_id = 9, sizes = [[2, 3]], input_op_ids = []", textId=None),
                on_host(5, 80, text=None, textId=5),
                on_host(6, None, text="a mark", textId=None),
            ],
            TARGET_INFO_GPU=[{"id": 0, "name": "Test GPU"}],
            TARGET_INFO_SESSION_START_TIME=[{"utcEpochNs": 1769320577184271416}],
            DIAGNOSTIC_EVENT=[{"text": f"Number of incomplete CUPTI events dropped: {lost}."} for lost in (0, 21)],
        )
        before = path.read_bytes()
        trace = read_trace(path)
        assert named(trace, "work", "kind", "graph") == [
            ("gemm", WorkKind.KERNEL, 0),
            ("gemm", WorkKind.KERNEL, 3),
            ("Memcpy DtoH", WorkKind.COPY, 0),
            ("Graph 2", WorkKind.GRAPH, 2),
        ]
        assert named(trace, "calls", "thread") == [("cudaLaunchKernel", "1/5"), ("cudaGraphLaunch", "1/5")]
        assert named(trace, "host", "kind") == [
            ("warm-up", HostKind.ANNOTATION),
            ("aten::mm", HostKind.OP),
            ("nanosleep", HostKind.OS),
        ]
        assert (trace.names[trace.details.shapes[1]], trace.details.sequence[1]) == ("[[2, 3]]", 4)
        assert (trace.format, trace.device_names, trace.base_time_ns) == ("nsys", {0: "Test GPU"}, 1769320577184271416)
        assert (codes(trace), trace.warnings[0].message.endswith("dropped: 21.")) == (
            ["dropped_events", "whole_graphs"],
            True,
        )
        assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
        assert contents(read_bytes(tmp_path, gzip.compress(before))) == contents(trace)
        assert graphprof.analyze(path).to_dict()["traces"][0]["devices"][0]["graphs"]["launches"] == 2

    def test_ranks_that_each_call_their_gpu_0(self, tmp_path):
        path = export(
            tmp_path / "t.sqlite",
            KERNEL=[on_gpu(100 + rank, 200, 1, process=rank, shortName=1) for rank in (1, 2)],
            RUNTIME=[on_host(50 + rank, 60, process=rank, nameId=2, correlationId=1) for rank in (1, 2)],
            TARGET_INFO_CUDA_DEVICE=[{"pid": rank, "cudaId": 0, "gpuId": rank + 3} for rank in (1, 2)],
        )
        trace = read_trace(path)
        assert named(trace, "work", "device") == [("gemm", 4), ("gemm", 5)]
        assert trace.work.correlation.tolist() == trace.calls.correlation.tolist()
        assert trace.work.correlation[0] != trace.work.correlation[1]

    def test_any_cut_keeps_rows_or_is_refused(self, tmp_path):
        kernels = [on_gpu(100 * row, 100 * row + 50, row, demangledName=1) for row in range(1, 2000)]
        content = export(tmp_path / "t.sqlite", KERNEL=kernels).read_bytes()
        trace = read_bytes(tmp_path, content[: len(content) // 2])
        assert (500 < len(trace.work) < 1000, codes(trace)) == (True, ["truncated"])
        for cut in (16, 100, 5000):
            with pytest.raises(InputError, match="sqlite file"):
                read_bytes(tmp_path, content[:cut])

    def test_copies_and_grids_survive_an_export(self, tmp_path):
        dims = {"gridX": 2, "gridY": 3, "gridZ": 1, "blockX": 64, "blockY": 1, "blockZ": 1}
        kinds = [(1, 0, 2), (2, 2, 1), (8, 2, 2), (12, None, None), (1, None, None)]
        copies = [dict(zip(("copyKind", "srcKind", "dstKind"), each, strict=True)) for each in kinds]
        path = export(
            tmp_path / "t.sqlite",
            KERNEL=[on_gpu(10, 20, 1, demangledName=1, **dims)],
            MEMCPY=[on_gpu(100 * row, 100 * row + 9, row + 1, bytes=16, **copy) for row, copy in enumerate(copies, 1)],
        )
        trace = read_trace(path)
        assert named(trace, "work", "direction", "pinning")[1:] == [
            ("Memcpy HtoD", Direction.HOST_TO_DEVICE, Pinning.PAGEABLE),
            ("Memcpy DtoH", Direction.DEVICE_TO_HOST, Pinning.PINNED),
            ("Memcpy DtoD", Direction.WITHIN_DEVICE, Pinning.UNKNOWN),
            ("Memcpy DtoH (Managed)", Direction.DEVICE_TO_HOST, Pinning.MANAGED),
            ("Memcpy HtoD", Direction.HOST_TO_DEVICE, Pinning.UNKNOWN),
        ]
        export_trace(path, tmp_path / "out.json")
        assert contents(read_trace(tmp_path / "out.json"))["work"] == contents(trace)["work"]
        assert '"correlation":1,"grid":[2,3,1],"block":[64,1,1]}' in (tmp_path / "out.json").read_text()

    @pytest.mark.parametrize("launch", [2, 3], ids=["after a kernel", "after a graph"])
    def test_the_time_between_page_migrations_is_the_hosts(self, tmp_path, launch):
        pages = [on_gpu(ns, ns + 3000, None, streamId=0, copyKind=12) for ns in range(10**6, 10**7, 10**6)]
        runtime = [on_host(50, 60, nameId=launch, correlationId=1)]
        path = export(
            tmp_path / "t.sqlite", KERNEL=[on_gpu(100, 200, 1, demangledName=1)], MEMCPY=pages, RUNTIME=runtime
        )
        report = graphprof.analyze(path).traces[0]
        device = report.devices[0]
        assert device.gap_ns["host"] == device.span_ns - device.busy_ns
        # No launch asks for a page, so this is the host's own code, and it comes after the last call.
        assert device.host_ns["python"] == device.gap_ns["host"]
        assert [(fix.cause, "between" in fix.where) for fix in report.fixes] == [("python", False)]

    def test_tables_with_a_suffix_are_read_once(self, tmp_path):
        kernels = [on_gpu(100, 200, 1, demangledName=1)]
        assert len(read_trace(export(tmp_path / "a.sqlite", KERNEL_V2=kernels)).work) == 1
        assert len(read_trace(export(tmp_path / "b.sqlite", KERNEL=kernels, KERNEL_V2=kernels)).work) == 1
        with pytest.raises(InputError, match="its kernels are in the table CUPTI_ACTIVITY_KIND_KERNEL_NEXT"):
            read_trace(export(tmp_path / "c.sqlite", KERNEL_NEXT=kernels, RUNTIME=[on_host(5, 6, nameId=2)]))

    def test_an_empty_export_says_how_to_record(self, tmp_path):
        with pytest.raises(InputError, match="export with no events in it"):
            read_trace(export(tmp_path / "t.sqlite", TARGET_INFO_GPU=[{"name": "Test GPU"}]))

    def test_another_database_is_refused(self, tmp_path):
        with pytest.raises(InputError, match="not one that `nsys export"):
            read_trace(export(tmp_path / "t.sqlite", users=[{"id": 1}]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.json", b"", "the file is empty"),
        ("t.json", gzip.compress(b""), "the file is empty"),
        ("t.json", b"\n<!DOCTYPE html>", "an HTML or XML page"),
        ("t.json", b'{"a": 1}', 'no "traceEvents" list'),
        ("t.json", b"[1, 2]", 'no "traceEvents" list'),
        ("t.json", b'[{"a": 1}]', "no trace events"),
        ("t.json", b'{"traceEvents": []}', "no trace events"),
        ("t.json", b'{"traceEvents": [{"ph": "X", "cat": "v8", "ts": 1, "dur": 1}]}', "none of its events come from"),
        ("t.json", b'{"traceEvents": [{"ph": "X", "ts": 1, "dur": 1}]}', "none of its events come from"),
        ("t.json", b'{"traceEvents": [{"ph" \0\0\0}]}', "no readable event"),
        ("t.json", b'{"schema": "1.1", "nodes": []}', "execution trace"),
        ("t.json", b"NVIDIA Tegra Profiler Report 2026@4", "nsys export --type sqlite"),
        ("t.nsys-rep", b"\0\1", "nsys export --type sqlite"),
        ("t.bin", b"\x0a\xa1\xf0\x08\x12\x0e/host:metadata", "an XLA profile, but cut off"),
        ("t.bin", b"\x0a\x051.0.2\x10\x00", "export_chrome_tracing"),
        ("t.pftrace", b"\x0a\x00", "traceconv json"),
        ("t.json.xz", lzma.compress(b"{}"), "xz -dc"),
        ("t.pickle", pickle.dumps({}), "memory snapshot"),
        ("t.csv", b"timestamp, clocks.current.sm [MHz]\n", "--telemetry"),
        ("t.bin", bytes(range(256)) * 99, 'no "traceEvents" list'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError) as refusal:
        read_trace(tmp_path / name)
    assert refusal.value.path == str(tmp_path / name)
    assert cause in refusal.value.cause


def test_paths_in_a_conversion_command_are_quoted(tmp_path):
    path = tmp_path / "a b; $(c).nsys-rep"
    path.write_bytes(b"?")
    with pytest.raises(InputError) as refusal:
        read_trace(path)
    assert shlex.split(refusal.value.cause.partition("it: ")[2])[-2:] == [str(path.with_suffix(".sqlite")), str(path)]


@pytest.mark.parametrize(("name", "cause"), [("absent", "no such file"), (".", "is a directory")])
def test_a_path_that_cannot_be_opened(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(tmp_path / name)


def test_a_folder_scan_finds_traces_even_damaged_ones(tmp_path, samples):
    traces = {
        "a": text(steps(1)),
        "b.gz": gzip.compress(text(steps(1), note="x" * 9000).decode().encode("utf-16")),
        "bare.json": json.dumps(steps(1)).encode(),
        "cut.json": text(steps(1))[:25],
        "empty.json": b"",
        "login.json": b"<html>",
        "lone.nsys-rep": b"?",
        "lone.xplane.pb": b"\x0a",
        "run.sqlite": export(tmp_path / "run.sqlite", OSRT_API=[on_host(1, 2)]).read_bytes(),
        "vm.trace.json.gz": b"",
        "died.pt.trace.json.zst": b"",
        "whole.json.zst": zstd.compress(text(steps(1))),
    }
    others = {
        "README.md": b'"traceEvents": [',
        "clock.csv": (samples / "gemm-cooldown.nvml.csv").read_bytes(),
        "events.out.tfevents.1": b"\x18\0\0\0\0\0\0\0",
        "expected.json": b'{"a.json": {"devices": {}}}',
        "report.json": json.dumps(graphprof.analyze(samples / "quadrants-graph.json.gz").to_dict()).encode(),
        "run.nsys-rep": b"?",
        "perfetto_trace.json.gz": gzip.compress(text(steps(1))),
    }
    for name, content in (traces | others).items():
        (tmp_path / name).write_bytes(content)
    assert {path.name for path in tmp_path.iterdir() if looks_like_trace(path)} == set(traces)
