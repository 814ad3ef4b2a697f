"""What graphprof.tune returns."""

from dataclasses import dataclass
from typing import Literal

from graphprof.results.report import SCHEMA_VERSION
from graphprof.results.result import Result


@dataclass(frozen=True)
class Trial:
    """One set of remedies on the real step. What was not measured is None."""

    remedies: tuple[str, ...]
    status: Literal["kept", "no_gain", "wrong", "failed"]  # "no_gain": sound, but no better than the set that was kept
    step_ns: int | None
    peak_bytes: int | None  # allocated on the current GPU
    output_error: float | None  # relative, of the first step's worst output
    reason: str | None  # why it is wrong, or failed


@dataclass(frozen=True)
class Edit:
    """A remedy that needs a change to the program. Its times are predicted."""

    remedy: str
    step_after_ns: int  # with the best set, this edit and all before it
    saving_ns: int
    changes_results: bool
    where: str | None
    advice: str
    code: str | None


@dataclass(frozen=True, repr=False, kw_only=True)
class Tuning(Result):
    """The fastest set of remedies that computes what the step does, and the code that puts it on."""

    schema_version: int = SCHEMA_VERSION
    step_before_ns: int
    step_after_ns: int
    remedies: tuple[str, ...]
    output_error: float | None
    peak_before_bytes: int | None
    peak_after_bytes: int | None
    code: str  # empty if no remedy was kept
    plan: tuple[Edit, ...]
    trials: tuple[Trial, ...]
    notes: tuple[str, ...]
