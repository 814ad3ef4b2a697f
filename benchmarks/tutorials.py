"""Ordinary programs, written as tutorials write them, with nothing planted.

Each is a function of the set of remedies that are on, and returns its step. Here `sdpa` is fused_attention and
`graphs` is cuda_graph.
"""

import contextlib

import torch
import torch.nn.functional as F
from torch import nn

PROGRAMS = {}


def program(remedies, together):
    def add(build):
        PROGRAMS[build.__name__.replace("_", "-")] = (build, remedies.split(), together.split())
        return build

    return add


def autocast(on):
    return torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if "bf16" in on else contextlib.nullcontext()


def prepare(model, on):
    model = model.cuda()
    if "channels_last" in on:
        model = model.to(memory_format=torch.channels_last)
    return model


def graphed(work):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = work()
    return lambda keep=work: (graph.replay(), out)[1]  # the graph reads the memory that `work` holds


def training(model, loss_of, batch, on, optimizer=torch.optim.AdamW, clip=False, log=True, **options):
    """The usual loop: copy the batch, forward, backward, step, and add up the loss."""
    model = prepare(model, on)
    if "fused_optimizer" in on:
        options["fused"] = True
    if "graphs" in on and optimizer is not torch.optim.SGD:
        options["capturable"] = True
    optimizer = optimizer(model.parameters(), lr=1e-5, **options)
    if "pinned" in on:
        batch = [each.pin_memory() for each in batch]
    forward = torch.compile(loss_of, dynamic=False) if "compile" in on else loss_of
    fixed = [each.cuda() for each in batch]

    def work(inputs=fixed):
        if "channels_last" in on:
            inputs = [
                each.contiguous(memory_format=torch.channels_last) if each.dim() == 4 else each for each in inputs
            ]
        optimizer.zero_grad()
        with autocast(on):
            loss = forward(model, *inputs)
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    replay = graphed(work) if "graphs" in on else None

    def train_step():
        if replay:
            for to, each in zip(fixed, batch, strict=True):
                to.copy_(each, non_blocking="pinned" in on)
            loss = replay()
        else:
            loss = work([each.cuda(non_blocking="pinned" in on) for each in batch])
        if log and "no_sync" not in on:
            loss.item()

    return train_step


def inference(model, inputs, on):
    model = prepare(model, on).eval()
    if "channels_last" in on:
        inputs = [each.contiguous(memory_format=torch.channels_last) if each.dim() == 4 else each for each in inputs]
    forward = torch.compile(model, dynamic=False) if "compile" in on else model

    @torch.no_grad()
    def predict():
        with autocast(on):
            return forward(*inputs)

    return graphed(predict) if "graphs" in on else predict


def classify(model, x, y):
    return F.cross_entropy(model(x), y)


def next_token(model, x, y):
    return F.cross_entropy(model(x).flatten(0, 1), y.flatten())


def tokens(vocabulary, *shape):
    return torch.randint(vocabulary, shape)


class Block(nn.Module):
    def __init__(self, width, heads, on, causal):
        super().__init__()
        self.heads, self.fast, self.causal = heads, "sdpa" in on, causal
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        b, t, c = x.shape
        q, k, v = self.qkv(self.first(x)).view(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        if self.fast:
            h = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        else:
            scores = q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5
            if self.causal:
                scores = scores.masked_fill(torch.ones(t, t, dtype=torch.bool, device=x.device).triu(1), float("-inf"))
            h = scores.softmax(-1) @ v
        x = x + self.out(h.transpose(1, 2).reshape(b, t, c))
        return x + self.mlp(self.second(x))


class Ranker(nn.Module):
    def __init__(self, rows, tables):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, 64) for _ in range(tables))
        self.mlp = nn.Sequential(
            nn.Linear(64 * tables, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 2)
        )

    def forward(self, ids):
        return self.mlp(torch.cat([table(ids[:, i]) for i, table in enumerate(self.tables)], 1))


@program("bf16 channels_last pinned no_sync compile graphs", "bf16 channels_last pinned no_sync compile")
def resnet_train(on):
    import torchvision

    return training(
        torchvision.models.resnet18(),
        classify,
        [torch.randn(128, 3, 224, 224), tokens(1000, 128)],
        on,
        torch.optim.SGD,
        momentum=0.9,
    )


