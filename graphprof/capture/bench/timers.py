"""The three ways to time a function on a real GPU. Each is a `pacing.Target`."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphprof.capture import cuda
from graphprof.capture.bench import gauge, pacing
from graphprof.capture.nvml import Gpu
from graphprof.capture.profiler import cupti, presence
from graphprof.common.collector import collections_held
from graphprof.common.errors import GraphprofError
from graphprof.common.paced_run import Sample
from graphprof.common.units import MS, count, duration

MODES = ("events", "graph", "cupti")
# The clock reading before a short call spins this long, so that the call is already queued when its timing starts.
HEAD_START_NS = 100_000
# Calls to learn the length of one. A slow function gets fewer, within this time.
TRIAL_CALLS, TRIAL_S = 3, 0.01
# CUDA events cannot resolve less. A floor is needed because bursts are planned by dividing by a call's length.
SHORTEST_CALL_MS = 0.002


class EventTimer:
    """A pair of CUDA events round each call."""

    calls_per_graph: int | None = None

    def __init__(self, torch: Any, fn: Callable[[], object], gpu: Gpu, l2_filler: Any) -> None:
        """`l2_filler` is a tensor to overwrite before each timed call, or None to leave the cache warm."""
        self._torch, self._gpu, self._filler = torch, gpu, l2_filler
        self._gauge = gauge.Gauge(torch)
        self.max_mhz = gpu.record.max_sm_mhz or math.inf
        self._fn = self._warm = self._timed = fn
        self._events: list[tuple[Any, Any]] = []
        self._host_ms: list[float] = []
        self._head_start_ns = HEAD_START_NS
        self.call_ms = self.sample_ms = SHORTEST_CALL_MS

    def trial_ms(self) -> float:
        """Roughly how long one call takes."""
        times: list[float] = []
        started = self.now()
        while not times or (len(times) < TRIAL_CALLS and self.now() - started < TRIAL_S):
            times.append(self.burst(0, 1)[0].time_ms)
        return max(min(times), SHORTEST_CALL_MS)

    def plan(self, call_ms: float, burst_ms: float, calls_per_graph: int | None) -> None:
        """Get ready for bursts of calls that take about `call_ms`."""
        self.call_ms = call_ms
        # While the GPU runs a long warm-up call, the host has time to queue the timed one, so no spin is needed.
        if 2 * HEAD_START_NS < call_ms * MS <= pacing.LONGEST_WARM_CALL_MS * MS:
            self._head_start_ns = gauge.SPIN_NS
        self._set_sample_ms(call_ms)

    def notes(self) -> list[str]:
        """What the user should know about the bursts that were run."""
        host_ms = statistics.median(self._host_ms)
        if host_ms * MS <= self._head_start_ns or host_ms <= self.call_ms / 2:
            return []
        return [
            f"The host spends {duration(host_ms * MS)} in each call, so the time may include the GPU waiting for "
            'it. mode="graph" and mode="cupti" leave that out.'
        ]

    def final(self, samples: list[Sample]) -> list[Sample]:
        """The samples with their true times, once the timers are closed."""
        return samples

    def _set_sample_ms(self, timed_ms: float) -> None:
        self.sample_ms = timed_ms + (self._head_start_ns + gauge.SPIN_NS) / MS

    def burst(self, warm_calls: int, samples: int) -> list[Sample]:
        while len(self._events) < samples:
            self._events.append(tuple(self._torch.cuda.Event(enable_timing=True) for _ in range(2)))
        stream = self._torch.cuda.current_stream()
        self._gauge.reserve(2 * samples)
        at_s = self.now()
        for _ in range(warm_calls):
            self._warm()
        for start, end in self._events[:samples]:
            if self._filler is not None:
                self._filler.zero_()
            self._gauge.queue(self._head_start_ns)
            start.record(stream)
            called = self.now()
            self._timed()
            self._host_ms.append((self.now() - called) * 1000)
            end.record(stream)
            self._gauge.queue()
        self._torch.cuda.synchronize()
        clocks, calls = self._gauge.collect(), self.calls_per_graph or 1
        return [
            Sample(at_s, start.elapsed_time(end) / calls, min(clocks[2 * index : 2 * index + 2]))
            for index, (start, end) in enumerate(self._events[:samples])
        ]

    def clock_mhz(self) -> float:
        self._gauge.reserve(2)
        self._gauge.queue()
        self._gauge.queue()  # readings come in pairs, by which CuptiTimer finds the samples
        return min(self._gauge.collect())

    def reports_throttling(self) -> bool | None:
        return self._gpu.throttled()

    now = staticmethod(time.perf_counter)
    sleep = staticmethod(time.sleep)


class GraphTimer(EventTimer):
    """Events round the replay of a graph of several calls, which leaves out the cost of launching them."""

    def __init__(self, torch: Any, fn: Callable[[], object], gpu: Gpu, l2_filler: Any, shared_pool: Any) -> None:
        """Timers that are compared share a memory pool: where an output lies moves a short GEMM's time by 0.7%."""
        super().__init__(torch, fn, gpu, l2_filler)
        self._pool, self._shared_pool = torch.cuda.graph_pool_handle(), shared_pool

    def trial_ms(self) -> float:
        graph = self._capture(1)
        # In a shared pool, the other graphs would write over a tensor that the function keeps.
        if self._shared_pool is not None and not _holds_tensors(self._torch, self._pool):
            self._pool = self._shared_pool
            graph = self._capture(1)
        self._warm = self._timed = graph.replay
        return super().trial_ms()

    def plan(self, call_ms: float, burst_ms: float, calls_per_graph: int | None) -> None:
        super().plan(call_ms, burst_ms, calls_per_graph)
        calls = 1 if self._filler is not None else pacing.fit_calls(call_ms, burst_ms, calls_per_graph)
        if calls > 1:
            self._timed = self._capture(calls).replay
        self.calls_per_graph = calls
        self._set_sample_ms(calls * call_ms)
        self._notes = []
        if calls_per_graph and calls < calls_per_graph:
            reason = f"at {duration(call_ms * MS)} a call, no more fit in burst_ms={burst_ms:g}"
            if self._filler is not None:
                reason = "with cold_l2, a second call would find the cache warm"
            self._notes.append(f"calls_per_graph was lowered from {calls_per_graph:,} to {calls:,}: {reason}.")

    def notes(self) -> list[str]:
        return self._notes

    def _capture(self, calls: int) -> Any:
        """Not torch.cuda.graph(), which runs the garbage collector and empties the program's memory cache."""
        torch, fn, pool = self._torch, self._fn, self._pool
        graph, stream = torch.cuda.CUDAGraph(), capture_stream(torch)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream), collections_held():
            fn()  # libraries set up a workspace for each new stream, which cannot be done in a capture
            torch.cuda.synchronize()
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                try:
                    for _ in range(calls):
                        fn()
                finally:
                    graph.capture_end()
            except RuntimeError as error:
                recover_from_capture(torch, pool)
                cause = str(error.__context__ or error).splitlines()[0]
                raise GraphprofError(
                    f'the function cannot be captured in a CUDA graph ({cause}). Use mode="events" or mode="cupti"'
                ) from error
        graph.replay()  # the first replay uploads it
        torch.cuda.synchronize()
        return graph


