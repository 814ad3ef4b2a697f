"""A report says only what its trace bears out, and its figures agree with each other."""

import contextlib
import re
from pathlib import Path

import msgspec
import pytest
from program import Program, traced

import graphprof
from graphprof.common.record import SessionRecord

SAMPLES = Path(__file__).parents[3] / "samples"


def text(name):
    return " ".join(str(graphprof.analyze(SAMPLES / f"{name}.json.gz")).split())


@pytest.mark.parametrize(
    ("skipped_ids", "has_views", "thinned"), [(200, False, True), (200, True, False), (0, False, False)]
)
def test_a_thinned_file_blames_no_code(tmp_path, skipped_ids, has_views, thinned):
    def step(program, _):
        for _ in range(50):
            program.id += skipped_ids
            program.wait(1000)
            if has_views:
                with program.inside("aten::view", "cpu_op"):
                    program.wait(1)
            program.kernel("void at::native::elementwise_kernel<add>()", 100, op="aten::add")

    report = traced(step, tmp_path)
    device = report.devices[0]
    assert bool(report.plan) != thinned
    assert [notice.code for notice in report.warnings] == ["thinned"] * thinned
    assert [fix.cause for fix in report.fixes[:1]] == ["python"] * (not thinned)
    assert (device.gap_ns["unknown"] == device.span_ns - device.busy_ns) == thinned
    assert (device.graphs.forecast_step_ns is None) == thinned


def test_a_capture_alone_is_not_called_healthy(tmp_path):
    program = Program()
    program.kernel("fill", 2, op="aten::fill_")
    program.call("cudaStreamBeginCapture")
    for _ in range(30):
        program.call("cudaLaunchKernel")
    program.call("cudaStreamEndCapture")
    report = program.report(tmp_path)
    assert "too little GPU work" in report.why_no_fix
    assert "a graph's capture: 30 launch calls" in report.notes[0]


def test_a_single_long_stall_is_not_nothing(tmp_path):
    def step(program, number):
        program.wait(3000 * (number == 20))
        program.kernel("gemm", 1000, op="aten::mm")
        program.sync()

    report = traced(step, tmp_path, steps=40)
    assert report.fixes == ()
    assert report.why_no_fix.startswith("No fix to offer: the GPU waited for the host")


def test_three_kernels_are_not_steps(tmp_path):
    program = Program()
    for _ in range(3):
        program.kernel("gemm", 100, op="aten::mm")
        program.wait(5000)
    assert program.gpu(tmp_path).steps == ()


def test_a_graph_does_not_end_the_wait_for_a_loader():
    assert "no faster as one graph" in text("loader-starved")


def test_hidden_iterations_count_as_graphed():
    report = text("quadrants-graph")
    assert "graphs hold 99% of all work" in report
    assert "as one graph" not in report


def test_a_wait_that_takes_most_of_the_time_comes_first_and_fits_one_gpu():
    first = graphprof.analyze(SAMPLES / "graph-host-node.json.gz").traces[0].entries[0]
    assert (first.section, first.item.kind) == ("before", "queued")
    assert first.item.advice == "Record with graph replay off to see what the graph waits for."


def test_the_optimizer_is_not_the_users_code():
    fixes = graphprof.analyze(SAMPLES / "compile-eager.json.gz").traces[0].fixes
    assert "fused=True" in next(fix.advice for fix in fixes if fix.cause == "python")


def test_a_fix_starts_from_the_step_that_the_session_timed():
    report = graphprof.analyze(SAMPLES / "slow-step.json.gz").traces[0]
    assert report.fixes[0].step_before_ns == report.session.unprofiled_step_ns


@pytest.mark.parametrize(("timed_us", "basis"), [(2900, "with no profiler"), (2500, "as traced")])
def test_a_timed_step_that_no_fix_starts_from_is_explained(tmp_path, timed_us, basis):
    def step(program, _):
        program.kernel("ampere_sgemm_128x64_nn", 3000, op="aten::mm")

    report = traced(step, tmp_path, graphprof=msgspec.to_builtins(SessionRecord(unprofiled_step_ns=timed_us * 1000)))
    assert report.fixes[0].message.endswith(f", {basis}.")
    explained = "Predictions start from 3 ms a step, as traced. The session timed 2.5 ms with no profiler"
    assert any(note.startswith(explained) for note in report.notes) == (basis == "as traced")


