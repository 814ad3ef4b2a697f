import contextlib
import json
import sqlite3
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from drawn import HOSTILE
from hypothesis import given
from hypothesis import strategies as st
from recordings import events, load
from trace_files import document, kernel, launch, steps, text

import graphprof
from graphprof.api.export import export_trace, write_named_trace
from graphprof.common.record import OVERLAY_CATEGORY
from graphprof.trace.read import read_trace

protos = pytest.importorskip("perfetto.protos.perfetto.trace.perfetto_trace_pb2")


def summary(path, telemetry=None):
    (trace,) = graphprof.analyze(path, telemetry).to_dict()["traces"]
    return {key: value for key, value in trace.items() if key not in ("path", "format", "notes", "clock_logs")}


def packets(path):
    return protos.Trace.FromString(Path(path).read_bytes()).packet


def slices(path):
    """(track, name, start, end) of a .pftrace, with each end paired as Perfetto pairs it."""
    tracks, open_slices, found = {}, defaultdict(list), []
    for packet in packets(path):
        event = packet.track_event
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor.name
        elif event.type == event.TYPE_SLICE_BEGIN:
            open_slices[event.track_uuid].append((event.name, packet.timestamp))
        elif event.type == event.TYPE_SLICE_END:
            found.append((tracks[event.track_uuid], *open_slices[event.track_uuid].pop(), packet.timestamp))
        else:
            found.append((tracks[event.track_uuid], event.name, packet.timestamp, packet.timestamp))
    assert not any(open_slices.values())
    return found


def work(path):
    trace = read_trace(path)
    columns = (trace.work.name, trace.work.start, trace.work.end)
    return Counter((trace.names[name], int(start), int(end)) for name, start, end in zip(*columns, strict=True))


@pytest.mark.parametrize("name", ["quadrants-graph", "loader-starved", "decode-capture", "jax-default", "paddle-cpu"])
@pytest.mark.slow
def test_json_reads_back_the_same_and_exporting_again_adds_nothing(samples, tmp_path, name):
    source, once, twice = samples / f"{name}.json.gz", tmp_path / "once.json.gz", tmp_path / "twice.json"
    export_trace(source, once)
    export_trace(once, twice)
    assert summary(once) == summary(source)
    assert load(twice) == load(once)

    def unplaced(trace):
        return Counter(json.dumps({**event, "tid": 0}, sort_keys=True) for event in events(trace) if event)

    assert not unplaced(source) - unplaced(once)


def test_regions_and_counters_get_tracks_of_their_own(cli, samples, throttled, tmp_path):
    source, log = samples / "gemm-throttle-recover.json.gz", samples / "gemm-throttle-recover.nvml.csv"
    for name in ("out.json", "out.pftrace"):
        assert cli("export", source, "-o", tmp_path / name, "--telemetry", log).returncode == 0
    assert summary(tmp_path / "out.json") == summary(source, log)
    ours = {event["pid"] for event in events(tmp_path / "out.json", cat=OVERLAY_CATEGORY)}
    assert len(ours) == 1 and ours.isdisjoint(event["pid"] for event in events(source))

    found = slices(tmp_path / "out.pftrace")
    for kind, title in (("throttle", "Throttling"), ("cooldown", "Cooldowns")):
        regions = [region for region in throttled.traces[0].devices[0].regions if region.kind == kind]
        expected = [(region.confidence == "likely", region.start_ns, region.end_ns) for region in regions]
        assert [("(inferred)" in name, start, end) for track, name, start, end in found if track == title] == expected
    assert {"SM clock (MHz)", "Power (W)", "Kernel slowdown (%)"} <= {track for track, *_ in found}
    assert not work(source) - Counter(row[1:] for row in found)


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 12)), min_size=1, max_size=25))
def test_kernels_that_overlap_in_any_way_all_survive(pairs):
    kernels = [kernel(start, length, f"k{index}") for index, (start, length) in enumerate(pairs)]
    for event in kernels:
        del event["args"]["stream"]  # so that only the track says which it is
    with tempfile.TemporaryDirectory() as folder:
        source, as_json, as_proto = (Path(folder, name) for name in ("in.json", "out.json", "out.pftrace"))
        source.write_bytes(text(kernels))
        export_trace(source, as_json)
        export_trace(source, as_proto)
        assert Counter(row[1:] for row in slices(as_proto) if row[0] == "7") == work(source) == work(as_json)
        assert set(read_trace(as_json).work.stream) == {7}
        placed = [(event["tid"], event["ts"], event["ts"] + event["dur"]) for event in events(as_json, cat="kernel")]
    assert not [(a, b) for a in placed for b in placed if a[0] == b[0] and a[1] < b[1] < a[2] < b[2]]


