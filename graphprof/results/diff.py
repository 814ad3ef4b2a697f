"""The Diff. Its public fields are the keys of `diff --json`, described in docs/diff.md."""

from dataclasses import dataclass, field
from typing import Literal

from graphprof.results.gate import Gate
from graphprof.results.memory import MemoryChange
from graphprof.results.report import SCHEMA_VERSION, Failure, Report
from graphprof.results.result import Result
from graphprof.trace.model import Notice

Verdict = Literal["slower", "faster", "same", "inconclusive"]
Basis = Literal["traced", "unprofiled"]  # the traced step at equal clock, or the one that a session timed
ClockSource = Literal["samples", "kernels", "unknown"]


@dataclass(frozen=True)
class TimeChange:
    """The time of an op, a kernel class or a cause in one step, at equal clock."""

    name: str
    before_ns: int
    after_ns: int


@dataclass(frozen=True)
class KernelChange:
    """A kernel's time in one step, at equal clock."""

    name: str
    op: str  # empty in a diff by classes
    before_ns: int
    after_ns: int
    before_calls: float
    after_calls: float
    status: Literal["kept", "resized", "renamed", "added", "removed"]
    before_name: str | None = None  # of a renamed kernel


@dataclass(frozen=True)
class KindChange:
    """The length of one kind of step, as recorded."""

    name: str
    before_ns: int  # where a run lacks the kind, of its usual step
    after_ns: int
    before_share: float  # of the steps
    after_share: float


@dataclass(frozen=True)
class DiffSide:
    path: str
    gpu: str  # the model's name
    rank: int | None
    device: int
    gpus: int  # how many the side has; the figures are of the one that the others wait for
    steps: int
    step_ns: int  # the mean over the whole cycle of the work, as recorded
    equal_clock_step_ns: int  # without the part that is known to be the clock's
    spread_ns: int
    mhz: float | None
    unprofiled_step_ns: int | None  # as a session timed it before the profiler started
    sketch: tuple[tuple[str, str, int], ...]  # as in TypicalStep


@dataclass(frozen=True, repr=False, kw_only=True)
class Diff(Result):
    """Whether a change made the step slower or faster, with the clock's part taken out.

    Changes are after / before - 1.
    """

    schema_version: int = SCHEMA_VERSION
    headline: str
    verdict: Verdict  # of the code
    step_change: float  # as recorded
    code_change: float | None  # of the step that `basis` names; None if it cannot be told
    code_change_range: tuple[float, float] | None  # for the least and the most that the clock can have done
    clock_change: float | None  # the clock's part of step_change; None where only a range is known
    clock_source: ClockSource
    noise: float
    before: DiffSide
    after: DiffSide
    causes: tuple[TimeChange, ...]  # each list has the largest change first
    ops: tuple[TimeChange, ...]
    kernels: tuple[KernelChange, ...]
    warnings: tuple[Notice, ...] = ()
    errors: tuple[Failure, ...] = ()
    gates: tuple[Gate, ...] = ()
    basis: Basis = "traced"
    kinds: tuple[KindChange, ...] = ()  # empty where all steps are alike
    worst_change: float = 0.0  # code_change with the steps that were left out, and with no clock that was not recorded
    doubt: str = ""  # what limits the answer most, and what to record for a sharper one
    memory: MemoryChange | None = None  # where both runs recorded it
    classes: tuple[TimeChange, ...] = ()  # in place of `ops`, where work may only have lost or gained its op
    streams_overlap: bool = False  # the times of ops, classes and kernels add up to more than the GPU worked
    _reports: tuple[Report, ...] = field(default=(), compare=False)  # of each side's one trace, to draw its steps from

    @property
    def sides(self) -> tuple[DiffSide, DiffSide]:
        return self.before, self.after
