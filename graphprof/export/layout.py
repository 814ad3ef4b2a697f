"""Where and when every event of an export lies, which a writer must know before it writes the first."""

from array import array
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import numpy as np

from graphprof.export.events import NO_TIME, Batch, Kind, Track
from graphprof.trace.columns import Interner
from graphprof.trace.model import Ints, Mask

FLOW_PHASES = ("s", "t", "f")


class _Title(msgspec.Struct):
    name: Any = None
    args: Any = None


# With this hook, a number too large for a float is infinite, and no reason to stop.
_TITLE = msgspec.json.Decoder(_Title, float_hook=float)


class Layout:
    """Columns with a row for each event, in the order given."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self.process_names: dict[Any, str] = {}
        self.thread_names: dict[Track, str] = {}
        self._tracks: dict[str, Track] = {}
        self._kinds: Interner[Kind] = Interner()
        kind, start, end = array("i"), array("q"), array("q")
        for batch in batches:
            kinds = [each._replace(track=self._spelling(each.track)) for each in batch.kinds]
            numbers = np.array([self._kinds[each] for each in kinds], np.intc)[batch.kind]
            for column, values in zip((kind, start, end), (numbers, *batch.times()), strict=True):
                column.frombytes(values.tobytes())
            if titles := [number for number, each in enumerate(kinds) if each.phase == "M"]:
                texts = batch.texts()
                for row in np.flatnonzero(np.isin(batch.kind, titles)):
                    self._note_name(_TITLE.decode(texts[row]), kinds[batch.kind[row]].track)
        self._kind, self.start, self.end = np.asarray(kind), np.asarray(start), np.asarray(end)
        self.slices = self.end != NO_TIME
        tracks: Interner[Track] = Interner()
        self.track = np.array([tracks[each.track] for each in self._kinds], np.int32)[self._kind]
        self.tracks = list(tracks)

    def where(self, test: Callable[[Kind], bool]) -> Mask:
        return np.array([test(kind) for kind in self._kinds], bool)[self._kind]

    def of_phase(self, *phases: str) -> Mask:
        return self.where(lambda kind: kind.phase in phases)

    def first_at(self, rows: Ints, among: Ints) -> Ints:
        """For each row, the first of `among` that starts on its track at its time, or -1."""
        both = np.r_[among, rows]
        order = np.lexsort((self.start[both], self.track[both]))
        start, track = self.start[both[order]], self.track[both[order]]
        is_new = np.r_[True, (start[1:] != start[:-1]) | (track[1:] != track[:-1])][: len(both)]
        first = np.empty_like(order)
        first[order] = order[is_new][np.cumsum(is_new) - 1]
        first = first[len(among) :]
        return np.where(first < len(among), both[first], -1)

    def levels(self, rows: Mask, slack: int = 0) -> Ints:
        """For these slices, which copy of its track each must go to so that all of them nest; 0 for the rest.

        Perfetto drops a slice that partly overlaps another on its track. Ends within `slack` ns count as overlapping.
        """
        levels = np.zeros(len(self.start), np.int32)
        chosen = np.flatnonzero(rows)
        chosen = chosen[np.lexsort((-self.end[chosen], self.start[chosen], self.track[chosen]))]
        for track in np.split(chosen, np.flatnonzero(np.diff(self.track[chosen])) + 1):
            # Most kernels touch no other, and need no look.
            touches = self.start[track[1:]] < np.maximum.accumulate(self.end[track[:-1]]) + slack
            if touches.any():
                crowded = track[np.r_[touches, False] | np.r_[False, touches]]
                levels[crowded] = _nested(self.start[crowded].data, self.end[crowded].data, slack)
        return levels

    def _spelling(self, track: Track) -> Track:
        """The track as it was first written: old traces write one tid as both 7 and "7"."""
        return self._tracks.setdefault("{}/{}".format(*track), track)

    def _note_name(self, title: _Title, track: Track) -> None:
        if not isinstance(args := title.args, dict):
            return
        pid = track[0]
        if title.name == "thread_name":
            self.thread_names[track] = str(args.get("name", "")).strip()
        elif title.name == "process_name":
            self.process_names.setdefault(pid, str(args.get("name", "")))
        elif title.name == "process_labels":
            label, name = str(args.get("labels")), self.process_names.get(pid, "")
            if label not in name:
                self.process_names[pid] = f"{label} {name}".strip()


def _nested(starts: Iterable[int], ends: Iterable[int], slack: int) -> list[int]:
    stacks: list[list[tuple[int, int]]] = []  # for each level, the slices that are open
    levels = []
    for span in zip(starts, ends, strict=True):
        start, end = span
        level = 0
        for stack in stacks:
            while stack and stack[-1][1] + slack <= start:
                stack.pop()
            if not stack or end + slack <= stack[-1][1] or stack[-1] == span:
                stack.append(span)
                break
            level += 1
        else:
            stacks.append([span])
        levels.append(level)
    return levels
