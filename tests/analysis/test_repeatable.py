"""A report depends on the trace alone."""

import pytest
from recordings import run_script

import graphprof


@pytest.mark.slow
def test_python_s_hash_seed_does_not_change_a_report(samples, tmp_path):
    source = f"""
        import json, graphprof
        print(json.dumps(graphprof.analyze({str(samples / "named-train.json.gz")!r}, steps="1:3").to_dict()))
    """
    assert len({run_script(source, tmp_path, PYTHONHASHSEED=str(seed)).stdout for seed in range(4)}) == 1


@pytest.mark.parametrize("name", ["named-train", "gemm-throttle-recover", "quadrants-eager", "slow-step"])
def test_the_size_of_the_pieces_that_bound_memory_does_not_change_a_report(samples, monkeypatch, name):
    path = samples / f"{name}.json.gz"
    whole = graphprof.analyze(path).to_dict()

    monkeypatch.setattr("graphprof.trace.pieces.PIECE_ROWS", 37)

    assert graphprof.analyze(path).to_dict() == whole
