"""Matrix products run in float32, which leaves the tensor cores idle, although they could take float32 inputs."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis.model.graph import StepGraph, Units
from graphprof.analysis.model.rates import Rates
from graphprof.analysis.remedies.base import KernelRemedy, Words
from graphprof.trace.model import Floats, Mask

# A product that would keep more than this share of its time is bound by something else, and is left as it is.
NEAR_ITS_LIMIT = 0.85

_CUDNN_OP = re.compile("cudnn|miopen|convolution")
_CODE = 'torch.set_float32_matmul_precision("high")'
_CONVOLUTIONS = "torch.backends.cudnn.allow_tf32 = True"


def product_ns(rates: Rates, graph: StepGraph, units: Units) -> Floats:
    """How long each product would take on other units. None gets slower, since the library could keep its kernel."""
    flops = np.where(np.isnan(graph.flops), rates.product_flops(graph.units, graph.length), graph.flops)
    moved = graph.bytes / 2 if units == Units.HALF else graph.bytes
    length = rates.product_ns(units, flops, moved)
    return np.where(length <= NEAR_ITS_LIMIT * graph.length, length, graph.length)


class Tf32(KernelRemedy):
    name, cause, changes_results = "tf32", "precision", True

    @cached_property
    def _by_cudnn(self) -> Mask:
        """cuDNN has a switch of its own, which holds for the matrix products that it runs too."""
        return self.nodes.of_class("conv") | self.nodes.of_op(_CUDNN_OP)

    @cached_property
    def _plain(self) -> Mask:
        units, plain = self.step.graph.units, np.zeros(len(self.nodes), bool)
        for kind in self._by_cudnn, self.nodes.of_class("gemm") & ~self._by_cudnn:
            # Where TF32 is already allowed, the library took float32 because that was faster for these shapes.
            if not (kind & (units == Units.TF32)).any():
                plain |= kind & (units == Units.FLOAT32)
        return plain

    def why_not(self) -> str | None:
        if not self._plain.any():
            return "no matrix product runs in float32 with TF32 forbidden"
        return None if Units.TF32 in self.rates.peaks else "this GPU is not known to have TF32"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        chosen = self._plain & (graph.launches > 0) & ~graph.attends
        return graph.estimated(chosen, product_ns(self.rates, graph, Units.TF32), units=Units.TF32)

    def words(self) -> Words:
        node, has_convolutions = self.worst(self._plain), (self._plain & self._by_cudnn).any()
        advice = "Allow TF32, which keeps 10 of float32's 23 bits inside each product: check your accuracy."
        if self.device.trace.platform == "rocm":
            advice += " Up to torch 2.9, also start the job with HIPBLASLT_ALLOW_TF32=1."
        code = self.for_torch(code_for(bool(has_convolutions)))
        return self.words_at(node, float32_problem(self, self._plain, node), advice, "In TF32", code)


def code_for(convolutions: bool) -> str:
    return "\n".join([_CODE, *[_CONVOLUTIONS] * convolutions])


def float32_problem(remedy: KernelRemedy, nodes: Mask, worst: int) -> str:
    kinds = {"gemm": "matrix products", "conv": "convolutions", "attention": "attention"}
    what = " and ".join(name for key, name in kinds.items() if (nodes & remedy.nodes.of_class(key)).any())
    return f"Float32 {what} take {remedy.time_of(nodes)}, most of all {remedy.where(worst)}{remedy.rate(worst)}."
