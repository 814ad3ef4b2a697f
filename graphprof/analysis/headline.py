"""The answer that a report leads with."""

from collections.abc import Sequence

from graphprof.analysis.base.traits import ProgramTraits
from graphprof.analysis.findings.building import NOTABLE_SHARE
from graphprof.analysis.findings.graph_hidden import rough, unrecorded_work
from graphprof.analysis.findings.throttle import describe_throttle
from graphprof.analysis.notices import lost_its_end
from graphprof.common.units import count, duration, percent, step_length
from graphprof.results.advice import CpuReport
from graphprof.results.report import DeviceReport
from graphprof.trace.model import Trace

# Idle time below this is not worth the first sentence.
MOSTLY_BUSY = 0.9

_IDLE = {
    "cooldown": "went to cooldowns, not stalls",
    "dataloader": "went to waiting for the data loader",
    "host": "went to waiting for the host to launch work",
    "profiler": "went to the profiler's own overhead",
    "queued": "went to work that was launched but had not started",
    "unknown": "is idle for a reason that the trace does not show",
}


def headline(devices: Sequence[DeviceReport], trace: Trace, cpu: CpuReport | None) -> str:
    if not devices and lost_its_end(trace):
        return (
            "The trace does not show what the GPU did: the file is cut off, and its GPU events may be in the lost part."
        )
    if not devices:
        return "The trace holds no GPU work." + (_on_the_cpu(cpu) if cpu else "")
    device = max(devices, key=_trouble)
    busy, hidden = device.share(device.busy_ns), device.gap_ns["graph_hidden"]
    if not device.span_ns:
        return f"GPU {device.id}'s recorded work has no length."
    if device.share(hidden) >= NOTABLE_SHARE:
        graphs = device.graphs
        text = (
            f"The trace shows GPU {device.id} busy {percent(busy)} of the time. It was working about "
            f"{percent(device.share(device.busy_ns + hidden))}: {unrecorded_work(graphs.hiding_launches)} "
            f"{duration(hidden)} (about {count(rough(graphs.hidden_iterations), 'loop iteration')}). "
            + (
                f"{ProgramTraits(trace).how_to_see_graphs} to see them."
                if trace.record is None
                else "Turn replay off to see them."
            )
        )
    else:
        text = f"GPU {device.id} was busy {percent(busy)} of {duration(device.span_ns)}. {_explanation(device)}".strip()
    if len(devices) > 1:
        shares = sorted(each.share(each.busy_ns) for each in devices)
        spread = " to ".join(dict.fromkeys([percent(shares[0]), percent(shares[-1])]))
        text = f"{len(devices)} GPUs, busy {spread} of the time. {text}"
    return text


def _on_the_cpu(cpu: CpuReport) -> str:
    span = sum(cpu.time_ns.values())
    length = cpu.step_ns and step_length(cpu.step_ns, cpu.step_range_ns)
    steps = f", with {count(len(cpu.steps), 'step')} of {length}" if length else ""
    loader = f" {percent(cpu.dataloader_ns / span)} went to waiting for the data loader." if cpu.dataloader_ns else ""
    return f" The CPU's part lasts {duration(span)}{steps}.{loader}"


def _trouble(device: DeviceReport) -> float:
    return device.share(device.span_ns - device.busy_ns + (device.clock.lost_ns or 0))


def _explanation(device: DeviceReport) -> str:
    sentences = []
    if device.clock.throttled and not device.throttling_is_trivial:
        sentences.append(describe_throttle(device))
    if device.share(device.busy_ns) < MOSTLY_BUSY:
        cause = max(_IDLE, key=device.gap_ns.__getitem__)
        text = _IDLE[cause]
        if cause == "cooldown" and any(r.kind == cause and r.confidence == "likely" for r in device.regions):
            text = "likely " + text
        sentences.append(f"{percent(device.share(device.gap_ns[cause]))} {text}.")
    if (share := device.share(device.shared_ns + device.shared_wait_ns)) >= NOTABLE_SHARE:
        sentences.append(f"For {percent(share)} of the time another process likely held it.")
    for time, what in ((device.work_ns["copy"], "copied memory"), (device.exposed_comm_ns, "ran collectives")):
        if (share := device.share(time)) > 1 - MOSTLY_BUSY:
            sentences.append(f"For {percent(share)} of the time it only {what}.")
    if not sentences and device.graphs.unattributed_share >= NOTABLE_SHARE:
        unnamed = percent(device.graphs.unattributed_share)
        sentences.append(f"Graph replay hides which ops are behind {unnamed} of its kernel time.")
    if device.clock.throttled is False and not device.clock.cause:
        sentences.append(f"The clock held at {device.clock.peak_mhz:,.0f} MHz.")
    return " ".join(sentences)
