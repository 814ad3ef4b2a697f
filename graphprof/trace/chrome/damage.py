"""A tally of what was wrong with a file's JSON."""

from dataclasses import dataclass, fields

from graphprof._units import count
from graphprof.trace.model import Notice


@dataclass
class Damage:
    events: int = 0  # all that were read, sound or repaired
    repaired: int = 0
    dropped: int = 0
    cut: bool = False
    bad_metadata: bool = False
    second_trace: bool = False
    gzip_fault: str = ""

    def absorb(self, later: "Damage") -> None:
        for field in fields(self):
            ours, theirs = getattr(self, field.name), getattr(later, field.name)
            setattr(self, field.name, ours + theirs if field.type is int else ours or theirs)

    def notices(self) -> list[Notice]:
        found = {}
        if self.cut:
            found["truncated"] = (
                f"The file ends early{f' ({self.gzip_fault})' if self.gzip_fault else ''}: kept the"
                f" {count(self.events, 'whole event')} in it. Let the profiler finish writing, or copy the file again."
            )
        elif self.gzip_fault:
            found["damaged_gzip"] = (
                f"Read {count(self.events, 'event')}, but {self.gzip_fault}, so some may be wrong or missing."
                " Copy the file again."
            )
        if self.repaired:
            found["repaired_events"] = (
                f"Repaired the invalid JSON of {count(self.repaired, 'event')}; a name may differ slightly."
            )
        if self.dropped:
            found["dropped_events"] = (
                f"Dropped {count(self.dropped, 'event')} beyond repair, so some gaps may be lost GPU work."
                " Copy the file again, or record again."
            )
        if self.second_trace:
            found["second_trace"] = "A second trace follows the first and was not read. Give each a file of its own."
        if self.bad_metadata:
            found["repaired_metadata"] = "Repaired invalid JSON in the keys outside the events."
        return [Notice(code, message) for code, message in found.items()]
