"""The whole cycle of two runs' work: which kinds of step count on each side, and for how much."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

from graphprof.analysis.base.step_kinds import MIN_STEPS
from graphprof.analysis.diff.blend import Weighted, blend
from graphprof.results.diff import KindChange
from graphprof.results.typical_step import Oddness, StepKind, TypicalStep

# The stray steps of two runs of one program differ by more than this many standard errors in under 1 pair in 100.
BEYOND_CHANCE = 2.5
MOSTLY_NEW = 0.5  # of what stray steps add: with this share in kernels that the other run lacks, they are no stalls
UNMATCHED = "unmatched"  # the steps of a server's phase that only one run has

_Key = tuple[str | None, StepKind | None, Oddness | None]  # a phase, a kind and an oddness
Recordings = Collection[TypicalStep]  # of one GPU, one for each cycle of its profiler


class Cycle:
    """One run's mean step. A kind counts by its place in the cycle, so it does not matter where the trace ends."""

    def __init__(self, recordings: Recordings, shares: Mapping[str | None, float], odd: Collection[str] = ()) -> None:
        """`shares` weighs the phases, and `odd` names the odd steps that count."""
        in_phase = steps_by_phase(recordings)
        self.count = in_phase.total()
        members: dict[_Key, list[tuple[float, TypicalStep]]] = defaultdict(list)
        for recording in recordings:
            own, of_kind = steps_by_phase([recording]), Counter[tuple[str | None, str | None]]()
            counted = [each for each in recording.kinds if each.phase in shares and each.odd in (None, *odd)]
            for each in counted:
                of_kind[each.phase, each.kind] += each.count
            for each in counted:
                weight = shares[each.phase] * own[each.phase] / in_phase[each.phase] * each.cycle[0] / each.cycle[1]
                members[each.phase, each.kind, each.odd].append(
                    (weight * each.count / of_kind[each.phase, each.kind], each)
                )
        self.kinds = {key: _pooled(steps) for key, steps in members.items()}

    @cached_property
    def step(self) -> TypicalStep:
        return blend(list(self.kinds.values()))

    @property
    def cycles(self) -> set[tuple[str | None, tuple[int, int]]]:
        return {(phase, step.cycle) for (phase, kind, _), (_, step) in self.kinds.items() if kind == "longer"}

    @property
    def strays(self) -> list[tuple[float, TypicalStep, float]]:
        """The weight of each kind of stray step, its mean, and how much longer that is than its fellows'."""
        return [
            (weight, step, step.length_ns - self.like((phase, kind, None)).length_ns)
            for (phase, kind, odd), (weight, step) in self.kinds.items()
            if odd == "stray"
        ]

    @property
    def stray_error_ns(self) -> float:
        """The standard error of what stray steps add to the mean, if their bursts come by chance."""
        return math.hypot(
            *(weight * math.hypot(ns, step.spread_ns) / math.sqrt(step.bursts) for weight, step, ns in self.strays)
        )

    def share(self, key: _Key) -> float:
        return round(self.kinds[key][0], 4) if key in self.kinds else 0.0

    def like(self, key: _Key) -> TypicalStep:
        """The steps of this kind, or else those that stand in their place."""
        phase, kind, _ = key
        nearest = (key, (phase, kind, None), (phase, "usual", None))
        return next((self.kinds[each][1] for each in nearest if each in self.kinds), self.step)


