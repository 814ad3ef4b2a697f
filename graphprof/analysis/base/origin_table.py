"""Origins by number, so that columns can hold them, and one trace's kernels can take the origins of another's."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.nest import NONE
from graphprof.analysis.base.origins import OriginFinder
from graphprof.common.origin import Origin
from graphprof.results.origins import NO_OP, Origins
from graphprof.trace.model import Ints

# Fields that are only true together: shapes with another op's types would give a false rate.
_FACTS = (
    ("outer_op",),
    ("shapes", "dtypes", "values", "strides"),
    ("backward",),
    ("backward", "module"),
    ("backward", "stack"),
)


class OriginTable:
    def __init__(self) -> None:
        self.origins: list[Origin] = []
        self._numbers: dict[Origin, int] = {}

    def number(self, origin: Origin) -> int:
        if origin not in self._numbers:
            self._numbers[origin] = len(self.origins)
            self.origins.append(origin)
        return self._numbers[origin]

    def of_calls(self, finder: OriginFinder, calls: Ints) -> Ints:
        """The number of the origin of each of these rows of a trace's calls."""
        found = finder.of_calls(calls)
        op = np.where(found.op != NONE, found.op, finder.annotations(calls))
        return self._numbered(found, np.arange(len(calls)), op, *finder.stacks(calls))

    def of_work(self, found: Origins, rows: Ints) -> Ints:
        """The origin numbers of work that was named when its graph was captured. Each stack is one line."""
        lines, stack = np.unique(found.line[rows], return_inverse=True)
        stacks: list[tuple[str, ...]] = [() if line == NONE else (found.text[line],) for line in lines.tolist()]
        return self._numbered(found, rows, found.op[rows], stack, stacks)

    def _numbered(self, found: Origins, rows: Ints, op: Ints, stack: Ints, stacks: list[tuple[str, ...]]) -> Ints:
        shapes, modules, backward = found.shapes[rows], found.module[rows], found.backward[rows]
        _, firsts, index = np.unique(mix(op, shapes, modules, backward, stack), return_index=True, return_inverse=True)
        numbers = []
        for row in firsts.tolist():
            if (module := found.name(modules[row])) and backward[row]:
                module += " (backward)"
            name = found.text[op[row]] if op[row] != NONE else NO_OP
            origin = Origin(name, shapes=found.name(shapes[row]), module=module, stack=stacks[stack[row]])
            numbers.append(self.number(origin))
        return np.array(numbers, np.int32)[index]

    def agreed(self, first: Ints, second: Ints) -> Ints:
        """What two candidates have in common, row by row: nothing unless they agree on the op."""
        result = first.copy()
        differ = np.flatnonzero(first != second)
        pairs, inverse = np.unique(np.stack([first[differ], second[differ]], axis=1), axis=0, return_inverse=True)
        result[differ] = np.array([self._common(a, b) for a, b in pairs.tolist()], first.dtype)[inverse.ravel()]
        return result

    def common(self, candidates: Iterable[int]) -> int:
        """What is true whichever of these ran."""
        numbers = set(candidates)
        return reduce(self._common, numbers) if numbers else NONE

    def consensus(self, candidates: Ints) -> Ints:
        """What all the rows of `candidates` have in common, column by column."""
        while len(candidates) > 1:
            half = (len(candidates) + 1) // 2
            candidates = self.agreed(candidates[:half].ravel(), candidates[-half:].ravel()).reshape(half, -1)
        return candidates[0]

    def consensus_by(self, slot: Ints, candidate: Ints, slots: int) -> Ints:
        """What the candidates of each slot have in common; NONE for a slot with none."""
        keys = np.unique(slot.astype(np.int64) << 32 | (candidate + 1))
        slot, origin = keys >> 32, (keys & 0xFFFFFFFF) - 1
        while (same := slot[1:] == slot[:-1]).any():
            # Each round joins a slot's candidates in pairs.
            is_second = (np.arange(len(slot)) - np.searchsorted(slot, slot)) % 2 == 1
            firsts = np.flatnonzero(same & is_second[1:])
            origin[firsts] = self.agreed(origin[firsts], origin[firsts + 1])
            slot, origin = slot[~is_second], origin[~is_second]
        result = np.full(slots, NONE, np.int32)
        result[slot] = origin
        return result

    def _common(self, first: int, second: int) -> int:
        if NONE in (first, second) or (a := self.origins[first]).op != (b := self.origins[second]).op:
            return NONE
        shared = [fact for fact in _FACTS if all(getattr(a, name) == getattr(b, name) for name in fact)]
        return self.number(Origin(a.op, **{name: getattr(a, name) for fact in shared for name in fact}))
