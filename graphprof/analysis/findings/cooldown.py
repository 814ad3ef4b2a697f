"""Sleeps that let the GPU cool down."""

import numpy as np

from graphprof.analysis.findings.building import gap_finding, regions
from graphprof.analysis.totals import Totals
from graphprof.common.units import count, duration
from graphprof.results.advice import Finding


def find(totals: Totals) -> Finding | None:
    return gap_finding(totals, "cooldown", *_words(totals)) if totals.report.gap_ns["cooldown"] else None


def _words(totals: Totals) -> tuple[str, str]:
    device = totals.report
    rests = regions(device, "cooldown")
    usual = duration(float(np.median([region.end_ns - region.start_ns for region in rests])))
    inferred = any(region.confidence == "likely" for region in rests)
    message = (
        f"The program {'likely ' if inferred else ''}drained the GPU and slept "
        f"{count(len(rests), 'time')}, for about {usual}{' each' if len(rests) > 1 else ''}."
    )
    advice = "A deliberate sleep is no stall: leave it out of utilisation figures."
    if device.clock.cooldowns_long_enough is False:
        still = sum(region.recovered is False for region in rests)
        message += f" The GPU was still slow after {still:,} of them."
        advice = "They are too short to cool the GPU: lengthen them, or let graphprof.cooldown() wait for the clock."
    elif device.clock.cooldowns_long_enough:
        message += " Kernels ran at full speed after them."
        if device.clock.throttled:
            advice = "They are long enough, but the bursts between them throttle again: shorten the bursts."
    if inferred:
        advice += " Untraced Python looks the same; graphprof.cooldown() marks a sleep for certain."
    return message, advice
