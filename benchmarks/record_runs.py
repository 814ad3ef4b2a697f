"""One process of `gates.py`: records unchanged code and planted regressions, cool and hot.

Files are named WORKLOAD.VARIANT.HEAT.PROCESS.json.gz.
"""

import fcntl
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F

import graphprof

PLANTED = 0.05
RARE = 4  # the variant "rare" adds all of its work to one step in this many
REST_S = 0.35  # the clock is back after this
HEAT_S = 0.4  # the power cap has lowered the clock after this
UNRECORDED_STEPS = 4  # of `session(steps=N)`: three are timed with no profiler, and one warms it up
STEPS = {"cool": 12, "hot": 24}
HOST_BOUND = ("mlp", "tiny")


def rand(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def stack(depth=4096):
    """GEMMs with an activation and a norm. A greater depth changes neither the GEMM's name nor its grid."""
    x, w = rand(8192, depth), rand(depth, 4096)
    return lambda: [F.layer_norm(F.gelu(x @ w), [4096]) for _ in range(4)]


def streaming(depth=8192):
    """One GEMM beside kernels that wait for memory, and so hardly follow the clock."""
    x, w, big = rand(8192, depth), rand(depth, 8192), rand(1 << 27)
    return lambda: (x @ w, big + big, big.neg())


def training(batch, length, width):
    layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, 0.0, batch_first=True)
    x = rand(batch, length, width)
    optimizer = torch.optim.SGD(layer.to(x).parameters(), 1e-6)

    def step():
        optimizer.zero_grad()
        loss = layer(x).float().square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def tiny(rounds=30):
    x = rand(64, 64)
    return lambda: [(x @ x).relu() + 1 for _ in range(rounds)]


def step_ms(step):
    """From a rest, and too briefly to heat the GPU."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    time.sleep(0.1)
    for _ in range(2):
        step()
    start.record()
    for _ in range(3):
        step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 3


def with_added_kernel(step, every=1):
    buffer, numbers = rand(1 << 29), itertools.count(1)
    size = int(len(buffer) * every * PLANTED * step_ms(step) / step_ms(buffer.abs_)) // 1024 * 1024
    part = buffer[:size]

    def slower():
        result = step()
        if next(numbers) % every == 0:
            part.abs_()
        return result

    return slower


def heat_up(square):
    began = time.monotonic()
    while time.monotonic() - began < HEAT_S:
        for _ in range(8):
            square @ square
        torch.cuda.synchronize()


def record(step, heat, square, path):
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with graphprof.session(folder, steps=STEPS[heat]) as session:
            for number in range(UNRECORDED_STEPS + STEPS[heat]):
                # Twice, since the GPU cools while the profiler starts.
                if heat == "hot" and number in (0, UNRECORDED_STEPS - 1):
                    heat_up(square)
                elif number == 0:
                    time.sleep(REST_S)
                if torch.is_tensor(loss := step()):
                    loss.item()
                if number == UNRECORDED_STEPS - 1:
                    torch.cuda.synchronize()
                session.step()
        os.replace(session.paths[0], path)


def main(folder, process):
    """The processes start up side by side, and take turns on the GPU."""
    torch.optim.SGD([torch.ones(1)])  # imports much of torch
    with open(folder / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        square = rand(8192, 8192)
        steps = {
            ("stack", "same"): stack(),
            ("streaming", "same"): streaming(),
            ("train", "same"): training(16, 1024, 2048),
            ("mlp", "same"): training(2, 32, 256),
            ("tiny", "same"): tiny(),
            ("tiny", "more"): tiny(36),
            ("stack", "deeper"): stack(4096 + 256),
        }
        for step in steps.values():
            step()
        for workload in ("stack", "streaming", "train"):
            steps[workload, "added"] = with_added_kernel(steps[workload, "same"])
        steps["stack", "rare"] = with_added_kernel(steps["stack", "same"], RARE)
        for heat, ((workload, variant), step) in itertools.product(STEPS, steps.items()):
            if heat == "cool" if workload in HOST_BOUND else heat == "hot" or variant == "same":
                record(step, heat, square, folder / f"{workload}.{variant}.{heat}.{process}.json.gz")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
