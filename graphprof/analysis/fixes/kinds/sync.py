"""The host waits for the GPU, and so has nothing queued when the GPU is done."""

import re

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base import names
from graphprof.analysis.base.host import spans
from graphprof.analysis.base.launches import blocking_downloads
from graphprof.analysis.base.nest import NONE
from graphprof.analysis.base.rows import without
from graphprof.analysis.fixes.kinds.copy import bulk_copy_calls
from graphprof.analysis.fixes.proposal import Proposal
from graphprof.analysis.idle.what_if import Change
from graphprof.analysis.totals import Totals
from graphprof.common.units import count
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Ints, Mask

_FETCH = re.compile("^aten::(_local_scalar_dense|item)$")

# By a part of the place's name. The first that fits is used.
_REMEDIES = (
    (
        ("aten::item", "aten::is_nonzero", "aten::_local_scalar_dense", "aten::equal", "aten::allclose"),
        "Keep the value on the GPU (torch.where for a branch, a running tensor for a log) and read it only rarely.",
    ),
    (
        ("aten::index", "aten::nonzero", "aten::masked_select", "aten::unique", "aten::_unique", "aten::repeat_inter"),
        "Its output's size depends on the data. Use a form of fixed size: torch.where, or a product with the mask.",
    ),
    (("aten::to", "aten::copy_", "Memcpy"), "Copy through pinned memory without blocking, and use the result later."),
)
_ANY_SYNC = "Unless the host needs the result at once, remove the wait, or launch the next work before it."


def propose(totals: Totals) -> Proposal | None:
    device, host = totals.diagnosis.device, totals.diagnosis.host
    calls = device.trace.calls
    syncs = without(host.time.syncs, bulk_copy_calls(totals)) if len(host.time.syncs) else host.time.syncs
    syncs = syncs[totals.window.holds(calls.end[syncs]) & (calls.start[syncs] < device.work.start[-1])]
    syncs = without(syncs, host.time.drains) if len(syncs) else syncs
    syncs = syncs[~_follows_unrecorded_download(totals, syncs)]
    if not len(syncs) or not totals.host_idle["sync"].total:
        return None
    burst = _bursts(totals, syncs)
    # A sync costs the idle time from its start to the next one's, which its burst shares.
    idle = totals.host_idle["sync"].within(calls.start[syncs], np.r_[calls.start[syncs[1:]], device.end])
    found = places.of_calls(device, syncs, (np.bincount(burst, idle) / np.bincount(burst))[burst])
    worst = int(np.argmax(idle * found.chosen))
    remedy = next((text for ops, text in _REMEDIES if any(op in found.first for op in ops)), _ANY_SYNC)
    return Proposal(
        where=found.first,
        problem=f"{found} {found.verb('keeps', 'keep')} the host from running ahead "
        f"({count(len(np.unique(burst[found.chosen])), 'wait')} for the GPU).",
        advice=remedy + device.traits.how_to_see_the_code,
        change=Change(host_time=_own_time(totals, syncs[found.chosen])),
        example=(int(calls.start[syncs[worst]]), int(calls.end[syncs[worst]] + idle[worst])),
        condition=found.verb("Without it", "Without them"),
    )


def _follows_unrecorded_download(totals: Totals, syncs: Ints) -> Mask:
    """Such a download has already made the host wait for the GPU, and would still do so without the sync."""
    work, start = totals.diagnosis.device.work, totals.diagnosis.device.trace.calls.start[syncs]
    last = np.maximum(np.searchsorted(work.start, start) - 1, 0)
    unrecorded = totals.diagnosis.host.time.call_of_work[last] < 0
    return blocking_downloads(work)[last] & unrecorded & (work.end[last] <= start)


def _own_time(totals: Totals, syncs: Ints) -> Intervals:
    """The calls, and the ops around them that do nothing but fetch a value: those would go with the wait."""
    device = totals.diagnosis.device
    host, launches = device.trace.host, device.trace.calls.start[device.activity.launches]
    ops = device.origins.ops.around(*device.activity.moments(syncs))
    ops = ops[ops != NONE]
    only_wait = np.searchsorted(launches, host.start[ops]) == np.searchsorted(launches, host.end[ops])
    fetches = names.matching(device.trace.names, host.name[ops], _FETCH)
    return spans(device.trace.calls, syncs) | spans(host, ops[only_wait & fetches])


def _bursts(totals: Totals, syncs: Ints) -> Ints:
    """Numbers the runs of syncs with no launch between them. Taking out only one of a run would gain nothing."""
    launched = np.searchsorted(totals.diagnosis.device.activity.launches, syncs)
    return np.unique(launched, return_inverse=True)[1]
