"""One GPU's pictures and tables, which stand under the timeline."""

from dataclasses import replace
from typing import Any

from graphprof.common.units import duration, percent, step_length
from graphprof.results.advice import QueuedWait
from graphprof.results.busy import KERNEL_CLASSES
from graphprof.results.report import DeviceReport, Gap, Step, TraceReport, drawn_times
from graphprof.views.html.parts import bar, muted, place, share_legend
from graphprof.views.html.roofline import roofline
from graphprof.views.html.table import Bar, Links, bar_chart, draw, searchable
from graphprof.views.markup import Content, Markup, tag
from graphprof.views.palette import by_style
from graphprof.views.tables.advice import BLOCKERS, COPIES, OUTSIDE_GRAPHS, QUEUED_WAITS
from graphprof.views.tables.busy import OPS, SHAPES
from graphprof.views.tables.columns import Query, Table
from graphprof.views.tables.report import DEVICE_TABLES, GAPS, HOST_OPS, KERNELS, STEPS
from graphprof.views.timeline.gpu import inferred_causes
from graphprof.views.tokens import tokens_text

# The colour of a table's bars, where it is not that of GPU work.
_BAR_STYLES = {GAPS: "rest", HOST_OPS: "host", COPIES: "copy", QUEUED_WAITS: "queued"}


def overall(device: DeviceReport) -> Markup:
    """The GPU's whole time as one bar."""
    times = drawn_times(device)
    if device.host_ns:
        times = {**times, "host": 0, **device.host_ns}
    shares, inferred = by_style({part: device.share(time) for part, time in times.items()}), inferred_causes(device)
    return tag(
        "div", tag("h2", "The GPU's time"), bar(shares, inferred), share_legend(shares, inferred), class_="overall"
    )


def figures(device: DeviceReport, trace: TraceReport, origin: int | None) -> Markup:
    def locate(row: Any) -> dict[str, int]:
        timed = origin is not None and isinstance(row, Gap | Step | QueuedWait)
        return place(row.start_ns, row.end_ns, device.id, origin or 0) if timed else {}

    links = None if origin is None else Links(locate)

    def table(each: Table) -> Content:
        return draw(each, device, links, style=_BAR_STYLES.get(each, "kernel"), inferred=inferred_causes(device))

    pictures = {
        KERNELS: [_classes(device, links), table(KERNELS)],
        STEPS: _steps(device, links),
        BLOCKERS: _together(_step_times(device, trace), table(BLOCKERS)),
        OUTSIDE_GRAPHS: _together(_coverage(device), table(OUTSIDE_GRAPHS)),
    }
    drawn = {
        each: pictures[each] if each in pictures else table(each) for each in DEVICE_TABLES.values() if each.columns
    }
    limits = roofline(device, links)
    rates = [drawn.pop(OPS), drawn.pop(SHAPES)] if limits and device.shapes else None  # too wide for a column
    return tag("div", limits, rates, tag("div", drawn.values(), class_="tables"))


def _together(*parts: Content) -> Content:
    return tag("div", parts) if any(parts) else None


def _classes(device: DeviceReport, links: Links | None) -> Content:
    total, bars = sum(device.class_ns.values()), []
    for name, ns in sorted(device.class_ns.items(), key=lambda item: -item[1]):
        if ns:
            title, style = KERNEL_CLASSES.get(name, name), "exposed_comm" if name == "collective" else "kernel"
            bars.append(
                Bar(searchable(Query(title), title, links), ns, f"{duration(ns)} · {percent(ns / total)}", style)
            )
    return bar_chart("Kernel time by class", bars)


def _steps(device: DeviceReport, links: Links | None) -> Content:
    """The steps as bars on one scale, so that a slow step sticks out and its colours say why."""
    longest = max((step.end_ns - step.start_ns for step in device.steps), default=0) or 1
    inferred = inferred_causes(device)

    def picture(step: Step) -> Markup:
        return bar(
            by_style({part: ns / longest for part, ns in {"compute": step.busy_ns, **step.gap_ns}.items()}), inferred
        )

    title = "Steps, found from repetition" if any(step.inferred for step in device.steps) else STEPS.title
    without_words = replace(STEPS, title=title, columns=tuple(each for each in STEPS.columns if each.key != "idle"))
    return draw(without_words, device, links, picture=picture)


def _step_times(device: DeviceReport, trace: TraceReport) -> Content:
    unprofiled = trace.session.unprofiled_step_ns if trace.session else None
    traced = {f"{phase.capitalize()}, as traced": ns for phase, ns in device.phase_step_ns.items()}
    times = {"As traced": None if traced else device.step_ns, **traced, "With no profiler": unprofiled}
    extremes = {"As traced": device.step_range_ns}
    bars = [Bar(name, ns, step_length(ns, extremes.get(name)), "rest") for name, ns in times.items() if ns]
    if forecast := device.graphs.forecast_step_ns:
        bars.append(Bar("As one CUDA graph (forecast)", forecast, f"≈{duration(forecast)}", "replay", inferred=True))
    tokens = device.tokens_per_s and muted(tokens_text(device))
    return [bar_chart("The usual step", bars), tokens or None] if len(bars) > 1 or tokens else None


def _coverage(device: DeviceReport) -> Content:
    graphs = device.graphs
    skips = [muted(f"Inductor skipped a graph: {reason}") for reason in graphs.skips]
    shares = {"Inside graphs": (graphs.coverage, "replay"), "Outside graphs": (1 - graphs.coverage, "kernel")}
    bars = [Bar(name, share, percent(share), style) for name, (share, style) in shares.items()]
    return [bar_chart("Kernel time", bars), skips] if graphs.coverage or skips else None
