"""Whether a result stays within the limits of `--fail-on`. What cannot be judged is said so, and never passed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from graphprof.analysis.limits import compared
from graphprof.analysis.memory import gate as memory
from graphprof.common.units import count, duration, signed_percent
from graphprof.results.advice import CpuReport
from graphprof.results.causes import FINDING_KINDS, FIX_CAUSES, GAP_CAUSES, HOST_CAUSES
from graphprof.results.gate import Gate
from graphprof.results.report import DeviceReport, Report, TraceReport

if TYPE_CHECKING:  # `analyze` would take longer to start
    from graphprof.results.diff import Diff

STEP = "step"  # its limit is in ns
WARNINGS = "warnings"  # its limit is a count
SLOWER = "slower"
SHARE_KINDS = tuple(dict.fromkeys((*FINDING_KINDS, "exposed_comm", *HOST_CAUSES, *FIX_CAUSES)))

# Idle time of unknown cause could be any of these.
_IDLE_KINDS = {*GAP_CAUSES, *HOST_CAUSES} - {"unknown"}
_OLD_REPORT = "the saved report is from a release that did not measure it. Analyse the trace again"
# A diff passes only where its noise could not hide a change this far over the limit: 10% never passes `slower=3`.
MAX_HIDDEN_CHANGE = 0.07
_GRAVITY = {"passed": 0, "not_judged": 1, "failed": 2}


def judge_report(report: Report, limits: Mapping[str, float]) -> tuple[Gate, ...]:
    """One gate a limit. It speaks for the worst GPU, or the worst trace."""
    gates = (_worst(kind, limit, list(_each(report, kind, limit))) for kind, limit in limits.items())
    return tuple(_with_all_ranks(gate, report) if gate.kind == "straggler" else gate for gate in gates)


def judge_diff(diff: "Diff", limit: float) -> Gate:
    """Fails where the code is slower beyond both the noise and the limit, and passes only where it cannot well be."""
    change = diff.code_change
    if diff.code_change_range is None:
        return Gate(SLOWER, "not_judged", limit, None, diff.doubt)
    low, high = diff.code_change_range
    if high - low <= diff.noise:  # the noise holds so narrow a range
        low = high = (low + high) / 2
    subject = "the code" if diff.basis == "traced" else "with no profiler, the step"
    stated = f"the limit of {100 * limit:g}%"
    if diff.verdict == "slower" and low > limit:
        message = f"{subject} is slower by {'' if low == high else 'at least '}{low:.1%}, over {stated}"
        return Gate(SLOWER, "failed", limit, change, message)
    most = diff.worst_change
    if most <= (limit or diff.noise) and most + diff.noise <= limit + MAX_HIDDEN_CHANGE:
        return Gate(SLOWER, "passed", limit, change, f"{subject} is not slower by more than {100 * limit:g}%")
    why = f"the change may be up to {signed_percent(most + diff.noise)}, against {stated}: {diff.doubt}"
    return Gate(SLOWER, "not_judged", limit, change, why)


def _with_all_ranks(gate: Gate, report: Report) -> Gate:
    """The rank whose trace is missing may be the one that the others wait for."""
    size = max((trace.world_size or 0 for trace in report.traces), default=0)
    given = len({trace.rank for trace in report.traces if trace.devices} - {None})
    if gate.verdict != "passed" or not 0 < given < size:
        return gate
    why = f"only {given:,} of the job's {size:,} ranks have a trace with GPU work. Record all ranks, and give them all"
    return Gate(gate.kind, "not_judged", gate.limit, None, why)


def _worst(kind: str, limit: float, gates: list[Gate]) -> Gate:
    if not gates:
        return Gate(kind, "not_judged", limit, None, "there is no GPU work to judge")
    worst = max(gates, key=lambda gate: (_GRAVITY[gate.verdict], gate.value or 0))
    others = sum(gate.verdict == worst.verdict for gate in gates) - 1
    if not others or worst.verdict == "passed":
        return worst
    return replace(worst, message=f"{worst.message}; likewise {count(others, 'other')}")


def _each(report: Report, kind: str, limit: float) -> Iterator[Gate]:
    if report.watch and kind == STEP:  # its traces are of the slow steps
        for process in report.watch.processes:
            if process.step_ns:
                message = f"the watched job's usual step takes {duration(process.step_ns)}"
                yield replace(compared(STEP, limit, process.step_ns, message, duration(limit)), path=process.path)
        return
    for trace in report.traces:
        if kind in (memory.MEMORY, memory.LEAK):
            yield from memory.of_trace(trace, kind, limit)
            continue
        if kind == WARNINGS:
            yield replace(_warnings(trace, limit), path=trace.path)
        for device in trace.main_devices if kind != WARNINGS else ():
            gate = _step(trace, device, limit) if kind == STEP else _share(report, trace, device, kind, limit)
            yield replace(gate, path=trace.path, device=device.id)
        # Beside traces with GPU work, one with none is a helper process, which sets no pace.
        if kind != WARNINGS and trace.cpu and not any(each.devices for each in report.traces):
            yield replace(_on_cpu(trace, trace.cpu, kind, limit), path=trace.path)


def _on_cpu(trace: TraceReport, cpu: CpuReport, kind: str, limit: float) -> Gate:
    if cpu.typical_step is None or kind not in (STEP, *cpu.time_ns):
        return Gate(kind, "not_judged", limit, None, "there is no GPU work to judge")
    if kind != STEP:
        share = cpu.time_ns[kind] / max(sum(cpu.time_ns.values()), 1)
        return compared(kind, limit, share, f"{kind} takes {share:.1%} of the CPU's span", f"{100 * limit:g}%")
    in_part = trace.window and trace.window.within is not None
    timed = trace.session.unprofiled_step_ns if trace.session and not in_part else None
    if not (ns := timed or cpu.step_ns):
        return Gate(STEP, "not_judged", limit, None, "the trace has no step. Mark steps by calling step()")
    message = f"the step takes {duration(ns)} on the CPU{' with no profiler' * bool(timed)}"
    return compared(STEP, limit, ns, message, duration(limit))


def _warnings(trace: TraceReport, limit: float) -> Gate:
    codes = [notice.code for notice in trace.warnings]
    message = f"the trace has {count(len(codes), 'warning')}" + (f" ({', '.join(codes)})" if codes else "")
    return compared(WARNINGS, limit, len(codes), message, f"{limit:g}")


def _step(trace: TraceReport, device: DeviceReport, limit: float) -> Gate:
    if timed := trace.unprofiled_step_ns(device):
        message = f"GPU {device.id}'s step takes {duration(timed)} with no profiler"
        return compared(STEP, limit, timed, message, duration(limit))
    if device.step_ns is None and device.steps and not trace.typical_steps:
        return Gate(STEP, "not_judged", limit, None, _OLD_REPORT)
    if device.step_ns is None:
        why = f"GPU {device.id} has no whole step. Mark steps by calling step() on the session or profiler"
        return Gate(STEP, "not_judged", limit, None, why)
    return compared(
        STEP, limit, device.step_ns, f"GPU {device.id}'s step takes {duration(device.step_ns)}", duration(limit)
    )


def _share(report: Report, trace: TraceReport, device: DeviceReport, kind: str, limit: float) -> Gate:
    if why := _why_unknown(report, trace, device, kind):
        return Gate(kind, "not_judged", limit, None, why)
    if kind == "throttle" and device.clock.throttled and device.clock.lost_ns is None:
        return _throttled_time(device, limit)
    share = device.share(_cost(trace, device, kind))
    bound = "at most " if kind == "throttle" and device.clock.lost_basis == "clock" else ""
    message = f"{kind} costs {bound}{share:.1%} of GPU {device.id}'s span"
    unknown = device.share(device.gap_ns["unknown"]) if kind in _IDLE_KINDS else 0
    if share <= limit < share + unknown:
        message += f", but for another {unknown:.1%} the trace does not say why the GPU was idle"
        message += ". Record with graphprof.session(), which keeps the host's calls"
        return Gate(kind, "not_judged", limit, share, message)
    return compared(kind, limit, share, message, f"{100 * limit:g}%")


def _throttled_time(device: DeviceReport, limit: float) -> Gate:
    """An unknown cost must not pass as none. It cannot exceed the time for which the GPU was throttled."""
    regions = (each for each in device.regions if each.kind == "throttle")
    time = sum(max(min(each.end_ns, device.end_ns) - max(each.start_ns, device.start_ns), 0) for each in regions)
    share = min(device.share(time), 1)
    message = f"GPU {device.id} was throttled for {share:.0%} of its span, and the trace does not say what that cost"
    if share > limit:
        return Gate("throttle", "failed", limit, None, f"{message}; it may be over the limit of {100 * limit:g}%")
    return Gate("throttle", "passed", limit, None, f"{message}; it is within the limit of {100 * limit:g}%")


def _why_unknown(report: Report, trace: TraceReport, device: DeviceReport, kind: str) -> str | None:
    if kind == "throttle" and device.clock.throttled is None:
        return (
            f"nothing shows whether GPU {device.id} held its clock. Record at least 300 ms with graphprof.session(), "
            "or give a clock log with --telemetry"
        )
    if kind == "straggler" and not (report.ranks and sum(row.comm_share > 0 for row in report.ranks.rows) > 1):
        return "that takes the traces of at least two GPUs that run collectives. Give the folder of all ranks"
    if kind not in (*FINDING_KINDS, "exposed_comm") and not trace.typical_steps:
        return _OLD_REPORT
    return None


def _cost(trace: TraceReport, device: DeviceReport, kind: str) -> int:
    """The measured time where the report has it, however small. Otherwise, what its fix would save."""
    measured = {
        **device.gap_ns,
        **device.host_ns,
        "exposed_comm": device.exposed_comm_ns,
        "copy": device.work_ns.get("copy", 0),
        "shared_gpu": device.shared_ns + device.shared_wait_ns,
        "throttle": device.clock.lost_ns or 0,
        "graph_unattributed": device.graphs.unattributed_ns,
    }
    if kind in measured:
        return measured[kind]
    if kind in FINDING_KINDS:
        return sum(each.cost_ns for each in trace.findings if (each.kind, each.device) == (kind, device.id))
    return sum(each.saving_ns for each in trace.fixes if (each.cause, each.device) == (kind, device.id))
