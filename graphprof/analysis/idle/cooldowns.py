"""Cooldowns: the program drained the GPU and slept. Untraced host work looks the same, so inference is strict."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphprof.analysis.base import names
from graphprof.analysis.base.device import Device
from graphprof.analysis.base.host import spans
from graphprof.analysis.base.launches import blocking_downloads
from graphprof.analysis.idle.gaps import LATENCY_NS, Waits
from graphprof.analysis.throttling.drift import RECOVERED, Drift
from graphprof.common.bundle import bundle
from graphprof.common.units import MS, US
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import HostKind, Mask

# Shorter sleeps are yields and polls, and shorter silences are ordinary Python between two ops.
MIN_SLEEP_NS = 200 * US
MIN_SILENCE_NS = 500 * US
# Sleeps this close together are one loop that polls until it may go on.
SAME_REST_NS = 200 * US
# A sleep is nearly all of its gap. Host work is spread over ops.
MIN_SILENT_SHARE = 0.5

# A timer repeats its length to within a tenth, plus the scheduler's wake-up jitter.
REGULAR_SHARE = 0.1
REGULAR_NS = 100 * US
# In the median a timer is far steadier than that, and steadier than computing is.
TIMER_JITTER_SHARE = 0.005
TIMER_JITTER_NS = 55 * US
MIN_REPEATS = 3
NEIGHBOURS = 7  # judged among these, so that a run may change its sleep between phases
REGULAR_MAJORITY = 0.7  # of those neighbours; a sleep may be interrupted now and then
MAX_OVERSLEEP = 2.0  # times the usual length, which a busy host can add to one sleep

# Only long kernels draw enough power to need cooling; a burst of launch-bound ones does not.
HEAVY_KERNEL_NS = 100 * US
HEAVY_BURST_NS = 1 * MS
HEAVY_SHARE = 0.5
# A rest that is short beside its burst cools little. After a model's step that is a scheduler; only a benchmark rests
# so briefly on purpose. A model shows by its layers: this many different kernels that each come back this often.
MIN_REST_SHARE = 0.2
LAYER_KERNELS = 6
MIN_LAYERS = 4
# Or by more different kernels in one burst than anyone times together.
MAX_BENCHMARK_KERNELS = 32


@bundle
class Cooldowns:
    certain: Intervals
    likely: Intervals


def find_cooldowns(device: Device, waits: Waits, hidden: Intervals, drift: Drift) -> Cooldowns:
    activity = device.activity
    long = waits.unlaunched.lengths >= MIN_SLEEP_NS
    gaps, thread = waits.unlaunched[long], waits.thread[long]
    loading = activity.loading(gaps, thread)
    sleeps = activity.sleeping(gaps, thread) - loading - hidden
    sleeps = Intervals.union(sleeps.start, sleeps.end, bridge=SAME_REST_NS)
    idle = device.idle - hidden
    certain = idle.trim(activity.cooldown_marks | sleeps[sleeps.lengths >= MIN_SLEEP_NS])
    silences = _silences(device, gaps, thread, loading | hidden | activity.profiler_overhead)
    silences = silences[certain.within(silences.start, silences.end) == 0]
    if not len(silences):
        return Cooldowns(certain, silences)
    paced = _regular(silences) & _after_heavy_bursts(device, silences, hidden, drift)
    return Cooldowns(certain, silences[paced | drift.recovers(silences)])


def _silences(device: Device, gaps: Intervals, thread: np.ndarray, explained: Intervals) -> Intervals:
    """Stretches after a sync in which the launching thread left no trace, and might have been asleep."""
    activity = device.activity
    # Where frames were recorded, a sleep would be among them.
    keep = ~activity.have_frames(thread) & (gaps.lengths >= MIN_SILENCE_NS) & _drained(device, gaps)
    gaps, thread = gaps[keep], thread[keep]
    if not len(gaps):
        return gaps
    silent = gaps - activity.working(gaps, thread) - explained - _labelled_work(device, gaps)
    whole = gaps.lengths[np.searchsorted(gaps.start, silent.start, "right") - 1]
    return silent[(silent.lengths >= MIN_SILENCE_NS) & (silent.lengths > MIN_SILENT_SHARE * whole)]


def _drained(device: Device, gaps: Intervals) -> Mask:
    """Whether the host waited for the work before each gap, in a sync or a blocking download."""
    returns = device.activity.syncing().end
    returns = np.sort(np.r_[returns, device.work.end[blocking_downloads(device.work)]])
    return np.searchsorted(returns, gaps.end) > np.searchsorted(returns, gaps.start - LATENCY_NS)


def _labelled_work(device: Device, gaps: Intervals) -> Intervals:
    """Annotations inside a gap: the program says what it did there."""
    host = device.trace.host
    rows = np.flatnonzero(host.kind == HostKind.ANNOTATION)
    rows = rows[gaps.within(host.start[rows], host.end[rows]) == host.end[rows] - host.start[rows]]
    return spans(host, rows[~names.matching(device.trace.names, host.name[rows], names.REST_LABEL)])


def _nearby(values: np.ndarray) -> np.ndarray:
    """For each value, a row of its neighbours and itself."""
    width = min(NEIGHBOURS, len(values))
    return sliding_window_view(values, width)[np.clip(np.arange(len(values)) - width // 2, 0, len(values) - width)]


def _regular(silences: Intervals) -> Mask:
    lengths = silences.lengths
    if len(lengths) < MIN_REPEATS:
        return np.zeros(len(lengths), bool)
    nearby = _nearby(lengths)
    usual = np.median(nearby, axis=1)
    tolerance = REGULAR_SHARE * usual + REGULAR_NS
    steady = (np.abs(nearby - usual[:, None]) <= tolerance[:, None]).mean(axis=1) >= REGULAR_MAJORITY
    regular = steady & (lengths >= usual - 2 * tolerance) & (lengths <= MAX_OVERSLEEP * usual)
    # Among many irregular stalls, a few fall alike by chance.
    if 2 * regular.sum() < len(regular):
        return np.zeros(len(lengths), bool)
    jitter = np.abs(lengths - usual) / (TIMER_JITTER_SHARE * usual + TIMER_JITTER_NS)
    return regular & (np.median(jitter[regular]) <= 1)


def _after_heavy_bursts(device: Device, silences: Intervals, hidden: Intervals, drift: Drift) -> Mask:
    work = device.work
    start, end = np.r_[device.start, silences.end[:-1]], silences.start
    long = device.kernels & ~device.collectives & (work.end - work.start >= HEAVY_KERNEL_NS)
    heavy = (device.time_of(long) | hidden).within(start, end)
    burst = np.maximum(end - start, 1)
    is_heavy = np.median(_nearby((heavy >= HEAVY_BURST_NS) & (heavy >= HEAVY_SHARE * burst)), axis=1) >= 0.5
    long_enough = np.median(_nearby(silences.lengths / burst), axis=1) >= MIN_REST_SHARE
    if (long_enough | ~is_heavy).all():
        return is_heavy
    # A short rest after which kernels are faster than before it did cool the GPU, whatever ran.
    helped = drift.at(silences.start, after=False) - drift.at(silences.end, after=True) >= RECOVERED
    is_model_step = np.median(_nearby(_are_model_steps(device, silences) & ~helped), axis=1) >= 0.5
    return is_heavy & (long_enough | ~is_model_step)


def _are_model_steps(device: Device, silences: Intervals) -> Mask:
    """Whether the burst before each silence is a step of a model."""
    name = device.work.name[device.kernels].astype(np.int64)
    key = np.searchsorted(silences.end, device.work.start[device.kernels], "right") << 32 | name
    keys, returns = np.unique(key[np.r_[True, np.diff(key) != 0][: len(key)]], return_counts=True)
    kernels, in_layers = (np.bincount(keys >> 32, each, len(silences) + 1) for each in (None, returns >= MIN_LAYERS))
    return ((in_layers >= LAYER_KERNELS) | (kernels > MAX_BENCHMARK_KERNELS))[:-1]
