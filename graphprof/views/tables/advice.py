"""The tables of a Report that say where host time and copies went, and what graphs would change."""

from graphprof.results import advice as model
from graphprof.views.tables.columns import COUNT, DURATION, KERNEL, NAME, SHARE, TEXT, Column, Format, Table

_WORDS = Format(lambda key: key.replace("_", " "), "text")

FIXES = Table(
    "Fixes",
    "fixes",
    model.Fix,
    (
        Column("Remedy", "remedy", TEXT),
        Column("Saves", "saving_ns", DURATION),
        Column("Step after", "step_after_ns", DURATION),
        Column("Where", "where", TEXT),
        Column("Advice", "advice", TEXT),
    ),
)
COPIES = Table(
    "Copies",
    "copies",
    model.Copies,
    (
        Column("Time", "total_ns", DURATION),
        Column("Alone", "exposed_ns", DURATION),
        Column("Calls", "calls", COUNT),
        Column("MB", "bytes", Format(lambda size: f"{size / 1e6:,.1f}")),
        Column("GB/s", "gb_per_s", Format("{:,.1f}".format)),
        Column("Host memory", "pinning", TEXT),
        Column("Copies", "direction", _WORDS),
    ),
)
QUEUED_WAITS = Table(
    "Long waits of launched work",
    "queued_waits",
    model.QueuedWait,
    (
        Column("Before", "before", KERNEL),
        Column("Time", "total_ns", DURATION),
        Column("Waits", "count", COUNT),
        Column("Stream", "stream", Format(str)),
    ),
)
OUTSIDE_GRAPHS = Table(
    "Outside graphs",
    "graphs.outside",
    model.EagerOp,
    (
        Column("Op", "name", KERNEL),
        Column("Time", "gpu_ns", DURATION),
        Column("Share", "share", SHARE),
        Column("Kernels", "calls", COUNT),
    ),
)
BLOCKERS = Table(
    "What blocks a capture",
    "graphs.blockers",
    model.Blocker,
    (
        Column("Times", "count", COUNT),
        Column("Where", "where", TEXT),
        Column("Why it blocks a capture", "message", TEXT),
    ),
)
CPU_OPS = Table(
    "Ops by self time",
    "ops",
    model.CpuOp,
    (
        Column("Op", "name", NAME),
        Column("Self time", "self_ns", DURATION),
        Column("Share", "share", SHARE),
        Column("Calls", "calls", COUNT),
    ),
)
CPU_STEPS = Table(
    "Steps",
    "steps",
    model.CpuStep,
    (
        Column("Time", "length_ns", DURATION, lambda step, _: step.end_ns - step.start_ns),
        Column("Data loader", "dataloader_ns", DURATION),
        Column("Step", "name", TEXT),
    ),
)
