"""A tally of what was wrong with a file's JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Raw, json

from graphprof.common.units import count
from graphprof.trace.chrome.events import Event
from graphprof.trace.chrome.microseconds import nanoseconds
from graphprof.trace.model import Notice


@dataclass
class Damage:
    events: int = 0  # all that were read, sound or repaired
    repaired: int = 0
    local_numbers: int = 0  # events with decimal commas or grouped digits
    dropped: int = 0  # at least: a zeroed block does not show how many it held
    dropped_bytes: int = 0
    cut: bool = False
    bad_metadata: bool = False
    second_trace: bool = False
    packing_fault: str = ""
    # Profilers write each kind of event in about the order of time, so dropped events lie between their neighbours.
    around_drops: list[bytes | None] = field(default_factory=list)  # `ts` values in file order, with None for a drop

    def saw(self, events: Sequence[Event], *, then_dropped: bool) -> None:
        self.events += len(events)
        stamps = self.around_drops
        if events:
            if len(stamps) > 1 and stamps[-1] is not None and stamps[-2] is not None:
                stamps.pop()  # it was the latest, and no drop followed it
            if not stamps or stamps[-1] is None:
                stamps.append(json.encode(events[0].ts))
            stamps.append(json.encode(events[-1].ts))
        if then_dropped and stamps[-1:] != [None]:
            stamps.append(None)

    def holes(self) -> tuple[tuple[int, int], ...]:
        stamps = self.around_drops
        if None not in stamps:
            return ()
        times, known = nanoseconds([Raw(stamp or b"null") for stamp in stamps])
        drops = (at for at in range(1, len(stamps) - 1) if stamps[at] is None and known[at - 1] and known[at + 1])
        return tuple((int(times[at - 1]), int(times[at + 1])) for at in drops if times[at - 1] < times[at + 1])

    def absorb(self, later: "Damage") -> None:
        for name, ours in vars(self).items():
            theirs = getattr(later, name)
            setattr(self, name, ours or theirs if isinstance(ours, bool | str) else ours + theirs)

    def notices(self) -> list[Notice]:
        found = {}
        if self.cut:
            found["truncated"] = (
                f"The file ends early{f' ({self.packing_fault})' if self.packing_fault else ''}: kept the"
                f" {count(self.events, 'whole event')} in it. Let the profiler finish writing, or copy the file again."
            )
        elif self.packing_fault:
            found["damaged_gzip"] = (
                f"Read {count(self.events, 'event')}, but {self.packing_fault}, so some may be wrong or missing."
                " Copy the file again."
            )
        if self.repaired:
            found["repaired_events"] = (
                f"Repaired the invalid JSON of {count(self.repaired, 'event')}; a name may differ slightly."
            )
        if self.local_numbers:
            found["repaired_numbers"] = (
                f"Corrected the numbers of {count(self.local_numbers, 'event')}, which had a decimal comma"
                " or grouped digits. For other viewers, record with LC_NUMERIC=C."
            )
        if self.dropped:
            found["dropped_events"] = (
                f"Dropped {count(self.dropped, 'event')} or more, in {count(self.dropped_bytes, 'byte')} beyond repair,"
                " so some gaps may be lost GPU work. Copy the file again, or record again."
            )
        if self.second_trace:
            found["second_trace"] = "A second trace follows the first and was not read. Give each a file of its own."
        if self.bad_metadata:
            found["repaired_metadata"] = "Repaired invalid JSON in the keys outside the events."
        return [Notice(code, message) for code, message in found.items()]
