"""After tune, a job goes on bit for bit as if it had never run."""

import collections
import contextlib
import functools
import itertools
import os
import queue
import signal
import subprocess
import sys
import threading
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphprof

torch = pytest.importorskip("torch")
from tuned_jobs import Job, frozen, patchable, set_clock  # noqa: E402

from graphprof.capture.session.compile_history import compile_history  # noqa: E402
from graphprof.capture.tuning import snapshot  # noqa: E402

QUICK = ["bf16", "channels_last", "fused_optimizer"]
OPTIMIZERS = torch.optim.AdamW, functools.partial(torch.optim.SGD, momentum=0.9), torch.optim.RMSprop


def trained(job, steps):
    for _ in range(steps):
        job.step()
    return job.state()


def raising_at(call, error):
    """Its count is one that tune cannot reach, and so does not put back."""
    tick = itertools.count(1).__next__

    def before_each():
        if tick() == call:
            raise error

    return before_each


@settings(max_examples=8)
@given(
    seed=st.integers(0, 99),
    earlier=st.integers(0, 2),
    optimizer=st.sampled_from(OPTIMIZERS),
    call=st.integers(5, 70),
    error=st.sampled_from([None, KeyboardInterrupt, torch.OutOfMemoryError]),
)
@pytest.mark.slow
def test_training_goes_on_bit_for_bit_however_tune_ends(seed, earlier, optimizer, call, error):
    twin = Job(seed, optimizer)
    expected = trained(twin, earlier), trained(twin, 3)
    job = Job(seed, optimizer)
    trained(job, earlier)
    job.before_each, patches = raising_at(error and call, error), patchable()
    with pytest.MonkeyPatch.context() as monkeypatch, contextlib.suppress(error or ()):
        set_clock(monkeypatch)
        graphprof.tune(job.step, remedies=QUICK)
    job.before_each = lambda: None
    assert patchable() == patches
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in job.model.modules())
    assert (job.state(), trained(job, 3)) == expected


@pytest.mark.slow
def test_ctrl_c_is_raised_and_running_out_of_memory_fails_one_trial(monkeypatch):
    set_clock(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        graphprof.tune(Job(before_each=raising_at(25, KeyboardInterrupt)).step, remedies=QUICK)
    result = graphprof.tune(Job(before_each=raising_at(25, torch.OutOfMemoryError("full"))).step, remedies=QUICK)
    assert [trial.status for trial in result.trials].count("failed") == 1 and len(result.remedies) == 2


@pytest.mark.slow
def test_a_handler_of_sigterm_sees_the_jobs_own_weights(monkeypatch):
    set_clock(monkeypatch)
    job, seen, tick = Job(), [], itertools.count().__next__
    job.before_each = lambda: tick() == 25 and os.kill(os.getpid(), signal.SIGTERM)
    before, previous = job.state(), signal.signal(signal.SIGTERM, lambda *_: seen.append(job.state()))
    try:
        result = graphprof.tune(job.step, remedies=QUICK)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert seen == [before] and len(result.trials) == 1


@pytest.mark.slow
def test_tensors_keep_their_memory_and_ties():
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 3, padding=1), torch.nn.Conv2d(2, 2, 3, padding=1))
    model[1].weight = weight = model[0].weight
    optimizer, images = torch.optim.Adam(model.parameters()), torch.randn(1, 2, 4, 4).expand(3, -1, -1, -1)

    def step():
        optimizer.zero_grad(set_to_none=False)
        model(images).square().mean().backward()
        optimizer.step()

    step()
    tensors = [weight, weight.grad, *optimizer.state[weight].values()]
    before = frozen(tensors), [each.data_ptr() for each in tensors]
    graphprof.tune(step, remedies=QUICK)
    assert all(map(lambda now, old: now is old, [model[1].weight, weight.grad], tensors))
    assert (frozen(tensors), [each.data_ptr() for each in tensors]) == before


@pytest.mark.slow
def test_a_job_that_only_the_hooks_can_find_is_put_back():
    job, box = Job(), queue.SimpleQueue()
    box.put((job.model, job.optimizer, job.scheduler))
    before, images = job.state(), torch.ones(2, 3, 6, 6).cumsum(2)

    def step():
        model, optimizer, scheduler = parts = box.get()
        box.put(parts)
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()
        scheduler.step()

    result = graphprof.tune(step, remedies=["fused_optimizer"])
    assert job.state() == before and result.trials[0].status in ("kept", "no_gain")


steps_so_far = 0


