"""Idle time while the host waited for a batch."""

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base.host import outermost
from graphprof.analysis.findings.building import gap_finding, is_notable
from graphprof.analysis.totals import Totals
from graphprof.common.units import duration
from graphprof.results.advice import Finding, Place
from graphprof.trace.model import HostRole, Ints

SLOW_BATCH_SHARE = 0.1  # of the longest wait; taking a batch that is ready costs far less
RARE_WAITS_SHARE = 0.8  # of all the time spent on taking batches
# Slow workers also deliver in bursts, of one batch each. Bursts of fewer batches than this are that, and no epochs.
MIN_EPOCH = 5

_RESTARTS = (
    "If the late batch begins an epoch, the workers are being started again: set persistent_workers=True. If it comes "
    "once in num_workers batches, they are too slow: add more, or make each sample cheaper."
)


def find(totals: Totals) -> Finding | None:
    return gap_finding(totals, "dataloader", *words(totals)) if is_notable(totals.report, "dataloader") else None


def words(totals: Totals) -> tuple[str, str]:
    longest = duration(int(totals.idle["dataloader"].lengths.max()))
    problem, workers = (
        f"The GPU sat idle while the host waited for a batch, for up to {longest} at a time.",
        has_workers(totals),
    )
    if rare := rare_waits(totals):
        return f"{problem} {rare}", _RESTARTS
    if workers is False:
        advice = "The loader has no workers, so it loads between steps. Set num_workers above 0."
    elif workers:
        advice = "The loader's workers do not keep up. Raise num_workers, or make each sample cheaper."
    else:
        advice = "Load batches ahead in more worker processes, or make each sample cheaper."
    advice += " An IterableDataset must shard itself by get_worker_info(), or each worker repeats its samples."
    return problem, advice


def rare_waits(totals: Totals) -> str | None:
    """A sentence, where a loader with workers has its batches ready but for one wait, or one at a fixed interval."""
    device = totals.diagnosis.device
    host, rows = device.trace.host, totals.diagnosis.host.time.events(HostRole.BATCH_WAIT)
    rows = outermost(host, rows)
    took = host.end[rows] - host.start[rows]
    slow = np.flatnonzero(took >= SLOW_BATCH_SHARE * took.max(initial=0))
    period = np.diff(slow) if len(slow) > 1 else np.array([len(rows)])
    is_rare = period.min() == period.max() >= MIN_EPOCH and took[slow].sum() >= RARE_WAITS_SHARE * took.sum()
    if not is_rare or not has_workers(totals):
        return None
    return f"Only one batch {'in every' if len(slow) > 1 else 'of'} {period[0]:,} is late."


def has_workers(totals: Totals) -> bool | None:
    """Whether the loaders that the GPU waited for all load in other processes. None where their marks do not say."""
    trace = totals.diagnosis.device.trace
    marks = " ".join(trace.names[code] for code in np.unique(trace.host.name[_waits(totals)]).tolist())
    if "SingleProcess" in marks:
        return False
    return True if "MultiProcessing" in marks else None


def loader_place(totals: Totals) -> tuple[str, Place]:
    place = places.of_events(totals.diagnosis.device, _waits(totals)[:1], np.ones(1), named=False).place
    return (
        f"the data loader at {place.file}:{place.line} ({place.function})" if place.file else "the data loader",
        place,
    )


def _waits(totals: Totals) -> Ints:
    device = totals.diagnosis.device
    host, rows = device.trace.host, device.activity.events(HostRole.BATCH_WAIT)
    return rows[totals.idle["dataloader"].within(host.start[rows], host.end[rows]) > 0]
