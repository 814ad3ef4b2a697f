"""rocprofv3's `*_results.db`. It is read through its views, since the tables behind them change between releases."""

from typing import Any

from graphprof.trace.files.database import Database, opened_database
from graphprof.trace.files.limits import Refusal
from graphprof.trace.files.source import Progress, Source
from graphprof.trace.model import GpuProperties, Trace
from graphprof.trace.op_inputs import decoded
from graphprof.trace.rocprof.records import Copy, Dispatch, Records, Region, gpu_properties

# A record's own id is `stack_id`. Its `corr_id` is one that the program may add.
_COMMON = ("start", "end", "pid", "stack_id")
_LAUNCH = [f"{size}_{axis}" for size in ("grid", "workgroup") for axis in "xyz"]
_LARGE_TABLES = ("rocpd_kernel_dispatch_", "rocpd_memory_copy_", "rocpd_region_")  # the run's id follows


def read(path: str, source: Source, progress: Progress | None) -> Trace:
    with opened_database(path, source, progress, "copy it again, or record again") as database:
        if not database.has("kernels"):
            raise Refusal("it is a rocpd database with no `kernels` view, so rocprofv3 did not finish writing it")
        database.expect([table for table in database.tables if table.startswith(_LARGE_TABLES)])
        records, gpus = Records(), _gpus(database)
        for rows in database.row_batches("kernels", [*_COMMON, "agent_type_index", "stream_id", *_LAUNCH], ["name"]):
            records.add_dispatches([_dispatch(*row) for row in rows])
        numbers = [*_COMMON, "stream_id", "size", "src_agent_type_index", "dst_agent_type_index"]
        for rows in database.row_batches("memory_copies", numbers, ["src_agent_type", "dst_agent_type", "name"]):
            records.add_copies([_copy(*row) for row in rows])
        for rows in database.row_batches("regions", [*_COMMON, "tid"], ["category", "name", "extdata"]):
            records.add_regions([_region(*row) for row in rows])
        database.check_any_read()
        return records.trace(path, "rocpd", gpus, database.notices("Copy it again."))


def _dispatch(start: int, end: int, pid: int, id: int, gpu: int, stream: int, *rest: Any) -> Dispatch:
    return Dispatch(start, end, pid, id, gpu, stream, str(rest[6] or "unknown"), rest[:3], rest[3:6])


def _copy(start: int, end: int, pid: int, id: int, stream: int, size: int, *rest: Any) -> Copy:
    indexes, kinds, name = rest[:2], rest[2:4], rest[4]
    ends = [index for index, kind in zip(indexes, kinds, strict=True) if kind == "GPU"] or [0]
    return Copy(start, end, pid, id, ends[0], stream, str(name), size, ends[0] != ends[-1])


def _region(start: int, end: int, pid: int, id: int, tid: int, category: Any, name: Any, extra: Any) -> Region:
    """A range is named after the ROCTx function that opened it, and its own text is in `extdata`."""
    return Region(start, end, pid, id, tid, str(category), str(_fields(extra).get("message") or name))


def _gpus(database: Database) -> dict[int, GpuProperties]:
    agents = database.rows("rocpd_info_agent", ["type_index", "type", "product_name", "extdata"])
    return {
        number: gpu_properties(_fields(extra) | {"product_name": name})
        for number, kind, name, extra in agents
        if kind == "GPU" and isinstance(number, int)
    }


def _fields(text: Any) -> dict[str, Any]:
    found = decoded(text) if isinstance(text, str | bytes) else None
    return found if isinstance(found, dict) else {}
