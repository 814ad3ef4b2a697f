"""The words on memory that all views share."""

from graphprof.common.units import byte_size
from graphprof.results.memory import PARTS, MemoryRemedy, MemoryReport, device_name
from graphprof.results.report import Report, TraceReport
from graphprof.views.plan import CHANGES_RESULTS


def title(memory: MemoryReport, trace: TraceReport) -> str:
    return f"{device_name(memory.device)}'s memory" if len(trace.memory) > 1 or memory.device < 0 else "Memory"


def parts(memory: MemoryReport) -> str:
    sizes = [f"{label} {byte_size(size)}" for part, label in PARTS.items() if (size := memory.at_peak_bytes.get(part))]
    return f"At the peak: {', '.join(sizes)}." if sizes else ""


def saving(remedy: MemoryRemedy) -> str:
    return byte_size(remedy.saving_bytes) + " a step" * (remedy.remedy == "release")


def name(remedy: MemoryRemedy) -> str:
    return remedy.remedy + f" ({CHANGES_RESULTS})" * remedy.changes_results


def first_failure(report: Report) -> TraceReport | None:
    """The first trace that ran out of memory, which leads a report of many."""
    return next((trace for trace in report.traces if trace.ran_out_of_memory), None)
