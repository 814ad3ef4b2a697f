import json
import re

import pytest
from program import Program

import graphprof
from graphprof.cli.main import main


def traced(tmp_path, extra, steps=40):
    program = Program()
    for number in range(steps):
        with program.inside(f"ProfilerStep#{number}"):
            program.kernel("gemm", 2000, op="aten::mm")
            program.sync()
            extra(program, number)
            program.kernel("add", 100, op="aten::add")
            program.sync()
    return graphprof.analyze(program.save(tmp_path / "t.json"))


def within(name, length, category="user_annotation"):
    def extra(program):
        with program.inside(name, category):
            program.wait(length)

    return extra


@pytest.mark.parametrize(
    ("fault", "cause", "where"),
    [
        (within("save_checkpoint", 30_000), "python", "save_checkpoint"),
        (within("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 30_000), "dataloader", ""),
        (within("graphprof::gc", 30_000), "gc", ""),
        (within("aten::sort", 30_000, "cpu_op"), "cpu_op", "aten::sort"),
        (lambda program: program.kernel("svd", 30_000, op="aten::linalg_svd"), "compute", "aten::linalg_svd"),
    ],
)
def test_each_slow_step_has_its_cause_and_place(tmp_path, fault, cause, where):
    report = traced(tmp_path, lambda program, number: number in (7, 31) and fault(program))
    found = report.traces[0].devices[0].slow_steps
    assert [(each.step, each.cause) for each in found] == [(7, cause), (31, cause)]
    assert all(where in each.where and each.ns / each.usual_ns == pytest.approx(15, rel=0.05) for each in found)
    assert "ProfilerStep#7 and ProfilerStep#31 took 15x" in str(report)
    assert list(report.to_pandas("slow_steps").step) == [7, 31]
    (saved := tmp_path / "saved.json").write_text(json.dumps(report.to_dict()))
    assert graphprof.analyze(saved).traces[0].devices[0].slow_steps == found
    assert [
        each.step for each in graphprof.analyze(tmp_path / "t.json", steps="10:").traces[0].devices[0].slow_steps
    ] == [31]


@pytest.mark.parametrize(
    "extra",
    [
        lambda program, number: number % 4 == 3 and program.kernel("adam", 4000),
        lambda program, number: number == 0 and program.wait(50_000),
        lambda program, number: number == 9 and within("graphprof::cooldown", 50_000)(program),
    ],
    ids=["an optimizer's step", "the first step", "a cooldown"],
)
def test_what_is_long_by_design_is_no_slow_step(tmp_path, extra):
    assert traced(tmp_path, extra).traces[0].devices[0].slow_steps == ()


def test_a_stall_at_a_fixed_period_is_listed(tmp_path):
    report = traced(tmp_path, lambda program, number: number % 10 == 5 and within("save_checkpoint", 20_000)(program))
    assert [each.step for each in report.traces[0].devices[0].slow_steps] == [5, 15, 25, 35]


@pytest.mark.parametrize("on_gpu", [True, False])
@pytest.mark.parametrize(
    ("mark", "called"), [("ProfilerStep#{}", "ProfilerStep#15"), ("step[DECODE bs=8]", "Step 4")], ids=["own", "shared"]
)
def test_a_slow_step_has_the_traces_name_for_it_and_a_bare_place(tmp_path, on_gpu, mark, called):
    program = Program()
    for number in range(8):
        with program.inside(mark.format(11 + number)), program.inside("train.py(5): flush", "python_function"):
            for op in ("aten::mm", "aten::add"):
                program.wait(30_000 * (number == 4 and op == "aten::add"))
                with program.inside(op, "cpu_op"):
                    if on_gpu:
                        program.kernel("gemm", 900)
                    program.wait(1000)
    report = graphprof.analyze(program.save(tmp_path / "t.json"))
    (slow,) = report.traces[0].main_worker.slow_steps
    assert (slow.step, slow.where) == (4, "train.py:5 (flush)")
    assert re.search(rf"{called} took .*, in Python at train.py:5 \(flush\)\.", " ".join(str(report).split()))


@pytest.mark.parametrize("on_gpu", [True, False])
@pytest.mark.parametrize(
    ("lengths", "said"),
    [
        ([6, 6, 6, 36] * 3, "6 to 36 ms (median 6 ms)"),
        ([6, 36] * 3, "6 to 36 ms (median 21 ms)"),
        ([28, 28, 54], "28 to 54 ms (median 28 ms)"),
        ([28, 28, 30], "28 ms"),
    ],
)
def test_steps_of_unlike_lengths_are_given_as_a_range(tmp_path, capsys, on_gpu, lengths, said):
    program = Program()
    for number, ms in enumerate(lengths):
        with program.inside(f"ProfilerStep#{number}"), program.inside("aten::mm", "cpu_op"):
            program.kernel("gemm", 1000 * ms) if on_gpu else program.wait(1000 * ms - 4)
    report = graphprof.analyze(program.save(tmp_path / "t.json"))
    assert f"{len(lengths)} steps of {said}" in " ".join(str(report).split())
    main(["analyze", str(tmp_path / "t.json"), "--markdown"])
    assert said in capsys.readouterr().out
