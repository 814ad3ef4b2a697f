"""Measures kernels one by one, against the times that analysis/model/rates.py gives them. Needs a CUDA GPU.

    python benchmarks/rates.py

Each row has the median, the least and the most of predicted over measured time.
"""

import statistics
import tempfile
from functools import partial

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

import graphprof
from graphprof.analysis.diagnose import diagnose
from graphprof.analysis.model.graph import Units
from graphprof.analysis.model.rates import ATTENTION_FIXED_NS, Rates
from graphprof.trace.read import read_trace

CALLS = 4
PRODUCTS = [
    *((8, 1024, 1024), (256, 256, 256), (2048, 256, 256), (1024, 1024, 1024), (4096, 768, 3072), (768, 4096, 768)),
    *((4096, 4096, 4096), (8192, 768, 50304), (65536, 64, 64), (32768, 256, 1024), (16384, 384, 1536)),
]
HEADS = (8, 12, 1024, 64), (2, 16, 2048, 128), (32, 12, 128, 64), (64, 6, 197, 64), (16, 8, 512, 32)


def measured_ns(call):
    """In a graph, so that the host has no part in it."""
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(CALLS):
            call()
    times = []
    for _ in range(3):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(100_000)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e6 / CALLS)
    return statistics.median(times)


def rates_of_this_gpu():
    with tempfile.TemporaryDirectory() as folder:
        with graphprof.session(folder) as session:
            torch.ones(8, device="cuda")
        return Rates(diagnose(read_trace(str(session.paths[0]))).devices[0].kernels)


def cases(rates, units):
    """A kind of kernel, a call of one, and its predicted time."""
    dtype = torch.bfloat16 if units == Units.HALF else torch.float32
    random = partial(torch.randn, device="cuda", dtype=dtype)
    for m, k, n in PRODUCTS:
        predicted = rates.product_ns(units, np.float64(2 * m * k * n), (m * k + k * n + m * n) * dtype.itemsize)
        yield "product", partial(torch.nn.functional.linear, random(m, k), random(n, k)), predicted
    for batch, heads, tokens, width in HEADS:
        predicted = ATTENTION_FIXED_NS + 4 * batch * heads * tokens**2 * width / rates.attention_rate(units)
        yield "attention", partial(scaled_dot_product_attention, *random(3, batch, heads, tokens, width)), predicted
    for size in 1 << 10, 1 << 18, 1 << 24, 1 << 27:
        yield "sum of two", partial(torch.add, *random(2, size)), rates.streaming_ns(3 * size * dtype.itemsize)


def main():
    rates = rates_of_this_gpu()
    for units in rates.peaks:
        torch.backends.cuda.matmul.allow_tf32, ratios = units == Units.TF32, {}
        for kind, call, predicted in cases(rates, units):
            ratios.setdefault(kind, []).append(predicted / measured_ns(call))
        for kind, found in ratios.items():
            print(f"{units.name:8} {kind:11} {statistics.median(found):.2f} ({min(found):.2f} to {max(found):.2f})")


if __name__ == "__main__":
    main()
