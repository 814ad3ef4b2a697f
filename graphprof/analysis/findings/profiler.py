"""Idle time that the profiler itself caused."""

from graphprof.analysis.findings.building import gap_finding, is_notable
from graphprof.analysis.idle.gaps import only_probing
from graphprof.analysis.totals import Totals
from graphprof.results.advice import Finding


def find(totals: Totals) -> Finding | None:
    if not is_notable(totals.report, "profiler"):
        return None
    idle = totals.idle["profiler"]
    if 2 * (idle & only_probing(totals.diagnosis.device)).total > idle.total:
        return gap_finding(
            totals,
            "profiler",
            "The clock probe ran before or after the program's GPU work, which makes the trace longer.",
            "The program lost no GPU time to it. To leave it out, put the session closer around the GPU work.",
        )
    return gap_finding(
        totals,
        "profiler",
        "The profiler held up the host to manage its buffers.",
        "This does not happen without it. A schedule with a warm-up step moves most of it out of the trace.",
    )
