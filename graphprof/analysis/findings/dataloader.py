"""Idle time while the host waited for a batch."""

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.findings.building import gap_finding, is_notable
from graphprof.analysis.totals import Totals
from graphprof.common.units import duration
from graphprof.results.advice import Place
from graphprof.results.report import Finding
from graphprof.trace.model import HostRole, Ints


def find(totals: Totals) -> Finding | None:
    return gap_finding(totals, "dataloader", *words(totals)) if is_notable(totals.report, "dataloader") else None


def words(totals: Totals) -> tuple[str, str]:
    longest = duration(int(totals.idle["dataloader"].lengths.max()))
    workers = has_workers(totals)
    if workers is False:
        advice = "The loader has no workers, so it loads between steps. Set num_workers above 0."
    elif workers:
        advice = "The loader's workers do not keep up. Raise num_workers, or make each sample cheaper."
    else:
        advice = "Load batches ahead in more worker processes, or make each sample cheaper."
    advice += " An IterableDataset must shard itself by get_worker_info(), or each worker repeats its samples."
    return f"The GPU sat idle while the host waited for a batch, for up to {longest} at a time.", advice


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
