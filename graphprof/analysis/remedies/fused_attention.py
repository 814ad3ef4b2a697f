"""Attention is written out as a product, a softmax and a product, so its scores pass through memory again and again."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis.busy.workload import Workload
from graphprof.analysis.model.graph import StepGraph, Units
from graphprof.analysis.model.rates import ATTENTION_FIXED_NS
from graphprof.analysis.remedies.base import KernelRemedy, Words
from graphprof.trace.model import Direction, Ints, Mask

# Between a product and the softmax lie a scale, a mask, casts and dropout, each of a kernel or two.
MOST_BETWEEN = 16
# The backward pass took 2.5 to 3.2 times the forward pass, where its four products have twice the arithmetic.
BACKWARD_SLOWDOWN = 1.45
# With no shapes: written-out products are bound by the scores' bytes, and reach about this share of a large one's rate.
UNSHAPED_RATE_SHARE = 0.3
LAUNCHES_A_CALL = 2.0  # what the host spends on one fused call, in usual launches

_PRODUCT = re.compile("aten::b(add)?b?mm$")
_SOFTMAX = re.compile("aten::_softmax(_backward_data)?$")
_FUSED_ALREADY = re.compile("scaled_dot_product")  # torch's own fallback, for inputs that no fused kernel takes
_INSIDE_MATMUL = re.compile("aten::(matmul|einsum)")
_CODE = "out = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=may_attend)"


class FusedAttention(KernelRemedy):
    name, cause, changes_results = "fused_attention", "attention", True

    @cached_property
    def _calls(self) -> list[tuple[int, Ints, Ints]]:
        """For each forward or backward pass: its softmax, its products, and all of its nodes."""
        nodes = self.nodes
        softmaxes = nodes.of_op(_SOFTMAX) & nodes.is_kernel & ~nodes.of_op(_FUSED_ALREADY, "outer_op")
        if not softmaxes.any():
            return []
        is_product = nodes.of_op(_PRODUCT) & nodes.of_class("gemm")
        is_light = nodes.of_class("elementwise", "reduction") | nodes.is_memset | nodes.copies(Direction.WITHIN_DEVICE)
        heavy = np.flatnonzero(~is_light & nodes.is_work)
        scores = nodes.per_inputs(lambda tensors: tensors[0].elements if tensors else np.nan)
        # The tensor of scores is the largest of a product's three.
        largest = nodes.per_workload(_largest_matrix)
        copies_for_product = is_light & nodes.of_op(_INSIDE_MATMUL, "outer_op")
        found: list[tuple[int, Ints, Ints]] = []
        for softmax in np.flatnonzero(softmaxes).tolist():
            place, reach = int(np.searchsorted(heavy, softmax)), 2 if nodes.is_backward[softmax] else 1
            products = heavy[max(place - reach, 0) : place + reach]
            products = products[is_product[products] & (np.abs(products - softmax) <= reach * MOST_BETWEEN)]
            if (
                products.min(initial=softmax) < softmax < products.max(initial=0)
                and not (largest[products] < scores[softmax]).any()
            ):
                first = products[0]
                while first and copies_for_product[first - 1]:
                    first -= 1
                span = np.arange(first, products[-1] + 1)
                found.append((softmax, products, span[is_light[span] | is_product[span]]))
        return found

    @cached_property
    def _all(self) -> Mask:
        return np.isin(np.arange(len(self.nodes)), np.concatenate([span for *_, span in self._calls]))

    def why_not(self) -> str | None:
        if not (self.nodes.origins.op >= 0).any():
            return "the trace names no ops, by which written-out attention is told"
        return None if self._calls else "no softmax lies between two batched products"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        unshaped = UNSHAPED_RATE_SHARE * self.rates.product_flops(graph.units, graph.length)
        flops = np.nan_to_num(np.where(np.isnan(graph.flops), unshaped, graph.flops))
        kept, length, units = np.zeros(len(graph), bool), graph.length.copy(), graph.units.copy()
        for softmax, products, _ in self._calls:
            main = products[-1]
            units[main] = Units.HALF if graph.units[main] == Units.HALF else Units.FLOAT32
            work = flops[products].sum() * (BACKWARD_SLOWDOWN if self.nodes.is_backward[softmax] else 1)
            kept[main], length[main] = True, ATTENTION_FIXED_NS + work / self.rates.attention_rate(Units(units[main]))
        dispatch = LAUNCHES_A_CALL * self.step.launch_ns * ~self.nodes.is_replayed
        return graph.without(self._all).estimated(
            kept, length, launches=1, units=units, attends=True, dispatch=dispatch
        )

    def words(self) -> Words:
        node = self.worst(np.isin(np.arange(len(self.nodes)), [softmax for softmax, *_ in self._calls]))
        problem = f"Attention that is written out takes {self.time_of(self._all)}, around {self.where(node)}."
        advice = (
            "Call scaled_dot_product_attention, whose mask is True where a key counts, with is_causal=True in place of "
            'a causal mask. In Hugging Face models pass attn_implementation="sdpa", and to nn.MultiheadAttention '
            "need_weights=False."
        )
        return self.words_at(node, problem, advice, "Fused,", self.for_torch(_CODE))


def _largest_matrix(product: Workload) -> float:
    """The elements of a product's largest matrix, over the whole batch."""
    shortest = min(product.sides, default=0)
    return product.flops / 2 / shortest if shortest else np.nan
