"""What a report says of programs and files that once drew a false or empty statement."""

import pytest
from program import Program, traced

import graphprof
from graphprof.cli.main import main


def served(folder, steps):
    """Each step is (its mark, its length in us)."""
    program = Program()
    for mark, length in steps:
        with program.inside(mark), program.inside("attention"):
            program.kernel("gemm", length - 16, op="aten::mm")
            program.sync()
    return program.report(folder)


@pytest.mark.parametrize(
    ("prefill", "decode"),
    [
        ("step[EXTEND bs=2 toks=4000]", "step[DECODE bs=32]"),
        ("execute_context_2(4000)_generation_0(0)", "execute_context_0(0)_generation_32(32)"),
        (
            "execute_4000_context_2(sq4000sk4000sqsq9sqsk9)_generation_0(sq0sk0sqsq0sqsk0)",
            "execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq32sk9sqsq32sqsk9)",
        ),
    ],
    ids=["SGLang", "vLLM", "vLLM in detail"],
)
def test_a_servers_marks_give_tokens_a_second_and_are_no_modules(tmp_path, capsys, prefill, decode):
    [gpu] = served(tmp_path, [(prefill, 100_000), *[(decode, 8000)] * 4] * 3).devices
    assert dict(gpu.tokens_per_s) == pytest.approx({"prefill": 40_000, "decode": 4000}, rel=0.001)
    assert [module.name for module in gpu.modules] == ["attention"]
    assert not {prefill, decode} & {op for gap in gpu.largest_gaps for op in gap.ops}
    main(["analyze", str(tmp_path / "trace.json"), "--html", str(tmp_path / "page.html")])
    for text in (capsys.readouterr().out, (tmp_path / "page.html").read_text()):
        assert "Tokens a second: prefill 40,0" in text


def test_a_mark_that_counts_no_tokens_gives_no_rate(tmp_path):
    assert not served(tmp_path, [("step[TARGET_VERIFY bs=8]", 8000)] * 4).devices[0].tokens_per_s


def test_a_gap_is_not_blamed_on_a_wrapper(tmp_path):
    program = Program()
    for _ in range(6):
        program.kernel("gemm", 100, op="aten::mm")
        with (
            program.inside("train.py(9): step", "python_function"),
            program.inside("torch/_compile.py(42): inner", "python_function"),
            program.inside("torch/_dynamo/eval_frame.py(1240): _fn", "python_function"),
            program.inside("torch/optim/optimizer.py(1027): zero_grad", "python_function"),
        ):
            program.wait(5000)
    report = program.report(tmp_path)
    assert report.devices[0].largest_gaps[0].ops == ("torch/optim/optimizer.py(1027): zero_grad", "train.py(9): step")
    assert "_compile" not in report.fixes[0].message


def test_a_trace_cut_off_before_its_gpu_events_does_not_say_that_there_were_none(tmp_path):
    program = Program()
    for _ in range(20):
        program.kernel("gemm", 100, op="aten::mm")
    program.events.sort(key=lambda event: event["cat"])
    text = program.save(tmp_path / "trace.json").read_text()
    (tmp_path / "trace.json").write_text(text[: text.index('"kernel"')])
    [report] = graphprof.analyze(tmp_path / "trace.json").traces
    assert report.headline.startswith("The trace does not show what the GPU did: the file is cut off")
    assert "CUPTI" not in " ".join(warning.message for warning in report.warnings)


def test_launches_with_no_kernels_on_rocm_are_not_laid_to_nvidias_tools(tmp_path):
    program = Program()
    program.call("hipLaunchKernel")
    assert "when another profiler is running" in program.report(tmp_path).warnings[0].message


def test_the_usual_latency_between_kernels_is_no_finding(tmp_path):
    program = Program()
    for _ in range(200):
        program.kernel("gemm", 20, wait=2)
    report = program.report(tmp_path)
    assert report.devices[0].share(report.devices[0].gap_ns["queued"]) > 0.05
    assert "queued" not in {finding.kind for finding in report.findings}


@pytest.mark.parametrize(
    ("lead_us", "queued_us", "steps", "is_noted"),
    [(30_000, 0, 1, True), (100, 0, 1, False), (100, 30_000, 1, False), (30_000, 0, 3, False)],
)
def test_a_lone_step_that_begins_long_before_its_first_launch_says_so(tmp_path, lead_us, queued_us, steps, is_noted):
    def step(program, number):
        program.wait(lead_us)
        for index in range(20):
            program.kernel("gemm", 500, op="aten::mm", wait=0 if index else queued_us)
        program.sync()

    notes = " ".join(traced(step, tmp_path, steps).notes)
    assert ("ProfilerStep#0 spent 30 ms on the host before it gave GPU 0 any work" in notes) == is_noted
    assert ("ProfilerStep#0" in notes) == is_noted


def test_with_no_steps_a_share_is_of_the_stretch_that_the_saving_is_from(tmp_path):
    program = Program()
    for number in range(100):
        program.wait(40)
        program.kernel(f"kernel_{number}", 10, op="aten::mm")
    report = program.report(tmp_path)
    [fix], [model] = report.fixes, report.models
    assert model.basis == "estimated"
    assert f"({fix.saving_ns / model.step_ns:.0%}) less" in fix.message


@pytest.mark.parametrize("steps", [0, 6])
def test_a_time_that_is_given_as_traced_is_the_traces_own(tmp_path, steps):
    def step(program, number):
        for index in range(10):
            program.wait(50)
            program.kernel(f"kernel_{index}", 2000, op="aten::mm")
            program.sync()

    program = Program()
    step(program, 0)
    report = traced(step, tmp_path, steps) if steps else program.report(tmp_path)
    [model], [gpu] = report.models, report.devices
    assert (model.basis, model.step_ns) == ("traced", gpu.step_ns or gpu.span_ns)


def test_torchs_range_around_a_collective_is_its_op_and_no_module(tmp_path):
    def step(program, number):
        program.kernel("gemm", 1000, op="aten::mm")
        with program.inside("sync"), program.inside("record_param_comms", "cpu_op"), program.inside("nccl:all_reduce"):
            program.kernel("ncclDevKernel_Generic", 3000)

    report = traced(step, tmp_path)
    assert report.devices[0].ops[0].name == "nccl:all_reduce"
    assert report.devices[0].modules[0].name == "sync"
    assert report.fixes[0].where == "nccl:all_reduce in sync"


def test_a_large_amount_has_no_exponent(tmp_path):
    def step(program, number):
        program.call("cudaMemcpyAsync")
        program.work("Memcpy HtoD (Pinned -> Device)", 100_000, cat="gpu_memcpy")
        program.events[-1]["args"]["bytes"] = 2 * 10**9
        program.kernel("gemm", 1000)

    assert "(12,000 MB at 20 GB/s)" in traced(step, tmp_path).fixes[0].message
