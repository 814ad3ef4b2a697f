import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st
from program import LATENCY, Program, main_cause

import graphprof


def two_kernels(between):
    program = Program()
    program.kernel("a", 100)
    program.sync()
    between(program)
    program.kernel("b", 100)
    return program


def spend(name, cat, length=5000):
    def between(program):
        with program.inside(name, cat):
            program.wait(length)

    return between


def test_a_gap_is_split_at_the_launch(tmp_path):
    gpu = two_kernels(spend("aten::sort", "cpu_op")).gpu(tmp_path)

    assert dict(gpu.gap_ns) == {**dict.fromkeys(gpu.gap_ns, 0), "host": 5_012_000, "queued": LATENCY * 1000}
    assert (gpu.host_ops[0].name, gpu.host_ops[0].idle_ns) == ("aten::sort", 5_002_000)
    assert gpu.largest_gaps[0].ops == ("aten::sort",)


@pytest.mark.parametrize(
    ("name", "cat", "cause"),
    [
        ("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", "user_annotation", "dataloader"),
        ("torch/utils/data/dataloader.py(733): __next__", "python_function", "dataloader"),
        ("Activity Buffer Request", "overhead", "profiler"),
        ("Lazy Function Loading", "overhead", "host"),
        ("<built-in function sleep>", "python_function", "cooldown"),
    ],
)
def test_what_the_host_was_in_decides(tmp_path, name, cat, cause):
    assert two_kernels(spend(name, cat)).gpu(tmp_path).gap_ns[cause] >= 5_000_000


@pytest.mark.parametrize("name", ["enumerate(DataLoader)#_Iter.__next__", "<built-in function sleep>"])
def test_a_background_thread_is_not_blamed(tmp_path, name):
    program = two_kernels(spend("aten::sort", "cpu_op"))
    program.event("python_function", name, 1000, 6000, tid=2)

    assert main_cause(program.gpu(tmp_path)) == "host"


def test_a_dataset_that_sleeps_is_a_slow_loader(tmp_path):
    def between(program):
        with program.inside("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            spend("<built-in function sleep>", "python_function")(program)

    assert main_cause(two_kernels(between).gpu(tmp_path)) == "dataloader"


def test_a_lost_kernel_is_not_blamed_on_the_host(tmp_path):
    def between(program):
        program.kernel("lost", 5000, recorded=False)
        program.sync()

    report = two_kernels(between).report(tmp_path)

    assert report.devices[0].gap_ns["unknown"] >= 5_000_000
    assert [warning.code for warning in report.warnings] == ["lost_records"]


@pytest.mark.parametrize("name", ["gemm-throttle-recover", "compile-eager"])
def test_work_lost_to_a_damaged_file_has_no_known_cause(samples, tmp_path, name):
    text = bytearray(gzip.decompress((samples / f"{name}.json.gz").read_bytes()))
    kernel = text.index(b'"cat": "kernel"', text.index(b'"cat": "kernel"') + 200_000)
    text[kernel : kernel + 100_000] = bytes(100_000)
    (tmp_path / "t.json").write_bytes(text)

    whole, damaged = (
        graphprof.analyze(p).traces[0].devices[0] for p in (samples / f"{name}.json.gz", tmp_path / "t.json")
    )

    assert damaged.gap_ns["unknown"] >= whole.busy_ns - damaged.busy_ns > 0
    assert damaged.gap_ns["host"] <= whole.gap_ns["host"]


def test_a_sync_that_waits_for_nothing_visible_is_not_blamed_on_the_host(tmp_path):
    gpu = two_kernels(lambda program: program.call("cudaStreamSynchronize", 5000)).gpu(tmp_path)

    assert main_cause(gpu) == "unknown"


def test_without_any_call_the_trace_does_not_say(tmp_path):
    program = two_kernels(lambda program: program.wait(5000))
    program.events = [event for event in program.events if event["cat"] == "kernel"]
    gpu = program.gpu(tmp_path)

    assert gpu.gap_ns["unknown"] == gpu.span_ns - gpu.busy_ns


def test_merged_processes_are_not_joined_to_each_others_launches(tmp_path):
    program, other = two_kernels(spend("aten::sort", "cpu_op")), Program()
    other.device = 1
    for _ in range(3):
        other.kernel("gemm", 100)
    program.events += [{**event, "pid": 200} if event["pid"] == 100 else event for event in other.events]
    report = program.report(tmp_path)

    assert [warning.code for warning in report.warnings] == ["merged_processes"]
    assert main_cause(report.devices[0]) == "unknown"


def test_a_full_buffer_is_told_from_cpu_work_at_the_end(tmp_path):
    def codes(op):
        program = Program()
        for _ in range(100):
            program.kernel("add", 3, op="aten::add")
        for _ in range(100):
            spend(op, "cpu_op", 100)(program)
        return [warning.code for warning in program.report(tmp_path).warnings]

    assert codes("aten::add") == ["buffer_full"]
    assert codes("aten::sort") == []


def test_only_collectives_that_run_alone_are_exposed(tmp_path):
    program = Program()
    program.kernel("gemm", 1000)
    program.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 3000, stream=9)
    gpu = program.gpu(tmp_path)

    assert (gpu.comm_ns, gpu.exposed_comm_ns) == (3_000_000, 2_005_000)


