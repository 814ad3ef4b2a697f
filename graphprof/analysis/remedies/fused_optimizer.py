"""The optimizer passes over the parameters once for each operation of its formula, where once would do."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.model.rates import scaled
from graphprof.analysis.remedies.base import KernelRemedy, Words
from graphprof.trace.model import Mask

# The optimizers that take fused=True on a GPU, and the share of their kernels' time and launches that is then left.
# Adagrad takes it only on the CPU.
LEFT_SHARES = {"AdamW": 0.36, "Adam": 0.38, "SGD": 0.62}
LEFT_OF_THE_HOST = 0.3  # Python still gathers each parameter's state
# A loop over the parameters, as with foreach=False, has this many times the launches that are left of it.
LOOP_LAUNCHES = 20

_STEP = re.compile(rf"Optimizer\.step#({'|'.join(LEFT_SHARES)})\.step")
_FUSED = re.compile("fused", re.IGNORECASE)
_FOREACH = re.compile("multi_tensor_apply")


def code_for(kind: str) -> str:
    return f"optimizer = torch.optim.{kind}(model.parameters(), **your_options, fused=True)"


class FusedOptimizer(KernelRemedy):
    name, cause = "fused_optimizer", "optimizer"

    @cached_property
    def _unfused(self) -> Mask:
        nodes = self.nodes
        inside = nodes.of_op(_STEP, "module") & nodes.of_class("elementwise")
        return inside & ~(inside & nodes.named(_FUSED)).any()

    @cached_property
    def _kind(self) -> str:
        origins = self.nodes.origins
        found = _STEP.search(origins.name(origins.module[self.worst(self._unfused)]) or "")
        return found[1] if found else "AdamW"

    def why_not(self) -> str | None:
        if self._unfused.any():
            return None
        if (self.nodes.in_optimizer & self.nodes.named(_FUSED)).any():
            return "the optimizer is fused already"
        return "no step of Adam, AdamW or SGD is seen, and only they take fused=True on a GPU"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        left = LEFT_SHARES[self._kind]
        is_foreach = self.nodes.named(_FOREACH)
        launches = np.where(is_foreach, left / 2, 1 / LOOP_LAUNCHES)
        length = left * graph.length - (left - launches) * scaled(graph.length, 0)
        host = graph.dispatch * np.where(is_foreach, LEFT_OF_THE_HOST, 1 / LOOP_LAUNCHES)
        return graph.estimated(
            self._unfused,
            length,
            launches=launches,
            dispatch=host,
        )

    def words(self) -> Words:
        node = self.worst(self._unfused)
        place = self._places(node)
        at = f" at {place.place.file}:{place.place.line} ({place.place.function})" if place.place.file else ""
        problem = (
            f"{self._kind}'s step{at} takes {self.time_of(self._unfused)}, passing over the parameters many times."
        )
        code = code_for(self._kind)
        words = self.words_at(node, problem, f"Make {self._kind} with fused=True.", "Fused,", self.for_torch(code))
        return Words(**{**vars(words), "where": f"{self._kind}'s step{at}"})
