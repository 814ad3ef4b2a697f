"""Products, convolutions and attention take float32 inputs. Autocast runs them in 16 bits, and adds the casts."""

import re
from functools import cached_property, partial

import numpy as np

from graphprof.analysis.base.names import BATCHED_PRODUCT
from graphprof.analysis.busy.workload import Workload
from graphprof.analysis.model.graph import StepGraph, Units
from graphprof.analysis.model.rates import ATTENTION_FIXED_NS, STREAM_FIXED_NS, scaled
from graphprof.analysis.remedies.base import KernelRemedy, Words
from graphprof.analysis.remedies.channels_last import CHANNELS_FIRST_NORM
from graphprof.analysis.remedies.tf32 import float32_problem, product_ns
from graphprof.trace.model import Floats, Mask

# A convolution that already has TF32's tensor cores took 0.38 to 0.52 of its time.
CONVOLUTION_SHARE = 0.48
LEAST_CONVOLUTION_SHARE = 0.2  # convolutions come less close to the peak than products do
# Kernels between the products move half the bytes, and the shortest of them gain less.
STREAMING_SHARE = 0.55
CHANNELS_FIRST_NORM_SLOWDOWN = 1.3  # such a batch norm took 1.2 to 1.5 times as long in bfloat16
# A product casts its weight, its bias and often its input. Its backward pass casts their gradients back.
CASTS_FORWARD, CASTS_BACKWARD = 2.5, 1.25
# A cast is called from C++, so it costs the host this share of a usual launch. In training it is an autograd node too.
CAST_LAUNCH_SHARE, TRAINING_CAST_LAUNCH_SHARE = 0.35, 0.75
CAST_BYTES = 1.5  # for each byte of float32: it reads that, and writes half
WIDENING_SLOWDOWN = 1.5  # torch's cast to float32 is not vectorised
# With no shapes, casts are taken to add this share of the product's new time.
UNSHAPED_CAST_SHARE = 0.3
MIN_WIDE_OP_SHARE = 0.2  # of the products; a transformer has a norm for every three or so
WIDE_INPUT_SHARE = 0.6  # of a transformer's products: those after a norm

# Autocast keeps these in float32, so the products after them must cast their inputs, and a residual sum stays wide.
_KEPT_WIDE = re.compile(r"layer_?norm|group_?norm|rms_?norm|soft_?max|loss|embedding|entropy", re.IGNORECASE)
_SUM = re.compile(r"aten::add_?$|CUDAFunctor_add")
# Their float32 kernels are not bound by their bytes, and took as long or longer in 16 bits.
_NO_FASTER = re.compile(r"batch_?norm|(?<![a-z])bn_|pool|multi_tensor_apply|upsample")
_FILL = re.compile("aten::(fill|zero)_")  # mostly of gradients, which stay in float32


