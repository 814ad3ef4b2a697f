"""The cards at the top of a trace: what misleads in it, what to fix, and the other findings."""

from collections.abc import Mapping, Sequence

from graphprof.common.units import count, duration, percent
from graphprof.results.advice import Finding, Fix
from graphprof.results.entries import Entry, findings_in, fixes_in, split
from graphprof.results.report import TraceReport
from graphprof.views.html.parts import bar, place, prose
from graphprof.views.html.plan import code
from graphprof.views.markup import Content, Markup, joined, tag
from graphprof.views.palette import cause_style
from graphprof.views.plan import CHANGES_RESULTS

SHOWN_CARDS = 3  # more would push the timeline off the first screen; the best fix is shown all the same


def advice(trace: TraceReport, origin: int | None) -> Markup:
    """`origin` is time 0 of the trace's timeline, or None if there is no timeline to lead to."""
    shown, rest = split(trace.entries, SHOWN_CARDS)
    fixes = len(fixes_in(rest))
    kinds = [(fixes, "more fix", "more fixes"), (len(rest) - fixes, "more finding", "")]
    summary = " and ".join(count(*kind) for kind in kinds if kind[0])
    folded = tag("div", _cards(rest, trace, origin), class_="findings")
    more = tag("details", tag("summary", summary), folded) if rest else None
    no_fix = tag("p", prose(trace.why_no_fix), class_="no-fix") if trace.why_no_fix else None
    cards, above = _cards(shown, trace, origin), len(findings_in(shown, "before"))
    return tag("div", cards[:above], no_fix, cards[above:], more, class_="findings")


def _cards(entries: Sequence[Entry], trace: TraceReport, origin: int | None) -> list[Markup]:
    items = (entry.item for entry in entries)
    return [fix_card(item, trace, origin) if isinstance(item, Fix) else _finding(item, trace, origin) for item in items]


def fix_card(fix: Fix, trace: TraceReport, origin: int | None, section: int | None = None) -> Markup:
    """`section` is the index of the trace, for a card that stands outside that trace's section."""
    before, after, whole = fix.step_before_ns, fix.step_after_ns, "step"
    if not before or after is None or not fix.step_saving_ns:
        before = max((device.span_ns for device in trace.devices if device.id == fix.device), default=0) or 1
        after, whole = max(before - fix.saving_ns, 0), "in all"
    saved, style, about = 1 - after / before, cause_style(fix.cause), "≈" if fix.estimate else ""
    number = f"Fix {fixes_in(trace.entries).index(fix) + 1}" + (", estimate" if fix.estimate else "")
    name = [tag("b", fix.title), f" ({CHANGES_RESULTS})" if fix.changes_results else "", ": "]
    picture = [
        bar({"rest": 1 - saved, style: saved}, {style} if fix.estimate else (), titled=False),
        tag("span", f"{whole} {duration(before)} → {about}{duration(after)}", class_="muted"),
    ]
    content = [
        tag("span", tag("b", f"\N{MINUS SIGN}{percent(saved)}"), tag("span", number), class_="cost"),
        _words(fix, trace, name),
        tag("span", picture, class_="saving"),
    ]
    link = _link(fix, origin)
    card = _card(content, f"finding fix is-{style}", link if section is None else {**link, "data_section": section})
    # Outside the card, which is a button, so that the code can be selected.
    return joined(
        [
            card,
            tag("details", tag("summary", f"Code for {fix.title}"), code(fix.code), class_="code")
            if fix.code
            else None,
        ]
    )


def _finding(finding: Finding, trace: TraceReport, origin: int | None) -> Markup:
    device = next((device for device in trace.devices if device.id == finding.device), None)
    cost = [
        tag("b", percent(device.share(finding.cost_ns))) if device else None,
        tag("span", duration(finding.cost_ns)),
    ]
    content = [
        tag("span", cost if finding.cost_ns else None, class_="cost", title="Share of the GPU's time span"),
        _words(finding, trace),
    ]
    return _card(content, f"finding is-{cause_style(finding.kind)}", _link(finding, origin))


def _words(item: Fix | Finding, trace: TraceReport, name: Content = None) -> Markup:
    named = len(trace.devices) == 1 or f"GPU {item.device}" in item.message
    message = item.message if named else f"GPU {item.device}: {item.message}"
    return tag(
        "span", tag("span", name, prose(message)), tag("span", prose(item.advice), class_="muted"), class_="words"
    )


def _link(item: Fix | Finding, origin: int | None) -> dict[str, int]:
    if origin is None or item.end_ns <= item.start_ns:
        return {}
    return place(item.start_ns, item.end_ns, item.device, origin)


def _card(content: Content, kind: str, link: Mapping[str, int]) -> Markup:
    if not link:
        return tag("div", content, class_=kind)
    return tag("button", content, tag("span", "Show me", class_="link"), class_=kind, **link)
