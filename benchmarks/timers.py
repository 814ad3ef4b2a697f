"""graphprof.bench beside Triton's timers, against a reference paced by hand. Needs a CUDA GPU and Triton.

    python benchmarks/timers.py

Exits 1 unless, for the GEMM and attention, cool and straight after 3 s of full load, every mode is within 1.5% of
the reference and of the other modes, in at most 2 s a call. The 10 us kernel is only reported: an event pair costs
a large share of it, so the modes measure different things.
"""

import statistics
import sys
import time

import torch
from triton.testing import do_bench, do_bench_cudagraph

import graphprof

MODES = ("events", "graph", "cupti")
MOST_ERROR, MOST_SECONDS, LOAD_SECONDS = 0.015, 2.0, 3.0


def workloads():
    a, b = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.bfloat16)
    q, k, v = torch.randn(3, 4, 16, 8192, 128, device="cuda", dtype=torch.bfloat16)
    x, y = torch.randn(2, 1536, 1536, device="cuda", dtype=torch.bfloat16)
    return {
        "GEMM 8192^3 bf16": (lambda: a @ b, True),
        "attention 4x16x8192x128": (lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v), True),
        "10 us kernel (GEMM 1536^3)": (lambda: x @ y, False),
    }


def paced_by_hand(fn, *, short, samples=30):
    """One warm call, one timed call, then a sleep of 10 ms, or of four calls if that is longer."""
    times = []
    for _ in range(samples):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        if short:  # the warm call would end before the host had queued the timed one
            torch.cuda._sleep(2_000_000)
        fn()
        start.record()
        fn()
        end.record()
        torch.cuda.synchronize()
        times.append(start.elapsed_time(end))
        time.sleep(max(0.010, 4 * times[-1] / 1000))
    return statistics.median(times)


def load(fn):
    until = time.perf_counter() + LOAD_SECONDS
    while time.perf_counter() < until:
        for _ in range(20):
            fn()
        torch.cuda.synchronize()


def timed(timer, *args, **options):
    started = time.perf_counter()
    return timer(*args, **options), time.perf_counter() - started


def compare(name, fn, heater):
    """Prints one workload's rows, and returns whether it meets the targets. With no heater it is only timed cool."""
    fn()
    torch.cuda.synchronize()
    time.sleep(1)
    reference = paced_by_hand(fn, short=heater is None)
    print(f"\n{name}\n  {'paced by hand':<28}{reference:9.4f} ms")

    def row(label, ms, seconds, more=""):
        print(f"  {label:<28}{ms:9.4f} ms {ms / reference - 1:+7.1%} {seconds:5.2f} s  {more}".rstrip())

    met = True
    for hot in (False, True) if heater else (False,):
        times = []
        for mode in MODES:
            if hot:
                load(heater)
            timing, seconds = timed(graphprof.bench, fn, mode)
            more = f"{timing.clock_mhz:.0f} MHz, {timing.dropped} of {len(timing.samples)} dropped"
            row(f"bench {mode}{', after load' if hot else ''}", timing.median_ms, seconds, more)
            times.append(timing.median_ms)
            met &= abs(timing.median_ms / reference - 1) <= MOST_ERROR and seconds <= MOST_SECONDS
        met &= max(times) / min(times) - 1 <= MOST_ERROR
    for timer in (do_bench, do_bench_cudagraph):
        time.sleep(1)
        row(timer.__name__, *timed(timer, fn, return_mode="median"))
    if heater:
        timing, seconds = timed(graphprof.bench, fn, sustained=True)
        row("bench, sustained time", timing.sustained_ms, seconds, f"{timing.sustained_clock_mhz:.0f} MHz")
    return met


def main():
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    cases = workloads()
    heater = cases["GEMM 8192^3 bf16"][0]
    results = {name: compare(name, fn, heater if judged else None) for name, (fn, judged) in cases.items()}
    missed = [name for name, (_, judged) in cases.items() if judged and not results[name]]
    print("\nMissed: " + "; ".join(missed) if missed else "\nEvery target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
