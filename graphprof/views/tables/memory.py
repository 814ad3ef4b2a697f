"""The tables of a MemoryReport."""

from collections.abc import Callable
from typing import Any

from graphprof.common.units import byte_size
from graphprof.results.memory import PARTS, Growing, Holder, MemoryRemedy, MemoryReport, ModuleMemory
from graphprof.results.report import Report
from graphprof.views.tables.columns import COUNT, NAME, SHARE, Column, Format, Table
from graphprof.views.tables.frames import Frames, frame

BYTES = Format(byte_size)
_PLACE = Format(lambda where: where.rpartition("/")[2], "name")  # a narrow column would keep only the folders
_SIZE = (
    Column("Size", "bytes", BYTES),
    Column("Of the peak", "share", SHARE, lambda row, memory: row.bytes / max(memory.peak_bytes, 1)),
)

HOLDERS = Table(
    "Alive at the peak",
    "holders",
    Holder,
    (
        Column("Allocated by", "where", _PLACE),
        *_SIZE,
        Column("Blocks", "blocks", COUNT),
        Column("Part", "part", Format(PARTS.__getitem__, "text")),
    ),
)
MODULES = Table("Activations at the peak, by module", "modules", ModuleMemory, (Column("Module", "name", NAME), *_SIZE))
GROWING = Table(
    "Allocated and kept",
    "growing",
    Growing,
    (Column("Allocated by", "where", _PLACE), Column("A step", "bytes", BYTES)),
)
TABLES = (GROWING, HOLDERS, MODULES)
_LISTS = {table.source: table for table in (*TABLES, Table("Remedies", "remedies", MemoryRemedy))}


def _of_memory(table: Table) -> Callable[[Report], Any]:
    def build(report: Report) -> Any:
        owners = (((trace.path, trace.rank, each.device), each) for trace in report.traces for each in trace.memory)
        return frame(table, owners, ("path", "rank", "device"))

    return build


def _memory(report: Report) -> Any:
    traces = (((trace.path, trace.rank), trace) for trace in report.traces)
    return frame(Table("Memory", "memory", MemoryReport), traces, ("path", "rank"), without=_LISTS)


FRAMES: Frames = {"memory": _memory, **{f"memory_{name}": _of_memory(table) for name, table in _LISTS.items()}}