def test_a_step_that_stays_has_its_basis_too(tmp_path):
    def step(program, number):
        with program.inside("graphprof::compile") if number == 3 else contextlib.nullcontext():
            program.wait(400_000 * (number == 3))
        for _ in range(40):
            program.kernel("scale", 1, op="aten::mul")

    message = traced(step, tmp_path).fixes[0].message
    assert re.search(r"usual step stays at \d+ us with the profiler's usual cost taken out\.$", message)


def test_a_figure_for_the_whole_trace_says_so_beside_those_for_a_step():
    report = text("slow-step")
    assert "(144 waits for the GPU in all)" in report
    assert re.search(r"Also: compile saves \S+ ms a step, throttle costs \S+ us in all", report)


def test_a_window_promises_no_saving_that_the_next_step_takes_back(tmp_path):
    def step(program, _):
        program.kernel("ampere_sgemm_128x64_nn", 3000, op="aten::mm")
        program.wait(5000)

    traced(step, tmp_path)
    fixes = graphprof.analyze(tmp_path / "trace.json", steps=slice(2, 3)).traces[0].fixes
    assert [fix.cause for fix in fixes] == ["python"]


def test_work_left_over_from_before_the_recording_is_not_the_first_steps(tmp_path):
    program = Program()
    program.call("cudaLaunchKernel", recorded=False)
    program.work("gemm", 3000)
    with program.inside("ProfilerStep#5"):
        program.sync()
        for _ in range(5):
            program.kernel("gemm", 1000, op="aten::mm")
    device = program.gpu(tmp_path)
    assert device.step_ns == pytest.approx(5_000_000, rel=0.02)
    assert device.graphs.blockers == ()


def test_a_loop_whose_launch_is_never_recorded_stays_in_its_step():
    device = graphprof.analyze(SAMPLES / "quadrants-loop.json.gz").traces[0].devices[0]
    assert device.steps[0].start_ns == device.start_ns


def test_a_backward_op_is_not_said_to_run_in_the_forward_pass(tmp_path):
    def step(program, number):
        link = {"Sequence number": number, "Fwd thread id": 0}
        with program.inside("nn.Module: Net_0", "python_function"), program.inside("aten::linear", "cpu_op", **link):
            program.kernel("fill", 5)
        with program.inside(
            "autograd::engine::evaluate_function: MmBackward0", "cpu_op", **link | {"Fwd thread id": 1}
        ):
            program.kernel("ampere_sgemm_128x64_nn", 3000, op="aten::mm")

    assert traced(step, tmp_path).fixes[0].where == "aten::mm in the backward pass of Net"


def test_a_server_is_not_told_to_open_a_session(tmp_path):
    program = Program()
    for _ in range(4):
        with program.inside("step[DECODE bs=32]"):
            program.kernel("fill", 5, op="aten::fill_")
            program.replay(("gemm", 500))
    advice = next(each.advice for each in program.report(tmp_path).findings if each.kind == "graph_unattributed")
    assert "graphprof run --attach --graphs" in advice
    assert "session" not in advice


@pytest.mark.parametrize(("free_us", "remedy"), [(10, "still growing"), (1000, "empty_cache()")])
def test_the_allocators_remedy_follows_what_costs_the_time(tmp_path, free_us, remedy):
    def step(program, _):
        program.call("cudaFree", free_us)
        program.call("cudaMalloc", 900)
        program.kernel("gemm", 3, op="aten::mm")

    assert remedy in traced(step, tmp_path).fixes[0].advice


def test_graphed_kernels_measure_the_clock_beside_an_eager_op_with_shapes(tmp_path):
    kernels = [("gemm_a", 400), ("gemm_b", 300), ("gemm_c", 200)]
    for name in ("eager", "graphed"):
        program = Program()
        for number in range(8):
            with program.inside(f"ProfilerStep#{number}"):
                program.kernel("copy", 5, op="aten::copy_", shapes=[[8]])
                if name == "graphed":
                    program.replay(*kernels)
                for kernel in kernels * (name == "eager"):
                    program.wait(600)
                    program.kernel(*kernel, op="aten::mm", shapes=[[64, 64], [64, 64]])
        program.save(tmp_path / f"{name}.json")
    diff = graphprof.diff(tmp_path / "eager.json", tmp_path / "graphed.json")
    assert diff.clock_source == "kernels"
    assert diff.clock_change == pytest.approx(0, abs=0.005)
