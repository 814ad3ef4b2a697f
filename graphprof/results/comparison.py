"""The Comparison. Its public fields are the keys of `compare --json`, described in docs/graphs.md."""

from dataclasses import dataclass, field

from graphprof.common.origin import Origin
from graphprof.results.evidence import Evidence
from graphprof.results.report import SCHEMA_VERSION, TraceReport
from graphprof.results.result import Result
from graphprof.trace.model import Ints, Mask, Notice


@dataclass(frozen=True)
class TimeShare:
    name: str
    gpu_ns: int
    share: float
    kernels: int


@dataclass(frozen=True)
class NamedKernel:
    """The graphed trace's kernels of one name and one origin."""

    name: str
    op: str
    shapes: str | None
    module: str | None
    stack: tuple[str, ...]
    gpu_ns: int
    kernels: int


@dataclass(frozen=True)
class StepTimes:
    graphed_ns: int
    eager_ns: int
    saved_ns: int


@dataclass(frozen=True)
class ComparisonEvidence:
    graphed: Evidence
    eager: Evidence | None
    origins: tuple[Origin, ...]  # each has an op: failing a real one, the annotation or NO_OP
    origin: Ints  # for each row of the graphed trace's work, an index into origins; -1 where it has none
    inferred: Mask  # the origin comes from alignment, not from the row's own launch call


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Result):
    """A graphed trace's real kernel times under the names that an ungraphed trace gives them."""

    schema_version: int = SCHEMA_VERSION
    headline: str
    attributed_share: float  # of the graphed trace's recorded kernel time
    matched_share: float  # also counts kernels that were matched, but launched outside any op
    ops: tuple[TimeShare, ...]
    modules: tuple[TimeShare, ...]
    kernels: tuple[NamedKernel, ...]
    unmatched: tuple[TimeShare, ...]  # by kernel name
    hidden: tuple[TimeShare, ...]  # the kernels that filled the whitespace; shares are of the hidden time
    step: StepTimes | None
    warnings: tuple[Notice, ...]
    graphed: TraceReport
    eager: TraceReport | None  # None where the graphed trace holds its own capture
    _evidence: ComparisonEvidence = field(compare=False)
