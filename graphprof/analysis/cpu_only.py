"""Steps, ops and data loading in a trace with no GPU work."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from graphprof.analysis.base.host import HostActivity, spans
from graphprof.analysis.base.nest import NONE, Nest
from graphprof.analysis.base.origins import OriginFinder
from graphprof.analysis.base.repetition import step_edges
from graphprof.analysis.base.step_kinds import Kind, sort_steps
from graphprof.analysis.base.step_marks import find_marks
from graphprof.analysis.base.steps import MAX_INFERRED_STEPS, MIN_INFERRED_NS
from graphprof.analysis.diff.typical import MAX_KERNELS
from graphprof.analysis.notices import lost_its_end
from graphprof.analysis.places import describe
from graphprof.analysis.slow_steps import find_slow_steps
from graphprof.results.advice import CpuOp, CpuReport, CpuStep
from graphprof.results.result import FrozenMap
from graphprof.results.typical_step import StepKernel, TypicalStep
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CPU, CallRole, Floats, HostRole, Ints

TOP_OPS = 20


class CpuWork:
    def __init__(self, activity: HostActivity, origins: OriginFinder) -> None:
        self._activity, self._origins, self._host = activity, origins, activity.trace.host
        host, marks, batches = self._host, find_marks(activity), activity.events(HostRole.BATCH_WAIT)
        is_op = activity.ops.copy()
        is_op[batches] = False  # old traces file the wait for a batch as an op
        ops = self._ops = np.flatnonzero(is_op)
        shown = np.r_[ops, batches, activity.events(HostRole.STEP)]
        bounds = ([host.start[shown].min()], [host.end[shown].max()]) if len(shown) else None
        self.span = Intervals(*map(np.array, bounds)) if bounds else Intervals.empty()
        self._parent = Nest(host, is_op).parent[ops] if len(shown) else ops
        self._is_inferred = not marks.names
        names, edges = _inferred(activity, ops[self._parent == NONE]) if not marks.names else (marks.names, marks.edges)
        if len(names) > 1 and len(ops) and host.start[ops].max() < edges[-2]:
            names, edges = names[:-1], edges[:-1]  # a loop's last step() opens a step in which nothing runs
        self._names, self.steps = names, Intervals(edges[:-1], edges[1:])

    def summarise(self, window: Intervals | None = None) -> CpuReport | None:
        if not len(time := self.span if window is None else window):
            return None
        steps, loading = self.steps, self._parts["dataloader"] & time
        lengths = time.within(steps.start, steps.end)
        # A window in one piece may cut its first and last step short. One in many pieces takes a part of each step.
        rows = np.flatnonzero(lengths > 0 if len(time) > 1 else lengths == steps.lengths)
        waits = loading.within(steps.start, steps.end).tolist()
        calls, own = self._by_name(window)
        whole = rows[(lengths[rows] == steps.lengths[rows]) & (lengths[rows] > 0)]
        marks = [] if self._is_inferred else self._names
        return CpuReport(
            start_ns=int(time.start[0]),
            end_ns=int(time.end[-1]),
            dataloader_ns=loading.total,
            step_ns=round(np.median(lengths[rows])) if len(rows) else None,
            step_range_ns=(int(lengths[rows].min()), int(lengths[rows].max())) if len(rows) else None,
            steps=tuple(
                CpuStep(self._names[i], int(steps.start[i]), int(steps.end[i]), waits[i]) for i in rows.tolist()
            ),
            ops=tuple(
                CpuOp(self._name(code), int(calls[code]), int(own[code]), float(own[code] / max(own.sum(), 1)))
                for code in np.argsort(-own, kind="stable")[:TOP_OPS].tolist()
                if calls[code]
            ),
            time_ns=FrozenMap({cause: (part & time).total for cause, part in self._parts.items()}),
            slow_steps=find_slow_steps(steps, whole, marks, [None] * len(steps), lambda: self._parts, self._place),
            typical_step=self._typical(time, rows[lengths[rows] > 0]) if time.total and self._is_all_the_work else None,
        )

    @cached_property
    def _is_all_the_work(self) -> bool:
        """False where a GPU was at work, or may have been, and its records are missing."""
        trace = self._activity.trace
        launches = self._activity.calls(CallRole.KERNEL_LAUNCH, CallRole.GRAPH_LAUNCH)
        return not (len(launches) or (trace.record and trace.record.gpus) or lost_its_end(trace))

    @cached_property
    def _parts(self) -> dict[str, Intervals]:
        """All of the span, by cause."""
        roles = {"dataloader": HostRole.BATCH_WAIT, "compile": HostRole.COMPILE, "gc": HostRole.GC}
        parts, left = {}, self.span
        for cause, rows in (
            *((key, self._activity.events(role)) for key, role in roles.items()),
            ("cpu_op", self._ops),
        ):
            parts[cause] = spans(self._host, rows) & left
            left -= parts[cause]
        return parts | {"python": left}

    def _name(self, code: int) -> str:
        return self._activity.trace.names[code]

    def _by_name(self, time: Intervals | None) -> tuple[Ints, Floats]:
        """The calls and the self time of the ops that start in `time`."""
        host, size = self._host, len(self._activity.trace.names)
        chosen = slice(None) if time is None else time.holds(host.start[self._ops])
        ops, parent = self._ops[chosen], self._parent[chosen]
        took, inner = host.end[ops] - host.start[ops], parent != NONE
        own = np.bincount(host.name[ops], took, size) - np.bincount(host.name[parent[inner]], took[inner], size)
        return np.bincount(host.name[ops], minlength=size), np.maximum(own, 0)

    def _place(self, cause: str, step: Intervals, usual: Intervals) -> str:
        host, time, op = self._host, self._parts[cause] & step, NONE
        if not len(time):
            return ""
        if cause == "cpu_op":
            op = int(np.argmax(self._by_name(step)[1] - self._by_name(usual)[1]))
            rows = self._ops[(host.name[self._ops] == op) & step.holds(host.start[self._ops])]
            time = spans(host, rows) if len(rows) else time
        longest = time[np.argsort(time.lengths)[-1:]]
        marks = self._activity.events(HostRole.STEP)
        thread = host.thread[np.r_[marks, self._ops][:1]]
        return describe(self._origins.at(thread, (longest.start + longest.end) // 2), np.array([op]))[1][0]

    def _typical(self, time: Intervals, rows: Ints) -> TypicalStep:
        steps = self.steps[rows] if len(rows) else Intervals(time.start[:1], time.end[-1:])
        lengths = time.within(steps.start, steps.end)

        def mean(kind: Kind) -> TypicalStep:
            its_time, count = steps[kind.rows] & time, len(kind.rows)
            calls, own = self._by_name(its_time)
            top = [code for code in np.argsort(-own, kind="stable")[:MAX_KERNELS].tolist() if calls[code]]
            parts = {cause: round((part & its_time).total / count) for cause, part in self._parts.items()}
            ops = (
                StepKernel(name, name, max(round(float(calls[code]) / count, 4), 1e-4), round(own[code] / count))
                for code, name in zip(top, map(self._name, top), strict=True)
            )
            step = TypicalStep(
                device=CPU,
                steps=len(rows),
                length_ns=max(round(its_time.total / count), 1),
                parts_ns=FrozenMap({cause: ns for cause, ns in parts.items() if ns}),
                kernels=tuple(ops),
                mean_ns=round(lengths[len(lengths) > 1 :].mean()),
                spread_ns=0,
                jitter_ns=0,
                gpu_bound_share=0,
                inferred=self._is_inferred and bool(len(rows)),
            )
            return kind.labelled(step, lengths)

        main, *others = map(mean, sort_steps(lengths, [None] * len(lengths)))
        return replace(main, others=tuple(others))


def _inferred(activity: HostActivity, outermost: Ints) -> tuple[list[str], Ints]:
    host = activity.trace.host
    bounds = step_edges(host.name[outermost], np.zeros(len(outermost), bool)) if len(outermost) else outermost
    if not 0 < len(bounds) <= MAX_INFERRED_STEPS:
        return [], bounds[:0]
    edges = np.r_[host.start[outermost], host.end[outermost].max()][bounds]
    edges[-1] = host.end[outermost[: bounds[-1]]].max()
    if np.median(np.diff(edges)) < MIN_INFERRED_NS:
        return [], edges[:0]
    return [f"step {i}" for i in range(len(edges) - 1)], edges