def test_pythons_own_state_is_put_back():
    class Cursor:
        __slots__ = ("place",)
        made = 0

    cursor, options, seen, total, layer = Cursor(), types.SimpleNamespace(), set(), 0.0, torch.nn.Linear(2, 2)
    cursor.place = 0

    def step():
        global steps_so_far
        nonlocal total
        steps_so_far, cursor.place, Cursor.made = steps_so_far + 1, cursor.place + 1, Cursor.made + 1
        total += layer(torch.ones(2) * steps_so_far).sum().item()
        options.last = total
        seen.add(cursor.place)

    assert graphprof.tune(torch.no_grad()(step), remedies=["bf16"]).trials[0].output_error > 0
    assert (steps_so_far, cursor.place, Cursor.made, total, vars(options), seen) == (0, 0, 0, 0.0, {}, set())


def test_an_iterator_loses_only_four_batches_and_the_result_says_so():
    layer, batches = torch.nn.Linear(2, 2), (torch.full((2,), float(each)) for each in range(6))
    original = batches
    result = graphprof.tune(lambda: layer(next(batches)), remedies=["bf16"])
    assert result.trials[0].status in ("kept", "no_gain") and "batches gave 4 items" in result.notes[0]
    assert batches is original and next(batches)[0] == 4


def in_a_partial(work, batches):
    return functools.partial(lambda these: work(next(these)), batches)


def in_a_default(work, batches):
    return lambda these=batches: work(next(these))


def in_a_tuple(work, batches):
    pair = batches, None
    return lambda: work(next(pair[0]))


def in_a_trainer_with_a_lock(work, batches):
    class Trainer:
        def __init__(self):
            self.stop, self.sources = threading.Event(), [batches]

        def step(self):
            return work(next(self.sources[0]))

    return Trainer().step


@pytest.mark.parametrize("held", [in_a_partial, in_a_default, in_a_tuple, in_a_trainer_with_a_lock])
@pytest.mark.parametrize("batch", [dict, collections.UserDict])
def test_an_iterator_is_spared_wherever_it_is_held_and_the_step_may_take_its_batch_apart(held, batch):
    layer, batches = torch.nn.Linear(2, 2), iter([batch(x=torch.full((2,), float(each))) for each in range(12)])
    step = held(lambda batch: layer(batch.pop("x")), batches)
    assert graphprof.tune(step, remedies=["bf16"]).trials[0].status in ("kept", "no_gain")
    for number in range(4, 10):  # more than a stand-in that was left in place would have kept
        assert torch.equal(step(), layer(torch.full((2,), float(number))))
    assert next(batches)["x"][0] == 10


def test_an_iterator_that_the_step_makes_is_not_used_up():
    layer, loader, batches = torch.nn.Linear(2, 2), torch.utils.data.DataLoader(torch.randn(12, 2), shuffle=True), None

    def step():
        nonlocal batches
        batches = batches or iter(loader)
        return layer(next(batches))

    assert graphprof.tune(step, remedies=["bf16"]).trials[0].status in ("kept", "no_gain") and batches is None


def test_too_few_batches_are_refused():
    batches = iter([torch.ones(2)] * 3)
    with pytest.raises(graphprof.GraphprofError, match="needs batches for 4 steps"):
        graphprof.tune(lambda: next(batches) + 1)


@pytest.mark.slow
@pytest.mark.parametrize("take", [next, sum])
def test_a_loader_with_persistent_workers_gives_the_epoch_that_it_would_have(take):
    def loader():
        order = torch.Generator().manual_seed(1)
        return torch.utils.data.DataLoader(range(9), 3, True, num_workers=1, persistent_workers=True, generator=order)

    layer, tuned = torch.nn.Linear(3, 2), loader()
    result = graphprof.tune(lambda: layer(take(iter(tuned)).float()), remedies=["bf16"])
    assert result.trials[0].status in ("kept", "no_gain") and torch.equal(torch.cat([*tuned]), torch.cat([*loader()]))


SEEDED = """
import pickle, random, numpy, torch, graphprof
layer = torch.nn.Linear(2, 2)
step = lambda: layer(torch.ones(2))
states = lambda: (random.getstate(), pickle.dumps(numpy.random.get_state()), torch.get_rng_state().tolist())
before = states()
with graphprof.session("traces") as session: step()
with graphprof.watch("watched") as watch: watch.step()
for result in graphprof.tune(step, remedies="bf16"), session.report, watch.report:
    str(result), result._repr_mimebundle_(), result.to_dict()
assert states() == before
"""


