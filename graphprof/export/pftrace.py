"""Writes Perfetto's own format."""

import mmap
from array import array
from collections.abc import Iterable
from typing import IO, Any

import msgspec
import numpy as np

from graphprof.common.record import OVERLAY_CATEGORY
from graphprof.export import packets, wire
from graphprof.export.events import NO_TIME, Batch, Kind
from graphprof.export.layout import FLOW_PHASES, Layout
from graphprof.trace.columns import Interner
from graphprof.trace.model import Ints

_PACKETS_AT_ONCE = 8192  # their bytes stay in the CPU's cache
_PAIRED = -1  # the level of B and E events, which pair among themselves and need not nest with the rest


class _Content(msgspec.Struct, gc=False):
    name: Any = ""
    id: Any = None
    args: Any = None


# With this hook, a number too large for a float is infinite, and no reason to stop.
_CONTENTS = msgspec.json.Decoder(list[_Content], float_hook=float)


def write(file: IO[bytes], batches: Iterable[Batch], spool: IO[bytes]) -> None:
    """Packets are in time order, because Perfetto pairs each end with the latest begin on its track."""
    contents = _Contents(spool)
    layout = Layout(map(contents.add, batches))
    timed = (layout.start != NO_TIME) & ~layout.of_phase("M", *FLOW_PHASES) & (layout.slices | ~layout.of_phase("X"))
    zero = layout.start[timed].min(initial=0)  # the format has no negative times
    begins = np.flatnonzero(timed & ~layout.of_phase("C"))
    # At one time: ends first, then begins from the longest down.
    begins = begins[np.lexsort((-np.maximum(layout.end[begins], layout.start[begins]), layout.start[begins]))]
    lasts = layout.end > layout.start
    ends = np.flatnonzero(lasts)
    ends = ends[np.argsort(layout.end[ends], kind="stable")]
    places = np.searchsorted(layout.start[begins], layout.end[ends])
    rows, is_end = np.insert(begins, places, ends), np.insert(np.zeros(len(begins), bool), places, True)
    del ends, places

    tracks = _Tracks(layout)
    uuids = tracks.of_slices(begins)
    counters = np.array([tracks.of_counter(*counter) for counter in contents.counters], np.int64)
    file.write(tracks.packets())

    types = np.full(len(timed), packets.INSTANT, np.int8)
    types[lasts | layout.of_phase("B")], types[layout.of_phase("E")] = packets.BEGIN, packets.END
    arrows = _Arrows(layout, begins, np.asarray(contents.flow_keys))
    for first in range(0, len(rows), _PACKETS_AT_ONCE):
        row, ending = rows[first : first + _PACKETS_AT_ONCE], is_end[first : first + _PACKETS_AT_ONCE]
        bodies = wire.placed(len(row), [(~ending, contents.bodies(row[~ending]) + arrows.of(row[~ending]))])
        times = np.where(ending, layout.end[row], layout.start[row]) - zero
        file.write(packets.events(times, np.where(ending, packets.END, types[row]), uuids[row], bodies))

    # Perfetto sorts what it reads, and a counter pairs with nothing, so the samples can follow the slices.
    rows, counter = np.asarray(contents.samples).reshape(-1, 2).T
    order = np.flatnonzero(timed[rows])
    order = order[np.argsort(layout.start[rows[order]], kind="stable")]
    for first in range(0, len(order), _PACKETS_AT_ONCE):
        some = order[first : first + _PACKETS_AT_ONCE]
        values = packets.counter_values(np.asarray(contents.values)[some])
        file.write(packets.events(layout.start[rows[some]] - zero, [packets.COUNTER], counters[counter[some]], values))


