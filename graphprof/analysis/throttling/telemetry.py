"""What a clock record says about the time in which the GPU worked."""

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.throttling.drift import MIN_LOAD
from graphprof.analysis.throttling.samples import EDGE_SLACK_NS, MAX_HOLE_NS, NVML_LAG_NS, ClockVerdict, valid_until
from graphprof.common.units import MS
from graphprof.trace import reasons as reason
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import ClockLog, Floats, Ints, Mask

MIN_CLEARED_NS = 3 * NVML_LAG_NS  # shorter work may be over before NVML shows its effect
FIRST_SAMPLE_NS = 10 * MS  # too soon after the start to show any effect of the work
# With a throttle reason set, any real drop counts. Without one, the drop must exceed a boost bin or two.
FLAGGED_DROP = 0.02
UNFLAGGED_DROP = 0.04
FAR_ABOVE = 0.15  # more than a power cap lets the clock wander
NEAR_POWER_LIMIT = 0.95
FAR_FROM_POWER_LIMIT = 0.8  # a capped GPU's reading wanders, but not this low
PROBE_ERROR = 0.1  # launch overhead made the probe read up to 7% low
HOT_C = 83  # the lowest slowdown temperature among current GPUs
# An idle GPU drops to a few hundred MHz, far under any working clock.
IDLE_CLOCK_SHARE = 0.5
IDLE_CLOCK_MHZ = 600


