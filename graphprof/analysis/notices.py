"""What a reader must know before trusting a trace's figures."""

from collections.abc import Iterator, Sequence

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.host import HostActivity, spans
from graphprof.analysis.base.steps import MAX_CUT_SHARE
from graphprof.analysis.base.traits import ProgramTraits
from graphprof.analysis.base.window import Window
from graphprof.analysis.busy.arrivals import first_wait
from graphprof.analysis.places import briefly
from graphprof.analysis.totals import Totals
from graphprof.common.units import MS, count, duration
from graphprof.results.report import DeviceReport
from graphprof.trace.buffer import BUFFER_FULL, BUFFER_REMEDY
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CallRole, Direction, Ints, Notice, Trace

# The buffer looks to have filled when this many ops that used to launch kernels leave no record, for this long.
MIN_SILENT_OPS = 50
MIN_SILENT_NS = 5 * MS
# An op counts as launching kernels if nearly all of its calls did; the same op may also run on CPU tensors.
LAUNCHING_SHARE = 0.9
RECENT_OPS = 100_000  # judged on the last ones before the records end
LISTED_SITES = 3
# A GPU that works this hard for this long can be at its power cap throughout.
HOT_LOAD = 0.8
HOT_NS = 100 * MS

_HOW_TO_RECORD_THE_GPU = {"kineto": " (add ProfilerActivity.CUDA)", "nsys": " (add cuda to --trace)"}
_LOW_CLOCKS = {
    "locked": "GPU {gpus} had its clock locked, at {mhz:,.0f} MHz. That is no throttling, but kernels are slower than "
    "at the default clock.",
    "idle": "GPU {gpus} ran some of this work at its idle clock. That is no throttling: warm it up before recording.",
}
_TOP_CLOCK_COLUMNS = {"nvidia-smi": "clocks_throttle_reasons.active and clocks.max.sm", "amd-smi": "gfx_0_max_clk"}


def _may_be_hot(device: DeviceReport) -> bool:
    working = device.busy_ns - device.work_ns["copy"]  # copies draw little power
    return device.clock.throttled is None and working >= HOT_NS and device.share(working) >= HOT_LOAD


def capture_note(activity: HostActivity, captures: Intervals, devices: Sequence[DeviceReport]) -> tuple[str, ...]:
    """A note for a trace of a graph's capture alone, as servers write at start-up. Its report is all but empty."""
    if not len(captures) or any(device.graphs.launches for device in devices):
        return ()
    start = activity.trace.calls.start[activity.launches]
    captured = int(np.count_nonzero(captures.within(start, start + 1)))
    if captured <= sum(device.kernels for device in devices):
        return ()
    return (
        f"This is a trace of a graph's capture: {count(captured, 'launch call')} built the graph and ran nothing. "
        "Give it to `graphprof compare`, after a trace of the replays, to name their kernels.",
    )


def first_wait_note(device: Device, window: Window) -> Iterator[str]:
    for row in first_wait(device).tolist():
        if window.rows[row]:
            start, end = int(device.work.start[row]), int(device.work.end[row])
            yield (
                f"GPU {device.id}'s first collective took {duration(end - start)}, far longer than any later one. It "
                "waited for another rank, likely one whose profiler was still starting. Leave it "
                f"out with --between {-((device.start - end) // MS)}ms:"
            )


def lead_note(gpus: Sequence[Totals]) -> Iterator[str]:
    """The span begins with the GPU's first work. Only a whole step shows what the host does before that."""
    for totals in gpus:
        device, steps = totals.diagnosis.device, totals.diagnosis.steps
        if steps.whole.any() or totals.report.is_too_short or totals.window.start > device.start:
            continue
        if steps.lead_ns > MAX_CUT_SHARE * (device.end - device.start):
            yield (
                f"{briefly(steps.names[0])} spent {duration(steps.lead_ns)} on the host before it gave GPU {device.id} "
                "any work. The figures here leave that time out. Record several steps to see its cause."
            )
            return


