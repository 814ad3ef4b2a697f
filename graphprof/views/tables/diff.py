"""The tables of a Diff."""

from dataclasses import replace

from graphprof.common.units import duration, signed_percent
from graphprof.results.causes import BY_KEY
from graphprof.results.diff import Diff, DiffSide, KernelChange, TimeChange
from graphprof.views.tables.columns import COUNT, DURATION, KERNEL, NAME, TEXT, Column, Format, Query, Table
from graphprof.views.tables.frames import Frames, own_frame

MIN_MOVED_SHARE = 0.002  # of the step; less is no news

_SIGNED_DURATION = Format(lambda ns: f"{'+' if ns > 0 else ''}{duration(ns)}")


def moved(diff: Diff) -> Diff:
    """The diff with only the rows that changed enough to be worth a line."""

    def shown(row: TimeChange | KernelChange) -> bool:
        return abs(row.after_ns - row.before_ns) >= MIN_MOVED_SHARE * diff.before.step_ns

    return replace(
        diff,
        ops=tuple(filter(shown, diff.ops)),
        classes=tuple(filter(shown, diff.classes)),
        causes=tuple(filter(shown, diff.causes)),
        kernels=tuple(filter(shown, diff.kernels)),
    )


def _change_ns(row: TimeChange | KernelChange, _: object) -> int:
    return row.after_ns - row.before_ns


def _what_changed(row: KernelChange, _: object) -> str | None:
    if row.status in ("kept", "resized") and row.before_calls != row.after_calls:
        return f"{row.before_calls:,g} to {row.after_calls:,g} calls"
    return {"kept": None, "resized": "new grid", "renamed": "replaces another"}.get(row.status, row.status)


def _gpu(side: DiffSide, _: object) -> str | None:
    which = f"GPU {side.device}" if side.rank is None else f"rank {side.rank}"
    return ", ".join(filter(None, [side.gpu, f"{which} of {side.gpus}" if side.gpus > 1 else ""])) or None


_FIGURES = (
    Column("Before", "before_ns", DURATION),
    Column("After", "after_ns", DURATION),
    Column("Change", "change_ns", _SIGNED_DURATION, _change_ns),
    Column(
        "Of the step",
        "step_share",
        Format(signed_percent),
        lambda row, diff: _change_ns(row, diff) / diff.before.equal_clock_step_ns,
    ),
)

SIDES = Table(
    "Runs",
    "sides",
    DiffSide,
    (
        Column("Run", "side", Format(str), lambda side, diff: "before" if side is diff.before else "after"),
        Column("Step", "step_ns", DURATION, lambda side, _: side.step_ns or None),
        Column("Spread", "spread_ns", DURATION, lambda side, _: side.spread_ns if side.step_ns else None),
        Column("Steps", "steps", COUNT, lambda side, _: side.steps if side.step_ns else None),
        Column("Clock", "mhz", Format("{:,.0f} MHz".format)),
        Column("GPU", "which_gpu", TEXT, _gpu),
        Column("Trace", "path", TEXT),
    ),
)
OPS = Table(
    "Ops, a step at equal clock",
    "ops",
    TimeChange,
    (Column("Op", "name", NAME, search=lambda row: Query(row.name, row.name)), *_FIGURES),
)
CLASSES = Table(
    "Classes, as many kernels have no op", "classes", TimeChange, (Column("Class", "name", NAME), *_FIGURES)
)
CAUSES = Table(
    "Where the step's time went",
    "causes",
    TimeChange,
    (*_FIGURES, Column("Cause", "name", Format(lambda key: BY_KEY[key].title if key in BY_KEY else key, "text"))),
)
KERNELS = Table(
    "Kernels",
    "kernels",
    KernelChange,
    (
        Column("Kernel", "name", KERNEL, search=lambda row: Query(row.name, row.op or None, row.before_name)),
        Column("Op", "op", TEXT, lambda row, _: row.op or None),
        *_FIGURES[:3],
        Column("How", "how", Format(str), _what_changed),
    ),
)

FRAMES: Frames = {table.source: own_frame(table) for table in (OPS, CLASSES, KERNELS, CAUSES, SIDES)}


def of_work(diff: Diff) -> Table:
    """The table of ops, or of the classes that stand in for them. A sum over streams is no share of the step."""
    table = CLASSES if diff.classes else OPS
    if diff.streams_overlap:
        return replace(table, title=f"{table.title}, summed over streams that overlap", columns=table.columns[:-1])
    return table
