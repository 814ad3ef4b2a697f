"""The step that is predicted with one remedy for kernels, against the step that is measured. Needs a GPU.

python benchmarks/busy_fixes.py record FOLDER [MODEL...]    traces and times each model before and after its remedy
python benchmarks/busy_fixes.py judge FOLDER                needs no GPU
"""

import json
import statistics
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

BF16 = torch.bfloat16
STEPS = 3


def training(model, batch, autocast=False):
    def step():
        model.zero_grad()
        with torch.autocast("cuda", BF16, enabled=autocast):
            out = model(batch)
        out.backward(out.detach())

    return step


def inference(model, batch):
    return torch.no_grad()(lambda: model(batch))


def mlp(*widths):
    layers = [(nn.Linear(a, b), nn.GELU()) for a, b in pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def convnet(channels, depth):
    def block():
        return nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()

    return nn.Sequential(*[layer for _ in range(depth) for layer in block()])


class GatedBlock(nn.Module):
    """RMS norm and a gated MLP, written out as model code often is."""

    def __init__(self, width):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(width))
        self.gate, self.up = nn.Linear(width, 2 * width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x):
        wide = x.float()
        normed = self.scale * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class TanhGelu(nn.Module):
    def forward(self, x):
        return 0.5 * x * (1 + torch.tanh(0.79788 * (x + 0.044715 * x.pow(3))))


def alignment(fixed, widths, padded, dtype=BF16):
    torch.backends.cuda.matmul.allow_tf32 = True
    return training(mlp(*(padded if fixed else widths)).to(dtype), torch.randn(8192, widths[0], dtype=dtype))


def precision_transformer(fixed):
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0.0, batch_first=True)
    return training(layer, torch.randn(16, 512, 1024), autocast=fixed)


def precision_tf32(fixed, rows=8192):
    step = training(mlp(1024, 4096, 4096, 1024), torch.randn(rows, 1024))

    def with_setting():
        torch.set_float32_matmul_precision("high" if fixed else "highest")
        step()

    return with_setting


def precision_convnet(fixed):
    torch.backends.cudnn.allow_tf32 = False
    return training(convnet(128, 3), torch.randn(64, 128, 56, 56), autocast=fixed)


def layout(fixed, run=training, dtype=BF16, channels=128):
    form = torch.channels_last if fixed else torch.contiguous_format
    model = convnet(channels, 3).to(dtype, memory_format=form).train(run is training)
    return run(model, torch.randn(64, channels, 56, 56).to(dtype, memory_format=form))


def fusion_block(fixed, rows=32768):
    model = nn.Sequential(GatedBlock(1024), GatedBlock(1024)).to(BF16)
    return inference(torch.compile(model) if fixed else model, torch.randn(rows, 1024, dtype=BF16))


def fusion_gelu(fixed, rows=16384):
    model = nn.Sequential(nn.Linear(1024, 4096), TanhGelu(), nn.Linear(4096, 1024)).to(BF16)
    return training(torch.compile(model) if fixed else model, torch.randn(rows, 1024, dtype=BF16))


# The part before the dash is the fix that the model should draw.
MODELS = {
    "alignment-vocabulary": partial(alignment, widths=(768, 768, 50257), padded=(768, 768, 50304)),
    "alignment-hidden": partial(alignment, widths=(2048, 5462, 2048), padded=(2048, 5504, 2048)),
    "alignment-four": partial(alignment, widths=(2048, 5460, 2048), padded=(2048, 5504, 2048)),
    "alignment-tf32": partial(alignment, widths=(1024, 4097, 1024), padded=(1024, 4160, 1024), dtype=torch.float32),
    "precision-transformer": precision_transformer,
    "precision-tf32": precision_tf32,
    "precision-medium": partial(precision_tf32, rows=512),
    "precision-convnet": precision_convnet,
    "layout-training": layout,
    "layout-inference": partial(layout, run=inference, channels=256),
    "layout-tf32": partial(layout, dtype=torch.float32),
    "fusion-block": fusion_block,
    "fusion-block-large": partial(fusion_block, rows=131072),
    "fusion-gelu": fusion_gelu,
    "fusion-gelu-large": partial(fusion_gelu, rows=131072),
}


def step_ns(step):
    """With no profiler, in short bursts with rests between them, so that the clock stays up."""
    times = []
    for _ in range(5):
        time.sleep(0.05)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        step()
        start.record()
        for _ in range(3):
            step()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e6 / 3)
    return round(statistics.median(times))


def trace(step, path):
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=STEPS, repeat=1)
    with torch.profiler.profile(schedule=schedule, record_shapes=True, with_stack=True) as profiler:
        for number in range(STEPS + 1):
            step()
            if number in (0, STEPS):
                torch.cuda.synchronize()
            profiler.step()
    profiler.export_chrome_trace(str(path))


def prepare(name):
    with torch.device("cuda"):
        steps = {"before": MODELS[name](False), "after": MODELS[name](True)}
    for step in [*steps.values()] * 3:
        step()
    torch.cuda.synchronize()
    return steps


def record(folder, name, steps):
    (folder / f"{name}.times").write_text(json.dumps({when: step_ns(step) for when, step in steps.items()}))
    for when, step in steps.items():
        trace(step, folder / f"{name}-{when}.json.gz")


def judge(folder):
    import graphprof

    errors = []
    print(f"{'ms a step':22} {'remedy':14} before  after predicted  error")
    for path in sorted(folder.glob("*.times")):
        times, remedy = json.loads(path.read_text()), remedy_of(path.stem)
        (answer,) = graphprof.analyze(folder / f"{path.stem}-before.json.gz", what_if=remedy).traces[0].what_if
        errors.append(answer.step_ns / times["after"] - 1)
        figures = (f"{ns / 1e6:6.2f}" for ns in (*times.values(), answer.step_ns))
        print(f"{path.stem:22} {remedy:14}", *figures, f"{errors[-1]:+9.0%}")
    print(f"Median error {statistics.median(map(abs, errors)):.1%}")


def remedy_of(name):
    if name in ("precision-tf32", "precision-medium"):
        return "tf32"
    return {"alignment": "pad", "precision": "bf16", "layout": "channels_last", "fusion": "compile"}[name.split("-")[0]]


if __name__ == "__main__":
    verb, where, *chosen = sys.argv[1:]
    if verb == "judge":
        judge(Path(where))
    else:
        Path(where).mkdir(parents=True, exist_ok=True)
        for each in chosen or MODELS:
            torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = False, True  # torch's defaults
            record(Path(where), each, prepare(each))
