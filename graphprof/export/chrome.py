"""Writes Chrome JSON that graphprof reads back as it read the original."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO

import msgspec
import numpy as np
from msgspec import Raw

from graphprof.common.record import OVERLAY_CATEGORY
from graphprof.export.events import Batch, Track, split, title
from graphprof.export.layout import FLOW_PHASES, Layout
from graphprof.trace.chrome.events import trailing_integer
from graphprof.trace.model import Ints

# Perfetto reads a time as a double. That rounds nanoseconds since 1970 to this, and can push neighbours together.
ROUNDING_NS = 256
EXACT_NS = 1 << 53

_FIELDS = msgspec.json.Decoder(dict[str, Raw])


def write(
    file: IO[bytes],
    batches: Iterable[Batch],
    spool: IO[bytes],
    metadata: Callable[[], Mapping[str, bytes]],
    is_host: Callable[[Track], bool],
) -> None:
    """Slices that partly overlap move to a further track, but for a host thread's, whose tid the analysis needs.

    The events wait in `spool` until all their times are known, and `metadata` is called after the last.
    """
    sizes: list[tuple[int, int]] = []  # of each batch, in bytes and in events

    def spooled(batch: Batch) -> Batch:
        sizes.append((spool.write(batch.text), len(batch.events)))
        return batch

    layout = Layout(spooled(batch) for batch in batches if batch.events)
    mover = _Mover(layout, _levels(layout, is_host))
    file.write(b"{\n")
    file.writelines(b"%b: %b,\n" % (msgspec.json.encode(key), value) for key, value in metadata().items())
    file.write(b'"traceEvents": [')
    spool.seek(0)
    first = 0
    for size, events in sizes:
        file.write(b",\n" if first else b"\n")
        file.write(mover.members(spool.read(size), first, events))
        first += events
    file.write(b"\n]}\n")


def _levels(layout: Layout, is_host: Callable[[Track], bool]) -> Ints:
    movable = layout.slices & ~layout.where(lambda kind: is_host(kind.track))
    starts = layout.start[movable]
    levels = layout.levels(movable, ROUNDING_NS if ((starts > EXACT_NS) & (starts % 1000 != 0)).any() else 0)
    # The arrow from a launch call ends on whatever starts at its time and place, so it moves with its kernel.
    if len(moved := np.flatnonzero(levels)):
        arrows = np.flatnonzero(layout.of_phase(*FLOW_PHASES))
        kernels = layout.first_at(arrows, moved[::-1])
        levels[arrows] = np.where(kernels >= 0, levels[kernels], 0)
    return levels


class _Mover:
    """Rewrites the events that change track. The rest keep their text."""

    def __init__(self, layout: Layout, levels: Ints) -> None:
        self._layout, self._levels = layout, levels
        self._taken = set(layout.tracks)
        self._ours = layout.where(lambda kind: kind.category == OVERLAY_CATEGORY)
        self._tids: dict[tuple[int, int], Raw] = {}
        self._named: set[Track] = set()

    def members(self, text: bytes, first: int, events: int) -> bytes | memoryview:
        """What stands between the brackets of a batch, whose first event is row `first`."""
        moved = np.flatnonzero(self._levels[first : first + events])
        if not len(moved):
            return memoryview(text)[1:-1]
        texts: list[Raw | bytes] = [*split(text)]
        places = zip(self._layout.track[first + moved].tolist(), self._levels[first + moved].tolist(), strict=True)
        for row, place in zip(moved.tolist(), places, strict=True):
            heading = b"" if place in self._tids else b"".join(self._new_track(*place, self._ours[first + row]))
            fields = _FIELDS.decode(texts[row])
            fields["tid"] = self._tids[place]
            texts[row] = heading + msgspec.json.encode(fields)
        return b",\n".join(texts)

    def _new_track(self, track: int, level: int, is_ours: bool) -> Iterator[bytes]:
        pid, tid = original = self._layout.tracks[track]
        # Readers take a stream's number from the end of its tid, or from the start of its name.
        further = (pid, f"overlap {level} of {trailing_integer(tid)}")
        while further in self._taken:
            further = (pid, f"+{further[1]}")
        self._tids[track, level] = Raw(msgspec.json.encode(further[1]))
        if further not in self._named:
            self._named.add(further)
            name = self._layout.thread_names.get(original, f"Stream #{trailing_integer(tid)}")
            category = OVERLAY_CATEGORY if is_ours else ""  # so that the next export replaces it
            yield msgspec.json.encode(title("thread", further, f"{name} (overlap {level})", category)) + b",\n"
