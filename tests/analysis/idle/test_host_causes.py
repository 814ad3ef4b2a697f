"""Programs whose idle time looks like one fault and is another."""

import contextlib

import pytest
from program import LAUNCH, Program, traced

from graphprof.analysis.places import briefly
from graphprof.views.text import short_name

NEXT = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def remedies(report):
    return [fix.remedy for fix in report.fixes]


def host_cause(report):
    host_ns = report.devices[0].host_ns
    return max(host_ns, key=host_ns.get)


def with_an_op(name, body, launches=True):
    """A step with this op between two kernels."""

    def step(program, number):
        program.kernel("add", 500, op="aten::add")
        with program.inside(name, "cpu_op"):
            body(program, number)
            if launches:
                program.kernel("gemm", 500)
        program.kernel("mul", 500, op="aten::mul")
        program.sync()

    return step


def download(program, kind="Pageable"):
    program.call("cudaMemcpyAsync")
    program.work(f"Memcpy DtoH (Device -> {kind})", 2, cat="gpu_memcpy")
    program.call("cudaStreamSynchronize", max(max(program.free.values()) - program.now, 0) + LAUNCH)


@pytest.mark.parametrize("recorded", [50, 19_900], ids=["the end of the stall", "all of it"])
def test_a_stall_in_which_a_module_loads_is_first_time_work_in_any_call(tmp_path, recorded):
    def load(program, number):
        if number == 3:
            program.wait(20_000)
            program.event("overhead", "Lazy Function Loading", program.now - recorded, recorded, tid=0, pid=-1)

    report = traced(with_an_op("aten::linear", load), tmp_path)
    assert report.devices[0].host_ns["warmup"] == pytest.approx(19_500_000, rel=0.02)
    assert remedies(report)[0] == "warm_up"


def test_first_time_work_in_the_only_step_is_no_cost_of_every_step_or_of_a_graph(tmp_path):
    def step(program, number):
        for index in range(100):
            with program.inside("aten::linear", "cpu_op"), program.inside("aten::addmm", "cpu_op"):
                program.wait(30)
                if index % 25 == 1:
                    program.wait(1500)
                    program.event("overhead", "Lazy Function Loading", program.now - 50, 50, tid=0, pid=-1)
                program.kernel(f"gemm_{index // 25}", 5)

    report = traced(step, tmp_path, steps=1)
    fixes = {fix.remedy: fix for fix in report.fixes}
    assert report.devices[0].host_ns["warmup"] == pytest.approx(6_000_000, rel=0.05)
    assert fixes["warm_up"].step_saving_ns is None
    assert "in aten::addmm inside aten::linear." in fixes["warm_up"].message
    assert "step" not in fixes["warm_up"].message
    assert report.devices[0].graphs.forecast_step_ns < 1_000_000
    assert fixes["cuda_graph"].saving_ns < 4_000_000


def test_a_launch_that_loads_its_kernel_near_the_end_of_the_trace_is_saved_whole(tmp_path):
    program = Program()
    for name, length in (("gemm", LAUNCH), ("add", 6000), ("mul", LAUNCH)):
        program.call("hipLaunchKernel", length)
        program.work(name, 100)
    fix = program.report(tmp_path).fixes[0]
    assert (fix.remedy, fix.saving_ns) == ("warm_up", pytest.approx(5_900_000, rel=0.02))


def short_ops(program, number):
    for _ in range(100):
        with program.inside("aten::result_type", "cpu_op"):
            program.wait(40)


def allocating(program, number):
    with program.inside("aten::empty", "cpu_op"):
        program.wait(4000)


@pytest.mark.parametrize(
    "step",
    [
        with_an_op("aten::_foreach_add_", short_ops),
        with_an_op("aten::clone", allocating),
        with_an_op("aten::unflatten_dense_tensors", lambda program, _: program.wait(4000), launches=False),
        with_an_op("## Call CompiledFxGraph f ##", lambda program, _: program.wait(4000)),
    ],
    ids=["checks", "an allocation", "views", "Inductor's code"],
)
def test_an_op_that_launches_or_only_makes_views_does_not_run_on_the_cpu(tmp_path, step):
    report = traced(step, tmp_path)
    assert host_cause(report) == "stall"
    assert remedies(report)[0] == "cuda_graph"
    assert not {"move_to_gpu", "less_python"} & set(remedies(report))
    assert not report.devices[0].graphs.blockers


