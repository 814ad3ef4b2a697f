"""The HTML file, in real Chromium."""

import base64
import json
import math
import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from browsing import Timeline
from drawn import HOSTILE, job, node, timing
from program import Program, regions

import graphprof
from graphprof.api.inputs.timelines import with_evidence
from graphprof.common.units import duration, percent
from graphprof.results.result import FrozenMap
from graphprof.results.timing import Candidate, TimingComparison
from graphprof.views.html import page
from graphprof.views.html.document import document
from graphprof.views.html.parts import PageSetting
from graphprof.views.palette import STYLES
from graphprof.views.timeline.build import Budget

MS = 1_000_000

# The elements whose text is cut off, or lies beyond the window's edge.
CLIPPED = """() => [...document.querySelectorAll("main *")].filter((each) => {
    const {overflowX, overflowY} = getComputedStyle(each);
    const cut = (overflowX !== "visible" && each.scrollWidth > each.clientWidth + 1)
        || (overflowY === "hidden" && each.scrollHeight > each.clientHeight + 1);
    return each.checkVisibility() && each.innerText && (cut || each.getBoundingClientRect().right > innerWidth);
}).map((each) => each.outerHTML.slice(0, 200))"""


def middle(device, kind):
    region = regions(device, kind)[0]
    return (region.start_ns + region.end_ns) // 2 - device.start_ns


def test_the_command_writes_a_page_that_draws_hidden_work_in_the_whitespace(cli, samples, whitespace, show, tmp_path):
    assert cli("analyze", samples / "quadrants-graph.json.gz", "--html", tmp_path / "out.html").returncode == 0
    tab = show((tmp_path / "out.html").read_text())
    timeline, (device,) = Timeline(tab), whitespace.traces[0].devices
    assert tab.inner_text("h1") == whitespace.traces[0].headline
    at = middle(device, "graph_hidden")
    assert timeline.colour("Stream 7", at) and not timeline.colour("Graph replays", at)
    details = timeline.details("Stream 7", at)
    assert f"≈{regions(device, 'graph_hidden')[0].iterations} iterations" in details and "Inferred" in details


def test_wheel_drag_keys_and_buttons_move_the_view(whitespace, show):
    tab = show(whitespace)
    timeline = Timeline(tab)
    whole = timeline.view()
    spot = timeline.place("Time spent", 30 * MS)
    timeline.wheel(-300, position=spot)
    assert timeline.length() < (whole[1] - whole[0]) / 2
    assert timeline.place("Time spent", 30 * MS)["x"] == pytest.approx(spot["x"], abs=1.5)

    box = timeline.canvas.bounding_box()
    tab.keyboard.down("Shift")
    tab.mouse.down()
    tab.mouse.move(box["x"] + spot["x"] - 200, box["y"] + spot["y"])
    tab.mouse.up()
    tab.keyboard.up("Shift")
    assert timeline.place("Time spent", 30 * MS)["x"] == pytest.approx(spot["x"] - 200, abs=2)

    length = timeline.length()
    tab.keyboard.press("w")
    start, end = timeline.view()
    assert end - start == pytest.approx(length / 2)
    tab.keyboard.press("ArrowLeft")
    assert timeline.view()[0] < start
    tab.get_by_role("button", name="Zoom out").click()
    assert timeline.length() == pytest.approx(length)
    tab.keyboard.press("0")
    assert timeline.view() == whole


def test_a_finding_zooms_to_its_evidence(whitespace, show):
    tab = show(whitespace)
    timeline, trace = Timeline(tab), whitespace.traces[0]
    tab.locator("button.finding").first.click()
    start, end = (time - trace.devices[0].start_ns for time in (trace.findings[0].start_ns, trace.findings[0].end_ns))
    left, right = timeline.view()
    assert left < start < end < right < left + 2 * (end - start)
    assert "Hidden graph work" in timeline.selected()


