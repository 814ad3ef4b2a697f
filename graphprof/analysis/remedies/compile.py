"""torch.compile fuses the kernels between products, pads and picks layouts, and launches with less Python."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis.busy.workload import Tensor
from graphprof.analysis.model.graph import HOST, StepGraph
from graphprof.analysis.model.rates import scaled
from graphprof.analysis.remedies.base import KernelRemedy, Words
from graphprof.analysis.remedies.channels_last import ChannelsLast
from graphprof.analysis.remedies.pad import Pad
from graphprof.common.units import US
from graphprof.trace.model import Direction, Floats, HostKind, Ints, Mask

# A fused kernel reads its chain's inputs and writes its outputs, which the trace does not show. It is given this share
# of the chain's longest kernel, which is rarely at the bandwidth, and this share of the others, for what they save.
LONGEST_SHARE, OTHERS_SHARE = 0.8, 0.12
# Tensors of one chain may differ this much in size, as when a rotation works on halves.
SIZE_RATIO = 2
SMALL_NS = 5 * US  # a kernel this short works on a norm's statistics or a mask, and does not break a chain
# Inductor also ends a kernel at a reduction, so a long chain becomes one kernel for about this many.
KERNELS_FUSED = 6
CASTS_LEFT = 0.5  # an input's cast joins the kernel before it, and a weight's stays
# What the host spends, in usual launches: on a fused kernel, and on entering one compiled graph.
FUSED_LAUNCH, ENTERING = 1.3, 9.0
# Of the host's time before an op that stays. It loses its module's Python, but backward it is now called from Python.
FORWARD_CALL_SHARE, BACKWARD_CALL_SHARE = 0.75, 1.1
LISTED_OPS = 4  # enough to recognise a chain by

CODE = "forward = torch.compile(forward)"

# ATen's own eager kernels. What a compiler or a library wrote is fused already.
_EAGER = re.compile(
    r"at::native|^void (\(anonymous namespace\)::)?(\w+_)?(elementwise|reduce|softmax)|cudnn::.*(bn_|batchnorm)"
)
_NOT_FUSED = re.compile("multi_tensor_apply|pool|lstm|gru|scan")
_INDEXING = re.compile(r"aten::(gather|index|index_select|index_add_?|scatter_add_?)$")
_COMPILED = re.compile("^triton_(poi|red|per|tem)_")
_IN_COMPILED_CODE = re.compile("Torch-Compiled Region|CompiledFunction|CompiledFxGraph")


class Compile(KernelRemedy):
    name, cause, changes_results, is_broad = "compile", "fusion", True, True

    @cached_property
    def _reached(self) -> Mask:
        """The kernels of the model and its loss. What follows the backward pass, such as clipping, stays eager."""
        nodes = self.nodes
        backward = np.flatnonzero(nodes.is_backward)
        last_backward = np.full(int(nodes.step[-1]) + 1, 0 if len(backward) else len(nodes))
        last_backward[nodes.step[backward]] = backward
        in_model = nodes.is_work & nodes.is_mid_step & (np.arange(len(nodes)) <= last_backward[nodes.step])
        return in_model & ~nodes.in_optimizer & ~nodes.of_op(_IN_COMPILED_CODE, "outer_op")

    @cached_property
    def _fusible(self) -> Mask:
        nodes = self.nodes
        kernels = nodes.of_class("elementwise", "reduction") & nodes.named(_EAGER) & ~nodes.named(_NOT_FUSED)
        kernels |= nodes.of_op(_INDEXING) & nodes.of_class("index")
        return self._reached & (kernels | nodes.copies(Direction.WITHIN_DEVICE))

    def why_not(self) -> str | None:
        if not self.traits.is_torch:
            return "this is no torch program"
        if self.nodes.named(_COMPILED).any():
            return "the step is compiled already"
        if (self.device.trace.details.stack >= 0).any() and not (self.device.trace.host.kind == HostKind.PYTHON).any():
            return "its way of storing stacks shows a torch from before torch.compile"
        if 0 < self.rates.generation < 7:
            return "this GPU is too old for Triton"
        return None if np.count_nonzero(self._fusible) > 1 else "no eager kernels lie between the products"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        for remedy in self._done_too:
            graph = remedy.rewrite(graph)
        launch_ns, eager = self.step.op_launch_ns, ~self.nodes.is_replayed
        others = self._reached & ~self._fusible & (graph.launches > 0)
        traced_dispatch = np.minimum(graph.dispatch, self.step.graph.dispatch)
        call_share = np.where(self.nodes.is_backward, BACKWARD_CALL_SHARE, FORWARD_CALL_SHARE)
        graph = graph.changed(
            others,
            length=graph.length - (1 - CASTS_LEFT) * graph.casts,
            launches=1 + (graph.launches - 1) * CASTS_LEFT,
            dispatch=np.where(self.nodes.begins_op, call_share, 1) * traced_dispatch
            + (graph.launches - 1) * CASTS_LEFT * FUSED_LAUNCH * launch_ns * eager,
        )
        members, chain = self._chains(graph)
        if len(members):
            firsts = np.flatnonzero(np.diff(chain, prepend=-1))
            length, launches = np.zeros(len(graph)), np.zeros(len(graph))
            kernels = launches[members[firsts]] = np.ceil(np.bincount(chain) / KERNELS_FUSED)
            shortest = np.minimum.reduceat(scaled(graph.length[members], 0), firsts)  # however little a kernel does
            fused = self._fused_ns(graph.length[members], members, firsts)
            length[members[firsts]] = np.maximum(fused, kernels * shortest)
            graph = graph.estimated(
                members, length, launches=launches, dispatch=launches * FUSED_LAUNCH * launch_ns * eager
            )
        return graph.changed(
            self._entries(graph), dispatch=graph.dispatch + self._passes * ENTERING * launch_ns * eager
        )

    @cached_property
    def _done_too(self) -> list[KernelRemedy]:
        return [remedy for remedy in (Pad(self.step), ChannelsLast(self.step)) if remedy.why_not() is None]

    def _chains(self, graph: StepGraph) -> tuple[Ints, Ints]:
        """The fusible nodes, and a number that those of one unbroken run on a stream share."""
        alive = graph.launches > 0
        members = np.flatnonzero(self._fusible & alive)
        breaks = np.cumsum(alive & ~self._fusible & ~self.nodes.is_memset)[members]
        size = np.where(graph.length[members] > SMALL_NS, self._sizes[members], np.nan)
        known = np.maximum.accumulate(np.where(np.isnan(size), 0, np.arange(len(size))))
        resized = np.maximum(size[1:] / size[known[:-1]], size[known[:-1]] / size[1:]) > SIZE_RATIO
        broken = (np.diff(breaks) > 0) | (np.diff(graph.lane[members]) != 0) | resized
        return members, np.r_[0, np.cumsum(broken)][: len(members)]

    @cached_property
    def _sizes(self) -> Floats:
        """An op that indexes joins tensors of any sizes."""
        return np.where(self.nodes.of_op(_INDEXING), np.nan, self.nodes.per_inputs(_largest))

    def _fused_ns(self, length: Floats, members: Ints, firsts: Ints) -> Floats:
        total, longest = np.add.reduceat(length, firsts), np.maximum.reduceat(length, firsts)
        moving = length - scaled(length, 0)  # the time that any kernel takes is saved whole
        others = np.add.reduceat(moving, firsts) - np.maximum.reduceat(moving, firsts)
        name = self.nodes.of_work(self.device.work.name)[members]
        # One kernel over and over is a loop over separate tensors, such as the casts of a model's weights.
        is_loop = np.minimum.reduceat(name, firsts) == np.maximum.reduceat(name, firsts)
        fused = np.maximum(LONGEST_SHARE * longest + OTHERS_SHARE * others, np.minimum(longest, SMALL_NS))
        return np.where(is_loop & (longest > SMALL_NS), total, fused)

    @cached_property
    def _passes(self) -> int:
        return 2 if self.nodes.is_backward.any() else 1

    def _entries(self, graph: StepGraph) -> Ints:
        """Where a compiled graph begins: at each step, and after each read of a GPU value, which breaks the graph."""
        reads = (graph.lane == HOST) & (graph.launches > 0) & self.nodes.is_mid_step
        reached = np.flatnonzero(self._reached)
        return reached[np.diff(self.nodes.step[reached] + np.cumsum(reads)[reached], prepend=-1) != 0]

    def words(self) -> Words:
        graph, origins = self.step.graph, self.nodes.origins
        members, chain = self._chains(graph)
        best = members[chain == np.argmax(np.bincount(chain, graph.length[members]) * (np.bincount(chain) > 1))]
        node = int(best[np.argmax(graph.length[best])])
        ops = [op.removeprefix("aten::") for op in map(origins.name, origins.op[best].tolist()) if op]
        shown = [*ops[:LISTED_OPS], "..."] if len(ops) > LISTED_OPS else ops
        listed = f" ({', '.join(shown)})" if ops else ""
        problem = f"Kernels that could be fused take {self.time_of(self._fusible)}"
        problem += f", as in a chain of {len(best)}{listed} around {self.where(node)}." if len(best) > 1 else "."
        advice = f"Compile the model{' with its loss' * (self._passes > 1)}, which makes the first step slow."
        if self._done_too:
            advice += f" That does the work of {' and '.join(remedy.name for remedy in self._done_too)} too."
        return self.words_at(node, problem, advice, "Compiled,", self.for_torch(CODE))


def _largest(tensors: list[Tensor]) -> float:
    return max((each.elements for each in tensors), default=0) or np.nan