def test_a_damaged_trace_becomes_valid_json_and_keeps_its_warning(cli, tmp_path):
    (source := tmp_path / "cut.json").write_bytes(text(steps(20))[:-900])
    result = cli("export", source, "-o", tmp_path / "out.json")
    assert result.returncode == 0 and "ends early" in result.stderr
    assert events(tmp_path / "out.json", cat="kernel")
    assert summary(tmp_path / "out.json") == summary(source)


def test_odd_events_stop_neither_writer(tmp_path):
    odd = [
        {"ph": "X", "name": None, "ts": -5, "dur": 1, "args": [1]},
        {"ph": "X", "name": "no time", "pid": "", "tid": 1.5},
        {"ph": "B", "name": "paired", "pid": 1, "tid": 1, "ts": 3, "args": {"big": 2**70, "list": [1], "none": None}},
        {"ph": "E", "pid": 1, "tid": 1, "ts": 9},
        {"ph": "C", "name": "memory", "pid": 1, "ts": 4, "args": {"used": 3, "text": "x", "huge": 10**400}},
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": None},
    ]
    (source := tmp_path / "odd.json").write_text(json.dumps(document([*steps(2), *odd])))
    export_trace(source, tmp_path / "out.json")
    export_trace(source, tmp_path / "out.pftrace")
    assert all(event in events(tmp_path / "out.json") for event in odd)
    # Shifted by 5 us, as the format has no negative times.
    assert {("1", "paired", 8000, 14000), ("memory used", "", 9000, 9000)} <= set(slices(tmp_path / "out.pftrace"))


def test_a_database_is_exported_from_its_columns(tmp_path):
    with contextlib.closing(sqlite3.connect(source := tmp_path / "run.sqlite")) as database, database:
        database.executescript("""
            create table StringIds (id, value);
            insert into StringIds values (1, 'gemm'), (2, 'cudaLaunchKernel_v7000'), (3, 'nanosleep');
            create table CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, shortName, gridX);
            insert into CUPTI_ACTIVITY_KIND_KERNEL values (9001, 50002, 0, 7, 1, 1, 8);
            insert into CUPTI_ACTIVITY_KIND_KERNEL values (9000003, 9050004, 0, 7, 2, 1, 9);
            create table CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, streamId, correlationId, graphId);
            insert into CUPTI_ACTIVITY_KIND_GRAPH_TRACE values (9100000, 9900000, 0, 7, 3, 5);
            create table CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, nameId, correlationId);
            insert into CUPTI_ACTIVITY_KIND_RUNTIME values (1000, 6000, 77, 2, 1), (8990000, 8995000, 77, 2, 2);
            create table OSRT_API (start, end, globalTid, nameId);
            insert into OSRT_API values (60000, 8900000, 77, 3);
        """)
    export_trace(source, tmp_path / "out.json")
    export_trace(source, tmp_path / "out.pftrace")
    assert summary(tmp_path / "out.json") == summary(source)
    assert Counter(row[1:] for row in slices(tmp_path / "out.pftrace") if row[0] == "stream 7") == work(source)


def test_names_sit_on_the_gpu_rows_and_inferred_ones_say_so(cli, samples, comparison, tmp_path):
    graphed, output = samples / "compile-graph.json.gz", tmp_path / "named.json.gz"
    assert cli("compare", graphed, samples / "compile-eager.json.gz", "-o", output).returncode == 0
    assert summary(output) == summary(graphed)
    names = events(output, cat=f"{OVERLAY_CATEGORY}_name")
    kernels = {(event["pid"], event["tid"], event["ts"], event["dur"]) for event in events(output, cat="kernel")}
    on_kernels = [name for name in names if (name["pid"], name["tid"], name["ts"], name["dur"]) in kernels]
    assert len(on_kernels) == len(kernels)
    assert {(name["args"]["inferred"], name["name"].endswith(" (inferred)")) for name in names} == {
        (True, True),
        (False, False),
    }
    top = comparison.ops[0]
    total = sum(
        round(name["dur"] * 1000) for name in on_kernels if name["name"].removesuffix(" (inferred)") == top.name
    )
    assert total == top.gpu_ns

    write_named_trace(graphprof.compare(output, samples / "compile-eager.json.gz"), tmp_path / "again.json")
    export_trace(output, tmp_path / "exported.json")
    assert load(tmp_path / "again.json") == load(tmp_path / "exported.json") == load(output)

    write_named_trace(comparison, tmp_path / "named.pftrace")
    assert sum(
        track == "stream 7" and "(inferred)" in name for track, name, *_ in slices(tmp_path / "named.pftrace")
    ) == sum(name["args"]["inferred"] for name in names)


