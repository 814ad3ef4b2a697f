"""Working in the timeline, in real Chromium: selection, ranges, steps, search and the address."""

import pytest
from browsing import Timeline
from drawn import model, timing
from program import Program, regions

import graphprof
from graphprof.views.html import page

MS = 1_000_000
KERNEL = "void at::native::gemm<float, 512>(float const*, int)"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return graphprof.analyze(model(KERNEL).save(tmp_path_factory.mktemp("model") / "trace.json"))


@pytest.fixture(scope="module")
def html(report):
    return page(report)


@pytest.fixture
def timeline(show, html):
    return Timeline(show(html, viewport={"width": 1280, "height": 1400}))


def lines(timeline):
    """The ends of each line to a launch, as x in the plot."""
    timeline.view()
    moves = timeline.root.locator(".links .launch").get_attribute("d").split("M")[1:]
    return [[float(end.split()[0]) for end in move.split("L")] for move in moves]


def test_a_click_pins_a_kernel_with_all_that_is_known_of_it(timeline, report):
    text = timeline.select("Stream 7", 0.5 * MS)
    for fact in (KERNEL, "Duration 1 ms", "Op aten::addmm", "Inside aten::linear", "Shapes [64, 32], [32, 8]"):
        assert fact in text
    for fact in (
        "Module Net_0/Head_0",
        "Source (the function's first line) train.py:41",
        "Launched cudaLaunchKernel, 7 us before it ran",
    ):
        assert fact in text
    timeline.page.keyboard.press("f")
    [[launch, start]] = lines(timeline)
    left = timeline.root.evaluate("({timeline}) => timeline.gutter")
    assert [launch, start] == pytest.approx([timeline.place("Stream 7", ns)["x"] - left for ns in (-7000, 0)])

    timeline.root.get_by_role("button", name="Copy name").click()
    timeline.root.get_by_role("searchbox").press("Control+v")
    assert timeline.root.get_by_role("searchbox").input_value() == KERNEL


def test_a_host_event_highlights_the_work_that_it_launched(timeline):
    solid = timeline.colour("Stream 7", 1.5 * MS)
    timeline.find('"Head_0"')
    timeline.page.keyboard.press("Enter")
    assert "nn.Module: Head_0" in timeline.selected() and "It launched: 1 GPU event, 1 ms" in timeline.selected()
    timeline.root.evaluate("({timeline}) => timeline.showStretch(timeline.whole)")
    assert timeline.colour("Stream 7", 0.9 * MS) == solid != timeline.colour("Stream 7", 1.9 * MS)
    assert len(lines(timeline)) == 1


def test_the_keyboard_selects_and_moves_with_no_click_first(timeline):
    keys, whole = timeline.page.keyboard, timeline.length()
    keys.press("w")
    assert timeline.length() == pytest.approx(whole / 2)
    keys.press("Enter")
    assert timeline.selected().startswith(KERNEL)
    keys.press("ArrowRight")
    assert timeline.selected().startswith("softmax")
    keys.press("ArrowDown")
    assert "Lane Host" in timeline.selected()
    keys.press("Escape")
    assert not timeline.selected() and timeline.length() == pytest.approx(whole / 2)


def test_the_panel_does_not_cover_what_was_clicked(timeline):
    x, y = timeline.point("Stream 7", 0.5 * MS)
    timeline.page.set_viewport_size({"width": 1280, "height": round(y) + 40})
    timeline.page.mouse.click(x, y)
    lane_top = timeline.canvas.bounding_box()["y"] + timeline.place("Stream 7", 0)["y"]
    assert 0 < lane_top < timeline.root.locator(".inspector").bounding_box()["y"] - 25


def test_a_tap_selects(show, html):
    timeline = Timeline(show(html, has_touch=True, viewport={"width": 400, "height": 900}))
    timeline.page.touchscreen.tap(*timeline.point("Stream 7", 0.5 * MS))
    assert timeline.selected().count("aten::addmm") == 1


