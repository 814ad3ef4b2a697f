"""Measures the typical step of each kind on a GPU, which is all that a diff needs of a trace."""

import zlib
from dataclasses import replace

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.host import spans
from graphprof.analysis.base.spread import spread
from graphprof.analysis.base.step_kinds import Kind, sort_steps
from graphprof.analysis.throttling.samples import NVML_LAG_NS, kernel_mhz
from graphprof.analysis.totals import Totals
from graphprof.results.busy import IN_REPLAY
from graphprof.results.causes import HOST_WAS_LATE
from graphprof.results.origins import NO_OP
from graphprof.results.result import FrozenMap
from graphprof.results.typical_step import OTHER_KERNELS, StepKernel, TypicalStep
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CallRole, Floats, Ints, WorkKind
from graphprof.trace.pieces import pieces

MAX_AVERAGED_STEPS = 24  # more would not sharpen the mean, and would slow the analysis of a long trace
MAX_KERNELS = 100  # by name; the rest are added up by op, so that a saved report stays small
MAX_SKETCH_STRETCHES = 240  # a few pixels each on a page
MIN_LAUNCH_CALLS = 20  # for a median that says how fast the host ran
MIN_SAMPLED_SHARE = 0.5  # of the kernel time, for the samples to speak for the step

_BLOCKING_CALLS = (CallRole.SYNC, CallRole.SYNC_COPY, CallRole.ASYNC_COPY, CallRole.ALLOCATOR)
_IN_GRAPH = -2  # stands for the op of a replayed kernel that has none
_ID_BITS = 0x7FFF_FFFF  # JavaScript and jq would round a larger number


def typical_step(totals: Totals) -> TypicalStep:
    window, found = totals.window.time, totals.diagnosis.steps
    inside = window.within(found.start, found.end)
    # A window in one piece may cut its first and last step short. One in many pieces takes a part of each step.
    rows = np.flatnonzero(inside > 0 if len(window) > 1 else inside == found.end - found.start)
    steps = Intervals(found.start, found.end)[rows] if len(rows) else Intervals(window.start[:1], window.end[-1:])
    lengths = window.within(steps.start, steps.end)
    kinds = sort_steps(lengths, [found.phases[row] for row in rows.tolist()] or [None])
    main, *others = (_of_kind(totals, steps, lengths, kind, len(rows), drawn=kind is kinds[0]) for kind in kinds)
    return replace(main, others=tuple(others))