_capture_streams: dict[int, Any] = {}


def _holds_tensors(torch: Any, pool: Any) -> bool:
    segments = torch.cuda.memory_snapshot()
    return any(segment["allocated_size"] for segment in segments if tuple(segment["segment_pool_id"]) == tuple(pool))


def capture_stream(torch: Any) -> Any:
    """The stream to capture on.

    Each GPU has only one, since cuBLAS keeps a workspace for every stream that it has seen.
    """
    device = torch.cuda.current_device()
    if device not in _capture_streams:
        _capture_streams[device] = torch.cuda.Stream()
    return _capture_streams[device]


def recover_from_capture(torch: Any, pool: Any) -> None:
    """After a failed capture, torch's allocator and random generators still think that it is going on."""
    end = getattr(torch._C, "_cuda_endAllocateToPool", None) or torch._C._cuda_endAllocateCurrentStreamToPool
    with contextlib.suppress(RuntimeError):
        end(torch.cuda.current_device(), pool)
    with contextlib.suppress(RuntimeError):
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        torch.zeros(1, device="cuda")
        graph.capture_end()


class CuptiTimer(EventTimer):
    """The time in which the call's own kernels, copies and memsets ran, as CUPTI saw it. Events do the pacing."""

    def __init__(self, torch: Any, fn: Callable[[], object], gpu: Gpu, l2_filler: Any, log: "CuptiLog") -> None:
        super().__init__(torch, fn, gpu, l2_filler)
        self._log = log

    def burst(self, warm_calls: int, samples: int) -> list[Sample]:
        taken = super().burst(warm_calls, samples)
        self._log.gauge_pairs += taken
        return taken

    def clock_mhz(self) -> float:
        self._log.gauge_pairs.append(None)
        return super().clock_mhz()

    def notes(self) -> list[str]:
        return []  # waiting for the host is not counted

    def final(self, samples: list[Sample]) -> list[Sample]:
        timed = [sample._replace(time_ms=self._log.busy_ms[id(sample)]) for sample in samples]
        if timed and not any(sample.time_ms for sample in timed):
            raise GraphprofError("the function launched nothing on the current GPU, so CUPTI has nothing to time")
        return timed


