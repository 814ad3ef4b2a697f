"""The code that a report offers is run as it is printed, and its result is held against the result without it."""

import copy
import gc
from pathlib import Path

import pytest

import graphprof
from graphprof.analysis.remedies import copies, cuda_graph, faster_loader, freeze_gc, no_sync, pad, pinned

torch = pytest.importorskip("torch")
gpu, same = pytest.mark.gpu, torch.testing.assert_close
TRACES = Path(__file__).parents[2] / "traces" / "programs"


def run(code, **names):
    """The names that the code leaves."""
    names |= {"torch": torch}
    exec(code, names)
    return names


def offered(program, remedy):
    trace = graphprof.analyze(TRACES / f"{program}.json.gz").traces[0]
    return next(each.code for each in (*trace.fixes, *trace.plan) if each.remedy == remedy)


def network(device="cuda"):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 8)).to(device)


def keep_busy():
    """A copy that follows this is still queued when the host goes on."""
    torch.cuda._sleep(50_000_000)


@pytest.mark.parametrize(("inputs", "outputs", "has_bias"), [(13, 1001, True), (16, 21, False), (7, 8, True)])
def test_padding_leaves_a_softmax_and_its_gradients(inputs, outputs, has_bias):
    layer, x = torch.nn.Linear(inputs, outputs, has_bias).double(), torch.randn(3, 5, inputs).double()
    padded = run(pad._CODE)["padded_linear"](x, layer.weight, layer.bias).log_softmax(-1)
    plain = layer(x).log_softmax(-1)
    same(padded, plain)
    same(*(torch.autograd.grad(each[..., 0].sum(), layer.weight) for each in (padded, plain)))


def test_fused_attention_masks_as_written_out_attention_does():
    q, k, v = torch.randn(3, 2, 4, 9, 16)
    may_attend = torch.ones(9, 9, dtype=torch.bool).tril()
    out = run(offered("llama-prefill", "fused_attention"), q=q, k=k, v=v, may_attend=may_attend)["out"]
    same(out, (q @ k.mT / 4).masked_fill(~may_attend, -torch.inf).softmax(-1) @ v)


def test_a_mask_does_not_let_inf_through():
    values, mask = torch.tensor([1.0, torch.inf, 2.0]), torch.tensor([True, False, True])
    assert run(no_sync._MASK[1], values=values, mask=mask)["total"] == values[mask].sum()


def test_a_running_total_holds_no_graph():
    loss = torch.ones(2, requires_grad=True).sum()
    total = run(no_sync.READ[1], total=1, loss=loss)["total"]
    assert (total.item(), total.requires_grad) == (1 + loss.item(), False)


def test_a_distribution_without_its_checks_reads_nothing(monkeypatch):
    def density():
        return torch.distributions.Normal(torch.zeros(3), torch.ones(3)).log_prob(torch.ones(3))

    before = density()
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    run(no_sync.VALIDATION[1])
    monkeypatch.setattr(torch.Tensor, "__bool__", None)
    after = density()
    monkeypatch.undo()
    same(after, before)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(20))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("dataset", [Stream(), list(range(20))], ids=["iterable", "indexed"])
def test_a_loader_with_more_workers_gives_each_sample_once(dataset):
    loader = run(faster_loader._CODE, dataset=dataset, your_options={"batch_size": 4})["loader"]
    assert torch.cat(list(loader)).tolist() == list(range(20))


def test_garbage_is_still_collected_after_a_freeze():
    frozen = gc.get_freeze_count()
    run(freeze_gc._CODE)
    gc.collect()
    cycle = []
    cycle.append(cycle)
    del cycle
    assert gc.get_freeze_count() > frozen and gc.collect() >= 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_channels_last_convolves_the_same(device):
    model, images = torch.nn.Conv2d(8, 8, 3).to(device), torch.randn(2, 8, 9, 9, device=device)
    after = run(offered("unet-train", "channels_last"), model=copy.deepcopy(model), images=images)
    assert not after["images"].is_contiguous()
    same(after["model"](after["images"]), model(images), atol=5e-3, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_a_fused_optimizer_learns_the_same(device):
    plain, fused, x = network(device), network(device), torch.randn(16, 256, device=device)
    optimizer = run(offered("nerf-train", "fused_optimizer"), model=fused, your_options={"lr": 1e-3})["optimizer"]
    for model, each in (plain, torch.optim.Adam(plain.parameters(), lr=1e-3)), (fused, optimizer):
        for _ in range(3):
            each.zero_grad()
            model(x).square().mean().backward()
            each.step()
    same(fused(x), plain(x), atol=1e-4, rtol=0)


@gpu
def test_lower_precision_changes_results_but_little():
    model, batch = network(), torch.randn(512, 256, device="cuda")
    exact = model(batch)
    halved = run(offered("nerf-train", "bf16"), forward=model, batch=batch)["loss"]
    try:
        run(offered("nerf-train", "tf32"))
        rounded = model(batch)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert 0 < (rounded - exact).abs().max() < (halved - exact).abs().max() < 0.02


@gpu
@pytest.mark.filterwarnings("ignore:TensorFloat32")
def test_compiled_code_computes_the_same():
    model, x = network(), torch.randn(16, 256, device="cuda")
    same(run(offered("gnn-train", "compile"), forward=model)["forward"](x), model(x))


@gpu
def test_a_graphed_step_learns_from_each_batch():
    def trainer():
        model = network()
        optimizer = torch.optim.Adam(model.parameters(), capturable=True)

        def step(batch):
            optimizer.zero_grad()
            (loss := model(batch).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        return step

    plain, (first, *batches) = trainer(), torch.randn(6, 16, 256, device="cuda")
    graphed = run(cuda_graph.CODE, step=trainer(), fixed_batch=first.clone())["graphed_step"]
    same([graphed(batch) for batch in batches], [plain(batch) for batch in [first] * 3 + batches][3:])


@gpu
def test_pinned_and_prefetched_batches_arrive_whole_and_in_order():
    dataset = torch.arange(12.0)[:, None].expand(12, 1 << 20)
    names = run(pinned._UPLOAD, dataset=dataset, your_options={"batch_size": 2})
    for batches in names["batches"], run(copies._CODE)["prefetched"](names["loader"]):
        means = [(keep_busy(), batch.mean(1))[1] for batch in batches]
        assert torch.cat(means).tolist() == list(range(12))


@gpu
@pytest.mark.parametrize("code", [pinned._DOWNLOAD, no_sync._DOWNLOAD[1]], ids=["pinned", "no_sync"])
def test_a_download_is_done_before_the_host_reads_it(code):
    result = torch.zeros(1 << 20, device="cuda")
    run(code, result=result)  # the first pinned allocation waits for the GPU
    keep_busy()
    assert (run(code, result=result.add_(7))["on_host"] == 7).all()


@gpu
def test_an_index_on_the_gpu_picks_the_same_without_a_wait():
    values, index = torch.randn(9, device="cuda"), torch.tensor([4, 1])
    moved = run(no_sync._UPLOAD[1], index=index)["index"]
    torch.cuda.set_sync_debug_mode("error")
    try:
        picked = values[moved]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    same(picked, values[index])
