"""How far each op is from the GPU's limits, as a roofline.

Each type of arithmetic and each clock has a peak of its own, so the axes are shares of the peaks. One roof then
holds for all ops.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from graphprof.common.units import duration, percent
from graphprof.results.busy import OpTotal
from graphprof.results.report import DeviceReport
from graphprof.views.html.parts import muted
from graphprof.views.html.table import Links, finding, searchable
from graphprof.views.markup import Content, Markup, tag
from graphprof.views.tables.columns import Query

MAX_DOTS = 30  # of the costliest ops; more would be a blot
LISTED = 5  # ops beside the plot, which is as many as its height has room for
MIN_SHARE = 0.01  # of the kernel time; a smaller op is no answer to "furthest", however slow it is
DECADES = (2, 8)  # the least and the most, from the roof down to the floor and from the ridge to each side
STRIP = 0.28  # of the width, for the ops that have bytes and no count of operations
PLOT_START = 0.32
RIDGE = (PLOT_START + 1) / 2
DOT_PX = (9, 44)  # across: the least that can be hit, and an op that takes all the time
NUMBERED_PX = 18  # the least that holds a digit
COVERED = 0.04  # of the plot; a dot this near to another lies under it


class _Dot(NamedTuple):
    op: OpTotal
    compute: float | None  # shares of the two peaks
    bandwidth: float | None

    @property
    def share(self) -> float:
        return max(self.compute or 0, self.bandwidth or 0)

    @property
    def query(self) -> Query:
        return Query(self.op.name, self.op.name)

    @property
    def words(self) -> str:
        limit = f"{percent(self.share)} of peak {'compute' if self.share == self.compute else 'bandwidth'}"
        saving = self.op.saving_at_limit_ns
        return limit if saving is None else f"{limit}; at its limit it saves {duration(saving)}"


def roofline(device: DeviceReport, links: Links | None) -> Content:
    """Where there are ops and none can be placed, it says why."""
    dots = [_Dot(op, op.tflops and op.peak_share, op.bandwidth_share) for op in device.ops if op.peak_share]
    if not (dots := [dot for dot in dots if dot.share]):  # the scale is logarithmic
        return _why_not(device)
    furthest = min([dot for dot in dots if dot.op.share >= MIN_SHARE] or dots, key=lambda dot: dot.share)
    dots = sorted(dots[:MAX_DOTS], key=lambda dot: -(dot.op.saving_at_limit_ns or 0))

    def name(dot: _Dot) -> Markup:
        return searchable(dot.query, dot.op.name, links)

    answer = [
        tag("p", tag("b", "Furthest from its limit: "), name(furthest), f", at {furthest.words}."),
        tag("p", tag("b", "Most to gain" if any(dot.op.saving_at_limit_ns for dot in dots) else "Most time")),
        tag("ol", [tag("li", name(dot), f": {dot.words}") for dot in dots[:LISTED]]),
        muted(
            f"Ops under {percent(MIN_SHARE)} of the kernel time do not count as furthest. A saving is kernel time "
            "over all that this report covers, and an upper bound: no kernel reaches the data sheet's peak."
        ),
    ]
    halves = tag("div", _plot(dots, links), tag("div", answer), class_="halves")
    return tag("div", tag("h2", "Against the GPU's limits"), halves, class_="limits")


def _why_not(device: DeviceReport) -> Content:
    if any(op.tflops or op.gb_per_s for op in device.ops):
        return muted(f"No op is set against a limit, since the peaks of {device.name or 'this GPU'} are not known.")
    if device.ops and not device.shapes:
        return muted("No op has a rate or a limit, since the trace holds no shapes.")
    return None


def _plot(dots: list[_Dot], links: Links | None) -> Markup:
    lowest = min(dot.compute or dot.share for dot in dots)
    decades = min(max(math.ceil(-math.log10(lowest)), DECADES[0]), DECADES[1])
    places = _places(dots, decades)
    numbers: dict[int, list[str]] = defaultdict(list)  # a dot also bears the numbers of those that it covers
    for index, place in enumerate(places[:LISTED]):
        numbers[next((over for over in numbers if math.dist(places[over], place) < COVERED), index)] += [str(index + 1)]
    marks = []
    for index, (dot, (x, y)) in enumerate(zip(dots, places, strict=True)):
        size = max(DOT_PX[1] * math.sqrt(dot.op.share), NUMBERED_PX if index in numbers else DOT_PX[0])
        text = f"{dot.op.name}: {dot.words}"
        link = finding(dot.query) if links else {}
        style = f"left:{x:.2%};top:{y:.2%};--size:{size:.0f}px;z-index:{MAX_DOTS - index}"
        label = ",".join(numbers.get(index, ()))
        marks.append(
            tag("button" if link else "span", label, class_="dot", style=style, title=text, aria_label=text, **link)
        )
    lines = [
        tag("path", d=f"M0 0H{STRIP}V1H0zM{PLOT_START} 1L{RIDGE} 0H1V1z", class_="under"),
        tag("path", d="".join(f"M0 {n / decades:.3}H1" for n in range(1, decades)) + f"M{RIDGE} 0V1", class_="guides"),
        tag("path", d=f"M0 0H{STRIP}M{PLOT_START} 1L{RIDGE} 0H1", class_="roof"),
    ]
    levels = [
        tag("span", f"{10.0 ** (2 - n):g}%", class_="level", style=f"top:{n / decades:.0%}") for n in range(decades + 1)
    ]
    zones = {"bytes only": STRIP / 2, "bound by memory": (PLOT_START + RIDGE) / 2, "by compute": (RIDGE + 1) / 2}
    titles = [tag("span", text, class_="zone", style=f"left:{x:.0%}") for text, x in zones.items()]
    drawing = tag("svg", lines, viewBox="0 0 1 1", preserveAspectRatio="none", aria_hidden="true")
    return tag(
        "div",
        tag("div", drawing, levels, titles, marks, class_="roofline"),
        muted(
            "Up: the share of peak compute, or of peak bandwidth where only bytes are counted. Across: operations a "
            f"byte, from 1/{10**decades:,} to {10**decades:,} times the ridge's. A larger dot takes more time."
        ),
    )


def _places(dots: list[_Dot], decades: int) -> list[tuple[float, float]]:
    """The dots' places as shares of the plot's width and height, from its top left corner.

    A dot that lies beyond sits on the edge.
    """

    def along(ratio: float) -> float:
        return min(math.log10(max(ratio, 10**-decades)) / decades, 1)

    in_strip = [dot for dot in dots if not (dot.compute and dot.bandwidth)]
    return [
        (RIDGE + (1 - RIDGE) * along(dot.compute / dot.bandwidth), max(-along(dot.compute), 0))
        if dot.compute and dot.bandwidth
        else (STRIP * (in_strip.index(dot) + 1) / (len(in_strip) + 1), max(-along(dot.share), 0))
        for dot in dots
    ]
