"""Tensor cores convolve channels-last images, so the library transposes channels-first ones in and out."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis.busy.workload import Tensor
from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.model.rates import scaled
from graphprof.analysis.remedies.base import KernelRemedy, Words
from graphprof.trace.model import Mask

# cuDNN's batch norm passes over its image three times, and five times backward. Channels-last it runs at the bandwidth
# of float32, in 16 bits too.
NORM_PASSES, NORM_BACKWARD_PASSES = 3, 5
UNSHAPED_NORM_SHARE = 0.6  # it took 0.33 to 0.93 of its time
GROUP_NORM_SLOWDOWN = 2.0  # torch has no channels-last kernel for it, and copies the image there and back
# The library makes a transpose's launch itself, which costs the host this share of a usual one.
TRANSPOSE_LAUNCH_SHARE = 0.25

_TO_CHANNELS_LAST = re.compile(r"nchwToNhwc|ncdhwToNdhwc")
_TO_CHANNELS_FIRST = re.compile(r"nhwcToNchw|ndhwcToNcdhw")
_EITHER_WAY = re.compile(r"^batched_transpose_\d")  # MIOpen's
CHANNELS_FIRST_NORM = re.compile(r"(?<![a-z])bn_(fw_tr|bw)_1C11")
_BACKWARD = re.compile("bn_bw")
_GROUP_NORM = re.compile("group_norm")


class ChannelsLast(KernelRemedy):
    name, cause, changes_results = "channels_last", "layout", True

    @cached_property
    def _transposes(self) -> Mask:
        nodes = self.nodes
        there, back = nodes.named(_TO_CHANNELS_LAST), nodes.named(_TO_CHANNELS_FIRST)
        # A convolution has two inputs and one output. More transposes back than there mean that the tensors are already
        # channels-last, and that the library chose a channels-first kernel.
        if np.count_nonzero(back) > np.count_nonzero(there):
            return np.zeros(len(nodes), bool)
        # torch has no channels-last form for the three-dimensional tensors of a 1-D convolution, and shows them to the
        # library as images of height 1.
        found = there | back | nodes.named(_EITHER_WAY)
        return found & ~nodes.per_inputs(_is_one_dimensional) if found.any() else found

    def why_not(self) -> str | None:
        return None if self._transposes.any() else "no convolution has its images transposed to channels-last"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        nodes = self.nodes
        passes = np.where(nodes.named(_BACKWARD), NORM_BACKWARD_PASSES, NORM_PASSES)
        moved = 4 * passes * nodes.per_inputs(lambda tensors: tensors[0].elements if tensors else np.nan)
        norm_ns = np.where(np.isnan(moved), scaled(graph.length, UNSHAPED_NORM_SHARE), self.rates.streaming_ns(moved))
        graph = graph.estimated(nodes.named(CHANNELS_FIRST_NORM), np.minimum(graph.length, norm_ns))
        graph = graph.estimated(nodes.of_op(_GROUP_NORM), scaled(graph.length, GROUP_NORM_SLOWDOWN))
        # The time before a convolution's first transpose is that of the op, which stays.
        left = np.maximum(graph.dispatch - TRANSPOSE_LAUNCH_SHARE * self.step.launch_ns, 0)
        return graph.without(self._transposes).changed(self._transposes, dispatch=left)

    def words(self) -> Words:
        node = self.worst(self._transposes)
        form = "channels_last_3d" if self.nodes.per_inputs(_is_volume)[node] else "channels_last"
        advice = "Keep images and filters channels-last (NHWC)."
        if self.traits.is_torch:
            advice = f"Move the model and its images to {form}."
            advice += " Set PYTORCH_MIOPEN_SUGGEST_NHWC=1 too." if self.device.trace.platform == "rocm" else ""
        problem = (
            f"Transposes between NCHW and NHWC around convolutions take {self.time_of(self._transposes)}, most of all "
            f"in {self.where(node)}."
        )
        return self.words_at(node, problem, advice, "Channels-last,", self.for_torch(code_for(form)))


def code_for(form: str) -> str:
    return f"model = model.to(memory_format=torch.{form})\nimages = images.contiguous(memory_format=torch.{form})"


def _is_one_dimensional(tensors: list[Tensor]) -> bool:
    return any(len(each.shape) > 2 for each in tensors) and all(
        len(each.shape) < 4 or each.shape[2:-1] == (1,) for each in tensors
    )


def _is_volume(tensors: list[Tensor]) -> bool:
    return any(len(each.shape) == 5 for each in tensors)
