"""A damaged record is corrected or flagged, and is never the program's fault."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from program import Program, edited, main_cause
from shaped_program import ShapedProgram
from trace_files import codes

import graphprof
from graphprof.api.export import export_trace
from graphprof.trace.model import CallRole
from graphprof.trace.read import read_trace

WORK = ("kernel", "gpu_memcpy", "gpu_memset")


def kernels_of(program):
    return [event for event in program.events if event["cat"] == "kernel"]


def steady(count=40, length=500):
    program = Program()
    for _ in range(count):
        program.kernel("gemm", length, op="aten::mm")
    program.sync()
    return program


class TestOverruns:
    def test_a_wrong_end_is_cut_to_the_usual_length(self, tmp_path):
        program = steady()
        sound = program.gpu(tmp_path)
        kernels_of(program)[5]["dur"] = 900_000
        report = program.report(tmp_path)
        assert (report.devices[0].busy_ns, report.devices[0].span_ns) == (sound.busy_ns, sound.span_ns)
        assert codes(report) == ["overlong_work"]

    def test_a_wrong_start_is_moved_up(self, tmp_path):
        program = steady()
        sound = read_trace(program.save(tmp_path / "t.json")).work
        kernel = kernels_of(program)[20]
        kernel["ts"], kernel["dur"] = kernel["ts"] - 5250, kernel["dur"] + 5250
        trace = read_trace(program.save(tmp_path / "t.json"))
        assert (trace.work.start.tolist(), codes(trace)) == (sound.start.tolist(), ["overlong_work"])

    def test_the_time_that_it_may_really_have_run_has_no_cause(self, tmp_path):
        program = Program()
        for _ in range(10):
            program.kernel("gemm", 100)
            program.wait(2000)
        kernels_of(program)[3]["dur"] = 9000
        assert program.gpu(tmp_path).gap_ns["unknown"] == 1_905_000

    @pytest.mark.parametrize("innocent", ["another stream", "branches of one graph", "one dependent launch"])
    def test_real_overlap_stays(self, tmp_path, innocent):
        program = Program()
        if innocent == "branches of one graph":
            program.replay(*[("branch", 500)] * 10)
        else:
            program.kernel("long", 500, stream=9 if innocent == "another stream" else 7)
            for _ in range(9 if innocent == "another stream" else 1):
                program.kernel("short", 500)
        kernels_of(program)[0]["dur"] = 8000
        report = program.report(tmp_path)
        assert (report.devices[0].busy_ns, codes(report)) == (8_000_000, [])


def shifted(samples, folder, name, shift):
    def edit(trace):
        for event in trace["traceEvents"]:
            if event.get("cat") in WORK:
                event["ts"] = round(event["ts"] + shift(event["ts"]), 3)

    return edited(samples / f"{name}.json.gz", folder / "shifted.json", edit)


class TestClockOffset:
    @pytest.mark.parametrize("us", [-400_000, -2000, 2500, 3_000_000])
    def test_a_real_trace_gives_the_same_causes(self, samples, tmp_path, us):
        sound = graphprof.analyze(samples / "loader-starved.json.gz").traces[0].devices[0]
        report = graphprof.analyze(shifted(samples, tmp_path, "loader-starved", lambda ts: us)).traces[0]
        assert codes(report) == ["gpu_clock_offset"]
        assert report.devices[0].start_ns == pytest.approx(sound.start_ns, abs=30_000)
        assert dict(report.devices[0].gap_ns) == pytest.approx(dict(sound.gap_ns), abs=0.01 * sound.span_ns)

    def test_a_drifting_clock_blames_nothing(self, samples, tmp_path):
        middle = read_trace(samples / "loader-starved.json.gz").work.start[48] / 1000
        report = graphprof.analyze(shifted(samples, tmp_path, "loader-starved", lambda ts: (ts - middle) / 10)).traces[
            0
        ]
        assert (codes(report), main_cause(report.devices[0])) == (["gpu_clock_offset"], "unknown")

    def test_a_sync_of_another_gpu_proves_nothing(self, tmp_path):
        program = Program()
        for program.device in (0, 0, 0, 0, 1):
            program.kernel("gemm", 50_000 if program.device == 0 else 10)
        program.call("cudaDeviceSynchronize", 20)
        assert codes(program.report(tmp_path)) == []

    def test_the_export_draws_its_overlay_over_the_kernels_as_they_are_in_the_file(self, samples, tmp_path):
        path = shifted(samples, tmp_path, "loader-starved", lambda ts: -400_000)
        export_trace(path, tmp_path / "out.json")
        events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
        starts = {event["ts"] for event in events if event.get("cat") in WORK}
        waits = [event for event in events if event.get("args", {}).get("cause") == "host"]
        assert min(starts) < waits[0]["ts"] < waits[-1]["ts"] < max(starts)
        assert codes(read_trace(tmp_path / "out.json")) == ["gpu_clock_offset"]

    @given(
        st.lists(
            st.tuples(st.integers(1, 5000), st.sampled_from([7, 9]), st.integers(0, 3000), st.booleans()), min_size=1
        )
    )
    def test_a_sound_program_is_never_corrected(self, tmp_path_factory, launches):
        program = Program()
        for length, stream, pause, syncs in launches:
            program.kernel("k", length, op="aten::add", stream=stream)
            program.wait(pause)
            if syncs:
                program.sync()
        assert codes(read_trace(program.save(tmp_path_factory.getbasetemp() / "sound.json"))) == []


def unrecorded_ops(program, *, launch):
    for _ in range(60):
        with program.inside("aten::add", "cpu_op"):
            if launch:
                program.call("cudaLaunchKernel", recorded=False)
                program.work("add", 200, recorded=False)
            program.wait(40)


class TestPauses:
    @pytest.mark.parametrize("pauses", [1, 3])
    def test_paused_collection_has_no_cause(self, tmp_path, pauses):
        program = Program()
        for part in range(pauses + 1):
            for _ in range(30):
                program.kernel("add", 200, op="aten::add")
            if part < pauses:
                unrecorded_ops(program, launch=True)
        report = program.report(tmp_path)
        assert codes(report) == ["collection_paused"]
        assert report.devices[0].gap_ns["unknown"] == pauses * 60 * 200_000

    def test_the_same_op_on_cpu_tensors_in_every_step_is_host_work(self, tmp_path):
        program = Program()
        for _ in range(3):
            unrecorded_ops(program, launch=False)
            for _ in range(30):
                program.kernel("add", 5, op="aten::add")
        report = program.report(tmp_path)
        assert (codes(report), main_cause(report.devices[0])) == ([], "host")


def rank(number, label):
    """Every rank calls its GPU 0, and counts its calls from 1."""
    program = Program(distributedInfo={"rank": number})
    for _ in range(12):
        program.wait(300)
        program.replay(("a", 20 + number), ("b", 20))
    merged = [event | {"pid": label(number, event["pid"])} for event in program.events]
    return program, merged


def merged_file(folder, label):
    ranks = [rank(number, label) for number in range(2)]
    merged = Program(distributedInfo={"rank": 0})
    merged.events = [event for _, events in ranks for event in events]
    return [program for program, _ in ranks], merged.save(folder / "merged.trace.json")


def sglang(number, pid):
    return f"[TP{number:02}] {pid}"


class TestMerged:
    def test_labelled_ranks_each_read_as_they_do_alone(self, tmp_path):
        programs, path = merged_file(tmp_path, sglang)
        report = graphprof.analyze(path).traces[0]
        assert (codes(report), report.rank) == (["merged_processes"], None)
        for device, program in zip(report.devices, programs, strict=True):
            alone = program.gpu(tmp_path)
            assert (device.busy_ns, device.gap_ns, device.graphs.launches) == (alone.busy_ns, alone.gap_ns, 12)

    def test_renumbered_pids_keep_their_totals_and_blame_nothing(self, tmp_path):
        _, path = merged_file(tmp_path, lambda number, pid: pid + 1000 * number)
        devices = graphprof.analyze(path).traces[0].devices
        assert [(device.busy_ns, main_cause(device)) for device in devices] == [
            (480_000, "unknown"),
            (492_000, "unknown"),
        ]

    def test_a_merged_file_beside_its_ranks_does_not_count_them_twice(self, tmp_path):
        programs, _ = merged_file(tmp_path, sglang)
        for number, program in enumerate(programs):
            program.save(tmp_path / f"TP-{number}.trace.json")
        assert [row.rank for row in graphprof.analyze(tmp_path).ranks.rows] == [0, 1]


class TestEarlyStarts:
    @staticmethod
    def overlapping(early, length=50, **options):
        """Each GELU starts this long before its GEMM of 300 us ends, and ends `length` after it."""
        program = ShapedProgram(**options)
        for _ in range(10):
            program.kernel("gemm", 300, op="aten::mm")
            program.kernel("gelu", length + early, op="aten::gelu", wait=-early)
        return program

    def test_the_wait_of_a_dependent_launch_is_not_its_own_time(self, tmp_path):
        report, plain = self.overlapping(250).report(tmp_path), self.overlapping(0).report(tmp_path)
        assert [(op.name, op.gpu_ns) for op in report.devices[0].ops] == [
            ("aten::mm", 3_000_000),
            ("aten::gelu", 500_000),
        ]
        assert (report.devices[0], report.typical_steps) == (plain.devices[0], plain.typical_steps)
        assert ([note for note in report.notes if "2.5 ms waiting" in note] != [], report.warnings) == (True, ())

    @pytest.mark.parametrize(
        ("options", "gelu_us"),
        [({"name": "NVIDIA A100", "capability": (8, 0)}, 300), ({"length": -10}, 240)],
        ids=["a GPU that cannot", "it ends first"],
    )
    def test_other_overlap_stays(self, tmp_path, options, gelu_us):
        gpu = self.overlapping(250, **options).gpu(tmp_path)
        assert {op.name: op.gpu_ns for op in gpu.ops}["aten::gelu"] == 10_000 * gelu_us


def test_mtias_calls_on_the_devices_row_are_no_second_process(tmp_path):
    program = Program(cuda_driver_version=None)
    for id in range(1, 40, 2):
        ts = 500 * id
        program.event("mtia_runtime", "runFunction", ts, 5, correlation=id)
        program.event("mtia_ccp_events", "fc", ts + 7, 100, tid=4, pid=17, correlation=id, stream=1)
        program.event("mtia_runtime", "synchronizeStream", ts + 10, 100, correlation=id + 1, device=17)
        program.event("mtia_runtime", "synchronize", ts + 11, 98, tid=3, pid=17, correlation=id + 1, device=17)
    report = program.report(tmp_path)
    assert (report.warnings, main_cause(report.devices[0]), report.devices[0].gap_ns["unknown"]) == ((), "host", 0)
    calls = read_trace(tmp_path / "trace.json").calls
    assert calls.role.tolist() == [CallRole.KERNEL_LAUNCH, CallRole.SYNC] * 20
