"""One GPU's figures over a window."""

from collections.abc import Mapping

import numpy as np

from graphprof.analysis import slow_steps
from graphprof.analysis.base.device import Device
from graphprof.analysis.base.window import Window
from graphprof.analysis.blockers import blockers
from graphprof.analysis.busy.arrivals import find_arrivals
from graphprof.analysis.busy.totals import BusyTotals
from graphprof.analysis.copies import list_copies, split_busy
from graphprof.analysis.diagnose import DeviceDiagnosis
from graphprof.analysis.graphs.coverage import MOSTLY_GRAPHED, graph_skips, ops_outside
from graphprof.analysis.idle import culprits
from graphprof.analysis.idle.queued import list_waits
from graphprof.analysis.throttling.clock import clock_in
from graphprof.analysis.tokens import token_rates
from graphprof.common.bundle import bundle
from graphprof.results.causes import GAP_CAUSES
from graphprof.results.report import DeviceReport, Graphs, KernelTotal, Region, Step
from graphprof.results.result import FrozenMap
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Floats, Ints, Mask, WorkKind

TOP_KERNELS = 20


@bundle
class Totals:
    """A GPU's report beside what it was added up from, which is all that a finding's rule needs."""

    diagnosis: DeviceDiagnosis
    window: Window
    idle: Mapping[str, Intervals]  # by cause, inside the window
    host_idle: Mapping[str, Intervals]  # the cause `host` likewise, by the keys of `host_ns`
    main_steps: Ints  # the steps in the window that `step_ns` is the median of
    report: DeviceReport


def add_up(found: DeviceDiagnosis, window: Window) -> Totals:
    device = found.device
    busy = BusyTotals(found.kernels, window).tables()  # first, while little else is held: it needs much memory
    idle = {cause: window.clip(time) for cause, time in found.idle.items()}
    clock, lost_by_name = clock_in(window, device, found.drift, found.throttling)
    host_idle = {cause: window.clip(time) for cause, time in found.host.by_cause.items()}
    steps = found.steps
    inside = window.time.within(steps.start, steps.end) == steps.end - steps.start
    main_steps = steps.of_main_phase(inside)
    phases = {phase: np.flatnonzero(inside & steps.in_phase(phase)) for phase in dict.fromkeys(steps.phases) if phase}
    report = DeviceReport(
        id=device.id,
        name=device.trace.device_names.get(device.id, ""),
        kernels=int(np.count_nonzero(device.kernels & window.rows)),
        start_ns=window.start,
        end_ns=window.end,
        excluded_ns=window.end - window.start - window.time.total,
        busy_ns=window.clip(device.busy).total,
        exposed_comm_ns=window.clip(device.exposed_comm).total,
        comm_ns=window.clip(device.comm).total,
        gap_ns=FrozenMap({cause: idle[cause].total for cause in GAP_CAUSES}),
        graphs=_graphs(found, window, main_steps),
        clock=clock,
        shared_ns=found.sharing.inside(device, window),
        shared_wait_ns=window.clip(found.sharing.waits).total,
        regions=_regions(found, window),
        top_kernels=_top_kernels(device, window, lost_by_name),
        host_ops=culprits.host_ops(device, found.waits, idle["host"]),
        largest_gaps=culprits.largest_gaps(device, idle, host_idle),
        steps=_steps(found, inside),
        step_ns=steps.median_ns(main_steps),
        step_range_ns=steps.range_ns(main_steps),
        phase_step_ns=FrozenMap({phase: ns for phase, rows in phases.items() if (ns := steps.median_ns(rows))}),
        tokens_per_s=token_rates(steps, inside),
        slow_steps=slow_steps.on_gpu(found, window),
        work_ns=split_busy(device, window),
        host_ns=FrozenMap({cause: time.total for cause, time in host_idle.items()}),
        copies=list_copies(device, window),
        queued_waits=list_waits(device, idle["queued"], found.sharing.waits),
        **busy,
        _arrivals=find_arrivals(found.kernels, found.idle, window),
    )
    return Totals(found, window, idle, host_idle, main_steps, report)


