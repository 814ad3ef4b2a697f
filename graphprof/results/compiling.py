"""What torch.compile cost a program."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GraphBreak:
    where: str
    reason: str  # empty where only the trace's regions show the break
    ns: int = 0  # the host's time in the trace for leaving compiled code there and entering it again
    count: int = 0  # how often the trace passed it


@dataclass(frozen=True)
class Recompile:
    where: str
    reason: str  # the guard that failed last; empty where only the trace's regions show it
    count: int
    ns: int | None = None


@dataclass(frozen=True)
class Compiling:
    """What torch.compile did.

    A session knows of the whole process, as far as torch remembers. Else only the trace counts, but for the
    recompiles: a region's name tells how many its frame has had since the process began.
    """

    compiles: int
    ns: int
    breaks: tuple[GraphBreak, ...]  # costliest first
    recompiles: tuple[Recompile, ...]  # likewise
    whole_process: bool
    truncated: bool = False  # the compilations and recompiles are the process's latest only
