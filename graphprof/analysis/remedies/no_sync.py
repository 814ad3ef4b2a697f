"""The host waits for the GPU, and so has nothing queued when the GPU is done."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis import libraries, places
from graphprof.analysis.base.launches import blocking_downloads
from graphprof.analysis.base.rows import without
from graphprof.analysis.idle.gaps import LATENCY_NS
from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.model.nodes import Nodes
from graphprof.analysis.remedies.base import Remedy, Words
from graphprof.analysis.remedies.transfers import batch_uploads, is_bulk
from graphprof.common.units import count
from graphprof.trace.model import CallRole, Direction, Ints, Mask

# Of the downloads. A step that reads a few results in a row has fewer, and does better to read them only rarely.
PIECEMEAL_SHARE = 0.8

_FETCH = re.compile("^aten::_local_scalar_dense$")
_CHECK = re.compile("^aten::(_is_all_true|all)$")
_COMPARISON = re.compile("^aten::(eq|ne|lt|le|gt|ge|bitwise_and)$")
_READS = ("aten::item", "aten::is_nonzero", "aten::_local_scalar_dense", "aten::equal", "aten::allclose")
_SIZED_BY_DATA = (
    "aten::index",
    "aten::nonzero",
    "aten::masked_select",
    "aten::unique",
    "aten::_unique",
    "aten::repeat_inter",
)

# Each is advice and code.
READ = (
    "Keep the value on the GPU (torch.where for a branch, a running tensor for a log) and read it only rarely.",
    "total = total + loss.detach()  # and total.item() once in many steps",
)
VALIDATION = (
    "It checks a tensor's values, as torch.distributions does with its arguments. "
    "Turn such checks off once the program works.",
    "torch.distributions.Distribution.set_default_validate_args(False)",
)
_MASK = (
    "Its output's size depends on the data. Use torch.where, whose size is fixed. A product with the mask is no "
    "substitute: it turns inf into NaN.",
    "total = torch.where(mask, values, 0).sum()  # for values[mask].sum()",
)
_UPLOAD = (
    "It uploads a small tensor from the CPU, such as an index or a constant. Put that on the GPU before the loop.",
    'index = index.to("cuda")  # once',
)
_DOWNLOAD = (
    "Download into a pinned buffer without blocking, and wait for the copy only when the host needs the result.",
    'on_host = result.to("cpu", non_blocking=True)\ncopied = torch.cuda.current_stream().record_event()\n'
    "copied.synchronize()  # later, and before the host reads on_host",
)
_PIECEMEAL = (
    "It fetches one small piece at a time, and no graph can hold such reads. Gather the pieces on the GPU and download "
    "them once.",
    "values = torch.stack(pieces).cpu()  # or tensor.tolist(), for a loop over its elements",
)
_ANY = ("Unless the host needs the result at once, remove the wait, or launch the next work before it.", None)
# Advice where the stacks show that a library waits.
_VALIDATED = "torch.distributions waits to check its arguments: pass validate_args=False once the program works."
_IN_LIBRARY = "A library waits, in {}. Look there for an option or an argument that avoids it, or patch it."


def without_reads(nodes: Nodes, graph: StepGraph, waits: Mask) -> StepGraph:
    """The copy that fetches a value goes with its wait, and so does a check, whose only use is to be read."""
    fetches = nodes.of_op(_FETCH) & np.roll(waits, -1)
    checks = nodes.of_op(_CHECK) & np.roll(fetches, -1)
    comparisons = nodes.of_op(_COMPARISON) & np.roll(checks, -1)
    # The host's time before any other wait is the program's.
    return graph.without(fetches | checks | comparisons).changed(waits, launches=0, length=0)


class NoSync(Remedy):
    name, cause = "no_sync", "sync"

    @cached_property
    def _syncs(self) -> Ints:
        """Rows of calls. Those of large copies and of a batch's uploads belong to the remedies for copies."""
        device, host = self.device, self.totals.diagnosis.host.time
        calls, work = device.trace.calls, device.work
        if not len(host.syncs):
            return host.syncs
        launching = np.sort(np.r_[-1, host.call_of_work])
        before = launching[np.searchsorted(launching, host.syncs, "right") - 1]
        copied = (before >= 0) & np.isin(before, host.call_of_work[is_bulk(work) | batch_uploads(self.nodes)])
        copied &= calls.start[host.syncs] - calls.end[before] <= LATENCY_NS
        syncs = without(host.syncs[~copied], host.drains)
        syncs = syncs[self.totals.window.holds(calls.end[syncs]) & (calls.start[syncs] < work.start[-1])]
        # A download with no recorded call has already made the host wait, and would still do so without the sync.
        last = np.maximum(np.searchsorted(work.start, calls.start[syncs]) - 1, 0)
        return syncs[
            ~(blocking_downloads(work)[last] & (host.call_of_work[last] < 0) & (work.end[last] <= calls.start[syncs]))
        ]

    def _copied_before(self, syncs: Ints) -> Ints:
        """The direction of the copy that each call made, or that the call just before it made."""
        call, work = self.totals.diagnosis.host.time.call_of_work, self.device.work
        copies = np.flatnonzero((work.direction != Direction.UNKNOWN) & (call >= 0))
        direction = np.zeros(len(self.device.trace.calls) + 1, np.int8)
        direction[call[copies] + 1] = direction[call[copies]] = work.direction[copies]
        return direction[syncs]

    @cached_property
    def _waits(self) -> Mask:
        return ~self.nodes.is_work & np.isin(self.nodes.call, self._syncs)

    def why_not(self) -> str | None:
        return None if len(self._syncs) else "the host does not wait for the GPU, but for copies or before a rest"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        return without_reads(self.nodes, graph, self._waits).without(self._piecemeal)

    @cached_property
    def _piecemeal(self) -> Mask:
        """Downloads that come right after the wait for another. One copy could have fetched them all."""
        fetches = self.nodes.copies(Direction.DEVICE_TO_HOST) & np.roll(self._waits, -1)
        work, found = np.flatnonzero(self.nodes.is_work), np.zeros(len(fetches), bool)
        found[work[1:]] = fetches[work[1:]] & fetches[work[:-1]]
        return found

    def lost(self, start: Ints, end: Ints) -> Ints:
        return self.totals.host_idle["sync"].within(start, end) * self._has_all_syncs

    @property
    def _has_all_syncs(self) -> bool:
        return 2 * len(self._syncs) > len(self.totals.diagnosis.host.time.syncs)

    def words(self) -> Words:
        device, syncs = self.device, self._syncs
        calls = device.trace.calls
        # Syncs with no launch between them share a cost: the idle time from its start to the next one's.
        burst = np.unique(np.searchsorted(device.activity.launches, syncs), return_inverse=True)[1]
        idle = self.totals.host_idle["sync"].within(calls.start[syncs], np.r_[calls.start[syncs[1:]], device.end]) + 1
        found = places.of_calls(device, syncs, (np.bincount(burst, idle) / np.bincount(burst))[burst])
        worst = int(np.argmax(idle * found.chosen))
        advice, code = self._advice(found, idle)
        chosen = syncs[found.chosen]
        last = without(chosen, chosen[calls.role[chosen] == CallRole.SYNC] - 1)  # a copy and its sync are one wait
        waits = len(np.unique(np.searchsorted(device.work.start, calls.end[last])))
        return Words(
            where=found.first,
            problem=f"{found} {found.verb('keeps', 'keep')} the host from running ahead "
            f"({count(waits, 'wait')} for the GPU in all).",
            advice=advice + self.traits.how_to_see_the_code,
            example=(int(calls.start[syncs[worst]]), int(calls.end[syncs[worst]] + idle[worst])),
            condition="Without it" if len(found.names) == 1 and found.chosen.all() else "With no such wait",
            code=code and self.for_torch(code),
            place=found.place,
        )

    def _advice(self, found: places.Places, idle: Ints) -> tuple[str, str | None]:
        """For the costliest of the program's own places, and for those whose wait is a library's."""
        named = range(min(len(found.names), places.NAMED_PLACES))
        frames = [libraries.frame_of(self.device, self._syncs[found.index == number]) for number in named]
        parts: list[tuple[str, str | None]] = []
        if None in frames:
            own = frames.index(None)
            parts.append(self._own_advice(found.names[own], self._syncs[[np.argmax(idle * (found.index == own))]]))
        if any(map(libraries.validates, frames)):
            parts.append((_VALIDATED, VALIDATION[1]))
        if others := dict.fromkeys(frame for frame in frames if frame and not libraries.validates(frame)):
            parts.append((_IN_LIBRARY.format(" and ".join(others)), None))
        return " ".join(advice for advice, _ in parts), "\n".join(code for _, code in parts if code) or None

    def _own_advice(self, where: str, worst: Ints) -> tuple[str, str | None]:
        direction = self._copied_before(worst)[0]
        if direction == Direction.HOST_TO_DEVICE:
            return _UPLOAD
        if np.count_nonzero(self._piecemeal) > PIECEMEAL_SHARE * np.count_nonzero(
            self.nodes.copies(Direction.DEVICE_TO_HOST)
        ):
            return _PIECEMEAL
        if where.startswith(_READS):
            checks = np.flatnonzero(self.nodes.of_op(_CHECK))
            is_check = (
                where.startswith("aten::is_nonzero") and self._waits[np.minimum(checks + 2, len(self.nodes) - 1)].any()
            )
            return VALIDATION if is_check else READ
        if where.startswith(_SIZED_BY_DATA):
            return _MASK
        return _DOWNLOAD if direction == Direction.DEVICE_TO_HOST else _ANY