def test_the_fix_comes_first_with_its_saving_drawn_against_the_step(timeline, report):
    (trace,) = report.traces
    fix, card = trace.fixes[0], timeline.page.locator(".finding").first
    assert fix.cause == "dataloader" and fix.message in card.inner_text()
    saved, step = (card.locator(part).bounding_box()["width"] for part in (".bar > .is-dataloader", ".bar"))
    assert saved / step == pytest.approx(1 - fix.step_after_ns / fix.step_before_ns, abs=0.01)
    card.click()
    left, right = timeline.view()
    assert left < fix.start_ns - trace.devices[0].start_ns < right < left + 8 * MS and fix.advice in timeline.selected()


def test_a_gap_gives_its_cause_and_its_fix(timeline):
    for lane in ("Time spent", "Stream 7"):
        text = timeline.select(lane, 4 * MS)
        assert "The host waited for a batch." in text and "num_workers" in text and "Next work aten::addmm" in text


def test_a_throttled_stretch_gives_its_reason_and_cost(throttled, show):
    (device,) = throttled.traces[0].devices
    text = Timeline(show(throttled)).select(
        "Throttling", regions(device, "throttle")[0].start_ns - device.start_ns + 1e8
    )
    assert "Reason The GPU reached its power limit" in text and f"Cost {device.clock.lost_ns / MS:.0f} ms" in text


def test_a_drag_measures_a_range(timeline):
    whole = timeline.view()
    timeline.drag("Stream 7", 4 * MS, 0.5 * MS)
    measured = timeline.root.evaluate("({timeline}) => timeline.selection.stretch")
    assert [measured["start"], measured["end"]] == pytest.approx([0.5 * MS, 4 * MS], abs=20_000)
    assert timeline.view() == whole
    timeline.root.evaluate("({timeline}) => timeline.selection.measure(500000, 4000000)")
    text = timeline.selected()
    assert text.startswith("3.5 ms from") and "GPU work 1.5 ms 43%" in text and "Idle: data loader 1.99 ms 57%" in text
    assert "2 GPU events, 1.5 ms softmax 1 \N{MULTIPLICATION SIGN} 1 ms 67% gemm<float, 512> 1" in text


def test_the_strip_jumps_between_steps(timeline, report):
    (device,) = report.traces[0].devices

    def check(number):
        step, (left, right) = device.steps[number], timeline.view()
        start, end = step.start_ns - device.start_ns, step.end_ns - device.start_ns
        assert timeline.selected().startswith(f"{step.name}: ") and left <= start < end <= right < left + 1.1 * (
            end - start
        )

    timeline.root.locator(".strip canvas").click(position={**timeline.place("Stream 7", 4 * MS), "y": 10})
    check(1)
    timeline.page.keyboard.press("]")
    check(2)
    timeline.root.get_by_role("button", name="Previous step").click()
    check(1)


def test_search_finds_all_that_the_page_names(timeline, whitespace, show):
    for query, found in {
        "head": "3 GPU events, 3 ms; 3 host events.",
        "aten::deep": "24 host events.",  # nested further than the lane is drawn
        '"aten::deep7"': "3 host events.",
        "train.py": "6 GPU events, 6 ms; 3 host events.",
        "data loader": "2 time spans, 8 ms.",
        "nothing of the kind": "No match.",
    }.items():
        assert timeline.find(query).startswith(found), query
    timeline.find("deep7")
    timeline.page.keyboard.press("Enter")
    assert timeline.selected().startswith("aten::deep7")
    assert timeline.root.get_by_role("button", name="Ops: hide").is_visible()
    hidden = regions(whitespace.traces[0].devices[0], "graph_hidden")
    assert Timeline(show(whitespace)).find("hidden").startswith(f"{len(hidden)} time spans")


def test_search_reaches_the_quiet_threads(show, tmp_path):
    program = Program()
    program.kernel("gemm", 1000)
    for thread in range(12):
        program.event("cpu_op", "decode_image", 1000 + thread, 100, tid=10 + thread)
    timeline = Timeline(show(graphprof.analyze(program.save(tmp_path / "trace.json"))))
    assert timeline.find("decode_image").startswith("12 host events")
    timeline.page.keyboard.press("Shift+Enter")
    assert "9 more host threads · Ops · 21" in timeline.selected()


