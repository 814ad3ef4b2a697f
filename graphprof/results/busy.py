"""Where one GPU's kernel time goes. docs/report.md describes each key."""

import re
from dataclasses import dataclass

from graphprof.common.bundle import bundle
from graphprof.trace.model import Floats, Ints
from graphprof.trace.op_inputs import OpInputs

# The keys of `class_ns`, with their titles. A kernel's class is stored as its place here.
KERNEL_CLASSES = {
    "gemm": "GEMM",
    "attention": "attention",
    "conv": "convolution",
    "elementwise": "elementwise",
    "reduction": "reduction and norm",
    "index": "indexing and sorting",
    "transpose": "transposes",
    "collective": "collectives",
    "other": "other",
}
_MAX_SHAPES_TEXT = 120  # an optimizer's op lists every parameter of the model
RETURN_TYPE = re.compile(r"^(void|std::enable_if<.*?>::type) ")  # in a C++ kernel's name
IN_REPLAY = "(graph replay)"  # stands for the op of a kernel whose graph kept no names


def shapes_text(inputs: OpInputs) -> str:
    """`[4096, 4096], [4096, 12289]`: the tensors only."""
    text = ", ".join(str(shape) for shape in inputs.shapes if shape)
    return text if len(text) <= _MAX_SHAPES_TEXT else text[:_MAX_SHAPES_TEXT] + "..."


def without_instances(module_path: str) -> str:
    """`Block_3/Linear_0` as `Block/Linear`."""
    return re.sub(r"_\d+(?=/|$)", "", module_path)


@dataclass(frozen=True)
class OpTotal:
    """The kernels of one innermost op. Rates cover those of its calls whose work is known from their shapes."""

    name: str
    gpu_ns: int
    share: float  # of the GPU's kernel time
    kernels: int
    tflops: float | None = None
    gb_per_s: float | None = None
    peak_share: float | None = None  # of the peak TFLOP/s; for an op with no `tflops`, of the peak GB/s
    bandwidth_share: float | None = None  # of the peak GB/s
    no_rate: str | None = None  # why it has none, in a trace with shapes
    saving_at_limit_ns: int | None = None  # if each call with a rate ran at the peak that it is nearest to


@dataclass(frozen=True)
class ShapeTotal(OpTotal):
    """The kernels of one innermost op with one set of inputs."""

    shapes: str = ""
    dtype: str | None = None


@dataclass(frozen=True)
class ModuleTotal:
    """The kernels launched directly in the modules with this path, whichever instances they are."""

    name: str
    gpu_ns: int
    share: float
    kernels: int
    backward_ns: int  # the part of gpu_ns in their backward ops


@bundle
class KernelRates:
    """The rates of each of a GPU's rows of Trace.work.

    A rate is that of the whole op call, and NaN where it is not known.
    """

    kernel_class: Ints  # a place in KERNEL_CLASSES; -1 for work that is not one of the program's kernels
    tflops: Floats
    gb_per_s: Floats
    flops_share: Floats  # of the peak for its type, at the clock that it ran at
    bandwidth_share: Floats


def rate(value: float) -> str:
    """About three significant digits, with no exponent: `4,310`, `96.4`, `0.02`."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}" if value >= 0.01 else "<0.01"
