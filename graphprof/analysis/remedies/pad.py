"""A matrix's rows do not begin on 16-byte boundaries, so cuBLAS falls back to a kernel with narrow loads."""

import math
import re
from functools import cached_property

import numpy as np

from graphprof.analysis.base.names import BATCHED_PRODUCT
from graphprof.analysis.busy.workload import Workload
from graphprof.analysis.model.graph import StepGraph, Units
from graphprof.analysis.model.rates import scaled
from graphprof.analysis.remedies.base import KernelRemedy, Words
from graphprof.common.units import US
from graphprof.trace.model import Mask

# CUTLASS counts `align` in elements, and cuBLAS's own kernels count `aligna` in bytes. Volta has no tensor-core kernel
# for such shapes at all. Kernels without tensor cores always say `align1`, and lose nothing by it.
_NARROW_HALF = re.compile(r"^(?!.*(simt|ffma)).*(align[124]|align[ac][248])(?!\d)|(volta|turing|ampere)_fp16_sgemm")
_NARROW_TF32 = re.compile(r"(align[12]|align[ac][48])(?!\d)")
_MULTIPLE = {"float16": 8, "bfloat16": 8, "float32": 4}  # elements in 16 bytes
# With no shapes, only the kernel's name tells. From Hopper on the fallback is a kernel for an older chip, which took
# 2 to 8 times as long on an H200. Small products may get such a kernel whatever their shapes.
LEFT_SHARE, LEFT_SHARE_FROM_HOPPER = 0.7, 0.4
MIN_UNSHAPED_NS = 50 * US
# Whole tiles are faster still, and cost a wide matrix little.
TILE, WIDE = 64, 1024

_CODE = """def padded_linear(x, weight, bias=None):
    outputs, inputs = weight.shape
    pad = torch.nn.functional.pad
    x = pad(x, (0, -inputs % 8)) if inputs % 8 else x
    weight = pad(weight, (0, -inputs % 8, 0, -outputs % 8))
    bias = None if bias is None else pad(bias, (0, -outputs % 8))
    return torch.nn.functional.linear(x, weight, bias)[..., :outputs]"""


class Pad(KernelRemedy):
    name, cause = "pad", "alignment"

    @cached_property
    def _narrow(self) -> Mask:
        nodes, graph = self.nodes, self.step.graph
        narrow = np.where(graph.units == Units.TF32, nodes.named(_NARROW_TF32), nodes.named(_NARROW_HALF))
        narrow &= nodes.of_class("gemm") & (graph.units >= Units.TF32)
        odd = nodes.per_workload(lambda each: len(_odd_sides(each)) if each.sides else np.nan)
        return narrow & np.where(np.isnan(odd), graph.length >= MIN_UNSHAPED_NS, odd > 0)

    def why_not(self) -> str | None:
        return None if self._narrow.any() else "no matrix product runs in a kernel for misaligned rows"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        length = scaled(graph.length, LEFT_SHARE_FROM_HOPPER if self.rates.generation >= 9 else LEFT_SHARE)
        for units in self.rates.peaks.keys() - {Units.FLOAT32}:
            by_rate = np.minimum(graph.length, self.rates.product_ns(units, graph.flops, graph.bytes))
            length = np.where((graph.units == units) & ~np.isnan(graph.flops), by_rate, length)
        return graph.estimated(self._narrow & ~graph.attends & ~graph.guessed, length)

    def words(self) -> Words:
        node = self.worst(self._narrow)
        problem = (
            f"Matrix products with misaligned rows take {self.time_of(self._narrow)} in slow fallback kernels, most of "
            f"all {self.where(node)}{self.rate(node)}."
        )
        if self.nodes.of_op(BATCHED_PRODUCT)[node]:
            care = "In attention, mask the added keys out: a zero still gets weight from a softmax."
            return self.words_at(node, problem, f"{self._sizes(node)} {care}", "Padded,", None)
        care = "Cut the extra outputs off before any softmax or loss, which zeros would change."
        return self.words_at(node, problem, f"{self._sizes(node)} {care}", "Padded,", self.for_torch(_CODE))

    def _sizes(self, node: int) -> str:
        workload = self.nodes.kernels.workload_of(int(self.nodes.row[node]))
        if not workload or not workload.sides:
            hint = " record_shapes=True shows which." if self.traits.is_torch else ""
            return f"Pad the odd width, such as a vocabulary or a hidden size, to a multiple of 8.{hint}"
        # An odd number of rows alone does no harm, so the first side is to blame only if the others are even.
        sides = dict.fromkeys(_odd_sides(workload._replace(sides=workload.sides[1:])) or _odd_sides(workload))
        padded = " and ".join(f"{side:,} to {_padded(side):,}" for side in sides)
        named = self.nodes.per_workload(lambda each: bool(sides.keys() & set(each.sides)))[self._narrow]
        return f"Pad {padded}{', and other odd sizes to multiples of 8' if (named != 1).any() else ''}."


def _odd_sides(workload: Workload) -> list[int]:
    return [side for side in workload.sides if side > 1 and side % _MULTIPLE.get(workload.dtype, 1)]


def _padded(side: int) -> int:
    multiple = TILE if side >= WIDE else 8
    return math.ceil(side / multiple) * multiple
