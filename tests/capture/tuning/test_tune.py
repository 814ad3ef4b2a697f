"""What tune keeps, what it refuses, and what it hands back."""

import ast
import json
import logging
import os
import pickle
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import graphprof

torch = pytest.importorskip("torch")
from tuned_jobs import Job, set_clock  # noqa: E402

from graphprof.api import tune as api  # noqa: E402
from graphprof.capture.tuning import changes, workshop  # noqa: E402
from graphprof.capture.tuning.peers import Peers  # noqa: E402

QUICK = ("bf16", "channels_last", "fused_optimizer")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    set_clock(monkeypatch)


def statuses(result):
    return {trial.remedies: trial.status for trial in result.trials}


@pytest.mark.slow
def test_the_best_set_is_kept_with_its_code_and_shown_everywhere(capsys):
    result = graphprof.tune(Job().step, remedies=[*QUICK, "tf32", "pad"])
    assert result.remedies == QUICK and result.step_before_ns == 8 * result.step_after_ns
    assert statuses(result)[QUICK] == "kept" and statuses(result)["bf16",] == "no_gain"
    assert 1e-4 < result.output_error < 0.02  # dropout would make it 0.3
    assert ast.parse(result.code) and all(each in result.code for each in ('autocast("cpu"', "AdamW(", "channels_last"))
    assert [note.split(" was not tried")[0] for note in result.notes] == ["pad", "tf32"]
    assert str(result).startswith("1.05 ms -> 131 us (8.00x) with bf16, channels_last, fused_optimizer. Outputs agree")
    assert result.code in str(result) and str(pickle.loads(pickle.dumps(result))) == str(result)
    assert json.loads(json.dumps(result.to_dict()))["trials"][0]["remedies"] == ["bf16"]
    assert "graphprof.tune: bf16, channels_last, fused_optimizer: 131 us" in capsys.readouterr().err
    page = replace(result, notes=("<img src=x>",))._repr_mimebundle_()["text/html"]
    assert "fused=True" in page and "<img src=x" not in page


@pytest.mark.slow
def test_exact_tries_only_what_leaves_the_numbers():
    result = graphprof.tune(Job().step, exact=True)
    assert statuses(result) == {("fused_optimizer",): "kept"} and result.output_error == 0


def scaled_output(torch, survey, log, step):
    log.defer(survey.tops[0].register_forward_hook(lambda module, inputs, output: output * 1.02).remove)
    return step


def scaled_gradient(torch, survey, log, step):
    for weight in survey.weights:
        log.defer(weight.register_hook(lambda gradient: gradient * 2).remove)
    return step


def skipped_update(torch, survey, log, step):
    changes.set_option(log, survey.optimizers[0].param_groups[0], "lr", 0.0)
    return step


def frozen_statistics(torch, survey, log, step):
    log.set(survey.tops[0][1], "momentum", 0.0)
    return step


def not_a_number(torch, survey, log, step):
    survey.weights[-1].data[0] = float("nan")
    return step


@pytest.mark.parametrize("name", ["channels_last", "fused_optimizer"])
@pytest.mark.parametrize("fault", [scaled_output, scaled_gradient, skipped_update, frozen_statistics, not_a_number])
@pytest.mark.slow
def test_a_remedy_that_computes_the_wrong_thing_is_refused(monkeypatch, fault, name):
    monkeypatch.setitem(changes.CHANGES, name, changes.CHANGES[name]._replace(apply=fault))
    result = graphprof.tune(Job().step, remedies=[name])
    assert statuses(result) == {(name,): "wrong"} and " differs " in result.trials[0].reason
    assert (result.remedies, result.code, result.step_after_ns) == ((), "", result.step_before_ns)


def test_a_step_with_no_module_is_judged_by_what_it_writes():
    left, right, out = torch.tensor([[1000.0, 1001.0]]), torch.tensor([[1.0], [-1.0]]), torch.zeros(1, 1)
    result = graphprof.tune(lambda: out.copy_(left @ right) is None, remedies=["bf16"])
    assert statuses(result) == {("bf16",): "wrong"} and result.trials[0].reason.startswith("out ")


def test_a_dropout_rate_that_goes_straight_to_a_kernel_is_off_in_the_check():
    class Attention(torch.nn.Linear):
        def forward(self, x):
            return torch.dropout(super().forward(x), self.dropout.p, True)

    def reseeded(torch, survey, log, step):  # as another kernel would draw other masks
        torch.manual_seed(1)
        return step

    layer, x = Attention(8, 8), torch.ones(8, 8)
    layer.dropout = torch.nn.Dropout(0.5)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(changes.CHANGES, "bf16", changes.CHANGES["bf16"]._replace(apply=reseeded))
        assert graphprof.tune(lambda: layer(x), remedies="bf16").remedies == ("bf16",)
    assert layer.dropout.p == 0.5


@pytest.mark.slow
def test_a_remedy_that_raises_fails_and_the_rest_go_on():
    job = Job()
    job.model[3].forward = lambda images: images.view(len(images), -1)
    result = graphprof.tune(job.step, remedies=QUICK)
    [failed] = [trial for trial in result.trials if trial.status == "failed"]
    assert failed.remedies == ("channels_last",) and failed.reason.startswith("RuntimeError at test_tune.py:")
    assert result.remedies == ("bf16", "fused_optimizer") and "channels_last: failed: RuntimeError" in str(result)