def test_search_counts_dims_and_jumps(show, tmp_path):
    program = Program()
    for name in ("gemm", "Softmax", "gemm", "softmax_backward"):
        program.kernel(name, 1000 if name == "gemm" else 100)
    tab = show(graphprof.analyze(program.save(tmp_path / "trace.json")))
    timeline = Timeline(tab)
    tab.get_by_role("searchbox").fill("SOFTMAX")
    assert timeline.root.get_by_role("status").inner_text().startswith("2 GPU events, 200 us.")
    assert timeline.colour("Stream 7", 1.05 * MS) == STYLES["kernel"].light != timeline.colour("Stream 7", 0.5 * MS)
    for start in (1.0, 2.1, 1.0):
        tab.get_by_role("searchbox").press("Enter")
        left, right = timeline.view()
        assert left < start * MS < right < left + MS
    tab.get_by_role("button", name="gemm").first.click()
    assert timeline.root.get_by_role("status").inner_text().startswith("2 GPU events, 2 ms.")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_throttling_cooldowns_clock_and_power(throttled, show, theme):
    tab = show(throttled, color_scheme=theme)
    timeline, (device,) = Timeline(tab), throttled.traces[0].devices
    hot, resting = middle(device, "throttle"), middle(device, "cooldown")
    assert timeline.colour("Throttling", 50 * MS) == getattr(STYLES["throttle"], theme)
    assert timeline.colour("Throttling", resting) is None
    assert "cooldown: recovered" in timeline.details("Stream 7", resting)
    assert "SM clock: 1,5" in timeline.details("SM clock", hot)
    assert "power: 6" in timeline.details("Power", hot) or "power: 7" in timeline.details("Power", hot)
    assert "slower than when cool: 1" in timeline.details("Kernel slowdown", hot)
    tab.get_by_role("button", name="Light / dark").click()
    assert timeline.colour("Throttling", 50 * MS) == getattr(
        STYLES["throttle"], "dark" if theme == "light" else "light"
    )


def test_markup_in_names_stays_text(hostile, show):
    tab = show(report := graphprof.analyze(hostile))
    timeline, trace = Timeline(tab), report._evidence[0].trace
    assert hostile.name in tab.inner_text("header") and HOSTILE in tab.inner_text("header")
    tab.locator("button[data-search]", has_text=HOSTILE).first.click()
    row = trace.work.name.tolist().index(trace.names.index(HOSTILE))
    start, end = (int(time[row] - trace.work.start[0]) for time in (trace.work.start, trace.work.end))
    timeline.root.evaluate("({timeline}, times) => timeline.reveal(...times)", [start, end])
    assert timeline.details(f"Stream {trace.work.stream[row]}", (start + end) / 2).startswith(HOSTILE)
    assert tab.locator("img").count() == 0


def test_times_stay_exact_across_long_gaps(show, tmp_path):
    program = Program()
    program.kernel("first", 10)
    program.wait(3600e6)
    program.kernel("an hour later", 0.123)
    report = graphprof.analyze(program.save(tmp_path / "trace.json"))
    work = report._evidence[0].trace.work
    read = "({timeline}) => timeline.scene.groups[0].lanes[1].rows.map((row) => [[...row.start], [...row.end]])"
    rows = Timeline(show(report)).root.evaluate(read)
    assert rows == [[(work.start - work.start[0]).tolist(), (work.end - work.start[0]).tolist()]]


def test_above_its_budget_a_page_aggregates_and_says_so(samples, show):
    report = graphprof.analyze(samples / "quadrants-eager.json.gz")
    assert "Aggregated" not in page(report) and "leaves out each" not in page(report)
    tab = show(document(report, PageSetting(Budget(work=2000, other=100_000))))
    work = len(report._evidence[0].trace.work)
    assert f"Aggregated: {work:,} GPU events are more than the 2,000" in tab.inner_text(".timeline")
    assert "leaves out each one's launch call" in tab.inner_text(".timeline")
    drawn, counted = Timeline(tab).root.evaluate(
        """({timeline}) => {
            const rows = timeline.scene.groups[0].lanes.flatMap((lane) => lane.kind === "work" ? lane.rows : []);
            const counts = rows.flatMap((row) => [...row.start].map((_, i) => row.count(i)));
            return [counts.length, counts.reduce((sum, count) => sum + count)];
        }"""
    )
    assert drawn <= 2000 and counted == work


