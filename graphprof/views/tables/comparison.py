"""The tables of a Comparison."""

from graphprof.results.comparison import NamedKernel, TimeShare
from graphprof.views.tables.columns import COUNT, DURATION, KERNEL, NAME, SHARE, Column, Query, Table
from graphprof.views.tables.frames import Frames, own_frame

_FIGURES = (
    Column("GPU time", "gpu_ns", DURATION),
    Column("Share", "share", SHARE),
    Column("Kernels", "kernels", COUNT),
)
_BY_KERNEL = (Column("Kernel", "name", KERNEL), *_FIGURES)
_OP = Column("Op", "name", NAME, search=lambda row: Query(row.name, row.name))

OPS = Table("The graphed trace's kernel time, by op", "ops", TimeShare, (_OP, *_FIGURES))
MODULES = Table("Module or record_function", "modules", TimeShare, (Column("Module", "name", NAME), *_FIGURES))
HIDDEN = Table("Hidden in graph loops (estimated)", "hidden", TimeShare, _BY_KERNEL)
UNMATCHED = Table("Not matched", "unmatched", TimeShare, _BY_KERNEL)

FRAMES: Frames = {
    table.source: own_frame(table)
    for table in (OPS, MODULES, Table("Kernels", "kernels", NamedKernel), UNMATCHED, HIDDEN)
}
