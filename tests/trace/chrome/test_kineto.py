import gzip
import json
import os
import subprocess
import sys
from decimal import Decimal
from unittest import mock

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trace_files import blocks_of, codes, contents, document, host, kernel, launch, read_bytes, rows, steps, text

import graphprof
from graphprof.common.record import COUNTER_CATEGORY, COUNTERS, OVERLAY_CATEGORY
from graphprof.trace.chrome.events import Event
from graphprof.trace.chrome.kineto import KinetoDialect
from graphprof.trace.columns import Tables
from graphprof.trace.model import HostKind, WorkKind
from graphprof.trace.read import original_events, read_trace


def test_a_real_trace_agrees_with_the_standard_parser(samples):
    path = samples / "compile-graph.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    expected = [(e["ts"] * 1000, (e["ts"] + e["dur"]) * 1000, e["name"], e["args"]["correlation"]) for e in kernels]
    trace = read_trace(path)
    work = [row for row in rows(trace, "work") if row["kind"] == WorkKind.KERNEL]
    assert [(row["start"], row["end"], row["name"], row["correlation"]) for row in work] == sorted(expected)
    assert len(trace.host) == sum(e.get("cat") in ("cpu_op", "user_annotation", "overhead") for e in events)
    assert (trace.format, trace.platform, trace.cuda_version) == ("kineto", "cuda", 13000)
    assert (trace.device_names, trace.warnings) == ({0: "NVIDIA H200"}, ())


@given(
    starts=st.lists(st.integers(1, 10**9), min_size=1, max_size=30, unique=True),
    base=st.sampled_from([0, 4_400_000_000_000_000, 8_796_092_500_000_000, 1_715_000_000_000_000_000]),
    form=st.sampled_from(["{}", '"{}"', "{:e}", "{:.6f}"]),
    trim=st.booleans(),
    block=st.integers(50, 3000),
)
def test_times_are_exact_in_every_spelling(tmp_path_factory, starts, base, form, trim, block):
    def spelled(ns):
        us = Decimal(ns).scaleb(-3)
        return form.format(us.normalize() if trim else us)

    events = [f'{{"ph":"X","cat":"kernel","ts":{spelled(base + ns)},"dur":{spelled(ns)}}}' for ns in starts]
    trace = read_bytes(tmp_path_factory.getbasetemp(), f"[{','.join(events)}]".encode(), block)
    assert trace.work.start.tolist() == [base + ns for ns in sorted(starts)]
    assert (trace.work.end - trace.work.start).tolist() == sorted(starts)


@pytest.mark.slow
@given(
    indent=st.sampled_from([None, 0, 2, "\t"]),
    separators=st.sampled_from([(",", ":"), (", ", ": "), ("\r\n,", " :\n")]),
    sort_keys=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]),
    ascii_only=st.booleans(),
    member=st.sampled_from([None, 1000, 10**6]),
    block=st.integers(1, 5000),
)
def test_any_layout_and_block_size_give_the_same_trace(
    tmp_path_factory, indent, separators, sort_keys, encoding, ascii_only, member, block
):
    awkward = [
        host(1, name='}, {"ph": "X", "cat": "kernel"}, {'),
        host(2, name="訓練 🔥 \\", nested=[{"name": "a"}, {"name": "b", "ph": [{}, {}]}]),
        host(3, name="ends like a list}]"),
        {"ph": "f", "id": 1, "cat": "ac2g", "name": "ac2g", "pid": "", "tid": ""},
    ]
    whole = document([*steps(70), *awkward, *steps(3), *awkward]) | {"zz": [{"id": 0}, {"id": 1}]}
    whole["baseTimeNanoseconds"] = 7
    folder = tmp_path_factory.getbasetemp()
    expected = contents(read_bytes(folder, json.dumps(whole).encode()))
    content = json.dumps(whole, indent=indent, separators=separators, sort_keys=sort_keys, ensure_ascii=ascii_only)
    data = content.encode(encoding)
    if member:
        data = b"".join(gzip.compress(data[start : start + member]) for start in range(0, len(data), member))
    trace = read_bytes(folder, data, block)
    assert (len(trace.work), len(trace.host), trace.base_time_ns, trace.warnings) == (73, 79, 7, ())
    assert contents(trace) == expected


