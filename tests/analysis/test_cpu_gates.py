"""Windows, diffs and gates on traces with no GPU work."""

import json
import random

import pytest
import torch
from program import Program

import graphprof
from graphprof.cli.main import main

OPS = {"aten::mm": 3000, "aten::add": 400, "aten::relu": 300, "aten::sum": 300}


def saved(path, seed=0, steps=12, machine=1.0, slower=None, launches=False):
    program, rng = Program(), random.Random(seed)
    for number in range(steps):
        with program.inside(f"ProfilerStep#{number}"):
            with program.inside("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                program.wait(1000 * machine)
            for op, length in OPS.items():
                with program.inside("model"), program.inside(op, "cpu_op"):
                    program.wait(length * machine * rng.gauss(1, 0.01) * (slower or {}).get(op, 1))
            if launches:
                program.call("cudaLaunchKernel")
    return str(program.save(path))


@pytest.mark.parametrize("seed", range(10))
def test_a_slower_op_fails_the_gate_and_a_slower_machine_does_not(tmp_path, seed):
    before = saved(tmp_path / "a.json", seed)
    afters = {"same": {}, "op": {"slower": {"aten::mm": 1.2}}, "machine": {"machine": 1.15}}
    paths = {name: saved(tmp_path / f"{name}.json", seed + 99, **options) for name, options in afters.items()}
    assert [main(["diff", before, path, "--fail-on", "slower=3"]) for path in paths.values()] == [0, 1, 3]
    diff = graphprof.diff(before, paths["op"])
    assert diff.code_change == pytest.approx(0.12, abs=0.01) and "What moved most: aten::mm" in diff.headline


def test_a_saved_report_is_a_baseline_in_every_view(tmp_path, capsys):
    (baseline := tmp_path / "baseline.json").write_text(json.dumps(graphprof.analyze(saved(tmp_path / "a")).to_dict()))
    after = saved(tmp_path / "b.json", slower={"aten::mm": 0.5})
    for flags in [], ["--markdown"], ["--json"], ["--html", str(tmp_path / "page.html")]:
        assert main(["diff", str(baseline), after, *flags]) == 0
        assert "Faster by" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("gate", "status"), [("step=6ms", 0), ("step=4ms", 1), ("dataloader=25", 0), ("dataloader=15", 1), ("throttle", 3)]
)
def test_gates(tmp_path, gate, status):
    assert main(["analyze", saved(tmp_path / "a.json"), "--fail-on", gate]) == status


def test_a_trace_that_lost_its_kernels_is_not_taken_for_a_cpu_program(tmp_path):
    path = saved(tmp_path / "a.json", launches=True)
    assert [main(["analyze", path, "--fail-on", "step=1s"]), main(["diff", path, path])] == [2, 2]


def test_windows(tmp_path):
    path = saved(tmp_path / "a.json")
    cpu = graphprof.analyze(path, steps="2:5").traces[0].cpu
    assert [step.name[-1] for step in cpu.steps] == list("234") and cpu.ops[0].calls == 3
    inside = graphprof.analyze(path, within="model").traces[0].cpu
    assert inside.dataloader_ns == 0 and inside.step_ns == pytest.approx(4e6, rel=0.02)
    with pytest.raises(graphprof.InputError, match="12 steps, numbered from 0 to 11"):
        graphprof.analyze(path, steps="20:")


def test_real_sessions_show_the_op_that_was_added(tmp_path):
    def record(name, step):
        with graphprof.session(tmp_path / name, steps=6) as session:
            for _ in range(10):
                step()
                session.step()
        return session

    x = torch.rand(200_000)
    diff = graphprof.diff(record("before", x.sum), record("after", lambda: (x.sum(), x.sort())), steps="1:")
    assert (diff.ops[0].name, diff.ops[0].before_ns, diff.after.steps) == ("aten::sort", 0, 5)
