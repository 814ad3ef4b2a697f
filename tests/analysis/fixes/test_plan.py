"""Fixes, plans and what-ifs for ordinary programs, against the steps that were measured with each remedy."""

import functools
import itertools
import json
from pathlib import Path

import pytest
from program import Program, traced
from shaped_program import FLOAT, ShapedProgram

import graphprof
from graphprof.analysis.remedies import no_sync
from graphprof.analysis.remedies.registry import NAMES
from graphprof.cli.main import main

TRACES = Path(__file__).parents[2] / "traces" / "programs"
CHECKS = "torch/distributions/distribution.py"
SIMT, TF32 = "cutlass_80_simt_sgemm_256x128_8x4_nt_align1", "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n"


@functools.cache
def report(program, what_if=()):
    return graphprof.analyze(TRACES / f"{program}.json.gz", what_if=what_if)


# In ms a step with no profiler. The first three are of benchmarks/programs.py on an H200, the others on an H100.
@pytest.mark.parametrize(
    ("program", "first", "measured"),
    [
        ("nerf-train", "tf32", {"tf32": 4.75, "bf16": 5.08, "cuda_graph": 6.71, "bf16,cuda_graph": 2.05}),
        ("unet-train", "channels_last", {"channels_last": 18.07, "bf16": 28.11, "pinned": 26.42}),
        ("gnn-train", "compile", {"tf32": 6.21, "no_sync": 6.71}),
        ("two-towers", "tf32", {"tf32": 1.23, "bf16": 0.968}),
        ("llama-prefill", "fused_attention", {"fused_attention": 6.71, "fused_attention,compile,cuda_graph": 4.76}),
        ("policy-update", "cuda_graph", {"cuda_graph": 0.391, "bf16": 3.65}),
    ],
)
def test_predictions_are_near_what_was_measured(program, first, measured):
    (trace,) = report(program, tuple(measured)).traces
    assert trace.fixes[0].remedy == first
    assert [each.step_ns / 1e6 for each in trace.what_if] == pytest.approx(list(measured.values()), rel=0.2)
    assert len({fix.remedy for fix in trace.fixes}) == len(trace.fixes)


def test_a_plan_has_what_gains_only_together():
    (trace,) = report("nerf-train").traces
    times = [trace.models[0].step_ns, *(step.step_after_ns for step in trace.plan)]
    alone = sum(fix.step_saving_ns for fix in trace.fixes if fix.remedy in ("bf16", "cuda_graph"))
    assert [step.remedy for step in trace.plan[:2]] == ["bf16", "cuda_graph"]
    assert times == sorted(times, reverse=True) and times[0] - times[2] > 2 * alone
    assert [step.changes_results for step in trace.plan[:2]] == [True, False]
    (whole,) = report("nerf-train", ",".join(step.remedy for step in reversed(trace.plan))).traces[0].what_if
    assert whole.step_ns == times[-1]


@pytest.mark.parametrize("program", ["nerf-train", "two-towers"])
def test_a_plan_comes_within_five_per_cent_of_all_remedies_though_a_step_may_gain_less(program):
    (trace,) = report(program, ",".join(NAMES)).traces
    times = [step.step_after_ns for step in trace.plan]
    assert times[-1] <= 1.05 * trace.what_if[0].step_ns
    assert any(after > 0.95 * before for before, after in itertools.pairwise(times))


@pytest.mark.parametrize(
    ("program", "applied"),
    [
        ("gpt-train-tuned", "fused_attention,pad,fused_optimizer,compile,bf16"),
        ("llama-prefill-tuned", "fused_attention,compile,cuda_graph"),
        ("two-towers-tuned", "bf16,tf32"),
    ],
)
def test_what_is_done_is_not_advised_again(program, applied):
    (trace,) = report(program, applied).traces
    assert list(trace.what_if[0].not_applied) == applied.split(",")
    assert not {each.remedy for each in (*trace.fixes, *trace.plan)} & set(applied.split(","))


def test_a_fix_gives_an_op_the_rate_that_the_table_does():
    """Two streams overlap here, so the calls' own rates differ widely."""
    (trace,) = report("two-towers").traces
    assert f", at {trace.devices[0].shapes[0].tflops:.1f} TFLOP/s." in trace.fixes[0].message


