"""A trace's findings and fixes as one list, in the order that every view shows them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from graphprof.results.advice import Finding, Fix
from graphprof.results.causes import HOST_CAUSES

Section = Literal["before", "fixes", "after"]


class Entry(NamedTuple):
    item: Fix | Finding
    section: Section  # a finding is read "before" the fixes if it changes how to take them
    is_repeat: bool  # an earlier entry says the same of another GPU


def in_order(fixes: Sequence[Fix], findings: Sequence[Finding], urgent: Collection[Finding]) -> tuple[Entry, ...]:
    """The urgent findings, the fixes and the other findings. A finding that a fix answers is left out.

    Several GPUs tend to share their troubles, so the worst of each kind comes before any repeat.
    """
    fixed = {("host" if fix.cause in HOST_CAUSES else fix.cause, fix.device) for fix in fixes}
    unanswered = [each for each in findings if (each.kind, each.device) not in fixed]
    sections: dict[Section, Sequence[Fix | Finding]] = {
        "before": [each for each in unanswered if each in urgent],
        "fixes": fixes,
        "after": [each for each in unanswered if each not in urgent],
    }
    entries, seen = [], set()
    for section, items in sections.items():
        for item in items:
            kind = (Fix, item.title) if isinstance(item, Fix) else (Finding, item.kind)
            entries.append(Entry(item, section, kind in seen))
            seen.add(kind)
    return tuple(sorted(entries, key=lambda entry: entry.is_repeat))


def split(entries: Sequence[Entry], room: int) -> tuple[list[Entry], list[Entry]]:
    """The entries for a view that has room for so many, and the rest. The best fix always has its place."""
    shown = list(entries[:room])
    best = next((entry for entry in entries if entry.section == "fixes"), None)
    if best and best not in shown:
        shown[-1] = best
    return shown, [entry for entry in entries if entry not in shown]


def fixes_in(entries: Iterable[Entry]) -> list[Fix]:
    return [entry.item for entry in entries if isinstance(entry.item, Fix)]


def findings_in(entries: Iterable[Entry], section: Section) -> list[Finding]:
    return [entry.item for entry in entries if entry.section == section and isinstance(entry.item, Finding)]
