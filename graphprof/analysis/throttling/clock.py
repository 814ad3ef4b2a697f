"""Joins kernel drift with clock records: the edges come from kernels, the cause and the MHz from telemetry."""

from dataclasses import replace
from itertools import compress

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.window import Window
from graphprof.analysis.throttling.drift import RECOVERED, SLOW, Drift
from graphprof.analysis.throttling.samples import NVML_LAG_NS, ClockVerdict, kernel_mhz, probe_log
from graphprof.common.bundle import bundle
from graphprof.results.report import Clock, Region
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import ClockLog, Floats

# Cooldowns are too short when the GPU is still slow after this share of them.
MAX_UNRECOVERED_SHARE = 0.1


@bundle
class Throttling:
    """A GPU's throttling over the whole trace. clock_in() gives a window's part."""

    clock: Clock
    regions: tuple[Region, ...]
    lost: Floats | None  # for each row of the device's work, the time that the clock cost it
    rests: Intervals  # the cooldowns
    recovered: tuple[bool | None, ...]  # for each of them
    recorded: Intervals  # where a clock record shows throttling
    probe: ClockLog | None


def judge_clock(device: Device, drift: Drift, occupied: Intervals, rests: Intervals) -> Throttling:
    """`occupied` is the time in which the GPU worked, though the trace shows no kernel."""
    probe = probe_log(device)
    verdicts = _read_records(device, drift, occupied, probe)
    proofs = {source: verdict for source, verdict in verdicts.items() if len(verdict.throttled)}
    record = next(iter((proofs or verdicts).values()), None)
    regions: tuple[Region, ...] = ()
    lost = None
    if record and not proofs and _clears(record, drift.slow):
        drift = replace(drift, slow=Intervals.empty(), slowdown=None if len(drift.slow) else drift.slowdown)
        if cleared_by := tuple(source for source, each in verdicts.items() if each.steady and each.at_full_clock):
            clock = Clock(False, cleared_by, drift.slowdown)
        else:
            clock = Clock(slowdown=drift.slowdown, steady_mhz=record.peak_mhz)
            record = None  # its highest clock need not be the full one
    elif proofs or len(drift.slow):
        clock, regions, lost = _throttled(device, drift, proofs)
    else:
        clock = Clock(slowdown=drift.slowdown)
    if record:
        clock = replace(clock, peak_mhz=record.peak_mhz, throttled_mhz=record.throttled_mhz, cause=record.cause)
    recovered = _recovered(rests, drift, record)
    clock = replace(clock, cooldowns_long_enough=_long_enough(recovered))
    return Throttling(clock, regions, lost, rests, recovered, record.throttled if record else Intervals.empty(), probe)


def clock_in(window: Window, device: Device, drift: Drift, throttling: Throttling) -> tuple[Clock, Floats | None]:
    """The verdict for a window, against the whole trace's cool baseline, and the time lost there by kernel name."""
    clock, work, lost = throttling.clock, device.work, throttling.lost
    if window.is_whole:
        return clock, None if lost is None else _by_name(device, lost)
    rests, repeats = window.holds(throttling.rests.start).tolist(), drift.repeats
    inside = window.rows[repeats.rows]
    measured = clock.slowdown is not None and inside.any()
    clock = replace(
        clock,
        slowdown=repeats.slowdown(inside) if measured else None,
        cooldowns_long_enough=_long_enough(tuple(compress(throttling.recovered, rests))),
    )
    if not clock.throttled:
        return clock, None
    regions = throttling.regions
    slow = window.clip(Intervals.union([each.start_ns for each in regions], [each.end_ns for each in regions]))
    mhz = kernel_mhz(device)
    if not len(slow):
        held = not len(window.clip(throttling.recorded)) and window.rows.any() and (mhz[window.rows] > 0).all()
        verdict, evidence = (False, ("telemetry",)) if held and clock.peak_mhz else (None, ())
        long_enough = clock.cooldowns_long_enough
        return Clock(verdict, evidence, clock.slowdown, clock.peak_mhz, cooldowns_long_enough=long_enough), None
    low = mhz[window.clip(throttling.recorded).holds(work.start)]
    if (low := low[low > 0]).size:
        clock = replace(clock, throttled_mhz=float(np.median(low)))
    onset = int(slow.start[0])
    clock = replace(clock, onset_ns=onset, from_start=clock.from_start and onset < regions[0].end_ns)
    if lost is None:
        return clock, None
    lost = _by_name(device, lost * (window.durations / np.maximum(work.end - work.start, 1)))
    return replace(clock, lost_ns=max(round(lost.sum()), 0)), lost


def _by_name(device: Device, lost: Floats) -> Floats:
    return np.bincount(device.work.name, lost, len(device.trace.names)).astype(float)