def nested(*ops, length=4000):
    """Spends the time in the last of these ops, each inside the one before."""

    def body(program, number):
        with contextlib.ExitStack() as stack:
            for op in ops:
                stack.enter_context(program.inside(op, "cpu_op"))
            program.wait(length)

    return body


def unrecorded_launch(program, number):
    program.wait(4000)
    program.call("cuLaunchKernelEx", recorded=False)
    program.work("gemm", 500, wait=10)


@pytest.mark.parametrize(
    "step",
    [
        with_an_op("aten::matmul", nested("aten::reshape", "aten::_unsafe_view")),
        with_an_op("aten::matmul", nested("aten::expand"), launches=False),
        with_an_op("aten::mm", unrecorded_launch, launches=False),
        with_an_op("aten::mT", nested("aten::transpose"), launches=False),
        with_an_op("aten::transpose_", nested("aten::as_strided_"), launches=False),
        with_an_op("autograd::engine::evaluate_function: TBackward0", nested("TBackward0"), launches=False),
    ],
    ids=["a view in a product", "an empty product", "a launch with no call", "mT", "in place", "backward"],
)
def test_a_product_or_a_transpose_that_only_launches_or_views_is_not_moved_to_the_gpu(tmp_path, step):
    report = traced(step, tmp_path)
    assert "move_to_gpu" not in [*remedies(report), *(each.remedy for each in report.plan)]
    assert not report.devices[0].graphs.blockers


@pytest.mark.parametrize(
    ("outer", "body"),
    [
        ("aten::matmul", nested("aten::mm")),
        ("aten::reshape", nested("aten::clone", "aten::copy_")),
        ("aten::einsum", lambda *step: [nested("aten::bmm", length=60)(*step) for _ in range(60)]),
    ],
)
def test_an_op_that_leaves_its_work_to_ops_on_the_cpu_is_moved(tmp_path, outer, body):
    fix = traced(with_an_op(outer, body, launches=False), tmp_path).fixes[0]
    assert (fix.remedy, fix.where) == ("move_to_gpu", outer)


def test_a_wrapper_that_launches_nothing_is_named_with_no_claim_on_what_it_does(tmp_path):
    fix = traced(with_an_op("Tokenize", nested(), launches=False), tmp_path).fixes[0]
    assert (fix.remedy, fix.where) == ("shorter_op", "Tokenize")
    assert fix.advice.startswith("The trace does not show")


def test_arithmetic_on_the_cpu_inside_an_op_that_launches_is_named_itself(tmp_path):
    def convert(program, number):
        with program.inside("aten::contiguous", "cpu_op"):
            program.wait(4000)

    [fix] = [fix for fix in traced(with_an_op("aten::to", convert), tmp_path).fixes if fix.cause == "cpu_op"]
    assert fix.message.startswith("aten::contiguous runs on the CPU")


@pytest.mark.parametrize(
    ("calls", "cause"), [(["cudaFree", "cudaMalloc"], "warmup"), (["cudaMalloc", "cudaFree"], "allocator")]
)
def test_a_library_that_starts_up_is_told_from_an_allocator_that_ran_out(tmp_path, calls, cause):
    program = Program()
    with_an_op("aten::mm", lambda *_: [program.call(name, 50_000) for name in calls])(program, 0)
    report = program.report(tmp_path)
    assert report.fixes[0].cause == cause
    assert ("empty_cache" in report.fixes[0].advice) == (cause == "allocator")


