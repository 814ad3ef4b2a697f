"""Graph replays: GPU events that share one launch."""

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.hashing import mix
from graphprof.common.bundle import bundle
from graphprof.trace.model import CallRole, Ints, Mask, WorkKind


@bundle
class Replays:
    """A GPU's graph replays, in launch order.

    Replay `i` is `rows[bounds[i]:bounds[i + 1]]` of the device's work, by start.
    """

    rows: Ints
    bounds: Ints
    start: Ints
    end: Ints

    def __len__(self) -> int:
        return len(self.start)

    def members(self, replay: int) -> Ints:
        return self.rows[self.bounds[replay] : self.bounds[replay + 1]]

    @property
    def first(self) -> Ints:
        return self.rows[self.bounds[:-1]]

    def total(self, values: Ints | Mask) -> Ints:
        """The sum over each replay of a column parallel to `rows`."""
        return np.add.reduceat(values, self.bounds[:-1], dtype=np.int64) if len(self) else np.zeros(0, np.int64)


def find_replays(device: Device) -> Replays:
    work, launches = device.work, device.launches
    told = device.own(launches.made_by(device.activity.calls(CallRole.GRAPH_LAUNCH)))
    told |= (work.graph != 0) | (work.kind == WorkKind.GRAPH)
    # Kineto does not record cuGraphLaunch, so a replay may show only as events that share an id with no call.
    rows = np.flatnonzero((told | device.own(launches.call < 0)) & (work.correlation > 0))
    shared = _grouped(device, rows[np.argsort(work.correlation[rows], kind="stable")])
    sizes = np.diff(shared.bounds)
    has_kernel = shared.total(work.kind[shared.rows] == WorkKind.KERNEL) > 0
    is_replay = (shared.total(told[shared.rows]) > 0) | ((sizes > 1) & has_kernel)
    return shared if is_replay.all() else _grouped(device, shared.rows[np.repeat(is_replay, sizes)])


def _grouped(device: Device, rows: Ints) -> Replays:
    if not len(rows):
        return Replays(rows, np.zeros(1, np.int64), rows, rows)
    ids = device.work.correlation[rows]
    firsts = np.flatnonzero(np.r_[True, ids[1:] != ids[:-1]])
    end = np.maximum.reduceat(device.work.end[rows], firsts)
    return Replays(rows, np.r_[firsts, len(rows)], device.work.start[rows[firsts]], end)


def signatures(device: Device, replays: Replays) -> Ints:
    """Equal for replays of the same kernels, in whatever order their streams ran them."""
    return replays.total(mix(device.work.name[replays.rows]))
