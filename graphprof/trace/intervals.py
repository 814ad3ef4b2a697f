"""Sets of time, as sorted half-open intervals that do not overlap."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from graphprof.common.bundle import bundle
from graphprof.trace.model import Ints, Mask
from graphprof.trace.pieces import in_pieces


@bundle
class Intervals:
    start: Ints
    end: Ints

    @classmethod
    def union(cls, start: ArrayLike, end: ArrayLike, *, bridge: int = 0) -> "Intervals":
        """The time that any of these spans covers. Holes of up to `bridge` ns are filled."""
        starts, ends = np.asarray(start, np.int64), np.asarray(end, np.int64)
        if not (lasting := ends > starts).all():
            starts, ends = starts[lasting], ends[lasting]
        if not len(starts):
            return cls(starts, ends)
        if (starts[1:] < starts[:-1]).any():
            order = np.argsort(starts, kind="stable")
            starts, ends = starts[order], ends[order]
        reach = np.maximum.accumulate(ends) if (ends[1:] < ends[:-1]).any() else ends  # seldom a copy
        apart = starts[1:] - reach[:-1] > bridge
        if apart.all():
            return cls(starts, reach)
        firsts = np.flatnonzero(np.r_[True, apart, True])
        return cls(starts[firsts[:-1]], reach[firsts[1:] - 1])

    @classmethod
    def empty(cls) -> "Intervals":
        return cls.union([], [])

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Mask | Ints) -> "Intervals":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows  # numpy takes rows faster than it applies a mask
        return Intervals(self.start[rows], self.end[rows])

    def __or__(self, other: "Intervals") -> "Intervals":
        if not len(self) or not len(other):
            return self if len(self) else other
        # Coverage depends on the starts and the ends but not on which go together, so each is merged by itself.
        start, end = np.concatenate([self.start, other.start]), np.concatenate([self.end, other.end])
        return Intervals.union(np.sort(start, kind="stable"), np.sort(end, kind="stable"))

    def __and__(self, other: "Intervals") -> "Intervals":
        if len(other) < len(self):  # the work is done per interval of the left side
            return other & self
        if len(self) == 1 and self.start[0] <= other.start[0] and other.end[-1] <= self.end[0]:
            return other
        first = np.searchsorted(other.end, self.start, "right")
        counts = np.searchsorted(other.start, self.end) - first
        mine = np.repeat(np.arange(len(self)), counts)
        theirs = np.repeat(first - (np.cumsum(counts) - counts), counts)
        theirs += np.arange(len(theirs))
        start, end = other.start[theirs], other.end[theirs]
        return Intervals(np.maximum(start, self.start[mine], out=start), np.minimum(end, self.end[mine], out=end))

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not len(self) or not len(other):
            return self
        return self & other.holes(int(self.start[0]), int(self.end[-1]))

    def holes(self, start: int, end: int) -> "Intervals":
        """The rest of the time from `start` to `end`."""
        inner = Intervals(self.end[:-1], self.start[1:])
        if len(self) and (self.start[0], self.end[-1]) == (start, end) and (inner.end > inner.start).all():
            return inner  # shares its memory, which counts with millions of gaps
        starts, ends = np.r_[start, self.end], np.r_[self.start, end]
        np.maximum(starts, start, out=starts)
        np.minimum(ends, end, out=ends)
        return Intervals(starts, ends)[ends > starts]

    @property
    def lengths(self) -> Ints:
        return self.end - self.start

    @cached_property
    def total(self) -> int:
        return int(self.lengths.sum())

    def holds(self, moments: Ints) -> Mask:
        """Whether each moment lies in this time."""
        return in_pieces(lambda some: self.within(some, some + 1) > 0, moments, dtype=bool)

    def within(self, start: ArrayLike, end: ArrayLike) -> Ints:
        """How much of this time falls inside each window."""
        starts, ends = np.broadcast_arrays(np.asarray(start, np.int64), np.asarray(end, np.int64))
        if not len(self):
            return np.zeros(starts.shape, np.int64)
        return in_pieces(self._within, starts.reshape(-1), ends.reshape(-1)).reshape(starts.shape)

    def _within(self, starts: Ints, ends: Ints) -> Ints:
        near = slice(np.searchsorted(self.end, starts.min(), "right"), np.searchsorted(self.start, ends.max()))
        start, end = self.start[near], self.end[near]
        if not len(start):
            return np.zeros(len(starts), np.int64)
        covered = np.cumsum(end - start)  # up to the end of each interval
        uncovered = end - covered

        def before(time: Ints) -> Ints:
            time = np.clip(time, start[0], end[-1])
            row = passed(start[1:], time)  # the last interval to have begun
            time -= uncovered[row]
            return np.minimum(time, covered[row], out=time)

        one_start = not starts.strides[0]  # the caller gave a single start for all windows
        return np.maximum(before(ends) - before(starts[:1] if one_start else starts), 0)

    def trim(self, windows: "Intervals") -> "Intervals":
        """Each window, shrunk to the first and last of this time inside it. Windows that hold none are dropped."""
        first = np.searchsorted(self.end, windows.start, "right")
        last = np.searchsorted(self.start, windows.end) - 1
        held = first <= last
        return Intervals(
            np.maximum(windows.start[held], self.start[first[held]]),
            np.minimum(windows.end[held], self.end[last[held]]),
        )

    def pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.start.tolist(), self.end.tolist(), strict=True))


def passed(marks: Ints, moments: Ints) -> Ints:
    """How many of the ordered marks lie at or before each moment. Where it can, it searches for whichever are fewer."""
    if len(moments) <= len(marks) or (moments[1:] < moments[:-1]).any():
        return np.searchsorted(marks, moments, "right")
    counts = np.bincount(np.searchsorted(moments, marks), minlength=len(moments) + 1)
    return np.cumsum(counts, out=counts)[:-1]