def test_the_forecast_is_the_graphs_fix():
    (trace,) = report("policy-update").traces
    assert trace.devices[0].graphs.forecast_step_ns == trace.fixes[0].step_after_ns


def test_an_optimizer_that_blocks_a_capture_is_named():
    (trace,) = report("nerf-train").traces
    assert [(each.cause, each.where) for each in trace.devices[0].graphs.blockers] == [("optimizer", "Adam's step")]
    assert "capturable=True" in next(fix.advice for fix in trace.fixes if fix.remedy == "cuda_graph")


def test_a_blocker_is_placed_in_the_users_code(tmp_path):
    def step(program, _):
        program.kernel("gemm", 500, op="aten::mm")
        with (
            program.inside("train.py(12): act", "python_function"),
            program.inside("torch/distributions/normal.py(50): __init__", "python_function"),
            program.inside("aten::item", "cpu_op"),
        ):
            program.sync()
        program.kernel("gemm", 500, op="aten::mm")

    assert [each.where for each in traced(step, tmp_path).devices[0].graphs.blockers] == [
        "aten::item at train.py:12 (act)"
    ]


@pytest.mark.parametrize(
    ("frame", "inside", "advice", "code"),
    [
        ("transformers/masks.py(5): mask", "transformers/masks.py:5 (mask)", "in transformers/masks.py:5 (mask)", None),
        ("/env/site-packages/torch/amp/scaler.py(9): step", "torch/amp/scaler.py:9 (step)", "A library waits", None),
        (f"{CHECKS}(46): __init__", f"{CHECKS}:46 (__init__)", "validate_args=False", no_sync.VALIDATION[1]),
        ("torch/_tensor.py(900): __format__", None, "Keep the value on the GPU", no_sync.READ[1]),
    ],
)
def test_a_librarys_wait_gets_advice_that_its_user_can_follow(tmp_path, frame, inside, advice, code):
    def step(program, _):
        program.kernel("gemm", 500, op="aten::mm")
        with (
            program.inside("lightning/loop.py(3): fit", "python_function"),
            program.inside("train.py(12): act", "python_function"),
            program.inside(frame, "python_function"),
            program.inside("aten::item", "cpu_op"),
        ):
            program.sync()
        for _ in range(200):
            program.kernel("scale", 1, op="aten::mul")

    trace = traced(step, tmp_path)
    fixes = {fix.remedy: fix for fix in trace.fixes}
    assert advice in fixes["no_sync"].advice and fixes["no_sync"].code == code
    assert [each.inside for each in trace.devices[0].graphs.blockers] == [inside]
    assert f"train.py:12 (act){f', inside {inside}' if inside else ''}." in fixes["cuda_graph"].advice
    assert ("validate_args=False" in fixes["cuda_graph"].advice) == frame.startswith(CHECKS)


def test_cudnns_use_of_tf32_says_nothing_of_other_products(tmp_path):
    program = ShapedProgram().mm(SIMT, 2700, dtype=FLOAT, times=5)
    program.op("aten::_cudnn_rnn", None, (TF32, 400))
    assert program.fixes(tmp_path)["tf32"].code == 'torch.set_float32_matmul_precision("high")'


@pytest.mark.parametrize(("hiccup_us", "first"), [(25_000, "less_python"), (400_000, "no_recompile")])
def test_a_one_off_comes_first_only_if_it_is_most_of_the_trace(tmp_path, hiccup_us, first):
    def step(program, number):
        program.kernel("gemm", 2000, op="aten::mm")
        program.wait(5000)
        if number == 4:
            with program.inside("graphprof::compile"):
                program.wait(hiccup_us + 20_000)
        program.kernel("gemm", 1000, op="aten::mm")

    fixes = traced(step, tmp_path, steps=12).fixes
    assert fixes[0].remedy == first
    assert max(fixes, key=lambda fix: fix.saving_ns).remedy == "no_recompile"