class _Contents:
    """What the events say. Names and args wait in a file, already encoded, until the order is known."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._offsets = array("q", [spool.write(b"\0")])  # an empty file cannot be mapped
        self.flow_keys = array("q")  # for each event of an arrow, a hash of what tells that arrow from others
        self.counters: Interner[tuple[Any, str]] = Interner()  # by pid and name
        self.samples, self.values = array("q"), array("d")  # each sample's row and counter, and its value

    def add(self, batch: Batch) -> Batch:
        contents = wire.column(_CONTENTS.decode(batch.text))
        categories = wire.column(kind.category for kind in batch.kinds)[batch.kind]
        is_flow = np.array([kind.phase in FLOW_PHASES for kind in batch.kinds], bool)[batch.kind]
        is_counter = np.array([kind.phase == "C" for kind in batch.kinds], bool)[batch.kind]
        ids = [str(content.id) for content in contents[is_flow]]
        self.flow_keys.extend(map(hash, zip(categories[is_flow], ids, strict=True)))
        for row in np.flatnonzero(is_counter).tolist():
            self._add_samples(len(self._offsets) - 1 + row, batch.events[row].pid, contents[row])
        drawn = ~(is_flow | is_counter)
        names = [str(content.name) for content in contents[drawn]]
        args = [content.args if isinstance(content.args, dict) else {} for content in contents[drawn]]
        bodies = wire.placed(len(contents), [(drawn, packets.bodies(names, categories[drawn].tolist(), args))])
        self._offsets.frombytes((self._offsets[-1] + np.cumsum(bodies.sizes)).tobytes())
        self._spool.write(bodies.joined())
        return batch

    def bodies(self, rows: Ints) -> wire.Fields:
        offsets = np.asarray(self._offsets)
        self._spool.flush()
        # Mapped anew each time, or the whole file would come to count as this process's memory.
        with mmap.mmap(self._spool.fileno(), 0, access=mmap.ACCESS_READ) as held:
            return wire.cut(held, offsets[rows], offsets[rows + 1])

    def _add_samples(self, row: int, pid: Any, content: _Content) -> None:
        for key, value in content.args.items() if isinstance(content.args, dict) else ():
            if isinstance(value, float) or (isinstance(value, int) and value in packets.INT64):
                name = str(content.name) if key == "value" else f"{content.name} {key}"
                self.samples.extend((row, self.counters[pid, name]))
                self.values.append(value)


class _Tracks:
    """Numbers Perfetto's tracks: one for each process, and under it those of its threads and counters."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._pids = {str(pid): pid for pid, _ in reversed(layout.tracks)}  # as the layout spells each
        self._processes: dict[Any, int] = {}
        self._tracks: list[tuple[str, int, bool]] = []  # name, parent, and whether it is a counter

    def of_slices(self, rows: Ints) -> Ints:
        """The uuid for each row of the layout, of which only these count.

        A thread has a track for each level. Perfetto draws siblings of one name as one row, as tall as they need.
        """
        layout = self._layout
        levels = np.where(layout.of_phase("B", "E"), _PAIRED, layout.levels(layout.slices))
        lanes = levels[rows].astype(np.int64) * len(layout.tracks) + layout.track[rows]
        distinct, first = np.unique(lanes, return_index=True)
        numbers = np.zeros(len(distinct), np.int32)
        for lane in np.argsort(first):
            pid, tid = track = layout.tracks[layout.track[rows[first[lane]]]]
            numbers[lane] = self._child(pid, layout.thread_names.get(track) or str(tid), False)
        uuids = np.zeros(len(levels), np.int32)
        uuids[rows] = numbers[np.searchsorted(distinct, lanes)]
        return uuids

    def of_counter(self, pid: Any, name: str) -> int:
        return self._child(self._pids[str(pid)], name, True)

    def packets(self) -> bytes:
        return packets.tracks(self._tracks)

    def _child(self, pid: Any, name: str, is_counter: bool) -> int:
        if pid not in self._processes:
            self._tracks.append((self._layout.process_names.get(pid) or str(pid or "Marks"), 0, False))
            self._processes[pid] = len(self._tracks)
        self._tracks.append((name, self._processes[pid], is_counter))
        return len(self._tracks)


class _Arrows:
    """Each end of an arrow goes to the first slice that begins at its time and place."""

    def __init__(self, layout: Layout, begins: Ints, keys: Ints) -> None:
        _, first, arrow, ends = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        ids = np.argsort(np.argsort(first))[arrow] + 1  # by first appearance, since a hash differs from run to run
        slices = begins[layout.where(_takes_arrows)[begins]]
        rows = layout.first_at(np.flatnonzero(layout.of_phase(*FLOW_PHASES)), slices)
        kept = np.flatnonzero((rows >= 0) & (ends[arrow] > 1))
        kept = kept[np.lexsort((ids[kept], rows[kept]))]
        self._rows, self._ids = rows[kept], ids[kept]

    def of(self, rows: Ints) -> wire.Fields:
        first, last = np.searchsorted(self._rows, rows), np.searchsorted(self._rows, rows, side="right")
        counts = last - first
        owners = np.repeat(np.arange(len(rows)), counts)
        ids = self._ids[np.arange(len(owners)) + (last - np.cumsum(counts))[owners]]
        return wire.placed(len(rows), [(counts > 0, packets.flows(ids).grouped(counts[counts > 0]))])


def _takes_arrows(kind: Kind) -> bool:
    return not kind.category.startswith(OVERLAY_CATEGORY) and kind.category != "gpu_user_annotation"
