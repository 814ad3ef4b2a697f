"""The lanes that plot a quantity: kernel slowdown, clock and power."""

import math
from dataclasses import replace

import numpy as np

from graphprof.common.units import duration
from graphprof.results.evidence import DeviceEvidence
from graphprof.results.report import DeviceReport
from graphprof.trace.model import Floats, Ints
from graphprof.views.timeline.scene import Lane, Series, Shape

MAX_POINTS = 8_000  # several to a pixel on any screen
# An axis covers at least this much, so that noise is not magnified into drama.
MIN_SLOWDOWN_PERCENT = 10
MIN_CLOCK_RANGE = 0.2
VISIBLE_GAP = 0.01  # of the span
OVERHANG = 0.06  # of an axis: a line may dip this far under it, which saves a whole step for a little noise
POWER_NOTE = "This reading lags: the driver averages it over up to a second, so it can be low while the GPU is capped"


def device_charts(device: DeviceReport, evidence: DeviceEvidence) -> list[Lane]:
    def near(time: Ints, value: Floats) -> tuple[Ints, Floats]:
        """A log may run for hours around the trace, and would set the axis."""
        first, last = np.searchsorted(time, [device.start_ns - device.span_ns, device.end_ns + device.span_ns])
        rows = slice(max(first - 1, 0), last + 1)
        return time[rows], value[rows]

    style = "throttle" if device.clock.throttled else "queued"  # grey, where the colour would claim a cause
    slowdown = series("slower than when cool", evidence.slowdown_time, evidence.slowdown * 100, style, "area")
    slowdown = [_broken_at_rests(line, device, evidence) for line in slowdown]
    clocks, power, limit, clock_note = [], [], None, ""
    if log := evidence.clock:
        read = series("SM clock", *near(log.time, log.sm_mhz), "line", "steps")
        clocks += [_without_lag(line, evidence.clock_lag_ns) for line in read]
        power += series("power", *near(log.time, log.power_w), "line", "steps")
        if len(sampled := log.time[np.isfinite(log.sm_mhz)]) > 1:
            lag, interval = duration(evidence.clock_lag_ns), duration(float(np.median(np.diff(sampled))))
            clock_note = f"Drawn {lag} early: the driver reports it that late. Sampled every {interval}"
        if len(limits := log.power_limit_w[np.isfinite(log.power_limit_w)]):
            limit = float(np.median(limits))
    if probe := evidence.probe:
        clocks += series("SM clock, by spin kernel", probe.time, probe.sm_mhz, "kernel", "dots")
    return [
        *chart("Kernel slowdown", "%", slowdown, covering=(0, MIN_SLOWDOWN_PERCENT)),
        *clock_chart(clocks, device.clock.peak_mhz, clock_note),
        *chart(
            "Power",
            "W",
            power,
            covering=(0,),
            guide=(limit, f"limit {limit:,.0f} W") if limit else None,
            note=POWER_NOTE,
        ),
    ]


def _without_lag(line: Series, lag: int) -> Series:
    """The line without NVML's lag, as the analysis reads it, or the line would fall later than the throttling.

    The last value holds.
    """
    return replace(line, time=np.r_[line.time - lag, line.time[-1]], value=np.r_[line.value, line.value[-1]])


def _broken_at_rests(line: Series, device: DeviceReport, evidence: DeviceEvidence) -> Series:
    """Nothing is slow while nothing runs, so the line stops at each gap that is wide enough to see."""
    rests = [idle.start[idle.lengths > device.span_ns * VISIBLE_GAP] for idle in evidence.idle.values()]
    starts = np.sort(np.concatenate([np.empty(0, np.int64), *rests]))
    places = np.searchsorted(line.time, starts, "right")
    return replace(line, time=np.insert(line.time, places, starts), value=np.insert(line.value, places, np.nan))


def clock_chart(lines: list[Series], peak_mhz: float | None, note: str = "") -> list[Lane]:
    top = peak_mhz or max((float(line.value.max()) for line in lines), default=0)
    guide = (peak_mhz, f"peak {peak_mhz:,.0f} MHz") if peak_mhz else None
    return chart("SM clock", "MHz", lines, covering=(top * (1 - MIN_CLOCK_RANGE),), guide=guide, note=note)


def chart(
    title: str,
    unit: str,
    lines: list[Series],
    *,
    covering: tuple[float, ...],
    guide: tuple[float, str] | None = None,
    note: str = "",
) -> list[Lane]:
    """One lane, or none if there is nothing to plot. Its axis takes in the values, the guide and `covering`."""
    if not lines:
        return []
    levels = np.concatenate([*(line.value for line in lines), covering, guide[:1] if guide else ()])
    limits = _rounded(np.nanmin(levels), np.nanmax(levels))
    return [Lane(title, "chart", series=lines, unit=unit, limits=limits, guide=guide, note=note)]


def series(name: str, time: Ints, value: Floats, style: str, shape: Shape) -> list[Series]:
    """One series, or none if nothing was measured."""
    measured = np.isfinite(value)
    time, value = _thinned(time[measured], value[measured])
    return [Series(name, time, value, style, shape)] if len(time) else []


def _thinned(time: Ints, value: Floats) -> tuple[Ints, Floats]:
    """Keeps each stretch's lowest and highest value, so that no dip is lost."""
    if len(time) <= MAX_POINTS:
        return time, value
    size = math.ceil(2 * len(time) / MAX_POINTS)
    stretches = np.pad(value, (0, -len(value) % size), "edge").reshape(-1, size)
    first = np.arange(0, len(time), size)
    kept = np.unique(np.r_[0, first + stretches.argmin(1), first + stretches.argmax(1), len(time) - 1])
    return time[kept], value[kept]


def _rounded(low: float, high: float) -> tuple[float, float]:
    step = 10.0 ** math.floor(math.log10((high - low or abs(high) or 1) / 2))
    bottom = math.floor((0 if -OVERHANG * high < low < 0 else low) / step)
    return float(f"{bottom * step:.6g}"), float(f"{max(math.ceil(high / step), bottom + 1) * step:.6g}")
