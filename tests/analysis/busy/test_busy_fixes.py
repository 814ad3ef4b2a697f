from pathlib import Path

import pytest
from shaped_program import FLOAT, GEMM, ShapedProgram, pointwise

import graphprof

TRACES = Path(__file__).parents[2] / "traces" / "busy"
NARROW = "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_bf16_256x128_64x3_tn_align2>(Params)"
SIMT = "void cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nt_align1>(Params)"
TF32 = "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n"
THERE, BACK = "void cudnn::ops::nchwToNhwcKernel<float>(float)", "void cudnn::ops::nhwcToNchwKernel<float>(float)"


# Models of benchmarks/busy_fixes.py on an H200, and the ms that the remedy saved a step with no profiler.
@pytest.mark.parametrize(
    ("model", "remedy", "saved_ms", "place"),
    [
        ("alignment-vocabulary", "pad", 13.25, "aten::addmm on [50257], [8192, 768], [768, 50257]"),
        ("precision-tf32", "tf32", 19.17, "aten::addmm on [4096], [8192, 4096], [4096, 4096]"),
        ("layout-inference", "channels_last", 0.67, "aten::cudnn_convolution on [64, 256, 56, 56]"),
        ("fusion-block-large", "compile", 3.68, "aten::mul on [131072, 1024], [131072, 1] in GatedBlock"),
    ],
)
def test_the_estimate_is_near_the_saving_and_the_remedy_ends_the_advice(model, remedy, saved_ms, place):
    before, after = (graphprof.analyze(TRACES / f"{model}-{when}.json.gz").traces[0] for when in ("before", "after"))
    (fix,) = (fix for fix in before.fixes if fix.remedy == remedy)
    assert fix.step_saving_ns / 1e6 == pytest.approx(saved_ms, rel=0.3)
    assert fix.estimate and fix.where.startswith(place)
    assert remedy not in [each.remedy for each in (*after.fixes, *after.plan)]


def test_padding_names_the_size():
    (trace,) = graphprof.analyze(TRACES / "alignment-vocabulary-before.json.gz").traces
    assert trace.fixes[0].advice.startswith("Pad 50,257 to 50,304. Cut the extra outputs off before any softmax")


@pytest.mark.parametrize(
    ("program", "remedies"),
    [
        (lambda: ShapedProgram().mm(GEMM, 170, times=5), set()),
        (lambda: ShapedProgram().mm(GEMM, 900, m=4097, times=5), set()),  # slow, but not for its alignment
        (lambda: ShapedProgram().mm(NARROW, 900, n=4098, times=5), {"pad"}),
        (lambda: ShapedProgram().mm(NARROW, 900, shapes=False, times=5), {"pad"}),
        (lambda: ShapedProgram().mm(NARROW, 900, times=5), set()),  # there is nothing to pad
        (lambda: ShapedProgram().mm(NARROW, 185, n=4098, times=5), set()),  # near its limit all the same
        (lambda: ShapedProgram().mm(SIMT, 2700, n=4097, dtype=FLOAT, times=5), {"tf32", "bf16"}),
        (lambda: ShapedProgram().mm(SIMT, 290, 8, 16384, 16384, dtype=FLOAT, times=5), set()),  # at the memory's limit
        (lambda: ShapedProgram().mm(SIMT, 2700, dtype=FLOAT, times=5).mm(TF32, 400, dtype=FLOAT), {"bf16"}),
        (lambda: ShapedProgram("Tesla P100", (6, 0)).mm("sgemm_128x128x8_NN", 20000, dtype=FLOAT, times=5), set()),
        (
            lambda: ShapedProgram("GeForce GTX 1660", (7, 5)).mm("volta_sgemm_128x64_nn", 30000, dtype=FLOAT, times=5),
            set(),
        ),
    ],
)
def test_which_products_get_advice(tmp_path, program, remedies):
    assert program().fixes(tmp_path).keys() == remedies


def test_the_remedy_for_precision_fits_the_gpu(tmp_path):
    volta = ShapedProgram("Tesla V100-SXM2-32GB", (7, 0), 80).mm("volta_sgemm_128x64_nn", 10000, dtype=FLOAT, times=5)
    (fix,) = volta.fixes(tmp_path).values()
    assert "torch.float16" in fix.code and "GradScaler" in fix.advice
    mixed = ShapedProgram().mm(GEMM, 170, times=100).mm(SIMT, 2700, dtype=FLOAT, times=5)
    assert mixed.fixes(tmp_path).keys() == {"tf32"}


@pytest.mark.parametrize(
    ("shape", "transposes", "remedy"),
    [
        ([8, 64, 56, 56], (THERE, THERE, BACK), "torch.channels_last)"),
        ([8, 64, 8, 56, 56], (THERE, THERE, BACK), "torch.channels_last_3d)"),
        ([8, 64, 1, 4096], (THERE, THERE, BACK), None),
        ([8, 64, 56, 56], (BACK, BACK, THERE), None),
    ],
)
def test_layout_advice_needs_channels_first_images(tmp_path, shape, transposes, remedy):
    program = ShapedProgram()
    for _ in range(5):
        program.op("aten::cudnn_convolution", [shape], *((name, 100) for name in transposes), ("sm90_xmma_fprop", 200))
    fix = program.fixes(tmp_path).get("channels_last")
    assert remedy in fix.code if remedy else fix is None


@pytest.mark.parametrize(
    ("ops", "rows", "kernel", "saved_us"),
    [
        ("mul tanh add mul", [8192] * 4, pointwise, 284),
        ("mul tanh", [8192] * 2, pointwise, 108),
        ("copy_ copy_ copy_ copy_", [8192] * 4, pointwise, 0),
        ("mul tanh add mul", [8192, 8192, 1024, 1024], pointwise, 2 * 108),
        ("mul tanh add mul", [8192] * 4, "triton_poi_fused_{}_0".format, 0),
    ],
)
def test_each_chain_of_eager_ops_on_one_size_becomes_one_kernel(tmp_path, ops, rows, kernel, saved_us):
    program = ShapedProgram()
    for _ in range(5):
        program.mm(GEMM, 170)
        for op, size in zip(ops.split(), rows, strict=True):
            program.op(f"aten::{op}", [[size, 8192]], (kernel(op), 100))
    fix = program.fixes(tmp_path).get("compile")
    assert (fix.saving_ns if fix else 0) == pytest.approx(5 * 1000 * saved_us, rel=0.02)


@pytest.mark.parametrize("name", ["NVIDIA H200", "A GPU of next year"])
def test_an_unknown_gpu_is_taken_to_be_as_fast_as_its_own_kernels(tmp_path, name):
    program, queries, keys = ShapedProgram(name), [96, 4096, 64], [96, 64, 4096]
    for _ in range(5):
        program.mm(GEMM, 180)
        program.op("aten::bmm", [queries, keys], (GEMM, 900))
        program.op("aten::_softmax", [[96, 4096, 4096]], ("void softmax_warp_forward", 1700))
        program.op("aten::bmm", [[96, 4096, 4096], queries], (GEMM, 900))
    assert program.fixes(tmp_path)["fused_attention"].saving_ns == pytest.approx(5 * 2_450_000, rel=0.05)
