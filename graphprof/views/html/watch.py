"""A watched job on the page: step time and clock over the run, its slow steps, and a way into their traces."""

import math
from collections.abc import Callable, Sequence

from graphprof.common.units import duration
from graphprof.common.watch_log import Point
from graphprof.results.report import Report
from graphprof.results.watch import WatchReport
from graphprof.views import slow_steps
from graphprof.views import watch as words
from graphprof.views.html.parts import key
from graphprof.views.html.table import draw
from graphprof.views.markup import Content, Markup, tag
from graphprof.views.tables.report import WATCHED_SLOW_STEPS

# Shapes are drawn in a box of this size that stretches to the page. Text is HTML, so that it does not stretch.
BOX = 1000
MARGIN = 0.06  # of the height, above and below the values


def watch_section(report: Report, watch: WatchReport, trace_section: Callable[[int, str], Content]) -> Content:
    stacks = [process.overdue.stack for process in watch.processes if process.overdue]
    return [
        [tag("p", sentence) for sentence in words.sentences(watch)],
        [tag("pre", "\n".join(stack)) for stack in stacks],
        _charts(watch) if watch.series else None,
        [trace_section(index, text) for index, text in words.traces(report)],
        draw(WATCHED_SLOW_STEPS, watch) if watch.slow_steps else None,
    ]


def _charts(watch: WatchReport) -> Content:
    series = watch.series
    steps = max(watch.steps, series[-1].step + series[-1].steps)
    # Step times lie on a logarithmic scale, since one stall can be a thousand usual steps.
    times = [max(ns, 1) for ns in (*(p.mean_ns for p in series), *(p.longest_ns for p in series))]
    low, high = min(times), max(*times, *(each.ns for each in watch.slow_steps), round(1.1 * min(times)) + 1)

    def height(ns: float) -> float:
        return max(math.log(max(ns, 1) / low) / math.log(high / low), 0)

    marks = [
        tag(
            "span",
            class_="mark",
            style=f"left:{each.step / steps:.2%};top:{_y(height(each.ns)) / BOX:.2%}",
            title=f"Step {each.step}: {duration(each.ns)}, {slow_steps.why(each)}",
        )
        for each in watch.slow_steps
        if each.step <= steps
    ]
    is_joined = any(point.steps > 1 for point in series)
    shapes = [
        [_band(each.step, each.steps, steps, "profiler") for each in watch.traces],
        _curve(series, steps, lambda point: height(point.longest_ns), "host") if is_joined else None,
        _curve(series, steps, lambda point: height(point.mean_ns), "kernel"),
    ]
    legend = [key("kernel", "Step time, on a log scale"), key("host", "Longest step") if is_joined else None]
    legend += [key("profiler", "Traced") if watch.traces else None]
    legend += [tag("span", tag("span", class_="mark"), " Slow") if marks else None]
    charts = [_chart("Step time over the run", legend, shapes, marks, (duration(high), duration(low)), steps)]
    if clocked := [point for point in series if point.mhz]:
        top = max(watch.max_mhz or 0, *(point.mhz or 0 for point in clocked))
        held = [_band(point.step, point.steps, steps, "throttle") for point in clocked if point.throttled]
        curve = _curve(clocked, steps, lambda point: (point.mhz or 0) / top, "kernel")
        legend = [key("kernel", "SM clock"), key("throttle", "Held down by a limit") if held else None]
        charts.append(_chart("Clock over the run", legend, [held, curve], None, (f"{top:,.0f} MHz", "0"), steps))
    return charts


def _y(height: float) -> float:
    return BOX * (1 - MARGIN - height * (1 - 2 * MARGIN))


def _curve(series: Sequence[Point], steps: int, height: Callable[[Point], float], style: str) -> Markup:
    points = " ".join(f"{BOX * (p.step + (p.steps - 1) / 2) / steps:.1f},{_y(height(p)):.0f}" for p in series)
    return tag("polyline", points=points, class_=f"is-{style}")


def _band(first: int, length: int, steps: int, style: str) -> Markup:
    return tag("rect", x=BOX * first / steps, width=BOX * length / steps, y=0, height=BOX, class_=f"is-{style}")


def _chart(title: str, legend: Content, shapes: Content, marks: Content, scale: tuple[str, str], steps: int) -> Markup:
    picture = tag("svg", shapes, viewBox=f"0 0 {BOX} {BOX}", preserveAspectRatio="none", role="img", aria_label=title)
    return tag(
        "figure",
        tag("figcaption", legend, class_="legend"),
        tag("div", [tag("span", text) for text in scale], class_="scale muted"),
        tag("div", picture, marks, class_="plot"),
        tag("div", tag("span", "Step 0"), tag("span", f"{steps:,}"), class_="axis muted"),
        class_="run-chart",
    )
