"""Finds a graph's kernels in an eager run, and pairs them in order. Kernels are tokens here: small integers."""

from dataclasses import dataclass
from typing import SupportsIndex

import numpy as np
from rapidfuzz.distance import LCSseq

from graphprof.analysis.compare.hashing import Windows, mix
from graphprof.trace.model import Ints

# Pairing costs the square of its length, so long sequences go a piece at a time.
PIECE = 4096
# Steps repeat, so the search starts in this many kernels, or graph lengths, and reads on only if that fails.
FIRST_SEARCH = 50_000
FIRST_SEARCH_GRAPHS = 8
GOOD_SHARE = 0.9
# A graph's first or last few kernels may be ones that only it has at that place.
EDGE_TOKENS = 4
MAX_CANDIDATES = 512
_SURROGATES = 0xD800, 0x800  # start and size of the code points that are not characters


@dataclass(frozen=True)
class Window:
    start: int
    stop: int
    matched: int


def pair(graph: Ints, eager: Ints) -> Ints:
    """For each of the graph's tokens, its place in `eager` along a longest common subsequence, or -1."""
    places = np.full(len(graph), -1)
    a, b = _text(graph), _text(eager)
    i = j = 0
    while i < len(a) and j < len(b):
        last = i + PIECE >= len(a)
        # Both pieces shrink in proportion, so that extra kernels on one side do not read as a shift.
        width = len(b) if last else max(round(PIECE * (len(b) - j) / (len(a) - i)), 1)
        next_i, next_j = i + (PIECE if last else PIECE // 2), j + width // 2
        reached = None
        for block in LCSseq.editops(a[i : i + PIECE], b[j : j + width]).as_matching_blocks():
            # Near a cut the pairing is forced, so only a piece's first half is kept.
            if (size := min(block.size, next_i - i - block.a)) > 0:
                places[i + block.a : i + block.a + size] = np.arange(j + block.b, j + block.b + size)
                reached = j + block.b + size
        i, j = next_i, next_j if reached is None else reached
    return places


def pair_backwards(graph: Ints, eager: Ints) -> Ints:
    """As pair(), with ties broken from the other end. Where the two differ, the order does not decide."""
    places = pair(graph[::-1], eager[::-1])[::-1]
    return np.where(places < 0, -1, len(eager) - 1 - places)


def _text(tokens: Ints) -> str:
    """rapidfuzz reads a string in place, where a list would be converted item by item."""
    points = tokens + (tokens >= _SURROGATES[0]) * _SURROGATES[1]
    return points.astype("<u4").tobytes().decode("utf-32-le")


class EagerRun:
    def __init__(self, tokens: Ints, vocabulary: int) -> None:
        self.tokens = tokens
        self._windows = Windows(tokens)
        self._by_token = np.argsort(tokens, kind="stable")
        self._bounds = np.searchsorted(tokens[self._by_token], np.arange(vocabulary + 1))

    def locate(self, graph: Ints, stream: Ints) -> Window | None:
        """The stretch that is most like the graph, whose tokens are given by start time."""
        shared = self._bounds[graph + 1] > self._bounds[graph]
        graph, stream = graph[shared], stream[shared]
        if not len(graph):
            return None
        if len(exact := self.repeats(graph)):
            return Window(int(exact[0]), int(exact[0]) + len(graph), len(graph))
        limit = max(FIRST_SEARCH, FIRST_SEARCH_GRAPHS * len(graph))
        found = _search(graph, stream, self.tokens[:limit])
        if limit < len(self.tokens) and (found is None or found.matched < GOOD_SHARE * min(len(graph), PIECE)):
            return _search(graph, stream, self.tokens)
        return found

    def repeats(self, tokens: Ints) -> Ints:
        """Everywhere that exactly this sequence starts."""
        rarest = int(np.argmin(self._bounds[tokens + 1] - self._bounds[tokens]))
        starts = self._by_token[self._bounds[tokens[rarest]] : self._bounds[tokens[rarest] + 1]] - rarest
        starts = starts[(starts >= 0) & (starts + len(tokens) <= len(self.tokens))]
        starts = starts[self.tokens[starts] == tokens[0]]
        return starts[self._windows.of(starts, len(tokens)) == self._windows.hash(tokens)]


def _search(graph: Ints, stream: Ints, eager: Ints) -> Window | None:
    places = np.flatnonzero(np.isin(eager, graph))
    if not len(places):
        return None
    run = eager[places]  # without the kernels that the graph never has
    length = min(len(graph), len(run))
    starts = np.flatnonzero(np.isin(run[: len(run) - length // 2], graph[:EDGE_TOKENS]))
    starts = starts if len(starts) else np.zeros(1, np.int64)
    stops = np.minimum(starts + length, len(run))
    # Other kernels inside a window count against it: they are what separates one step from the next.
    foreign = places[stops - 1] - places[starts] - (stops - 1 - starts)
    pairs = np.r_[0, np.cumsum(np.isin(mix(run[:-1], run[1:]), mix(graph[:-1], graph[1:])))]
    promise = pairs[stops - 1] - pairs[starts] - foreign
    content = mix(Windows(np.r_[run, np.full(length, -1)]).of(starts, length), foreign)
    distinct = np.sort(np.unique(content, return_index=True)[1])
    best = distinct[np.argsort(-promise[distinct], kind="stable")[:MAX_CANDIDATES]].tolist()
    text, head, tail = _text(run), _chains(graph[:PIECE], stream[:PIECE]), _chains(graph[-PIECE:], stream[-PIECE:])

    def likeness(chains: list[str], start: SupportsIndex, stop: SupportsIndex) -> int:
        return sum(LCSseq.similarity(chain, text[start:stop]) for chain in chains)

    start = int(
        starts[max(best, key=lambda c: 2 * likeness(head, starts[c], min(stops[c], starts[c] + PIECE)) - foreign[c])]
    )
    stop = _stop(graph, run, start)
    if len(graph) <= PIECE:
        ends = start + 1 + np.flatnonzero(np.isin(run[start : start + 2 * length], graph[-EDGE_TOKENS:]))
        ends = ends[np.argsort(np.abs(ends - stop), kind="stable")[:MAX_CANDIDATES]].tolist()
        # Each kernel gained is worth the two that only the eager run has, which it may cost to reach it.
        stop = max([*ends, stop], key=lambda end: 3 * likeness(tail, start, end) - (places[end - 1] - places[start]))
    return Window(int(places[start]), int(places[stop - 1]) + 1, likeness(head, start, min(stop, start + PIECE)))


def _stop(graph: Ints, run: Ints, start: int) -> int:
    """Where most of the graph's tokens have occurred as often as they do in it."""
    ahead = run[start : start + 2 * len(graph)]
    order = np.argsort(ahead, kind="stable")
    tokens, counts = np.unique(graph, return_counts=True)
    first, last = np.searchsorted(ahead[order], tokens), np.searchsorted(ahead[order], tokens, "right")
    enough = last - first >= counts
    complete = np.sort(order[(first + counts - 1)[enough]])
    near = complete[complete <= np.median(complete) + min(len(graph), PIECE) // 2] if len(complete) else complete
    return start + max(int(near.max(initial=0)) + 1, min(len(graph), len(ahead)) if not len(near) else 1)


def _chains(tokens: Ints, stream: Ints) -> list[str]:
    """Streams run side by side, so only the order within each one is the program's."""
    return [_text(tokens[stream == each]) for each in np.unique(stream)]
