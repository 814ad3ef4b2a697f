"""The page of a Report: one trace, or the rank overview and a section for each trace that is worth a look."""

from collections import Counter
from dataclasses import replace
from pathlib import PurePath

from graphprof.common.units import count, duration
from graphprof.results.report import Report, TraceReport
from graphprof.results.watch import WatchReport
from graphprof.views import watch as watch_words
from graphprof.views.html.advice import fix_card
from graphprof.views.html.parts import Body, PageSetting, Routes, muted, verdicts
from graphprof.views.html.ranks import rank_overview, standouts
from graphprof.views.html.table import draw
from graphprof.views.html.trace import trace_section
from graphprof.views.html.watch import watch_section
from graphprof.views.markup import Content, Markup, tag
from graphprof.views.memory import first_failure
from graphprof.views.privacy import for_sharing
from graphprof.views.tables.report import ERRORS
from graphprof.views.timeline.build import FILE, time_origin

MAX_SECTIONS = 16
SHOWN_ERRORS = 3


def report_body(report: Report, setting: PageSetting) -> Body:
    setting = replace(setting, budget=setting.budget.shared(max(len(report._evidence), 1)))
    unread = replace(ERRORS, title=f"{count(len(report.errors), 'file')} could not be read")
    errors = tag("div", draw(unread, report, shown=SHOWN_ERRORS), class_="warning") if report.errors else None
    if report.watch:
        return _watched(report, report.watch, setting, [verdicts(report.gates), errors])
    if len(report.traces) == 1:
        trace = report.traces[0]
        said = [finding.message for finding in trace.findings] + [fix.message for fix in trace.fixes]
        overview = rank_overview(report.ranks, report.traces, None, said) if report.ranks else None
        return Body(
            _subject(trace), trace.headline, [verdicts(report.gates), errors, section(report, 0, setting, overview)]
        )

    chosen = _chosen(report)
    reachable = range(len(report.traces)) if setting.routes else chosen
    in_order = sorted(
        reachable, key=lambda index: (report.traces[index].rank is None, report.traces[index].rank or 0, index)
    )
    one_for_each_rank = len({trace.rank for trace in report.traces}) == len(report.traces)
    sections = [_folding_section(report, index, chosen, setting, one_for_each_rank) for index in in_order]
    subject = count(len(report.traces), "trace")
    overview = rank_overview(report.ranks, report.traces, reachable, [report.ranks.headline]) if report.ranks else None
    headline = report.ranks.headline if report.ranks else subject
    if failed := first_failure(report):
        headline = f"{_name(failed)}: {failed.headline}"
    fixes = _first_fix(report, chosen[0]) if chosen else None
    return Body(
        subject,
        headline,
        [verdicts(report.gates), errors, fixes, overview, sections, _left_out(report, chosen, setting)],
    )


def _watched(report: Report, watch: WatchReport, setting: PageSetting, remarks: Content) -> Body:
    def fold(index: int, summary: str) -> Markup:
        return _folding_section(report, index, [], setting, named_by_rank=False, summary=summary)

    triggered = {index for index, _ in watch_words.traces(report)}
    others = [fold(index, each.headline) for index, each in enumerate(report.traces) if index not in triggered]
    return Body("a watched job", watch_words.headline(watch), [remarks, watch_section(report, watch, fold), others])


def one_section(report: Report, index: int, routes: Routes) -> str:
    """What a served page fetches when the reader opens a trace that it does not hold."""
    with for_sharing(report, name_stragglers=True):
        return section(report, index, PageSetting(FILE, routes))


def section(report: Report, index: int, setting: PageSetting, overview: Content = None) -> Markup:
    url = setting.routes.export(index) if setting.routes else None
    return trace_section(report.traces[index], report._evidence.get(index), setting, url, overview)


def _first_fix(report: Report, index: int) -> Content:
    """The best fix of the most telling trace, whose own section may be far down the page."""
    trace = report.traces[index]
    if not trace.fixes:
        return None
    origin = time_origin(trace) if index in report._evidence else None
    return [tag("h2", _name(trace)), fix_card(trace.fixes[0], trace, origin, index)]


def _folding_section(
    report: Report, index: int, chosen: list[int], setting: PageSetting, named_by_rank: bool, summary: str = ""
) -> Markup:
    """Where a server can draw any trace, those that have no timeline yet are fetched when they are opened."""
    trace = report.traces[index]
    url = setting.routes.section(index) if setting.routes and index not in report._evidence else None
    return tag(
        "details",
        tag("summary", tag("b", _name(trace)), " · ", summary or trace.headline),
        tag("p", class_="muted", role="status") if url else section(report, index, setting),
        class_="trace",
        data_trace=index,
        data_rank=trace.rank if named_by_rank else None,
        data_url=url,
        open=index in chosen[:1],
        hidden=bool(report.ranks and chosen) and index not in chosen,  # until the overview leads there
    )


def _subject(trace: TraceReport) -> str:
    parts = [PurePath(trace.path).name]
    if trace.devices:
        span = max(device.end_ns for device in trace.devices) - min(device.start_ns for device in trace.devices)
        gpus = trace.devices[0].name if len(trace.devices) == 1 else count(len(trace.devices), "GPU")
        parts += [gpus, f"{count(sum(device.kernels for device in trace.devices), 'kernel')} in {duration(span)}"]
    return " · ".join(filter(None, parts))


def _name(trace: TraceReport) -> str:
    name = PurePath(trace.path).name
    return name if trace.rank is None else f"Rank {trace.rank} · {name}"


def _chosen(report: Report) -> list[int]:
    """The traces that get a section, most telling first: those with a timeline, and among them those that stand out."""
    ranks = report.ranks
    notable = [index for row in standouts(ranks) for index in ranks.rows[row].traces] if ranks else []
    everything = range(len(report.traces)) if len(report.traces) <= MAX_SECTIONS or not ranks else ()
    order = dict.fromkeys([*notable, *report._evidence, *everything])
    failed = [index for index, trace in enumerate(report.traces) if trace.ran_out_of_memory][:1]
    drawn_first = sorted(order, key=lambda index: index not in report._evidence)
    return list(dict.fromkeys([*failed, *drawn_first]))[:MAX_SECTIONS]


def _left_out(report: Report, chosen: list[int], setting: PageSetting) -> Content:
    rest = [trace for index, trace in enumerate(report.traces) if index not in chosen]
    if not rest or (setting.routes and not report.ranks):
        return None
    codes = Counter(code for trace in rest for code in {notice.code for notice in trace.warnings})
    warned = ", ".join(f"{code} in {number:,}" for code, number in codes.most_common())
    way = "A click on a GPU in the overview" if setting.routes else "`graphprof view`"
    return muted(
        f"Not shown one by one: {count(len(rest), 'more trace')}. {way} shows any of them."
        + (f" Their warnings: {warned}." if warned else "")
    )
