"""XPlane, and rocprofv3's JSON and database."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from other_formats import START, WRITERS, database, plane, proto, rocpd, rocprof_json, xplane
from trace_files import codes, contents, read_bytes, rows, totals

import graphprof
from graphprof import InputError
from graphprof.api.export import export_trace
from graphprof.api.inputs.sources import find_traces
from graphprof.common.zstd import zstd
from graphprof.trace.files import limits
from graphprof.trace.model import Direction, GpuProperties, HostKind
from graphprof.trace.read import read_trace

JAX_LOG = Path(__file__).parents[1] / "traces" / "jax-cpu"
each_format = pytest.mark.parametrize("format", WRITERS)
each_of_rocprof = pytest.mark.parametrize("write", [rocprof_json, rocpd])


def report(folder, content):
    (folder / "trace.bin").write_bytes(content)
    return graphprof.analyze(folder / "trace.bin").traces[0]


@each_format
def test_the_program_is_read_and_explained(tmp_path, format):
    trace = read_bytes(tmp_path, WRITERS[format](20))
    assert (trace.format, trace.warnings) == (format, ())
    assert totals(trace) == {"1": {"kernels": 20, "busy_ns": 900_000, "span_ns": 1_950_000}}
    copy, kernel = rows(trace, "work")[:2]
    assert (copy["start"], copy["direction"], copy["size"]) == (START + 4000, Direction.HOST_TO_DEVICE, 64)
    assert (kernel["name"], kernel["stream"], trace.launch_dims[kernel["size"]]) == (
        "scale",
        7,
        ((8, 1, 1), (128, 1, 1)),
    )
    assert trace.work.correlation.tolist() == trace.calls.correlation.tolist()
    gpu = report(tmp_path, WRITERS[format](20)).devices[0]
    # The host is the cause until a launch call ends: 49 us after each kernel, and 3 us after each upload.
    assert (gpu.gap_ns["host"], gpu.gap_ns["unknown"]) == (19 * 49_000 + 20 * 3000, 0)


@each_format
@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
def test_it_may_be_compressed(tmp_path, format, pack):
    content = WRITERS[format](3)
    assert contents(read_bytes(tmp_path, pack(content))) == contents(read_bytes(tmp_path, content))


@each_format
def test_an_export_reads_back_to_the_same_figures(tmp_path, format):
    original = report(tmp_path, WRITERS[format](20, kernel="__amd_rocclr_copyBuffer"))
    export_trace(original.path, tmp_path / "out.json")
    again = graphprof.analyze(tmp_path / "out.json").traces[0]
    assert (again.headline, again.devices[0].kernels) == (original.headline, 20)
    assert again.devices[0].gap_ns == original.devices[0].gap_ns


@each_format
@given(place=st.floats(0, 1), length=st.integers(0, 30), junk=st.binary(max_size=8), cut=st.booleans())
@pytest.mark.slow
def test_any_damage_gives_a_report_that_adds_up_or_a_refusal(tmp_path_factory, format, place, length, junk, cut):
    folder, content = tmp_path_factory.getbasetemp(), WRITERS[format](30)
    at = int(place * len(content))
    try:
        found = report(folder, content[:at] + junk + (b"" if cut else content[at + length :]))
    except InputError as error:
        assert str(error).startswith(f"{folder / 'trace.bin'}: ")
        return
    for gpu in found.devices:
        assert gpu.busy_ns + sum(gpu.gap_ns.values()) == gpu.span_ns


@pytest.mark.parametrize("write", [xplane, rocprof_json])
def test_a_format_that_is_read_whole_is_refused_when_cut_or_too_large(tmp_path, monkeypatch, write):
    content = write(200)
    with pytest.raises(InputError, match=r"trace\.json: it is .*, but cut off or damaged"):
        read_bytes(tmp_path, content[: len(content) // 2])
    with pytest.raises(InputError, match="its gzip stream is cut off"):
        read_bytes(tmp_path, gzip.compress(content)[:-4])
    monkeypatch.setattr(limits, "MAX_WHOLE_BYTES", len(content) - 1)
    with pytest.raises(InputError, match="its format's limit"):
        read_bytes(tmp_path, zstd.compress(content))


@each_format
def test_the_limits_hold_for_inflated_bytes(tmp_path, monkeypatch, format):
    content = WRITERS[format](200)
    monkeypatch.setattr(limits, "RATIO_FREE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="over 200 times its size"):
        read_bytes(tmp_path, zstd.compress(content) + zstd.compress(bytes(1 << 20)) * 20)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", len(content) - 1)
    with pytest.raises(InputError, match="the limit; record fewer steps"):
        read_bytes(tmp_path, zstd.compress(content))


@pytest.mark.slow
@each_format
def test_memory_grows_no_faster_than_the_file(tmp_path, format):
    peaks = []
    for steps in (1000, 10_000):
        (tmp_path / "trace.bin").write_bytes(WRITERS[format](steps))
        tracemalloc.start()
        read_trace(tmp_path / "trace.bin")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 11 * peaks[0]


def test_a_file_and_its_twin_in_a_folder_are_one_trace(tmp_path):
    json_of_jax = (JAX_LOG / "vm.trace.json.gz").read_bytes()
    kept = {"a.xplane.pb": xplane(1), "b.trace.json.gz": json_of_jax, "9_results.db": rocpd(1)}
    kept |= {"8_results.json": rocprof_json(1), "b.xplane.pb": b""}
    twins = {"a.trace.json.gz": json_of_jax, "perfetto_trace.json.gz": json_of_jax, "9_results.json": rocprof_json(1)}
    for name, content in (kept | twins | {"notes.db": database([("CREATE TABLE notes (text)", [()])])}).items():
        (tmp_path / name).write_bytes(content)
    assert {path.name for path in find_traces(tmp_path)} == set(kept)


class TestXPlane:
    def test_a_real_one_tells_what_its_json_does(self):
        [found] = graphprof.analyze(JAX_LOG).traces
        from_json = graphprof.analyze(JAX_LOG / "vm.trace.json.gz").traces[0]
        ours, theirs = ({op.name: op.self_ns for op in each.cpu.ops} for each in (found, from_json))
        assert (found.format, ours) == ("xplane", pytest.approx(theirs, abs=5))  # the JSON's times are rounded
        assert [step.name for step in found.cpu.steps] == [f"ProfilerStep#{step}" for step in range(3)]

    def test_what_it_says_of_the_machine(self, tmp_path):
        trace = read_bytes(tmp_path, xplane(1, gpu_device_name="Tesla V100"))
        assert trace.gpus == {1: GpuProperties("Tesla V100", 80, (7, 0), None, 1530)}
        assert (trace.platform, trace.base_time_ns) == ("cuda", 1_771_595_639_214_724_894)
        assert [row["name"] for row in rows(trace, "host")] == ["ProfilerStep#0"]

    def test_launches_that_are_named_after_kernels_do_not_make_a_gpu_nvidias(self, tmp_path):
        assert read_bytes(tmp_path, xplane(1, device_vendor="AMD")).platform == "rocm"
        copy = plane("/host:CPU", {"worker": [("hipMemcpyAsync", START, 9, {"correlation_id": 9})]})
        assert read_bytes(tmp_path, xplane(1) + copy).platform == "rocm"

    def test_a_name_that_is_not_utf8_and_lost_records(self, tmp_path):
        trace = read_bytes(tmp_path, xplane(1, kernel=b"caf\xe9") + proto((3, "Detected GPU events dropped on vm")))
        assert (rows(trace, "work")[1]["name"], codes(trace)) == ("caf\ufffd", ["dropped_events"])

    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (plane("/device:TPU:0", {"XLA Ops": [("fusion", START, 9, {})]}), "TPUs"),
            (plane("/host:CPU"), "no events"),
        ],
        ids=["tpu", "empty"],
    )
    def test_one_with_nothing_to_analyse_is_refused(self, tmp_path, content, cause):
        with pytest.raises(InputError, match=cause):
            read_bytes(tmp_path, content)


class TestRocprof:
    @each_of_rocprof
    def test_ranges_and_the_gpu(self, tmp_path, write):
        trace = read_bytes(tmp_path, write(1))
        assert [(row["name"], row["kind"], row["thread"]) for row in rows(trace, "host")] == [
            ("step", HostKind.ANNOTATION, "900/901")
        ]
        assert (trace.platform, trace.gpus[1]) == ("rocm", GpuProperties("AMD Instinct MI300X", 304, (9, 4)))

    @each_of_rocprof
    def test_work_with_the_id_of_an_hsa_call_belongs_to_the_hip_call_around_it(self, tmp_path, write):
        assert contents(read_bytes(tmp_path, write(5, hsa=True))) == contents(read_bytes(tmp_path, write(5)))

    @each_of_rocprof
    def test_work_that_shares_the_id_of_a_range_is_no_graph_replay(self, tmp_path, write):
        found = report(tmp_path, write(20, hip=False))
        assert (found.devices[0].graphs.launches, found.devices[0].gap_ns["host"]) == (0, 0)
        assert "--runtime-trace" in found.findings[0].advice

    @each_of_rocprof
    def test_one_with_no_events_is_refused(self, tmp_path, write):
        with pytest.raises(InputError, match="no kernel or HIP call"):
            read_bytes(tmp_path, write(0))

    @pytest.mark.parametrize(
        "saved",
        [
            lambda text: text.replace("0.5", "NaN").encode(),
            lambda text: json.dumps(json.loads(text), sort_keys=True, indent=2).encode("utf-8-sig"),
            lambda text: text.encode("utf-16"),
        ],
        ids=["NaN", "sorted, with a byte order mark", "UTF-16"],
    )
    def test_json_in_another_form(self, tmp_path, saved):
        content = rocprof_json(3)
        assert contents(read_bytes(tmp_path, saved(content.decode()))) == contents(read_bytes(tmp_path, content))

    def test_two_processes_in_one_file_keep_their_own_ids(self, tmp_path):
        [first] = json.loads(rocprof_json(3))["rocprofiler-sdk-tool"]
        both = {"rocprofiler-sdk-tool": [first, first | {"metadata": {"pid": 5}}]}
        trace = read_bytes(tmp_path, json.dumps(both).encode())
        assert (len(set(trace.calls.correlation.tolist())), len(set(trace.work.stream.tolist()))) == (12, 2)

    def test_a_cut_database_keeps_its_whole_rows(self, tmp_path):
        trace = read_bytes(tmp_path, rocpd(2000)[:-40_960])
        assert (1000 < totals(trace)["1"]["kernels"] < 2000, codes(trace)) == (True, ["truncated"])

    def test_a_view_that_never_ends_is_refused(self, tmp_path):
        endless = "WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM n) SELECT * FROM n"
        statements = ["CREATE TABLE rocpd_info_agent (type)", f"CREATE VIEW kernels AS {endless} WHERE start < 0"]
        with pytest.raises(InputError, match="far more work than its size explains"):
            read_bytes(tmp_path, database([(statement, [()]) for statement in statements]))
