"""Each memory remedy's promised saving, and the predicted peak at twice the batch, against measured ones.

    python benchmarks/memory.py FOLDER            # record and measure into FOLDER, then judge
    python benchmarks/memory.py FOLDER --judge    # judge what FOLDER holds, with no GPU

Without a GPU it runs small models on the CPU, which checks the logic only. Exits 1 if a target is missed.
"""

import functools
import gc
import json
import sys
import tempfile
import time
from pathlib import Path

import graphprof
from graphprof.common.units import byte_size

SAVING_TARGET = 0.15  # for the first remedy
BATCH_TARGET = 0.10
STEPS = 3


def programs(torch, small):
    """By name: a function that makes the body and the last layer, one that makes a batch, and the step's options."""
    nn, functional, shrink = torch.nn, torch.nn.functional, 8 if small else 1

    def transformer(vocabulary, width, layers):
        vocabulary, width = vocabulary // shrink, width // shrink

        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
                self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
                self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

            def forward(self, x):
                heads = self.qkv(self.norms[0](x)).unflatten(-1, (3, -1, 32)).permute(2, 0, 3, 1, 4)
                x = x + self.out(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
                return x + self.down(functional.gelu(self.up(self.norms[1](x))))

        blocks = [Block() for _ in range(layers)]
        body = nn.Sequential(nn.Embedding(vocabulary, width), *blocks, nn.LayerNorm(width))
        return body, nn.Linear(width, vocabulary)

    def convolutions():
        width = 96 // shrink

        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
                self.norms = nn.ModuleList([nn.BatchNorm2d(width), nn.BatchNorm2d(width)])

            def forward(self, x):
                return torch.relu(x + self.norms[1](self.second(torch.relu(self.norms[0](self.first(x))))))

        blocks = [Block() for _ in range(8)]
        body = nn.Sequential(nn.Conv2d(3, width, 3, 2, 1), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return body, nn.Linear(width, 100)

    def perceptron(width, layers):
        width //= shrink
        hidden = [each for _ in range(layers) for each in (nn.Linear(width, width), nn.GELU())]
        return nn.Sequential(nn.Linear(256, width), *hidden), nn.Linear(width, 100)

    def tokens(batch, length):
        return lambda times: torch.randint(100, (2, times * batch, length // shrink)).unbind()

    def samples(batch, *shape):
        return lambda times: (
            torch.randn(times * batch // shrink, *shape),
            torch.randint(100, (times * batch // shrink,)),
        )

    bind, side = functools.partial, 32 if small else 112
    return {
        "deep": (bind(transformer, 4000, 768, 8), tokens(24, 640), {"bf16": True}),
        "deep-fp32": (bind(transformer, 4000, 512, 6), tokens(12, 640), {}),
        "vocabulary": (bind(transformer, 100_000, 512, 2), tokens(10, 640), {"bf16": True}),
        "vocabulary-fp32": (bind(transformer, 60_000, 256, 2), tokens(10, 640), {}),
        "wide": (bind(transformer, 4000, 2048, 4), tokens(2, 160), {"bf16": True}),
        "wide-fused": (bind(transformer, 4000, 2048, 4), tokens(10, 640), {"bf16": True, "fused_optimizer": True}),
        "convolutions": (convolutions, samples(48, 3, side, side), {"sgd": True}),
        "perceptron": (bind(perceptron, 1024, 6), samples(48_000, 256), {"sgd": True}),
        "inference": (bind(transformer, 4000, 1024, 4), tokens(48, 640), {"bf16": True, "inference": True}),
    }


def make_step(torch, device, build, batch, options, times=1):
    """`options` may name remedies. Each is written as the report's code has it."""
    checkpoint = functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)
    with torch.device(device):
        body, head = build()
    for module in body.modules():
        if type(module).__name__ == options.get("checkpoint"):
            module.forward = functools.partial(checkpoint, module.forward)
    kind = functools.partial(torch.optim.SGD, momentum=0.9) if options.get("sgd") else torch.optim.AdamW
    how = {"fused": True} if options.get("fused_optimizer") else {"foreach": True}
    optimizer = kind([*body.parameters(), *head.parameters()], lr=1e-4, **how)
    on_host, parts = batch(times), 2 if options.get("gradient_accumulation") else 1

    def summed(hidden, targets):
        return torch.nn.functional.cross_entropy(head(hidden), targets, reduction="sum")

    def loss_of(inputs, targets):
        with torch.autocast(device, dtype=torch.bfloat16, enabled=bool(options.get("bf16"))):
            hidden, targets = body(inputs).flatten(0, -2), targets.flatten()
            if options.get("chunked_loss"):
                chunks = zip(hidden.chunk(8), targets.chunk(8), strict=True)
                return sum(checkpoint(summed, *chunk) for chunk in chunks) / len(targets)
            return summed(hidden, targets) / len(targets)

    def step():
        inputs, targets = (each.to(device, copy=True) for each in on_host)
        if options.get("inference"):
            with torch.no_grad():
                return loss_of(inputs, targets).item()
        optimizer.zero_grad()
        for part in zip(inputs.chunk(parts), targets.chunk(parts), strict=True):
            (loss_of(*part) / parts).backward()
        return optimizer.step()

    return step


def recorded(make, folder, device, **options):
    """The CPU's counter starts with the recording, so there the model is made inside it."""
    gc.collect()
    with graphprof.session(folder, steps=range(STEPS) if device == "cpu" else 2, **options) as session:
        step = make()
        for _ in range(STEPS if device == "cpu" else 6):
            step()
            session.step()
    return session


def peak(torch, make, device):
    if device == "cpu":
        with tempfile.TemporaryDirectory() as folder:
            return recorded(make, folder, device, profile_memory=True).report.traces[0].memory[0].peak_bytes
    step = make()
    for number in range(STEPS):
        if number == 1:
            gc.collect(1)
            torch.cuda.reset_peak_memory_stats()
        step()
    return torch.cuda.max_memory_allocated()


def snapshot(torch, make, path):
    torch.cuda.memory._record_memory_history(stacks="python")
    step = make()
    for _ in range(STEPS):
        step()
    torch.cuda.memory._dump_snapshot(str(path))
    torch.cuda.memory._record_memory_history(None)


def measure(folder):
    import torch
    import torch.utils.checkpoint

    device, measured = "cuda" if torch.cuda.is_available() else "cpu", {}
    gc.freeze()  # so that the collection before each run is quick
    for name, (build, batch, options) in programs(torch, device == "cpu").items():
        began = time.monotonic()

        def maker(times=1, program=(build, batch), options=options, **remedy):
            gc.collect()  # a checkpointed module is in a cycle
            return functools.partial(make_step, torch, device, *program, options | remedy, times)

        recorded(maker(), folder, device, memory=True).paths[0].replace(folder / f"{name}.json.gz")
        peaks = measured[name] = {"plain": peak(torch, maker(), device), "twice": peak(torch, maker(2), device)}
        remedies = {
            "checkpoint": "Block",
            "gradient_accumulation": 1,
            "fused_optimizer": 1,
            "chunked_loss": 1,
            "bf16": 1,
        }
        for remedy, value in remedies.items():
            if remedy not in options and not options.get("inference") and (remedy, device) != ("bf16", "cpu"):
                peaks[remedy] = peak(torch, maker(**{remedy: value}), device)
        if device == "cuda":
            snapshot(torch, maker(), folder / f"{name}.pickle")
        (folder / "measured.json").write_text(json.dumps(measured, indent=1))
        print(f"{name}: {time.monotonic() - began:.1f} s", file=sys.stderr)


def judge(folder):
    misses = 0

    def row(what, said, measured, target=None):
        nonlocal misses
        error = said / max(measured, 1) - 1
        misses += (missed := target is not None and abs(error) > target)
        print(f"  {what:34}{byte_size(said):>10}{byte_size(measured):>10}{error:>+8.1%}{'  MISS' * missed}")

    print(f"{'':36}{'said':>10}{'measured':>10}")
    for name, peaks in json.loads((folder / "measured.json").read_text()).items():
        for path in filter(Path.exists, [folder / f"{name}.json.gz", folder / f"{name}.pickle"]):
            print(path.name)
            memory = graphprof.analyze(path).traces[0].memory[0]
            row("peak", memory.peak_bytes, peaks["plain"], BATCH_TARGET)
            if memory.peak_at_twice_the_batch_bytes:
                row("twice the batch", memory.peak_at_twice_the_batch_bytes, peaks["twice"], BATCH_TARGET)
            for place, remedy in enumerate(memory.remedies):
                if remedy.remedy in peaks and (remedy.remedy != "checkpoint" or "'Block'" in remedy.code):
                    saved = peaks["plain"] - peaks[remedy.remedy]
                    row(f"{place + 1}. {remedy.remedy}", remedy.saving_bytes, saved, None if place else SAVING_TARGET)
                else:
                    misses += not place
                    print(f"  {place + 1}. {remedy.remedy} was not measured: {remedy.advice}")
    return int(bool(misses))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    where = Path(sys.argv[1])
    if "--judge" not in sys.argv:
        where.mkdir(parents=True, exist_ok=True)
        measure(where)
    sys.exit(judge(where))
