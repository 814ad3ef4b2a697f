"""What a report keeps of a GPU's steps, so that `diff` needs no trace. docs/diff.md describes each key."""

from dataclasses import dataclass
from typing import Literal

from graphprof.results.result import FrozenMap

OTHER_KERNELS = "(other kernels)"

StepKind = Literal[
    "usual", "longer"
]  # "longer" steps come back in a fixed cycle, as an optimizer's among micro-batches
Oddness = Literal["first", "stray"]  # a step unlike those of its kind: the trace's first, or any other


@dataclass(frozen=True)
class StepKernel:
    """One kernel, copy or memset of one launch size under one op."""

    op: str
    name: str
    calls: float  # in a step
    gpu_ns: int  # in a step
    launch: int = 0  # equal for an equal grid and block; 0 if unknown
    shapes: int = 0  # equal for equal inputs of the op; 0 if they were not recorded
    computes: bool = True  # False for copies, memsets and collectives, whose time the SM clock does not set


@dataclass(frozen=True)
class TypicalStep:
    """The mean of one kind of a GPU's steps. The kind that takes the most time holds the other kinds."""

    device: int
    steps: int  # how many there were, of all kinds; with 0, the figures are of the whole span
    length_ns: int
    parts_ns: FrozenMap[int]  # by cause; they add up to length_ns but for rounding
    kernels: tuple[StepKernel, ...]
    mean_ns: int  # of all steps but the first
    spread_ns: int  # the standard deviation of this kind's lengths
    jitter_ns: int  # the same from each step to the next, which leaves out a clock that drifts
    gpu_bound_share: float  # of the GPU's work: the part that makes the step longer when it runs slower
    inferred: bool = False  # the steps were found from repetition
    launch_call_ns: int | None = None  # the median call that launches a kernel, which shows how fast the host ran
    launch_call_spread_ns: int = 0
    launch_calls: float = 0  # in a step; a graph's kernels need none
    mhz: float | None = None  # the SM clock, from samples or a log
    capped: bool = False  # a power or heat limit held the clock down
    slowdown: float | None = None  # of its repeated kernels against the trace's own cool start, where it throttled
    sketch: tuple[tuple[str, str, int], ...] = ()  # the median step in order, as (cause, op, ns)
    kind: StepKind | None = None  # None in a report from before kinds were told apart, which took the middle half
    phase: str | None = None  # a server's
    cycle: tuple[int, int] = (1, 1)  # (3, 4): the kind takes 3 of every 4 steps of its phase
    odd: Oddness | None = None
    count: int = 1  # the steps of this kind
    bursts: int = 1  # the runs of consecutive steps that they come in
    others: tuple["TypicalStep", ...] = ()

    @property
    def kinds(self) -> tuple["TypicalStep", ...]:
        return self, *self.others

    @property
    def busy_ns(self) -> int:
        """The time in which recorded work ran."""
        return sum(self.parts_ns.get(part, 0) for part in ("compute", "copy", "exposed_comm"))

    @property
    def work_ns(self) -> int:
        """The time in which the GPU worked or had work queued, which no faster host would shorten."""
        return self.busy_ns + sum(self.parts_ns.get(part, 0) for part in ("graph_hidden", "queued"))