def read_clock(log: ClockLog, device: Device, working: Intervals, lag: int = NVML_LAG_NS) -> ClockVerdict | None:
    """None where the log has no clock during the work."""
    known = np.isfinite(log.sm_mhz) & (log.sm_mhz > 0)
    time, mhz, reasons = log.time[known] - lag, log.sm_mhz[known], log.reasons[known]
    load = working.within(time - NVML_LAG_NS, time + 1) / np.clip(time - device.start, 1, NVML_LAG_NS)
    during = (time >= device.start) & (time <= device.end) & (load > 0)
    if not during.any():
        return None
    bits = np.nan_to_num(reasons).astype(np.int64)
    flagged = bits & reason.THROTTLING != 0
    at_limit = log.power_w[known] >= NEAR_POWER_LIMIT * log.power_limit_w[known]
    rated = log.max_sm_mhz or (gpu.clock_mhz if (gpu := device.trace.gpus.get(device.id)) else None)
    under_rated = rated is not None and mhz.max() < (1 - (UNFLAGGED_DROP if lag else PROBE_ERROR)) * rated
    # With no reasons, power at the limit and a clock that never reached the rated one still show a cap.
    always_capped = under_rated and (np.isnan(reasons) & at_limit)[during].mean() > 0.5
    peak = rated if always_capped else _peak(mhz, flagged, during, rated)
    capped = flagged & (mhz < (1 - FLAGGED_DROP) * peak if peak else True)
    highest = peak or mhz.max()
    low = mhz < (1 - UNFLAGGED_DROP) * highest
    # The clock drops one refresh before its reason is set.
    flagged_times = np.r_[time[flagged], np.iinfo(np.int64).max // 2]
    capped |= low & (flagged_times[np.searchsorted(flagged_times, time)] - time <= 2 * NVML_LAG_NS)
    # A fall is from a clock that was higher: one that is still rising from idle was not throttled.
    fell = mhz < (1 - UNFLAGGED_DROP) * np.maximum.accumulate(mhz)
    capped |= np.isnan(reasons) & low & ((fell & (load >= MIN_LOAD)) | at_limit)
    for_reliability = bits & (reason.RELIABILITY | reason.IDLE) == reason.RELIABILITY
    capped |= for_reliability & fell & (load >= MIN_LOAD)
    throttled = capped & during
    stretches = Intervals.union(time[throttled], valid_until(time)[throttled])
    if not len(stretches := stretches & Intervals.union([device.start], [device.end])):
        throttled[:] = False
    # The lag varies, so only a sample that was really taken by the start can speak for the time before it.
    before = np.flatnonzero(time + lag <= device.start + FIRST_SAMPLE_NS)
    if throttled.any():
        cause = _throttle_cause(bits[throttled], at_limit[throttled], log.temperature_c[known][throttled])
    else:
        cause = _steady_cause(mhz[during], bits[during], low[during], rated)
    # A cap that a log without reasons shows only as power at the limit cannot be cleared.
    unclear = low | (np.isnan(reasons) & at_limit) | (cause == "idle")
    steady = not throttled.any() and (cause == "locked" or not unclear[during].any())
    # A flat clock may have been throttled all along, unless the reasons, the rated clock, or power and heat say not.
    relaxed = (log.power_w[known] < FAR_FROM_POWER_LIMIT * log.power_limit_w[known]) & (
        log.temperature_c[known] < HOT_C
    )
    unflagged = ~np.isnan(reasons) & ~(for_reliability & under_rated)
    at_full_clock = (rated is not None and not under_rated) or 2 * (unflagged | relaxed)[during].sum() > during.sum()
    return ClockVerdict(
        throttled=stretches,
        steady=bool(steady and _spans(log.time[known], device) and during.sum() > 1),
        at_full_clock=bool(at_full_clock),
        until=int(time[-1]),
        from_start=bool(len(before) and capped[before[-1]] and throttled[np.argmax(during)]),
        cause=cause,
        peak_mhz=peak,
        throttled_mhz=float(np.median(mhz[throttled])) if throttled.any() else None,
        time=time,
        speed=np.where(capped, mhz / (peak or np.nan), 1.0),
    )


def _peak(mhz: Floats, flagged: Mask, during: Mask, rated: float | None) -> float | None:
    """The unthrottled clock. Many GPUs never reach their rated maximum, so what was seen comes first."""
    if not flagged[during].any():
        return float(mhz.max())
    capped = np.median(mhz[flagged & during])
    free = mhz[~flagged]
    if (len(free) and free.max() >= capped) or (rated and mhz.max() >= (1 - FLAGGED_DROP) * rated):
        return float(mhz.max())
    # The reason stays set for a while after the clock is back, so a clock far above the usual one may be the full one.
    return rated or (float(mhz.max()) if capped < (1 - FAR_ABOVE) * mhz.max() else None)


def _throttle_cause(bits: Ints, at_limit: Mask, temperature: Floats) -> str | None:
    counts = {cause: int(np.count_nonzero(bits & mask)) for cause, mask in reason.CAUSES.items()}
    if not any(counts.values()):
        signs = {"reliability": bits & reason.RELIABILITY, "power_cap": at_limit, "thermal": temperature >= HOT_C}
        counts = {cause: int(np.count_nonzero(sign)) for cause, sign in signs.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _steady_cause(mhz: Floats, bits: Ints, low: Mask, rated: float | None) -> str | None:
    """Why the clock was low with no throttling, if it was."""
    flat = mhz.min() >= (1 - FLAGGED_DROP) * mhz.max()
    below_rated = rated is None or mhz.max() < (1 - UNFLAGGED_DROP) * rated
    if flat and (bits & reason.LOCKED).all() and below_rated:
        return "locked"
    far_below = mhz < IDLE_CLOCK_SHARE * rated if rated else mhz < IDLE_CLOCK_MHZ
    return "idle" if (low | far_below)[bits & reason.IDLE != 0].any() else None


def _spans(time: Ints, device: Device) -> bool:
    first = max(np.searchsorted(time, device.start) - 1, 0)
    around = time[first : np.searchsorted(time, device.end) + 1]
    return bool(
        device.end - device.start >= MIN_CLEARED_NS
        and time[0] <= device.start + EDGE_SLACK_NS
        and time[-1] >= device.end - EDGE_SLACK_NS
        and np.diff(around).max(initial=0) <= MAX_HOLE_NS
    )
