"""A Report in the terminal: the answer, where the time went, findings by cost, and the top kernels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.text import Text

from graphprof.common.units import count, duration, percent
from graphprof.results.causes import DRAWN_PARTS
from graphprof.results.report import DeviceReport, Ranks, Report, TraceReport, busiest, drawn_times
from graphprof.views import compiling, slow_steps
from graphprof.views.focus import in_focus
from graphprof.views.memory import first_failure
from graphprof.views.tables import advice as advice_tables
from graphprof.views.tables import busy as busy_tables
from graphprof.views.tables import report as tables
from graphprof.views.terminal.advice import advice, what_ifs
from graphprof.views.terminal.figures import figures
from graphprof.views.terminal.memory import memory
from graphprof.views.terminal.parts import MIN_LEGEND_SHARE, bar, legend, line, more, table, warnings
from graphprof.views.terminal.table import draw
from graphprof.views.terminal.watch import watch

SCREEN_LINES = 32
# As many of each as fit one screen.
CPU_OPS = 10
LATE_ARRIVALS = 3
WARNINGS = 3
ROWS = 8
ROW_BAR_WIDTH = 30


class _Room(NamedTuple):
    entries: int  # fixes and findings
    kernels: int


# From the fullest report to the barest.
_ROOMS = (_Room(3, 5), _Room(3, 3), _Room(2, 3), _Room(2, 0), _Room(1, 0))


def report(result: Report, console: Console, verbose: bool) -> Iterator[RenderableType]:
    """As much as fits one screen. Messages wrap, so only drawing them tells how much that is."""
    for room in _ROOMS:
        parts = list(_report(result, console, verbose, room))
        if verbose or len(console.render_lines(Group(*parts), pad=False)) <= SCREEN_LINES:
            break
    yield from parts


def _report(result: Report, console: Console, verbose: bool, room: _Room) -> Iterator[RenderableType]:
    if result.watch:
        yield from watch(result, result.watch, verbose)
        for trace in result.traces if verbose else ():
            yield ""
            yield from _trace(trace, console, verbose, room)
    elif len(result.traces) == 1:
        yield from _trace(result.traces[0], console, verbose, room)
    elif result.traces:
        yield from _many(result, console, verbose, room)
    if result.errors and result.traces:
        yield line(
            f"{count(len(result.errors), 'file')} could not be used, such as {result.errors[0].path}", "bold red"
        )


def _shares(device: DeviceReport) -> dict[str, float]:
    return {part: device.share(time) for part, time in drawn_times(device).items()}


def _trace(trace: TraceReport, console: Console, verbose: bool, room: _Room) -> Iterator[RenderableType]:
    yield line(trace.headline, "bold")
    yield from warnings(trace.warnings, None if verbose else WARNINGS)
    for note in trace.notes:
        yield line(f"Note: {note}")
    if trace.ran_out_of_memory or not trace.devices:
        yield from memory(trace, verbose, room.entries)
    yield from map(line, slow_steps.of_trace(trace, verbose))
    if not trace.devices:
        yield from what_ifs(trace)
        yield from map(line, compiling.sentences(trace.compile, verbose))
        yield line(trace.path, "dim")
        if trace.cpu:
            yield from draw(advice_tables.CPU_OPS, trace.cpu, None if verbose else CPU_OPS)
            yield from draw(advice_tables.CPU_STEPS, trace.cpu, None if verbose else 0)
        return
    yield from advice(trace, verbose, room.entries)
    yield from map(line, compiling.sentences(trace.compile, verbose))
    if not trace.ran_out_of_memory:
        yield from memory(trace, verbose, room.entries)
    yield ""
    devices = trace.devices if verbose else trace.main_devices
    if len(devices) == 1:
        device = devices[0]
        facts = (trace.path, device.name, duration(device.span_ns), count(device.kernels, "kernel"))
        yield line(", ".join(filter(None, facts)), "dim")
        yield bar(_shares(device), console.width, console)
        yield legend(_shares(device), console)
    else:
        yield line(trace.path, "dim")
        rows = [(f"GPU {each.id}", _shares(each), duration(each.span_ns)) for each in devices]
        yield from _bars(rows, console, verbose)
    yield from figures(busiest(trace.devices), trace)
    for device in trace.devices if verbose else [busiest(trace.devices)]:
        yield from _device_tables(device, len(trace.devices) > 1, verbose, room)


def _bars(
    rows: Sequence[tuple[str, dict[str, float], str]], console: Console, verbose: bool
) -> Iterator[RenderableType]:
    shown = rows[: None if verbose else ROWS]
    width = min(ROW_BAR_WIDTH, console.width // 4)
    yield table(
        ("", "", "", ""),
        (
            (_tail(label, width), bar(shares, width, console), _working(shares), remark)
            for label, shares, remark in shown
        ),
    )
    yield from more(len(rows), len(shown), "GPU")
    yield legend(
        {part: max(shares.get(part, 0) for _, shares, _ in shown) for part in DRAWN_PARTS}, console, figures=False
    )


def _working(shares: dict[str, float]) -> str:
    """The headline's two words: "busy" is what the trace shows, and "working" adds what graphs hide."""
    busy = shares["compute"] + shares["exposed_comm"] + shares.get("copy", 0)
    if shares["graph_hidden"] >= MIN_LEGEND_SHARE:
        return f"{percent(busy + shares['graph_hidden'])} working"
    return f"{percent(busy)} busy"