def notes(trace: Trace, devices: Sequence[DeviceReport]) -> tuple[str, ...]:
    found, traits = [], ProgramTraits(trace)
    if any(_may_be_hot(device) and device.id not in trace.clocks for device in devices):
        found.append(
            "With no clock record, throttling that began before the trace cannot be ruled out. "
            + ("graphprof.session() records the clock, and " if traits.session_records_clock else "")
            + f"--telemetry takes a log of it from {traits.smi}."
        )
    if flat := [device for device in devices if device.clock.steady_mhz]:
        found.append(
            f"GPU {flat[0].id}'s clock stayed at {flat[0].clock.steady_mhz:,.0f} MHz, but whether that is its full "
            "clock is not known: the record has no throttle reasons that clear it, and no top clock that it reached. "
            f"Log {_TOP_CLOCK_COLUMNS.get(traits.smi, 'the top clock, as a column max_sm_mhz,')} too."
        )
    for cause, text in _LOW_CLOCKS.items():
        if low := [device for device in devices if device.clock.cause == cause]:
            found.append(text.format(gpus=", ".join(str(device.id) for device in low), mhz=low[0].clock.peak_mhz))
    if traits.graphs_were_off and len(trace.work):
        found.append(
            "Recorded with graph replay off. Where the program uses graphs, that inflates host gaps and step times; "
            "kernel times hold."
        )
    if trace.early_start_ns:
        found.append(
            f"Kernels that started early spent {duration(trace.early_start_ns)} waiting for the kernel before them "
            "(a dependent launch). Their times here leave that out, and so are shorter than in the trace."
        )
    zones = {(log.source, log.utc_offset_s) for log in trace.clocks.values() if log.utc_offset_s is not None}
    for source, offset in sorted(zones):
        hours, minutes = divmod(abs(offset) // 60, 60)
        zone = f"UTC{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
        found.append(f"The times in {source} have no zone; they overlap the trace as {zone}.")
    return tuple(found)


def warnings(activity: HostActivity, without_work: Ints, devices: Sequence[DeviceReport]) -> tuple[Notice, ...]:
    trace = activity.trace
    if not devices:
        return (*_cut_short(trace), _no_gpu_work(trace, without_work))
    found = [*_cut_short(trace), *_replays_remain(trace, devices), *_missing_work(activity, without_work)]
    if not any(notice.code in ("buffer_full", "truncated") for notice in trace.warnings):
        filled = trace.record.gpu_buffer_filled if trace.record else None
        if filled:
            found.append(BUFFER_FULL)
        elif filled is None:
            found += _buffer_full(activity)
    return tuple(found)


def _cut_short(trace: Trace) -> Iterator[Notice]:
    if trace.record and trace.record.cut_at_bytes:
        yield Notice(
            "cut_at_budget",
            f"The recording ended early, at its budget of about {trace.record.cut_at_bytes >> 20:,} MB of the job's "
            "memory, so the trace holds only the start. Choose what to record with steps=, or --delay and --duration.",
        )


def lost_its_end(trace: Trace) -> bool:
    return any(notice.code == "truncated" for notice in trace.warnings)


def _no_gpu_work(trace: Trace, without_work: Ints) -> Notice:
    other_maker = bool(trace.platform or trace.device_names) and not trace.is_nvidia
    if lost_its_end(trace):
        why = "no kernel, copy or memset in the part that could be read. Profilers write those after the host's events."
    elif len(without_work):
        holder = "another profiler is running" if other_maker else "another tool holds CUPTI (Nsight, DCGM)"
        why = (
            f"{count(len(without_work), 'launch call')} but no kernel. That happens when {holder}, when the profiler "
            "collected counters or calls instead, or when it stopped before the GPU ran."
        )
    elif trace.record and trace.record.own_profiler and not trace.record.gpus:
        why = "no kernel, copy or memset. The program used no GPU in the session, or `activities` left out CUDA."
    else:
        why = (
            "no kernel, copy or memset. That happens when the program ran on the CPU, when the profiler recorded "
            f"only CPU activity{_HOW_TO_RECORD_THE_GPU.get(trace.profiler, '')}, or when "
            f"{'its GPU library' if other_maker else 'CUPTI'} was missing or denied."
        )
    return Notice("no_gpu_work", f"The trace has {why}")


def _replays_remain(trace: Trace, devices: Sequence[DeviceReport]) -> Iterator[Notice]:
    record, launches = trace.record, sum(device.graphs.launches for device in devices)
    if record is None or record.graphs or not launches:
        return
    # The raw graphs' switch would repeat the lines that are listed below.
    stuck = [
        f"{switch.name}: {switch.detail}"
        for switch in record.switches
        if switch.state == "not_switchable"
        and not any(site.file in switch.detail for site in record.unregistered_replays)
    ]
    parts = [f"{count(launches, 'graph replay')} ran although graphs were turned off."]
    if not record.own_profiler:
        parts.append("They may have run outside the session, which covered only a part of this profile.")
    if sites := sorted(record.unregistered_replays, key=lambda site: -site.count):
        lines = ", ".join(f"{site.file}:{site.line}" for site in sites[:LISTED_SITES])
        more = f" and {count(len(sites) - LISTED_SITES, 'other line')}" if len(sites) > LISTED_SITES else ""
        parts.append(
            f"A raw CUDAGraph was replayed at {lines}{more}: give it an eager function with graphprof.register(), "
            "or name its kernels with `graphprof compare`."
        )
    elif not stuck:
        parts.append("Start the program with `graphprof run`, or name their kernels with `graphprof compare`.")
    yield Notice("replays_remain", " ".join(parts + stuck))


def _missing_work(activity: HostActivity, without_work: Ints) -> Iterator[Notice]:
    if not len(without_work):
        return
    trace, launches = activity.trace, activity.launches
    remedy = BUFFER_REMEDY if trace.profiler == "kineto" else "Record a shorter window."
    calls = trace.calls
    has_work = np.ones(len(calls), bool)
    has_work[without_work] = False
    launched = launches[has_work[launches]]
    last = np.full(len(trace.threads), -1)
    np.maximum.at(last, calls.thread[launched], launched)
    late = int(np.count_nonzero(without_work > last[calls.thread[without_work]]))
    if inside := len(without_work) - late:
        yield Notice(
            "lost_records",
            f"{count(inside, 'launch call')} left no GPU record, so the idle time around them has no known cause. "
            f"The profiler may have dropped records. {remedy}",
        )
    if late:
        yield Notice(
            "work_after_end",
            f"The last {count(late, 'launch call')} left no GPU record: the profiler stopped before the work ran, or "
            f"its buffer filled. Synchronize before stopping it. {remedy}",
        )


def _buffer_full(activity: HostActivity) -> Iterator[Notice]:
    """A full buffer ends calls and GPU records alike, and no event marks it; only the ops go on."""
    trace = activity.trace
    host, calls = trace.host, trace.calls
    launches = activity.calls(CallRole.KERNEL_LAUNCH)
    # A buffer fills at any point. Records that end with a download end because the program goes on with the CPU.
    if not len(launches) or trace.work.direction[-1] == Direction.DEVICE_TO_HOST:
        return
    # A profiler's closing sync may be recorded again, so the last launch marks the end.
    end = int(calls.end[launches[-1]])
    cut = int(np.searchsorted(host.start, end))
    after = cut + np.flatnonzero(activity.ops[cut:])
    if len(after) < MIN_SILENT_OPS:
        return
    before = np.flatnonzero(activity.ops[:cut])[-RECENT_OPS:]
    launched = spans(calls, launches).within(host.start[before], host.end[before]) > 0
    size = len(trace.names)
    seen = np.bincount(host.name[before], minlength=size)
    launching = (seen > 0) & (np.bincount(host.name[before], launched, size) >= LAUNCHING_SHARE * seen)
    silent = after[launching[host.name[after]] & (host.start[after] > trace.work.start[-1])]
    if len(silent) >= MIN_SILENT_OPS and (missing := int(host.end[silent[-1]]) - end) >= MIN_SILENT_NS:
        yield Notice(
            "buffer_full",
            f"GPU records end {duration(missing)} early, while {count(len(silent), 'op')} that launched kernels before "
            f"go on: the profiler's buffer looks to have filled. {BUFFER_REMEDY}",
        )
