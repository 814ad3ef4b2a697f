"""Searches the sets of remedies. They do not add up: one may gain nothing until another has moved the bottleneck."""

from collections.abc import Iterable

import numpy as np

from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.model.step import Step
from graphprof.analysis.remedies.base import Remedy
from graphprof.analysis.remedies.registry import REMEDIES

# Remedies are left out while the rest come this close to all of them together, since each is work and a risk. A limit
# for each step would lose the small gains that add up.
PLAN_SLACK = 0.05
# A remedy that changes results goes first only if it gains this many times more than one that does not.
SAFE_FIRST = 1.05

_ONLY_A_SAMPLE = "the file holds only a sample of the step's work"


class Planner:
    """Plays the step under any set of remedies, each set once."""

    def __init__(self, step: Step) -> None:
        self.step = step
        remedies = [kind(step) for kind in REMEDIES]
        is_sample = any(notice.code == "thinned" for notice in step.device.trace.warnings)
        reasons = {remedy.name: _ONLY_A_SAMPLE if is_sample else remedy.why_not() for remedy in remedies}
        self.why_not = {name: why for name, why in reasons.items() if why}
        self.remedies: dict[str, Remedy] = {each.name: each for each in remedies if each.name not in self.why_not}
        self._graphs: dict[tuple[str, ...], StepGraph] = {(): step.graph}
        self._times: dict[tuple[str, ...], int] = {(): step.ns}

    def time(self, names: Iterable[str]) -> int:
        if (key := self._in_order(names)) not in self._times:
            self._times[key] = self.step.time(self._graph(key))
        return self._times[key]

    def time_range(self, names: Iterable[str]) -> tuple[int, int]:
        return self.step.time_range(self._graph(self._in_order(names)))

    def new_pace_setter(self, name: str) -> str | None:
        """What this remedy's gain stops at, if that is no kernel and did not set the pace before."""
        after = self.step.pace_setter(self._graph((name,)))
        return after if after and after != self.step.pace_setter(self.step.graph) else None

    def plan(self, first: str | None = None) -> list[str]:
        """The smallest set that gains nearly all there is, with the remedy that gains most at each point next."""
        chosen = [name for name in self.remedies if self._changes_something(name)]
        # Dropping from the whole set finds the remedies that gain only together, which adding one at a time would miss.
        best = self.time(chosen)
        for name in sorted(
            chosen, key=lambda name: (name == first, not self.remedies[name].changes_results, -self.time([name]))
        ):
            rest = [each for each in chosen if each != name]
            if self.time(rest) <= (1 + PLAN_SLACK) * best:
                chosen, best = rest, min(best, self.time(rest))
        ordered = [first] if first in chosen else []
        while left := [name for name in chosen if name not in ordered]:
            ordered.append(
                min(
                    left,
                    key=lambda name: self.time([*ordered, name]) * SAFE_FIRST ** self.remedies[name].changes_results,
                )
            )
        return ordered

    def _changes_something(self, name: str) -> bool:
        graph, before = self._graph((name,)), self.step.graph
        columns = "length", "dispatch", "other", "lane", "launches", "gap", "floor"
        return not all(np.array_equal(getattr(graph, each), getattr(before, each)) for each in columns)

    def _in_order(self, names: Iterable[str]) -> tuple[str, ...]:
        wanted = set(names)
        return tuple(name for name in self.remedies if name in wanted)

    def _graph(self, key: tuple[str, ...]) -> StepGraph:
        if key not in self._graphs:
            before = self._graph(key[:-1])
            self._graphs[key] = self.step.confined(before, self.remedies[key[-1]].rewrite(before))
        return self._graphs[key]