def _read_records(device: Device, drift: Drift, occupied: Intervals, probe: ClockLog | None) -> dict[str, ClockVerdict]:
    """The verdicts of the clock records, by their names in Clock.evidence, the more trusted first."""
    verdicts: dict[str, ClockVerdict] = {}
    log = device.trace.clocks.get(device.id)
    if not log and not probe:
        return verdicts
    from graphprof.analysis.throttling.telemetry import read_clock  # imports pynvml, which is slow

    working = device.program | occupied
    if log and (verdict := read_clock(log, device, working)):
        verdicts["telemetry"] = verdict
    # Beside a heavy kernel the probe reads low at any clock, so it cannot overrule NVML or kernels that held steady.
    steady = (drift.slowdown is not None and not len(drift.slow)) or any(each.steady for each in verdicts.values())
    if probe and not steady and (verdict := read_clock(probe, device, working, lag=0)):
        verdicts["probe"] = verdict
    return verdicts


def _throttled(
    device: Device, drift: Drift, proofs: dict[str, ClockVerdict]
) -> tuple[Clock, tuple[Region, ...], Floats | None]:
    proof = next(iter(proofs.values()), None)
    from_start = proof is not None and proof.from_start
    # With no cool start and no rest, kernels have nothing to be compared with.
    measured = drift.slowdown is not None and (not from_start or (drift.repeats.rested and len(drift.slow) > 0))
    by_kernels = measured and len(drift.slow) > 0
    slow = drift.slow if by_kernels or proof is None else proofs.get("probe", proof).throttled
    if from_start:
        slow |= Intervals.union([device.start], slow.start[:1])
    lost = _lost_by_kernels(device, drift) if measured else _lost_by_clock(device, proof)
    clock = Clock(
        throttled=True,
        evidence=("kernels", *proofs) if by_kernels else tuple(proofs),
        slowdown=drift.slowdown if measured else None,
        onset_ns=int(slow.start[0]),
        from_start=from_start,
        lost_ns=None if lost is None else max(round(lost.sum()), 0),
        lost_basis=None if lost is None else "kernels" if measured else "clock",
    )
    proven = (proof.throttled if proof else Intervals.empty()).within(slow.start, slow.end) > 0
    regions = tuple(
        Region("throttle", start, end, "certain" if sure else "likely")
        for (start, end), sure in zip(slow.pairs(), proven.tolist(), strict=True)
    )
    return clock, regions, lost


def _clears(record: ClockVerdict, slow: Intervals) -> bool:
    """A steady clock overrules slow kernels only if it would have shown their drop."""
    visible = np.minimum(slow.end, record.until) - slow.start >= 2 * NVML_LAG_NS
    return record.steady and (not len(slow) or bool(visible.any()))


def _lost_by_kernels(device: Device, drift: Drift) -> Floats:
    lost = np.zeros(len(device.work))
    lost[drift.repeats.rows] = drift.repeats.took - drift.repeats.cool
    return lost


def _lost_by_clock(device: Device, record: ClockVerdict | None) -> Floats | None:
    """The time lost if every kernel followed the clock. Memory-bound ones do not, so this is an upper bound."""
    if record is None or record.peak_mhz is None:
        return None
    work = device.work
    speed = record.speed[np.maximum(np.searchsorted(record.time, work.start, "right") - 1, 0)]
    return np.where(device.kernels & ~device.collectives, (work.end - work.start) * (1 - speed), 0.0)


def _recovered(rests: Intervals, drift: Drift, record: ClockVerdict | None) -> tuple[bool | None, ...]:
    """Whether the GPU was at full speed after each rest.

    Kernels show it at once, but only against the trace's own start. A clock record is late, but absolute.
    """
    after = drift.at(rests.end, after=True)
    recovered, still_slow = after < RECOVERED, (after >= SLOW) & (len(drift.slow) > 0)
    known = recovered | still_slow
    if record:
        first = np.maximum(np.searchsorted(record.time, rests.start, "right") - 1, 0)
        stop = np.maximum(np.searchsorted(record.time, rests.end, "right"), first + 1)
        at_full_clock = np.r_[0, np.cumsum(record.speed == 1)]
        covered = (rests.start >= record.time[0]) & (rests.end <= record.until + NVML_LAG_NS)
        has_cool_baseline = not record.from_start or drift.repeats.rested
        by_record = covered & ~still_slow & ~(drift.recovers(rests) & has_cool_baseline)
        recovered = np.where(by_record, at_full_clock[stop] > at_full_clock[first], recovered)
        known |= by_record
    return tuple(each if is_known else None for each, is_known in zip(recovered.tolist(), known.tolist(), strict=True))


def _long_enough(recovered: tuple[bool | None, ...]) -> bool | None:
    known = [each for each in recovered if each is not None]
    return known.count(False) <= MAX_UNRECOVERED_SHARE * len(known) if known else None