def test_a_comparison_has_graphed_above_eager_and_the_op_table(comparison, show):
    tab = show(comparison)
    Timeline(tab)
    assert [title.split(" · ")[0] for title in tab.locator(".fold").all_inner_texts()] == ["Graphed"] * 2 + [
        "Eager"
    ] * 2
    assert "Stream 7 ops" in tab.locator("canvas.lanes").first.get_attribute("aria-label")
    assert "Op behind a kernel (inferred)" in tab.inner_text(".timeline")
    top = tab.locator("button[data-search]").first
    assert top.inner_text() == comparison.ops[0].name
    top.click()
    graphed, eager = Timeline(tab).found().split(" Eager: ")
    assert graphed.startswith(f"Graphed: {comparison.ops[0].kernels} GPU events") and "GPU events" in eager


@pytest.mark.parametrize("steady", [True, False])
def test_a_timing_has_its_samples_beside_the_clock(show, steady):
    timeline = Timeline(show(timing(steady)))
    assert "dropped: the clock was low: 1.6 ms" in timeline.details("One call", 240 * MS)
    assert "1,500 MHz" in timeline.details("SM clock", 240 * MS)
    assert ("kept: 1.376 ms" in timeline.details("One call", 60 * MS)) == steady


def test_timed_functions_are_drawn_on_one_scale(show):
    rows = {
        "old": Candidate("old", 2.0, 1.0, None, None, 9, "baseline"),
        "new": Candidate("new", 0.5, 0.25, 0.24, 0.26, 9, "faster"),
    }
    result = TimingComparison(FrozenMap(rows), FrozenMap(dict.fromkeys(rows, timing())), ())
    old, new = (each.bounding_box()["width"] for each in show(result).locator(".bar > span").all())
    assert new / old == pytest.approx(0.25, abs=0.01)


def test_graph_coverage_and_the_forecast_are_drawn(samples, whitespace):
    eager = graphprof.analyze(samples / "compile-eager.json.gz")
    forecast = duration(eager.traces[0].devices[0].graphs.forecast_step_ns)
    assert re.search(rf"As one CUDA graph \(forecast\)(<[^>]*>)+&#8776;{forecast}<", page(eager))
    coverage = percent(whitespace.traces[0].devices[0].graphs.coverage)
    assert re.search(rf"Inside graphs(<[^>]*>)+{coverage}<", page(whitespace))


def test_many_ranks_get_an_overview_and_timelines_for_a_few(show, tmp_path):
    (job(tmp_path, 24, late=13) / "rank24.pt.trace.json").write_text("<html>")
    tab = show(with_evidence(graphprof.analyze(tmp_path)))
    assert "rank24.pt.trace.json" in tab.inner_text(".warning")
    assert tab.locator(".ranks rect").count() == 24 and "rank 13" in tab.inner_text(".flag")
    assert "Idle: data loader" in Timeline(tab).details("Time spent", 7 * MS)
    tab.locator("tr", has_text="typical").get_by_role("button").click()
    assert "Communication" in Timeline(tab, tab.locator("details.trace:focus-within")).details("Time spent", 7 * MS)


def test_eight_gpus_start_folded_and_a_finding_opens_its_own(show, tmp_path):
    tab = show(graphprof.analyze(node(tmp_path / "node.json", 8, late=5)))
    Timeline(tab)
    assert tab.locator(".fold[aria-expanded=true]").count() == 0
    tab.locator("button.finding.is-dataloader").first.click()
    assert tab.locator(".fold[aria-expanded=true]").all_inner_texts() == ["GPU 5"]
    tab.get_by_role("button", name="GPU 2", exact=True).first.click()  # in the overview
    assert tab.locator(".fold[aria-expanded=true]").all_inner_texts() == ["GPU 2", "GPU 5"]