@program("sdpa pad fused_optimizer no_sync compile graphs", "sdpa pad fused_optimizer no_sync compile")
def gpt_train(on):
    words = 50304 if "pad" in on else 50257
    model = nn.Sequential(
        nn.Embedding(words, 768),
        *[Block(768, 12, on, True) for _ in range(4)],
        nn.LayerNorm(768),
        nn.Linear(768, words, bias=False),
    )
    return training(model, next_token, [tokens(50257, 8, 1024), tokens(50257, 8, 1024)], on | {"bf16"}, clip=True)


@program("tf32 bf16 fused_optimizer no_sync compile graphs", "bf16 fused_optimizer no_sync graphs")
def bert_finetune(on):
    import transformers as hf

    model = hf.BertForSequenceClassification(hf.BertConfig(num_hidden_layers=4))
    return training(
        model, lambda m, x, y: F.cross_entropy(m(x).logits, y), [tokens(30000, 32, 128), tokens(2, 32)], on, clip=True
    )


@program("tf32 bf16 fused_optimizer no_sync compile graphs", "fused_optimizer no_sync graphs")
def ranker_train(on):
    return training(Ranker(400_000, 8), classify, [tokens(400_000, 4096, 8), tokens(2, 4096)], on, torch.optim.Adam)


@program("tf32 bf16 fused_optimizer no_sync compile graphs", "fused_optimizer no_sync graphs")
def policy_update(on):
    def loss(model, seen, action, advantage):
        policy = torch.distributions.Categorical(logits=model(seen), validate_args=not on & {"no_sync", "graphs"})
        ratio = (policy.log_prob(action) + 2).exp()
        return -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean() - 0.01 * policy.entropy().mean()

    model = nn.Sequential(nn.Linear(48, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 8))
    return training(
        model, loss, [torch.randn(2048, 48), tokens(8, 2048), torch.randn(2048)], on, torch.optim.Adam, clip=True
    )


@program("sdpa compile graphs", "sdpa compile graphs")
def llama_prefill(on):
    import transformers as hf

    config = hf.LlamaConfig(
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=4,
        num_attention_heads=16,
        vocab_size=32000,
        use_cache=False,
        attn_implementation="sdpa" if "sdpa" in on else "eager",
    )
    with torch.device("cuda"):
        return inference(hf.LlamaForCausalLM(config).bfloat16(), [tokens(32000, 2, 2048)], on)


@program("channels_last compile graphs", "channels_last compile graphs")
def mobilenet_serve(on):
    import timm

    return inference(
        timm.create_model("mobilenetv3_small_100").half(), [torch.randn(4, 3, 224, 224, device="cuda").half()], on
    )


def dense(width, depth):
    return nn.Sequential(*[nn.Linear(width, width) for _ in range(depth)]).cuda()


def towers(on, width, rows, depths):
    """Independent networks, each on its own stream, joined at the end of the step."""
    nets, streams = [dense(width, depth) for depth in depths], [torch.cuda.Stream() for _ in depths]
    x = torch.randn(rows, width, device="cuda")

    @torch.no_grad()
    def predict():
        outs = []
        for net, stream in zip(nets, streams, strict=True):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream), autocast(on):
                outs.append(net(x))
        for stream in streams:
            torch.cuda.current_stream().wait_stream(stream)
        return sum(outs)

    return predict


def prefetched(on, width, rows, depth, copies):
    """The next batch is uploaded on a side stream, so faster compute gains only until the upload sets the pace."""
    net, side = dense(width, depth), torch.cuda.Stream()
    host, slots = (
        torch.randn(copies, rows, width).pin_memory(),
        [torch.empty(copies, rows, width, device="cuda") for _ in range(2)],
    )

    @torch.no_grad()
    def predict():
        torch.cuda.current_stream().wait_stream(side)
        side.wait_stream(torch.cuda.current_stream())
        slots.reverse()
        with torch.cuda.stream(side):
            slots[1].copy_(host, non_blocking=True)
        with autocast(on):
            return net(slots[0][0])

    return predict


@program("tf32 bf16", "bf16")
def two_towers(on):
    return towers(on, 4096, 1024, (6, 6))


@program("tf32 bf16", "bf16")
def prefetch_serve(on):
    return prefetched(on, 4096, 4096, 4, 6)
