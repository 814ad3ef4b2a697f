"""Which op is furthest from the GPU's limit, on the page: savings, sorted tables and the roofline."""

import json
import re

import pytest
from browsing import Timeline
from shaped_program import GEMM, ShapedProgram, pointwise

import graphprof
from graphprof.views.html.roofline import PLOT_START, RIDGE

# On an H200: 4,800 bytes a ns, and 989,430 operations a ns in bfloat16.
MM_US = 2 * 4096**3 / 989_430 / 1000
NEG_US = 2 * 2 * 4096**2 / 4800 / 1000


def program_on(gpu):
    """A product at 50% of peak compute, and two pointwise ops at 10% and 80% of peak bandwidth."""
    program = ShapedProgram(gpu).mm(GEMM, MM_US / 0.5)
    program.op("aten::neg", [[4096, 4096]], (pointwise("neg"), NEG_US / 0.1))
    program.op("aten::abs", [[4096, 4096]], (pointwise("abs"), NEG_US / 0.8))
    for number in range(10):
        program.op(f"mine::op{number}", [[8]], ("mine", 20 + number))
    program.kernel("unnamed", 100)
    return program


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return graphprof.analyze(program_on("NVIDIA H200").save(tmp_path_factory.mktemp("limits") / "trace.json"))


def test_an_ops_saving_is_added_up_call_by_call(tmp_path):
    """Both calls are at a limit, though the op as a whole is far from either."""
    thin_us = 2 * (4096**2 + 2 * 4096) / 4800 / 1000
    (op,) = ShapedProgram().mm(GEMM, MM_US).mm(GEMM, thin_us, m=1, times=20).gpu(tmp_path).ops
    assert max(op.peak_share, op.bandwidth_share) < 0.7 and op.saving_at_limit_ns < 0.001 * op.gpu_ns


def test_the_page_names_the_furthest_op_and_draws_each_under_the_roof(report, show):
    timeline = Timeline(tab := show(report))
    text = tab.inner_text(".limits")
    assert "Furthest from its limit: aten::neg, at 10% of peak bandwidth; at its limit it saves 126 us." in text
    assert "Most to gain\n\naten::mm: 50% of peak compute; at its limit it saves 139 us" in text
    plot, dots = tab.locator(".roofline").bounding_box(), tab.locator(".dot").all()
    depths = [(box["y"] + box["height"] / 2 - plot["y"]) / plot["height"] for box in (d.bounding_box() for d in dots)]
    assert depths == pytest.approx([0.15, 0.5, 0.05], abs=0.01)  # two decades from the top to the bottom
    dots[1].press("Enter")
    assert timeline.found().startswith("1 GPU event, 140 us")


def test_a_product_of_one_row_is_drawn_as_far_under_the_slope_as_it_is(show, tmp_path):
    program = ShapedProgram().mm(GEMM, 2 * 4096**2 / 4800 / 1000 / 0.1, m=1)
    tab = show(graphprof.analyze(program.save(tmp_path / "trace.json")))
    assert "aten::mm, at 10% of peak bandwidth" in tab.inner_text(".limits")
    assert tab.locator(".level").all_inner_texts() == ["100%", "10%", "1%", "0.1%", "0.01%"]
    x, y = (
        float(re.search(rf"{side}:([\d.]+)", tab.get_attribute(".dot", "style"))[1]) / 100 for side in ("left", "top")
    )
    assert y - (RIDGE - x) / (RIDGE - PLOT_START) == pytest.approx(1 / 4, abs=0.005)  # one decade of the four


def test_a_table_sorts_all_its_rows_by_value_and_each_op_has_a_rate_or_a_reason(report, show):
    table = show(report).locator(".grid", has_text="Kernel time by op").first

    def names_by(title):
        table.get_by_role("button", name=title).press("Enter")
        return table.locator("tbody tr:visible .name").all_inner_texts()

    titles = table.locator("th").all_inner_texts()
    assert len(set(titles)) == len(titles) and "aten::abs" not in table.inner_text()
    assert names_by("Of bandwidth")[:3] == ["aten::abs", "aten::neg", "aten::mm"]
    assert names_by("Of bandwidth")[:3] == ["aten::mm", "aten::neg", "aten::abs"]
    assert names_by("Saves at limit")[:3] == ["aten::mm", "aten::neg", "aten::abs"]
    assert names_by("Time") == ["aten::mm", "aten::neg", "(no op)", *(f"mine::op{n}" for n in range(9, 2, -1))]
    assert table.locator("[aria-sort=descending]").all_inner_texts() == ["Time"]
    table.get_by_text("4 more").click()
    rows = table.locator("tbody tr:visible").all()
    assert len(rows) == 14 and all(row.locator(".meter").count() or "no rate: " in row.inner_text() for row in rows)


def test_a_link_to_an_op_counts_what_its_row_counts(show, tmp_path):
    program = ShapedProgram()
    with program.inside("aten::sum", "cpu_op"):
        program.kernel("fill", 30, "aten::fill_")
        program.kernel("reduce", 100)
    timeline = Timeline(tab := show(graphprof.analyze(program.save(tmp_path / "trace.json"))))
    tab.locator(".grid", has_text="Kernel time by op").get_by_role("button", name="aten::sum").click()
    assert timeline.found().startswith("1 GPU event, 100 us")
    assert "No op has a rate or a limit, since the trace holds no shapes." in tab.inner_text("main")


def test_a_gpu_with_no_known_peak_and_an_earlier_report_claim_no_saving(report, show, tmp_path):
    text = show(graphprof.analyze(program_on("Acme 9").save(tmp_path / "trace.json"))).inner_text("main")
    assert "the peaks of Acme 9 are not known" in text and "Saves at limit" not in text
    saved = report.to_dict()
    for table in ("ops", "shapes"):
        for row in saved["traces"][0]["devices"][0][table]:
            del row["saving_at_limit_ns"]
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    text = show(graphprof.analyze(tmp_path / "saved.json")).inner_text(".limits")
    assert "Furthest from its limit: aten::neg, at 10% of peak bandwidth." in text and "Most to gain" not in text
