"""What each block of one device is for, and how much each part holds at any moment."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.nest import NONE
from graphprof.analysis.diagnose import Diagnosis
from graphprof.analysis.memory.ledger import Ledger
from graphprof.analysis.memory.phases import Phases
from graphprof.analysis.memory.sites import Sites
from graphprof.analysis.memory.weights import Weights
from graphprof.results.memory import PARTS, Phase
from graphprof.trace.model import CPU, AllocationKind, Allocations, Floats, Ints, Mask

PARAMETER, GRADIENT, OPTIMIZER, ACTIVATION, OTHER = range(len(PARTS))
_NUMBERS = {part: number for number, part in enumerate(PARTS)}

# Tensors of state for each parameter, with default options. SGD has one only with momentum.
_STATES = {"Adam": 2, "AdamW": 2, "Adamax": 2, "NAdam": 2, "RAdam": 2, "Adadelta": 2, "Rprop": 2, "FusedAdam": 2}
_STATES |= {"RMSprop": 1, "Adagrad": 1, "ASGD": 1, "Lion": 1, "Muon": 1}
_MOMENTUM = re.compile(r"^aten::(_foreach_)?mul_$")
_CREATES = re.compile(r"^aten::(to|_to_copy|clone|(empty|zeros|ones|full|rand|arange|normal)\w*)$")
_BUILDS_A_MODULE = re.compile(r"torch[/\\]nn[/\\]modules[/\\].*: (__init__|_apply)$", re.MULTILINE)
_RUNS_A_MODULE = re.compile(r": (forward|_call_impl)$", re.MULTILINE)
_HIDES_CASTS = re.compile(r"^(## Call CompiledFxGraph|CompiledFunction)")
# Where casts of the weights cannot be told from activations, they may put the doubled batch off by this much.
MAX_DOUBT = 0.1


class Usage:
    def __init__(self, memory: Allocations, device: int, diagnosis: Diagnosis) -> None:
        self.trace, self.diagnosis = diagnosis.trace, diagnosis
        self.ledger = Ledger(memory, device)
        self.phases = Phases(self.ledger, diagnosis.activity)
        self.sites = Sites(self.ledger, self.trace, diagnosis.origins)
        self.weights = Weights(self.trace, diagnosis.origins.ops)
        self.pools, self.stacks = memory.pools.get(device), memory.stacks
        self.capacity_bytes = self.trace.gpus[device].memory_bytes if device in self.trace.gpus else None
        self._known = {each.address: each for each in memory.tensors if each.device == device}
        self.part = self._classified()

    def made_in(self, pattern: re.Pattern[str]) -> Mask:
        """The blocks whose outermost op matches."""
        return names.matching(["", *self.sites.text], self.sites.op[self.ledger.maker] + 1, pattern)

    @cached_property
    def in_module(self) -> Mask:
        """Whether each event happened inside a module."""
        return self.phases.with_stack(_RUNS_A_MODULE) | (self.sites.module != NONE)

    @cached_property
    def _computes(self) -> Mask:
        """The events of a model's work, as against those that only make or move a tensor."""
        creates = names.matching(["", *self.sites.text], self.sites.op + 1, _CREATES)
        return self.in_module | ((self.sites.op != NONE) & ~creates)

    def phase(self, moment: int) -> Phase | None:
        phases = self.phases
        if not self.ledger.allocates[moment] and self.ledger.kind[moment] != AllocationKind.FAIL:
            return None
        if phases.forward[moment]:
            return "forward" if self._computes[moment] or len(phases.pass_end) else None
        return "backward" if phases.backward[moment] else "optimizer" if phases.optimizer[moment] else None

    def _classified(self) -> Ints:
        ledger, phases = self.ledger, self.phases
        born, died, maker = ledger.born, ledger.died, ledger.maker
        kept, edges = died == len(ledger), phases.step_edges
        last = np.searchsorted(edges, len(ledger) - 1)
        lasts = np.where(kept, last + 1, np.searchsorted(edges, died)) - np.searchsorted(edges, born) > 1
        is_input = ~kept & (len(edges) > 2 or len(phases.pass_end) > 0 or bool(self.in_module[ledger.allocates].any()))
        in_backward = phases.backward[born]
        part = np.full(len(born), OTHER, np.int8)
        part[phases.forward[maker] & (maker > 0) & ~lasts & (self._computes[maker] | is_input)] = ACTIVATION
        part[in_backward & ~lasts] = ACTIVATION
        end = np.r_[phases.pass_end, 0][np.searchsorted(phases.pass_start, born, "right") - 1]
        is_whole = ~(phases.failed_in_backward & (end == phases.pass_end.max(initial=0)))
        part[in_backward & (died >= end) & is_whole] = GRADIENT
        part[phases.optimizer[maker] & (kept | lasts)] = OPTIMIZER
        earlier = np.flatnonzero(maker == 0)
        part[earlier[phases.backward[died[earlier]] & bool(len(phases.pass_end))]] = ACTIVATION
        part[earlier[phases.zero_grad_spans.holds(ledger.time[died[earlier]])]] = GRADIENT
        part[phases.with_stack(_BUILDS_A_MODULE)[maker] & (kept | lasts)] = PARAMETER
        for block in np.flatnonzero(kept & np.isin(ledger.address, np.array(list(self._known), object))).tolist():
            part[block] = _NUMBERS[self._known[int(ledger.address[block])].part]
        return part

    @cached_property
    def gradient_bytes(self) -> int:
        """What a backward pass leaves. The first also leaves the math libraries' workspaces."""
        ledger, ends = self.ledger, self.phases.pass_end
        made = ledger.level((self.part == GRADIENT) & (ledger.born > 0))[ends - 1]
        return int(np.minimum(made, self._trained_bytes or np.inf).max(initial=0))

    @cached_property
    def _trained_bytes(self) -> int:
        """Shapes do not say which GPU they are on, and so serve only a trace that has one."""
        if self.weights.is_sharded or len(self.diagnosis.devices) > 1:
            return 0
        after = np.searchsorted(self.ledger.time, self.ledger.time[self.phases.pass_start[1:]])
        return self.weights.trained_bytes(self.ledger.time[after - 1])

    @cached_property
    def is_estimated(self) -> bool:
        """Whether the parameters are known only by their gradients, which frozen ones lack."""
        return not self._known and not (self.part == PARAMETER).any()

    @cached_property
    def _standing(self) -> list[int]:
        """The bytes of parameters, gradients and optimizer state that are in no block of the ledger."""
        ledger, standing = self.ledger, [0, 0, 0]
        if self._known:
            seen = set(ledger.address[ledger.died == len(ledger)].tolist())
            for each in self._known.values():
                standing[_NUMBERS[each.part]] += each.size * (each.address not in seen)
            return standing
        whole_passes = len(self.phases.pass_end) - self.phases.failed_in_backward
        trained = (self._trained_bytes or self.gradient_bytes) if whole_passes > 0 else 0
        standing[PARAMETER] = trained * self.is_estimated
        if 2 * self.gradient_bytes < trained:  # they are zeroed, and never freed
            standing[GRADIENT] = trained - self.gradient_bytes
        if not (self.part == OPTIMIZER).any():
            standing[OPTIMIZER] = trained * self._states()
        return standing

    def _states(self) -> int:
        kinds = self.phases.optimizer_names
        if kinds == {"SGD"}:
            return int(self.phases.optimizer_spans.holds(self.trace.host.start[self.weights.rows(_MOMENTUM)]).any())
        return min((_STATES.get(kind, 0) for kind in kinds), default=0)

    def parts(self, moments: Ints) -> Ints:
        """A row for each part, which add up to what is allocated at each of these moments."""
        ledger = self.ledger
        parts, left = np.zeros((len(PARTS), len(moments)), np.int64), ledger.allocated[moments].copy()
        wanted = [(part, ledger.level(self.part == part)[moments]) for part in range(OTHER)]
        # The CPU's total does not hold what was allocated before the recording.
        for part, size in wanted + list(enumerate(self._standing) if ledger.device != CPU else ()):
            taken = np.clip(np.minimum(size, left), 0, None).astype(np.int64)
            parts[part] += taken
            left -= taken
        parts[OTHER] = left
        return parts

    @cached_property
    def of_the_batch(self) -> Mask:
        """The blocks whose size follows the batch."""
        return (self.part == ACTIVATION) & ~self.weights.made_by(self.sites.op_row[self.ledger.maker])

    @cached_property
    def batch_level(self) -> Floats:
        return np.minimum(self.ledger.level(self.of_the_batch), self.ledger.allocated)

    def batch_is_known(self, change_bytes: float) -> bool:
        """Whether autocast's copies of the weights, if they pass for activations, are small beside this figure."""
        can_tell = self.weights.shapes and not len(self.weights.rows(_HIDES_CASTS))
        weights = self.parts(np.array([0, len(self.ledger) - 1]))[PARAMETER].max() or self.ledger.allocated[0]
        return bool(self.of_the_batch.any() and (can_tell or weights / 2 <= MAX_DOUBT * change_bytes))
