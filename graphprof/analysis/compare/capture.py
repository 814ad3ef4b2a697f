"""Origins from a graph's capture, whose launch calls are the graph's nodes, in order.

The capture may be in the graphed trace itself, or in a trace of its own, as vLLM and SGLang write at start-up.
"""

from collections.abc import Iterator

import numpy as np

from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.names import occurring
from graphprof.analysis.base.nest import NONE
from graphprof.analysis.base.origin_table import OriginTable
from graphprof.analysis.compare.align import likeness, pairings
from graphprof.analysis.compare.distinct_graphs import DistinctGraphs, ranges
from graphprof.analysis.compare.match import MIN_MATCHED_SHARE
from graphprof.analysis.compare.side import Side
from graphprof.analysis.diagnose import Diagnosis
from graphprof.trace.model import CallRole, Ints

_ENDED_BEFORE = np.iinfo(np.int64).min


class Captures:
    """The graph captures of one trace. Columns are of their nodes, capture after capture."""

    def __init__(self, diagnosis: Diagnosis, table: OriginTable) -> None:
        self._trace, self._table = diagnosis.trace, table
        calls, spans = diagnosis.trace.calls, diagnosis.launches.captures()
        rows = diagnosis.activity.calls(CallRole.KERNEL_LAUNCH, CallRole.ASYNC_COPY, CallRole.MEMSET)
        # Other streams go on working during a capture, and a driver call inside a runtime call is the same node.
        rows = rows[~diagnosis.launches.has_work()[rows] & spans.holds(calls.start[rows])]
        rows = rows[np.r_[True, calls.start[rows[1:]] >= calls.end[rows[:-1]]][: len(rows)]]
        self._capture = np.searchsorted(spans.end, calls.start[rows], "right")
        self._end = spans.end
        self._origin = table.of_calls(diagnosis.origins, rows) if len(rows) else np.zeros(0, np.int32)
        self._is_kernel, self._kernel = calls.role[rows] == CallRole.KERNEL_LAUNCH, calls.kernel[rows]

    def __bool__(self) -> bool:
        return len(self._capture) > 0

    def origins(self, side: Side) -> Ints:
        """The origin of each of the side's kernels; NONE unless it is in a replay of one of these captures."""
        if not self or not len(side.replays):
            return np.full(len(side.rows), NONE, np.int32)
        return self._by_name(side) if (self._kernel != NONE).any() else self._by_count(side)

    def _by_name(self, side: Side) -> Ints:
        """ROCm's launch calls name their kernels, so a graph is paired with the captures that are most like it."""
        codes = {self._trace.names[code]: code for code in occurring(self._kernel[self._kernel != NONE]).tolist()}
        nameless, absent = len(self._trace.names), len(self._trace.names) + 1
        work, names = side.device.work, side.device.trace.names
        token = np.array([codes.get(name, absent) for name in names])[work.name[side.rows]]
        kernel = np.where(self._kernel != NONE, self._kernel, nameless)
        graphs, stream = DistinctGraphs(side, token, side.replay != NONE), work.stream[side.rows]
        sequences = dict(self._sequences(kernel.astype(np.int64)))
        origin = np.full(len(side.rows), NONE, np.int32)
        for graph in range(len(graphs)):
            members = graphs.members(graph)
            mine, lanes = token[members[0]], stream[members[0]]
            candidates = []
            for key in _most_alike(mine, lanes, sequences):
                theirs = np.frombuffer(key, np.int64)
                for places in pairings(mine, lanes, theirs, np.zeros_like(theirs)):
                    candidates.append(np.where(places >= 0, sequences[key][places], NONE))
            if candidates:
                origin[members] = self._table.consensus(np.stack(candidates))
        return origin

    def _sequences(self, kernel: Ints) -> Iterator[tuple[bytes, Ints]]:
        """Each distinct sequence of kernels, and what its captures agree on: a server has one for each batch size."""
        capture, kernel, origin = (each[self._is_kernel] for each in (self._capture, kernel, self._origin))
        _, firsts, sizes = np.unique(capture, return_index=True, return_counts=True)
        signature = np.add.reduceat(mix(kernel, ranges(np.zeros_like(sizes), sizes)), firsts)
        _, example, number = np.unique(signature, return_index=True, return_inverse=True)
        agreed = self._table.consensus_by(ranges(firsts[example[number]], sizes), origin, len(origin))
        for first, size in zip(firsts[example].tolist(), sizes[example].tolist(), strict=True):
            yield kernel[first : first + size].tobytes(), agreed[first : first + size]

    def _by_count(self, side: Side) -> Ints:
        """CUDA's launch calls name no kernel, so only an exact count ties a capture to a replay."""
        device, replays = side.device, side.replays
        origin = np.full(len(device.work), NONE, np.int32)
        replay = np.repeat(np.arange(len(replays)), np.diff(replays.bounds))
        stream = device.work.stream[replays.rows]
        left = replays.total(stream != stream[replays.bounds[:-1]][replay]) == 0  # branches do not run in call order
        end = self._end if device.trace is self._trace else np.full(len(self._end), _ENDED_BEFORE)
        # The driver may run a copy or memset node as a kernel, or as nothing that is recorded.
        every_row, every_node = np.ones(len(replay), bool), np.ones(len(self._capture), bool)
        for counted, nodes in ((every_row, every_node), (device.kernels[replays.rows], self._is_kernel)):
            sizes, counts = replays.total(counted), np.bincount(self._capture[nodes], minlength=len(end))
            for size in np.intersect1d(sizes[left], counts[counts > 0]).tolist():
                agreed = self._agreed_so_far(self._origin[nodes & (counts == size)[self._capture]].reshape(-1, size))
                earlier = np.searchsorted(end[counts == size], replays.start, "right")
                chosen = left & (sizes == size) & (earlier > 0)
                origin[replays.rows[counted & chosen[replay]]] = agreed[earlier[chosen] - 1].ravel()
                left &= ~chosen
        return origin[side.rows]

    def _agreed_so_far(self, captures: Ints) -> Ints:
        """For each row, what it and all rows above it have in common."""
        reach = 1
        while reach < len(captures):
            joined = self._table.agreed(captures[reach:].ravel(), captures[:-reach].ravel())
            captures[reach:], reach = joined.reshape(-1, captures.shape[1]), 2 * reach
        return captures


def _most_alike(graph: Ints, stream: Ints, sequences: dict[bytes, Ints]) -> list[bytes]:
    if (key := graph.astype(np.int64).tobytes()) in sequences:
        return [key]
    shares = {
        key: likeness(graph, stream, np.frombuffer(key, np.int64)) / max(len(graph), len(origins))
        for key, origins in sequences.items()
        if MIN_MATCHED_SHARE * max(len(graph), len(origins)) <= min(len(graph), len(origins))
    }
    best = max([MIN_MATCHED_SHARE, *shares.values()])
    return [key for key, share in shares.items() if share == best]
