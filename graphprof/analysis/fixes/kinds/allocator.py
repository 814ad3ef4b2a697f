"""The host asks the driver for memory, or gives it back."""

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.fixes import host_work
from graphprof.analysis.fixes.proposal import Proposal, longest
from graphprof.analysis.idle.what_if import Change
from graphprof.analysis.totals import Totals
from graphprof.common.units import count, duration
from graphprof.trace.model import CallRole

# Of the wait. Giving memory back costs about as much as getting it again, so with less the pool is mostly growing.
MIN_FREEING_SHARE = 0.05


def propose(totals: Totals) -> Proposal | None:
    device, waited = totals.diagnosis.device, totals.host_idle["allocator"]
    if not waited.total:
        return None
    calls, traits = device.trace.calls, device.traits
    rows, costs = host_work.waited_for(totals, "allocator", calls, totals.diagnosis.host.time.calls(CallRole.ALLOCATOR))
    found = places.of_calls(device, rows, costs)
    by_name = np.bincount(calls.name[rows], costs)
    costliest = device.trace.names[int(np.argmax(by_name))]
    freeing = sum(by_name[code] for code in np.flatnonzero(by_name).tolist() if "Free" in device.trace.names[code])
    if not traits.is_torch:
        remedy = "Allocate once, before the work begins, and use the memory again."
    elif "Host" in costliest:
        remedy = "Allocate pinned buffers once, and use them again."
    elif freeing > MIN_FREEING_SHARE * by_name.sum():
        remedy = (
            "torch frees memory only in empty_cache() or when it runs out: remove that call, or else set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )
    else:
        remedy = "torch's memory pool is still growing. Warm up with the largest input before the steps that matter."
        if freeing:
            remedy += " Memory is also given back, which undoes a warm-up: remove any empty_cache() between steps."
    return Proposal(
        where=found.first,
        problem=f"The GPU waited {duration(waited.total)} while the host was in the driver's allocator "
        f"({count(len(rows), 'call')}, mostly {costliest}{f', from {found}' if found.first != costliest else ''}).",
        advice=remedy,
        # One cause is behind them all: what is freed in one place is allocated again in many others.
        change=Change(host_time=host_work.time_in(totals, "allocator", calls, rows)),
        example=longest(waited),
        condition="Without them",
    )
