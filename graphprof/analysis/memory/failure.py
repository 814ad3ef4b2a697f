"""Why the allocator ran out of memory."""

import numpy as np

from graphprof.analysis.base.nest import NONE
from graphprof.analysis.memory.usage import Usage
from graphprof.common.units import byte_size
from graphprof.results.memory import OutOfMemory, device_name
from graphprof.trace.model import CPU, AllocationKind, CallRole

# Any allocator leaves this share of its memory between blocks. A program that needs that too has run full.
USUAL_WASTE = 0.02


def last_failure(usage: Usage) -> int | None:
    """cuDNN asks for workspaces that may not fit, and takes a smaller one within the same op. That is no failure."""
    ledger = usage.ledger
    failed, made = np.flatnonzero(ledger.kind == AllocationKind.FAIL), np.flatnonzero(ledger.allocates)
    following = np.r_[made, 0][np.searchsorted(made, failed)]
    outermost = usage.diagnosis.origins.ops.outermost
    op, next_op = (outermost(usage.sites.op_row[events]) for events in (failed, following))
    stack = ledger.stack[failed]
    in_convolution = [any("modules/conv.py" in frame for frame in each) for each in usage.stacks]
    retried = np.array([*in_convolution, False])[stack] & (stack == ledger.stack[following])
    failed = failed[~np.where(op != NONE, op == next_op, retried)]
    return int(failed[-1]) if len(failed) else None


def free_bytes(usage: Usage, moment: int) -> int:
    """Reserved, but in no tensor and no private pool."""
    unused = int(usage.ledger.reserved[moment] - usage.ledger.allocated[moment])
    return max(unused - (usage.pools.private_idle_bytes if usage.pools else 0), 0)


def uses_graphs(usage: Usage) -> bool:
    return bool(len(usage.diagnosis.activity.calls(CallRole.GRAPH_LAUNCH, CallRole.BEGIN_CAPTURE)))


def out_of_memory(usage: Usage, moment: int) -> OutOfMemory:
    ledger, sites = usage.ledger, usage.sites
    wanted, allocated, reserved = (int(each[moment]) for each in (ledger.requested, ledger.allocated, ledger.reserved))
    free, phase = free_bytes(usage, moment), usage.phase(moment)
    op, line, went_on = sites.name(sites.op[moment]), sites.name(sites.line[moment]), ledger.allocates[moment:].any()
    held = f"tensors held {byte_size(allocated)} of the {byte_size(reserved)} reserved"
    if usage.pools and usage.pools.private_idle_bytes > 0:
        held += f", and CUDA graphs' private pools another {byte_size(usage.pools.private_idle_bytes)}"
    capacity = usage.capacity_bytes
    if ledger.device == CPU:
        reason, why = "full", "The system refused that much."
    elif free < max(wanted, USUAL_WASTE * reserved) or wanted > (capacity or wanted):
        reason, why = "full", f"Memory was full: {held}."
    elif usage.pools is None and uses_graphs(usage):
        reason = "unknown"
        why = f"The trace does not say why: {held}, and the rest is fragmented or in CUDA graphs' private pools."
    else:
        reason, why = "fragmented", f"Memory was fragmented: {held}, and no piece of the free {byte_size(free)} fitted."
    message = f"{device_name(ledger.device)} ran out of memory when "
    message += f"{' at '.join(filter(None, [op, line])) or 'the program'} asked for {byte_size(wanted)}. {why}"
    message += " The program went on." * bool(went_on)
    time = int(ledger.time[moment])
    return OutOfMemory(reason, wanted, allocated, reserved, time, phase, op, line, bool(went_on), message)  # type: ignore[arg-type]
