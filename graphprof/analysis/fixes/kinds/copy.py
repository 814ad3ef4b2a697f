"""The GPU does nothing but copy to or from the host."""

import re

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base.rows import both, either
from graphprof.analysis.fixes.proposal import Proposal, longest
from graphprof.analysis.idle.gaps import LATENCY_NS
from graphprof.analysis.idle.what_if import Change
from graphprof.analysis.totals import Totals
from graphprof.common.units import US, count, duration
from graphprof.trace.model import Direction, Ints, Mask, Pinning

# A shorter copy is all latency. What it costs is the host's wait for it, which is a sync.
BULK_COPY_NS = 100 * US
# What pinned copies reach, in GB/s, by the first digit of the compute capability: PCIe 5 from Hopper on, PCIe 4 with
# Ampere, PCIe 3 before. Used where the trace has no pinned copy to measure.
PINNED_RATES = {9: 50, 8: 24, 0: 12}
# Overlap can hide no more than there is compute. With less than this share of the copies' time, it is no remedy.
MIN_HIDDEN_SHARE = 0.5

_TORCH_SAVE = re.compile(r"torch[/\\]serialization\.py\(\d+\): save$")
_VERBS = {Direction.HOST_TO_DEVICE: "upload", Direction.DEVICE_TO_HOST: "download", Direction.PEER: "peer transfer"}


def _bulk(totals: Totals) -> Mask:
    work = totals.diagnosis.device.work
    return np.isin(work.direction, list(_VERBS)) & (work.end - work.start >= BULK_COPY_NS)


def bulk_copy_calls(totals: Totals) -> Ints:
    """The calls of large copies, and the sync with which a blocking copy ends. They belong to this fix."""
    host, calls = totals.diagnosis.host.time, totals.diagnosis.device.trace.calls
    own = host.call_of_work[_bulk(totals)]
    own = own[own >= 0]
    following = both(own + 1, host.syncs)
    return either(own, following[calls.start[following] - calls.end[following - 1] <= LATENCY_NS])


def propose(totals: Totals) -> Proposal | None:
    device = totals.diagnosis.device
    work, bulk = device.work, np.flatnonzero(_bulk(totals) & (totals.window.durations > 0))
    alone = totals.window.clip(device.only_copies)
    if not (exposed := alone.within(work.start[bulk], work.end[bulk])).any():
        return None
    kind = work.direction[bulk] * len(Pinning) + work.pinning[bulk]
    alike = kind == np.argmax(np.bincount(kind, exposed))
    rows = bulk[alike]
    pinning = Pinning(work.pinning[rows[0]])
    found = places.of_work(device, rows, exposed[alike])
    time, moved, took = (
        alone & device.time_of(rows),
        int(work.size[rows].sum()),
        int(np.sum(work.end[rows] - work.start[rows])),
    )
    verb = _VERBS[Direction(work.direction[rows[0]])]
    copies = count(len(rows), verb)
    memory = f" with {pinning.name.lower()} memory" if pinning else ""
    rate = f" ({moved / 1e6:,.0f} MB at {moved / took:.3g} GB/s)" if moved else ""
    origin = f", from {found}" if (device.origins_of(rows).op >= 0).all() else ""
    hidden = totals.report.work_ns["compute"] / time.total
    syncs = None
    if pinning == Pinning.PAGEABLE and moved and (share := 1 - moved / _pinned_rate(totals) / took) > 0:
        torch = " (pin_memory=True and non_blocking=True)" if device.traits.is_torch else ""
        advice, condition = f"Use pinned memory, and copy without blocking{torch}.", "Pinned,"
        if _is_in_torch_save(totals, rows[np.argmax(exposed[alike])]):
            advice = (
                "torch.save copies through pageable memory. Save less often, or copy the tensors to pinned buffers "
                "and save those."
            )
        syncs = bulk_copy_calls(totals) if verb == "upload" else None  # the host needs what it downloads
    elif pinning == Pinning.MANAGED:
        advice, condition = "Prefetch the pages before the kernels need them, or use device memory.", "Halved,"
        share = 0.5
    elif hidden >= MIN_HIDDEN_SHARE:
        advice, condition = "Copy on a stream of its own, a step ahead, so that it runs beside compute.", "Overlapped,"
        share, syncs = min(hidden, 1), bulk_copy_calls(totals)
    else:
        advice = "There is too little compute to hide them. Move less: keep the data on the GPU, or use a smaller type."
        share, condition = 0.5, "With half the bytes"
    return Proposal(
        where=found.first,
        problem=f"For {duration(time.total)} the GPU only copied: {copies}{memory}{rate}{origin}.",
        advice=advice,
        change=Change(gpu_time=time, gpu_share=share, syncs=syncs),
        example=longest(time),
        condition=condition,
        estimate=True,
    )


def _is_in_torch_save(totals: Totals, row: int) -> bool:
    call = totals.diagnosis.host.time.call_of_work[[row]]
    _, stacks = totals.diagnosis.device.origins.stacks(call[call >= 0])
    return any(_TORCH_SAVE.search(frame) for stack in stacks for frame in stack)


def _pinned_rate(totals: Totals) -> float:
    """In bytes a ns, which is GB/s."""
    device = totals.diagnosis.device
    work, pinned = device.work, _bulk(totals) & (device.work.pinning == Pinning.PINNED)
    if work.size[pinned].any():
        return float(work.size[pinned].sum() / (work.end - work.start)[pinned].sum())
    gpu = device.trace.gpus.get(device.id)
    # AMD numbers its chips differently, and all that are in use have PCIe 4 or later.
    major = 8 if device.trace.platform == "rocm" else gpu.capability[0] if gpu and gpu.capability else 0
    return next(rate for least, rate in PINNED_RATES.items() if major >= least)