def test_names_can_be_written_after_the_trace_file_is_gone(samples, tmp_path):
    (copy := tmp_path / "graphed.json.gz").write_bytes((samples / "decode-capture.json.gz").read_bytes())
    result = graphprof.compare(copy)
    copy.unlink()
    with pytest.warns(graphprof.GraphprofWarning, match="cannot be read again"):
        write_named_trace(result, tmp_path / "named.json")
    assert work(tmp_path / "named.json") == work(samples / "decode-capture.json.gz")
    assert events(tmp_path / "named.json", cat=f"{OVERLAY_CATEGORY}_name")


def test_a_name_is_written_as_it_is(hostile, tmp_path):
    export_trace(hostile, tmp_path / "out.pftrace")
    assert HOSTILE in {name for _, name, *_ in slices(tmp_path / "out.pftrace")}


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("trace.json", "trace.json", "trace.json: is an input"),
        ("trace.json", "out.txt", "out.txt: the name must end in .pftrace"),
        ("trace.json", "nowhere/out.json", "out.json: cannot be written"),
        ("missing.json", "out.json", "missing.json: no such file"),
        (".", "out.json", "is a folder"),
        ("report.json", "out.json", "report.json: is a saved report"),
    ],
)
def test_refusals_name_the_file_and_leave_nothing_behind(cli, whitespace, tmp_path, source, output, cause):
    files = {"trace.json": text(steps(2)), "report.json": json.dumps(whitespace.to_dict()).encode()}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = cli("export", source, "-o", output, cwd=tmp_path)
    assert result.returncode == 2 and cause in result.stderr and "Traceback" not in result.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_args_keep_their_types_and_values_in_perfettos_format(tmp_path):
    kept = {f"2**{bits} - {less}": 2**bits - less for bits in range(7, 63, 7) for less in (0, 1)}
    kept |= {"zero": 0, "least": -(2**63), "most": 2**63 - 1, "yes": True, "no": False, "real": 1.0}
    kept |= {"": "", "long": "\u00e9" * 20_000, "nul": "a\0"}
    as_text = {"big": 2**63, "list": [[1], []], "none": None, "object": {"a": 1.5}}
    marks = [{"ph": "i", "name": "mark", "pid": 1, "tid": 1, "ts": 5, "args": args} for args in (kept, {}, as_text)]
    (source := tmp_path / "args.json").write_text(json.dumps(document([*steps(2), *marks])))
    export_trace(source, tmp_path / "out.pftrace")
    found = [
        {each.name: getattr(each, each.WhichOneof("value")) for each in packet.track_event.debug_annotations}
        for packet in packets(tmp_path / "out.pftrace")
        if packet.track_event.name == "mark"
    ]
    texts = {key: json.dumps(value, separators=(",", ":")) for key, value in as_text.items()}
    assert repr(found) == repr([kept, {}, texts])  # as 1, 1.0 and True are equal


def test_an_arrow_joins_each_launch_to_its_kernel_wherever_that_moves(tmp_path):
    kernels = [kernel(100, 50, "first"), kernel(120, 50, "overlapping")]
    calls = [{**launch(10 * number, number), "name": f"launch {number}"} for number in (1, 2)]
    arrows = [
        {"ph": phase, "cat": "ac2g", "id": number, **{key: event[key] for key in ("pid", "tid", "ts")}}
        for phase, ends in (("s", calls), ("f", kernels))
        for number, event in enumerate(ends)
    ]
    unpaired = {**arrows[0], "id": 9}
    (source := tmp_path / "in.json").write_bytes(text([*arrows, unpaired, *kernels, *calls, {}]))
    export_trace(source, tmp_path / "out.json")
    export_trace(source, tmp_path / "out.pftrace")
    joined = defaultdict(list)
    for packet in packets(tmp_path / "out.pftrace"):
        for flow in packet.track_event.flow_ids:
            joined[flow].append(packet.track_event.name)
    assert list(joined.values()) == [["launch 1", "first"], ["launch 2", "overlapping"]]
    assert {} not in load(tmp_path / "out.json")["traceEvents"]
    for kind in ({"cat": "kernel"}, {"ph": "f"}):
        assert [event["tid"] for event in events(tmp_path / "out.json", **kind)] == [7, "overlap 1 of 7"]


def test_perfettos_format_needs_no_package(samples, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "perfetto.protos.perfetto.trace", None)
    export_trace(source := samples / "quadrants-graph.json.gz", tmp_path / "out.pftrace")
    assert not work(source) - Counter(row[1:] for row in slices(tmp_path / "out.pftrace"))