def _tail(label: str, width: int) -> str:
    return label if len(label) <= width else "..." + label[3 - width :]


def _device_tables(device: DeviceReport, name_gpu: bool, verbose: bool, room: _Room) -> Iterator[RenderableType]:
    heading = f"Top kernels of GPU {device.id}" if name_gpu else ""
    yield from draw(tables.KERNELS, device, None if verbose else room.kernels, heading=heading)
    for each in tables.DEVICE_TABLES.values() if verbose else ():
        if each.columns and each is not tables.KERNELS:
            heading = "Largest gaps: the host was in" if each is tables.GAPS else ""
            yield from draw(each, device, heading=heading)


def _many(result: Report, console: Console, verbose: bool, room: _Room) -> Iterator[RenderableType]:
    if failed := first_failure(result):
        yield line(failed.headline, "bold")
    if result.ranks:
        yield line(result.ranks.headline, "bold")
        for note in result.ranks.notes:
            yield line(f"Note: {note}")
        yield ""
        yield from _bars(_rank_rows(result.ranks, verbose), console, verbose)
        late = 1 if result.ranks.stragglers else LATE_ARRIVALS  # a straggler's are all alike
        yield from draw(busy_tables.LATE_ARRIVALS, result.ranks, None if verbose else late)
        yield from draw(busy_tables.COLLECTIVES, result.ranks, None if verbose else 0)
    else:
        worked = [(PurePath(trace.path).name, device) for trace in result.traces for device in trace.devices]
        yield line(f"{count(len(result.traces), 'trace')}, {len(worked) or 'none'} with GPU work.", "bold")
        if worked:
            yield ""
            yield from _bars([(name, _shares(each), duration(each.span_ns)) for name, each in worked], console, verbose)
    for code, traces in Counter(code for trace in result.traces for code in {w.code for w in trace.warnings}).items():
        trace, notice = next((t, w) for t in result.traces for w in t.warnings if w.code == code)
        others = f" and {count(traces - 1, 'other')}" if traces > 1 else ""
        yield Text.assemble(("Warning: ", "bold yellow"), line(f"{trace.path}{others}: {notice.message}"))
    if verbose:
        for trace in result.traces:
            yield ""
            yield from _trace(trace, console, verbose, room)
        return
    focus = in_focus(result)
    yield ""
    yield line(f"{focus.path}: {focus.headline}")
    for note in focus.notes:
        yield line(f"Note: {note}")
    yield from advice(focus, verbose, room.entries)
    yield from memory(focus, verbose, room.entries)


def _rank_rows(ranks: Ranks, verbose: bool) -> list[tuple[str, dict[str, float], str]]:
    remarks = {ranks.typical: "typical"} if len(ranks.rows) > 2 else {}
    remarks |= {straggler.row: f"straggler: {straggler.why.replace('_', ' ')}" for straggler in ranks.stragglers}
    for outlier in ranks.outliers:
        remarks.setdefault(outlier.row, outlier.message)
    if verbose or len(ranks.rows) <= ROWS or ranks.rows[ranks.typical].rank is None:
        remarks |= {row: "" for row in range(len(ranks.rows)) if row not in remarks}
    return [(ranks.rows[row].label, dict(ranks.rows[row].shares), remark) for row, remark in remarks.items()]
