"""What a trace with no shapes would gain from them."""

from collections.abc import Sequence

from graphprof.analysis.base.nest import NONE
from graphprof.analysis.busy.kernels import Kernels


def shapes_note(gpus: Sequence[Kernels]) -> tuple[str, ...]:
    """A note on missing shapes, only where torch.profiler recorded the ops of kernels that rates are given for."""
    for kernels in gpus:
        trace = kernels.device.trace
        if trace.profiler != "kineto" or not kernels.device.traits.is_torch or (kernels.origins.inputs != NONE).any():
            return ()
        if (kernels.of_class("gemm", "conv", "attention", "elementwise") & (kernels.origins.op != NONE)).any():
            return ("Record with record_shapes=True to get each op's TFLOP/s or GB/s, against the GPU's peak.",)
    return ()
