"""The verdict on one limit of `--fail-on`."""

from dataclasses import dataclass
from typing import Literal

GateVerdict = Literal["passed", "failed", "not_judged"]


@dataclass(frozen=True)
class Gate:
    kind: str
    verdict: GateVerdict
    limit: float  # a share; for "step" ns, for a report's "memory" and "leak" bytes, and for "warnings" a count
    value: float | None  # in the limit's unit, for the worst GPU; None where it is not known
    message: str
    path: str | None = None  # of the worst GPU
    device: int | None = None
