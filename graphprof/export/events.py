"""Chrome events on their way to a file, thousands at a time."""

from collections.abc import Iterable, Iterator
from itertools import compress, islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from graphprof.trace.chrome.events import Event, Label, integers
from graphprof.trace.chrome.microseconds import nanoseconds
from graphprof.trace.columns import Interner
from graphprof.trace.model import Ints

Track = tuple[Label, Label]  # pid, tid

NO_TIME = np.iinfo(np.int64).min

_BATCH = 4096  # enough events to hide the cost of a numpy call, and few enough to stay in the CPU's cache
_ABSENT = Event()
_EVENTS = msgspec.json.Decoder(list[Event])
_TEXTS = msgspec.json.Decoder(list[Raw])


class Kind(NamedTuple):
    """What many events have in common, so that a question about it is asked once for all of them."""

    phase: Label
    category: str
    track: Track


class Batch:
    """Events as one JSON array and as columns. `floor` cuts digits past the nanosecond off, as JAX's reader does."""

    def __init__(self, text: bytes, events: list[Event], floor: bool = False) -> None:
        self.text, self.events, self._floor = text, events, floor
        kinds: Interner[tuple[Label, ...]] = Interner()
        self.kind = integers([kinds[event.ph, event.cat, event.pid, event.tid] for event in events])
        self.kinds = [Kind(phase, str(category or ""), (pid, tid)) for phase, category, pid, tid in kinds]

    def times(self) -> tuple[Ints, Ints]:
        """Starts and ends. NO_TIME is for a start that is unusable, and for the end of all but a slice."""
        start = self._nanoseconds([event.ts for event in self.events], _ABSENT.ts)
        length = self._nanoseconds([event.dur for event in self.events], _ABSENT.dur)
        lasts = np.array([kind.phase in ("X", None) for kind in self.kinds], bool)[self.kind]
        lasts &= (start != NO_TIME) & (length >= 0) & ((start != 0) | (length != 0))
        return start, np.where(lasts, start + length, NO_TIME)

    def texts(self) -> list[Raw]:
        return split(self.text)

    def replaced_by(self, texts: Iterable[Raw | bytes]) -> "Batch":
        text = b"[%b]" % b",\n".join(texts)
        return Batch(text, _EVENTS.decode(text), self._floor)

    def only(self, kept: list[bool]) -> "Batch":
        """The events of the kinds that are marked, without the `{}` with which some profilers end their list."""
        if all(kept) and Kind(None, "", (None, None)) not in self.kinds:
            return self
        texts = compress(self.texts(), np.array(kept)[self.kind].tolist())
        return self.replaced_by(text for text in texts if bytes(text)[1:-1].strip())

    def _nanoseconds(self, numbers: list[Raw], absent: Raw) -> Ints:
        """Missing ones are set aside first: a single null would send the whole batch down the slow path."""
        present = [number is not absent for number in numbers]
        values, known = nanoseconds(list(compress(numbers, present)), floor=self._floor)
        times = np.full(len(numbers), NO_TIME)
        times[np.frombuffer(bytes(present), bool)] = np.where(known, values, NO_TIME)
        return times


def split(text: bytes) -> list[Raw]:
    """The members of a JSON array, as they were written."""
    return _TEXTS.decode(text)


class _Made(Event, omit_defaults=True, gc=False):
    pass


def made(
    phase: str, category: str, name: str, track: Track, start: int | None, end: int | None, args: dict[str, Any]
) -> Event:
    event = _Made(phase, category or None, name, *track, args=Raw(msgspec.json.encode(args)))
    if start is not None:
        event.ts = _microseconds(start)
        if end is not None:
            event.dur = _microseconds(end - start)
    return event


def title(what: str, track: Track, name: str, category: str = "") -> Event:
    """Names a `process` or a `thread`."""
    return made("M", category, f"{what}_name", track, None, None, {"name": name})


def batched(events: Iterable[Event]) -> Iterator[Batch]:
    remaining = iter(events)
    while some := list(islice(remaining, _BATCH)):
        yield Batch(b"[%b]" % b",\n".join(map(msgspec.json.encode, some)), some)


def _microseconds(ns: int) -> Raw:
    return Raw(b"%d.%03d" % divmod(ns, 1000) if ns >= 0 else b"-%d.%03d" % divmod(-ns, 1000))
