"""What `watch` costs a step, and whether it finds planted slowdowns. Exits 1 on a missed target.

python benchmarks/watch.py cost         with no GPU, the time of step(); with one, also that of a launch-bound step
python benchmarks/watch.py find DIR     needs a CUDA GPU with a power cap, for about half a minute
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

import graphprof

MOST_US_WITH_NO_GPU, MOST_SHARE = 20, 0.01
STEP_S = 0.004
ROUNDS, STEPS_A_ROUND = 25, 40  # short rounds in turn, since the host's own speed drifts by far more than 1%


def launch_bound_step():
    x = torch.ones(64, 64, device="cuda")

    def step(launches):
        for _ in range(launches):
            x.mul_(1.0)

    step(1000)
    launches = round(1000 * STEP_S / min(seconds(lambda: step(1000)) for _ in range(5)))
    return lambda: step(launches)


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def cost():
    with tempfile.TemporaryDirectory() as folder, graphprof.watch(folder) as watch:
        bare_us = 1e6 * seconds(lambda: [watch.step() for _ in range(200_000)]) / 200_000
    print(f"With no GPU in use, step() takes {bare_us:.1f} us (target {MOST_US_WITH_NO_GPU})")
    if not torch.cuda.is_available():
        return bare_us <= MOST_US_WITH_NO_GPU
    step, ratios, calls = launch_bound_step(), [], []

    def rounds(after_step):
        # The mean of all but the slowest tenth keeps the watchdog's cost, which falls on one step in six.
        times = sorted(seconds(lambda: (step(), calls.append(seconds(after_step)))) for _ in range(STEPS_A_ROUND))
        return statistics.fmean(times[: -STEPS_A_ROUND // 10])

    in_step = []
    for _ in range(ROUNDS):
        before = rounds(lambda: None)
        with tempfile.TemporaryDirectory() as folder, graphprof.watch(folder, max_traces=0) as watch:
            rounds(watch.step)
            watched = rounds(watch.step)
            in_step += calls[-STEPS_A_ROUND:]
        ratios.append(2 * watched / (before + rounds(lambda: None)) - 1)
    low, share, high = statistics.quantiles(ratios)
    print(f"With a GPU, step() takes {1e6 * statistics.fmean(in_step):.1f} us of a step of {1e3 * before:.2f} ms")
    print(f"Watched, the step takes {share:+.2%} longer (quartiles {low:+.2%}, {high:+.2%}; target {MOST_SHARE:.0%})")
    return bare_us <= MOST_US_WITH_NO_GPU and share <= MOST_SHARE


class Rows(torch.utils.data.Dataset):
    def __init__(self, slow_from):
        self.slow_from = slow_from

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(0.016 * (index >= self.slow_from))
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
        for number in range(2000):
            if number == 600:  # the same kernel draws far more power on random numbers than on zeros
                data.copy_(a)
            (data @ data)[0, 0].item()
            watch.step()
    return watch.report


def find(folder):
    wanted = {
        "clean": (lambda path: train(path, 3000), set()),
        "faults": (
            lambda path: train(path, 2400, stalls=(400, 800, 1200), recompile_at=1500, slow_from=2000),
            {("python", False), ("compile", False), ("dataloader", True)},
        ),
        "heat": (heat, {("throttle", True)}),
    }
    is_right = True
    for name, (job, causes) in wanted.items():
        report = job(Path(folder, name))
        print(f"\n{name}\n{report}")
        is_right &= {(each.cause, each.lasting) for each in report.watch.slow_steps} == causes
    return is_right


if __name__ == "__main__":
    sys.exit(not (cost() if sys.argv[1] == "cost" else find(sys.argv[2])))