@pytest.mark.parametrize(
    ("name", "collective"),
    [
        ("void vllm::cross_device_reduce_1stage<half, 8>", True),
        ("oneShotAllReduceKernel", True),
        ("small_reduce_kernel", False),
        ("triton_red_fused_add_all_reduce_mean_0", False),
    ],
)
def test_what_is_a_collective(tmp_path, name, collective):
    program = Program()
    program.kernel(name, 100)

    assert program.gpu(tmp_path).comm_ns == 100_000 * collective


def test_a_gpu_that_was_only_touched_does_not_take_over(tmp_path):
    program = Program()
    for _ in range(2):
        program.device = 0
        program.kernel("Memset", 2, cat="gpu_memset")
        program.device = 3
        program.kernel("gemm", 50_000)
        program.sync()
    report = program.report(tmp_path)

    assert (len(report.devices), report.findings) == (2, ())
    assert report.headline.startswith("GPU 3 was busy")


def test_a_step_owns_the_work_that_it_launched(tmp_path):
    program = Program()
    for number, length in enumerate([1000, 3000, 500]):
        with program.inside(f"ProfilerStep#{number}"):
            program.kernel("gemm", length)

    steps = program.gpu(tmp_path).steps

    assert [(step.name[-1], step.busy_ns // 1000) for step in steps] == [("0", 1000), ("1", 3000), ("2", 500)]


def test_a_starved_loader_on_a_real_gpu(samples):
    trace = graphprof.analyze(samples / "loader-starved.json.gz").traces[0]

    assert trace.findings[0].kind == "dataloader"
    assert "data loader" in trace.headline


ACTIONS = ["kernel", "lost", "orphan", "replay", "loop", "copy", "sync", "wait", "sleep", "loader", "step", "probe"]


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.sampled_from([0, 0.3, 4, 700, 9000]), st.integers(0, 3))))
@pytest.mark.slow
def test_every_nanosecond_has_one_cause(tmp_path_factory, actions):
    program = Program(graphprof={"probe_cycles": 1000})
    program.kernel("first", 1)
    for action, length, lane in actions:
        program.device, stream = divmod(lane, 2)
        if action in ("kernel", "lost"):
            program.kernel("k", length, "aten::k", stream=stream, recorded=action == "kernel")
        elif action in ("orphan", "copy"):
            program.call("cudaMemcpyAsync", recorded=action == "copy")
            program.work("Memcpy DtoH (Device -> Pageable)", length, stream, cat="gpu_memcpy")
        elif action in ("replay", "loop"):
            program.replay(("a", 3), ("do_while" if action == "loop" else "b", 1), wait=length, recorded=bool(stream))
        elif action == "sync":
            program.sync()
        elif action in ("step", "probe"):
            with program.inside(f"ProfilerStep#{program.id}" if action == "step" else "graphprof::probe"):
                program.kernel("k", length, stream=stream)
        else:
            names = {"wait": "f", "sleep": "<built-in function sleep>", "loader": "enumerate(DataLoader)#x"}
            spend(names[action], "python_function", length)(program)

    for gpu in program.report(tmp_path_factory.mktemp("gaps")).devices:
        for part in (gpu, *gpu.steps):
            assert min(part.gap_ns.values()) >= 0
            assert part.busy_ns + sum(part.gap_ns.values()) == part.end_ns - part.start_ns
        assert all(gpu.start_ns <= region.start_ns < region.end_ns <= gpu.end_ns for region in gpu.regions)
        assert sum(op.idle_ns for op in gpu.host_ops) <= gpu.gap_ns["host"]


def test_of_gaps_of_one_length_the_earliest_are_listed(tmp_path):
    program = Program()
    for _ in range(200):
        program.kernel("gemm", 100, wait=20)
    gpu = program.gpu(tmp_path)
    gaps = gpu.largest_gaps

    assert len({gap.end_ns - gap.start_ns for gap in gaps}) == 1
    assert max(gap.end_ns for gap in gaps) < gpu.start_ns + gpu.span_ns * 12 / 200
