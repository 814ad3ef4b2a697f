"""From two traces to a Comparison."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphprof.analysis.base.nest import NONE
from graphprof.analysis.base.origin_table import OriginTable
from graphprof.analysis.compare import totals
from graphprof.analysis.compare.capture import Captures
from graphprof.analysis.compare.match import match
from graphprof.analysis.compare.side import Side
from graphprof.analysis.diagnose import Diagnosis, diagnose, evidence_of
from graphprof.analysis.summarise import summarise
from graphprof.common.errors import InputError
from graphprof.common.units import duration, percent
from graphprof.results.comparison import Comparison, ComparisonEvidence, StepTimes
from graphprof.results.origins import NO_MODULE, NO_OP
from graphprof.results.report import DeviceReport, TraceReport, busiest
from graphprof.trace.model import Ints, Mask, Notice, Trace

# Below this share of the replayed kernels, what lines up does so by chance.
MIN_RELATED_SHARE = 0.1
# More unmatched time than this changes the table's meaning.
MAX_UNMATCHED_SHARE = 0.05

_USE_DIFF = "to see what changed between two runs, use `graphprof diff`"


@dataclass(frozen=True)
class _AnalysedTrace:
    diagnosis: Diagnosis
    report: TraceReport
    captures: Captures

    @property
    def trace(self) -> Trace:
        return self.diagnosis.trace

    @property
    def has_replays(self) -> bool:
        return any(device.graphs.launches for device in self.report.devices)

    @property
    def replayed_share(self) -> float:
        return max((device.graphs.coverage for device in self.report.main_devices), default=0)

    @property
    def busiest(self) -> DeviceReport:
        return busiest(self.report.devices)

    def sides(self, table: OriginTable) -> dict[int, Side]:
        return {each.device.id: Side(each, table) for each in self.diagnosis.devices if each.device.kernels.any()}


def compare_traces(first: Trace, second: Trace | None) -> Comparison:
    """`second` is an eager run, or a trace of the graphs' capture. It may be None where the first holds its own."""
    table = OriginTable()
    graphed, eager, warnings = _run(first, table), _run(second, table) if second else None, []
    if eager and eager.replayed_share > graphed.replayed_share:
        graphed, eager = eager, graphed
        warnings.append(
            Notice(
                "swapped", f"The arguments look swapped: {graphed.trace.path} is the graphed trace, and was used so."
            )
        )
    _refuse_without_kernels(graphed)
    if eager and not eager.captures:
        _refuse_without_kernels(eager)
    origin = np.full(len(graphed.trace.work), NONE, np.int32)
    inferred, by_second, kernels, replayed = (np.zeros(len(origin), bool) for _ in range(4))
    eager_sides = eager.sides(table) if eager else {}
    hidden, step, ran_eagerly = [], None, False
    for number, side in graphed.sides(table).items():
        rows = side.device.trace_rows(side.rows)
        kernels[rows], replayed[rows] = True, side.replay != NONE
        eager_side = eager_sides.get(number) or max(eager_sides.values(), key=lambda each: len(each.rows), default=None)
        from_second: Ints = np.full(len(rows), NONE, np.int32)
        if eager_side:
            wanted = (side.origin == NONE) | (not side.device.activity.ops.any())
            from_second, found = match(side, eager_side, wanted, table)
            ran_eagerly |= _are_related(from_second[side.replay != NONE] != NONE)
            step = step or totals.repeated_steps(side, eager_side, found)
        if eager and eager.captures:
            from_second = _first_known(from_second, eager.captures.origins(side))
        named = _first_known(from_second, side.origin, side.stored, graphed.captures.origins(side))
        origin[rows], inferred[rows], by_second[rows] = named, named != side.origin, from_second != NONE
        hidden += totals.hidden_kernels(side, eager_side)
    _refuse_unmatched(graphed, eager, (by_second if eager else inferred)[replayed])
    # A trace of a capture has no steps of the program's to set against the graphed ones.
    step = (totals.marked_steps(graphed.busiest, eager.busiest) or step) if eager and ran_eagerly else None

    named_kernels, unmatched = totals.kernel_totals(graphed.trace, np.flatnonzero(kernels), origin, table.origins)
    matched_ns = sum(kernel.gpu_ns for kernel in named_kernels)
    total = matched_ns + sum(ns for _, ns, _ in unmatched)
    comparison = Comparison(
        headline="",
        attributed_share=sum(kernel.gpu_ns for kernel in named_kernels if kernel.op != NO_OP) / max(total, 1),
        matched_share=matched_ns / max(total, 1),
        ops=totals.grouped(named_kernels, lambda kernel: kernel.op, total),
        modules=totals.grouped(named_kernels, lambda kernel: kernel.module or NO_MODULE, total),
        kernels=tuple(named_kernels),
        unmatched=totals.shares(unmatched, total),
        hidden=totals.shares(hidden, sum(device.gap_ns["graph_hidden"] for device in graphed.report.devices)),
        step=None,
        warnings=(),
        graphed=graphed.report,
        eager=eager.report if eager else None,
        _evidence=ComparisonEvidence(
            evidence_of(graphed.diagnosis),
            evidence_of(eager.diagnosis) if eager else None,
            tuple(table.origins),
            origin,
            inferred,
        ),
    )
    comparison = replace(comparison, warnings=(*warnings, *_warnings(comparison, bool(replayed.any()))))
    return with_step(comparison, step)


