"""A trace's memory on the page: its remedies, its tables, and the chart that static/memory.js brings to life."""

import json

import numpy as np

from graphprof.common.units import byte_size
from graphprof.results.evidence import Evidence
from graphprof.results.memory import PARTS, MemoryChart, MemoryRemedy, MemoryReport
from graphprof.results.report import TraceReport
from graphprof.trace.model import Ints
from graphprof.views import memory as words
from graphprof.views.html.parts import key, muted, prose
from graphprof.views.html.plan import code
from graphprof.views.html.table import draw
from graphprof.views.markup import Content, Markup, tag
from graphprof.views.tables.memory import TABLES

# The chart's own units. Browsers draw badly with coordinates as large as ns or bytes.
WIDTH = 100_000
HEIGHT = 1_000
_STYLES = dict(zip(PARTS, ("kernel", "exposed_comm", "copy", "dataloader", "rest"), strict=True))


def remedies(trace: TraceReport) -> Content:
    """The cards that lead a page on which memory ran out."""
    return _cards(trace.memory[0]) if trace.ran_out_of_memory else None


def memory(trace: TraceReport, evidence: Evidence | None, origin: int | None) -> Content:
    """`origin` is time 0 of the timeline above, if there is one."""
    charts = (evidence and evidence.memory) or {}
    return [
        [
            tag("h2", words.title(each, trace)),
            _chart(charts[each.device](), each, origin) if each.device in charts else tag("p", words.parts(each)),
            tag("p", prose(each.message)),
            map(muted, each.notes),
            None if trace.ran_out_of_memory and each is trace.memory[0] else _cards(each),
            tag("div", [draw(table, each) for table in TABLES], class_="tables"),
        ]
        for each in trace.memory
    ]


def _cards(memory: MemoryReport) -> Content:
    return tag("div", map(_card, memory.remedies), class_="findings") if memory.remedies else None


def _card(remedy: MemoryRemedy) -> Content:
    text = [
        tag("span", tag("b", words.name(remedy)), ": ", prose(remedy.advice)),
        tag("span", remedy.cost, class_="muted"),
    ]
    saves = tag("span", tag("span", "Saves"), tag("b", words.saving(remedy)), class_="cost")
    return [
        tag("div", saves, tag("span", text, class_="words"), class_="finding is-dataloader"),
        tag("details", tag("summary", f"Code for {remedy.remedy}"), code(remedy.code), class_="code")
        if remedy.code
        else None,
    ]


def _chart(chart: MemoryChart, memory: MemoryReport, origin: int | None) -> Markup:
    """The scale is the peak's. A reserve far above it would squash the parts, and is then only a figure."""
    stacked, time = np.cumsum(chart.parts, axis=0), chart.time - chart.time[0]
    span = max(int(time[-1]) * 1.01, 1)  # so that the last moment has a width
    shows_reserve = memory.device >= 0 and memory.reserved_bytes <= 2 * memory.peak_bytes
    top = max(memory.reserved_bytes if shows_reserve else memory.peak_bytes, 1)
    x = np.rint(np.r_[time / span, 1] * WIDTH).astype(int)
    areas = [(chart.reserved, "reserved")] * shows_reserve
    areas += [(level, f"is-{style}") for level, style in zip(stacked, _STYLES.values(), strict=True)][::-1]
    paths = [
        tag("path", d=_area(x, np.rint(HEIGHT * (1 - level / top)).astype(int)), class_=kind) for level, kind in areas
    ]
    picture = tag(
        "svg",
        paths,
        tag("path", class_="moment"),
        viewBox=f"0 0 {WIDTH} {HEIGHT}",
        preserveAspectRatio="none",
        tabindex=0,
        role="img",
        aria_label=f"Memory over time. {words.parts(memory)} The arrow keys choose a moment.",
    )
    legend = [
        key(style, PARTS[part], " ", tag("b", byte_size(memory.at_peak_bytes[part]), data_sizes=_changes(level)))
        for (part, style), level in zip(_STYLES.items(), chart.parts, strict=True)
        if level.any()
    ]
    if memory.device >= 0:
        swatch = tag("span", class_="swatch reserved") if shows_reserve else None
        size = tag("b", byte_size(memory.reserved_bytes), data_sizes=_changes(chart.reserved))
        legend.append(tag("span", swatch, "reserved ", size))
    rows = [
        tag(
            "tr",
            tag("td", class_="number", data_sizes=_changes(held)),
            tag("td", PARTS[part], class_="tight"),
            tag("td", where),
        )
        for (where, part), held in zip(chart.holders, chart.held, strict=True)
    ]
    return tag(
        "memory-chart",
        tag("div", tag("span", byte_size(top), class_="muted"), picture, class_="memory-plot"),
        tag("div", legend, class_="legend"),
        tag("p", "Sizes are at the peak. Click the chart for what was alive then.", class_="muted", role="status"),
        tag("table", tag("tbody", rows), hidden=True),
        data_times=_changes(time),
        data_moments=len(time),
        data_span=round(span),
        data_offset=None if origin is None else int(chart.time[0]) - origin,
    )


def _area(x: Ints, y: Ints) -> str:
    """A level holds until the next moment."""
    turns = np.flatnonzero(np.diff(y, prepend=HEIGHT))
    return f"M0 {HEIGHT}{''.join(f'H{x[turn]}V{y[turn]}' for turn in turns.tolist())}H{x[-1]}V{HEIGHT}Z"


def _changes(values: Ints) -> str:
    """Pairs of a moment and the value from then on."""
    turns = np.flatnonzero(np.diff(values, prepend=0))
    return json.dumps(np.c_[turns, values[turns]].tolist(), separators=(",", ":"))
