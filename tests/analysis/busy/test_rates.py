import json
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shaped_program import BF16, FLOAT, GEMM, ShapedProgram, pointwise

import graphprof
from graphprof.analysis.busy.peaks import peaks_of
from graphprof.analysis.busy.workload import workload
from graphprof.analysis.diagnose import diagnose
from graphprof.analysis.summarise import summarise
from graphprof.analysis.throttling.samples import NVML_LAG_NS
from graphprof.common.captured import CapturedGraph, CapturedGraphs, NodeWork
from graphprof.common.origin import Origin
from graphprof.common.record import SessionRecord
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import GpuProperties
from graphprof.trace.op_inputs import OpInputs
from graphprof.trace.read import read_trace
from graphprof.views.markdown.parts import document

TRACES = Path(__file__).parents[2] / "traces" / "busy"
FLOPS = 2 * 4096**3


@pytest.mark.parametrize(
    ("name", "kind", "tflops", "gb_per_s"),
    [
        ("Tesla V100-SXM2-32GB", "half", 125, 900),
        ("Tesla V100-SXM2-32GB", "float32", 15.7, 900),
        ("Tesla T4", "half", 65, 320),
        ("NVIDIA A100-SXM4-40GB", "tf32", 156, 1555),
        ("NVIDIA A100-SXM4-80GB", "half", 312, 2039),
        ("NVIDIA A100 80GB PCIe", "float64", 19.5, 1935),
        ("NVIDIA L4", "half", 121, 300),
        ("NVIDIA L40S", "float32", 91.6, 864),
        ("NVIDIA H100 PCIe", "half", 756, 2000),
        ("NVIDIA H100 80GB HBM3", "half", 989, 3350),
        ("NVIDIA H200", "float32", 67, 4800),
        ("NVIDIA B200", "byte", 4500, 7700),
        ("AMD Instinct MI250", "half", 362.1 / 2, 1638),
        ("AMD Instinct MI300X", "half", 1307.4, 5300),
    ],
)
def test_peaks_are_those_of_the_data_sheets(name, kind, tflops, gb_per_s):
    peaks = peaks_of(GpuProperties(name))
    assert (peaks.flops_per_ns(kind) / 1000, peaks.bytes_per_ns) == (pytest.approx(tflops, rel=0.005), gb_per_s)


