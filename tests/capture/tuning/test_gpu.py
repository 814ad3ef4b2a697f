"""The whole step as a graph, and the state on a GPU."""

import functools
import itertools

import pytest

import graphprof

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from tuned_jobs import Job, frozen, patchable, set_clock  # noqa: E402

from graphprof.capture.tuning import snapshot  # noqa: E402

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def clock_and_checks(monkeypatch):
    set_clock(monkeypatch)
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)  # any torch.compile turns it off


class Loop:
    """A step that a graph can hold, until `extra` does something to it."""

    def __init__(self, extra=lambda loop, loss: None, optimizer=torch.optim.Adam):
        torch.manual_seed(0)
        self.model = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.1), nn.Flatten(), nn.Linear(128, 4)
        )
        self.optimizer = optimizer(self.model.cuda().parameters(), lr=1e-3)
        self.images, self.labels, self.fixed = torch.randn(16, 3, 6, 6), torch.randint(4, (16,)), torch.zeros(16).cuda()
        self.extra, self.losses = extra, []

    def step(self):
        self.optimizer.zero_grad()
        policy = torch.distributions.Categorical(logits=self.model(self.images.cuda()))
        loss = -policy.log_prob(self.fixed.copy_(self.labels).long()).mean()
        loss.backward()
        self.optimizer.step()
        self.extra(self, loss.detach())
        return {"loss": loss.item(), "logits": policy.logits.detach().to("cpu")}

    def state(self):
        gradients = [each.grad for each in self.model.parameters()]
        return frozen([self.model.state_dict(), self.optimizer.state_dict(), gradients, torch.cuda.get_rng_state()])


def after_three_steps(job):
    for _ in range(3):
        job.step()
    return job.state()


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, functools.partial(torch.optim.SGD, momentum=0.9)])
@pytest.mark.parametrize("gpu_share", [0.25, 0], ids=["state on the GPU", "state on the host"])
def test_a_step_with_uploads_and_reads_is_captured_whole(monkeypatch, deterministic, optimizer, gpu_share):
    monkeypatch.setattr(snapshot, "MOST_GPU_SHARE", gpu_share)
    expected = after_three_steps(Loop(optimizer=optimizer))
    loop, patches = Loop(optimizer=optimizer), patchable()
    names = "no_sync", "tf32", "bf16", "channels_last", "fused_optimizer", "cuda_graph"
    result = graphprof.tune(loop.step, remedies=names)
    assert result.remedies == names, result
    assert {trial.status for trial in result.trials} == {"kept", "no_gain"}, result
    assert "the upload at test_gpu.py" in result.code and "the read at test_gpu.py" in result.code
    assert result.peak_before_bytes > 0 and result.peak_after_bytes > 0
    assert patchable() == patches and after_three_steps(loop) == expected


def test_schedulers_scalers_and_generators_are_put_back(deterministic):
    expected = after_three_steps(Job(device="cuda"))
    job = Job(device="cuda")
    result = graphprof.tune(job.step, remedies="tf32,bf16,channels_last,fused_optimizer,cuda_graph")
    assert result.remedies == ("tf32", "bf16", "channels_last", "fused_optimizer"), result
    assert after_three_steps(job) == expected


def unused_pools():
    torch.cuda.empty_cache()
    segments = torch.cuda.memory_snapshot()
    return {tuple(each["segment_pool_id"]) for each in segments if not each["active_size"]} - {(0, 0)}


def on_a_stream_of_its_own(loop, loss):
    with torch.cuda.stream(torch.cuda.Stream()):
        loop.fixed.add_(0)


def allocating_on_a_stream_of_its_own(loop, loss):
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.zeros(64 << 20, device="cuda")  # more than is left free in any block of the allocator's


@pytest.mark.parametrize(
    ("extra", "status", "reason"),
    [
        (lambda loop, loss: loop.losses.append(loss), "wrong", "changes self.losses"),
        (lambda loop, loss: loop.images.add_(0.001), "wrong", "changes self.images"),
        (lambda loop, loss: print("a step"), "wrong", "calls print"),
        (lambda loop, loss: torch.ones(2).cuda(), "wrong", "stale input"),
        (on_a_stream_of_its_own, "wrong", "stream"),
        (allocating_on_a_stream_of_its_own, "failed", "captur"),
        (lambda loop, loss: loss.item() > 100, "failed", "uses the value"),
        (lambda loop, loss: bool(loss > 100), "failed", "waits for the GPU at test_gpu.py"),
        (lambda loop, loss: torch.cuda.current_stream().record_event().query(), "failed", "captur"),
    ],
)
def test_a_graph_that_would_not_do_what_the_step_does_is_refused(deterministic, extra, status, reason):
    expected = after_three_steps(Loop(extra))
    loop, pools = Loop(extra), unused_pools()
    result = graphprof.tune(loop.step, remedies="no_sync,cuda_graph,fused_optimizer")
    trial = next(each for each in result.trials if "cuda_graph" in each.remedies)
    assert trial.status == status and reason in trial.reason, result
    assert "fused_optimizer" in result.remedies and "cuda_graph" not in result.remedies, result
    assert unused_pools() <= pools
    assert after_three_steps(loop) == expected


def test_a_learning_rate_that_is_set_outside_the_step_is_not_frozen():
    loop = Loop()
    torch.optim.lr_scheduler.StepLR(loop.optimizer, 10)
    result = graphprof.tune(loop.step, remedies="cuda_graph")
    assert result.trials[0].status == "wrong" and "learning rate" in result.trials[0].reason


def test_ctrl_c_in_a_capture_leaves_the_job_as_it_was(deterministic):
    def interrupt(loop, loss):
        if torch._C._cuda_isCurrentStreamCapturing():
            raise KeyboardInterrupt

    expected = after_three_steps(Loop())
    loop, patches = Loop(interrupt), patchable()
    with pytest.raises(KeyboardInterrupt):
        graphprof.tune(loop.step, remedies="no_sync,cuda_graph")
    assert patchable() == patches and torch.cuda.get_sync_debug_mode() == 0
    assert after_three_steps(loop) == expected


def test_running_out_of_memory_fails_one_trial(deterministic):
    def greedy(loop, loss):
        torch.empty(2**40 if torch.is_autocast_enabled("cuda") else 1, device="cuda")

    expected = after_three_steps(Loop())
    loop = Loop(greedy)
    result = graphprof.tune(loop.step, remedies="bf16,fused_optimizer")
    assert result.remedies == ("fused_optimizer",) and "OutOfMemoryError" in str(result)
    assert after_three_steps(loop) == expected


def test_a_loss_that_the_program_still_holds_does_not_take_the_job_down(deterministic):
    def held(loop):
        loss = loop.model(loop.images.cuda()).sum()  # its graph keeps the weights' gradients on this stream
        loss.backward()
        return loss

    twin = Loop()
    held(twin)
    expected = after_three_steps(twin)
    loop = Loop()
    losses = itertools.repeat(held(loop))
    result = graphprof.tune(loop.step, remedies="no_sync,cuda_graph,fused_optimizer")
    print(result)
    assert "fused_optimizer" in result.remedies and next(losses).grad_fn
    assert after_three_steps(loop) == expected
