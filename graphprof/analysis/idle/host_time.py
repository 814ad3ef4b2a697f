"""What the host was doing at each moment, whether or not the GPU was waiting for it then."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.host import ANY_THREAD, outermost, spans
from graphprof.analysis.base.launches import page_migrations
from graphprof.analysis.base.names import first_of_each
from graphprof.analysis.base.rows import both, either, without
from graphprof.analysis.idle.gaps import LATENCY_NS, Waits
from graphprof.common.units import MS, US
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CallRole, Direction, HostRole, Ints, Mask, Pinning

# A thread with less of the launches, and of the idle time, is a background thread: a watchdog or a prefetcher.
MIN_THREAD_SHARE = 0.05
# Dispatching an op takes 5 to 30 us. One that takes this long and launches nothing is computing on the CPU.
LONG_OP_NS = 100 * US
# Launch overhead comes in pieces of tens of us. A longer stretch without a launch is some other work.
LONG_PAUSE_NS = 500 * US
# Inside an op that does launch, a library may take some hundred us to choose its kernel.
LONG_PAUSE_IN_OP_NS = 2 * MS
# A call or op did first-time work if it took this long, and this many times what it takes later.
FIRST_TIME_NS = 1 * MS
FIRST_TIME_FACTOR = 10
# Any call blocks once the driver's queue is full, and cudaFree waits for the GPU. They show as long calls beside a
# busy GPU.
HELD_CALL_NS = 200 * US
HELD_BUSY_SHARE = 0.8

# An op on tensors, such as aten::sort. The others wrap Python or are the framework's own machinery.
TENSOR_OP = re.compile(r"[a-z_][a-z_0-9]*::[a-z_]\w*$")

GPU_CALLS = (
    *(CallRole.KERNEL_LAUNCH, CallRole.GRAPH_LAUNCH, CallRole.MEMSET),
    *(CallRole.ASYNC_COPY, CallRole.SYNC_COPY, CallRole.SYNC),
)


class HostTime:
    """The threads that feed one GPU take turns, as forward and backward do, so they are treated as one host."""

    def __init__(self, device: Device, waits: Waits, idle: dict[str, Intervals]) -> None:
        self._device, self._waits, self._idle = device, waits, idle
        self._trace, self._activity = device.trace, device.activity

    @cached_property
    def call_of_work(self) -> Ints:
        """For each row of the device's work its row of calls, or -1."""
        device = self._device
        return device.launches.call if device.is_only_gpu else device.calls_of(np.arange(len(device.work)))

    @cached_property
    def threads(self) -> Mask:
        size, waits = len(self._trace.threads), self._waits
        calls = self.call_of_work[(self.call_of_work >= 0) & ~self._device.probes]
        launches = np.bincount(self._trace.calls.thread[calls], minlength=size)
        known = waits.thread != ANY_THREAD
        idle = np.bincount(waits.thread[known], waits.unlaunched.lengths[known], size)
        return (launches > MIN_THREAD_SHARE * launches.sum()) | (idle > MIN_THREAD_SHARE * idle.sum())

    @cached_property
    def op_threads(self) -> Mask:
        numbered_alike = all(self._activity.op_thread(each) == each for each in np.flatnonzero(self.threads).tolist())
        return self.threads if numbered_alike and self.threads.any() else np.ones_like(self.threads)

    def calls(self, *roles: CallRole) -> Ints:
        rows = self._activity.calls(*roles)
        return rows[self.threads[self._trace.calls.thread[rows]]]

    def events(self, *roles: HostRole) -> Ints:
        rows = self._activity.events(*roles)
        return rows[self.op_threads[self._trace.host.thread[rows]]]

    @cached_property
    def ops(self) -> Ints:
        return self._activity.op_rows[self.op_threads[self._trace.host.thread[self._activity.op_rows]]]

    @cached_property
    def cpu_ops(self) -> Ints:
        """The events that account for the time of the cause `cpu_op`: the outermost ops that lie in it."""
        host, ops = self._trace.host, self.ops
        inside = self.doing["cpu_op"].within(host.start[ops], host.end[ops])
        ops = ops[2 * inside > host.end[ops] - host.start[ops]]
        return outermost(host, ops)

    @cached_property
    def syncs(self) -> Ints:
        """The calls in which the program chose to wait for the GPU: synchronize, or a copy that blocks."""
        calls, work, call = self._trace.calls, self._device.work, self.call_of_work
        copies = np.flatnonzero((work.direction != Direction.UNKNOWN) & (call >= 0))
        start, end = calls.start[call[copies]], calls.end[call[copies]]
        staged = (work.pinning[copies] == Pinning.PAGEABLE) & (end - start >= HELD_CALL_NS)
        download = work.direction[copies] == Direction.DEVICE_TO_HOST
        awaited = (work.pinning[copies] == Pinning.PAGEABLE) | ((work.end[copies] <= end) & (end - start >= LATENCY_NS))
        blocking = both(call[copies[staged | (download & awaited)]], self.calls(CallRole.ASYNC_COPY))
        return either(blocking, self.calls(CallRole.SYNC, CallRole.SYNC_COPY))

    @cached_property
    def drains(self) -> Ints:
        """The syncs before a cooldown. The GPU is meant to run dry there, so they are no fault."""
        end, rests = self._trace.calls.end[self.syncs], self._idle["cooldown"]
        following = self._device.work.start[self._device.next_work(end)]
        return self.syncs[rests.within(end, following) > 0]

    @cached_property
    def held_calls(self) -> Ints:
        """The other calls that waited for the GPU."""
        calls = self._trace.calls
        rows = np.flatnonzero(calls.end - calls.start >= HELD_CALL_NS)
        rows = rows[self.threads[calls.thread[rows]]]
        working = self._device.program | self._idle["graph_hidden"] | self._idle["queued"]
        start, end = calls.start[rows], calls.end[rows]
        return without(rows[working.within(start, end) >= HELD_BUSY_SHARE * (end - start)], self.syncs)

    @cached_property
    def doing(self) -> dict[str, Intervals]:
        """By cause, with no overlap. Each takes what the ones before it left, and `launch` is all the rest."""
        host, calls, idle = self._trace.host, self._trace.calls, self._idle
        blocked = spans(calls, self.syncs)
        cpu_ops, python = self._other_work()
        claims = {
            "dataloader": spans(host, self.events(HostRole.BATCH_WAIT)),
            "compile": spans(host, self.events(HostRole.COMPILE)),
            "gc": spans(host, self._activity.events(HostRole.GC)),  # on any thread, it holds the interpreter's lock
            "warmup": self._first_time_work() - blocked,
            "allocator": spans(calls, self.calls(CallRole.ALLOCATOR)),
            "sync": blocked,
            "cpu_op": cpu_ops,
            "python": python,
        }
        doing, taken = {}, idle["cooldown"] | self._activity.profiler_overhead
        for cause, claim in claims.items():
            doing[cause] = claim - taken
            taken |= claim
        return {**doing, "launch": taken.holes(self._first_launch, self._device.end)}

    @property
    def _first_launch(self) -> int:
        return int(self._device.launch_bounds(np.zeros(1, np.int64)).latest[0])

    def _other_work(self) -> tuple[Intervals, Intervals]:
        """The time in ops that compute on the CPU, and the time outside ops."""
        device, host, calls, ops = self._device, self._trace.host, self._trace.calls, self.ops
        no_call = np.flatnonzero(self.call_of_work < 0)
        unrecorded = device.launch_bounds(no_call[~page_migrations(device.work, no_call)]).latest
        feeding = spans(calls, self.calls(*GPU_CALLS)) | Intervals.union(unrecorded, unrecorded + 1)
        pauses = feeding.holes(self._first_launch, device.end)
        # A pause in which the GPU never ran dry may be a wait for the GPU that the trace did not record.
        pauses = pauses[pauses.lengths >= LONG_PAUSE_NS]
        pauses = pauses[2 * self._idle["host"].within(pauses.start, pauses.end) >= LONG_PAUSE_NS]
        long = host.end[ops] - host.start[ops] >= LONG_OP_NS
        ops = ops[long | (pauses.within(host.start[ops], host.end[ops]) > 0)] if len(pauses) else ops[long]
        codes, index = np.unique(host.name[ops], return_inverse=True)
        on_tensors = np.array([bool(TENSOR_OP.match(self._trace.names[code])) for code in codes.tolist()], bool)[index]
        launch_nothing = feeding.within(host.start[ops], host.end[ops]) == 0
        # Short stretches in ops that launch, and in the framework's machinery, are part of what a launch costs.
        stalls = pauses[pauses.lengths >= LONG_PAUSE_IN_OP_NS]
        cpu_ops = spans(host, ops[on_tensors & launch_nothing]) | (
            stalls & spans(host, ops[on_tensors | launch_nothing])
        )
        return cpu_ops, (pauses - spans(host, ops)) | stalls

    def _first_time_work(self) -> Intervals:
        host, calls, work = self._trace.host, self._trace.calls, self._device.work
        found = spans(host, self.events(HostRole.MODULE_LOAD)) | spans(calls, self.calls(CallRole.MODULE_LOAD))
        found |= self._device.launches.captures()
        slow: Ints = np.flatnonzero(calls.end - calls.start >= FIRST_TIME_NS)
        slow = without(slow[self.threads[calls.thread[slow]]], np.r_[self.syncs, self.held_calls])
        if len(others := slow[calls.role[slow] != CallRole.ALLOCATOR]):
            # A kernel is loaded at its first launch, and a library sets itself up in its first call.
            firsts = np.r_[self.call_of_work[first_of_each(work.name)], first_of_each(calls.name)]
            found |= spans(calls, both(others, firsts))
        ops, took = self.ops, host.end[self.ops] - host.start[self.ops]
        firsts = first_of_each(host.name[ops]) if took.max(initial=0) >= FIRST_TIME_NS else ops[:0]
        firsts = firsts[took[firsts] >= FIRST_TIME_NS]
        # An op that calls no driver function may simply have had a larger input the first time.
        begin, end = (np.searchsorted(calls.start, edge[ops[firsts]]) for edge in (host.start, host.end))
        firsts, name = firsts[end > begin], host.name[ops]
        by_name = np.argsort(name, kind="stable") if len(firsts) else firsts
        bounds = (np.searchsorted(name[by_name], name[firsts], side).tolist() for side in ("left", "right"))
        slowest = [
            first
            for first, low, high in zip(firsts.tolist(), *bounds, strict=True)
            if high - low > 1 and took[first] >= FIRST_TIME_FACTOR * np.median(took[by_name[low + 1 : high]])
        ]
        return found | spans(host, ops[slowest])
