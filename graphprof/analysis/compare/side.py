"""One GPU of one trace, as a sequence of kernels in launch order."""

import numpy as np

from graphprof.analysis.base.names import occurring
from graphprof.analysis.base.nest import NONE
from graphprof.analysis.base.origin_table import OriginTable
from graphprof.analysis.diagnose import DeviceDiagnosis
from graphprof.trace.model import Ints


class Side:
    """Columns are parallel to `rows`. A replay's kernels stay together, by start time."""

    def __init__(self, found: DeviceDiagnosis, table: OriginTable) -> None:
        self.device = device = found.device
        self.replays, self.loops = found.replays, found.loops
        hiding = np.array([loop.replay for loop in found.loops], np.int64)
        hidden = np.bincount(hiding, [loop.iterations for loop in found.loops], len(found.replays))
        self.iterations = 1 + hidden  # for each replay, how often its recorded kernels really ran
        work = device.work
        rows = np.flatnonzero(device.kernels)
        if (work.correlation[rows] > 0).all():
            rows = rows[np.argsort(work.correlation[rows], kind="stable")]
        self.rows = rows
        replay = np.full(len(work), NONE, np.int32)
        replay[self.replays.rows] = np.repeat(np.arange(len(self.replays)), np.diff(self.replays.bounds))
        self.replay: Ints = replay[rows]
        call = device.calls_of(rows)
        own = (self.replay == NONE) & (call >= 0)
        self.origin: Ints = np.full(len(rows), NONE, np.int32)  # by the kernel's own launch call
        self.origin[own] = table.of_calls(device.origins, call[own])
        self.stored: Ints = np.full(len(rows), NONE, np.int32)  # by the names that attach(graphs=True) stored
        if device.trace.record and device.trace.record.captured_graphs:
            stored = (self.replay != NONE) & (device.origins.work.op[device.trace_rows(rows)] != NONE)
            self.stored[stored] = table.of_work(device.origins.work, device.trace_rows(rows[stored]))


def tokens(graphed: Side, eager: Side) -> tuple[Ints, Ints, int]:
    """Both sides' kernels as numbers, and how many numbers there are.

    The launch size tells one kernel's uses apart. But a graph may be captured for a padded batch, so it counts only
    for names whose every size in the graphed trace also occurs in the eager one.
    """
    numbers: dict[str, int] = {}
    columns = []
    for side in (graphed, eager):
        work, table = side.device.work, side.device.trace.names
        name = np.zeros(len(table), np.int64)
        for code in occurring(work.name[side.rows]).tolist():
            name[code] = numbers.setdefault(table[code], len(numbers))
        columns.append(name[work.name[side.rows]] << 32 | work.size[side.rows].astype(np.int64) & 0xFFFFFFFF)
    keys, inverse = np.unique(np.concatenate(columns), return_inverse=True)
    in_eager = np.zeros(len(keys), bool)
    in_eager[inverse[len(graphed.rows) :]] = True
    resized = np.isin(keys >> 32, keys[~in_eager] >> 32)
    merged, token = np.unique(np.where(resized, keys >> 32 << 32, keys), return_inverse=True)
    return token[inverse[: len(graphed.rows)]], token[inverse[len(graphed.rows) :]], len(merged)
