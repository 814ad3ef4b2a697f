"""attach() under the real Lightning and Accelerate."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest
from recordings import events, load

from graphprof.common.record import COUNTER_CATEGORY

PROGRAM = Path(__file__).with_name("programs") / "trainers.py"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ("lightning", "accelerate"))), reason="needs Lightning and Accelerate"
    ),
]


@pytest.fixture
def train(cli, tmp_path):
    """Returns what the program printed, and each trainer's one trace."""

    def run(*options):
        done = cli("run", "--attach", *options, "--", sys.executable, PROGRAM, cwd=tmp_path)
        warned = [line for line in done.stderr.splitlines() if "GraphprofWarning" in line]
        assert done.returncode == 0 and all("CUPTI, stays attached" in line for line in warned), done.stderr
        assert len(warned) <= ("--graphs" in options)
        printed = json.loads(done.stdout.splitlines()[-1])
        (lightning,), (accelerate,) = (tmp_path.glob(f"{trainer}/*.json") for trainer in printed)
        return printed, {"lightning": load(lightning), "accelerate": load(accelerate)}

    return run


def test_their_traces_gain_the_record_and_graphs_are_off_only_in_profiled_steps(train, tmp_path):
    printed, traces = train()
    assert printed["lightning"]["off"] == printed["accelerate"]["off"] == [0] * 5 + [1] * 3 + [0] * 2
    assert [trace["graphprof"]["graphs"] for trace in traces.values()] == [False, False]
    assert traces["lightning"]["Framework"] == "pytorch-lightning"
    assert traces["lightning"]["graphprof"]["unprofiled_step_ns"] > 0
    assert len(events(traces["accelerate"], name="Optimizer.step#SGD.step", cat="user_annotation")) == 3
    assert "Self CPU" in (tmp_path / "lightning" / "fit-fit.txt").read_text()  # Lightning's own summary


@pytest.mark.gpu
@pytest.mark.parametrize("graphs", [False, True])
def test_a_compiled_model_trains_the_same_and_its_clock_is_sampled(train, graphs):
    printed, traces = train(*["--graphs"] * graphs)
    # Lightning switches between a forward and its backward pass, and Accelerate between steps.
    assert printed["lightning"]["losses"] == pytest.approx(printed["accelerate"]["losses"], rel=1e-5)
    assert len(set(printed["lightning"]["losses"])) == 10
    for trace in traces.values():
        assert events(trace, cat="kernel") and events(trace, cat=COUNTER_CATEGORY)
        assert bool(events(trace, name="cudaGraphLaunch")) == graphs == bool(trace["graphprof"].get("captured_graphs"))