class Pair:
    """Both runs under one mix of phases, since a server's mix comes from its load and not from its code."""

    def __init__(self, before: Recordings, after: Recordings) -> None:
        self._recordings = (before, after)
        self.phases = old, new = steps_by_phase(before), steps_by_phase(after)
        self._common = Counter({phase: old[phase] + new[phase] for phase in old if phase in new})
        odd = {each.odd for side in self._recordings for recording in side for each in recording.kinds if each.odd}
        self._counted = {"stray"} if "stray" in odd and self._strays_count() else set()
        self.cycles = self._cycles(self._counted)
        unmatched = {UNMATCHED} if self._common and old.keys() != new.keys() else set()
        self.left_out = sorted((odd | unmatched) - self._counted)

    def including(self, odd: str) -> tuple[Cycle, Cycle]:
        """The cycles with one group of the steps that were left out."""
        return self._cycles({*self._counted, odd})

    def kind_changes(self) -> tuple[KindChange, ...]:
        """Largest part of the change first. Empty where all steps are of one kind."""
        old, new = self.cycles
        keys = list({**old.kinds, **new.kinds})
        if len(keys) < 2 or not self._common:
            return ()
        rows = [
            KindChange(
                self._name(key), old.like(key).length_ns, new.like(key).length_ns, old.share(key), new.share(key)
            )
            for key in keys
        ]
        return tuple(
            sorted(rows, key=lambda row: -max(row.before_share, row.after_share) * abs(row.after_ns - row.before_ns))
        )

    def _cycles(self, odd: Collection[str]) -> tuple[Cycle, Cycle]:
        old, new = (
            Cycle(recordings, self._shares(own, UNMATCHED in odd or not self._common), odd)
            for recordings, own in zip(self._recordings, self.phases, strict=True)
        )
        return old, new

    def _shares(self, own: Counter[str | None], with_unmatched: bool) -> dict[str | None, float]:
        alone = {phase: steps / own.total() for phase, steps in own.items() if phase not in self._common}
        alone = alone if with_unmatched else {}
        rest = 1 - sum(alone.values())
        return alone | {phase: rest * steps / self._common.total() for phase, steps in self._common.items()}

    def _strays_count(self) -> bool:
        """Whether the stray steps belong to the program. A few stalls of the machine can fall into any run."""
        old, new = self._cycles({"stray"})
        # What is a cycle in a long recording is a stray step or two in a short one.
        if old.cycles != new.cycles or _do_new_work(old, new) or _do_new_work(new, old):
            return True
        added = [sum(weight * ns for weight, _, ns in cycle.strays) for cycle in (old, new)]
        pooled = math.hypot(old.stray_error_ns * old.count, new.stray_error_ns * new.count)
        return abs(added[1] - added[0]) > BEYOND_CHANCE * pooled / math.sqrt(old.count * new.count)

    def _name(self, key: _Key) -> str:
        phase, kind, odd = key
        noun = f"{phase} step" if phase else "step"
        if odd:
            return f"irregular {noun}s" if kind == "usual" else f"irregular long {noun}s"
        cycles = [
            cycle for side in self.cycles for its_phase, cycle in sorted(side.cycles, key=str) if its_phase == phase
        ]
        if kind == "usual":
            several = any(other[0] == phase and other != key for side in self.cycles for other in side.kinds)
            return f"the other {noun}s" if several else f"{noun}s"
        (times, period), before = cycles[-1], cycles[0]
        was = f" ({before[0]} in {before[1]} before)" if before != cycles[-1] else ""
        return f"{times} {noun}{'s' * (times > 1)} in every {period}{was}"


def steps_by_phase(recordings: Recordings) -> Counter[str | None]:
    steps = Counter[str | None]()
    for recording in recordings:
        for each in recording.kinds:
            steps[each.phase] += each.count
    return steps


def _pooled(steps: Weighted) -> tuple[float, TypicalStep]:
    """One kind over several cycles of the profiler. The differences between those add to its spread."""
    total = sum(weight for weight, _ in steps)
    if len(steps) == 1:
        return total, steps[0][1]
    mean = blend([(weight / total, step) for weight, step in steps])
    between = math.sqrt(sum(weight / total * (step.length_ns - mean.length_ns) ** 2 for weight, step in steps))
    return total, replace(
        mean,
        count=sum(step.count for _, step in steps),
        bursts=sum(step.bursts for _, step in steps),
        spread_ns=round(math.hypot(mean.spread_ns, between)),
    )


def _do_new_work(cycle: Cycle, other: Cycle) -> bool:
    """Whether the stray steps run kernels that the other run never does, though it is long enough to show them."""
    known = {kernel.name for kernel in other.step.kernels}
    known |= {kernel.name for _, step in cycle.kinds.values() if not step.odd for kernel in step.kernels}
    return any(
        step.count * min(other.count / cycle.count, 1) >= MIN_STEPS
        and sum(kernel.gpu_ns for kernel in step.kernels if kernel.name not in known) >= MOSTLY_NEW * ns > 0
        for _, step, ns in cycle.strays
    )