def test_the_traces_own_properties_decide_the_peak():
    assert peaks_of(GpuProperties("", 304, (9, 4), 206_141_652_992)) == peaks_of(GpuProperties("AMD Instinct MI300X"))
    part = peaks_of(GpuProperties("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 14))
    assert (part.flops_per_ns("half"), part.bytes_per_ns) == (pytest.approx(312_000 * 14 / 108, rel=0.005), None)
    assert [peaks_of(GpuProperties(name)) for name in ("NVIDIA GH200 480GB", "NVIDIA RTX A1000", "")] == [None] * 3


def test_flops_agree_with_torchs_own_counter_on_a_real_trace():
    """The trace is of these ops on an H200, three times over. Its attention is causal, which halves the work."""
    torch = pytest.importorskip("torch")
    from torch.nn import functional
    from torch.utils import flop_counter

    def counted(function, *shapes, **options):
        inputs = [torch.empty(shape, device="meta", requires_grad=True) for shape in shapes]
        with flop_counter.FlopCounterMode(display=False) as counter:
            function(*inputs, **options)
        return counter.get_total_flops()

    image, head = (32, 128, 56, 56), (4, 16, 2048, 128)
    convolutions = {
        "cudnn_convolution": counted(functional.conv2d, image, (256, 128, 3, 3), stride=2, padding=1),
        "_conv_depthwise2d": counted(functional.conv2d, image, (128, 1, 3, 3), padding=1, groups=128),
        "cudnn_convolution_transpose": counted(
            functional.conv_transpose2d, image, (128, 64, 4, 4), stride=2, padding=1
        ),
    }
    expected = {**convolutions, "convolution_backward": 2 * sum(convolutions.values())}
    expected["bmm"] = 3 * counted(torch.bmm, (16, 2048, 1024), (16, 1024, 2048))
    for kind in ("flash", "efficient", "cudnn"):
        expected[f"_{kind}_attention_forward"] = flop_counter.sdpa_flop_count(head, head, head) / 2
        expected[f"_{kind}_attention_backward"] = flop_counter.sdpa_backward_flop_count(head, head, head, head) / 2
    ops = graphprof.analyze(TRACES / "rates.json.gz").traces[0].devices[0].ops
    assert {op.name[6:]: op.tflops * op.gpu_ns * 1000 / 3 for op in ops if op.tflops} == pytest.approx(
        expected, rel=1e-5
    )
    assert all(0 < op.peak_share < 1 for op in ops if op.peak_share is not None)


def test_a_rate_is_of_the_whole_call_and_of_its_shape(tmp_path):
    program = ShapedProgram().mm(GEMM, 200)
    program.op("aten::mm", [[64, 8192], [8192, 64]], (GEMM, 6), ("splitKreduce_kernel", 4))
    program.op("aten::add", [[1024, 1024], [1024]], (pointwise("Add"), 2))
    gpu = program.gpu(tmp_path)
    large, small, add = gpu.shapes
    assert (large.shapes, large.dtype) == ("[4096, 4096], [4096, 4096]", "bfloat16")
    assert (large.tflops, large.peak_share) == pytest.approx((FLOPS / 200e6, FLOPS / 200e6 / 989.4), rel=1e-3)
    assert small.tflops == pytest.approx(2 * 64 * 64 * 8192 / 10e6)
    assert gpu.ops[0].tflops == pytest.approx((FLOPS + 2 * 64 * 64 * 8192) / 210e6)
    moved = 2 * (2 * 1024**2 + 1024)
    assert (add.tflops, add.gb_per_s, add.peak_share) == pytest.approx((None, moved / 2000, moved / 2000 / 4800))


@pytest.mark.parametrize(
    ("kernel", "peak"),
    [("sm90_xmma_gemm_f32f32_tf32f32_f32_tn", 494.7), ("ampere_sgemm_128x64_nn", 66.9), ("my_gemm", None)],
)
def test_the_kernel_says_which_peak_float32_is_set_against(tmp_path, kernel, peak):
    (op,) = ShapedProgram().mm(kernel, 4000, dtype=FLOAT).gpu(tmp_path).ops
    assert op.peak_share == (peak and pytest.approx(op.tflops / peak, rel=1e-3))


def test_an_unknown_gpu_gets_rates_and_no_share(tmp_path):
    (op,) = ShapedProgram("NVIDIA GeForce RTX 5080", (12, 0), 84).mm(GEMM, 2000).gpu(tmp_path).ops
    assert (op.tflops, op.peak_share, op.bandwidth_share) == (pytest.approx(FLOPS / 2e9), None, None)


@pytest.mark.parametrize("sampled", [True, False])
def test_a_throttled_kernel_is_as_near_its_peak_as_a_cool_one(tmp_path, sampled):
    program = ShapedProgram().mm(GEMM, 1600, m=32768, times=100).mm(GEMM, 2000, m=32768, times=300)
    if sampled:
        shown = 160 + NVML_LAG_NS / 1e6
        program.clock(lambda ms: 1830 if ms < shown else 1464, lambda ms: 4 * (ms >= shown))
    (op,) = program.gpu(tmp_path).ops
    assert op.tflops < 0.85 * 8 * FLOPS / 1600e6
    assert op.peak_share == pytest.approx(8 * FLOPS / 1600e6 / 989.4, rel=0.03)


def test_another_processs_time_slices_do_not_lower_a_rate(tmp_path):
    program = ShapedProgram().mm(GEMM, 170, times=300)
    for turn in np.random.default_rng(0).integers(11, 14, 30):
        program.mm(GEMM, 170, times=turn).mm(GEMM, 170 + 2500)
    gpu = program.gpu(tmp_path)
    assert gpu.shared_ns > 0
    assert gpu.ops[0].tflops == pytest.approx(FLOPS / 170e6, rel=0.01)


def test_a_call_that_lost_its_main_kernel_has_no_rate(tmp_path):
    (op,) = ShapedProgram().mm(pointwise("Fill"), 2).gpu(tmp_path).ops
    assert op.tflops is None


def test_replayed_kernels_get_rates_from_the_names_stored_at_capture(tmp_path):
    op = Origin("aten::mm", shapes=json.dumps([[4096, 4096]] * 2), dtypes=(BF16, BF16))
    works = tuple(NodeWork("kernel", name, (1, 1, 1), (128, 1, 1)) for name in (GEMM, "splitKreduce_kernel"))
    graph = CapturedGraph(1, (0, 1, 0, 1), (0,) * 4, (0,) * 4, stacks=(0,) * 4)
    record = SessionRecord(graphs=True, captured_graphs=CapturedGraphs((graph,), works, (op,), ("Net",), ((),)))
    program = ShapedProgram(graphprof=msgspec.to_builtins(record))
    for _ in range(3):
        program.replay(*[(GEMM, 190), ("splitKreduce_kernel", 10)] * 2)
    (total,) = program.gpu(tmp_path).ops
    assert (total.name, total.tflops) == ("aten::mm", pytest.approx(FLOPS / 200e6))


def test_the_note_on_shapes_is_given_once_and_only_without_them(tmp_path):
    def notes(shapes):
        return sum(
            "record_shapes=True" in note for note in ShapedProgram().mm(GEMM, 200, shapes=shapes).report(tmp_path).notes
        )

    assert (notes(False), notes(True)) == (1, 0)


def test_layers_share_a_row_and_backward_time_goes_to_its_module():
    modules = graphprof.analyze(TRACES / "precision-tf32-before.json.gz").traces[0].devices[0].modules
    assert [module.name for module in modules[:2]] == ["Sequential/Linear", "Sequential/GELU"]
    assert modules[0].backward_ns / modules[0].gpu_ns == pytest.approx(0.64, abs=0.03)


def test_the_windows_of_a_partition_add_up():
    diagnosis = diagnose(read_trace(TRACES / "rates.json.gz"))
    (whole,) = summarise(diagnosis).devices
    cuts = np.linspace(whole.start_ns, whole.end_ns, 6).astype(np.int64)
    cuts[[0, -1]] = whole.start_ns, whole.end_ns
    parts = [summarise(diagnosis, {0: Intervals(cuts[i : i + 1], cuts[i + 1 : i + 2])}).devices[0] for i in range(5)]
    assert {key: sum(part.class_ns[key] for part in parts) for key in whole.class_ns} == dict(whole.class_ns)
    for op in whole.ops:
        pieces = [each for part in parts for each in part.ops if each.name == op.name]
        assert (sum(each.gpu_ns for each in pieces), sum(each.kernels for each in pieces)) == (op.gpu_ns, op.kernels)


SIZES = st.lists(st.integers(-2, 10**20) | st.integers(0, 9), max_size=5)
ANYTHING = st.none() | st.text(max_size=3) | st.floats(allow_nan=False, allow_infinity=False) | SIZES | st.booleans()
OPS = "mm addmm bmm cudnn_convolution convolution_backward _flash_attention_forward add where copy_ fill_"
OPS += " max_pool2d_with_indices avg_pool3d upsample_nearest2d upsample_bilinear2d_backward native_batch_norm"


@given(
    st.sampled_from(OPS.split()),
    st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=4) | ANYTHING, min_size=2, max_size=5),
    st.lists(ANYTHING, min_size=12, max_size=12),
)
def test_odd_inputs_give_a_finite_workload_or_none(op, shapes, values):
    found = workload(f"aten::{op}", OpInputs(tuple(json.dumps(x).encode() for x in (shapes, [FLOAT] * 5, values, []))))
    assert found is None or (0 <= found.flops < 1e60 and 0 <= found.bytes < 1e60)


