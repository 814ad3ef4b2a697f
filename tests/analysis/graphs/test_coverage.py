import pytest
from program import Program

import graphprof


def test_coverage_and_what_runs_outside_with_inductors_reason(tmp_path):
    skip = "skipping cudagraphs due to mutated inputs (1 instances)"
    program = Program(graphprof={"graphs": True, "graph_skips": [skip]})
    for _ in range(4):
        program.replay(("gemm", 500), ("gelu", 100))
        program.kernel("sort", 300, op="aten::sort")
        with program.inside("Torch-Compiled Region: 1/0", "cpu_op"):
            program.kernel("add", 100, op="triton_poi_fused_add_0")
    graphs = program.gpu(tmp_path).graphs
    assert (graphs.coverage, graphs.skips, graphs.forecast_step_ns) == (0.6, (skip,), None)
    assert [(op.name, op.share, op.reason) for op in graphs.outside] == [
        ("aten::sort", 0.3, None),
        ("triton_poi_fused_add_0", 0.1, skip),
    ]


def test_shapes_that_change_block_a_capture(tmp_path):
    program = Program()
    for step in range(5):
        with program.inside(f"ProfilerStep#{step}"):
            program.kernel("attention", 300, grid=step + 1)
            program.kernel("gemm", 300)
    assert [blocker.cause for blocker in program.gpu(tmp_path).graphs.blockers] == ["shapes"]


def test_a_forecast_keeps_the_waits_that_a_graph_would_not_end(tmp_path):
    program = Program()
    for step in range(5):
        with program.inside(f"ProfilerStep#{step}"):
            program.kernel("gemm", 1000)
            program.kernel("unpack", 1000, wait=3000)
    assert program.gpu(tmp_path).graphs.forecast_step_ns == 5_000_000


def test_coverage_counts_the_iterations_that_a_loop_hides(samples):
    [gpu] = graphprof.analyze(samples / "quadrants-graph.json.gz").traces[0].devices
    whole = sum(gpu.class_ns.values()) + gpu.gap_ns["graph_hidden"]
    assert gpu.graphs.coverage == pytest.approx(1 - sum(op.gpu_ns for op in gpu.graphs.outside) / whole)
    assert gpu.graphs.coverage == pytest.approx(1 - sum(op.share for op in gpu.graphs.outside))
    assert gpu.graphs.coverage > 0.98