def with_step(comparison: Comparison, step: StepTimes | None) -> Comparison:
    """The comparison with these step times, and the headline that goes with them."""
    text = f"{percent(comparison.attributed_share)} of the graphed trace's kernel time has its op"
    top = next((op for op in comparison.ops if op.name != NO_OP), None)
    text += f"; {top.name} takes the most, {percent(top.share)}." if top else "."
    if comparison.hidden:
        whitespace = sum(device.gap_ns["graph_hidden"] for device in comparison.graphed.devices)
        first = comparison.hidden[0]
        text += (
            f" Another {duration(whitespace)} is hidden in graph loops, {percent(first.share)} of it in {first.name}."
        )
    if not any(device.graphs.launches for device in comparison.graphed.devices):
        text, step = f"There are no graphs to compare; {_USE_DIFF}. {text}", None
    if step:
        verb = "save" if step.saved_ns >= 0 else "cost"
        text += (
            f" A step takes {duration(step.graphed_ns)} with graphs and {duration(step.eager_ns)} without: "
            f"they {verb} {duration(abs(step.saved_ns))}."
        )
    return replace(comparison, step=step, headline=text)


def _run(trace: Trace, table: OriginTable) -> _AnalysedTrace:
    diagnosis = diagnose(trace)
    return _AnalysedTrace(diagnosis, summarise(diagnosis), Captures(diagnosis, table))


def _first_known(*origins: Ints) -> Ints:
    return functools.reduce(lambda known, other: np.where(known != NONE, known, other), origins)


def _are_related(named: Mask) -> bool:
    """`named` says for each replayed kernel whether it found an origin."""
    return len(named) > 0 and named.mean() >= MIN_RELATED_SHARE


def _refuse_without_kernels(run: _AnalysedTrace) -> None:
    if not any(device.kernels for device in run.report.devices):
        why = ": it records each graph as a whole; record with `nsys profile --cuda-graph-trace=node`"
        raise InputError(run.trace.path, "has no kernel to compare" + (why if run.has_replays else ""))


def _refuse_unmatched(graphed: _AnalysedTrace, eager: _AnalysedTrace | None, inferred: Mask) -> None:
    if _are_related(inferred):
        return
    path = graphed.trace.path
    if eager is None:
        if not len(inferred):
            raise InputError(path, "holds no graph replay, so its kernels have their ops already")
        raise InputError(
            path,
            "holds no capture whose launch calls give its replays' order; "
            "record the same program with graphprof.session() and pass that as the second trace",
        )
    if len(inferred) and eager.replayed_share >= graphed.replayed_share / 2:
        raise InputError(
            eager.trace.path, "was recorded with graphs on too; record the eager trace with graphprof.session()"
        )
    if len(inferred) and eager.captures:
        raise InputError(
            eager.trace.path,
            f"captures no graph that {path} replays, nor runs its kernels; record the capture of the same model",
        )
    mine, theirs = ({k.name for device in run.report.devices for k in device.top_kernels} for run in (graphed, eager))
    if len(inferred) or len(mine & theirs) < len(mine) / 2:
        raise InputError(
            eager.trace.path,
            f"does not run the kernels that {path} does, so the two look unrelated; "
            + ("record the same program and inputs with graphs on and off" if len(inferred) else _USE_DIFF),
        )


def _warnings(comparison: Comparison, has_replays: bool) -> Iterator[Notice]:
    if not has_replays:
        yield Notice("no_replays", "Neither trace holds a graph replay, so every kernel has its own op already.")
    if 1 - comparison.matched_share > MAX_UNMATCHED_SHARE:
        yield Notice(
            "unmatched",
            f"{percent(1 - comparison.matched_share)} of the kernel time has no certain match. "
            "Record both traces with the same inputs and whole steps.",
        )
    if comparison.matched_share - comparison.attributed_share > MAX_UNMATCHED_SHARE:
        yield Notice(
            "no_ops",
            f"{percent(comparison.matched_share - comparison.attributed_share)} of the kernel time is launched outside "
            "any op. Record CPU activity, and wrap such launches in torch.profiler.record_function.",
        )
    for report in filter(None, (comparison.graphed, comparison.eager)):
        for notice in report.warnings:
            yield replace(notice, message=f"{report.path}: {notice.message}")
