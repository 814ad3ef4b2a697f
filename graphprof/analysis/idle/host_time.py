"""What the host was doing at each moment, whether or not the GPU was waiting for it then."""

from functools import cached_property

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.device import Device
from graphprof.analysis.base.host import outermost, spans
from graphprof.analysis.base.launches import page_migrations
from graphprof.analysis.base.rows import both, either, without
from graphprof.analysis.base.threads import ANY_THREAD
from graphprof.analysis.idle import first_time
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
# Any call blocks once the driver's queue is full, and cudaFree waits for the GPU. They show as long calls beside a
# busy GPU.
HELD_CALL_NS = 200 * US
HELD_BUSY_SHARE = 0.8
# Launches block if this share of them return after their kernel has ended. The rest is the error of the two clocks.
BLOCKING_SHARE = 0.95
# A shorter kernel may end inside a call that did not wait for it, so it takes a few of this length to tell.
TELLING_KERNEL_NS, MIN_TELLING_KERNELS = 20 * US, 5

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
    def _tensor_ops(self) -> Ints:
        return self.ops[names.matching(self._trace.names, self._trace.host.name[self.ops], names.TENSOR_OP)]

    @cached_property
    def cpu_ops(self) -> Ints:
        """The events that account for the time of the cause `cpu_op`: the outermost ops that lie in it."""
        host, ops = self._trace.host, self.ops
        inside = self.doing["cpu_op"].within(host.start[ops], host.end[ops])
        ops = ops[2 * inside > host.end[ops] - host.start[ops]]
        return outermost(host, ops[self._feeding.within(host.start[ops], host.end[ops]) == 0])

    @cached_property
    def _feeding(self) -> Intervals:
        """While the host launched work or waited for it. A launch with no recorded call came just before its work."""
        device, no_call = self._device, np.flatnonzero(self.call_of_work < 0)
        bounds = device.launch_bounds(no_call[~page_migrations(device.work, no_call)])
        unrecorded = Intervals.union(np.maximum(bounds.earliest, bounds.latest - LATENCY_NS), bounds.latest + 1)
        return spans(self._trace.calls, self.calls(*GPU_CALLS)) | unrecorded

    @cached_property
    def blocking_launches(self) -> Ints:
        """Every kernel's launch if each waits for its kernel, as under CUDA_LAUNCH_BLOCKING; otherwise none."""
        calls, work = self._trace.calls, self._device.work
        rows = np.flatnonzero(self._device.kernels & (self.call_of_work >= 0))
        rows = rows[calls.role[self.call_of_work[rows]] == CallRole.KERNEL_LAUNCH]
        call = self.call_of_work[rows]
        outlasts = calls.end[call] >= work.end[rows]
        if np.count_nonzero(outlasts) < BLOCKING_SHARE * len(rows):
            return call[:0]
        length = work.end[rows] - work.start[rows]
        held = (calls.end[call] - calls.start[call] >= length)[length >= TELLING_KERNEL_NS]
        return np.unique(call) if held.sum() >= max(BLOCKING_SHARE * len(held), MIN_TELLING_KERNELS) else call[:0]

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
        held = rows[working.within(start, end) >= HELD_BUSY_SHARE * (end - start)]
        return either(without(held, self.syncs), self.blocking_launches)

    @cached_property
    def doing(self) -> dict[str, Intervals]:
        """The host's time by cause, with no overlap.

        Each takes what the ones before it left, and `launch` is all the rest.
        """
        host, calls, idle = self._trace.host, self._trace.calls, self._idle
        blocked = spans(calls, self.syncs)
        cpu_ops, in_ops, stalls, python = self._other_work()
        claims = {
            "dataloader": spans(host, self.events(HostRole.BATCH_WAIT)),
            "compile": spans(host, self.events(HostRole.COMPILE)),
            "gc": spans(host, self._activity.events(HostRole.GC)),  # on any thread, it holds the interpreter's lock
            "warmup": self._first_time_work(in_ops) - blocked,
            "allocator": spans(calls, self.calls(CallRole.ALLOCATOR)),
            "sync": blocked | spans(calls, self.blocking_launches),
            "cpu_op": cpu_ops,
            "stall": stalls,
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

    def _other_work(self) -> tuple[Intervals, Intervals, Intervals, Intervals]:
        """The time in ops that compute on the CPU; in ops that launch, all pauses and the long ones; and other code."""
        device, host, ops, feeding = self._device, self._trace.host, self.ops, self._feeding
        pauses = feeding.holes(self._first_launch, device.end)
        # A pause in which the GPU never ran dry may be a wait for the GPU that the trace did not record.
        pauses = pauses[pauses.lengths >= LONG_PAUSE_NS]
        pauses = pauses[2 * self._idle["host"].within(pauses.start, pauses.end) >= LONG_PAUSE_NS]
        long = host.end[ops] - host.start[ops] >= LONG_OP_NS
        ops = ops[long | (pauses.within(host.start[ops], host.end[ops]) > 0)] if len(pauses) else ops[long]
        launches = feeding.within(host.start[ops], host.end[ops]) > 0
        on_tensors, no_arithmetic = (
            names.matching(self._trace.names, host.name[ops], each) for each in (names.TENSOR_OP, names.NO_ARITHMETIC)
        )
        # Short stretches in ops that launch, and in the framework's machinery, are part of what a launch costs.
        stalls = pauses[pauses.lengths >= LONG_PAUSE_IN_OP_NS]
        computing = ops[on_tensors & ~launches & ~no_arithmetic]
        framework = spans(host, ops[on_tensors & launches]) | (spans(host, ops[no_arithmetic]) - spans(host, computing))
        if len(stalls):
            framework |= spans(host, names.matching(self._trace.names, host.name, names.GENERATED_CODE))
        is_long = host.end[computing] - host.start[computing] >= LONG_OP_NS
        cpu_ops = spans(host, computing[is_long]) | (spans(host, computing) - framework)
        cpu_ops |= (stalls - framework) & spans(host, ops[~launches])
        return cpu_ops, pauses & framework, stalls & framework, (pauses - spans(host, ops)) | stalls

    def _first_time_work(self, pauses: Intervals) -> Intervals:
        device, calls = self._device, self._trace.calls
        slow: Ints = np.flatnonzero(calls.end - calls.start >= first_time.FIRST_TIME_NS)
        slow = without(slow[self.threads[calls.thread[slow]]], np.r_[self.syncs, self.held_calls])
        loads = first_time.module_loads(device)
        # A library looks for its kernel and unpacks it before the driver's own load, which is all that is recorded.
        loads |= pauses[loads.within(pauses.start, pauses.end) > 0]
        firsts = first_time.first_calls(device, slow, self.call_of_work) | first_time.first_ops(
            device, self._tensor_ops
        )
        return loads | firsts | device.launches.captures()