def test_a_kernel_gives_its_rate(show, tmp_path):
    program = Program()
    shapes = {"Input Dims": [[1000, 2000], [2000, 500]], "Input type": ["float", "float"]}
    with program.inside("aten::mm", "cpu_op", **shapes):
        program.kernel("sgemm", 100)
    text = Timeline(show(graphprof.analyze(program.save(tmp_path / "trace.json")))).select("Stream 7", 50_000)
    assert "Class GEMM" in text and "Rate 20 TFLOP/s" in text  # 2 * 1000 * 2000 * 500 operations in 100 us


def test_a_window_is_marked(report, show):
    timeline = Timeline(show(graphprof.analyze(report.traces[0].path, within="ProfilerStep#1")))
    left, right = timeline.view()
    assert "Fixes and tables add up this time only." in timeline.select("Window", (left + right) / 2)


def test_a_tables_row_leads_to_its_matches(timeline):
    timeline.root.evaluate("({timeline}) => timeline.show(3e6, 1e6)")
    timeline.page.locator("button[data-search=softmax]").click()
    for start in (7 * MS, 13 * MS):
        left, right = timeline.view()
        assert left < start + 0.5 * MS < right and f"From {start // MS}.0" in timeline.selected()
        timeline.page.keyboard.press("Enter")
    timeline.root.get_by_role("button", name="Show all").click()
    assert timeline.found() == timeline.selected() == timeline.root.get_by_role("searchbox").input_value() == ""


def test_show_all_takes_in_host_events_long_before_the_first_kernel(show, tmp_path):
    program = Program()
    with program.inside("load weights"):
        program.wait(50_000)
    program.kernel("gemm", 1000)
    timeline = Timeline(show(graphprof.analyze(program.save(tmp_path / "trace.json"))))
    assert timeline.length() < 2 * MS
    timeline.root.get_by_role("button", name="Show all").click()
    assert timeline.view()[0] < -50 * MS


def test_escape_clears_from_anywhere_and_keeps_the_view(timeline):
    tab, box = timeline.page, timeline.root.get_by_role("searchbox")
    for focused in (box, timeline.root.get_by_role("button", name="Copy name"), tab.locator(".sort").first):
        timeline.find("softmax")
        box.press("Enter")
        view = timeline.view()
        focused.press("Escape")
        assert timeline.selected() == timeline.found() == box.input_value() == "" and timeline.view() == view


def test_enter_visits_every_match_once_even_those_that_start_together(show, tmp_path):
    program = Program()
    for _ in range(2):
        for depth in range(3):
            program.event("cpu_op", f"nest{depth}", program.now, 50 - depth)
        program.call("cudaLaunchKernel")
        for stream in (7, 8):
            program.work("nest_kernel", 100, stream=stream)
        program.sync()
    timeline = Timeline(show(graphprof.analyze(program.save(tmp_path / "trace.json"))))
    assert timeline.find("nest").startswith("4 GPU events, 400 us; 6 host events")

    def visits(key, times):
        return [timeline.page.keyboard.press(key) or timeline.selected() for _ in range(times)]

    forward = visits("Enter", 11)
    assert len(set(forward)) == 10 and forward[0] == forward[-1]
    assert visits("Shift+Enter", 10) == forward[-2::-1]


def test_after_a_search_the_op_that_launched_the_selection_can_be_read(timeline):
    timeline.find("at::native::gemm")
    timeline.page.keyboard.press("Enter")
    timeline.root.evaluate("({timeline}) => timeline.show(-12_000, 20_000)")
    assert {"aten::addmm", "aten::linear", "cudaLaunchKernel"} <= {text for text, *_ in timeline.texts(1)}
    strength = """({timeline: {panels, selection, gutter}}) => selection.origins.map((origin) => {
        const y = origin.panel.reachOf(origin).top - origin.panel.body.offsetTop + 1;
        return origin.panel.canvas.getContext("2d").getImageData(gutter + 400, y, 1, 1).data[3];
    })"""
    assert timeline.root.evaluate(strength) == [255, 255]


