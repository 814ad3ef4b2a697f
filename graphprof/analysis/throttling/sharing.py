"""Another process on the same GPU. The driver gives each process the whole GPU in turn, for about 2 ms.

A trace shows only its own process. The other one's time slice lands inside a kernel, which then reads that much longer,
or between two, as a wait. Throttling slows every call a little; a slice adds the same long time to a few. And a slow
kernel of the program's own comes at a fixed place in the program, while slices come by the clock.
"""

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.window import Window
from graphprof.analysis.throttling.comparable_calls import same_work, undisturbed
from graphprof.common.bundle import bundle
from graphprof.common.units import MS, US
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Ints, Mask

# Slices measured 2.5 ms on an H200, and down to 0.5 ms where the other process ran out of work.
MIN_SLICE_NS = 500 * US
# Whole slices are this near their usual length. They show another process if they are this many, and this share of the
# time of all delays.
SLICE_TOLERANCE = 0.12
MIN_SLICES = 6
MIN_ALIKE_SHARE = 0.6
# A process that keeps the GPU busy runs for one turn between two slices: 2 ms on an H200, and the driver's settings
# lie in this range. A longer turn means that the other process had nothing to run.
TURN_NS = (700 * US, 12 * MS)
MAX_TURN_OVER_SLICE = 3
PAUSED_TURNS = 2.5  # a turn of this many usual ones is such a pause, and is left out of the mean
TURN_TOLERANCE = 0.15
MIN_STEADY_TURNS = 0.8
# Throttling lengthens a kernel by less than this. A slice adds about as much as the kernel's own turn, or more.
MIN_DELAY_SHARE = 0.35
# Slices hit most calls of a long kernel, so its usual time is taken from the fast end.
USUAL_QUANTILE = 0.1
MIN_CALLS = 4
# A kernel's time is known only if this share of its calls is near the usual time, or a slice above it.
NEAR_USUAL = 0.25
MIN_CLEAR_SHARE = 0.8
# A kernel takes its share of the slices by its share of the time. One that takes this much more is slow by itself.
MAX_EXCESS_SHARE = 0.35
# Delays that repeat at the same distances, counted in kernels, belong to the program.
MAX_PERIODIC_SHARE = 0.9
MAX_PERIOD = 64
MIN_PERIODS = 4
# Kernels are unlike if this share of them, at either end, are this many times apart in length.
UNLIKE_SHARE = 0.2
UNLIKE_RATIO = 1.5
# Once another process is found, any delay of up to this many usual slices a turn is taken for its doing.
MAX_SLICES_A_TURN = 1.5


@bundle
class Sharing:
    """The time that another process held the GPU. Empty where the trace shows no other process."""

    rows: Ints  # of the device's work: the kernels that a slice landed in
    delay: Ints  # how much longer each took
    waits: Intervals  # slices between kernels; they are part of the `queued` idle time
    slice_ns: int | None  # the usual length

    @classmethod
    def none(cls) -> "Sharing":
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), Intervals.empty(), None)

    def own_times(self, device: Device) -> Ints:
        """For each row of the device's work, its time without the other process's slices."""
        time = (device.work.end - device.work.start).astype(np.int64, copy=False)
        time[self.rows] -= self.delay
        return time

    def inside(self, device: Device, window: Window) -> int:
        """The kernels' delay in the window. A slice is taken to lie at its kernel's end: the trace does not say."""
        end = device.work.end[self.rows]
        return int(window.time.within(end - self.delay, end).sum())


