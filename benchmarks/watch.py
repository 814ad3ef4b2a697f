"""What `watch` costs a step, and whether it finds planted slowdowns. Exits 1 on a missed target.

python benchmarks/watch.py cost         with no GPU, the time of step(); with one, also that of a launch-bound step
python benchmarks/watch.py find DIR [clean|faults|heat]...     needs a CUDA GPU, for about a minute
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

import graphprof

MOST_US_WITH_NO_GPU, MOST_SHARE = 20, 0.01
STEP_S = 0.004
ROUNDS, SLICES, STEPS_A_SLICE, PIECES = 8, 8, 25, 20
LONGEST_PIECE_S = 0.002  # a longer one is a stall of the machine


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def interruptions(piece, after_step):
    """How much longer a slice of steps takes than its median piece foretells. The host's own speed drifts by far more
    than 1%, and this leaves that out."""
    edges = [time.perf_counter()]
    for _ in range(STEPS_A_SLICE):
        for number in range(PIECES):
            piece()
            if number == PIECES - 1:
                after_step()
            edges.append(time.perf_counter())
    times = [min(end - start, LONGEST_PIECE_S) for start, end in itertools.pairwise(edges)]
    return statistics.fmean(times) / statistics.median(times) - 1


def cost():
    with tempfile.TemporaryDirectory() as folder, graphprof.watch(folder) as watch:
        bare_us = 1e6 * seconds(lambda: [watch.step() for _ in range(200_000)]) / 200_000
    print(f"With no GPU in use, step() takes {bare_us:.1f} us (target {MOST_US_WITH_NO_GPU})")
    if not torch.cuda.is_available():
        return bare_us <= MOST_US_WITH_NO_GPU
    x = torch.ones(64, 64, device="cuda")
    launch_s = min(seconds(lambda: [x.mul_(1.0) for _ in range(1000)]) for _ in range(5)) / 1000
    launches, costs, calls = range(round(STEP_S / PIECES / launch_s)), [], []

    def slices(after_step, count=SLICES):
        return [interruptions(lambda: [x.mul_(1.0) for _ in launches], after_step) for _ in range(count)]

    for _ in range(ROUNDS):
        plain = slices(lambda: seconds(int))
        with tempfile.TemporaryDirectory() as folder, graphprof.watch(folder, max_traces=0) as watch:
            slices(watch.step, 4)  # until it knows the usual step, and has opened NVML
            watched = slices(lambda: calls.append(seconds(watch.step)))
        costs.append(statistics.fmean(watched) - statistics.fmean(plain))
    share, error = statistics.fmean(costs), statistics.stdev(costs) / ROUNDS**0.5
    mean_us, median_us = 1e6 * statistics.fmean(calls), 1e6 * statistics.median(calls)
    print(
        f"In a launch-bound step of 4 ms, step() takes {mean_us:.1f} us on average, and {median_us:.1f} at the median"
    )
    print(
        f"With its threads, the watch costs {share:.2%}, with a standard error of {error:.2%} (target {MOST_SHARE:.0%})"
    )
    return bare_us <= MOST_US_WITH_NO_GPU and share <= MOST_SHARE


class Rows(torch.utils.data.Dataset):
    def __init__(self, slow_from):
        self.slow_from = slow_from

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(0.024 * (index >= self.slow_from))
        return torch.zeros(8)


def flush_metrics():
    until = time.perf_counter() + 0.06
    while time.perf_counter() < until:
        pass


def train(folder, steps, stalls=(), recompile_at=None, slow_from=10**6):
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8))).cuda()
    optimizer, x = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(256, 256, device="cuda")
    loss = torch.compile(lambda y: y.square().mean(), backend="aot_eager", dynamic=False)
    with graphprof.watch(folder) as watch:
        for number, _ in zip(range(steps), torch.utils.data.DataLoader(Rows(slow_from), num_workers=2), strict=False):
            loss(model(x[:128] if number == recompile_at else x)).backward()
            optimizer.step()
            optimizer.zero_grad()
            if number in stalls:
                flush_metrics()
            watch.step()
    return watch.report


def heat(folder):
    a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    data = torch.zeros_like(a)
    (data @ data).sum().item()
    graphprof.cooldown(2)
    with graphprof.watch(folder) as watch:
        for number in range(4000):
            if number == 1000:  # the same kernel draws far more power on random numbers than on zeros
                data.copy_(a)
            (data @ data)[0, 0].item()
            watch.step()
    return watch.report


def find(folder, *chosen):
    wanted = {
        "clean": (lambda path: train(path, 3000), set()),
        "faults": (
            lambda path: train(path, 2000, stalls=(400, 700, 1000), recompile_at=1400, slow_from=1750),
            {("python", False), ("compile", False), ("dataloader", True)},
        ),
        "heat": (heat, {("throttle", True)}),
    }
    is_right = True
    for name in chosen or wanted:
        job, causes = wanted[name]
        report = job(Path(folder, name))
        print(f"\n{name}\n{report}")
        # Python collects garbage when it will, and that is a slow step indeed.
        is_right &= {(each.cause, each.lasting) for each in report.watch.slow_steps if each.cause != "gc"} == causes
    return is_right


if __name__ == "__main__":
    sys.exit(not (cost() if sys.argv[1] == "cost" else find(*sys.argv[2:])))
