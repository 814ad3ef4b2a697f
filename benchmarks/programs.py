"""Ordinary programs with nothing planted, for the benchmarks. Each takes a set of remedies and returns its step."""

import contextlib

import torch
import torch.nn.functional as F
from torch import nn

DEVICE = "cuda"


def as_graph(work):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = work()
    return lambda: (graph.replay(), work, result)[2]


@contextlib.contextmanager
def tf32_if(is_on):
    """Only for the length of a step, since the steps of several sets of remedies take turns in one process."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if is_on else before)
    yield
    torch.set_float32_matmul_precision(before)


def step_of(on, model, forward, batch, optimizer=None):
    """Upload the batch, run `forward(model, *batch)` and, with an optimizer, learn from it. Then read the result."""
    layout = torch.channels_last if "channels_last" in on else torch.preserve_format
    model = model.to(DEVICE, memory_format=layout)
    options = {"fused": True} if "fused_optimizer" in on else {}
    optimizer = optimizer and optimizer(model.parameters(), lr=1e-5, capturable="cuda_graph" in on, **options)
    forward = torch.compile(forward, dynamic=False) if "compile" in on else forward
    batch = [each.pin_memory() if "pinned" in on else each for each in batch]
    fixed = [each.to(DEVICE) for each in batch]

    @tf32_if("tf32" in on)
    def work(inputs=fixed):
        inputs = [each.to(memory_format=layout) if each.dim() == 4 else each for each in inputs]
        precision = torch.autocast(DEVICE, torch.bfloat16, cache_enabled=False) if "bf16" in on else None
        with torch.set_grad_enabled(bool(optimizer)), precision or contextlib.nullcontext():
            result = forward(model, *inputs)
        if optimizer:
            optimizer.zero_grad()
            result.backward()
            optimizer.step()
        return result.detach()

    replay = as_graph(work) if "cuda_graph" in on else None

    def step():
        if replay:
            for place, each in zip(fixed, batch, strict=True):
                place.copy_(each, non_blocking="pinned" in on)
        result = replay() if replay else work([each.to(DEVICE, non_blocking="pinned" in on) for each in batch])
        if "no_sync" not in on:
            result.item()

    return step


def attend(on, q, k, v):
    if "fused_attention" in on:
        return F.scaled_dot_product_attention(q, k, v)
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


class Layer(nn.Module):
    def __init__(self, on, width, heads):
        super().__init__()
        self.on, self.heads = on, heads
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x, cache=None):
        parts = self.qkv(self.norms[0](x)).chunk(3, -1)
        q, k, v = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in parts)
        if cache is not None:
            k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
        x = x + self.out(attend(self.on, q, k, v).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norms[1](x))))


def vit_train(on):
    layers = nn.Sequential(*[Layer(on, 384, 6) for _ in range(6)])
    model = nn.ModuleList([nn.Conv2d(3, 384, 8, 8), layers, nn.Linear(384, 100)])

    def loss(model, images, labels):
        return F.cross_entropy(model[2](model[1](model[0](images).flatten(2).mT).mean(1)), labels)

    return step_of(on, model, loss, [torch.randn(32, 3, 192, 192), torch.randint(100, (32,))], torch.optim.AdamW)


def token_decode(on):
    model = nn.ModuleList([nn.Embedding(32000, 1024), *[Layer(on, 1024, 16) for _ in range(8)], nn.Linear(1024, 32000)])
    caches = torch.randn(8, 2, 4, 16, 511, 64, device=DEVICE).half()

    def next_tokens(model, tokens):
        x = model[0](tokens)
        for layer, cache in zip(model[1:-1], caches, strict=True):
            x = layer(x, cache)
        return model[-1](x).argmax(-1).sum()

    return step_of(on, model.half(), next_tokens, [torch.randint(32000, (4, 1))])


def unet_train(on):
    def twice(before, after):
        sizes = (before, after), (after, after)
        return nn.Sequential(*[f for i, o in sizes for f in (nn.Conv2d(i, o, 3, 1, 1), nn.BatchNorm2d(o), nn.SiLU())])

    blocks = [twice(*sizes) for sizes in ((3, 32), (32, 64), (64, 128), (192, 64), (96, 32))]

    def loss(model, images, masks):
        x = model[0](images)
        y = model[1](F.max_pool2d(x, 2))
        z = model[2](F.max_pool2d(y, 2))
        for block, skipped in (model[3], y), (model[4], x):
            z = block(torch.cat([F.interpolate(z, scale_factor=2), skipped], 1))
        return F.binary_cross_entropy_with_logits(model[5](z), masks)

    batch = [torch.randn(16, 3, 256, 256), torch.rand(16, 1, 256, 256)]
    return step_of(on, nn.ModuleList([*blocks, nn.Conv2d(32, 1, 1)]), loss, batch, torch.optim.Adam)


def lstm_train(on):
    model = nn.ModuleList([nn.Embedding(20000, 512), nn.LSTM(512, 512, 2, batch_first=True), nn.Linear(512, 20000)])

    def loss(model, words, following):
        return F.cross_entropy(model[2](model[1](model[0](words))[0]).flatten(0, 1), following.flatten())

    return step_of(on, model, loss, list(torch.randint(20000, (2, 64, 70))), torch.optim.Adam)


def gnn_train(on):
    model = nn.ModuleList([nn.Linear(256, 128) for _ in range(4)])
    source, target = torch.randint(50_000, (2, 400_000), device=DEVICE)
    degree = torch.bincount(target, minlength=50_000).clamp(min=1)[:, None]
    features = torch.randn(50_000, 128, device=DEVICE)

    def loss(model, labels):
        x = features
        for layer in model:
            neighbours = torch.zeros_like(x).index_add(0, target, x.index_select(0, source)) / degree
            x = F.dropout(layer(torch.cat([x, neighbours], 1)).relu(), 0.1)
        return F.cross_entropy(x, labels)

    return step_of(on, model, loss, [torch.randint(128, (50_000,))], torch.optim.Adam)


def nerf_train(on):
    hidden = [each for size in (60, 256, 256, 256, 256) for each in (nn.Linear(size, 256), nn.ReLU())]
    depths, octaves = torch.linspace(2, 6, 64, device=DEVICE), 2.0 ** torch.arange(10, device=DEVICE)

    def loss(model, origins, directions, colours):
        angles = ((origins[:, None] + directions[:, None] * depths[:, None])[..., None] * octaves).flatten(2)
        out = model(torch.cat([angles.sin(), angles.cos()], -1))
        density = F.softplus(out[..., 3]) / 16
        weights = (1 - (-density).exp()) * (density - density.cumsum(1)).exp()
        return F.mse_loss((weights[..., None] * out[..., :3].sigmoid()).sum(1), colours)

    return step_of(on, nn.Sequential(*hidden, nn.Linear(256, 4)), loss, list(torch.rand(3, 2048, 3)), torch.optim.Adam)


# For each program, the remedies that are timed alone, and the sets.
PROGRAMS = {
    vit_train: "tf32 bf16 fused_attention fused_optimizer pinned cuda_graph compile bf16,fused_attention "
    "bf16,fused_attention,fused_optimizer,pinned,no_sync,compile,cuda_graph",
    token_decode: "fused_attention cuda_graph compile fused_attention,cuda_graph fused_attention,compile,cuda_graph",
    unet_train: "bf16 channels_last pinned cuda_graph compile bf16,channels_last "
    "bf16,channels_last,fused_optimizer,pinned,no_sync,compile,cuda_graph",
    lstm_train: "tf32 bf16 fused_optimizer no_sync cuda_graph compile tf32,fused_optimizer,pinned,no_sync,cuda_graph",
    gnn_train: "tf32 bf16 no_sync cuda_graph compile tf32,fused_optimizer,pinned,no_sync,compile,cuda_graph",
    nerf_train: "tf32 bf16 fused_optimizer cuda_graph compile bf16,cuda_graph "
    "bf16,fused_optimizer,pinned,no_sync,compile,cuda_graph",
}