def test_a_trace_with_no_gpu_work_shows_the_host(samples, show):
    tab = show(graphprof.analyze(samples / "paddle-cpu.json.gz"))
    assert "ProfilerStep#0" in Timeline(tab).details("Ops", 50 * MS)
    tab.keyboard.press("]")
    assert Timeline(tab).selected().startswith("ProfilerStep#0") and "Ops by self time" in tab.inner_text(".tables")
    assert "no kernel" in tab.inner_text(".warning")


def test_a_saved_report_whose_trace_is_gone_shows_findings_and_tables_alone(whitespace, show, tmp_path):
    saved = whitespace.to_dict()
    saved["traces"][0]["path"] = str(tmp_path / "gone.json")
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    tab = show(graphprof.analyze(tmp_path / "saved.json"))
    assert whitespace.traces[0].findings[0].message in tab.inner_text(".findings")
    assert tab.locator("table").count() and not tab.locator(".timeline, button.finding").count()


def test_a_report_saved_before_host_time_was_split_still_gets_its_timeline(whitespace, tmp_path):
    saved = whitespace.to_dict()
    del saved["traces"][0]["devices"][0]["host_ns"]
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    assert 'class="timeline"' in page(with_evidence(graphprof.analyze(tmp_path / "saved.json")))


def test_every_name_in_a_table_is_found_in_the_timeline(samples, show):
    timeline = Timeline(show(graphprof.analyze(samples / "compile-eager.json.gz")))
    unfound = """({timeline: {search}}) => [...document.querySelectorAll("[data-search]")]
        .filter((link) => (link.click(), !search.highlight.rows.size)).map((link) => link.title)"""
    assert timeline.page.locator("[data-search]").count() > 40 and timeline.root.evaluate(unfound) == []


def test_a_stragglers_evidence_is_one_wait(show, tmp_path):
    tab = show(with_evidence(graphprof.analyze(job(tmp_path, 4, late=2))))
    timeline = Timeline(tab)
    whole = timeline.length()
    tab.locator("details[open] button.finding.is-throttle").first.click()
    assert timeline.length() < whole / 3 and timeline.selected().startswith("3.95 ms from")
    tab.get_by_text("Collectives, matched one by one").click()
    tab.keyboard.press("0")
    tab.locator("tr", has_text="all_reduce").get_by_role("button", name="rank 2").first.click()
    assert timeline.length() < whole / 3 and timeline.selected().startswith("3.95 ms from")


def test_a_chart_says_that_its_reading_lags(samples, show):
    report = graphprof.analyze(samples / "gemm-throttle-recover.json.gz", samples / "gemm-throttle-recover.smi.csv")
    for width in (400, 1280):
        texts = Timeline(show(report, viewport={"width": width, "height": 900})).texts()
        assert any(text.startswith("This reading lags") for text, *_ in texts)
        for (first, left, right, y), (second, other_left, other_right, other_y) in combinations(texts, 2):
            assert abs(y - other_y) >= 10 or right <= other_left or other_right <= left, (first, second)


def test_no_two_legend_entries_look_the_same():
    for theme in ("light", "dark"):
        colours = {name: bytes.fromhex(getattr(style, theme)[1:]) for name, style in STYLES.items()}
        # A legend has `host` or its parts, never both, and never the others of these.
        colours = {name: colour for name, colour in colours.items() if name not in ("host", "step", "rest", "line")}
        for (first, one), (second, other) in combinations(colours.items(), 2):
            assert math.dist(one, other) > 28, (theme, first, second)


def test_a_phone_clips_no_text(samples, throttled, comparison, show, tmp_path):
    planned = graphprof.analyze(samples / "slow-step.json.gz", what_if=["tf32", "no_sync,compile"])
    diff = graphprof.diff(samples / "before-fix.json.gz", samples / "after-fix.json.gz")
    ranks = with_evidence(graphprof.analyze(job(tmp_path, 20, late=2)))
    for result in (planned, throttled, comparison, diff, ranks):
        timeline = Timeline(tab := show(result, viewport={"width": 390, "height": 800}))
        tab.keyboard.press("Enter")
        tab.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
        assert tab.evaluate(CLIPPED) == [] and tab.evaluate("document.documentElement.scrollWidth") == 390
        titles = [text for panel in (0, 1) for text, _, right, _ in timeline.texts(panel) if right < 0]
        assert titles and not [title for title in titles if title.endswith("…")]


