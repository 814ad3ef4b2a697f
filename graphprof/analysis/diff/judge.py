"""From two reports to a Diff."""

from collections import defaultdict
from dataclasses import replace

from graphprof.analysis.diff import cautions, words
from graphprof.analysis.diff.cycle import Pair
from graphprof.analysis.diff.estimate import Estimate, lengths_without, traced_estimate
from graphprof.analysis.diff.lineup import changes, line_up
from graphprof.analysis.diff.sides import Run, in_one_unit, pacing_pair
from graphprof.analysis.diff.unprofiled import unprofiled_estimate
from graphprof.results.causes import HOST_CAUSES
from graphprof.results.diff import Diff, DiffSide, TimeChange, Verdict
from graphprof.results.typical_step import TypicalStep

NOTABLE_OVERLAP = 1.05  # kernel time over busy time. The ends of kernels on one stream overlap by less

_OLD_PART = {"copy": "compute", **dict.fromkeys(HOST_CAUSES, "host")}  # where the first release counted each


def judge(before: list[Run], after: list[Run]) -> Diff:
    """Each side needs at least one GPU."""
    runs = old, new = in_one_unit(*pacing_pair(before, after))
    pair, comparable = Pair(old.recordings, new.recordings), not cautions.gpus_differ(old, new)
    steps = (pair.cycles[0].step, pair.cycles[1].step)
    traced = traced_estimate(pair.cycles, comparable=comparable)
    timed = unprofiled_estimate(runs, pair.cycles, traced)
    code, clock = timed or traced, traced.clock
    odd = {
        name: (traced_estimate(pair.including(name), comparable=comparable).worst - traced.worst)
        * (steps[0].length_ns / code.step_ns)
        for name in pair.left_out
    }
    verdict, obstacle = _verdict(code), cautions.obstacle(runs, pair)
    reason = obstacle or cautions.objection(verdict, pair, code, odd)
    told = not reason and verdict != "inconclusive"
    step_change = steps[1].length_ns / steps[0].length_ns - 1
    gpu_bound, clock_ns = sum(step.gpu_bound_share for step in steps) / 2, clock.work_ns(traced.reach)
    lengths = lengths_without(steps, clock.slower, clock_ns * gpu_bound)
    times = [clock.kernel_ns(side, traced.reach) for side in (0, 1)]
    work = line_up((steps[0].kernels, steps[1].kernels), times)
    diff = Diff(
        headline="",
        verdict=verdict if told else "inconclusive",
        step_change=step_change,
        code_change=code.likely if told else None,
        code_change_range=None if obstacle else (code.low, code.high),
        clock_change=step_change - traced.likely if told and not traced.is_range else None,
        clock_source=clock.source,
        noise=code.noise,
        before=_side(old, steps[0], len(before), lengths[0]),
        after=_side(new, steps[1], len(after), lengths[1]),
        causes=_causes(steps, clock.slower, clock_ns, gpu_bound, whole=old.is_old or new.is_old),
        ops=work.ops,
        kernels=work.kernels,
        classes=work.classes,
        streams_overlap=any(map(_streams_overlap, steps)),
        basis="unprofiled" if timed else "traced",
        kinds=pair.kind_changes(),
        worst_change=code.worst + sum(max(change, 0.0) for change in odd.values()),
        doubt=reason or cautions.largest_doubt(runs, code, odd),
    )
    if any(run.lacks_kinds and len(cycle.kinds) > 1 for run, cycle in zip(runs, pair.cycles, strict=True)):
        diff = replace(diff, causes=(), ops=(), kernels=(), classes=())
    return replace(diff, headline=words.headline(diff), warnings=cautions.warnings(diff, runs, pair, odd))


def _verdict(code: Estimate) -> Verdict:
    low, high = (code.low, code.high) if code.is_range else (code.likely, code.likely)
    if low > code.noise:
        return "slower"
    if high < -code.noise:
        return "faster"
    return "same" if -code.noise <= low and high <= code.noise else "inconclusive"


def _streams_overlap(step: TypicalStep) -> bool:
    return sum(kernel.gpu_ns for kernel in step.kernels) > NOTABLE_OVERLAP * step.busy_ns


def _causes(
    steps: tuple[TypicalStep, TypicalStep], slower: int, work_ns: float, gpu_bound: float, *, whole: bool
) -> tuple[TimeChange, ...]:
    """At the faster clock the GPU works less, and where the step does not wait for it, it idles that much more."""
    parts = [_parts(step, whole=whole) for step in steps]
    slow = parts[slower]
    working = [part for part in ("compute", "graph_hidden") if slow.get(part)]
    total = sum(slow[part] for part in working)
    for part in working:
        slow[part] -= min(work_ns / total, 1) * slow[part]
    if idle := [part for part in slow if part not in (*working, "exposed_comm", "copy")]:
        slow[max(idle, key=slow.__getitem__)] += work_ns * (1 - gpu_bound)
    return changes(*parts)


def _parts(step: TypicalStep, *, whole: bool) -> dict[str, float]:
    """With `whole`, as an old report has them: the host's causes in one, and copies with the rest of the work."""
    parts: dict[str, float] = defaultdict(float)
    for part, ns in step.parts_ns.items():
        parts[_OLD_PART.get(part, part) if whole else part] += ns
    return parts


def _side(run: Run, step: TypicalStep, gpus: int, equal_clock_ns: float) -> DiffSide:
    return DiffSide(
        path=run.trace.path,
        gpu=run.device.name,
        rank=run.trace.rank,
        device=run.device.id,
        gpus=gpus,
        steps=run.steps,
        step_ns=step.length_ns,
        equal_clock_step_ns=round(equal_clock_ns),
        spread_ns=step.spread_ns,
        mhz=step.mhz,
        unprofiled_step_ns=run.trace.session.unprofiled_step_ns if run.trace.session else None,
        sketch=step.sketch,
    )