def test_the_upload_of_an_index_is_called_that(tmp_path):
    def step(program, _):
        program.kernel("gemm", 2000, op="aten::mm")
        with program.inside("aten::index", "cpu_op"):
            program.call("cudaMemcpyAsync")
            program.work("Memcpy HtoD (Pageable -> Device)", 2, cat="gpu_memcpy")
            program.sync()
        for _ in range(60):
            program.wait(20)
            program.kernel("scale", 3, op="aten::mul")

    fix = next(fix for fix in traced(step, tmp_path).fixes if fix.remedy == "no_sync")
    assert fix.advice.startswith("It uploads a small tensor from the CPU")


def test_the_uploads_of_every_step_are_counted_and_the_hosts_wait_for_them_is_named():
    fix = next(fix for fix in report("gpt-train-tuned").traces[0].fixes if fix.remedy == "pinned")
    assert fix.message.startswith("The host waits for its uploads")
    assert "in all the GPU only copied: 6 uploads with pageable memory (0.393 MB" in fix.message


def test_a_batchs_upload_is_no_sync_in_any_step(tmp_path):
    def step(program, _):
        for op in "aten::to", "aten::index":
            with program.inside(op, "cpu_op"):
                program.call("cudaMemcpyAsync")
                program.work("Memcpy HtoD (Pageable -> Device)", 2, cat="gpu_memcpy")
                program.sync()
                program.sync()  # as llama.cpp does
            for _ in range(60):
                program.wait(20)
                program.kernel("scale", 3, op="aten::mul")
            if op == "aten::to":
                program.kernel("gemm", 2000, op="aten::mm")

    fix = next(fix for fix in traced(step, tmp_path, steps=12).fixes if fix.remedy == "no_sync")
    assert fix.message.startswith("aten::index keeps the host from running ahead (12 waits")


def test_the_command_answers_what_if(capsys):
    path = str(TRACES / "llama-prefill.json.gz")
    assert main(["analyze", path, "--what-if", "bf16, compile"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "What if: With compile, the step of 14.7 ms with no profiler becomes" in text
    assert "bf16 does not apply: the products already run in 16 bits." in text
    assert main(["analyze", path, "--what-if", "bf16,faster"]) == 2
    error = capsys.readouterr().err
    assert "'faster' is not a remedy" in error and all(name in error for name in NAMES)


def test_what_if_needs_gpu_work(tmp_path):
    program = Program()
    program.event("cpu_op", "aten::add", 0, 10)
    found = graphprof.analyze(program.save(tmp_path / "t.json"), what_if="tf32")
    (answer,) = found.traces[0].what_if
    assert answer.step_ns is None and "no GPU work" in answer.not_applied["tf32"]
    (saved := tmp_path / "report.json").write_text(json.dumps(found.to_dict()))
    assert graphprof.analyze(saved).traces[0].what_if == (answer,)


def test_the_plan_reaches_each_view_and_a_saved_report(tmp_path, capsys):
    saved = tmp_path / "report.json"
    assert main(["analyze", str(TRACES / "nerf-train.json.gz"), "--what-if", "tf32", "--json"]) == 0
    saved.write_text(capsys.readouterr().out)
    found = report("nerf-train", ("tf32",))
    names = [step.remedy for step in found.traces[0].plan]
    assert [step["remedy"] for step in json.loads(saved.read_text())["traces"][0]["plan"]] == names
    assert graphprof.analyze(saved).traces[0].plan == found.traces[0].plan
    assert list(found.to_pandas("plan").remedy) == names and len(found.to_pandas("what_if")) == 1
    assert main(["analyze", str(saved), "--markdown"]) == 0
    for text in capsys.readouterr().out.replace("\\", ""), str(found):
        assert all(name in text.partition("Plan")[2] for name in names) and "What if" in text


def test_the_page_opens_a_step_of_the_plan_to_its_code(show):
    found = report("nerf-train")
    tab, plan = show(found), found.traces[0].plan
    assert tab.locator(".plan summary > span:first-child b").all_inner_texts() == [step.remedy for step in plan]
    tab.locator(".plan summary").nth(1).click()
    assert tab.locator(".plan pre:visible").all_inner_texts() == [plan[1].code]


@pytest.mark.parametrize("program", sorted(path.name.split(".")[0] for path in TRACES.glob("*.gz")))
def test_the_default_report_fits_a_screen(program):
    assert len(str(report(program)).splitlines()) <= 32
