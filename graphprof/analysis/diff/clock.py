"""How much of the difference between two steps was the clock's doing.

A kernel's time does not follow the MHz: with the clock 24% down, a GEMM takes 17% longer and a kernel that waits for
memory hardly any longer. So the kernels that did not change are the measure, and the samples only bound it. Ratios are
logarithms here, signed so that positive means slower on the side with the lower clock.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from graphprof.analysis.base.names import COMPUTE_BOUND
from graphprof.analysis.throttling.drift import LATENCY_BOUND_NS, MAX_CAP_SLOWDOWN
from graphprof.results.diff import ClockSource
from graphprof.results.typical_step import OTHER_KERNELS, StepKernel, TypicalStep

MAX_EFFECT = math.log1p(MAX_CAP_SLOWDOWN)  # on any kernel, whatever the clock did
# A falling clock slows all kernels, the most sensitive about twice as much as the lowest quarter of them.
SENSITIVITY_RANGE = 2
# Kernels that compute, or are all latency, show at least this share of the clock's effect on any other kernel.
FOLLOWER_SHARE = 1 / 3
# Even among kernels that wait for memory, one showed a tenth of a GEMM's slowdown on an H200.
MEMORY_BOUND_SHARE = 1 / 12
# Under a power cap the clock moves faster than NVML reports it, so a run's samples can be this far off, either way.
UNSAMPLED_WANDER = 0.1
# Kernels that all slow down look alike whether the clock or the code did it. Only this much is put down to a clock
# that no record shows, since two cards of one model differ by as much.
UNRECORDED_EFFECT = 0.05
CLEAR_DROP = 0.05  # that the samples are sure of: this settles which of them had the lower clock
SAME_CALLS = 0.05  # a kernel called more or less often may serve other shapes under the same grid
MIN_COMPUTE_SHARE = 0.1  # of the unchanged kernels' time, for the compute-bound ones to say which way the clock went
# Where this share of the kernels has a new grid, the inputs grew. A GEMM keeps its grid even so, and proves nothing.
RESIZED_SHARE = 0.25

_Key = tuple[str, int, int]


@dataclass(frozen=True)
class _Unchanged:
    key: _Key
    ratio: float  # of its time a call, after over before
    gpu_ns: float
    computes_hard: bool
    follows_clock: bool


class ClockEffect:
    """`least` and `most` bound the slowdown that the clock gave a kernel on the `slower` side, 0 or 1.

    `likely` lies between them, and is what the kernels alone suggest.
    """

    def __init__(self, before: TypicalStep, after: TypicalStep, *, comparable: bool = True) -> None:
        self._steps = (before, after)
        # Each part of a key counts only if both sides recorded it.
        self._by_launch = all(any(each.launch for each in step.kernels) for step in self._steps)
        self._by_shapes = all(_mostly_has_shapes(step) for step in self._steps)
        old, new = (self._by_key(step) for step in self._steps)
        self._unchanged = _unchanged(old, new) if comparable else []
        drop = math.log(before.mhz / after.mhz) if before.mhz and after.mhz else None
        lead = _lead_ratio(self._unchanged)
        # A limit only lowers the clock, so its wander can feign a drop only where it held down both sides.
        feigned = 2 * UNSAMPLED_WANDER if before.capped and after.capped else 0
        self.slower = int((drop if drop is not None and (abs(drop) - feigned >= CLEAR_DROP or not lead) else lead) >= 0)
        self._sign = 1 if self.slower else -1
        self.likely, self.most = self._bounds_by_kernels(_inputs_changed(old, new))
        self.least = self.likely if self.likely <= UNRECORDED_EFFECT else 0.0
        self.source: ClockSource = "kernels" if len(self._unchanged) > 1 else "unknown"
        self.is_inferred = False  # `least` rests on how the trace's own kernels slowed down, which code can do too
        slow, fast = self._steps[self.slower], self._steps[1 - self.slower]
        if not comparable:
            self.least = self.likely = self.most = 0.0
        elif drop is not None:
            self.source = "samples"
            self._apply_samples(max(self._sign * drop, 0), feigned, slow.capped)
        elif slow.slowdown is not None:  # the trace saw its own kernels slow down
            self.source, self.is_inferred = "kernels", True
            self._raise_least(SENSITIVITY_RANGE * (math.log1p(slow.slowdown) - math.log1p(fast.slowdown or 0)))

    def kernel_ns(self, side: int, reach: float) -> list[float]:
        """The time of each of a side's kernels at the faster clock, if the clock slowed none by more than `reach`."""
        kernels = self._steps[side].kernels
        if side != self.slower:
            return [each.gpu_ns for each in kernels]
        own = {each.key: math.exp(-min(max(self._sign * each.ratio, 0), reach)) for each in self._unchanged}
        weights = [each.gpu_ns for each in self._unchanged]
        usual = float(np.average(list(own.values()), weights=weights)) if own else math.exp(-reach)
        return [each.gpu_ns * (own.get(self._key(each), usual) if each.computes else 1) for each in kernels]

    def work_ns(self, reach: float) -> float:
        """How much longer the slower side's GPU worked in a step. Kernels on several streams overlap, hence a share."""
        step = self._steps[self.slower]
        recorded = sum(each.gpu_ns for each in step.kernels)
        share = 1 - sum(self.kernel_ns(self.slower, reach)) / recorded if recorded else 0
        return share * (min(recorded, step.busy_ns) + step.parts_ns.get("graph_hidden", 0))

    def _key(self, kernel: StepKernel) -> _Key:
        return kernel.name, kernel.launch if self._by_launch else 0, kernel.shapes if self._by_shapes else 0

    def _by_key(self, step: TypicalStep) -> dict[_Key, list[StepKernel]]:
        """Whatever the op, since a graph on one side hides it."""
        groups = defaultdict(list)
        for kernel in step.kernels:
            if kernel.computes and kernel.gpu_ns and kernel.name != OTHER_KERNELS:
                groups[self._key(kernel)].append(kernel)
        return groups

    def _bounds_by_kernels(self, inputs_changed: bool) -> tuple[float, float]:
        """The likely effect and the largest. A clock moves all unchanged kernels together. What only some of them show
        is the code's.
        """
        ratios = sorted(self._sign * each.ratio for each in self._unchanged)
        followers = sorted(self._sign * each.ratio for each in self._unchanged if each.follows_clock)
        if len(ratios) < 2:
            return 0, MAX_EFFECT
        most = min(MAX_EFFECT, ratios[-2] / MEMORY_BOUND_SHARE)
        if len(followers) > 1:
            most = min(most, followers[(len(followers) - 1) // 2] / FOLLOWER_SHARE)
        shared = max(each[len(each) // 4] for each in (ratios, followers) if len(each) > 1)
        likely = 0 if inputs_changed or shared > MAX_EFFECT else min(max(SENSITIVITY_RANGE * shared, 0), MAX_EFFECT)
        return likely, max(likely, most)

    def _apply_samples(self, drop: float, feigned: float, capped: bool) -> None:
        ceiling = max(drop + feigned, UNSAMPLED_WANDER) if capped else drop
        self.likely, self.most = min(self.likely, ceiling), min(self.most, ceiling)
        self.least = min(self.likely, max(drop, UNRECORDED_EFFECT))
        self._raise_least(drop - feigned)

    def _raise_least(self, reach: float) -> None:
        if self._unchanged:  # with none, nothing shows how closely these kernels follow the clock
            self.least, self.likely, self.most = (max(each, reach) for each in (self.least, self.likely, self.most))


def _mostly_has_shapes(step: TypicalStep) -> bool:
    """A graph's kernels have no shapes, though the few eager ones around it do."""
    named = [each for each in step.kernels if each.computes and each.name != OTHER_KERNELS]
    return 2 * sum(each.gpu_ns for each in named if each.shapes) > sum(each.gpu_ns for each in named)


def _unchanged(old: dict[_Key, list[StepKernel]], new: dict[_Key, list[StepKernel]]) -> list[_Unchanged]:
    """Kernels of one name, grid and shapes on both sides. Those that are also called as often are preferred."""
    found: dict[bool, list[_Unchanged]] = {True: [], False: []}
    for key in (key for key in old if key in new):
        (old_ns, old_calls), (new_ns, new_calls) = (
            (sum(each.gpu_ns for each in group), sum(each.calls for each in group)) for group in (old[key], new[key])
        )
        hard = bool(COMPUTE_BOUND.search(key[0]))
        ratio = math.log(new_ns / new_calls) - math.log(old_ns / old_calls)
        kernel = _Unchanged(key, ratio, (old_ns + new_ns) / 2, hard, hard or old_ns <= LATENCY_BOUND_NS * old_calls)
        found[abs(new_calls / old_calls - 1) <= SAME_CALLS].append(kernel)
    return found[True] if len(found[True]) > 1 else found[True] + found[False]


def _lead_ratio(unchanged: list[_Unchanged]) -> float:
    """The median by time, of the compute-bound kernels where there are enough."""
    hard = [each for each in unchanged if each.computes_hard]
    if sum(each.gpu_ns for each in hard) > MIN_COMPUTE_SHARE * sum(each.gpu_ns for each in unchanged):
        unchanged = hard
    ordered = sorted(unchanged, key=lambda each: each.ratio)
    passed = np.cumsum([each.gpu_ns for each in ordered])
    return ordered[np.searchsorted(passed, passed[-1] / 2)].ratio if ordered else 0.0


def _inputs_changed(old: dict[_Key, list[StepKernel]], new: dict[_Key, list[StepKernel]]) -> bool:
    names = {name for name, _, _ in old} & {name for name, _, _ in new}
    resized = names - {key[0] for key in old if key in new}
    # Kernels that are told apart by their shapes need no such caution.
    return len(resized) > RESIZED_SHARE * len(names) and not any(shapes for _, _, shapes in old)
