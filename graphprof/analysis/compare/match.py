"""Carries origins from an eager run to the replays of a graphed one. Where the order does not decide, it gives none."""

from dataclasses import dataclass

import numpy as np

from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.nest import NONE
from graphprof.analysis.base.origin_table import OriginTable
from graphprof.analysis.compare.align import EagerRun, pair, pair_backwards, pairings
from graphprof.analysis.compare.distinct_graphs import DistinctGraphs, find_occurrences, ranges
from graphprof.analysis.compare.side import Side, tokens
from graphprof.trace.model import Ints, Mask

# Common kernels line up between any two programs. A graph is found only if this share of its kernels does.
MIN_MATCHED_SHARE = 0.5
# Steps repeat, so this many kernels of the eager run show every way in which a graph's stretch is used.
MAX_COMPARED = 200_000
MIN_COMPARED_PLACES = 4
# Searching the whole eager run for a graph takes some 50 ms, so only this many graphs get that.
MANY_GRAPHS = 200
# Beyond that, the two runs are paired as wholes. They ran the same steps in the same order if this share pairs up; a
# replay is then taken from that pairing if it does as well, within a stretch of this many times its length.
MIN_IN_ORDER_SHARE = 0.7
MAX_SPREAD = 2


@dataclass(frozen=True)
class MatchedGraph:
    """One graph, on both sides."""

    launches: Ints  # where each of its replays starts in the graphed side
    places: Ints  # where each run of the same kernels starts in the eager side's rows
    length: int
    uses: int  # how many replays of it make one step


def match(graphed: Side, eager: Side, wanted: Mask, table: OriginTable) -> tuple[Ints, list[MatchedGraph]]:
    """Origins for the `wanted` kernels of the graphed side, and the matched graphs that could time a step."""
    matcher = _Matcher(graphed, eager, wanted, table)
    left = np.ones(len(matcher.graphs), bool)
    # First against the eager run as it is, then without the kernels that no graph has.
    everything, in_graphs = np.ones(len(matcher.theirs), bool), np.isin(matcher.theirs, matcher.mine[wanted])
    single_stream = matcher.graphs.streams == 1
    elsewhere = np.zeros(len(left), bool)
    for kept in (everything, in_graphs):
        settled, seen = matcher.match_exactly(left & single_stream & ~elsewhere, np.flatnonzero(kept))
        left &= ~settled
        elsewhere |= seen
    if np.count_nonzero(left) > MANY_GRAPHS:
        left &= ~matcher.match_in_order(left & single_stream)
    matcher.align(np.flatnonzero(left))
    return matcher.origin, sorted(matcher.found, key=lambda each: each.launches[0])


