"""A Diff in the terminal, on a page, in a notebook and in pandas."""

import json
import re
import shutil
from pathlib import Path

import pytest
from browsing import Timeline
from program import Program

import graphprof
from graphprof.cli.main import main

TRACES = Path(__file__).parents[1] / "traces"


@pytest.fixture(scope="module")
def diff():
    return graphprof.diff(TRACES / "pair-base.json.gz", TRACES / "pair-upcast.json.gz")


def test_the_text_leads_with_the_answer_and_fits_one_screen(diff):
    lines = str(diff).splitlines()

    assert lines[0].startswith("Slower by 44.")
    assert (len(lines) <= 32, max(map(len, lines)) <= 100) == (True, True)
    assert [line.split()[-1] for line in lines if "+34." in line] == ["aten::copy_"]


def test_the_sketch_of_a_step_has_its_length_and_its_ops(diff):
    for side in diff.sides:
        assert sum(ns for _, _, ns in side.sketch) == pytest.approx(side.step_ns, rel=0.01)
    drawn = sum(ns for _, op, ns in diff.after.sketch if op == "aten::copy_")
    assert drawn == pytest.approx(diff.ops[0].after_ns, rel=0.02)


# For each link of a table, its row's cells and what the timeline says after a click on it.
FOLLOW_LINKS = """() => [...document.querySelectorAll("td [data-search]")].map((link) => {
    link.click();
    const titles = [...link.closest("table").rows[0].cells].map((cell) => cell.textContent);
    const cells = titles.map((title, i) => [title, link.closest("tr").cells[i].querySelector("data")?.value]);
    return [link.title, Object.fromEntries(cells), document.querySelector(".found").textContent];
})"""
UNITS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}


def found_ns(status, side):
    found = re.search(rf"{side}[^:]*: [\d,]+ GPU events?, ([\d.]+) (\w+)", status)
    return float(found[1]) * UNITS[found[2]] if found else 0


def stepping(path, step, steps=9):
    program = Program()
    for number in range(steps):
        with program.inside(f"ProfilerStep#{number}"):
            step(program, number)
            program.sync()
    return program.save(path)


@pytest.mark.parametrize(
    ("before", "after", "within"),
    [
        ("samples/before-fix", "samples/after-fix", None),
        ("samples/before-fix", "samples/after-fix", "Optimizer.step#AdamW.step"),
        ("samples/compile-eager", "samples/compile-graph", None),  # the graph's kernels have no op of their own
        ("tests/traces/pairs/tokens-before", "tests/traces/pairs/tokens-after", None),  # some kernels replace others
    ],
)
def test_every_link_finds_the_time_that_its_row_gives(samples, show, before, after, within):
    tab = show(graphprof.diff(*(samples.parent / f"{name}.json.gz" for name in (before, after)), within=within))
    Timeline(tab)
    links = tab.evaluate(FOLLOW_LINKS)
    assert len(links) >= 4
    for name, cells, status in links:
        for side in ("Before", "After"):
            # One real step differs a little from the mean, and the tables take out a clock that was 6% lower.
            assert found_ns(status, side) == pytest.approx(float(cells[side]), rel=0.12, abs=5_000), (name, status)


def test_a_side_that_ran_at_a_lower_clock_is_named_so_in_a_search(samples, show):
    timeline = Timeline(show(graphprof.diff(samples / "before-fix.json.gz", samples / "after-fix.json.gz")))
    assert timeline.find('op:"aten::add"').startswith("Before: 6 GPU events, 327 us. After, at a lower clock: 6 GPU")


def test_each_kind_of_step_is_drawn_and_an_op_that_is_in_none_of_them_is_no_link(show, tmp_path):
    def step(program, number, update=2000):
        program.kernel("gemm", 1000, "aten::mm")
        if number % 3 == 2:
            program.kernel("adam", update, "aten::_fused_adam_")
        if number == 4:
            program.kernel("reduce", 5, "aten::mean")

    slower = stepping(tmp_path / "b.json", lambda *given: step(*given, update=3000), steps=15)
    tab = show(graphprof.diff(stepping(tmp_path / "a.json", step, steps=15), slower))
    found = Timeline(tab).find("adam")
    for side, time in (("Before", "2 ms"), ("After", "3 ms")):
        assert f"{side}, 1 step in every 3: 1 GPU event, {time}." in found and f"{side}, the other steps: none" in found
    assert tab.locator("td", has_text="aten::mean").count() and not tab.locator("[data-search='aten::mean']").count()


def test_a_large_trace_is_read_again_for_the_page_and_one_that_is_gone_is_not_drawn(show, tmp_path, monkeypatch):
    monkeypatch.setattr("graphprof.api.inputs.examine.LARGE_EVENTS", 0)
    gone = shutil.copy(TRACES / "pair-base.json.gz", tmp_path)
    (tmp_path / "saved.json").write_text(json.dumps(graphprof.analyze(gone).to_dict()))
    Path(gone).unlink()
    diff = graphprof.diff(tmp_path / "saved.json", TRACES / "pair-upcast.json.gz")
    assert not any(report._evidence for report in diff._reports)
    timeline = Timeline(show(diff))
    assert timeline.find("copy_").startswith("After: ") and "Before: There is no timeline" in timeline.root.inner_text()
    neither = show(graphprof.diff(tmp_path / "saved.json", tmp_path / "saved.json"))
    assert "After: There is no timeline" in neither.inner_text("main") and not neither.locator("td button").count()


def test_the_command_reads_each_large_trace_once_for_its_page(tmp_path, monkeypatch):
    monkeypatch.setattr("graphprof.api.inputs.examine.LARGE_EVENTS", 0)
    monkeypatch.setattr("graphprof.api.diff.read_again", lambda trace, logs: pytest.fail(f"read {trace.path} again"))
    pair, page = [str(TRACES / f"pair-{name}.json.gz") for name in ("base", "upcast")], tmp_path / "page.html"

    assert main(["diff", *pair, "--html", str(page)]) == 0
    assert "Real steps, as recorded" in page.read_text()


def test_a_notebook_gets_the_page_and_a_picture(diff):
    html = diff._repr_mimebundle_()["text/html"]

    assert all(part in html for part in ("<iframe", "data:image/svg+xml", "Real steps, as recorded"))


def test_pandas(diff):
    pytest.importorskip("pandas")

    assert diff.to_pandas().loc[0, ["name", "change_ns"]].tolist() == ["aten::copy_", diff.ops[0].after_ns]
    assert diff.to_pandas("kernels")["status"].tolist()[:3] == ["added", "added", "renamed"]
    assert diff.to_pandas("causes")["step_share"].sum() == pytest.approx(diff.code_change, abs=0.001)
    assert diff.to_pandas("sides")["side"].tolist() == ["before", "after"]
