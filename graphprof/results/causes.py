"""Every cause that a report can name: its key in the JSON, its titles and its colours.

The analysis finds a cause's finding by its key, in `analysis/findings/<key>.py`.
"""

from typing import Literal, NamedTuple


class Cause(NamedTuple):
    key: str
    group: Literal["gap", "host", "busy", "trace"]  # idle time, a part of `host`, a part of the busy time, or none
    title: str  # in a legend of the page or of an exported trace
    label: str  # in a line of text
    # Okabe and Ito's hues, which stay apart under the common colour blindnesses.
    light: str
    dark: str
    terminal_colour: str = ""
    glyphs: str = ""  # for a bar in the terminal: one in Unicode, then one in ASCII
    finding: bool = False  # whether it has a file in analysis/findings
    fix: bool = False  # whether analysis/remedies has a remedy for it


def _host(key: str, title: str, label: str, light: str, dark: str) -> Cause:
    return Cause(key, "host", f"Host: {title}", label, light, dark, fix=True)


def _waste(key: str, title: str, label: str) -> Cause:
    """Kernels that take longer than they need to. They are compute, and have its colours."""
    return Cause(key, "trace", title, label, "#0072b2", "#3d9be0", fix=True)


_TABLE = (
    Cause("compute", "busy", "GPU work", "compute", "#0072b2", "#3d9be0", "blue", "█#"),
    Cause("exposed_comm", "busy", "Communication", "collectives", "#c9bcf2", "#5b489e", "magenta", "▆=", fix=True),
    Cause("copy", "busy", "Copies alone", "copies", "#1b2f6b", "#b4c6ff", "bright_blue", "▄c", fix=True),
    Cause("graph_hidden", "gap", "Hidden graph work", "hidden in graphs", "#3aa5e4", "#6cc4f5", "cyan", "▓%", True),
    Cause("cooldown", "gap", "Cooldown", "cooldown", "#009e73", "#22bd90", "green", "~~", True),
    Cause("dataloader", "gap", "Idle: data loader", "data loader", "#cc79a7", "#dc8fba", "red", "▒d", True, True),
    Cause("host", "gap", "Idle: host", "host", "#e69f00", "#e6a822", "yellow", "░h", True),
    Cause("profiler", "gap", "Idle: profiler", "profiler", "#d9cc2e", "#f0e442", "bright_black", "pp", True),
    Cause("queued", "gap", "Idle: queued", "queued", "#7d8590", "#8b949e", "bright_black", "·.", True),
    Cause("unknown", "gap", "Idle: unknown", "unknown", "#ccd1d8", "#464e58", "bright_black", "??", True),
    _host("sync", "lost its lead in a sync", "syncs", "#e69f00", "#e6a822"),
    _host("launch", "launching", "launching", "#f7d08a", "#f0d59a"),
    _host("allocator", "allocating memory", "the allocator", "#8a5a00", "#96650f"),
    _host("compile", "compiling", "compiling", "#9e1b32", "#d1495b"),
    _host("gc", "collecting garbage", "garbage collection", "#6b7a1e", "#7f9420"),
    _host("cpu_op", "an op on the CPU", "ops on the CPU", "#f08a6c", "#f79a7d"),
    Cause("stall", "host", "Host: stalled in an op that launches", "stalls inside ops", "#c4572e", "#d9774f"),
    _host("python", "outside any op", "code outside ops", "#b8a04a", "#b5a659"),
    _host("warmup", "first-time work", "first-time work", "#c9b8a3", "#75644c"),
    _waste("alignment", "Misaligned products", "alignment"),
    _waste("precision", "Float32 products", "precision"),
    _waste("layout", "Layout transposes", "layout"),
    _waste("fusion", "Unfused elementwise work", "fusion"),
    _waste("attention", "Attention that is written out", "attention"),
    _waste("optimizer", "An unfused optimizer", "the optimizer"),
    Cause("throttle", "trace", "Throttled", "throttling", "#d55e00", "#f57c2e", finding=True, fix=True),
    Cause("shared_gpu", "trace", "Another process", "another process", "#d55e00", "#f57c2e", fix=True),
    Cause("graph_unattributed", "trace", "Graph replay", "unnamed replays", "#7a5cc6", "#a48bea", finding=True),
    Cause("straggler", "trace", "Straggler", "straggler", "#d55e00", "#f57c2e"),
)

BY_KEY = {cause.key: cause for cause in _TABLE}

GAP_CAUSES = tuple(cause.key for cause in _TABLE if cause.group == "gap")  # the keys of `gap_ns`
HOST_CAUSES = tuple(cause.key for cause in _TABLE if cause.group == "host")  # the keys of `host_ns`
HOST_WAS_LATE = ("host", "dataloader", "cooldown", "profiler")  # the gaps before the next work had been launched
FIX_CAUSES = tuple(cause.key for cause in _TABLE if cause.fix)
# Findings that change how the rest of a report must be read, so they come before the fixes.
MISLEADING = ("graph_hidden", "cooldown", "throttle", "graph_unattributed")
PARTS = ("compute", "exposed_comm", *GAP_CAUSES)  # these add up to a GPU's span
DRAWN_PARTS = ("compute", "copy", *PARTS[1:])  # likewise, with copies shown apart
FINDING_KINDS = (*(cause.key for cause in _TABLE if cause.finding), "straggler")  # a straggler takes several traces

# What a stretch of this cause on a timeline tells its reader.
MEANINGS = {
    "exposed_comm": "Only collectives ran: sending, or waiting.",
    "graph_hidden": "A graph was running, and the profiler did not record its kernels.",
    "cooldown": "The program drained the GPU and slept.",
    "dataloader": "The host waited for a batch.",
    "host": "The host had not launched the next work yet.",
    "profiler": "The profiler's own overhead held the host, or only the clock probe was running.",
    "queued": "The next work was launched but had not started.",
    "unknown": "The trace does not say why nothing ran.",
    "copy": "Only memory copies ran.",
    "sync": "The host had waited for the GPU, and so had nothing queued.",
    "launch": "The host launched small kernels more slowly than they ran.",
    "allocator": "The host was getting memory from the driver, or giving it back.",
    "compile": "The host was compiling or autotuning.",
    "gc": "Python was collecting garbage.",
    "cpu_op": "The host was in a long op that launches nothing.",
    "stall": "The host was held for long inside an op that launches kernels. The trace does not show by what.",
    "python": "The host was outside any op for long.",
    "warmup": "The host was doing first-time work, such as loading kernels.",
    "throttle": "The GPU ran below its full clock.",
}