@pytest.mark.parametrize(
    ("step", "why"),
    [
        (lambda: torch.tensor(list(os.urandom(64))).float(), "an input was not put back"),
        (lambda: torch.ones(2) is None or None, "returns no number"),
        (lambda: torch.zeros(2) / 0, "is NaN"),
    ],
)
def test_nothing_is_kept_that_cannot_be_checked(step, why):
    result = graphprof.tune(step)
    assert result.trials == result.remedies == () and why in result.notes[0]


@pytest.mark.slow
def test_a_win_that_does_not_repeat_is_not_kept(monkeypatch):
    times = iter([100, 50, 100, 120])
    set_clock(monkeypatch, lambda names: next(times))
    result = graphprof.tune(Job().step, remedies="bf16")
    assert statuses(result) == {("bf16",): "no_gain"} and result.step_after_ns == result.step_before_ns == 100


@pytest.mark.slow
def test_the_runner_up_is_kept_if_the_winner_was_lucky(monkeypatch):
    times = {(): [100, 100], ("bf16",): [50, 99], ("fused_optimizer",): [70, 71], ("bf16", "fused_optimizer"): [90]}
    set_clock(monkeypatch, lambda names: times[tuple(sorted(names))].pop(0))
    result = graphprof.tune(Job().step, remedies="bf16,fused_optimizer")
    assert (result.remedies, result.step_after_ns) == (("fused_optimizer",), 71)


def test_a_function_whose_call_does_no_work_is_refused():
    async def later():
        pass

    for step in later, lambda: (yield):
        with pytest.raises(TypeError, match="must do its work when it is called"):
            graphprof.tune(step)


def test_the_best_so_far_is_returned_when_the_budget_ends(monkeypatch):
    now, attempt = [0.0], workshop.Workshop.attempt
    monkeypatch.setattr(api, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now[0])}))
    monkeypatch.setattr(workshop.Workshop, "attempt", lambda *args: now.insert(0, now[0] + 4) or attempt(*args))
    result = graphprof.tune(Job().step, budget_s=10)
    assert len(result.trials) == 2 and result.remedies == ("bf16",) and "no time" in result.notes[0]


@pytest.mark.slow
def test_with_no_time_for_a_trial_the_step_is_only_timed():
    result = graphprof.tune(Job().step, budget_s=1e-6)
    assert result.trials == () and result.notes == ("No remedy was tried: the budget is too short for this step.",)


def test_mistakes_are_told_before_the_step_runs(tmp_path):
    for options, error in [({"remedies": ["bf17"]}, graphprof.GraphprofError), ({"budget_s": 0}, ValueError)]:
        with pytest.raises(error):
            graphprof.tune(pytest.fail, **options)
    with pytest.raises(TypeError, match="function"):
        graphprof.tune(None)
    with pytest.raises(graphprof.GraphprofError, match="lazy"):
        graphprof.tune(torch.nn.LazyLinear(2))
    with torch.profiler.profile(), pytest.raises(graphprof.GraphprofError, match="outside"):
        graphprof.tune(pytest.fail)


def test_the_effects_that_a_graph_would_skip_are_seen(tmp_path):
    layer, x, counter, history = torch.nn.Linear(2, 2), torch.ones(2), torch.zeros(1), []
    logger = logging.Logger("job")
    logger.addHandler(logging.StreamHandler())

    def effects(action):
        def step():
            action()
            return layer(x)

        with workshop.borrowed(torch, step, Peers(torch)) as shop:
            shop.study()
            return " ".join(shop.side_effects + shop.outside_calls)

    assert effects(lambda: None) == ""
    assert effects(lambda: history.append(1)) == "changes history"
    assert effects(lambda: counter.add_(1)) == "changes counter"
    assert effects(lambda: torch.rand(1)) == "changes a random generator on the host"
    assert effects(lambda: print("loss")).startswith("calls print at test_tune.py:")
    assert all("calls" in effects(each) for each in (time.time, lambda: logger.error("loss"), (tmp_path / "a").touch))


RANK = """
import sys, torch, graphprof, torch.distributed as dist
from graphprof.capture.tuning import peers
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
torch.manual_seed(rank)
plain, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.Adam(model.parameters())

def step():
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()

if rank == 0:
    peers.LONGEST_WAIT_S = 0.1
    for alone in step, lambda: dist.all_reduce(plain(x).detach()):
        try:
            graphprof.tune(alone, exact=True)
        except graphprof.GraphprofError as error:
            print("refused:", error)
    print("alone:", len(graphprof.tune(lambda: plain(x), remedies="bf16").trials))
    peers.LONGEST_WAIT_S = 60
dist.barrier()
before = model.module.weight.clone()
result = graphprof.tune(step, remedies="bf16,fused_optimizer")
step()
print(torch.allclose(before, model.module.weight, atol=1.1e-3), [(each.status, each.step_ns) for each in result.trials])
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_collectives_are_refused_unless_every_rank_tunes(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(graphprof.__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, "-c", RANK, str(rank), tmp_path / "store"] for rank in range(2)]
    ranks = [subprocess.Popen(each, stdout=subprocess.PIPE, text=True, env=environment) for each in commands]
    try:
        first, second = (each.communicate(timeout=200)[0].splitlines() for each in ranks)
    finally:
        for each in ranks:
            each.kill()
    assert "DistributedDataParallel" in first[0] and "allreduce" in first[1] and first[2] == "alone: 1"
    assert first[3] == second[0] and second[0].startswith("True [(")
    assert "wrong" not in second[0] and "failed" not in second[0]