def side_by_side(folder, length, other_length, other_grid):
    """The rate of a product that fills the GPU, while a kernel on another stream starts with it."""
    program = ShapedProgram()
    program.kernel("other", other_length, stream=8, grid=other_grid, wait=6)
    with program.inside("aten::mm", "cpu_op", **{"Input Dims": [[4096, 4096]] * 2, "Input type": [BF16] * 2}):
        program.kernel(GEMM, length, grid=528)
    return next(op.tflops for op in program.gpu(folder).ops if op.name == "aten::mm")


@pytest.mark.parametrize(
    ("length", "other_length", "other_grid", "alone"),
    [(400, 400, 528, 200), (300, 200, 528, 200), (250, 250, 33, 200), (200, 200, 528, 200)],
    ids=[
        "throughout",
        "in part",
        "with a quarter of the GPU's blocks",
        "with no loss, as half the time is past the peak",
    ],
)
def test_a_rate_allows_for_kernels_on_other_streams(tmp_path, length, other_length, other_grid, alone):
    assert side_by_side(tmp_path, length, other_length, other_grid) == pytest.approx(FLOPS / alone / 1e6, rel=1e-4)


def test_work_from_before_the_recording_does_not_dilute_an_ops_share(tmp_path):
    program = ShapedProgram()
    for _ in range(3):
        program.call("cudaLaunchKernel", recorded=False)
        program.work(GEMM, 200)
    gpu = program.mm(GEMM, 200, times=3).gpu(tmp_path)
    assert [(op.name, op.share, op.kernels) for op in gpu.ops] == [("aten::mm", 1, 3)]
    assert (gpu.kernels, gpu.class_ns["gemm"]) == (6, 1_200_000)


