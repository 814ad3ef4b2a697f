"""The tables of a Report."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from graphprof.common.units import duration
from graphprof.results import report as model
from graphprof.results.advice import Finding, PlanStep, WhatIf
from graphprof.results.compiling import GraphBreak, Recompile
from graphprof.results.report import Report
from graphprof.results.slow_steps import TracedSlowStep
from graphprof.results.watch import WatchedSlowStep
from graphprof.trace.model import Notice
from graphprof.views import slow_steps
from graphprof.views.tables import advice, busy, memory
from graphprof.views.tables.columns import (
    CAUSE,
    COUNT,
    DURATION,
    KERNEL,
    LIST,
    NAME,
    SHARE,
    TEXT,
    Column,
    Format,
    Table,
)
from graphprof.views.tables.events import events
from graphprof.views.tables.frames import Frames, frame, own_frame


def _each_at_full_clock(kernel: model.KernelTotal, _: object) -> float | None:
    return None if kernel.full_clock_ns is None else kernel.full_clock_ns / kernel.calls


def _idle_causes(step: model.Step, _: object) -> str:
    causes = sorted(filter(step.gap_ns.get, step.gap_ns), key=lambda cause: -step.gap_ns[cause])
    return ", ".join(f"{cause} {duration(step.gap_ns[cause])}" for cause in causes)


def _length(row: model.Gap | model.Step, _: object) -> int:
    return row.end_ns - row.start_ns


def _lasted(step: WatchedSlowStep, _: object) -> str | None:
    return None if not step.lasting else "to the end" if step.until is None else f"to step {step.until - 1:,}"


KERNELS = Table(
    "Top kernels",
    "top_kernels",
    model.KernelTotal,
    (
        Column("Kernel", "name", KERNEL),
        Column("Time", "total_ns", DURATION),
        Column("Share", "share", SHARE),
        Column("Calls", "calls", COUNT),
        Column("Each", "each_ns", DURATION, lambda kernel, _: kernel.total_ns / kernel.calls),
        Column(
            "At full clock",
            "each_full_clock_ns",
            DURATION,
            _each_at_full_clock,
            prefix=lambda device: ">= " if device.clock.lost_basis == "clock" else "",
        ),
    ),
)
GAPS = Table(
    "Largest gaps",
    "largest_gaps",
    model.Gap,
    (
        Column("Length", "length_ns", DURATION, _length),
        Column("At", "at_ns", DURATION, lambda gap, device: gap.start_ns - device.start_ns),
        Column("Cause", "cause", CAUSE, lambda gap, _: gap.host_cause or gap.cause),
        Column("The host was in", "ops", LIST),
    ),
)
HOST_OPS = Table(
    "Host ops that the GPU waited for",
    "host_ops",
    model.HostOp,
    (
        Column("Op", "name", NAME),
        Column("Idle", "idle_ns", DURATION),
        Column("Of the span", "share", SHARE, lambda op, device: device.share(op.idle_ns)),
    ),
)
STEPS = Table(
    "Steps",
    "steps",
    model.Step,
    (
        Column("Step", "name", TEXT),
        Column("Phase", "phase", TEXT),
        Column("Time", "length_ns", DURATION, _length),
        Column("Busy", "busy_share", SHARE, lambda step, _: step.busy_ns / max(step.end_ns - step.start_ns, 1)),
        Column("Idle", "idle", TEXT, _idle_causes),
    ),
)
SLOW_STEPS = Table(
    "Slow steps",
    "slow_steps",
    TracedSlowStep,
    (
        Column("Step", "label", TEXT, lambda step, _: step.name or f"{step.step:,}"),
        Column("Time", "ns", DURATION),
        Column("Usual", "usual_ns", DURATION),
        Column("The extra time went", "why", TEXT, lambda step, _: slow_steps.why(step)),
    ),
)
WATCHED_SLOW_STEPS = replace(
    SLOW_STEPS,
    row_type=WatchedSlowStep,
    columns=(
        Column("Rank", "rank", COUNT),
        Column("Step", "step", COUNT),
        *SLOW_STEPS.columns[1:-1],
        Column("Lasted", "lasted", Format(str), _lasted),
        SLOW_STEPS.columns[-1],
    ),
)
ERRORS = Table(
    "Files that could not be read",
    "errors",
    model.Failure,
    (Column("File", "path", TEXT), Column("Cause", "message", TEXT)),
)

# By the name that to_pandas() takes. The page, and the terminal and Markdown when verbose, draw those that have
# columns, in this order.
DEVICE_TABLES = {
    "kernels": KERNELS,
    "ops": busy.OPS,
    "shapes": busy.SHAPES,
    "modules": busy.MODULES,
    "gaps": GAPS,
    "host_ops": HOST_OPS,
    "regions": Table("Regions", "regions", model.Region),
    "steps": STEPS,
    "slow_steps": SLOW_STEPS,
    "copies": advice.COPIES,
    "queued_waits": advice.QUEUED_WAITS,
    "outside_graphs": advice.OUTSIDE_GRAPHS,
    "blockers": advice.BLOCKERS,
}


def _of_devices(table: Table) -> Callable[[Report], Any]:
    def build(report: Report) -> Any:
        devices = (((trace.path, trace.rank, each.id), each) for trace in report.traces for each in trace.devices)
        return frame(table, devices, ("path", "rank", "device"))

    return build


def _of_traces(table: Table) -> Callable[[Report], Any]:
    def build(report: Report) -> Any:
        traces = (((trace.path, trace.rank), trace) for trace in report.traces)
        return frame(table, traces, ("path", "rank"), without={each.source for each in DEVICE_TABLES.values()})

    return build


def _of_part(part: str, table: Table) -> Callable[[Report], Any]:
    """For a part that a trace may lack."""

    def build(report: Report) -> Any:
        owners = (((each.path, each.rank), owner) for each in report.traces if (owner := getattr(each, part)))
        return frame(table, owners, ("path", "rank"))

    return build


def _of_ranks(table: Table) -> Callable[[Report], Any]:
    return lambda report: frame(table, [((), report.ranks)] if report.ranks else [])


FRAMES: Frames = {
    **{name: _of_devices(table) for name, table in DEVICE_TABLES.items()},
    "events": events,
    "fixes": _of_traces(advice.FIXES),
    "plan": _of_traces(Table("Plan", "plan", PlanStep)),
    "what_if": _of_traces(Table("What if", "what_if", WhatIf)),
    **memory.FRAMES,
    "cpu_ops": _of_part("cpu", advice.CPU_OPS),
    "cpu_steps": _of_part("cpu", advice.CPU_STEPS),
    "breaks": _of_part("compile", Table("Graph breaks", "breaks", GraphBreak)),
    "recompiles": _of_part("compile", Table("Recompiles", "recompiles", Recompile)),
    "findings": _of_traces(Table("Findings", "findings", Finding)),
    "devices": _of_traces(Table("GPUs", "devices", model.DeviceReport)),
    "ranks": _of_ranks(Table("Ranks", "rows", model.RankRow)),
    "late_arrivals": _of_ranks(busy.LATE_ARRIVALS),
    "collectives": _of_ranks(busy.COLLECTIVES),
    "watch": lambda report: frame(WATCHED_SLOW_STEPS, [((), report.watch)] if report.watch else []),
    "warnings": _of_traces(Table("Warnings", "warnings", Notice)),
    "errors": own_frame(ERRORS),
}
