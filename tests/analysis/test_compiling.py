"""Graph breaks and recompiles, from real torch.compile and from a trace's regions."""

import collections
import sys
from types import SimpleNamespace as Namespace

import msgspec
import pytest
import torch
from program import Program

import graphprof
from graphprof.capture.session import compile_history
from graphprof.common.record import SessionRecord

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


def remembered(tmp_path, monkeypatch, *compilations):
    """The report of a process whose torch has compiled each (function, frame, number, ms, guard)."""
    metrics = collections.deque(maxlen=64)
    for name, frame, number, ms, guard in compilations:
        place = {"co_name": name, "co_filename": "model.py", "co_firstlineno": 1}
        metrics.append(
            Namespace(**place, compile_id=f"{frame}/{number}", duration_us=1000 * ms, recompile_reason=guard)
        )
    utils = Namespace(_compilation_metrics=metrics, get_compilation_metrics=metrics.copy, graph_break_reasons=[])
    monkeypatch.setattr(compile_history, "imported", lambda name: utils)
    program = Program(graphprof=msgspec.to_builtins(SessionRecord(compile_history=compile_history.compile_history())))
    program.kernel("gemm", 10)
    return graphprof.analyze(program.save(tmp_path / "t.json"))


def words(report):
    return " ".join(str(report).split())


def test_functions_that_share_a_frame_number_across_a_reset_keep_their_own_recompiles(tmp_path, monkeypatch):
    before_reset = [("g", 0, number, 100, "") for number in range(4)]
    report = remembered(tmp_path, monkeypatch, *before_reset, ("f", 0, 0, 7, ""), ("f", 0, 1, 5, ""))
    assert [(each.where, each.count, each.ns) for each in report.traces[0].compile.recompiles] == [
        ("model.py:1 (g)", 3, 300_000_000),
        ("model.py:1 (f)", 1, 5_000_000),
    ]
    assert ": 6 compilations took 412 ms in this process; 4 recompiles." in words(report)


def test_more_compilations_than_torch_remembers_are_called_the_last(tmp_path, monkeypatch):
    report = remembered(tmp_path, monkeypatch, *(("f", 0, number, 1, "") for number in range(90)))
    assert "the last 64 compilations took 64 ms in this process; at least 64 recompiles" in words(report)


def test_recompiles_that_only_a_regions_name_shows_are_not_put_into_the_trace(tmp_path):
    program = Program()
    with program.inside("Torch-Compiled Region: 0/2", "cpu_op"):
        program.kernel("gemm", 10)
    report = graphprof.analyze(program.save(tmp_path / "t.json"))
    assert "torch.compile: at least 2 recompiles since the process began." in words(report)


@pytest.mark.parametrize(
    ("guard", "stored"),
    [
        ("prompt == 'secret'     # return len(prompt)  # ome/alice/train.py:2 in f\nUser stack", "prompt == '...'"),
        (r"""batch['text'] == 'it\'s # "secret"'  # f("secret")""", "batch['text'] == '...'"),
        ("L['p'] == " + repr("it's secret " * 99), "L['p'] == '...'"),
        ("list(p.keys()) == ['secret', b'secret']", "list(p.keys()) == ['...', '...']"),
        ("set.__contains__(p, 'tensor \\'secret\\'')", "set.__contains__(p, '...')"),
        ("n == 3     # return x + n", "n == 3"),
        ("tensor 'batch['ids']' size mismatch at index 0. expected 2, actual 1", None),
        ("expected type of 'p' to be a tensor type, ' but found <class 'int'>", None),
        ("not hasattr(L['self'].layers[0], 'cache')", None),
    ],
    ids=range(9),
)
def test_a_guard_keeps_its_names_and_numbers_and_loses_the_programs_strings(tmp_path, monkeypatch, guard, stored):
    report = remembered(tmp_path, monkeypatch, ("f", 0, 1, 5, f"0/0: {guard}"))
    assert report.traces[0].compile.recompiles[0].reason == (stored or guard)
    assert "secret" not in (tmp_path / "t.json").read_text()
