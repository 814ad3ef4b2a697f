"""The second stage of the analysis: add a diagnosis up into a report, over the whole trace or a window of it."""

import functools
import operator
from collections.abc import Mapping, Sequence

import msgspec

from graphprof.analysis import notices
from graphprof.analysis.advice import Adviser, rank, why_no_fix
from graphprof.analysis.base.window import Window
from graphprof.analysis.busy.shapes_note import shapes_note
from graphprof.analysis.compiling import compile_notes, summarise_compiling
from graphprof.analysis.cpu_only import CpuWork
from graphprof.analysis.diagnose import Diagnosis
from graphprof.analysis.diff.typical import typical_step
from graphprof.analysis.findings.listing import list_findings
from graphprof.analysis.headline import headline
from graphprof.analysis.replay_notices import loop_notes, replay_warnings
from graphprof.analysis.totals import Totals, add_up
from graphprof.results.advice import WhatIf
from graphprof.results.report import TraceReport, main_devices
from graphprof.results.result import FrozenMap
from graphprof.trace.intervals import Intervals


def summarise(
    diagnosis: Diagnosis, window: Mapping[int, Intervals] | None = None, what_if: Sequence[tuple[str, ...]] = ()
) -> TraceReport:
    """`window` gives each GPU's time to add up, by device number. A GPU with none is left out."""
    trace = diagnosis.trace
    totals: list[Totals] = []
    for found in diagnosis.devices:
        part = Window(found.device, None if window is None else window.get(found.device.id, Intervals.empty()))
        if len(part.time):
            totals.append(add_up(found, part))
    reports = tuple(each.report for each in totals)
    main = main_devices(reports)
    main_totals = [each for each in totals if each.report.id in {report.id for report in main}]
    advisers = _in_order({each.report.id: each for each in main_totals if each.report.span_ns})
    fixes = tuple(fix for adviser in advisers for fix in adviser.fixes)
    plan = advisers[0].plan() if advisers else ()
    forecasts = {adviser.device: adviser.with_forecast for adviser in advisers}
    reports = tuple(forecasts[each.id](each) if each.id in forecasts else each for each in reports)
    selected = None if window is None else functools.reduce(operator.or_, window.values(), Intervals.empty())
    cpu = None if diagnosis.devices else CpuWork(diagnosis.activity, diagnosis.origins).summarise(selected)
    # Shapes would say nothing about work that a graph hides.
    mostly_seen = [each for each in main_totals if each.report.gap_ns["graph_hidden"] <= each.report.busy_ns]
    return TraceReport(
        path=trace.path,
        format=trace.format,
        rank=trace.rank,
        base_time_ns=trace.base_time_ns,
        headline=headline(main, trace, cpu),
        warnings=(
            *trace.warnings,
            *notices.warnings(diagnosis.activity, diagnosis.calls_without_work, reports),
            *replay_warnings(totals),
        ),
        notes=(
            *notices.capture_note(diagnosis.activity, diagnosis.launches.captures(), reports),
            *(note for each in main_totals for note in notices.first_wait_note(each.diagnosis.device, each.window)),
            *notices.lead_note(main_totals),
            *notices.notes(trace, main),
            *shapes_note([each.diagnosis.kernels for each in mostly_seen]),
            *loop_notes(main_totals),
            *compile_notes(trace),
            *(advisers[0].basis_note() if advisers and (fixes or plan or what_if) else ()),
        ),
        findings=list_findings(main_totals, fixes),
        devices=reports,
        # The names of captured graphs can take megabytes. The report holds what they and the compilations say.
        session=trace.record
        and msgspec.structs.replace(trace.record, captured_graphs=None, compile_history=None, allocator=None),
        fixes=fixes,
        why_no_fix=why_no_fix(main, bool(plan)) if main and not fixes else None,
        cpu=cpu,
        typical_steps=tuple(typical_step(each) for each in main_totals if each.report.span_ns),
        world_size=trace.world_size,
        models=tuple(adviser.model() for adviser in advisers),
        plan=plan,
        what_if=tuple(advisers[0].what_if(names) if advisers else _unanswered(names) for names in what_if),
        compile=summarise_compiling(diagnosis.activity, selected),
    )


def _in_order(gpus: Mapping[int, Totals]) -> list[Adviser]:
    """The GPU with the best fix comes first, and failing that the busiest."""

    def merit(adviser: Adviser) -> tuple[bool, tuple[int, int], int]:
        report = gpus[adviser.device].report
        return not adviser.fixes, rank(adviser.fixes[0], report) if adviser.fixes else (0, 0), -report.busy_ns

    return sorted(map(Adviser, gpus.values()), key=merit)


def _unanswered(names: tuple[str, ...]) -> WhatIf:
    return WhatIf(names, None, None, FrozenMap(dict.fromkeys(names, "the trace has no GPU work")))
