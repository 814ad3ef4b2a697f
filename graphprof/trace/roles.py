"""What an event is, as far as its name tells. A reader that knows better fills the column itself."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np

from graphprof.common.record import COMPILE_MARK, COOLDOWN_MARK, GC_MARK, PROBE_MARK
from graphprof.trace.model import CallRole, Direction, HostRole, Ints, Pinning, WorkKind, WorkRole

# In each table the first pattern that is found in a name decides.
Rules = Mapping[IntEnum, str]

CALLS: Rules = {
    CallRole.KERNEL_LAUNCH: r"^(cu|hip)\w*Launch(Cooperative)?Kernel",
    CallRole.GRAPH_LAUNCH: r"GraphLaunch",
    CallRole.SYNC: (
        r"^(cu|hip)\w*(Device|Stream|Event|Ctx|Thread)Synchronize"
        r"|^(ur|pi)(Events?Wait|QueueFinish)|^ze\w+Synchronize"  # XPU
        r"|^synchronize(Stream|Event|Device)$"  # MTIA
    ),
    CallRole.GRAPH_BUILD: r"^(cu|cuda|hip)(Drv)?Graph(Instantiate|Upload|Add|Create|Exec(?!Destroy)|\w+NodeSetParams)",
    CallRole.ASYNC_COPY: r"^(cu|hip)\w*Memcpy\w*Async",
    CallRole.SYNC_COPY: r"^(cu|hip)\w*Memcpy",
    CallRole.MEMSET: r"^(cu|hip)\w*Memset",
    CallRole.ALLOCATOR: (
        r"^(cu|cuda|hip)(Ext)?(Malloc|Free|(Mem)?Host(Alloc|Malloc|Free|Register|Unregister)"
        r"|Mem(Alloc|Free|Create|Release|Map|Unmap|SetAccess|AddressReserve|AddressFree))"
    ),
    CallRole.STREAM_WAIT: r"StreamWait(Event|Value)| waitOnEvent$",
    CallRole.EVENT_RECORD: r"EventRecord|^recordEvent$",
    CallRole.POLL: r"(Event|Stream)Query",
    CallRole.MODULE_LOAD: r"(Module|Library)Load",
    CallRole.BEGIN_CAPTURE: r"StreamBeginCapture",
    CallRole.END_CAPTURE: r"StreamEndCapture",
}

HOST: Rules = {
    HostRole.STEP: r"^ProfilerStep#\d",
    HostRole.SERVER_STEP: r"^step\[[A-Z_0-9]+ bs=|^execute_(\d+_)?context_\d+\(",  # SGLang and TensorRT-LLM; vLLM
    HostRole.BATCH_WAIT: (
        r"^enumerate\(Data(Loader|Pipe)\)|^Dataloader$|dataloader\.py\(\d+\): (__next__|__iter__)$"
        r"|^## next_batch ##"  # TorchRec
        r"|Loop\]\.(train_dataloader|val|test|predict)(_dataloader_idx_\d+)?_next$|\bget_train_batch$"  # Lightning
    ),
    HostRole.SLEEP: r"^(<built-in function sleep>|(clock_)?nanosleep|u?sleep)$",
    HostRole.COOLDOWN: f"^{COOLDOWN_MARK}$",
    HostRole.PROBE: f"^{PROBE_MARK}$",
    HostRole.MODULE: r"^nn\.Module: ",
    HostRole.BACKWARD: r"^autograd::engine::evaluate_function",
    HostRole.GC: f"^({GC_MARK}|<built-in function collect>|gc collect)$",
    # torch times the recording of its CUDA graphs as it does its compiler's passes, but that compiles nothing.
    HostRole.COMPILE: (
        rf"^{COMPILE_MARK}$|^(?!CUDAGraph|cudagraph).*\(dynamo_timed\)$"
        r"|(_dynamo/convert_frame\.py\(\d+\): _compile|triton/compiler/compiler\.py\(\d+\): compile"
        r"|triton/runtime/autotuner\.py\(\d+\): _bench|triton_heuristics\.py\(\d+\): autotune_to_one_config)$"
        r"|compiler\.py:\d+ (backend_compile\w*|compile_or_get_cached)$"  # JAX
    ),
    HostRole.BOOKKEEPING: r"^ProfilerStep#|^graphprof::|^## Call CompiledFxGraph|^CUDAGraph|\(dynamo_timed\)$",
}

# CUPTI files these under the profiler's overhead, but they happen without a profiler too.
OVERHEAD: Rules = {
    HostRole.MODULE_LOAD: r"(?i)Loading|Driver Compiler",
    HostRole.QUEUE_FULL: r"(?i)Command Buffer Full",
}

# ROCm copies and fills memory with kernels of its own, and MTIA files all its work alike.
NOT_KERNELS: Rules = {
    WorkKind.COPY: r"^(__amd_rocclr_copy|Memcpy( |$)|dma_request$|Copy(Host|Device)To(Host|Device)$)",
    WorkKind.MEMSET: r"^(__amd_rocclr_fill|Memset( |$)|FillBuffer$)",
}

KERNELS: Rules = {
    # Inductor names a fused kernel after the ops around it, so its own kernels may mention a collective.
    WorkRole.COLLECTIVE: (
        r"^(?!triton_(poi|red|per|tem|for)_).*?(?:AllReduce|AllGather|ReduceScatter|AllToAll|"
        r"(?i:[nr]ccl|nvshmem|deep_ep|cross_device_reduce|\bhcom_|oneccl|"
        r"\bep::|\bint(er|ra)node(_ll)?::|"  # DeepEP, whatever namespace a project builds it into
        r"(?<![a-z])(all_?reduce|all_?gather|reduce_?scatter|all_?to_?all)))"
    ),
}

# "A" is a CUDA array, which is device memory, and "P" a peer GPU.
DIRECTIONS: Rules = {
    Direction.HOST_TO_DEVICE: r"(?i)Hto[DA]|H2D|Host[-_]?To[-_]?Device",
    Direction.DEVICE_TO_HOST: r"(?i)[DA]toH|D2H|Device[-_]?To[-_]?Host",
    Direction.PEER: r"(?i)PtoP|P2P",
    Direction.WITHIN_DEVICE: r"(?i)[DA]to[DA]|D2D|Device[-_]?To[-_]?Device",
    Direction.WITHIN_HOST: r"(?i)HtoH|H2H|Host-?To-?Host",
}

PINNINGS: Rules = {Pinning.PAGEABLE: "(?i)Pageable", Pinning.PINNED: "(?i)Pinned", Pinning.MANAGED: "(?i)Managed"}


def of_name(name: str, rules: Rules) -> int:
    """0 where no rule applies."""
    return next((value for value, pattern in rules.items() if re.search(pattern, name)), 0)


def of_names(names: Sequence[str], codes: Ints, rules: Rules) -> Ints:
    """`of_name` for a column of names. Each distinct name is looked at once."""
    searches = [(value, re.compile(pattern).search) for value, pattern in rules.items()] if len(codes) else []
    occurs = np.zeros(len(names), bool)
    occurs[codes] = True
    values = np.zeros(len(names), np.int8)
    for code in np.flatnonzero(occurs).tolist():
        values[code] = next((value for value, search in searches if search(names[code])), 0)
    return values[codes]