def test_the_plan_is_a_staircase_whose_steps_open_to_their_code(samples, show):
    report = graphprof.analyze(samples / "slow-step.json.gz", what_if="no_sync,compile")
    tab, (trace,) = show(report), report.traces
    first, *widths = (each.bounding_box()["width"] for each in tab.locator(".plan .bar > span").all())
    shares = [step.step_after_ns / trace.models[0].step_ns for step in trace.plan]
    assert [width / first for width in widths] == pytest.approx(shares, abs=0.005)
    tab.locator(".plan summary").last.press("Enter")
    assert tab.locator(".plan pre:visible").inner_text() == trace.plan[-1].code
    assert f"becomes {duration(trace.what_if[0].step_ns)}" in tab.inner_text("p:has-text('What if')")
    assert "torch records the line on which a function begins" in tab.inner_text("main")


def test_the_clock_is_drawn_low_wherever_the_bar_says_that_it_was(samples, show):
    """The one low reading of this trace came after its last kernel."""
    report = graphprof.analyze(samples / "slow-step.json.gz")
    timeline, (device,) = Timeline(show(report)), report.traces[0].devices
    (region,) = regions(device, "throttle")
    start, end = region.start_ns - device.start_ns, region.end_ns - device.start_ns
    for at, mhz in ((start - MS, "1,965"), (start + MS, "1,875"), (end - MS, "1,875")):
        assert f"SM clock: {mhz} MHz" in timeline.details("SM clock", at)


def test_a_step_of_a_comparison_adds_up_its_own_trace_alone(comparison, show):
    tab = show(comparison)
    timeline, step = Timeline(tab), comparison.eager.devices[0].steps[1]
    timeline.root.get_by_role("button", name="Next step").last.click()
    tab.keyboard.press("]")
    tab.wait_for_url("**/*slice=*,1")
    text = timeline.selected()
    assert text.startswith(f"Eager · {step.name}: {duration(step.end_ns - step.start_ns)}")
    assert text.count("In the range") == 1 and "Graphed" not in text
    tab.reload()
    timeline.root.locator(".inspector").wait_for()
    assert timeline.selected() == text


def test_an_address_that_names_a_missing_rank_says_so_and_shows_no_other(show, tmp_path):
    tab = show(with_evidence(graphprof.analyze(job(tmp_path, 4, late=2))))
    address = tab.url + "#rank=9&find=gemm"
    tab.goto(address)
    assert "names rank 9, which this page does not hold" in tab.get_by_role("alert").inner_text()
    assert tab.locator(".timeline:visible").count() == 0 and tab.url == address
    tab.get_by_role("button", name="rank 1", exact=True).first.click()
    tab.wait_for_url("**/*#rank=1")
    assert not tab.locator(".astray").is_visible()

    tab = show(graphprof.analyze(tmp_path / "rank3.pt.trace.json"))
    tab.goto(tab.url + "#rank=3&find=gemm")
    tab.locator(".found", has_text="3 GPU events").wait_for()
    assert not tab.locator(".astray").is_visible()
    tab.goto(tab.url.partition("#")[0] + "#rank=2&find=gemm")
    assert "another trace" in tab.get_by_role("alert").inner_text() and Timeline(tab).found() == ""


def test_without_scripts_a_picture_stands_in(hostile, show):
    picture = show(graphprof.analyze(hostile), java_script_enabled=False).locator(".plot img")
    assert picture.bounding_box()["height"] > 100
    svg = ElementTree.fromstring(base64.b64decode(picture.get_attribute("src").partition(",")[2]))
    assert {f"GPU 0 · {HOSTILE}", "hidden work", "Hidden graph work (inferred)", "10 ms"} <= set(svg.itertext())
