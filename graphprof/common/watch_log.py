"""What `watch` keeps on disk for one process: the contract between `capture` and the analyser.

Users keep these files, so a released field is never renamed or given another meaning. New fields need defaults.
"""

from typing import Annotated

import msgspec

FORMAT_VERSION = 1
VERSION_KEY = "graphprof_watch"
SUFFIX = ".watch.json"

_Amount = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_Mhz = Annotated[float, msgspec.Meta(gt=0, lt=1e6)]
_Name = Annotated[str, msgspec.Meta(pattern=r"^[a-z_]+\Z")]


class Point(msgspec.Struct, frozen=True):
    """Consecutive steps. Points are joined in pairs as a job grows."""

    step: _Amount  # the first
    steps: Annotated[int, msgspec.Meta(ge=1, lt=1 << 62)]
    mean_ns: _Amount
    longest_ns: _Amount
    mhz: _Mhz | None = None
    throttled: bool = False


class Slow(msgspec.Struct, frozen=True):
    """One slow step, or the first of a slowdown that lasted."""

    step: _Amount
    ns: _Amount  # of a lasting one, its usual step
    usual_ns: _Amount
    cause: _Name  # a key of results/slow_steps.py
    where: str = ""
    lasting: bool = False
    until: _Amount | None = None  # the step at which a lasting one was over
    trace: str | None = None  # the name of a file beside the log


class Traced(msgspec.Struct, frozen=True):
    name: str  # of a file beside the log
    step: _Amount  # the first that it holds
    steps: _Amount


class Overdue(msgspec.Struct, frozen=True):
    """A step that had not ended when the log was written."""

    step: _Amount
    ns: _Amount
    where: str
    stack: tuple[str, ...]  # outermost first


class WatchLog(msgspec.Struct, frozen=True):
    graphprof_watch: int  # FORMAT_VERSION. It is the first key, by which a log is known
    version: str  # of graphprof
    start_ns: _Amount  # since 1970
    end_ns: _Amount  # when it was written
    ended: bool  # False while the job runs, and after a kill
    steps: _Amount
    step_ns: _Amount | None  # the usual one
    rank: _Amount | None = None
    max_mhz: _Mhz | None = None
    series: tuple[Point, ...] = ()
    slow_steps: tuple[Slow, ...] = ()  # the costliest only
    slow_count: _Amount = 0  # with those that are not listed
    traces: tuple[Traced, ...] = ()
    overdue: Overdue | None = None