def test_the_2021_schema(tmp_path):
    events = [
        {"ph": "X", "cat": "Operator", "name": "aten::mm", "pid": 9, "tid": "9", "ts": 1623142623460111, "dur": 25},
        host(1623142623460115, name="cudaLaunchKernel", cat="Runtime", correlation=4),
        {"ph": "X", "cat": "Kernel", "name": "k", "pid": 1, "tid": "stream 7", "ts": 1623142623460120, "dur": 0},
        {"ph": "X", "cat": "Memset", "name": "m", "pid": 1, "tid": "stream 8", "ts": 1623142623460130, "dur": 1},
    ]
    trace = read_bytes(tmp_path, text(events))
    work = [(row["start"], row["kind"], row["device"], row["stream"]) for row in rows(trace, "work")]
    assert work == [(1623142623460120000, WorkKind.KERNEL, 1, 7), (1623142623460130000, WorkKind.MEMSET, 1, 8)]
    assert (trace.format, trace.calls.correlation.tolist(), trace.host.kind.tolist()) == ("kineto", [4], [HostKind.OP])


@pytest.mark.parametrize("block", [500, 1 << 20])
def test_args(tmp_path, block):
    events = [
        kernel(10, **{"graph id": 3, "stream": 99, "original_stream": 7}),
        kernel(20, stream=4294967295, device=2, correlation="12"),
        kernel(30, grid=[9, 1, 1], correlation=2**64 - 1, device=None),
        kernel(40, grid="?"),
        host(5, name="hipGraphLaunch", cat="cuda_runtime", stream="0x0", correlation=10),
        *(host(50, cat=cat) for cat in ("gpu_user_annotation", "cuda_sync", OVERLAY_CATEGORY + "_gap", "new")),
    ]
    padding = [{"ph": "M", "name": "thread_name"}] * 300
    trace = read_bytes(tmp_path, text(padding + events, distributedInfo={"rank": 3, "world_size": 8}), block)
    work = trace.work
    assert (work.graph.tolist(), work.stream.tolist()) == ([3, 0, 0, 0], [7, 4294967295, 7, 7])
    assert (work.device.tolist(), work.correlation.tolist()) == ([0, 2, 0, 0], [10, 12, -1, 40])
    assert work.size[0] == work.size[1] != work.size[2]
    assert (trace.platform, trace.rank, trace.world_size, len(trace.host), trace.warnings) == ("rocm", 3, 8, 0, ())


ODD_VALUES = st.sampled_from([0, 3, -1, 2**64 - 1, 2.0, 2.5, "12", "0x0", "grid(8,)", None, [], [4, 1, 1], {"a": 1}])


@pytest.mark.slow
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "ph": st.sampled_from("XXXCfiMB"),
                "cat": st.sampled_from(["kernel", "gpu_memcpy", "cuda_runtime", "cpu_op", COUNTER_CATEGORY, "?", None]),
                "name": st.sampled_from(["scale", *COUNTERS]),
                "args": st.fixed_dictionaries({"device": st.just(0), "stream": st.just(7), "value": st.just(5)}),
                "odd": st.dictionaries(
                    st.sampled_from(["device", "stream", "correlation", "grid", "block", "bytes", "value"]),
                    ODD_VALUES,
                    max_size=2,
                ),
            }
        ),
        min_size=5,
        max_size=30,
    )
)
def test_the_quick_decoder_changes_nothing(tmp_path_factory, varied):
    later = [kernel(20_000 + 20 * n) | each | {"args": each["args"] | each["odd"]} for n, each in enumerate(varied)]
    content, folder = text([*steps(70), *later, *steps(1)]), tmp_path_factory.getbasetemp()
    quick = read_bytes(folder, content, 300)
    with mock.patch.object(KinetoDialect, "quick_decoder", return_value=None):
        careful = read_bytes(folder, content, 300)
    assert (contents(quick), quick.warnings) == (contents(careful), careful.warnings)


def test_args_that_ops_and_calls_really_have_do_not_slow_the_reading():
    events = [
        host(1, name="triton_poi_fused_add_0", grid="grid(1024,)", stream=0),
        host(2, name="hipMemcpyAsync", cat="cuda_runtime", bytes="4096", stream="0x0", correlation=3),
        {"ph": "f", "id": 3, "pid": 0, "tid": 7, "ts": 4, "cat": "ac2g", "name": "ac2g", "bp": "e"},
    ]
    content, dialect = json.dumps(events).encode(), KinetoDialect(Tables())
    dialect.add(msgspec.json.decode(content, type=list[Event]))
    assert [event.cat for event in dialect.quick_decoder()(content)] == ["cpu_op", "cuda_runtime", "ac2g"]


@pytest.mark.slow
def test_sizes_are_the_same_in_another_process(samples):
    path = samples / "quadrants-graph.json.gz"
    code = "import sys; from graphprof.trace.read import read_trace; print(read_trace(sys.argv[1]).work.size.tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code, path], env=os.environ | {"PYTHONHASHSEED": "7"})
    assert json.loads(printed) == read_trace(path).work.size.tolist()


