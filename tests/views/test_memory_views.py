import pytest
from allocating import MIB, RECORDED, Allocating, frames, segment, snapshot
from browsing import Timeline

import graphprof
from graphprof.cli.main import main
from graphprof.views.html import page


def test_pandas_has_a_row_for_each_gpu_and_each_holder():
    pytest.importorskip("pandas")
    report = graphprof.analyze(RECORDED / "full.pickle")

    [row] = report.to_pandas("memory").to_dict("records")
    assert (row["peak_bytes"], row["out_of_memory.reason"]) == (7584350208, "full")
    assert report.to_pandas("memory_holders")["bytes"].sum() == row["peak_bytes"]


def test_a_name_from_the_file_stays_text(tmp_path, capsys):
    stack = frames(("/home/ada/<img src=x>\x1b[2J.py", 1, "[link](x)"))
    history = [{"action": "oom", "size": MIB, "frames": stack}]
    path = snapshot(tmp_path, [segment(1 << 32, MIB, MIB, stack=stack)], history)

    main(["analyze", str(path), "--markdown"])

    markdown, html = capsys.readouterr().out, page(report := graphprof.analyze(path))
    assert r"\<img src=x\>" in markdown and "&lt;img src=x&gt;" in html and "<img src=x" not in html
    assert "\x1b" not in str(report) + markdown + html and "ada" not in markdown and "/home/ada" not in html


def test_a_click_on_the_chart_gives_what_was_alive_then_and_it_follows_the_zoom(show, tmp_path):
    program = Allocating()
    early = program.allocate(30 * MIB, "aten::early")
    program.wait(1000)
    program.release(early)
    program.allocate(50 * MIB, "aten::late")
    program.wait(1000)
    program.allocate(MIB)
    tab = show(graphprof.analyze(program.save(tmp_path / "trace.json")))
    timeline, chart = Timeline(tab), tab.locator("memory-chart")

    def alive_at(share):
        timeline.view()
        chart.locator("svg").click(position={"x": share * chart.locator("svg").bounding_box()["width"], "y": 70})
        return [row.split("\t")[::2] for row in chart.locator("tr:visible").all_inner_texts()]

    assert (alive_at(0.25), alive_at(0.75)) == ([["30 MiB", "aten::early"]], [["50 MiB", "aten::late"]])
    timeline.root.evaluate("(root) => root.timeline.show(1.2e6, 0.5e6)")
    assert alive_at(0.25) == [["50 MiB", "aten::late"]]
    chart.locator("svg").press("ArrowLeft")
    assert chart.locator("tr:visible").count() == 0