def _of_kind(totals: Totals, steps: Intervals, lengths: Ints, kind: Kind, counted: int, *, drawn: bool) -> TypicalStep:
    device, window = totals.diagnosis.device, totals.window.time
    by_length = kind.rows[np.argsort(lengths[kind.rows], kind="stable")]
    # One odd step may outweigh all the others, so none of those is passed over.
    samples = len(by_length) if kind.odd else min(len(by_length), MAX_AVERAGED_STEPS)
    chosen = np.sort(by_length[(2 * np.arange(samples) + 1) * len(by_length) // (2 * samples)])
    time = steps[chosen] & window
    rows = np.flatnonzero(time.holds(device.work.start) & ~device.probes)
    parts = _parts(totals, time)
    calls = _launch_calls(device, rows)
    step = TypicalStep(
        device=device.id,
        steps=counted,
        length_ns=max(round(time.total / samples), 1),
        parts_ns=FrozenMap({key: round(ns / samples) for key, part in parts.items() if (ns := part.total)}),
        kernels=_kernels(device, rows, samples),
        mean_ns=round(lengths[len(lengths) > 1 :].mean()),
        spread_ns=0,
        jitter_ns=0,
        gpu_bound_share=round(_gpu_bound_share(totals, steps[chosen], time), 4),
        inferred=bool(counted) and totals.diagnosis.steps.inferred,
        launch_call_ns=(round(np.median(calls)) or None) if len(calls) >= MIN_LAUNCH_CALLS else None,
        launch_call_spread_ns=round(spread(calls)) if len(calls) >= MIN_LAUNCH_CALLS else 0,
        launch_calls=round(len(calls) / samples, 4),
        mhz=_mhz(device, rows),
        capped=_is_capped(totals, time),
        slowdown=_slowdown(totals, time),
        sketch=_sketch(device, parts, steps[by_length[len(by_length) // 2 :][:1]] & window) if drawn else (),
    )
    return kind.labelled(step, lengths)


def _parts(totals: Totals, time: Intervals) -> dict[str, Intervals]:
    """All of this time, by cause."""
    device = totals.diagnosis.device
    waiting, copying = device.exposed_comm & time, device.only_copies & time
    idle = {**totals.idle, **totals.host_idle}
    return {
        "compute": (device.busy & time) - waiting - copying,
        "copy": copying,
        "exposed_comm": waiting,
        **{cause: each & time for cause, each in idle.items() if cause != "host"},
    }


def _op_codes(device: Device, rows: Ints) -> Ints:
    """An index into the origins' text; else -1, or _IN_GRAPH."""
    rows = device.trace_rows(rows)
    op = device.origins.work.op[rows]
    return np.where((op < 0) & device.origins.replayed[rows], _IN_GRAPH, op)


def _op_name(device: Device, code: int) -> str:
    return device.origins.work.name(code) or (IN_REPLAY if code == _IN_GRAPH else NO_OP)


def _kernels(device: Device, rows: Ints, steps: int) -> tuple[StepKernel, ...]:
    work, origins = device.work, device.origins.work
    if not len(rows):
        return ()
    # In pieces, since a trace with no steps is one step of all its kernels.
    tallies = [
        _tally(device, some, np.ones(len(some)), work.end[some] - work.start[some])
        for some in (rows[piece] for piece in pieces(len(rows)))
    ]
    rows, calls, time = _tally(device, *map(np.concatenate, zip(*tallies, strict=True)))
    op, shapes = _op_codes(device, rows), origins.shapes[device.trace_rows(rows)]
    calls, time = calls / steps, time / steps
    computes = np.isin(work.kind[rows], (WorkKind.KERNEL, WorkKind.GRAPH)) & ~device.collectives[rows]
    order = np.argsort(-time, kind="stable")
    kernels = []
    for number in order[:MAX_KERNELS].tolist():
        size, inputs = int(work.size[rows[number]]), origins.name(shapes[number])
        kernels.append(
            StepKernel(
                op=_op_name(device, op[number]),
                name=device.trace.names[work.name[rows[number]]],
                calls=round(float(calls[number]), 4),
                gpu_ns=round(time[number]),
                launch=(size ^ size >> 32) & _ID_BITS,
                shapes=zlib.crc32(inputs.encode(errors="replace")) & _ID_BITS if inputs else 0,
                computes=bool(computes[number]),
            )
        )
    rest = order[MAX_KERNELS:]
    codes, pool = np.unique(op[rest], return_inverse=True)
    sums = (np.bincount(pool, each[rest]).tolist() for each in (calls, time, time * computes))
    for code, its_calls, its_time, computing in zip(codes.tolist(), *sums, strict=True):
        name = _op_name(device, code)
        kernels.append(
            StepKernel(name, OTHER_KERNELS, round(its_calls, 4), round(its_time), computes=2 * computing > its_time)
        )
    return tuple(kernels)


def _tally(device: Device, rows: Ints, calls: Floats, time: Ints | Floats) -> tuple[Ints, Floats, Floats]:
    """Adds up the rows of one op, name, size and shape, and gives the first of each kind beside its sums."""
    work, shapes = device.work, device.origins.work.shapes[device.trace_rows(rows)]
    kind = mix(_op_codes(device, rows), work.name[rows], work.size[rows], shapes)
    _, firsts, group = np.unique(kind, return_index=True, return_inverse=True)
    return rows[firsts], np.bincount(group, calls).astype(float), np.bincount(group, time).astype(float)


def _gpu_bound_share(totals: Totals, steps: Intervals, time: Intervals) -> float:
    """Work that ends while the host is still on its way to the next launch could run slower at no cost to the step."""
    device, late = totals.diagnosis.device, Intervals.empty()
    for cause in HOST_WAS_LATE:
        late |= totals.diagnosis.idle[cause] & steps
    if not len(late):
        return 1.0
    blocked = spans(device.trace.calls, device.activity.calls(*_BLOCKING_CALLS))
    step = np.searchsorted(steps.start, late.start, "right") - 1
    burst_start = np.maximum(np.r_[steps.start[0], late.end[:-1]], steps.start[step])
    unwaited = blocked.within(late.start - 1, late.start) == 0
    busy = device.busy & time
    return 1 - int(busy.within(burst_start[unwaited], late.start[unwaited]).sum()) / max(busy.total, 1)


def _launch_calls(device: Device, rows: Ints) -> Ints:
    calls, call = device.trace.calls, device.calls_of(rows)
    call = call[call >= 0]
    call = call[calls.role[call] == CallRole.KERNEL_LAUNCH]
    return calls.end[call] - calls.start[call]


def _mhz(device: Device, rows: Ints) -> float | None:
    if device.id not in device.trace.clocks:
        return None
    mhz, took = kernel_mhz(device)[rows], device.work.end[rows] - device.work.start[rows]
    known = np.isfinite(mhz)
    if took[known].sum() <= MIN_SAMPLED_SHARE * took.sum():
        return None
    return round(float(np.average(mhz[known], weights=took[known])), 1)


def _is_capped(totals: Totals, time: Intervals) -> bool:
    """NVML shows a limit late, so samples from just after the steps count too."""
    device = totals.diagnosis.device
    regions = totals.diagnosis.throttling.regions
    if time.within([each.start_ns for each in regions], [each.end_ns for each in regions]).any():
        return True
    if (log := device.trace.clocks.get(device.id)) is None:
        return False
    from graphprof.trace.reasons import THROTTLING  # imports pynvml, which is slow

    near = (log.time >= time.start[0] - NVML_LAG_NS) & (log.time <= time.end[-1] + 2 * NVML_LAG_NS)
    return bool((np.nan_to_num(log.reasons[near]).astype(np.int64) & THROTTLING).any())


def _slowdown(totals: Totals, time: Intervals) -> float | None:
    if "kernels" not in totals.diagnosis.throttling.clock.evidence:
        return None
    repeats = totals.diagnosis.drift.repeats
    inside = time.holds(repeats.starts())
    return round(float(repeats.took[inside].sum() / repeats.cool[inside].sum()) - 1, 4) if inside.any() else None


def _sketch(device: Device, parts: dict[str, Intervals], step: Intervals) -> tuple[tuple[str, str, int], ...]:
    """Exact where the step has few events. Otherwise each of its even slots shows what ran at the slot's middle."""
    work = device.work
    first, stop = np.searchsorted(work.start, [step.start[0], step.end[-1]])
    edges = np.linspace(0, step.total, MAX_SKETCH_STRETCHES + 1).round().astype(np.int64)
    if 2 * (stop - first) <= MAX_SKETCH_STRETCHES:
        moments = np.r_[work.start[first:stop], work.end[first:stop], step.end[-1]]
        edges = np.r_[0, step.within(np.full(len(moments), step.start[0]), moments)]
    edges = np.unique(edges)
    # Edges count the time inside the step, which a window may have left in pieces.
    offset, passed = (edges[:-1] + edges[1:]) // 2, np.cumsum(step.lengths)
    piece = np.searchsorted(passed, offset, "right")
    moment = step.end[piece] - (passed[piece] - offset)
    part = np.argmax([time.holds(moment) for time in parts.values()], axis=0)
    latest = np.maximum(np.searchsorted(work.start, moment, "right") - 1, 0)
    # Where the latest row has ended, a longer one on another stream is still running.
    longest = np.searchsorted(np.maximum.accumulate(work.end[: stop + 1]), moment, "right")
    op = _op_codes(device, np.where(work.end[latest] > moment, latest, np.minimum(longest, latest)))
    busy = device.busy.holds(moment)
    starts = np.flatnonzero(np.r_[True, (part[1:] != part[:-1]) | ((op[1:] != op[:-1]) & busy[1:])])
    keys, lengths = list(parts), np.diff(edges[np.r_[starts, -1]]).tolist()
    return tuple(
        (keys[part[slot]], _op_name(device, op[slot]) if busy[slot] else "", length)
        for slot, length in zip(starts.tolist(), lengths, strict=True)
    )
