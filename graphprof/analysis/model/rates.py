"""How long a kernel would take, from its arithmetic and its bytes.

The shares and fixed times were measured on an H100 by benchmarks/rates.py. Other GPUs get the same shares of their
own peaks.
"""

import re

import numpy as np

from graphprof.analysis.busy.kernels import Kernels
from graphprof.analysis.model.graph import StepGraph, Units
from graphprof.common.units import US
from graphprof.trace.model import Floats, Ints, Mask

# Of the data sheet's peak, for a large product. TF32's is the mean of a forward and a slower backward pass.
PRODUCT_SHARES = {Units.FLOAT32: 0.75, Units.TF32: 0.64, Units.HALF: 0.78}
PRODUCT_FIXED_NS = {Units.FLOAT32: 6 * US, Units.TF32: 5 * US, Units.HALF: 3 * US}
# Of the same peaks, for fused attention with no mask.
ATTENTION_SHARES = {Units.FLOAT32: 0.47, Units.HALF: 0.4}
ATTENTION_FIXED_NS = 6 * US
BANDWIDTH_SHARE = 0.9
STREAM_FIXED_NS = 1_300  # the shortest kernel
# In a graph a kernel follows the one before after this gap, but no node takes less than that long. Models that were
# traced eagerly and then timed as one graph gave 1,750 ns on an H200, and less on an H100.
GRAPH_GAP_NS, SHORTEST_NODE_NS = 100, 1_650
MAX_QUEUED_GAP_NS = 10 * US  # a longer usual gap is a wait for something, not the GPU's own latency
# What pinned copies reach, in GB/s, by the first digit of the compute capability: PCIe 5 from Hopper on, PCIe 4 with
# Ampere, PCIe 3 before.
PINNED_RATES = {9: 54, 8: 24, 0: 12}

# How far a kernel's new length may be off, as a factor either way.
SPREAD_WHERE_MEASURED, SPREAD_BY_PEAKS, SPREAD_WITH_NO_PEAKS = 1.25, 1.5, 2.0
_MEASURED_ON = re.compile(r"\bH(100 80GB HBM3|200)\b")
# A GPU that is not in the table of peaks is taken for a desktop card, in flops and bytes a ns for each multiprocessor.
_DESKTOP = {Units.FLOAT32: 450, Units.TF32: 600, Units.HALF: 1300}
_DESKTOP_BYTES, _DESKTOP_SMS = 8, 80
# Its own kernels may show that it is faster. A shorter kernel than this may have found its data in the cache.
_TELLING_NS = 50 * US
_FAST_QUANTILE = 0.9  # the very fastest kernel may be one whose work was miscounted
_PEAK_NAMES = {Units.FLOAT32: "float32", Units.TF32: "tf32", Units.HALF: "half"}
_NO_TENSOR_CORES = re.compile(r"GTX|\bT\d{3,4}\b|\bMX\d")  # Turing chips that were made without them
_FROM_VOLTA = re.compile(r"volta_|turing_|ampere_|sm(7[05]|[89]\d|1\d\d)_|cutlass_[78]\d")
_FROM_AMPERE = re.compile(r"ampere_|sm([89]\d|1\d\d)_|cutlass_8\d")


class Rates:
    def __init__(self, kernels: Kernels, traced: StepGraph | None = None) -> None:
        peaks, gpu, device = kernels.peaks, kernels.gpu, kernels.device
        sms = (gpu and gpu.sms) or _DESKTOP_SMS
        is_rocm = device.trace.platform == "rocm"
        # AMD numbers its chips differently. All that are in use have bfloat16, and PCIe 4 or later.
        self.generation = 8 if is_rocm else gpu.capability[0] if gpu and gpu.capability else 0
        if not self.generation:
            self.generation = 8 if device.named(_FROM_AMPERE).any() else 7 if device.named(_FROM_VOLTA).any() else 0
        if peaks:
            self.peaks = {units: peak for units, name in _PEAK_NAMES.items() if (peak := peaks.flops_per_ns(name))}
            self.spread = SPREAD_WHERE_MEASURED if gpu and _MEASURED_ON.search(gpu.name) else SPREAD_BY_PEAKS
        else:
            generation = 0 if is_rocm or (gpu and _NO_TENSOR_CORES.search(gpu.name)) else self.generation
            has = {Units.FLOAT32: True, Units.TF32: generation >= 8, Units.HALF: generation >= 7}
            self.peaks = {units: float(rate * sms) for units, rate in _DESKTOP.items() if has[units]}
            self.spread = SPREAD_WITH_NO_PEAKS
        self.bytes_per_ns = BANDWIDTH_SHARE * ((peaks and peaks.bytes_per_ns) or _DESKTOP_BYTES * sms)
        if traced is not None and not peaks:
            self._raise_to(traced)

    def _raise_to(self, traced: StepGraph) -> None:
        """The guessed peaks become at least what the trace's own kernels reached."""
        is_telling = traced.length >= _TELLING_NS
        for units, share in PRODUCT_SHARES.items():
            if reached := _best_rate(traced.flops, traced.length, is_telling & (traced.units == units)):
                self.peaks[units] = max(self.peaks.get(units, 0), reached / share)
        self.bytes_per_ns = max(self.bytes_per_ns, _best_rate(traced.bytes, traced.length, is_telling))

    def product_ns(self, units: Units, flops: Floats, moved: Floats) -> Floats:
        """Near the ridge a kernel hides neither its arithmetic nor its loads wholly behind the other."""
        by_arithmetic = flops / (PRODUCT_SHARES[units] * self.peaks[units])
        return PRODUCT_FIXED_NS[units] + np.cbrt(by_arithmetic**3 + (np.nan_to_num(moved) / self.bytes_per_ns) ** 3)

    def product_flops(self, units: Ints, length: Floats) -> Floats:
        """For products with no recorded shapes: the arithmetic that would take this long."""
        rate = [PRODUCT_SHARES[each] * self.peaks[each] if each in self.peaks else np.nan for each in Units]
        fixed = [PRODUCT_FIXED_NS.get(each, 0) for each in Units]
        return np.maximum(length - np.array(fixed)[units], 0) * np.array(rate)[units]

    def attention_rate(self, units: Units) -> float:
        """The rate of fused attention, in flops a ns. Fused attention has no use for TF32's speed."""
        units = Units.HALF if units == Units.HALF and units in self.peaks else Units.FLOAT32
        return ATTENTION_SHARES[units] * self.peaks[units]

    def streaming_ns(self, moved: Floats) -> Floats:
        return STREAM_FIXED_NS + moved / self.bytes_per_ns

    @property
    def pinned_bytes_per_ns(self) -> float:
        return next(rate for least, rate in PINNED_RATES.items() if self.generation >= least)


def _best_rate(work: Floats, length: Floats, among: Mask) -> float:
    rates = (work / np.maximum(length, 1))[among & (work > 0)]
    return float(np.quantile(rates, _FAST_QUANTILE)) if len(rates) else 0.0


def scaled(length: Floats, share: Floats | float) -> Floats:
    """A kernel's length with this share of its work. The time that any kernel takes stays."""
    return np.minimum(length, STREAM_FIXED_NS) + share * np.maximum(length - STREAM_FIXED_NS, 0)


def gaps_in_a_graph(graph: StepGraph) -> Floats:
    """A long gap is a wait for something, which a graph does not end."""
    gap = np.maximum(SHORTEST_NODE_NS - graph.length / np.maximum(graph.launches, 1), GRAPH_GAP_NS)
    return np.where(graph.gap <= MAX_QUEUED_GAP_NS, np.minimum(graph.gap, gap), graph.gap)