def _graphs(found: DeviceDiagnosis, window: Window, steps: Ints) -> Graphs:
    device, replays = found.device, found.replays
    work = device.work
    time = np.where(device.kernels | (work.kind == WorkKind.GRAPH), window.durations, 0)
    unnamed = int(time[replays.rows[~device.own(device.origins.named_at_capture)[replays.rows]]].sum())
    # A loop whose iterations were joined to the replay queued behind it was still a launch of its own.
    joined = ~np.isin(device.whole_loops, work.correlation[replays.first]) & window.is_whole
    inside = window.holds(np.array([loop.start for loop in found.loops], np.int64))
    loops = [loop for loop, counted in zip(found.loops, inside.tolist(), strict=True) if counted]
    recorded, hidden = int(time.sum()), window.clip(found.idle["graph_hidden"]).total
    time[replays.rows] = 0
    replayed = recorded - int(time.sum())
    skips = graph_skips(device)
    is_eager = replayed + hidden < MOSTLY_GRAPHED * (recorded + hidden)
    return Graphs(
        launches=int(np.count_nonzero(window.holds(replays.start)) + np.count_nonzero(joined)),
        hidden_iterations=sum(loop.iterations for loop in loops),
        hiding_launches=len({loop.replay for loop in loops}),
        unattributed_ns=unnamed,
        unattributed_share=unnamed / recorded if unnamed else 0.0,
        coverage=(replayed + hidden) / max(recorded + hidden, 1),
        outside=ops_outside(device, time, recorded + hidden, skips) if replayed or skips else (),
        skips=skips,
        blockers=blockers(found, steps) if is_eager else (),
    )


def _regions(found: DeviceDiagnosis, window: Window) -> tuple[Region, ...]:
    """The regions that overlap the window, unclipped."""
    regions = [Region("graph_hidden", each.start, each.end, "likely", each.iterations) for each in found.loops]
    rests = found.cooldowns.certain | found.cooldowns.likely
    certain = (found.cooldowns.certain.within(rests.start, rests.end) > 0).tolist()
    for (start, end), sure, recovered in zip(rests.pairs(), certain, found.throttling.recovered, strict=True):
        regions.append(Region("cooldown", start, end, "certain" if sure else "likely", recovered=recovered))
    regions += found.throttling.regions
    if not window.is_whole:
        inside = window.time.within([each.start_ns for each in regions], [each.end_ns for each in regions])
        regions = [region for region, overlap in zip(regions, inside.tolist(), strict=True) if overlap]
    return tuple(sorted(regions, key=lambda region: region.start_ns))


def _top_kernels(device: Device, window: Window, lost: Floats | None) -> tuple[KernelTotal, ...]:
    work, size = device.work, len(device.trace.names)
    calls = np.bincount(work.name[device.kernels & window.rows], minlength=size)
    time = np.zeros(size, np.int64)
    np.add.at(time, work.name, window.durations * device.kernels)
    return tuple(
        KernelTotal(
            name=device.trace.names[code],
            calls=int(calls[code]),
            total_ns=int(time[code]),
            share=float(time[code] / max(time.sum(), 1)),
            # Nothing lost means that the kernel does not repeat, so its time at full clock is not known.
            full_clock_ns=round(time[code] - max(lost[code], 0)) if lost is not None and lost[code] else None,
        )
        for code in np.lexsort((-calls, -time))[:TOP_KERNELS].tolist()
        if calls[code]
    )


def _steps(found: DeviceDiagnosis, chosen: Mask) -> tuple[Step, ...]:
    steps = found.steps
    start, end = steps.start, steps.end
    busy = found.device.busy.within(start, end).tolist()
    idle = {cause: found.idle[cause].within(start, end).tolist() for cause in GAP_CAUSES}
    return tuple(
        Step(
            steps.names[i],
            int(start[i]),
            int(end[i]),
            busy[i],
            FrozenMap({key: idle[key][i] for key in GAP_CAUSES}),
            steps.inferred,
            steps.phases[i],
        )
        for i in np.flatnonzero(chosen).tolist()
    )
