"""What graphprof.session() adds to a launch-bound step, beside plain torch.profiler. Needs a CUDA GPU.

    python benchmarks/sampler_overhead.py [--seconds 60] [--probe]

The two sides take turns in short windows, in alternating order, so that drift in the machine cancels. Exits 1 if
the overhead is 1% or more.
"""

import argparse
import gzip
import statistics
import sys
import tempfile
import time

import torch

import graphprof

# Just over four periods of the sampler, so that each window holds its fair share of samples.
WINDOW_S = 0.205
MOST_OVERHEAD = 0.01


def seconds_per_step(profiler, step):
    with profiler:
        steps, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < WINDOW_S:
            step()
            steps += 1
    return elapsed / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60, help="how long to measure for")
    parser.add_argument("--probe", action="store_true", help="with probe_clock=True")
    args = parser.parse_args()
    x = torch.zeros(256, device="cuda")

    def step():
        for _ in range(50):
            x.add_(1)

    seconds_per_step(torch.profiler.profile(), step)  # the first profiler takes seconds to start
    ratios, plain_times = [], []
    until = time.perf_counter() + args.seconds
    while time.perf_counter() < until or len(ratios) < 5:
        with tempfile.TemporaryDirectory() as folder:
            session = graphprof.session(folder, probe_clock=args.probe)
            sides = [session, torch.profiler.profile()]
            order = (0, 1) if len(ratios) % 2 else (1, 0)
            times = {side: seconds_per_step(sides[side], step) for side in order}
            with gzip.open(session.paths[0]) as trace:
                if b"SM clock" not in trace.read(1 << 16):
                    sys.exit("The clock was not sampled, so there is nothing to measure. Is NVML available?")
        ratios.append(times[0] / times[1])
        plain_times.append(times[1])
    overhead = statistics.median(ratios) - 1
    ordered, reach = sorted(ratios), round(0.98 * len(ratios) ** 0.5)
    low, high = ordered[max(len(ratios) // 2 - reach, 0)], ordered[min(len(ratios) // 2 + reach, len(ratios) - 1)]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"A step of 50 tiny kernels takes {statistics.median(plain_times) * 1e6:.0f} us under torch.profiler.")
    print(f"The session adds {overhead:+.2%} (95% interval {low - 1:+.2%} to {high - 1:+.2%}, {len(ratios)} pairs).")
    return 0 if overhead < MOST_OVERHEAD else 1


if __name__ == "__main__":
    sys.exit(main())
