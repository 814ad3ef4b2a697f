"""Lines up each collective across ranks. All leave it together, so the GPU that spent least time in it came last."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphprof.analysis.base.nest import NONE
from graphprof.analysis.busy.arrivals import LOOK_BACK_NS
from graphprof.analysis.ranks.pairing import Ends, pair
from graphprof.results.collectives import Arrivals, CollectiveKind, CollectiveTotal, LateArrival, Matched
from graphprof.trace.model import Ints

TOP_LATE = 10


@dataclass
class Member:
    """One GPU in one profiler cycle, and its sums so far."""

    label: str
    base_time_ns: int
    arrivals: Arrivals
    matched: int = 0
    waited_ns: int = 0
    behind_ns: int = 0
    latest: list[LateArrival] = field(default_factory=list)
    totals: list[CollectiveTotal] = field(default_factory=list)

    def result(self) -> Matched:
        recorded, span = len(self.arrivals.start), self.arrivals.span_ns
        return Matched(
            recorded, self.matched, span, self.waited_ns, self.behind_ns, worst(self.latest), added(self.totals)
        )


def match(members: Sequence[Member]) -> None:
    """Fills in the members' sums. Each process group is matched among the GPUs that have it."""
    groups: dict[str | None, list[Member]] = defaultdict(list)
    for member in members:
        for group in dict.fromkeys(kind.group for kind in member.arrivals.kinds):
            groups[group].append(member)
    for group, inside in groups.items():
        if len(inside) > 1:
            _add_up(inside, _line_up(inside, group))


def _line_up(members: Sequence[Member], group: str | None) -> Ints:
    """For each member and each collective, its row of the member's arrivals, or NONE."""
    numbers: dict[CollectiveKind, int] = {}
    rows, ends = [], []
    for member in members:
        each = member.arrivals
        kind = np.array([numbers.setdefault(k, len(numbers)) if k.group == group else NONE for k in each.kinds])
        mine = np.flatnonzero(kind[each.kind] != NONE)
        rows.append(np.r_[mine, NONE])  # so that NONE stays NONE
        ends.append(Ends(kind[each.kind[mine]], each.end[mine] + member.base_time_ns, (each.end - each.start)[mine]))
    fullest = max(ends, key=lambda each: len(each.end))
    table = np.array([mine[pair(fullest, each)] for mine, each in zip(rows, ends, strict=True)], np.int32)
    # A GPU that matches nothing is of another job or stage. Any other might be the last, so all must have the record.
    present = table != NONE
    related = present.any(axis=1)
    return table[:, present[related].all(axis=0) & (related.sum() > 1)]


def _add_up(members: Sequence[Member], table: Ints) -> None:
    if not table.size:
        return
    pairs = [(member, rows) for member, rows in zip(members, table, strict=True) if rows[0] != NONE]
    length = np.array([member.arrivals.end[rows] - member.arrivals.start[rows] for member, rows in pairs])
    last, transfer = length.argmin(axis=0), length.min(axis=0)
    # Profilers take seconds to start, and not the same time on every rank. A wait that began before the late GPU's
    # first recorded work is likely of that kind, and no fault of the program.
    traced = np.array([member.arrivals.start[rows] - member.arrivals.first_work_ns for member, rows in pairs])
    length = np.where(np.ptp(length, axis=0) > traced[last, np.arange(len(last))], transfer, length)
    ordered = np.sort(length, axis=0)
    usual, late = ordered[len(pairs) // 2], ordered[-1] - transfer
    for place, (member, rows) in enumerate(pairs):
        member.matched += len(rows)
        member.waited_ns += int((length[place] - transfer).sum())
        member.behind_ns += int(np.maximum(usual - length[place], 0).sum())
        mine = np.flatnonzero(last == place)
        member.totals += _totals(member.arrivals, rows[mine], transfer[mine], late[mine])
        top = mine[np.argsort(-late[mine], kind="stable")[:TOP_LATE]]
        member.latest += [_late_arrival(member, rows[at], int(transfer[at]), int(late[at])) for at in top if late[at]]


def _late_arrival(member: Member, row: int, transfer: int, late: int) -> LateArrival:
    arrivals = member.arrivals
    kind = arrivals.kinds[arrivals.kind[row]]
    look_back = max(int(np.searchsorted(LOOK_BACK_NS, late, "right")) - 1, 0)
    return LateArrival(
        name=kind.name,
        group=kind.group,
        gpu=member.label,
        start_ns=int(arrivals.start[row]),
        late_ns=late,
        transfer_ns=transfer,
        instead=arrivals.activities[arrivals.before[row, look_back]],
        bytes=int(arrivals.bytes[row]) or None,
        bus_gb_per_s=_rate(int(arrivals.bus_bytes[row]), transfer),
    )


def _totals(arrivals: Arrivals, rows: Ints, transfer: Ints, late: Ints) -> Iterable[CollectiveTotal]:
    for number in np.unique(arrivals.kind[rows]).tolist():
        kind, chosen = arrivals.kinds[number], arrivals.kind[rows] == number
        size, bus = (
            int(column.sum()) if column.all() else 0
            for column in (arrivals.bytes[rows[chosen]], arrivals.bus_bytes[rows[chosen]])
        )
        took = int(transfer[chosen].sum())
        yield CollectiveTotal(
            kind.name, kind.group, int(chosen.sum()), took, int(late[chosen].sum()), size or None, _rate(bus, took)
        )


def _rate(size: float, ns: int) -> float | None:
    return size / ns if size and ns else None


def worst(arrivals: Iterable[LateArrival]) -> tuple[LateArrival, ...]:
    return tuple(sorted(arrivals, key=lambda each: -each.late_ns)[:TOP_LATE])


def added(totals: Iterable[CollectiveTotal]) -> tuple[CollectiveTotal, ...]:
    """A total for each name and group, the longest first."""
    alike: dict[tuple[str, str | None], list[CollectiveTotal]] = defaultdict(list)
    for total in totals:
        alike[total.name, total.group].append(total)
    sums = []
    for (name, group), parts in alike.items():
        took = sum(part.transfer_ns for part in parts)
        size = sum(part.bytes or 0 for part in parts) if all(part.bytes for part in parts) else 0
        rated = all(part.bus_gb_per_s for part in parts)
        bus = sum((part.bus_gb_per_s or 0) * part.transfer_ns for part in parts) if rated else 0
        calls, late = sum(part.calls for part in parts), sum(part.late_ns for part in parts)
        sums.append(CollectiveTotal(name, group, calls, took, late, size or None, _rate(bus, took)))
    return tuple(sorted(sums, key=lambda total: -total.transfer_ns - total.late_ns))
