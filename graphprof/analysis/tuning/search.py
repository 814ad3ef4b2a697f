"""Searches the sets of remedies by measuring them. They do not add up, and one that loses alone may win in a set."""

from collections.abc import Callable, Collection, Mapping, Sequence

from graphprof.analysis.remedies.registry import REMEDIES

Names = frozenset[str]

# Two timings of one step differ by a per cent or two. A remedy that adds less than this is not worth its risk.
MIN_GAIN = 0.03
CHANGES_RESULTS = frozenset(remedy.name for remedy in REMEDIES if remedy.changes_results)
# The compiler does not do these remedies' work, so one that has earned its place is not tried again without.
_PRECISION = frozenset({"tf32", "bf16"})


class Search:
    def __init__(self, before_ns: int, measure: Callable[[Names], int | None], needs: Mapping[str, str]) -> None:
        """`measure` gives None for a set that is wrong, fails, or is not tried. `needs` has each one's condition."""
        self._measure, self._needs = measure, needs
        self._times: dict[Names, int | None] = {frozenset(): before_ns}

    @property
    def best(self) -> Names:
        """The smallest and safest of the sets that come close to the fastest."""
        times = {names: ns for names, ns in self._times.items() if ns is not None}
        close = [names for names, ns in times.items() if ns * (1 - MIN_GAIN) <= min(times.values())]
        return min(close, key=lambda names: (len(names), len(names & CHANGES_RESULTS), times[names]))

    def run(self, candidates: Sequence[str], planned: Collection[str]) -> Names:
        """The likeliest sets come first, in case time runs out, and compiling comes last, since it takes the most."""
        quick = [name for name in candidates if name != "compile"]
        self._time({name for name in quick if name in planned})
        sound = {name for name in quick if self._time({name})}
        self._shrink(sound)
        self._grow(sound)
        self._shrink(self.best)
        if "compile" in candidates:
            earned = self.best
            likely = {name for name in sound if name in planned and not (name in _PRECISION and earned & _PRECISION)}
            # Lazily, since each of these is a compile of its own.
            if any(map(self._time, ({"compile", *earned, *likely}, {"compile", *earned}, {"compile"}))):
                # Compiled code may be free of what made a capture fail.
                self._grow({"cuda_graph", "fused_optimizer"}.intersection(candidates), self._fastest_with("compile"))
                self._shrink(self._fastest_with("compile"), keep=earned & _PRECISION | {"compile"})
                self._time(self.best - {"compile"})
        return self.best

    def confirmed(self, before_ns: int, time_again: Callable[[Names], int | None]) -> Names:
        """The fastest of many timings is partly luck, so a set wins only on its second timing."""
        self._times[frozenset()], timed_again = before_ns, {frozenset[str]()}
        while (best := self.best) not in timed_again:
            timed_again.add(best)
            self._times[best] = time_again(best)
        return best

    def _time(self, names: Collection[str]) -> int | None:
        key = frozenset(names) | {self._needs[name] for name in names if name in self._needs}
        if key not in self._times:
            self._times[key] = self._measure(key)
        return self._times[key]

    def _fastest_with(self, name: str) -> Names:
        return min(
            (names for names, ns in self._times.items() if ns and name in names), key=lambda n: self._time(n) or 0
        )

    def _grow(self, names: Collection[str], start: Names | None = None) -> None:
        for name in sorted(names):
            self._time((start or self.best) | {name})

    def _shrink(self, names: Collection[str], keep: Collection[str] = ()) -> None:
        """Drop each remedy that adds nothing, the riskiest first."""
        chosen, least = frozenset(names), self._time(names)
        for name in sorted(chosen.difference(keep), key=lambda name: (name not in CHANGES_RESULTS, name)):
            ns = self._time(chosen - {name})
            if ns and (least is None or ns * (1 - MIN_GAIN) <= least):
                chosen, least = chosen - {name}, min(ns, least or ns)