class CuptiLog:
    """One profile of the bursts of any number of timers, since a process can run only one profiler at a time."""

    def __init__(self, torch: Any) -> None:
        if presence.running():
            raise GraphprofError(
                'mode="cupti" needs the profiler, which is in use. Use mode="events" or mode="graph", or call it '
                "outside the session or torch profiler"
            )
        self._torch = torch
        # For each pair of gauge kernels, in launch order: the sample between them, or None for a bare clock reading.
        self.gauge_pairs: list[Sample | None] = []
        self.busy_ms: dict[int, float] = {}  # by the id of a sample; filled when the recording ends

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        torch = self._torch
        self.gauge_pairs.clear()  # of the trial calls
        profiler = torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True)
        with contextlib.ExitStack() as after_stop, profiler:
            try:
                yield
            finally:
                if cuda.drain():
                    after_stop.enter_context(cupti.detached_afterwards())
        device = torch.cuda.current_device()
        work = [
            (event.start_ns(), event.start_ns() + event.duration_ns(), event.name())
            for event in profiler.kineto_results.events()
            if event.device_type() == torch.autograd.DeviceType.CUDA and event.device_index() == device
        ]
        busy = busy_between_gauges(work)
        if len(busy) != len(self.gauge_pairs):
            raise GraphprofError(
                f"CUPTI recorded {len(busy):,} of {count(len(self.gauge_pairs), 'sample')}: another tool may hold it, "
                'or its buffer filled. Use mode="events" or mode="graph"'
            )
        self.busy_ms = {id(sample): ns / MS for sample, ns in zip(self.gauge_pairs, busy, strict=True) if sample}


def busy_between_gauges(work: list[tuple[int, int, str]]) -> list[int]:
    """For each pair of gauge kernels, the length of the union of the (start, end, name) that began between them."""
    totals: list[int] = []
    busy: int | None = None
    reached = 0
    for start, end, name in sorted(work):
        if name != gauge.KERNEL_NAME:
            if busy is not None:
                busy += max(0, end - max(start, reached))
                reached = max(reached, end)
        elif busy is None:
            busy, reached = 0, start
        else:
            totals.append(busy)
            busy = None
    return totals


@contextlib.contextmanager
def open_timers(
    torch: Any,
    functions: Sequence[Callable[[], object]],
    mode: str,
    *,
    cold_l2: bool,
    burst_ms: float,
    calls_per_graph: int | None,
) -> Iterator[Sequence[EventTimer]]:
    """A timer for each function, on the current GPU. Run bursts inside the block, and call `final` after it."""
    device = torch.cuda.current_device()
    # Twice the cache, since it does not evict in strict order.
    filler_bytes = 2 * torch.cuda.get_device_properties(device).L2_cache_size
    filler = torch.empty(filler_bytes, dtype=torch.int8, device="cuda") if cold_l2 else None
    log = CuptiLog(torch) if mode == "cupti" else None
    with contextlib.closing(Gpu(device)) as gpu:
        timers: list[EventTimer]
        if log:
            timers = [CuptiTimer(torch, fn, gpu, filler, log) for fn in functions]
        elif mode == "graph":
            pool = torch.cuda.graph_pool_handle() if len(functions) > 1 else None
            timers = [GraphTimer(torch, fn, gpu, filler, pool) for fn in functions]
        else:
            timers = [EventTimer(torch, fn, gpu, filler) for fn in functions]
        for timer, call_ms in zip(timers, pacing.shared_lengths([timer.trial_ms() for timer in timers]), strict=True):
            timer.plan(call_ms, burst_ms, calls_per_graph)
        with log.recording() if log else contextlib.nullcontext():
            yield timers
