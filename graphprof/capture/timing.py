"""The result of graphprof.bench."""

import dataclasses
import math
import statistics
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from graphprof._units import MS, count, duration, percent
from graphprof.capture.pacing import FEWEST_SAMPLES, Limits, Reading, Run


@dataclass(frozen=True)
class TimingSample:
    at_s: float  # when its burst began, from the first burst
    time_ms: float  # of one call
    clock_mhz: float
    dropped: bool  # for a clock under the tolerance


@dataclass(frozen=True, repr=False)
class Timing:
    """How long one call takes at full clock. `median_ms`, `spread_ms` and `clock_mhz` are NaN unless `steady`."""

    mode: str
    device: str
    steady: bool
    median_ms: float
    spread_ms: float  # the interquartile range
    clock_mhz: float  # the median over the kept samples
    full_clock_mhz: float
    dropped: int
    pause_ms: float  # the longest between two bursts
    calls_per_graph: int | None
    sustained_ms: float | None
    sustained_clock_mhz: float | None
    notes: tuple[str, ...]
    samples: tuple[TimingSample, ...]  # in order, the dropped ones too

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for JSON: NaN becomes None."""
        fields = {**dataclasses.asdict(self), "notes": list(self.notes)}
        fields["samples"] = list(fields["samples"])
        return {key: None if isinstance(value, float) and math.isnan(value) else value for key, value in fields.items()}

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each sample."""
        return import_module("graphprof.views.tables").frame(self)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        return import_module("graphprof.views.notebook").bundle(self)

    def __repr__(self) -> str:
        kept = count(len(self.samples) - self.dropped, "sample")
        headline = "No steady time"
        if self.steady:
            headline = (
                f"{_precise(self.median_ms)} at {self.clock_mhz:,.0f} MHz, spread {duration(self.spread_ms * MS)}"
            )
        lines = [f"{headline} ({self.mode}, {kept}, {self.dropped:,} dropped, {self.device})"]
        if self.sustained_ms is not None:
            change = f" ({self.sustained_ms / self.median_ms - 1:+.1%})" if self.steady and self.median_ms else ""
            lines.append(f"Sustained: {_precise(self.sustained_ms)} at {self.sustained_clock_mhz:,.0f} MHz{change}")
        return "\n".join([*lines, *self.notes])


def _precise(ms: float) -> str:
    """Four digits, since a timer's users look for differences of a percent."""
    value, unit = (ms * 1000, "us") if ms < 1 else (ms, "ms") if ms < 1000 else (ms / 1000, "s")
    return f"{value:#.4g}".rstrip(".") + f" {unit}"


def summarise(
    run: Run,
    sustained: list[Reading],
    limits: Limits,
    *,
    mode: str,
    device: str,
    calls_per_graph: int | None = None,
    notes: tuple[str, ...] = (),
) -> Timing:
    samples = tuple(
        TimingSample(reading.at_s - run.readings[0].at_s, reading.time_ms, reading.clock_mhz, dropped)
        for reading, dropped in zip(run.readings, run.dropped, strict=True)
    )
    kept = [sample for sample in samples if not sample.dropped and run.steady]
    times = [sample.time_ms for sample in kept]
    quartiles = statistics.quantiles(times, method="inclusive") if len(times) > 1 else [math.nan] * 3
    return Timing(
        mode=mode,
        device=device,
        steady=run.steady,
        median_ms=statistics.median(times) if kept else math.nan,
        spread_ms=0.0 if len(times) == 1 else quartiles[2] - quartiles[0],
        clock_mhz=statistics.median(sample.clock_mhz for sample in kept) if kept else math.nan,
        full_clock_mhz=run.full_mhz,
        dropped=sum(run.dropped),
        pause_ms=run.pause_ms,
        calls_per_graph=calls_per_graph,
        sustained_ms=statistics.median(reading.time_ms for reading in sustained) if sustained else None,
        sustained_clock_mhz=statistics.median(reading.clock_mhz for reading in sustained) if sustained else None,
        notes=(*_doubts(run, limits), *notes),
        samples=samples,
    )


def _doubts(run: Run, limits: Limits) -> list[str]:
    if not run.steady:
        typical = statistics.median(
            r.clock_mhz for r, dropped in zip(run.readings, run.dropped, strict=True) if dropped
        )
        remedy = "Raise budget_s or max_pause_ms, or lower burst_ms" if limits.cooldown else "Turn cooldown on"
        return [
            f"The clock did not hold: {sum(run.dropped):,} of {count(len(run.readings), 'sample')} ran at about "
            f"{typical:,.0f} MHz, {percent(1 - typical / run.full_mhz)} under {run.full_mhz:,.0f} MHz. {remedy}. "
            "If one call is enough to throttle this GPU, sustained=True gives the hot time."
        ]
    if (kept := run.dropped.count(False)) < FEWEST_SAMPLES:
        return [f"Only {count(kept, 'sample')} fit in {limits.budget_s:g} s. Raise budget_s for more."]
    return []