def find_sharing(device: Device, queued: Intervals) -> Sharing:
    """`queued` is the idle time in which launched work waited, less what is known to be the program's own."""
    work = device.work
    waits = queued[queued.lengths >= MIN_SLICE_NS]
    if device.has_peers:
        waits = Intervals.empty()  # a wait for another GPU looks the same
    time = work.end - work.start
    long = device.kernels & ~device.collectives & (time >= MIN_SLICE_NS)
    if len(waits) + np.count_nonzero(long) < MIN_SLICES:
        return Sharing.none()
    place = _places(device)
    rows, delay = _delayed_kernels(device, long, place)
    waiting = device.next_work(waits.end)
    # A host node or an event holds up the same place every time.
    _, index, times_waited = np.unique(place[waiting], return_inverse=True, return_counts=True)
    by_chance = (2 * times_waited < _occurrences(place, np.unique(place[waiting])))[index]
    own_time = time.copy()
    own_time[rows] -= delay
    slice_ns = _slice_length(
        device,
        own_time,
        np.r_[rows, waiting[by_chance]],
        np.r_[delay, waits.lengths[by_chance]],
        np.arange(len(rows) + np.count_nonzero(by_chance)) < len(rows),
    )
    # A larger input slows the kernels beside the delayed ones too, and a slice does not.
    if slice_ns is None or any(_are_slow(rows + side, time, place) for side in (-1, 1)):
        return Sharing.none()
    longest = MAX_SLICES_A_TURN * slice_ns
    possible = delay <= longest * (1 + own_time[rows] // TURN_NS[0])
    return Sharing(rows[possible], delay[possible], waits[waits.lengths <= longest], slice_ns)


def _places(device: Device) -> Ints:
    """Equal for kernels between the same neighbours. One name and grid may serve several shapes, each at its place."""
    token = mix(device.work.name, device.work.size)
    return mix(token, np.roll(token, 1), np.roll(token, -1))


def _occurrences(values: Ints, wanted: Ints) -> Ints:
    """How often each of the sorted `wanted` occurs in `values`."""
    return np.bincount(np.searchsorted(wanted, values[np.isin(values, wanted)]), minlength=len(wanted))


def _delayed_kernels(device: Device, long: Mask, place: Ints) -> tuple[Ints, Ints]:
    """Calls that took far longer than the same work does otherwise: their rows, and by how much."""
    work = device.work
    rows = np.flatnonzero(device.kernels & np.isin(place, place[long]))
    time = (work.end - work.start)[rows]
    if len(rows):
        rows = rows[np.isin(place[rows], place[rows[_is_delayed(time, _usual(place[rows], time)[0])]])]
    if not len(rows) or not len(rows := rows[undisturbed(device)[rows]]):
        return rows, rows
    time = (work.end - work.start)[rows]
    usual, group = _usual(mix(place[rows], same_work(device, rows)), time)
    delayed = _is_delayed(time, usual)
    calls = np.bincount(group)
    clear = (
        np.bincount(group, delayed | (time - usual <= NEAR_USUAL * np.maximum(usual, 2 * MIN_SLICE_NS)))
        >= MIN_CLEAR_SHARE * calls
    )
    delayed &= (clear & (calls >= MIN_CALLS))[group]
    # The clock may change as well, so a delayed call is set against the last one before it that was not.
    order = np.argsort(group, kind="stable")
    plain = np.flatnonzero(~delayed[order])
    hit = np.flatnonzero(delayed[order])
    following = np.searchsorted(plain, hit)
    before, after = (order[plain[np.clip(each, 0, len(plain) - 1)]] for each in (following - 1, following))
    hit = order[hit]
    by_start = np.argsort(hit)
    return rows[hit][by_start], (time[hit] - time[np.where(group[before] == group[hit], before, after)])[by_start]


def _usual(key: Ints, time: Ints) -> tuple[Ints, Ints]:
    """For each call, the usual time of those with its key, and a number for that key."""
    _, group, calls = np.unique(key, return_inverse=True, return_counts=True)
    by_time = time[np.lexsort((time, group))]
    return by_time[np.cumsum(calls) - calls + (USUAL_QUANTILE * calls).astype(np.int64)][group], group


def _is_delayed(time: Ints, usual: Ints) -> Mask:
    return time - usual >= np.maximum(MIN_SLICE_NS, MIN_DELAY_SHARE * usual)


def _slice_length(device: Device, own_time: Ints, rows: Ints, delay: Ints, in_kernel: Mask) -> int | None:
    """The usual delay, if these delays in or before these rows are time slices."""
    if len(rows) < MIN_SLICES:
        return None
    order = np.lexsort((in_kernel, rows))
    rows, delay, in_kernel = rows[order], delay[order], in_kernel[order]
    # Slices that were cut short may be many, but hold little of the time. One huge delay must not hold most of it.
    weight = np.minimum(delay, np.quantile(delay, 0.75))
    by_delay = np.argsort(delay)
    usual = int(delay[by_delay[np.searchsorted(np.cumsum(weight[by_delay]), weight.sum() / 2)]])
    alike = np.abs(delay - usual) <= SLICE_TOLERANCE * usual
    if np.count_nonzero(alike) < MIN_SLICES or weight[alike].sum() < MIN_ALIKE_SHARE * weight.sum():
        return None
    # A slice may have landed anywhere inside its kernel, so a turn is known only to within that kernel's length.
    width = own_time[rows] * in_kernel
    turns = np.diff(np.cumsum(own_time)[rows] - own_time[rows] + width / 2)
    turn, slack = float(turns[turns <= PAUSED_TURNS * np.median(turns)].mean()), (width[1:] + width[:-1]) / 2
    if turn > min(MAX_TURN_OVER_SLICE * usual, TURN_NS[1]):
        return None
    stretched, waited = np.count_nonzero(alike & in_kernel), np.count_nonzero(alike & ~in_kernel)
    # No habit of the program adds one and the same time to kernels and to waits, or to short kernels and long ones.
    if min(stretched, waited) >= MIN_SLICES // 2 or _are_unlike(own_time[rows[alike & in_kernel]]):
        return usual
    # A process that runs out of work gives its turn up early, and then meets the slices as waits.
    steady = np.mean(np.abs(turns - turn) <= TURN_TOLERANCE * turn + slack)
    if stretched > waited and (turn < TURN_NS[0] or steady < MIN_STEADY_TURNS):
        return None
    # Turns may fall nearly into step with the program, but they slip by a kernel now and then, and stay steady.
    periodic = _is_periodic(np.diff(rows), exactly=steady == 1)
    return None if periodic or _favours_a_kernel(device, own_time, rows[in_kernel]) else usual


def _are_slow(rows: Ints, time: Ints, place: Ints) -> bool:
    """Whether these rows are far more often slow than other calls at their places, which may serve several shapes."""
    chosen = np.isin(np.arange(len(place)), rows)
    if not chosen.any():
        return False
    peers = np.flatnonzero(np.isin(place, place[chosen]))
    slow = time[peers] >= (1 + MIN_DELAY_SHARE) * _usual(place[peers], time[peers])[0]
    return bool(slow[chosen[peers]].mean() - slow.mean() > MAX_EXCESS_SHARE)


def _are_unlike(lengths: Ints) -> bool:
    if len(lengths) < 2 * MIN_SLICES:
        return False
    short, long = np.quantile(lengths, [UNLIKE_SHARE, 1 - UNLIKE_SHARE])
    return bool(long >= UNLIKE_RATIO * short)


def _is_periodic(distances: Ints, *, exactly: bool) -> bool:
    periods = range(1, min(max(len(distances) // MIN_PERIODS, 1), MAX_PERIOD) + 1)
    share = 1 if exactly else MAX_PERIODIC_SHARE
    return any(np.mean(distances[period:] == distances[:-period]) >= share for period in periods)


def _favours_a_kernel(device: Device, own_time: Ints, rows: Ints) -> bool:
    if not len(rows):
        return False
    name, size = device.work.name, len(device.trace.names)
    hit_share = np.bincount(name[rows], minlength=size) / len(rows)
    time_share = np.bincount(name, own_time, size) / max(own_time.sum(), 1)
    return bool((hit_share - time_share).max() > MAX_EXCESS_SHARE)