class _Matcher:
    def __init__(self, graphed: Side, eager: Side, wanted: Mask, table: OriginTable) -> None:
        self._graphed, self._table = graphed, table
        self.mine, theirs, self._vocabulary = tokens(graphed, eager)
        self._plain = plain = np.flatnonzero(eager.replay == NONE)
        self.theirs, self._known = theirs[plain], eager.origin[plain]
        self._their_stream = eager.device.work.stream[eager.rows[plain]]
        self.graphs = DistinctGraphs(graphed, self.mine, wanted)
        self._stop = np.zeros(len(self.graphs), np.int64)  # where each graph was found to end in the eager run
        self.origin = np.full(len(self.mine), NONE, np.int32)
        self.found: list[MatchedGraph] = []

    def match_exactly(self, chosen: Mask, kept: Ints) -> tuple[Mask, Mask]:
        """Names all chosen graphs at once that these places of the eager run repeat in one unambiguous way.

        Gives the graphs that it settled, and those that it saw there at all.
        """
        graphs, count = self.graphs, len(self.graphs)
        if not chosen.any():
            return chosen, chosen
        token = self.mine[graphs.rows[ranges(graphs.firsts[graphs.example], graphs.size)]]
        slots = np.flatnonzero(np.isin(token, self.theirs))  # a slot is one kernel of one distinct graph
        size = np.bincount(np.repeat(np.arange(count), graphs.size)[slots], minlength=count)
        first_slot = np.cumsum(size) - size
        sought = np.where(chosen & (size >= MIN_MATCHED_SHARE * graphs.size), size, 0)
        found = find_occurrences(token[slots], first_slot, sought, self.theirs[kept])
        graph, start = found.sequence, found.start
        # Kernels that were left out usually run between steps, so the tightest occurrences are the true ones.
        spread = kept[start + size[graph] - 1] - kept[start]
        tightest = np.full(count, len(self.theirs))
        np.minimum.at(tightest, graph, spread)
        graph, start = (each[spread == tightest[graph]] for each in (graph, start))

        slot, candidate = slots[ranges(first_slot[graph], size[graph])], self._known[kept[ranges(start, size[graph])]]
        agreed = self._table.consensus_by(slot, candidate, len(token))
        differs = np.bincount(np.repeat(graph, size[graph]), candidate != agreed[slot], count) > 0
        overlaps = np.bincount(graph[1:], (np.diff(graph) == 0) & (np.diff(start) < size[graph[1:]]), count) > 0
        places = np.bincount(graph, minlength=count)
        # Several replays of a stretch with several uses may take them in turn, which align() works out.
        settled = (places > 0) & ~overlaps & ~(differs & (graphs.launches > 1))

        self._name(settled, agreed)
        self._stop[settled] = kept[start[(np.cumsum(places) - places)[settled]] + size[settled] - 1] + 1
        if (best := self._best_for_timing(settled, places)) is not None:
            launches = graphs.launched[graphs.replays(best)]
            self.found.append(MatchedGraph(launches, self._plain[kept[start[graph == best]]], graphs.size[best], 1))
        return settled, places > 0

    def match_in_order(self, chosen: Mask) -> Mask:
        """Names the chosen graphs by pairing the two whole runs. Gives those that it settled."""
        graphs = self.graphs
        forwards = pair(self.mine, self.theirs, evenly=False)
        paired = np.flatnonzero(forwards >= 0)
        if not len(paired) or len(paired) < MIN_IN_ORDER_SHARE * (paired[-1] + 1):
            return np.zeros(len(graphs), bool)
        backwards = np.full(len(self.mine), -1)
        backwards[: paired[-1] + 1] = pair_backwards(self.mine[: paired[-1] + 1], self.theirs[: forwards.max() + 1])
        known = np.r_[self._known, NONE]  # a kernel with no partner has place -1
        origin, place = self._table.agreed(known[forwards], known[backwards])[graphs.rows], forwards[graphs.rows]

        size = graphs.size[graphs.graph]  # of each replay
        first = np.minimum.reduceat(np.where(place >= 0, place, len(self.theirs)), graphs.firsts)
        last = np.maximum.reduceat(place, graphs.firsts)
        share = np.add.reduceat(place >= 0, graphs.firsts, dtype=np.int64) / size
        good = chosen[graphs.graph] & (share >= MIN_IN_ORDER_SHARE) & (last - first < MAX_SPREAD * size)
        slot = ranges((np.cumsum(graphs.size) - graphs.size)[graphs.graph], size)
        is_good = np.repeat(good, size)
        agreed = self._table.consensus_by(slot[is_good], origin[is_good], int(graphs.size.sum()))
        settled = np.bincount(graphs.graph, good) > 0
        self._name(settled, agreed)
        self._stop[graphs.graph[good]] = last[good] + 1
        return settled

    def _name(self, settled: Mask, by_slot: Ints) -> None:
        """Gives every replay of these graphs the origins that `by_slot` has for the graph's kernels."""
        graphs = self.graphs
        replays = np.flatnonzero(settled[graphs.graph])
        sizes, offsets = graphs.size[graphs.graph[replays]], np.cumsum(graphs.size) - graphs.size
        members = graphs.rows[ranges(graphs.firsts[replays], sizes)]
        self.origin[members] = by_slot[ranges(offsets[graphs.graph[replays]], sizes)]

    def _best_for_timing(self, settled: Mask, places: Ints) -> int | None:
        """The graph that totals.repeated_steps() would choose."""
        graphs = self.graphs
        replay = self._graphed.replay[graphs.launched]
        loops = np.bincount(graphs.graph, np.r_[self._graphed.iterations, 1][replay] > 1) > 0
        usable = np.flatnonzero(settled & (places > 1) & (graphs.launches > 1) & (replay[graphs.example] != NONE))
        ranked = usable[np.lexsort((-graphs.size[usable], places[usable], loops[usable]))]
        return int(ranked[0]) if len(ranked) else None

    def align(self, graphs: Ints) -> None:
        """Names these graphs one by one, allowing for other kernels, another order, and branches."""
        if not len(graphs):
            return
        run, table = EagerRun(self.theirs, self._vocabulary), self._table
        stream = self._graphed.device.work.stream[self._graphed.rows]
        near = 0
        for number, graph in enumerate(graphs.tolist()):
            members = self.graphs.members(graph)
            by_time, near = np.sort(members[0]), int(self._stop[graph - 1] if graph else 0) or near
            if (located := run.locate(self.mine[by_time], stream[by_time], near, far=number < MANY_GRAPHS)) is None:
                continue
            stretch, self._stop[graph] = slice(located.start, located.stop), located.stop
            options = pairings(
                self.mine[members[0]], stream[members[0]], run.tokens[stretch], self._their_stream[stretch]
            )
            if (options[0] >= 0).mean() < MIN_MATCHED_SHARE:
                continue
            places = _tiled(run.repeats(run.tokens[stretch]), located.stop - located.start)
            compared = places[: max(MAX_COMPARED // members.shape[1], MIN_COMPARED_PLACES)]
            candidates = [np.where(p >= 0, self._known[compared[:, None] + p], NONE).ravel() for p in options]
            uses = table.consensus(np.stack(candidates)).reshape(len(compared), -1)
            launches = members.min(axis=1)
            turns = _turns(uses, places, launches)
            self.origin[members] = table.consensus(uses) if turns is None else uses[turns]
            count = 1 if turns is None else int(turns.max()) + 1
            self.found.append(MatchedGraph(launches, self._plain[places], members.shape[1], count))


def _tiled(places: Ints, length: int) -> Ints:
    """A stretch of identical parts also matches shifted by a part. Where whole copies fill the run, those are meant."""
    if not (np.diff(places) < length).any():
        return places
    runs = np.split(places, np.flatnonzero(np.diff(places) >= length) + 1)
    tiles = [np.arange(run[0], run[-1] + 1, length) for run in runs]
    tiled = np.concatenate(tiles)
    fits = all(tile[-1] == run[-1] for tile, run in zip(tiles, runs, strict=True))
    return tiled if fits and np.isin(tiled, places).all() else places


def _turns(uses: Ints, places: Ints, launches: Ints) -> Ints | None:
    """Which use of the stretch each replay is, where one graph's kernels serve several layers in turn.

    The layers of a step follow each other closely and the next step comes after other work, so the distances between
    replays show where a step begins. With no such sign, both traces must hold whole steps.
    """
    kinds = mix(uses.ravel(), np.tile(np.arange(uses.shape[1]), len(uses))).reshape(uses.shape).sum(axis=1)
    again = np.flatnonzero(kinds == kinds[0])[1:].tolist()
    period = next((p for p in again if (kinds[p:] == kinds[:-p]).all()), len(uses) if len(uses) == len(places) else 1)
    if period == 1:
        return None
    theirs, mine = _phase(np.diff(places), period), _phase(np.diff(launches), period)
    if theirs is None or mine is None:
        if len(places) % period or len(launches) % period or theirs or mine:
            return None
        theirs = mine = 0
    return (np.arange(len(launches)) - mine + theirs) % period


def _phase(distances: Ints, period: int) -> int | None:
    """The place, within the period, that follows the long distances. None unless it is always the same one."""
    if not len(distances):
        return None
    phases = np.unique((np.flatnonzero(2 * distances > distances.max() + distances.min()) + 1) % period)
    return int(phases[0]) if len(phases) == 1 else None
