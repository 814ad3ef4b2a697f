"""Busy time as compute, communication and copies, and the copies by direction."""

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.window import Window
from graphprof.results.advice import Copies
from graphprof.results.result import FrozenMap
from graphprof.trace.model import Direction, Pinning, WorkKind


def split_busy(device: Device, window: Window) -> FrozenMap[int]:
    busy, compute, copy = (window.clip(time).total for time in (device.busy, device.compute, device.only_copies))
    return FrozenMap({"compute": compute, "comm": busy - compute - copy, "copy": copy})


def list_copies(device: Device, window: Window) -> tuple[Copies, ...]:
    """The copies by direction and pinning, longest first. Each copy counts whole in the window in which it starts."""
    work = device.work
    rows = np.flatnonzero((work.kind == WorkKind.COPY) & window.rows)
    kinds = work.direction[rows] * len(Pinning) + work.pinning[rows]
    found = []
    for kind in np.unique(kinds).tolist():
        own = rows[kinds == kind]
        direction, pinning = Direction(kind // len(Pinning)), Pinning(kind % len(Pinning))
        moved, took = int(work.size[own].sum()), int(np.sum(work.end[own] - work.start[own]))
        found.append(
            Copies(
                direction=direction.name.lower(),
                pinning=pinning.name.lower() if pinning else None,
                calls=len(own),
                bytes=moved,
                total_ns=took,
                exposed_ns=(device.time_of(own) & device.only_copies).total,
                gb_per_s=moved / took if moved and took else None,
            )
        )
    return tuple(sorted(found, key=lambda copies: -copies.total_ns))