class Bf16(KernelRemedy):
    name, cause, changes_results, is_broad = "bf16", "precision", True, True

    @cached_property
    def _wide(self) -> Mask:
        return np.isin(self.step.graph.units, [Units.FLOAT32, Units.TF32])

    def why_not(self) -> str | None:
        graph = self.step.graph
        if graph.length[self._wide].sum() <= graph.length[graph.units == Units.HALF].sum():
            return (
                "the products already run in 16 bits"
                if (graph.units == Units.HALF).any()
                else "no product in float32 is seen"
            )
        return None if Units.HALF in self.rates.peaks else "this GPU is not known to have tensor cores"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        nodes, rates = self.nodes, self.rates
        wide = np.isin(graph.units, [Units.FLOAT32, Units.TF32]) & (graph.launches > 0)
        gain = rates.attention_rate(Units.HALF) / rates.attention_rate(Units.FLOAT32)
        length = np.select(
            [graph.attends, nodes.of_class("conv") & (graph.units == Units.TF32)],
            [
                np.minimum(graph.length, ATTENTION_FIXED_NS + graph.length / gain),
                scaled(graph.length, CONVOLUTION_SHARE),
            ],
            product_ns(rates, graph, Units.HALF),
        )
        length = np.where(
            nodes.of_class("conv"), np.maximum(length, scaled(graph.length, LEAST_CONVOLUTION_SHARE)), length
        )
        casts = self._casts * wide * ~graph.attends
        cast_ns = (
            np.where(np.isnan(self._cast_ns), UNSHAPED_CAST_SHARE * length, self._cast_ns) + casts * STREAM_FIXED_NS
        )
        launch_share = TRAINING_CAST_LAUNCH_SHARE if nodes.is_backward.any() else CAST_LAUNCH_SHARE
        graph = graph.estimated(
            wide,
            length + cast_ns * (casts > 0),
            casts=cast_ns * (casts > 0),
            units=Units.HALF,
            launches=graph.launches + casts,
            dispatch=graph.dispatch + casts * launch_share * self.step.launch_ns * ~nodes.is_replayed,
        )
        graph = graph.estimated(nodes.named(CHANNELS_FIRST_NORM), scaled(graph.length, CHANNELS_FIRST_NORM_SLOWDOWN))
        return graph.estimated(self._narrowed & ~wide, scaled(graph.length, STREAMING_SHARE), bytes=graph.bytes / 2)

    @cached_property
    def _has_wide_ops(self) -> bool:
        """Whether the model's layers end in ops that stay in float32, and not only its loss."""
        wide_ops = self.nodes.named(_KEPT_WIDE) | self.nodes.of_op(_KEPT_WIDE)
        return bool(np.count_nonzero(wide_ops) >= MIN_WIDE_OP_SHARE * np.count_nonzero(self._wide))

    @cached_property
    def _narrowed(self) -> Mask:
        nodes = self.nodes
        stays = nodes.named(_KEPT_WIDE) | nodes.of_op(_KEPT_WIDE) | nodes.named(_NO_FASTER) | nodes.in_optimizer
        if self._has_wide_ops:
            stays |= nodes.of_op(_SUM) | nodes.named(_SUM)
        return nodes.of_class("elementwise", "reduction", "transpose") & ~stays & ~nodes.of_op(_FILL)

    @cached_property
    def _casts(self) -> Floats:
        """How many casts each product needs.

        A product of two activations, as in attention, has its inputs in 16 bits already.
        """
        nodes = self.nodes
        casts = np.where(nodes.is_backward, CASTS_BACKWARD, CASTS_FORWARD) * np.nan_to_num(nodes.share_of_call)
        return casts * ~nodes.of_op(BATCHED_PRODUCT) * np.where(nodes.of_class("conv"), 0.5, 1)

    @cached_property
    def _cast_ns(self) -> Floats:
        nodes, inputs = self.nodes, WIDE_INPUT_SHARE if self._has_wide_ops else 0.0
        m, k, n = (nodes.per_workload(partial(_side, place)) for place in range(3))
        # Of a backward pass's two products, the one for the weight has the batch as its inner side.
        backward = WIDENING_SLOWDOWN * m * n * np.where(k >= m, 1, inputs)
        elements = np.where(nodes.is_backward, backward, k * n + inputs * m * k)
        elements = np.where(nodes.of_class("conv"), 0, elements)
        return 4 * CAST_BYTES * elements * np.nan_to_num(nodes.share_of_call) / self.rates.bytes_per_ns

    def words(self) -> Words:
        node, has_bfloat16 = self.worst(self._wide), self.rates.generation >= 8
        dtype = "bfloat16" if has_bfloat16 else "float16"
        advice = (
            f"Run the forward pass and the loss under autocast in {dtype}"
            if self.traits.is_torch
            else f"Compute them in {dtype}"
        )
        advice += "" if has_bfloat16 else ", with a GradScaler for training"
        if (self.step.graph.units == Units.HALF).any():  # autocast is on, and something keeps these out of it
            advice += ", or cast their inputs like those of the other products"
        code = self.for_torch(code_for("cuda", dtype))
        problem = float32_problem(self, self._wide, node)
        return self.words_at(node, problem, f"{advice}. Check your accuracy.", f"In {dtype}", code)


def code_for(device: str, dtype: str) -> str:
    return f'with torch.autocast("{device}", torch.{dtype}):\n    loss = forward(batch)'


def _side(place: int, product: Workload) -> float:
    return product.sides[place] if product.sides else np.nan