@pytest.mark.slow
def test_bytes_agree_with_the_tensors_that_torch_reads_and_writes(tmp_path):
    torch = pytest.importorskip("torch")
    from torch.nn import functional
    from torch.utils._python_dispatch import TorchDispatchMode

    def run():
        image, ones = torch.rand(4, 8, 33, 40, requires_grad=True), torch.ones(8, requires_grad=True)
        for result in (
            functional.batch_norm(image, None, None, ones, ones, training=True),
            functional.group_norm(image, 2, ones, ones),
            functional.layer_norm(image, (33, 40)),
            functional.max_pool2d(image, 3, 2, 1),
            functional.avg_pool2d(image, 2, ceil_mode=True),
            functional.adaptive_avg_pool2d(image, 7),
            functional.interpolate(image, scale_factor=2),
            functional.interpolate(image, size=(50, 9), mode="bilinear"),
        ):
            result.backward(torch.ones_like(result))

    moved = {}

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, kwargs=None):
            result = op(*args, **kwargs or {})
            read = [*args]
            if "pool" in op.name() and "backward" in op.name():
                del read[1]  # given for its shape
            both = [*read, *(result if isinstance(result, tuple) else [result])]
            moved[op.name()] = sum(each.nbytes for each in both if isinstance(each, torch.Tensor))
            return result

    with Count():
        run()
    with torch.profiler.profile(record_shapes=True) as profile:
        run()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = read_trace(tmp_path / "trace.json")
    expected = {op: size for op, size in moved.items() if re.search("norm|pool|upsample", op)}
    innermost = dict(zip((trace.names[name] for name in trace.host.name), trace.details.inputs, strict=True))
    counted = {op: workload(op, trace.details.distinct_inputs[innermost[op]]).bytes for op in expected}
    assert (len(counted), counted) == (16, pytest.approx(expected, rel=0.01))


def test_each_op_has_a_rate_or_a_reason(tmp_path):
    program, kernel = ShapedProgram(), (pointwise("Any"), 10)
    program.op("aten::cudnn_batch_norm", [[8, 64, 56, 56], [64]], ("bn_fw_tr", 10))
    program.op("aten::_foreach_add_", [[[8], [4]]], kernel, dtype="TensorList")
    program.op("aten::index_select", [[8, 4], [], [2]], kernel)
    program.op("aten::neg", [[]], kernel)
    program.op("aten::cudnn_convolution", [[8, 3, 9, 9], [4, 3, 3, 3]], ("conv", 10))
    program.op("aten::mm", [[8, 8], [8, 8]], kernel)
    program.op("record_param_comms", [[8]], ("ncclDevKernel_AllReduce", 10))
    program.op("mine::op", [[8]], kernel)
    program.op("aten::add", None, kernel)
    report = graphprof.analyze(program.save(tmp_path / "trace.json"))
    assert {op.name: op.no_rate or op.gb_per_s for op in report.traces[0].devices[0].ops} == {
        "aten::cudnn_batch_norm": pytest.approx(2 * 2 * 8 * 64 * 56 * 56 / 10_000),
        "aten::_foreach_add_": "lists have no dtype",
        "aten::index_select": "depends on its indices",
        "aten::neg": "no tensor input",
        "aten::cudnn_convolution": "arguments missing or not covered",
        "aten::mm": "empty, or its main kernel is missing",
        "record_param_comms": "waits for other GPUs",
        "mine::op": "no formula",
        "aten::add": "no shapes or dtypes",
    }
    assert "mine::op (no rate: no formula)" in document(report, verbose=True)
