"""A fix is offered only where it can save something, and its remedy is one that can be applied."""

import pytest
from program import edited, traced

import graphprof


def fixes(path):
    return graphprof.analyze(path).traces[0].fixes


@pytest.mark.parametrize(("loader", "causes"), [("Multi", ["dataloader"]), ("Single", ["dataloader", "sync"])])
def test_nothing_else_saves_time_while_a_loaders_workers_set_the_pace(samples, tmp_path, loader, causes):
    def rename(trace):
        for event in trace["traceEvents"]:
            event["name"] = event["name"].replace("MultiProcessing", f"{loader}Processing")

    found = fixes(edited(samples / "loader-starved.json.gz", tmp_path / "t.json", rename))
    assert [fix.cause for fix in found] == causes


def test_a_sync_after_a_download_that_already_blocked_is_no_fix(samples):
    """Each step of this trace ends with a pageable download that has no recorded call, and then a sync of 9 us."""
    assert [fix.cause for fix in fixes(samples / "quadrants-loop.json.gz")] == ["python"]


def test_a_step_that_is_half_graphed_is_told_what_blocks_one_graph(samples):
    (fix,) = fixes(samples / "named-decode.json.gz")
    assert fix.advice.endswith("First remove what blocks a capture: aten::is_nonzero.")


@pytest.mark.parametrize(
    ("frame", "advice"),
    [
        ("torch/serialization.py(945): save", "torch.save copies through"),
        ("train.py(9): save", "Download into a pinned"),
    ],
)
def test_torch_save_is_not_told_to_pass_options_that_it_lacks(tmp_path, frame, advice):
    def step(program, _):
        program.kernel("gemm", 1000, op="aten::mm")
        with program.inside(frame, "python_function"), program.inside("aten::copy_", "cpu_op"):
            program.call("cudaMemcpyAsync")
            program.work("Memcpy DtoH (Device -> Pageable)", 5000, cat="gpu_memcpy")
            program.events[-1]["args"]["bytes"] = 10**7
            program.sync()

    assert traced(step, tmp_path).fixes[0].advice.startswith(advice)


@pytest.mark.parametrize("frees", [False, True])
def test_a_warm_up_is_not_the_whole_remedy_where_memory_is_given_back(tmp_path, frees):
    def step(program, _):
        program.kernel("gemm", 100, op="aten::mm")
        program.call("cudaMalloc", 5000)
        if frees:
            program.call("cudaFree", 50)
        program.kernel("gemm", 100, op="aten::mm")

    advice = traced(step, tmp_path).fixes[0].advice
    assert ("Warm up" in advice, "empty_cache" in advice) == (True, frees)


@pytest.mark.parametrize("first_us", [1000, 30_000])
def test_a_saving_that_is_mostly_one_slow_step_says_so(tmp_path, first_us):
    def step(program, number):
        program.kernel("gemm", 100, op="aten::mm")
        program.wait(1000 if number else first_us)
        program.kernel("gemm", 100, op="aten::mm")

    message = traced(step, tmp_path).fixes[0].message
    assert "the step falls" in message
    assert ("lies outside the usual steps" in message) == (first_us > 1000)
