"""The most that a GPU can do, from the makers' data sheets. Rates are for dense matrices."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from graphprof.trace.model import GpuProperties

# Floating-point operations that one multiprocessor can do in one clock. "half" is float16 or bfloat16, "byte" is
# float8 or int8, and "float32" uses no tensor cores.
_VOLTA = {"float64": 64, "float32": 128, "half": 1024}
_TURING = {"float32": 128, "half": 1024, "byte": 2048}
_A100 = {"float64": 128, "float32": 128, "tf32": 1024, "half": 2048, "byte": 4096}
_AMPERE_ADA = {"float32": 256, "tf32": 512, "half": 1024, "byte": 2048}
_HOPPER = {"float64": 256, "float32": 256, "tf32": 2048, "half": 4096, "byte": 8192}
_BLACKWELL = {"float64": 128, "float32": 256, "tf32": 4096, "half": 8192, "byte": 16384}
_CDNA2 = {"float64": 256, "float32": 256, "half": 1024, "byte": 1024}
_CDNA3 = {"float64": 256, "float32": 256, "tf32": 1024, "half": 2048, "byte": 4096}


class _Model(NamedTuple):
    name: str  # a pattern
    per_clock: Mapping[str, int]
    sms: int
    gb_per_s: int
    mhz: int  # the clock behind the data sheet's figures for tensor cores
    top_mhz: int = 0  # the clock behind those for float32 and float64, where it is higher


# The first match wins. An MI250 is two GPUs to a program, and its row is for one of them.
_MODELS = (
    _Model(r"V100-PCIE", _VOLTA, 80, 900, 1380),
    _Model(r"V100-(SXM2|DGXS)", _VOLTA, 80, 900, 1530),
    _Model(r"\bT4\b", _TURING, 40, 320, 1590),
    _Model(r"\bA[18]00.80GB.PCI[eE]", _A100, 108, 1935, 1410),
    _Model(r"\bA[18]00\b.*80GB", _A100, 108, 2039, 1410),
    _Model(r"\bA[18]00\b", _A100, 108, 1555, 1410),
    _Model(r"\bL4\b", _AMPERE_ADA, 58, 300, 2040),
    _Model(r"\bL40S\b", _AMPERE_ADA, 142, 864, 2520),
    _Model(r"\bH[18]00 PCI[eE]", _HOPPER, 114, 2000, 1620, 1755),
    _Model(r"\bH100 (80GB HBM3|SXM)", _HOPPER, 132, 3350, 1830, 1980),
    _Model(r"\bH200\b(?! NVL)", _HOPPER, 132, 4800, 1830, 1980),
    _Model(r"\bB200\b", _BLACKWELL, 148, 7700, 1856, 1980),
    _Model(r"MI2(10|50)", _CDNA2, 104, 1638, 1700),
    _Model(r"MI300A", _CDNA3, 228, 5300, 2100),
    _Model(r"MI300X", _CDNA3, 304, 5300, 2100),
    _Model(r"MI325X", _CDNA3, 304, 6000, 2100),
)
# ROCm often gives no name, or "AMD Radeon Graphics". By architecture, compute units and GiB of memory:
_UNNAMED = {
    ((9, 0), 104, 64): "MI250",
    ((9, 0), 110, 64): "MI250X",
    ((9, 4), 304, 192): "MI300X",
    ((9, 4), 304, 256): "MI325X",
}
_A100_LARGE_BYTES = 60 * 2**30  # between the two sizes; some boards' names give neither


@dataclass(frozen=True)
class Peaks:
    per_clock: Mapping[str, int]  # of the whole GPU, by type of arithmetic
    tensor_mhz: float
    top_mhz: float
    bytes_per_ns: float | None  # None for a partition of a GPU

    def rated_mhz(self, arithmetic: str) -> float:
        return self.top_mhz if arithmetic in ("float32", "float64") else self.tensor_mhz

    def flops_per_ns(self, arithmetic: str) -> float | None:
        """The peak rate for this arithmetic, at the data sheet's clock."""
        per_clock = self.per_clock.get(arithmetic)
        return per_clock * self.rated_mhz(arithmetic) / 1000 if per_clock else None


def peaks_of(gpu: GpuProperties | None) -> Peaks | None:
    """None for a GPU that is not in the table. The count of multiprocessors is the trace's, where it has one."""
    if gpu is None:
        return None
    name = gpu.name
    if name in ("", "AMD Radeon Graphics") and gpu.capability and gpu.sms and gpu.memory_bytes:
        name = _UNNAMED.get((gpu.capability, gpu.sms, round(gpu.memory_bytes / 2**30)), "")
    elif "A100" in name and (gpu.memory_bytes or 0) > _A100_LARGE_BYTES:
        name += " 80GB"
    model = next((model for model in _MODELS if re.search(model.name, name)), None)
    if model is None or ("MIG" in name and not gpu.sms):
        return None
    sms = gpu.sms or model.sms
    per_clock = {arithmetic: flops * sms for arithmetic, flops in model.per_clock.items()}
    return Peaks(per_clock, model.mhz, model.top_mhz or model.mhz, model.gb_per_s if sms >= model.sms else None)
