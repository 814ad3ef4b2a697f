"""The first stage of the analysis: find what happened in a whole trace. `summarise` then adds it up."""

import numpy as np

from graphprof.analysis.base.device import Device, devices
from graphprof.analysis.base.host import HostActivity
from graphprof.analysis.base.launches import Launches
from graphprof.analysis.base.origins import OriginFinder
from graphprof.analysis.base.steps import Steps, find_steps
from graphprof.analysis.busy.kernels import Kernels
from graphprof.analysis.graphs.captured import captured_names
from graphprof.analysis.graphs.hidden import HiddenLoop, find_hidden, hidden_time
from graphprof.analysis.graphs.loops import with_loops_joined
from graphprof.analysis.graphs.partial import PartialReplays, find_partial_replays
from graphprof.analysis.graphs.replays import Replays, find_replays
from graphprof.analysis.idle.cooldowns import Cooldowns, find_cooldowns
from graphprof.analysis.idle.gaps import Waits, assign_causes, split_at_launch
from graphprof.analysis.idle.host_gaps import HostGaps
from graphprof.analysis.throttling.clock import Throttling, judge_clock
from graphprof.analysis.throttling.drift import Drift, find_drift
from graphprof.analysis.throttling.samples import NVML_LAG_NS
from graphprof.analysis.throttling.sharing import Sharing, find_sharing
from graphprof.common.bundle import bundle
from graphprof.results.evidence import DeviceEvidence, Evidence
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Ints, Trace


@bundle
class DeviceDiagnosis:
    device: Device
    replays: Replays
    loops: list[HiddenLoop]
    partial: PartialReplays
    sharing: Sharing
    drift: Drift
    waits: Waits
    cooldowns: Cooldowns
    throttling: Throttling
    idle: dict[str, Intervals]  # by cause; together they are all of the idle time
    host: HostGaps
    steps: Steps
    kernels: Kernels


@bundle
class Diagnosis:
    trace: Trace
    activity: HostActivity
    launches: Launches
    origins: OriginFinder
    calls_without_work: Ints  # rows of Trace.calls
    devices: tuple[DeviceDiagnosis, ...]


def diagnose(trace: Trace) -> Diagnosis:
    trace = with_loops_joined(trace)
    activity = HostActivity(trace)
    launches = Launches(trace, activity)
    without_work = launches.calls_without_work()
    origins = OriginFinder(activity, launches, captured=lambda: captured_names(trace, gpus))
    gpus = devices(activity, launches, origins)
    found = tuple(_diagnose_device(*each, without_work) for each in zip(gpus, find_steps(gpus), strict=True))
    return Diagnosis(trace, activity, launches, origins, without_work, found)


def _diagnose_device(device: Device, steps: Steps, calls_without_work: Ints) -> DeviceDiagnosis:
    replays = find_replays(device)
    loops = find_hidden(device, replays)
    hidden = hidden_time(loops)
    waits = split_at_launch(device, calls_without_work)
    partial = find_partial_replays(device, replays, waits.queued, hidden)
    waits = _with_unknown(waits, partial.time)
    unseen_work = hidden | partial.time
    sharing = find_sharing(device, waits.queued - hidden)
    drift = find_drift(device, unseen_work, sharing)
    cooldowns = find_cooldowns(device, waits, hidden, drift)
    rests = cooldowns.certain | cooldowns.likely
    throttling = judge_clock(device, drift, unseen_work | sharing.waits, rests)
    idle = assign_causes(device, waits, hidden, rests)
    # From here on only what no other cause took matters, and the two copies of millions of gaps would add up.
    waits = Waits(waits.unlaunched, waits.thread, idle["unknown"], idle["queued"])
    host = HostGaps(device, waits, idle)
    kernels = Kernels(device, drift, sharing)
    return DeviceDiagnosis(
        device, replays, loops, partial, sharing, drift, waits, cooldowns, throttling, idle, host, steps, kernels
    )


def _with_unknown(waits: Waits, time: Intervals) -> Waits:
    if not len(time):
        return waits
    unlaunched = waits.unlaunched - time
    thread = waits.thread[np.searchsorted(waits.unlaunched.start, unlaunched.start, "right") - 1]
    return Waits(unlaunched, thread, waits.unknown | time, waits.queued - time)


def evidence_of(diagnosis: Diagnosis) -> Evidence:
    """The columns that views draw."""
    gpus = {found.device.id: _device_evidence(found) for found in diagnosis.devices}
    return Evidence(diagnosis.trace, gpus, diagnosis.origins.work, diagnosis.launches.call)


def _device_evidence(found: DeviceDiagnosis) -> DeviceEvidence:
    device, replays, drift = found.device, found.replays, found.drift
    order = np.argsort(replays.start, kind="stable")
    shown = slice(0 if found.throttling.clock.slowdown is None else None)
    return DeviceEvidence(
        idle=found.idle,
        host=found.host.by_cause,
        only_copies=device.only_copies,
        exposed_comm=device.exposed_comm,
        collectives=device.collectives,
        replay_start=replays.start[order],
        replay_end=replays.end[order],
        slowdown_time=drift.time[shown],
        slowdown=drift.curve[shown],
        clock=device.trace.clocks.get(device.id),
        clock_lag_ns=NVML_LAG_NS,
        probe=found.throttling.probe,
        replayed=device.own(device.origins.replayed),
        steps=Intervals(found.steps.start, found.steps.end),
        step_names=found.steps.names,
        rates=found.kernels.rates,
    )
