"""The options of `graphprof run`, and how they reach each Python that the command starts."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass

VARIABLE = "GRAPHPROF_RUN"


@dataclass(frozen=True)
class TraceOptions:
    """What `--trace` records. A window begins `delay` seconds after the first use of a GPU, or after each signal."""

    folder: str
    delay: float = 0
    duration: float | None = None  # None is until the program ends
    on_signal: bool = False
    with_stack: bool = False
    record_shapes: bool = True
    memory: bool = False

    def __str__(self) -> str:
        length = f"{self.duration:g} s" if self.duration else "the whole run"
        trigger = " on each signal" if self.on_signal else ""
        return f"{length}{trigger}{f', after a delay of {self.delay:g} s,' if self.delay else ''} in {self.folder}"


@dataclass(frozen=True)
class RunOptions:
    trace: TraceOptions | None = None
    attach: bool = False
    graphs: bool = False
    all_ranks: bool = False
    watch: str | None = None  # the folder

    @property
    def graphs_off_throughout(self) -> bool:
        """Otherwise the program starts as it would alone, and any switching is done while a profiler runs."""
        return not (self.attach or self.graphs or self.watch)

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The default options need no variable, unless an outer `graphprof run` has set one."""
        if self == RunOptions() and VARIABLE not in environ:
            return {}
        return {VARIABLE: json.dumps(dataclasses.asdict(self), separators=(",", ":"))}

    @classmethod
    def from_variables(cls, environ: Mapping[str, str]) -> "RunOptions":
        fields = json.loads(environ.get(VARIABLE) or "{}")
        trace = fields.pop("trace", None)
        return cls(TraceOptions(**trace) if trace else None, **fields)
