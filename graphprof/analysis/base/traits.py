"""What kind of program and recording a trace comes from, so that a remedy fits it."""

import re
from functools import cached_property

from graphprof.analysis.base import names
from graphprof.trace.model import HostKind, Trace

_TORCH_KERNELS = re.compile(r"at::native|^triton_(poi|red|per|tem)_")
_GGML_KERNELS = re.compile(r"ggml|mul_mat_(vec|q\b)|k_bin_bcast|k_get_rows")
# The ops, frames and step marks of vLLM and SGLang.
_SERVER_NAMES = re.compile(
    r"(vllm|sglang|sgl_kernel)::|(.*/)?(vllm|sglang)/.*\.py\(|step\[[A-Z_0-9]+ bs=|execute_(\d+_)?context_\d+\("
)


class ProgramTraits:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def has_stacks(self) -> bool:
        return bool((self._trace.host.kind == HostKind.PYTHON).any() or (self._trace.details.stack >= 0).any())

    @cached_property
    def is_torch(self) -> bool:
        trace = self._trace
        has_ops = any(name.startswith("aten::") for name in trace.names)
        return has_ops or bool(names.matching(trace.names, trace.work.name, _TORCH_KERNELS).any())

    @cached_property
    def is_llama_cpp(self) -> bool:
        return not self.is_torch and bool(names.matching(self._trace.names, self._trace.work.name, _GGML_KERNELS).any())

    @property
    def is_xla(self) -> bool:
        """JAX or TensorFlow, which leave graphs to their compiler."""
        return self._trace.profiler in ("jax", "xplane") and not self.is_torch

    @cached_property
    def is_server(self) -> bool:
        """Whether the program is a server, whose model runs in workers where the user cannot put a session."""
        return any(map(_SERVER_NAMES.match, self._trace.names))

    @property
    def has_torch_cuda(self) -> bool:
        """Whether torch.cuda drives this kind of device, as it does NVIDIA's and AMD's."""
        return self._trace.platform in ("cuda", "rocm")

    @cached_property
    def fits_session(self) -> bool:
        """Whether graphprof.session(), which is torch.profiler, can record this program."""
        return not self.is_server and (self.is_torch or (self._trace.profiler == "kineto" and not self.is_llama_cpp))

    @cached_property
    def graphs_were_off(self) -> bool:
        record = self._trace.record
        return record is not None and not record.graphs and any(switch.state == "off" for switch in record.switches)

    @property
    def has_unprofiled_step(self) -> bool:
        return self._trace.record is not None and self._trace.record.unprofiled_step_ns is not None

    @property
    def graph_name(self) -> str:
        return {"cuda": "CUDA graph", "rocm": "HIP graph"}.get(self._trace.platform or "", "device graph")

    @property
    def smi(self) -> str:
        """The maker's tool for clocks, power and processes."""
        if self._trace.is_nvidia:
            return "nvidia-smi"
        return "amd-smi" if self._trace.platform == "rocm" else "the device's monitoring tool"

    @property
    def session_records_clock(self) -> bool:
        """A session reads the clock through NVML, so only on NVIDIA's GPUs."""
        return self.fits_session and self._trace.is_nvidia

    @property
    def how_to_see_graphs(self) -> str:
        """How to record with replay off, as the start of a sentence."""
        return "Record with graphprof.session()" if self.fits_session else "Start the program with `graphprof run`"

    @property
    def is_rocprof(self) -> bool:
        return self._trace.profiler in ("rocprofv3", "rocpd")

    @property
    def how_to_record_launches(self) -> str:
        """Advice on recording launches, as the start of a sentence."""
        return "Record with `rocprofv3 --runtime-trace`" if self.is_rocprof else "Record both CPU and GPU activity"

    @property
    def how_to_see_the_code(self) -> str:
        """A sentence to add to a remedy that could name no source line, or nothing where there is no more to get."""
        if self.has_stacks:
            return ""
        if self.is_torch and self._trace.profiler == "kineto":
            return " Record with with_stack=True to see the line."
        if self.is_rocprof:
            return " A ROCTx range around the code would name it."
        return " An NVTX range around the code would name it." if self._trace.profiler == "nsys" else ""
