"""What the rules of several findings have in common."""

import numpy as np

from graphprof.analysis.totals import Totals
from graphprof.results.advice import Finding
from graphprof.results.report import DeviceReport, Region

# Every trace has a little idle time of every kind. Under this share of the span it is not worth a finding.
NOTABLE_SHARE = 0.01
# Ends the advice on a wait that may be for another rank. It is taken off where the traces of all ranks were given.
WITH_ALL_RANKS = " Analyse all ranks' traces together first: a late rank looks the same."


def is_notable(device: DeviceReport, cause: str) -> bool:
    return device.share(device.gap_ns[cause]) >= NOTABLE_SHARE


def gap_finding(totals: Totals, cause: str, message: str, advice: str) -> Finding:
    """A finding that costs all of the cause's idle time, and points at its longest stretch."""
    time = totals.idle[cause]
    longest = int(np.argmax(time.lengths))
    return Finding(
        cause, message, advice, time.total, totals.report.id, int(time.start[longest]), int(time.end[longest])
    )


def regions(device: DeviceReport, kind: str) -> list[Region]:
    return [region for region in device.regions if region.kind == kind]
