"""One trace: what to fix, its timeline and its tables."""

from pathlib import PurePath

from graphprof.results.advice import CpuReport
from graphprof.results.evidence import Evidence
from graphprof.results.report import TraceReport
from graphprof.trace.model import SNAPSHOT
from graphprof.views import compiling, slow_steps
from graphprof.views.html import memory
from graphprof.views.html.advice import advice
from graphprof.views.html.device import figures, overall
from graphprof.views.html.parts import PageSetting, muted, prose, warnings
from graphprof.views.html.plan import plan
from graphprof.views.html.table import Links, draw
from graphprof.views.html.timeline import timeline
from graphprof.views.markup import Content, Markup, tag
from graphprof.views.tables.advice import CPU_OPS, CPU_STEPS
from graphprof.views.timeline.build import trace_scene
from graphprof.views.timeline.work import gives_first_lines

NO_EVENTS = "This report holds no events for a timeline. `graphprof view` on the file draws one."
FIRST_LINES = (
    "torch records the line on which a function begins, so look for each op inside the function that is named."
)


def trace_section(
    trace: TraceReport,
    evidence: Evidence | None,
    setting: PageSetting,
    export_url: str | None,
    overview: Content = None,
) -> Markup:
    """`overview` compares the GPUs of a trace that has several."""
    scene = trace_scene(trace, evidence, setting.budget) if evidence and trace.format != SNAPSHOT else None
    origin = scene.groups[0].origin if scene else None
    names_lines = any(fix.place.line for fix in trace.fixes)
    tables = [figures(device, trace, origin) for device in trace.devices]
    if setting.in_notebook or len(tables) > 1:
        tables = [
            tag("details", tag("summary", f"GPU {device.id}: kernels and gaps"), table)
            for device, table in zip(trace.devices, tables, strict=True)
        ]
    return tag(
        "section",
        warnings(trace.warnings),
        memory.remedies(trace),
        [tag("p", text) for text in slow_steps.of_trace(trace, verbose=True)],
        advice(trace, origin),
        muted(FIRST_LINES) if names_lines and (not evidence or gives_first_lines(evidence.trace)) else None,
        plan(trace),
        [tag("p", prose(text)) for text in compiling.sentences(trace.compile, verbose=True)],
        overall(trace.devices[0]) if len(trace.devices) == 1 else overview,
        timeline(scene, setting),
        memory.memory(trace, evidence, origin),
        None if evidence or any("no timeline" in note for note in trace.notes) else muted(NO_EVENTS),
        _perfetto(trace, export_url) if export_url and trace.format != SNAPSHOT else None,
        map(muted, trace.notes),
        tables,
        _cpu(trace.cpu, Links() if scene else None) if trace.cpu else None,
        data_rank=trace.rank,
    )


def _cpu(cpu: CpuReport, links: Links | None) -> Markup:
    return tag("div", [draw(table, cpu, links, style="op") for table in (CPU_OPS, CPU_STEPS)], class_="tables")


def _perfetto(trace: TraceReport, url: str) -> Markup:
    name = PurePath(trace.path).name
    saved_as = f"{name.split('.json')[0]}.graphprof.json.gz"
    return tag(
        "div",
        tag("button", "Open in Perfetto", class_="button", data_perfetto=url, data_title=name),
        tag("span", class_="muted", role="status"),
        tag("a", "Download the export", href=url, download=saved_as, class_="muted"),
        class_="line",
    )
