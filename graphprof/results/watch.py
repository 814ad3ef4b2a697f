"""What `watch` saw of a whole job."""

from dataclasses import dataclass

from graphprof.common.watch_log import Overdue, Point
from graphprof.results.slow_steps import SlowStep


@dataclass(frozen=True)
class WatchedSlowStep(SlowStep):
    lasting: bool = False  # the first step of a slowdown, whose usual step `ns` is
    until: int | None = None  # the step at which that was over
    trace: str | None = None  # the path of a trace of the same slowdown, or of a later step that was slow alike
    rank: int | None = None


@dataclass(frozen=True)
class WatchedTrace:
    path: str
    step: int  # the job's number of the first step in it
    steps: int


@dataclass(frozen=True)
class WatchedProcess:
    path: str  # of its log
    rank: int | None
    steps: int
    step_ns: int | None
    ended: bool  # False while it runs, and after a kill
    written_ns: int  # since 1970
    overdue: Overdue | None


@dataclass(frozen=True)
class WatchReport:
    """The steps, the series and the clock are those of the first rank."""

    steps: int
    step_ns: int | None
    slow_steps: tuple[WatchedSlowStep, ...]
    unlisted: int  # further slow steps, less costly than those
    series: tuple[Point, ...]
    max_mhz: float | None
    traces: tuple[WatchedTrace, ...]
    processes: tuple[WatchedProcess, ...]
