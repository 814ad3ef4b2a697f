"""Each fault is planted in an imagined program, and the promise is held against that program without it."""

import json

import pytest
from program import Program

import graphprof

STEPS = 6


def traced(step, folder, steps=STEPS, **top_level):
    program = Program(**top_level)
    for number in range(steps):
        with program.inside(f"ProfilerStep#{number}"):
            step(program)
    return program.report(folder)


def small_kernels(program, count, host_us=10):
    for _ in range(count):
        program.wait(host_us)
        program.kernel("scale", 3, op="aten::mul")


def item(program):
    with program.inside("aten::item", "cpu_op"):
        program.sync()


def item_step(program, fault=True):
    program.kernel("gemm", 2000, op="aten::mm")
    if fault:
        with program.inside("train.py(41): log", "python_function"):
            item(program)
    small_kernels(program, 60)


def stalled_by(stall):
    def step(program, fault=True):
        program.kernel("gemm", 1000, op="aten::mm")
        if fault:
            stall(program)
        program.kernel("gemm", 1000, op="aten::mm")

    return step


def inside(name, category):
    def stall(program):
        with program.inside(name, category):
            program.wait(5000)

    return stall


FAULTS = {
    "sync": item_step,
    "python": stalled_by(lambda program: program.wait(5000)),
    "cpu_op": stalled_by(inside("aten::sort", "cpu_op")),
    "gc": stalled_by(inside("graphprof::gc", "user_annotation")),
    "compile": stalled_by(inside("graphprof::compile", "user_annotation")),
    "allocator": stalled_by(lambda program: program.call("cudaMalloc", 5000)),
    "dataloader": stalled_by(inside("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "user_annotation")),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_the_first_fix_names_the_fault_and_promises_the_step_without_it(cause, tmp_path):
    faulty, healthy = traced(FAULTS[cause], tmp_path), traced(lambda each: FAULTS[cause](each, False), tmp_path)
    fix = faulty.fixes[0]
    assert fix.cause == cause
    assert fix.step_after_ns == pytest.approx(healthy.devices[0].step_ns, rel=0.05)
    saved = faulty.models[0].step_ns - healthy.models[0].step_ns
    # The imagined GPU has no gaps between kernels, and the model's has.
    assert fix.saving_ns / STEPS == pytest.approx(saved, rel=0.1, abs=100_000)
    assert healthy.fixes == ()
    assert healthy.why_no_fix.startswith("Nothing to fix")


def test_a_sync_is_blamed_and_not_the_ops_after_it(tmp_path):
    report = traced(item_step, tmp_path)
    device, fix = report.devices[0], report.fixes[0]
    assert fix.where == "aten::item at train.py:41 (log)"
    assert "with_stack" not in fix.advice
    assert device.host_ns["sync"] > 0.9 * device.gap_ns["host"]
    host = next(finding for finding in report.findings if finding.kind == "host")
    assert (host.advice, "aten::mul" in host.message) == (fix.advice, False)
    assert [blocker.where for blocker in device.graphs.blockers] == [fix.where]


def test_without_stacks_the_remedy_says_how_to_get_the_line(tmp_path):
    assert "with_stack=True" in traced(FAULTS["python"], tmp_path).fixes[0].advice


def test_a_launch_bound_step_gains_nothing_from_losing_its_sync(tmp_path):
    report = traced(lambda program: (small_kernels(program, 200), item(program)), tmp_path)
    assert [fix.cause for fix in report.fixes] == ["launch"]
    assert report.devices[0].graphs.blockers == ()  # a sync at the end of the step can stay outside the graph
    assert report.devices[0].graphs.forecast_step_ns == pytest.approx(200 * 3100, rel=0.03)


def test_a_saving_stops_at_the_next_bottleneck(tmp_path):
    """With the sort gone the GPU could do a step in 2.9 ms, but with no profiler the host still needs 4.4 ms."""

    def step(program):
        inside("aten::sort", "cpu_op")(program)
        program.kernel("gemm", 2000, op="aten::mm")
        small_kernels(program, 200, host_us=27)

    fix = traced(step, tmp_path).fixes[0]
    assert (fix.cause, fix.step_after_ns) == ("cpu_op", pytest.approx(4.4e6, rel=0.03))


def test_one_sync_behind_long_kernels_is_no_fault(tmp_path):
    assert traced(lambda program: (program.kernel("gemm", 4000, op="aten::mm"), item(program)), tmp_path).fixes == ()


def test_a_drain_before_a_cooldown_is_no_fault(samples):
    for name in ("gemm-cooldown", "gemm-throttle-recover"):
        fixes = graphprof.analyze(samples / f"{name}.json.gz").traces[0].fixes
        assert {fix.cause for fix in fixes} <= {"throttle"}


def test_a_fault_in_one_step_leaves_the_usual_step(tmp_path):
    steps = iter(range(STEPS))
    report = traced(lambda program: FAULTS["compile"](program, next(steps) == 1), tmp_path)
    fix = report.fixes[0]
    assert (fix.where, fix.step_after_ns) == ("compiling in ProfilerStep#1", report.devices[0].step_ns)
    assert "usual step stays" in fix.message


def test_the_first_launch_of_a_kernel_is_warm_up(tmp_path):
    program = Program()
    program.kernel("fill", 10)
    program.call("cudaLaunchKernel", 20_000)
    program.work("gemm", 1000)
    for _ in range(10):
        program.kernel("gemm", 1000)
    assert [fix.cause for fix in program.report(tmp_path).fixes] == ["warmup"]


def test_a_saving_on_host_time_leaves_the_profilers_cost_out(tmp_path):
    fix = traced(lambda program: small_kernels(program, 200), tmp_path).fixes[0]
    assert fix.step_before_ns == pytest.approx(0.65 * 200 * 17_000, rel=0.01)
    assert fix.message.endswith("with the profiler's usual cost taken out.")


@pytest.mark.parametrize(("unprofiled_us", "causes"), [(3000, ["launch"]), (2220, [])])
def test_a_timed_step_replaces_the_traced_one(unprofiled_us, causes, tmp_path):
    """Traced, the step takes 5.4 ms. Where it is as fast as the GPU with no profiler, there is nothing to fix."""

    def step(program):
        for _ in range(25):
            program.wait(209)
            program.kernel("gemm", 88, op="aten::mm")

    record = {"graphs": True, "unprofiled_step_ns": unprofiled_us * 1000}
    fixes = traced(step, tmp_path, graphprof=record).fixes
    assert [fix.cause for fix in fixes] == causes
    for fix in fixes:
        assert fix.step_before_ns == pytest.approx(unprofiled_us * 1000, rel=0.02)
        assert fix.saving_ns == pytest.approx(STEPS * (unprofiled_us - 2210) * 1000, rel=0.15)
        assert "with no profiler" in fix.message


def upload(memory, copy_us, compute_us):
    def step(program):
        with program.inside("aten::to", "cpu_op"):
            start = max([program.now, *program.free.values()]) + 2
            program.call("cudaMemcpyAsync", start + copy_us - program.now if memory == "Pageable" else 5)
            where = {"device": 0, "stream": 7, "correlation": program.id, "bytes": 40_000_000}
            program.event("gpu_memcpy", f"Memcpy HtoD ({memory} -> Device)", start, copy_us, 7, 0, **where)
            program.free[0, 7] = start + copy_us
        program.kernel("gemm", compute_us, op="aten::mm")

    return step


@pytest.mark.parametrize(
    ("memory", "compute_us", "remedy"),
    [("Pageable", 2000, "Pin the batch"), ("Pinned", 8000, "stream of its own"), ("Pinned", 100, "Move less")],
)
def test_copies_get_the_remedy_that_fits_their_memory(memory, compute_us, remedy, tmp_path):
    report = traced(upload(memory, 8000, compute_us), tmp_path)
    device = report.devices[0]
    assert [(fix.cause, fix.where, remedy in fix.advice) for fix in report.fixes] == [("copy", "aten::to", True)]
    assert dict(device.work_ns) == {"compute": STEPS * compute_us * 1000, "comm": 0, "copy": STEPS * 8_000_000}
    assert [(each.direction, each.pinning, each.gb_per_s) for each in device.copies] == [
        ("host_to_device", memory.lower(), 5.0)
    ]
    assert "only copied memory" in report.headline


def test_a_collective_can_hide_only_behind_the_compute_that_there_is(tmp_path):
    report = traced(lambda program: (program.kernel("gemm", 1000), program.kernel("ncclAllReduce", 3000)), tmp_path)
    after = {fix.remedy: fix.step_after_ns for fix in report.fixes if fix.estimate}
    assert after == pytest.approx({"less_comm": 2.5e6, "overlap_comm": 3e6}, rel=0.01)


def test_llama_cpp_gets_no_torch_remedy_and_amd_no_nvidia_tool(tmp_path):
    program = Program()
    for _ in range(100):
        program.wait(20)
        program.kernel("void mul_mat_vec_q<(ggml_type)2>(void const*)", 2)
    program.replay(("mul_mat_vec_q", 2), ("rope", 2))
    text = str(graphprof.analyze(program.save(tmp_path / "llama.json"))).replace(tmp_path.name, "")
    assert ("session()" in text, "torch" in text, "llama.cpp" in text) == (False, False, True)

    program = Program()
    for _ in range(5):
        program.kernel("gemm", 100, wait=3000)
    path = program.save(tmp_path / "amd.json")
    trace = json.loads(path.read_text().replace("cudaLaunch", "hipLaunch"))
    path.write_text(json.dumps({"traceEvents": trace["traceEvents"]}))
    text = str(graphprof.analyze(path))
    assert ("amd-smi" in text, "nvidia-smi" in text) == (True, False)


@pytest.mark.parametrize(
    ("launch", "gpu", "tool"),
    [
        ("cudaLaunchKernel", "Any", "nvidia-smi"),
        ("urEnqueueKernelLaunch", "Intel(R) Data Center GPU Max 1550", "the device's monitoring tool"),
        (None, "NVIDIA H200", "nvidia-smi"),
        (None, "Any", "the device's monitoring tool"),
    ],
)
def test_nvidias_tools_are_advised_only_for_its_gpus(tmp_path, launch, gpu, tool):
    program = Program()
    for _ in range(20):
        program.kernel("gemm", 10_000)
    path = program.save(tmp_path / "hot.json")
    events = json.loads(path.read_text().replace("cudaLaunchKernel", launch or ""))["traceEvents"]
    events = [event for event in events if launch or event.get("cat") == "kernel"]
    path.write_text(json.dumps({"deviceProperties": [{"id": 0, "name": gpu}], "traceEvents": events}))
    (note,) = [note for note in graphprof.analyze(path).traces[0].notes if "no clock record" in note]
    assert note.endswith(f"from {tool}.")
    assert ("session() records the clock" in note) == (tool == "nvidia-smi")


def test_unexplained_time_is_not_called_healthy(tmp_path):
    report = traced(lambda program: program.kernel("gemm", 100, wait=3000), tmp_path)
    assert (report.fixes, report.why_no_fix.startswith("No fix to offer")) == ((), True)


def test_fixes_lead_the_report_after_what_misleads_and_reach_pandas(samples):
    report = graphprof.analyze(samples / "compile-graph.json.gz")
    text = str(report)
    assert text.index("graph_unattributed") < text.index("Saves") < text.index("Top kernels")
    assert list(report.to_pandas("fixes").cause) == [fix.cause for fix in report.traces[0].fixes]


def test_a_saving_lies_within_its_window(samples):
    trace = graphprof.analyze(samples / "compile-graph.json.gz", within="forward").traces[0]
    assert trace.fixes
    assert all(fix.saving_ns < trace.devices[0].span_ns for fix in trace.fixes)
