"""The tables of kernel time, and of collectives matched across ranks."""

from graphprof.results.busy import ModuleTotal, OpTotal, ShapeTotal, rate
from graphprof.results.collectives import CollectiveTotal, LateArrival
from graphprof.results.report import DeviceReport
from graphprof.views.tables.columns import COUNT, DURATION, NAME, OF_LIMIT, SHARE, TEXT, Column, Format, Query, Table

_RATE = Format(rate)
_TIME = (Column("Time", "gpu_ns", DURATION), Column("Share", "share", SHARE), Column("Kernels", "kernels", COUNT))
_RATES = (
    Column("TFLOP/s", "tflops", _RATE),
    Column("Of compute", "flops_share", OF_LIMIT, lambda op, _: None if op.tflops is None else op.peak_share),
    Column("GB/s", "gb_per_s", _RATE),
    Column("Of bandwidth", "bandwidth_share", OF_LIMIT),
    Column("Saves at limit", "saving_at_limit_ns", DURATION),
)
_MEGABYTES = Column("MB", "bytes", Format(lambda size: rate(size / 1e6)))
_BUS = Column("Bus GB/s", "bus_gb_per_s", _RATE)


def _what_is_lacking(op: OpTotal, device: DeviceReport) -> str | None:
    """What all of a GPU's ops lack is said once, and not here."""
    if op.tflops is None and op.gb_per_s is None:
        others_have = any(each.tflops or each.gb_per_s for each in device.ops)
        return f"no rate: {op.no_rate or 'its op is not known'}" if op.no_rate or others_have else None
    if op.peak_share is None and any(each.peak_share for each in device.ops):
        return "no limit: the peak for its type is not known"
    return None


_OP = Column(
    "Op", "op", NAME, lambda row, _: row.name, search=lambda row: Query(row.name, row.name), remark=_what_is_lacking
)

OPS = Table("Kernel time by op", "ops", OpTotal, (_OP, *_TIME, *_RATES))
SHAPES = Table(
    "Kernel time by op and shape",
    "shapes",
    ShapeTotal,
    (
        Column(
            "Op and inputs",
            "call",
            NAME,
            lambda row, _: f"{row.name} {row.dtype or ''} {row.shapes}".strip(),
            search=lambda row: Query(f"{row.name} {row.shapes}".strip(), row.name),
            remark=_what_is_lacking,
        ),
        *_TIME[:2],
        *_RATES,
    ),
)
MODULES = Table(
    "Kernel time by module",
    "modules",
    ModuleTotal,
    (
        Column("Module", "name", NAME),
        *_TIME,
        Column("Backward", "backward_ns", DURATION, lambda row, _: row.backward_ns or None),
    ),
)
LATE_ARRIVALS = Table(
    "Latest arrivals at collectives",
    "late_arrivals",
    LateArrival,
    (
        Column("Late GPU", "gpu", TEXT),
        Column("By", "late_ns", DURATION),
        Column("Collective", "name", TEXT),
        Column("Group", "group", TEXT),
        Column("Then took", "transfer_ns", DURATION),
        _BUS,
        Column("Meanwhile it was", "instead", TEXT),
    ),
)
COLLECTIVES = Table(
    "Matched collectives",
    "collectives",
    CollectiveTotal,
    (
        Column("Collective", "name", TEXT),
        Column("Group", "group", TEXT),
        Column("Calls", "calls", COUNT),
        Column("Waiting", "late_ns", DURATION),
        Column("Transfer", "transfer_ns", DURATION),
        _MEGABYTES,
        _BUS,
    ),
)
