"""The rank overview: every GPU of a job side by side, with those that stand out marked."""

from collections.abc import Collection, Sequence

import numpy as np

from graphprof.common.units import count, duration, percent
from graphprof.results.causes import PARTS
from graphprof.results.collectives import LateArrival
from graphprof.results.report import RankRow, Ranks, TraceReport
from graphprof.views.html.collectives import collectives
from graphprof.views.html.parts import bar, muted, place, share_legend
from graphprof.views.html.table import grid, sorting_as
from graphprof.views.markup import Content, Markup, tag
from graphprof.views.palette import by_style
from graphprof.views.timeline.build import time_origin
from graphprof.views.timeline.picture import bars

MAX_LISTED = 16  # more GPUs than this are a chart, and the table lists only those that stand out
MAX_MESSAGES = 3
HEIGHT = 200  # of the chart, in its own units


def standouts(ranks: Ranks) -> dict[int, str]:
    """Row -> why it is worth a look, most telling first."""
    roles = {straggler.row: "straggler" for straggler in ranks.stragglers}
    for row, role in [(ranks.typical, "typical"), *((outlier.row, "outlier") for outlier in ranks.outliers)]:
        roles.setdefault(row, role)
    return roles


def rank_overview(
    ranks: Ranks, traces: Sequence[TraceReport], sections: Collection[int] | None, said: Collection[str]
) -> Markup:
    """`sections` are the traces that the page can show, or None where all the GPUs are in its one timeline.

    `said` is text of the page that need not be repeated.
    """
    roles = standouts(ranks)
    many = len(ranks.rows) > MAX_LISTED
    order = dict.fromkeys([*roles, *range(len(ranks.rows))]) if many else range(len(ranks.rows))
    rows = [_cells(ranks.rows[index], roles.get(index, ""), sections) for index in order]
    largest = by_style({part: max(row.shares[part] for row in ranks.rows) for part in PARTS})
    columns = [("GPU", "tight"), ("", "tight"), ("Time spent", ""), ("Busy", "number"), ("Span", "number")]
    return tag(
        "div",
        _messages(ranks, said),
        _chart(ranks, roles, sections) if many else None,
        share_legend(largest, figures=False),
        grid("", columns, rows, min(len(roles), MAX_LISTED // 2) if many else MAX_LISTED),
        map(muted, ranks.notes),
        collectives(ranks, lambda late: _before_arrival(late, ranks, traces, sections)),
    )


def _before_arrival(
    late: LateArrival, ranks: Ranks, traces: Sequence[TraceReport], sections: Collection[int] | None
) -> dict[str, int]:
    """The attributes that lead to the time for which the others waited."""
    for row in (row for row in ranks.rows if row.label == late.gpu):
        for index in row.traces:
            devices = traces[index].devices
            holds = any(device.start_ns <= late.start_ns <= device.end_ns for device in devices)
            if holds and (sections is None or index in sections):
                link = place(late.start_ns - late.late_ns, late.start_ns, row.device, time_origin(traces[index]))
                return link if sections is None else {**link, "data_section": index}
    return {}


def _messages(ranks: Ranks, said: Collection[str]) -> Markup:
    late = {straggler.row for straggler in ranks.stragglers}
    messages = [("Straggler", "throttle", straggler.message) for straggler in ranks.stragglers]
    messages += [("Outlier", "queued", outlier.message) for outlier in ranks.outliers if outlier.row not in late]
    cards = [
        tag("div", tag("b", role), tag("span", message), class_=f"finding is-{style}")
        for role, style, message in messages
        if not any(message in text for text in said)
    ]
    rest = cards[MAX_MESSAGES:]
    more = tag("details", tag("summary", f"{len(rest):,} more"), tag("div", rest, class_="findings")) if rest else None
    return tag("div", cards[:MAX_MESSAGES], more, class_="findings")


def _link(row: RankRow, sections: Collection[int] | None) -> dict[str, int]:
    """The attributes that make a click lead to this GPU; none if the page cannot show it."""
    if sections is None:
        return {"data_device": row.device}
    return next(({"data_section": trace} for trace in row.traces if trace in sections), {})


def _cells(row: RankRow, role: str, sections: Collection[int] | None) -> list[Content]:
    label = tag("button", row.label, class_="link", **link) if (link := _link(row, sections)) else row.label
    remarks = ", ".join(filter(None, [role, "throttled" if row.throttled else ""]))
    return [
        label,
        tag("b" if role == "straggler" else "span", remarks),
        sorting_as(row.busy_share, bar(by_style(row.shares))),
        sorting_as(row.busy_share, percent(row.busy_share)),
        sorting_as(row.span_ns, duration(row.span_ns)),
    ]


def _chart(ranks: Ranks, roles: dict[int, str], sections: Collection[int] | None) -> list[Markup]:
    """A column for each GPU, stacked as its bar is."""
    total = len(ranks.rows)
    shares = [by_style(row.shares) for row in ranks.rows]
    layers, floor = [], np.full(total, float(HEIGHT))
    for style in shares[0]:
        ceiling = floor - HEIGHT * np.array([share[style] for share in shares])
        layers.append(tag("path", d=bars(ceiling.round(), floor.round(), 0, 1), class_=f"is-{style}"))
        floor = ceiling
    targets = [
        tag(
            "rect",
            tag("title", f"{row.label}: {percent(row.busy_share)} busy"),
            x=x,
            width=1,
            height=HEIGHT,
            **_link(row, sections),
        )
        for x, row in enumerate(ranks.rows)
    ]
    marks = {"straggler": ("▼", "throttle"), "outlier": ("▽", "queued")}
    flags = [
        tag(
            "button" if _link(ranks.rows[row], sections) else "span",
            marks[role][0],
            tag("b", ranks.rows[row].label) if row == next(iter(roles)) else None,
            class_=f"flag is-{marks[role][1]}" + (" late" if row > total / 2 else ""),
            style=f"left:{(row + 0.5) / total:.3%}",
            title=f"{ranks.rows[row].label}: {role}",
            **_link(ranks.rows[row], sections),
        )
        for row, role in reversed(roles.items())
        if role in marks
    ]
    caption = f"{count(total, 'GPU')}, one column each; the height is 100% of its span. ▼ straggler  ▽ outlier"
    view = {"viewBox": f"0 0 {total} {HEIGHT}", "preserveAspectRatio": "none", "role": "img", "aria_label": caption}
    ends = [tag("span", text) for text in (ranks.rows[0].label, caption, ranks.rows[-1].label)]
    return [
        tag("div", tag("svg", layers, targets, **view), flags, class_="ranks"),
        tag("div", ends, class_="line muted", style="justify-content:space-between"),
    ]
