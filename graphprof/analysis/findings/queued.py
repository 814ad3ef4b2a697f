"""Idle time between a launch and the start of its work."""

from graphprof.analysis.findings.building import WITH_ALL_RANKS, gap_finding, is_notable
from graphprof.analysis.idle.queued import FIRST_OF_REPLAY, INSIDE_REPLAY, LONG_WAIT_NS
from graphprof.analysis.places import briefly
from graphprof.analysis.totals import Totals
from graphprof.common.units import count, duration
from graphprof.results.advice import Finding


def find(totals: Totals) -> Finding | None:
    words = _words(totals) if is_notable(totals.report, "queued") else None
    return gap_finding(totals, "queued", *words) if words else None


def _words(totals: Totals) -> tuple[str, str] | None:
    """None where the time is mostly the usual latency between kernels, about which there is nothing to do."""
    lengths = totals.idle["queued"].lengths
    if 2 * totals.report.shared_wait_ns > lengths.sum():
        waits = count(len(totals.window.clip(totals.diagnosis.sharing.waits)), "time")
        return (
            f"Launched work waited {waits} while another process likely held the GPU.",
            f"Check {totals.diagnosis.device.traits.smi} for other processes.",
        )
    long = lengths[lengths >= LONG_WAIT_NS]
    if 2 * long.sum() < lengths.sum():
        return None
    worst = totals.report.queued_waits[0]
    message = f"Launched work waited {count(len(long), 'time')} with nothing visible running"
    message += f". {count(worst.count, 'wait')} ({duration(worst.total_ns)}) came" if worst.count < len(long) else ","
    return (
        f"{message} before {briefly(worst.before)} on stream {worst.stream}, for up to "
        f"{duration(worst.end_ns - worst.start_ns)}. {worst.reason}",
        _remedy(totals, worst.reason),
    )


def _remedy(totals: Totals, reason: str) -> str:
    device = totals.diagnosis.device
    ranks = WITH_ALL_RANKS if totals.report.comm_ns > 0 or (device.trace.world_size or 1) > 1 else ""
    if reason in (INSIDE_REPLAY, FIRST_OF_REPLAY):
        return f"Record with graph replay off to see what the graph waits for.{ranks}"
    return f"Record a few more steps, and check {device.traits.smi} for other processes.{ranks}"