def test_a_wrapper_is_not_first_time_work_for_holding_more_the_first_time(tmp_path):
    program = Program()
    for kernels in (200, 2, 2, 2):
        with program.inside("ExecutorState::Process", "cpu_op"):
            for _ in range(kernels):
                program.wait(20)
                program.kernel("add", 3)
    assert program.gpu(tmp_path).host_ns["warmup"] == 0


def test_reads_of_one_value_each_are_to_be_made_one(tmp_path):
    program = Program()
    for _ in range(300):
        with program.inside("aten::to", "cpu_op"):
            program.wait(30)
            download(program)
    report = program.report(tmp_path)
    assert remedies(report) == ["no_sync"]
    assert "300 waits" in report.fixes[0].message
    assert "download them once" in report.fixes[0].advice


@pytest.mark.parametrize("length", [30, 400])
@pytest.mark.parametrize("blocks", [True, False])
def test_launches_that_wait_for_their_kernels(tmp_path, length, blocks):
    def step(program, number):
        for _ in range(10):
            with program.inside("aten::mm", "cpu_op"):
                program.wait(60)
                program.kernel("gemm", length)
                if blocks:
                    program.events[-2]["dur"] += length + 10
                    program.wait(length + 10)

    report = traced(step, tmp_path)
    assert ("async_launches" in remedies(report)) == blocks
    if blocks:
        assert "CUDA_LAUNCH_BLOCKING" in report.fixes[0].advice
        assert host_cause(report) == "sync"
        assert report.fixes[0].step_after_ns == pytest.approx(10_000 * max(length, 45), rel=0.15)


@pytest.mark.parametrize(("period", "restarts"), [(12, True), (4, False), (1, False)])
def test_a_loader_that_is_late_once_an_epoch(tmp_path, period, restarts):
    def step(program, number):
        with program.inside(NEXT):
            program.wait(60 if number % period else 100_000)
        program.kernel("gemm", 2000, op="aten::mm")
        program.sync()

    fix = traced(step, tmp_path, steps=36).fixes[0]
    assert fix.cause == "dataloader"
    assert ("persistent_workers=True" in fix.advice) == restarts
    if restarts:
        assert "one batch in every 12" in fix.message
        assert fix.step_saving_ns is None


def test_results_that_are_finished_on_the_cpu_are_no_full_buffer(tmp_path):
    program = Program()
    for _ in range(100):
        program.kernel("add", 3, op="aten::add")
    download(program)
    for _ in range(100):
        with program.inside("aten::add", "cpu_op"):
            program.wait(100)
    assert not program.report(tmp_path).warnings


@pytest.mark.parametrize("copies", [True, False])
def test_copies_with_no_call_show_that_collection_was_on(tmp_path, copies):
    program = Program()
    for _ in range(2):
        for _ in range(500):
            program.kernel("add", 3, op="aten::add_")
        for _ in range(40):
            with program.inside("aten::add_", "cpu_op"):
                program.wait(50)
        if copies:
            program.event("mtia_ccp_events", "dma_request", program.now, 5, 7, 0, direction="DEVICE_TO_HOST", size=64)
        program.wait(100)
    report = program.report(tmp_path)
    assert ("collection_paused" in [warning.code for warning in report.warnings]) != copies
    if copies:
        assert [(each.direction, each.bytes) for each in report.devices[0].copies] == [("device_to_host", 128)]
        assert "ties no call" in next(each.advice for each in report.findings if each.kind == "unknown")


def test_a_busy_gpu_whose_kernels_have_no_ops_is_not_called_healthy(tmp_path):
    report = traced(lambda program, _: program.replay(*[("gemm", 1000)] * 20), tmp_path, steps=1)
    assert "the trace does not tell" in report.why_no_fix


def test_a_shortened_name_keeps_its_function():
    kernel = "std::enable_if<(((8)>(0)))&&a::b<c>::exists, void>::type a::norm_kernel<c, 8>(c*, long)"
    assert (short_name(kernel), briefly(kernel)) == ("norm_kernel<c, 8>", "a::norm_kernel")
    assert briefly("folder/" * 12 + "pipeline.py(7): call").endswith("/pipeline.py(7): call")