def test_a_gap_in_a_table_opens_its_details(samples, show):
    """Each of these gaps has several causes, so no one slice of the timeline is the gap."""
    report = graphprof.analyze(samples / "slow-step.json.gz")
    timeline = Timeline(tab := show(report, viewport={"width": 1280, "height": 600}))
    links = tab.locator(".grid", has_text="Largest gaps").locator("td button")
    for number, gap in enumerate(report.traces[0].devices[0].largest_gaps[:3]):
        links.nth(number).click()
        text = timeline.selected()
        assert f"The host was in {', '.join(gap.ops)} Next work" in text and "Cause The host was outside" in text
        assert timeline.is_clear("Time spent")


def test_the_arrows_reach_each_chart_and_go_on_to_the_host(throttled, show):
    timeline = Timeline(show(throttled))
    keys = timeline.page.keyboard
    keys.press("Enter")
    seen = [keys.press("ArrowDown") or timeline.selected() for _ in range(4)]
    assert [text.partition(" at ")[0] for text in seen[:3]] == ["Kernel slowdown", "SM clock", "Power"]
    assert " MHz" in seen[1] and "This reading lags" in seen[2] and "Lane Host" in seen[3]

    timeline = Timeline(show(timing()))
    assert "dropped: the clock was low 1.6 ms" in timeline.select("One call", 243 * MS)
    timeline.page.keyboard.press("ArrowRight")
    assert "at 260.000000 ms" in timeline.selected() and "1.602 ms" in timeline.selected()
    timeline.page.keyboard.press("ArrowDown")
    assert "at 260.000000 ms" in timeline.selected() and "1,500 MHz" in timeline.selected()


def test_tab_never_lands_under_the_panel_or_the_axis(samples, show):
    tab = show(graphprof.analyze(samples / "slow-step.json.gz"), viewport={"width": 1280, "height": 500})
    timeline = Timeline(tab)
    tab.keyboard.press("Enter")
    on_top = """() => {
        const {x, y, width, height} = document.activeElement.getBoundingClientRect();
        return document.elementFromPoint(x + width / 2, y + height / 2) === document.activeElement;
    }"""
    stops = timeline.root.locator(".plot button").count()
    for key in ["Tab"] * stops + ["Shift+Tab"] * (stops - 1):
        tab.keyboard.press(key)
        assert tab.evaluate(on_top), tab.evaluate("document.activeElement.outerHTML")


def test_a_shared_view_opens_with_its_lanes_in_sight_and_its_levels_open(timeline, new_tab):
    timeline.root.get_by_role("button", name="Ops: show").click()
    timeline.drag("Stream 7", 0.5 * MS, 4 * MS)
    timeline.page.wait_for_url("**/*range=*levels=*")
    other = new_tab(viewport={"width": 1280, "height": 450}).page
    other.goto(timeline.page.url)
    other.get_by_role("button", name="Ops: hide").wait_for()
    assert Timeline(other).is_clear("Stream 7")

    timeline.root.get_by_role("button", name="Host", exact=False).first.click()
    timeline.page.wait_for_url("**/*fold=1*")
    other.goto(timeline.page.url)
    other.locator(".fold[aria-expanded=false]", has_text="Host").wait_for()


def test_a_redraw_does_not_erase_an_address_that_was_just_pasted(timeline):
    timeline.root.evaluate("({timeline}) => { location.hash = 'find=softmax'; timeline.draw(); }")
    timeline.root.locator(".found", has_text="3 GPU events").wait_for()


def test_the_address_holds_the_view(timeline):
    tab = timeline.page
    assert "#" not in tab.url
    timeline.select("Stream 7", 0.5 * MS)
    tab.keyboard.press("f")
    timeline.find("soft max & co")
    tab.get_by_role("button", name="Light / dark").click()
    before = timeline.view(), timeline.selected(), timeline.found()
    tab.wait_for_url("**/*theme=dark")
    tab.reload()
    timeline.root.locator(".inspector").wait_for()
    assert (timeline.view(), timeline.selected(), timeline.found()) == (pytest.approx(before[0], abs=1), *before[1:])
    assert tab.locator("html").get_attribute("data-theme") == "dark"

    tab.goto(tab.url.partition("#")[0] + "#view=9,x&slice=99,-1&range=1000000,3000000&theme=pink")
    timeline.root.locator(".inspector", has_text="2 ms from").wait_for()
    assert timeline.length() > 14 * MS and not timeline.found()