@pytest.mark.slow
def test_no_result_draws_a_random_number_even_when_it_is_the_first_to_be_shown(tmp_path):
    subprocess.run([sys.executable, "-c", SEEDED], cwd=tmp_path, check=True)


def test_a_package_s_modules_and_a_container_s_attributes_are_put_back():
    class Meter(collections.deque):
        count = 0

    package, meter = types.ModuleType("package"), Meter()
    package.state = types.ModuleType("package.state")
    package.state.steps, package.state.average, package.state.parent = 0, torch.zeros(1), package
    names = {"__name__": __name__, "package": package, "meter": meter}
    exec("def step(): package.state.parent.state.steps += 1; meter.count += 1; package.state.average.add_(1)", names)
    graphprof.tune(names["step"], remedies=[])
    assert (package.state.steps, package.state.average.item(), meter.count) == (0, 0, 0)


def test_a_watch_does_not_take_the_trials_for_the_job_s_steps(tmp_path):
    layer = torch.nn.Linear(2, 2)
    with graphprof.watch(tmp_path, max_traces=0) as watch:
        for number in range(60):
            if number == 30:
                graphprof.tune(lambda: (watch.step(), layer(torch.ones(2)))[1], remedies=["bf16"])
            watch.step()
    assert watch.report.watch.steps == 60 and 30 not in [each.step for each in watch.report.watch.slow_steps]


def test_what_cannot_be_put_back_is_named(monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_LOOSE_BYTES", 100)
    table = torch.zeros(100)
    with pytest.warns(graphprof.GraphprofWarning, match="could not put back table"):
        graphprof.tune(lambda: table.add_(1), remedies=[])


def test_a_state_that_would_not_fit_is_refused_before_any_step(monkeypatch):
    monkeypatch.setattr(snapshot, "room_bytes", lambda: 100)
    job = Job(before_each=pytest.fail)
    with pytest.raises(graphprof.GraphprofError, match="host memory"):
        graphprof.tune(job.step)


def test_settings_that_the_step_sets_are_put_back():
    def step():
        torch.set_float32_matmul_precision("medium")
        torch.backends.cudnn.benchmark = True
        return torch.ones(2)

    def read():
        matmuls = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
        return patchable(), torch.backends.cudnn.benchmark, [each.fp32_precision for each in matmuls]

    before = read()
    graphprof.tune(step, remedies=[])
    assert read() == before


@pytest.mark.slow
def test_compiling_leaves_no_code_behind_and_spares_the_programs_own(monkeypatch):
    from torch._dynamo.eval_frame import _debug_get_cache_entry_list as entries

    class Broken(torch.nn.Linear):
        def forward(self, x):
            x = torch.nn.functional.dropout(super().forward(x), 0.5).relu()
            torch._dynamo.graph_break()
            return x + 1

    def own(x):
        return x * 2

    set_clock(monkeypatch)
    monkeypatch.setattr(
        torch, "compile", lambda function, options=None, real=torch.compile: real(function, backend="eager")
    )
    model, x = Broken(4, 4), torch.compile(own)(torch.ones(4))
    patches, history = patchable(), compile_history()
    assert graphprof.tune(lambda: model(x), remedies=["compile"]).remedies == ("compile",)
    assert compile_history() == history
    assert (len(entries(own.__code__)), len(entries(Broken.forward.__code__))) == (1, 0)
    assert "forward" not in vars(model) and patchable() == patches


@pytest.mark.slow
def test_a_compiled_step_is_not_compiled_again_nor_with_the_hooks_in_it():
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)), torch.ones(4)
    forward = torch.compile(lambda: model(x).sum(), backend="eager", fullgraph=True)
    result = graphprof.tune(forward, remedies=["compile"])
    assert result.notes == ("compile was not tried: the step is compiled already.",)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert forward() == model(x).sum()


@pytest.mark.parametrize("strategy", ["cos", "linear"])
def test_a_schedule_that_ends_before_a_timing_does_is_tuned_and_still_ends(monkeypatch, strategy):
    def scheduled():
        job = Job()
        job.scheduler = torch.optim.lr_scheduler.OneCycleLR(job.optimizer, 1e-2, 6, anneal_strategy=strategy)
        return job

    set_clock(monkeypatch)
    expected, job = trained(scheduled(), 6), scheduled()
    result = graphprof.tune(job.step, remedies="fused_optimizer")
    assert result.remedies == ("fused_optimizer",), result
    assert trained(job, 6) == expected
    with pytest.raises(ValueError, match="Tried to step"):
        job.step()
