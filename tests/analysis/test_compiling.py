"""Graph breaks and recompiles, from real torch.compile and from a trace's regions."""

import sys

import pytest
import torch
from program import Program

import graphprof

BREAK_LINE = sys._getframe().f_lineno + 5


def broken(x):
    y = x.sin()
    if y.sum() > 0:
        y = y * 2
    return y.cos()


def run(profiler, step):
    torch.compiler.reset()
    torch._dynamo.utils.clear_compilation_metrics()
    torch._dynamo.utils.graph_break_reasons.clear()
    compiled = torch.compile(broken, backend="aot_eager", dynamic=False)
    with profiler:
        for number in range(7):
            compiled(torch.ones(2 + (number >= 5)))
            step()
    return graphprof.analyze(profiler)


@pytest.mark.slow
def test_a_session_gives_each_break_and_recompile_with_its_line_reason_and_cost(tmp_path):
    session = graphprof.session(tmp_path, steps=3)
    report = run(session, session.step)
    found = report.traces[0].compile
    (graph_break,) = found.breaks
    assert graph_break.where.endswith(f"test_compiling.py:{BREAK_LINE} (broken)") and "branches" in graph_break.reason
    assert (found.compiles, graph_break.count) == (4, 3) and graph_break.ns > 0
    assert [(each.count, "expected 2, actual 3" in each.reason) for each in found.recompiles] == [(1, True)] * 2
    assert 0 < sum(each.ns for each in found.recompiles) < found.ns
    assert "1 graph break; 2 recompiles" in " ".join(str(report).split()) and len(report.to_pandas("breaks")) == 1


@pytest.mark.slow
def test_a_plain_trace_gives_what_its_regions_show():
    found = run(torch.profiler.profile(), lambda: None).traces[0].compile
    assert [(each.reason, each.count) for each in (*found.breaks, *found.recompiles)] == [("", 7), ("", 1), ("", 1)]
    assert found.compiles == 4 and not found.whole_process


@pytest.mark.slow
def test_a_change_in_torch_loses_the_reasons_with_a_note_and_never_the_trace(tmp_path, monkeypatch):
    session = graphprof.session(tmp_path, steps=3)
    monkeypatch.setattr(torch._dynamo.utils, "get_compilation_metrics", lambda: [object()])
    (trace,) = run(session, session.step).traces
    assert any("record of compilations" in note for note in trace.notes) and trace.compile.breaks[0].reason == ""


def test_breaks_that_hold_the_gpu_up_are_a_fix(tmp_path):
    program = Program()

    def region(frame):
        with program.inside(f"Torch-Compiled Region: {frame}/0", "cpu_op"):
            with program.inside("## Call CompiledFxGraph key ##", "cpu_op"):
                program.kernel("triton_poi_fused_add", 10, op="triton_poi_fused_add")
            if frame < 9:
                program.wait(100)
                region(frame + 1)

    for number in range(5):
        with program.inside(f"ProfilerStep#{number}"):
            region(0)
    (trace,) = graphprof.analyze(program.save(tmp_path / "t.json")).traces
    fix = next(fix for fix in trace.fixes if fix.remedy == "no_graph_break")
    assert fix.step_after_ns < 0.3 * fix.step_before_ns and len(trace.compile.breaks) == 9
    assert trace.compile.breaks[0].ns == pytest.approx(5 * 100_000, rel=0.05)


def test_a_program_with_no_compiler_has_no_section(tmp_path):
    program = Program()
    program.kernel("gemm", 10)
    assert graphprof.analyze(program.save(tmp_path / "t.json")).to_dict()["traces"][0]["compile"] is None
