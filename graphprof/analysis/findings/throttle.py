"""Kernels that ran slower because the GPU lowered its clock."""

from graphprof.analysis.base.traits import ProgramTraits
from graphprof.analysis.findings.building import regions
from graphprof.analysis.totals import Totals
from graphprof.common.units import duration, percent
from graphprof.results.advice import Finding
from graphprof.results.report import DeviceReport

_THROTTLED_BY = {
    "power_cap": "power-capped",
    "thermal": "throttled by heat",
    "hardware": "slowed by its hardware brake",
    "board_limit": "held down by its board's limit",
    "reliability": "held down by its reliability limit",
}
_THROTTLE_ADVICE = {
    "thermal": "Check this GPU's cooling and airflow; it will be slower than its peers until then.",
    "hardware": "Check the power supply and cooling: the board asserted a hardware slowdown.",
    "board_limit": "The board's maker set this limit. To compare kernels at full clock, use graphprof.bench().",
    "reliability": "The GPU limits its voltage to protect itself, the more so when hot: check its cooling.",
    "power_cap": "Sustained load runs at this speed unless the power limit can be raised. To compare kernels at "
    "full clock, use graphprof.bench().",
}


def find(totals: Totals) -> Finding | None:
    device = totals.report
    if not device.clock.throttled or not (throttled := regions(device, "throttle")):
        return None
    first = throttled[0]
    return Finding(
        "throttle",
        *_words(device, totals.diagnosis.device.traits),
        device.clock.lost_ns or 0,
        device.id,
        first.start_ns,
        first.end_ns,
    )


def describe_throttle(device: DeviceReport) -> str:
    clock = device.clock
    state = _THROTTLED_BY.get(clock.cause or "", "throttled" if clock.throttled_mhz else "likely throttled")
    onset = (clock.onset_ns or device.start_ns) - device.start_ns
    when = "before the trace began" if clock.from_start else f"from {duration(onset)} on" if onset else "from the start"
    facts = []
    if clock.throttled_mhz:
        peak = f"fell from {clock.peak_mhz:,.0f} to" if clock.peak_mhz else "ran at"
        facts.append(f"the clock {peak} {clock.throttled_mhz:,.0f} MHz")
    if clock.slowdown is not None:
        facts.append(f"repeated kernels ran {percent(max(clock.slowdown, 0))} slower")
    bound = "up to " if clock.lost_basis == "clock" else ""
    cost = f", costing {bound}{duration(clock.lost_ns)}" if clock.lost_ns else ""
    return f"It was {state} {when}: {' and '.join(facts)}{cost}."


def _words(device: DeviceReport, traits: ProgramTraits) -> tuple[str, str]:
    clock = device.clock
    message = describe_throttle(device).replace("It was", "The GPU was", 1)
    if clock.lost_ns is None:
        message += " The clock record never shows the full clock, so the cost is not known."
    session = "record with graphprof.session(), or " if traits.session_records_clock else ""
    if clock.cause in _THROTTLE_ADVICE:
        advice = _THROTTLE_ADVICE[clock.cause]
    elif "telemetry" in clock.evidence:
        advice = f"The record does not say why. Check the GPU's power limit and temperature with {traits.smi}."
    else:
        advice = f"For the cause and the MHz, {session}log the clock with {traits.smi} and pass it with --telemetry."
    return message, advice
