"""A trace's fixes and findings in the terminal: first what misleads, then what to fix, then the rest."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from graphprof.common.units import duration, percent
from graphprof.results.advice import Finding, Fix
from graphprof.results.entries import findings_in, fixes_in, split
from graphprof.results.report import TraceReport
from graphprof.views import plan as words
from graphprof.views.terminal.parts import line, table

CODE_LINES = 2  # longer code would push the plan off the first screen


def advice(trace: TraceReport, verbose: bool, room: int) -> Iterator[RenderableType]:
    """Unless verbose, only `room` fixes and findings are given in full, and the rest are named in a line."""
    entries = [entry for entry in trace.entries if verbose or not entry.is_repeat]
    shown, rest = (entries, []) if verbose else split(entries, room)
    yield from _findings(trace, findings_in(shown, "before"))
    if fixes := fixes_in(shown):
        rows = (
            (f"{number}.", Text(words.saving(fix).replace("s ", "s\n")), _fix(trace, fix, verbose))
            for number, fix in enumerate(fixes, 1)
        )
        yield ""
        yield table(("", "Saves", "Fix"), rows, wrap=True)
    elif trace.why_no_fix:
        yield ""
        yield line(trace.why_no_fix, "bold")
    yield from _plan(trace, verbose)
    yield from what_ifs(trace)
    yield from _findings(trace, findings_in(shown, "after"))
    if rest:
        yield line(f"Also: {', '.join(_mention(entry.item) for entry in rest)} (--verbose)", "dim")


def _mention(item: Fix | Finding) -> str:
    if isinstance(item, Fix):
        return f"{item.title} saves {words.saving(item)}"
    return f"{item.kind} costs {duration(item.cost_ns)} in all"


def _fix(trace: TraceReport, fix: Fix, verbose: bool) -> Text:
    name = f"{fix.title} ({words.CHANGES_RESULTS})" if fix.changes_results else fix.title
    text, code = _entry(trace, name, fix.device, fix.message, fix.advice), (fix.code or "").splitlines()
    if len(code) > CODE_LINES and not verbose:
        return text.append(" --verbose has the code.", "dim")
    return Text("\n").join([text, *(line(f"  {each}", "cyan") for each in code)])


def _plan(trace: TraceReport, verbose: bool) -> Iterator[RenderableType]:
    if words.has_plan(trace):
        yield ""
        steps = [f"{step.remedy} {duration(step.step_after_ns)}" for step in trace.plan]
        yield Text.assemble(("Plan: ", "bold"), line(f"from {words.start(trace)}, {', then '.join(steps)}."))
    # A remedy that gains only after others has no fix of its own to say what it is.
    for step in trace.plan if verbose else ():
        if step.remedy not in (fix.remedy for fix in trace.fixes):
            yield _entry(trace, step.remedy, trace.models[0].device, step.advice, "")
            yield from (line(f"  {each}", "cyan") for each in (step.code or "").splitlines())


def what_ifs(trace: TraceReport) -> Iterator[RenderableType]:
    for what_if in trace.what_if:
        yield Text.assemble(("What if: ", "bold"), line(words.answer(trace, what_if)))


def _entry(trace: TraceReport, cause: str, device: int, message: str, remedy: str) -> Text:
    gpu = f" (GPU {device})" if len(trace.devices) > 1 else ""
    return Text.assemble((f"{cause}{gpu}: ", "bold"), line(message), "\n" if remedy else "", line(remedy, "dim"))


def _findings(trace: TraceReport, findings: Sequence[Finding]) -> Iterator[RenderableType]:
    if not findings:
        return
    devices, rows = {device.id: device for device in trace.devices}, []
    for finding in findings:
        text = _entry(trace, finding.kind, finding.device, finding.message, finding.advice)
        share = percent(devices[finding.device].share(finding.cost_ns))
        rows.append((duration(finding.cost_ns), share, text) if finding.cost_ns else ("?", "", text))
    yield ""
    yield table(("Cost", "Span", "Finding"), rows, wrap=True)
