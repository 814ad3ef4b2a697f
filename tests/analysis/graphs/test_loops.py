import pytest
from hypothesis import given
from hypothesis import strategies as st
from program import Program, main_cause

import graphprof

ITERATIONS = 50


def whole_loop(program, stream=15, wait=0, recorded=True, condition="graph_do_while_cond"):
    """A launch whose iterations are all recorded, with no id, in order with the work on stream 7."""
    program.call("cudaGraphLaunch", recorded=recorded)
    launch, program.id = program.id, 0
    program.free[0, stream] = max(program.free.get((0, lane), 0) for lane in (7, stream))
    for iteration in range(ITERATIONS):
        program.work("relax", 20, stream=stream, wait=0 if iteration else wait)
        program.work(condition, 1, stream=stream, wait=3)
    program.id, program.free[0, 7] = launch, program.free[0, stream]


def test_a_real_loop_that_kept_every_iteration(samples):
    trace = graphprof.analyze(samples / "while-loop.json.gz").traces[0]
    gpu = trace.devices[0]

    assert trace.warnings == ()
    assert (gpu.graphs.launches, gpu.graphs.hidden_iterations, gpu.gap_ns["unknown"]) == (6, 0, 0)
    assert gpu.graphs.unattributed_share > 0.99
    assert main_cause(gpu) == "queued"


@pytest.mark.parametrize("between", ["nothing", "a kernel", "a sync"])
def test_every_launch_is_counted_however_far_the_host_runs_ahead(tmp_path, between):
    program = Program()
    for _ in range(4):
        whole_loop(program)
        if between == "a kernel":
            program.kernel("next", 10)
        if between == "a sync":
            program.sync()
            program.wait(1000)
    report = program.report(tmp_path)
    gpu = report.devices[0]

    assert report.warnings == ()
    assert (gpu.graphs.launches, gpu.graphs.unattributed_ns) == (4, 4 * ITERATIONS * 21_000)
    assert gpu.gap_ns["unknown"] == 0
    assert gpu.gap_ns["host"] == pytest.approx(3 * 1010e3 if between == "a sync" else 0, rel=0.01)


def test_a_real_loop_with_neither_ids_nor_launch_calls(samples):
    trace = graphprof.analyze(samples.parent / "tests/traces/loop-whole.json.gz").traces[0]
    gpu = trace.devices[0]

    assert (trace.warnings, gpu.graphs.launches, gpu.graphs.hidden_iterations) == ((), 5, 0)
    assert main_cause(gpu) == "queued"
    assert gpu.share(gpu.gap_ns["unknown"]) < 0.02
    assert "tracing slows such loops" in trace.notes[-1]


@pytest.mark.parametrize("condition", ["graph_do_while_cond", "tick"])
@pytest.mark.parametrize("between", ["a kernel", "a sync", "a graph", "a pause"])
def test_launches_with_no_call_are_told_apart_by_what_lies_between(tmp_path, between, condition):
    program = Program()
    program.kernel("setup", 10)
    steps = {
        "a kernel": lambda: program.kernel("next", 10),
        "a sync": program.sync,
        "a graph": lambda: (program.sync(), program.replay(("gemm", 30), ("relu", 10)), program.kernel("next", 10)),
        "a pause": lambda: program.wait(3000),
    }
    for _ in range(4):
        whole_loop(program, recorded=False, condition=condition)
        steps[between]()
    report = program.report(tmp_path)
    gpu = report.devices[0]

    assert (report.warnings, gpu.graphs.launches) == ((), 8 if between == "a graph" else 4)
    assert gpu.gap_ns["queued"] >= 4 * ITERATIONS * 3000


@pytest.mark.parametrize("outer", ["before", "after", "both"])
def test_a_graphs_kernels_outside_its_loop_are_of_the_same_launch(tmp_path, outer):
    program = Program()
    for _ in range(3):
        program.kernel("setup", 10)
        if outer != "after":
            program.replay(("first", 10), recorded=False)
            program.id -= 1
        whole_loop(program, recorded=False)
        if outer != "before":
            program.work("last", 10)
        program.sync()

    assert program.gpu(tmp_path).graphs.launches == 3


def test_a_wait_before_a_whole_loop_hides_no_iterations(tmp_path):
    program = Program()
    for _ in range(4):
        program.kernel("setup", 10)
        whole_loop(program, wait=5000)
        program.sync()

    assert program.gpu(tmp_path).gap_ns["graph_hidden"] == 0


@pytest.mark.parametrize("doubt", ["a plain launch's stream", "a lost launch", "older than loops"])
def test_other_work_with_no_id_is_not_given_to_a_graph(tmp_path, doubt):
    program = Program(cuda_driver_version=12020 if doubt == "older than loops" else 13000)
    program.kernel("setup", 10)
    program.kernel("setup", 10, recorded=doubt != "a lost launch")
    whole_loop(program, stream=7 if doubt == "a plain launch's stream" else 15)

    assert program.gpu(tmp_path).graphs.unattributed_ns == 0


@given(st.lists(st.tuples(st.sampled_from(["loop", "graph", "kernel", "sync"]), st.integers(0, 3000)), max_size=8))
@pytest.mark.slow
def test_any_mix_of_loops_and_other_work_loses_no_launch(tmp_path_factory, actions):
    program = Program()
    program.kernel("setup", 10)
    steps = {
        "loop": lambda: whole_loop(program),
        "graph": lambda: program.replay(("gemm", 30), ("relu", 10)),
        "kernel": lambda: program.kernel("add", 10),
        "sync": program.sync,
    }
    for action, pause in actions:
        steps[action]()
        program.wait(pause)
    report = program.report(tmp_path_factory.mktemp("mix"))
    gpu = report.devices[0]

    assert report.warnings == ()
    assert gpu.graphs.launches == sum(action in ("loop", "graph") for action, _ in actions)
    assert (gpu.gap_ns["unknown"], gpu.gap_ns["graph_hidden"]) == (0, 0)
    assert gpu.busy_ns + sum(gpu.gap_ns.values()) == gpu.end_ns - gpu.start_ns
