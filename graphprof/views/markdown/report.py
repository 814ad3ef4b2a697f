"""A Report as Markdown, for a pull request."""

from collections.abc import Iterator, Sequence

from graphprof.common.units import count, duration, percent, span_of, step_length
from graphprof.results.advice import Finding, Fix, PlanStep
from graphprof.results.busy import KERNEL_CLASSES
from graphprof.results.causes import BY_KEY
from graphprof.results.entries import findings_in, fixes_in
from graphprof.results.report import DeviceReport, Report, TraceReport, busiest, drawn_times
from graphprof.views import compiling, slow_steps, watch
from graphprof.views import plan as words
from graphprof.views.focus import in_focus
from graphprof.views.markdown.memory import memory
from graphprof.views.markdown.parts import ROWS, bullets, remarks, titled
from graphprof.views.markdown.text import code, escaped, prose
from graphprof.views.memory import first_failure
from graphprof.views.tables import report as tables
from graphprof.views.text import printable
from graphprof.views.tokens import tokens_text

FIXES = 3
FINDINGS = 3
MIN_LISTED_SHARE = 0.005  # less would round to none


def report(result: Report, verbose: bool) -> Iterator[str]:
    yield "### graphprof"
    if len(result.traces) > 1 and (failed := first_failure(result)):
        yield prose(failed.headline)
    if result.watch:
        yield prose(watch.headline(result.watch))
        said = [*watch.sentences(result.watch), *(text for _, text in watch.traces(result))]
        yield bullets(list(map(prose, said)), None if verbose else ROWS)
    elif result.ranks and len(result.traces) > 1:
        yield prose(result.ranks.headline)
    elif len(result.traces) == 1:
        yield prose(result.traces[0].headline)
    else:
        yield f"{count(len(result.traces), 'trace')} could be analysed."
    warnings = dict.fromkeys(notice.message for trace in result.traces for notice in trace.warnings)
    yield remarks(result.gates, result.errors, list(warnings), verbose)
    if result.ranks:
        rows = result.ranks.rows
        yield from (f"Note: {prose(note)}" for note in result.ranks.notes)
        outliers = [f"{code(rows[each.row].label)}: {prose(each.message)}" for each in result.ranks.outliers]
        yield from ("**Outliers**", bullets(outliers, None if verbose else ROWS)) if outliers else ()
    for trace in result.traces if verbose else [in_focus(result)] if result.traces else ():
        if len(result.traces) > 1:
            yield f"{code(trace.path)}: {prose(trace.headline)}"
        yield from _trace(trace, verbose)


def _trace(trace: TraceReport, verbose: bool) -> Iterator[str]:
    devices = [f"{code(trace.path)}, {_device(each, len(trace.devices) > 1)}" for each in trace.main_devices]
    notes = [f"Note: {prose(note)}" for note in trace.notes]
    yield from memory(trace, verbose) if trace.ran_out_of_memory else ()
    yield from ("**Where the time went**", bullets(devices, None if verbose else ROWS)) if devices else ()
    yield from notes
    yield from map(prose, slow_steps.of_trace(trace, verbose))
    entries = trace.entries
    yield from _findings("Read this first", findings_in(entries, "before"), verbose)
    if fixes := fixes_in(entries):
        yield from ("**What to fix**", bullets(list(map(_fix, fixes)), None if verbose else FIXES))
    yield prose(trace.why_no_fix or "")
    if words.has_plan(trace):
        yield f"**Plan**, from {prose(words.start(trace))}"
        yield "\n".join(f"{number}. {_step(step)}" for number, step in enumerate(trace.plan, 1))
    yield bullets([f"**What if.** {prose(words.answer(trace, each))}" for each in trace.what_if], None)
    yield from map(prose, compiling.sentences(trace.compile, verbose))
    yield from _findings("Also", findings_in(entries, "after"), verbose)
    yield from () if trace.ran_out_of_memory else memory(trace, verbose)
    if trace.devices:
        gpu = busiest(trace.devices)
        if gpu.tokens_per_s:
            yield prose(tokens_text(gpu))
        if total := sum(gpu.class_ns.values()):
            shares = {KERNEL_CLASSES.get(key, key): ns / total for key, ns in gpu.class_ns.items()}
            yield f"Kernel time: {_listed(shares)}."
        for name, table in tables.DEVICE_TABLES.items():
            if table.columns and (verbose or name in ("ops", "kernels")):
                yield from titled(table, gpu, verbose, folded=True)


def _fix(fix: Fix) -> str:
    saves = (
        f"**{escaped(fix.title)} saves {words.saving(fix)}{f', and {words.CHANGES_RESULTS}' * fix.changes_results}.**"
    )
    # Indented, it is a block of code in which nothing can end the block, whatever a saved report holds.
    block = "".join(f"\n      {printable(line)}" for line in (fix.code or "").splitlines())
    return f"{saves} {prose(fix.message)} {prose(fix.advice)}" + (f"\n{block}\n" if block else "")


def _step(step: PlanStep) -> str:
    after = f"{duration(step.step_after_ns)} ({span_of(*step.step_after_range_ns)})"
    return f"{code(step.remedy)}{f' ({words.CHANGES_RESULTS})' * step.changes_results}: {after}"


def _findings(title: str, findings: Sequence[Finding], verbose: bool) -> Iterator[str]:
    items = [
        f"**{f'{duration(each.cost_ns)} in all' if each.cost_ns else 'Cost unknown'}.** "
        f"{prose(each.message)} {prose(each.advice)}"
        for each in findings
    ]
    yield from (f"**{title}**", bullets(items, None if verbose else FINDINGS)) if items else ()


def _device(device: DeviceReport, numbered: bool) -> str:
    facts = [f"GPU {device.id}" if numbered else "", code(device.name), duration(device.span_ns)]
    if device.step_ns:
        facts.append(f"{step_length(device.step_ns, device.step_range_ns)} a step")
    shares = {BY_KEY[part].label: device.share(ns) for part, ns in drawn_times(device).items()}
    return f"{', '.join(filter(None, facts))}: {_listed(shares)}"


def _listed(shares: dict[str, float]) -> str:
    return prose(", ".join(f"{name} {percent(share)}" for name, share in shares.items() if share >= MIN_LISTED_SHARE))