def test_the_longer_host_event_comes_first_and_details_follow_their_rows(tmp_path):
    events = [host(9), host(5, 1, "inner"), host(5, 3, "outer", **{"Input Dims": [[2, 3]], "Sequence number": 4})]
    trace = read_bytes(tmp_path, text(events))
    assert [row["name"] for row in rows(trace, "host")] == ["outer", "inner", "aten::mm"]
    assert (trace.names[trace.details.shapes[0]], trace.details.sequence.tolist()) == ("[[2, 3]]", [4, -1, -1])


def counter(ts, name, value):
    return {"ph": "C", "cat": COUNTER_CATEGORY, "name": name, "pid": 1, "ts": ts, "args": {"value": value, "x": "y"}}


def test_the_session_record_and_its_clock_samples(tmp_path):
    samples = [
        counter(20, "SM clock (MHz)", 1500),
        counter(10, "SM clock (MHz)", 1980),
        counter(20, "Power (W)", 699.5),
    ]
    record = {"graphs": True, "gpus": [{"device": 1, "max_sm_mhz": 1980}]}
    trace = read_bytes(tmp_path, text([*steps(99), *samples], graphprof=record), block=700)
    clock = trace.clocks[1]
    assert (trace.record.graphs, clock.max_sm_mhz, trace.warnings) == (True, 1980, ())
    assert (clock.time.tolist(), clock.sm_mhz.tolist()) == ([10_000, 20_000], [1980, 1500])
    np.testing.assert_array_equal(clock.power_w, [np.nan, 699.5])


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"graphprof": {"format_version": 99, "switches": 3}}, "newer_record"),
        ({"graphprof": {"switches": 3}}, "damaged_record"),
        ({"WARNING": ["Exceeded max GPU buffer count (33 > 32) - terminating tracing"]}, "buffer_full"),
        ({"graphprof_warnings": [{"code": "truncated", "message": "The source was cut."}]}, "truncated"),
    ],
)
def test_metadata_that_draws_a_warning(tmp_path, keys, code):
    trace = read_bytes(tmp_path, text(steps(2), **keys))
    assert (codes(trace), len(trace.work)) == ([code], 2)


@pytest.mark.parametrize("block", [20_000, 1 << 19])
def test_tied_kernels_keep_their_order_wherever_the_blocks_fall(samples, block):
    path = samples / "named-decode.json.gz"
    with blocks_of(block):
        names, report = read_trace(path).names, graphprof.analyze(path).to_dict()
    assert (names, report) == (read_trace(path).names, graphprof.analyze(path).to_dict())


def test_progress_runs_to_the_size_of_the_file(samples):
    path, seen = samples / "compile-eager.json.gz", []
    with blocks_of(1 << 15):
        read_trace(path, progress=lambda done, total: seen.append((done, total)))
    assert len(seen) > 2
    assert seen == sorted(seen)
    assert seen[-1] == (path.stat().st_size,) * 2


def test_original_events_are_valid_and_keep_their_digits(tmp_path):
    content = text([kernel(777), host(1, name="BAD", note="UTF"), launch(2, 1), {}])
    content = content.replace(b'"ts": 777', b'"ts": 1715000000000990.009').replace(b"BAD", b'a"b')
    (tmp_path / "t.json").write_bytes(content.replace(b"UTF", b"\xff"))
    with original_events(tmp_path / "t.json") as events:
        parsed = [event for batch in events for event in json.loads(batch.text.decode(), parse_float=str) if event]
        assert list(events.metadata) == ["traceName", "schemaVersion", "deviceProperties"]
    assert [event["name"] for event in parsed] == ["scale", 'a"b', "cudaLaunchKernel"]
    assert parsed[0]["ts"] == "1715000000000990.009"


@pytest.mark.parametrize("python_export", [False, True])
def test_what_the_installed_torch_writes(tmp_path, python_export):
    torch = pytest.importorskip("torch")
    label, path = 'say "hi", "to": \\you', str(tmp_path / "t.json")
    with torch.profiler.profile(record_shapes=True, with_stack=True) as profile, torch.profiler.record_function(label):
        torch.ones(2, 3) @ torch.ones(3, 4)
    try:
        profile.export_chrome_trace(path, **({"use_python_export": True} if python_export else {}))
    except TypeError:
        pytest.skip("this torch has no Python exporter")
    trace = read_trace(path)
    names = [row["name"] for row in rows(trace, "host")]
    assert trace.names[trace.details.shapes[names.index("aten::mm")]] == "[[2, 3], [3, 4]]"
    assert any(name.startswith('say "hi", "to": ') and name.endswith("you") for name in names)
    assert set(codes(trace)) <= {"repaired_events"}
