"""A trace's distinct graphs, and those of them that an eager run repeats kernel for kernel.

Dynamic shapes give a trace thousands of distinct graphs, so all of this works on whole columns.
"""

from dataclasses import dataclass

import numpy as np

from graphprof.analysis.base.hashing import SliceHashes, mix
from graphprof.analysis.compare.side import Side
from graphprof.trace.model import Ints, Mask

# Occurrences are listed for the rarer graphs first, until they hold this many times the eager run's kernels.
MAX_LISTED_RUNS = 8
MIN_LISTED_KERNELS = 1_000_000


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """range(start, start + size) for each pair, joined."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


class DistinctGraphs:
    """Replays with the same kernels, numbered in the order of their first launch.

    A run of wanted kernels between two replays, which lack an op for some other reason, counts as a replay too.
    """

    def __init__(self, side: Side, token: Ints, wanted: Mask) -> None:
        rows = np.flatnonzero(wanted)
        is_first = np.r_[True, (np.diff(rows) > 1) | (np.diff(side.replay[rows]) != 0)][: len(rows)]
        replay, stream = np.cumsum(is_first) - 1, side.device.work.stream[side.rows[rows]]
        self.firsts = np.flatnonzero(is_first)  # for each replay, where it begins in `rows`
        self.launched = rows[self.firsts]  # and in the side
        order = np.lexsort((stream, replay))
        self.rows, stream = rows[order], stream[order]  # places in the side: replay by replay, then stream by stream
        new_stream = is_first | (np.diff(stream, prepend=stream[:1]) != 0)
        signature = np.add.reduceat(
            mix(token[self.rows], np.arange(len(rows)) - self.firsts[replay], new_stream), self.firsts
        )
        _, example, number = np.unique(signature, return_index=True, return_inverse=True)
        self.graph: Ints = np.argsort(np.argsort(example))[number]  # for each replay
        # The rest is for each graph.
        self.example = np.sort(example)
        self.size = np.diff(np.r_[self.firsts, len(rows)])[self.example]
        self.streams = np.bincount(replay, new_stream, len(self.firsts))[self.example]
        self.launches = np.bincount(self.graph)
        self._by_graph, self._bounds = np.argsort(self.graph, kind="stable"), np.r_[0, np.cumsum(self.launches)]

    def __len__(self) -> int:
        return len(self.example)

    def replays(self, graph: int) -> Ints:
        return self._by_graph[self._bounds[graph] : self._bounds[graph + 1]]

    def members(self, graph: int) -> Ints:
        """A row for each replay of the graph, of its kernels' places in the side."""
        return self.rows[self.firsts[self.replays(graph), None] + np.arange(self.size[graph])]


@dataclass(frozen=True)
class Occurrences:
    """Where sequences of kernels occur, sorted by sequence, then by start."""

    sequence: Ints
    start: Ints  # in the run


def find_occurrences(tokens: Ints, starts: Ints, sizes: Ints, run: Ints) -> Occurrences:
    """Everywhere that each of the sequences `tokens[start : start + size]` occurs in the run.

    A sequence is listed in full or not at all: very common ones are left out, to bound the memory.
    """
    hashes = SliceHashes(np.r_[run, tokens])
    starts, budget = starts + len(run), max(MAX_LISTED_RUNS * len(run), MIN_LISTED_KERNELS)
    # Sequences of like length share one index of the run, by a piece of the largest power of two that they hold.
    power = np.where((sizes > 0) & (sizes <= len(run)), np.frexp(sizes)[1] - 1, -1)
    found = [np.zeros((2, 0), np.int64)]
    for exponent in np.unique(power[power >= 0]).tolist():
        piece, chosen = 1 << exponent, np.flatnonzero(power == exponent)
        pieces = hashes.of(np.arange(len(run) - piece + 1), piece)
        offsets = np.stack([np.zeros(len(chosen), np.int64), sizes[chosen] - piece])  # of the first and the last piece
        wanted = hashes.of(starts[chosen] + offsets, piece)
        places = np.flatnonzero(np.isin(pieces, wanted))
        places = places[np.argsort(pieces[places], kind="stable")]
        first, stop = (np.searchsorted(pieces[places], wanted, side) for side in ("left", "right"))
        rarer = np.argmin(stop - first, axis=0), np.arange(len(chosen))
        first, count, offset = first[rarer], (stop - first)[rarer], offsets[rarer]
        by_cost = np.argsort(count * sizes[chosen], kind="stable")
        count[by_cost[np.cumsum((count * sizes[chosen])[by_cost]) > budget]] = 0
        sequence, start = np.repeat(chosen, count), places[ranges(first, count)] - np.repeat(offset, count)
        inside = (start >= 0) & (start + sizes[sequence] <= len(run))
        sequence, start = sequence[inside], start[inside]
        whole = hashes.of(start, sizes[sequence]) == hashes.of(starts[sequence], sizes[sequence])
        found.append(np.stack([sequence[whole], start[whole]]))
    sequence, start = np.hstack(found)
    order = np.argsort(sequence, kind="stable")
    return Occurrences(sequence[order], start[order])
