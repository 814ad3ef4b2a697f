"""Edits that lower the peak. Each changes the sizes or lives of blocks, and the peak is then found again."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.nest import take
from graphprof.analysis.memory import checkpoint
from graphprof.analysis.memory.failure import free_bytes
from graphprof.analysis.memory.usage import GRADIENT, OTHER, PARAMETER, Usage
from graphprof.analysis.remedies import bf16, fused_optimizer
from graphprof.common.units import byte_size, count, duration
from graphprof.results.memory import Growing, MemoryRemedy, OutOfMemory
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CPU, Floats

MIN_SAVING_SHARE = 0.05  # of the peak; less is not worth an edit
CHUNKS = 8  # few enough that each chunk's product still fills the GPU

_BATCH_NORM = re.compile("batch_norm")
_LOSS = re.compile(r"^aten::(cross_entropy_loss|log_softmax)$")
_UPLOAD = re.compile(r"^aten::to$")
_LAYER = re.compile(r"^aten::(linear|matmul|addmm|mm)$")
_PRODUCT_BACKWARD = re.compile(r"(Addmm|Mm)Backward")
_LOGITS_SHARE = 0.45  # of the loss's largest block: logits in 16 bits are half of it
# Under autocast these give fp32 still, or give masks and indexes.
_STAYS_WIDE = re.compile(
    r"^aten::(to|add|embedding|softmax|log_softmax|\w+_loss\w*|max_pool\dd)$|(Loss|Softmax)Backward"
)

_CHECKPOINT = """import functools, torch.utils.checkpoint
for module in model.modules():
    if type(module).__name__ == {!r}:
        module.forward = functools.partial(torch.utils.checkpoint.checkpoint, module.forward, use_reentrant=False)"""
_CHUNKED_LOSS = f"""import torch.utils.checkpoint
def chunk_loss(hidden, targets):
    return torch.nn.functional.cross_entropy(head(hidden), targets, reduction="sum")
chunks = zip(hidden.flatten(0, -2).chunk({CHUNKS}), targets.flatten().chunk({CHUNKS}))
loss = sum(torch.utils.checkpoint.checkpoint(chunk_loss, *chunk, use_reentrant=False) for chunk in chunks)
loss = loss / (targets != -100).sum()"""
_ACCUMULATE = """for half_inputs, half_targets in zip(inputs.chunk(2), targets.chunk(2)):
    (loss_of(half_inputs, half_targets) / 2).backward()
optimizer.step()"""


def remedies(usage: Usage, failure: tuple[int, OutOfMemory] | None, growing: Sequence[Growing]) -> list[MemoryRemedy]:
    """What cures the failure or the leak comes first, and what changes results comes last."""
    least = MIN_SAVING_SHARE * max(usage.ledger.allocated.max(), 1)
    kinds = (_fused_optimizer, _chunked_loss, _checkpoint, _accumulation, _bf16)
    found = [remedy for kind in kinds for remedy in kind(usage) if remedy.saving_bytes >= least]
    found.sort(key=lambda remedy: (remedy.changes_results, -remedy.saving_bytes))
    return [*_expandable_segments(usage, failure), *_release(usage, growing), *found]


def _is_training(usage: Usage) -> bool:
    """Whether a backward pass ran, or memory ran out on the way to one. Ops are numbered only while autograd is on."""
    if len(usage.phases.pass_end):
        return True
    numbered = take(usage.trace.details.sequence, usage.diagnosis.origins.ops.outermost(usage.sites.op_row)) >= 0
    return usage.ledger.ends_in_failure and bool((numbered & usage.in_module).any() or usage.phases.zero_grad_spans)


def _has_batch_norm(usage: Usage, during: Intervals | None = None) -> bool:
    """Whether batch norm ran in this time on the host, or at all. A snapshot shows it only in its stacks."""
    trace = usage.trace
    if during is None:
        return any(map(_BATCH_NORM.search, itertools.chain(trace.names, *(stack[:1] for stack in usage.stacks))))
    return bool(during.holds(trace.host.start[names.matching(trace.names, trace.host.name, _BATCH_NORM)]).any())


def _saving(usage: Usage, change: Floats) -> int:
    allocated = usage.ledger.allocated
    return int(allocated.max() - max((allocated + change).max(), 0))


def _repeated_work(usage: Usage, time: Intervals, what: str) -> tuple[str, int | None]:
    """The cost, in the usual step, of running again what the host launched in this time."""
    ledger, work = usage.ledger, usage.trace.work
    launched = take(usage.trace.calls.start, usage.diagnosis.launches.call)
    again = time.holds(launched) & (work.device == ledger.device)
    step = np.searchsorted(ledger.time[usage.phases.step_edges], launched[again])
    by_step = np.bincount(step, (work.end - work.start)[again])
    ns = round(statistics.median_low(by_step[by_step > 0])) if by_step.any() and not ledger.ends_in_failure else 0
    return f"{what} runs twice" + (f", which adds {duration(ns)} a step on the GPU." if ns else "."), ns or None


def _expandable_segments(usage: Usage, failure: tuple[int, OutOfMemory] | None) -> Iterator[MemoryRemedy]:
    if failure and failure[1].reason == "fragmented" and not (usage.pools and usage.pools.expandable):
        yield MemoryRemedy(
            "expandable_segments",
            free_bytes(usage, failure[0]),
            "Let the allocator join its free pieces. Set this in the environment that starts the program.",
            "It costs time only while memory grows.",
            code="PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        )


def _release(usage: Usage, growing: Sequence[Growing]) -> Iterator[MemoryRemedy]:
    if not growing:
        return
    others = f" and {count(len(growing) - 1, 'other place')} allocate" if growing[1:] else " allocates"
    if usage.ledger.device == CPU:
        copy, cost = "`.detach().clone()` of the part that you need", "It costs only that copy."
    else:
        copy, cost = "`.detach().cpu()` of it", "A copy to the host waits for the GPU."
    advice = (
        f"Something keeps what {growing[0].where}{others}. Unless that is meant, keep `.item()` or {copy} "
        "instead: a tensor keeps its graph, and a slice keeps the whole tensor."
    )
    yield MemoryRemedy("release", sum(each.bytes for each in growing), advice, cost)


def _fused_optimizer(usage: Usage) -> Iterator[MemoryRemedy]:
    kinds = usage.phases.optimizer_names
    if len(kinds) == 1 and (kind := min(kinds)) in fused_optimizer.LEFT_SHARES:
        ledger = usage.ledger
        inside = usage.phases.optimizer & usage.phases.optimizer_spans.holds(ledger.time)
        yield MemoryRemedy(
            "fused_optimizer",
            _saving(usage, -ledger.level(inside[ledger.born] & (usage.part == OTHER))),
            f"Make {kind} with fused=True, which needs no temporary copy of its state.",
            "It is faster too.",
            code=fused_optimizer.code_for(kind),
        )


def _checkpoint(usage: Usage) -> Iterator[MemoryRemedy]:
    if not _is_training(usage):
        return
    if best := max(checkpoint.candidates(usage), key=lambda each: _saving(usage, each.change), default=None):
        normalises = _has_batch_norm(usage, best.time)
        yield MemoryRemedy(
            "checkpoint",
            _saving(usage, best.change),
            f"Checkpoint the {best.modules} {best.name} modules, so that each keeps only its input."
            + " Their batch norm would update its running statistics twice a step." * normalises,
            *_repeated_work(usage, best.time, "Their forward pass"),
            changes_results=normalises,
            code=_CHECKPOINT.format(best.name),
        )


def _chunked_loss(usage: Usage) -> Iterator[MemoryRemedy]:
    """The logits and all that is as large, from the last layer to its gradient, then exist a chunk at a time."""
    ledger, phases = usage.ledger, usage.phases
    born, size, in_loss = ledger.born, ledger.size, usage.made_in(_LOSS) & usage.of_the_batch
    if not in_loss.any() or not _is_training(usage):
        return
    large = usage.of_the_batch & (size >= _LOGITS_SHARE * size[in_loss].max())
    layers = born[usage.made_in(_LAYER) & large]
    start = np.unique(np.r_[0, layers][np.searchsorted(layers, born[in_loss & large])])
    start = start[start > 0]
    if not len(start):  # the logits do not come from a linear layer
        return
    # The last layer's gradient is done with the first large block that a product's backward node frees.
    never = len(ledger)
    passes = np.r_[phases.pass_start, never][np.searchsorted(phases.pass_start, start)]
    nodes = born[usage.made_in(_PRODUCT_BACKWARD)]
    node = np.r_[nodes, never][np.searchsorted(nodes, passes)]
    frees = np.sort(ledger.died[large])
    inside = ledger.during(1, start, np.r_[frees, never][np.searchsorted(frees, node)]) > 0
    chunked = usage.of_the_batch & inside[born] & ((large & phases.forward[born]) | inside[ledger.died - 1])
    # The layer's gradient now adds up over the chunks, beside each chunk's own.
    weight = size[inside[born] & ~usage.of_the_batch & phases.backward[born]].max(initial=0)
    change = -ledger.level(chunked) + inside * (ledger.level(chunked) / CHUNKS + weight)
    time = Intervals.union(ledger.time[start], ledger.time[passes - 1])
    yield MemoryRemedy(
        "chunked_loss",
        _saving(usage, change),
        f"Compute the last layer and the loss in {CHUNKS} chunks: the logits take "
        f"{byte_size(size[np.isin(born, start)].max())}, and the loss makes several copies.",
        *_repeated_work(usage, time, "That part of the forward pass"),
        code=_CHUNKED_LOSS,
    )


def _accumulation(usage: Usage) -> Iterator[MemoryRemedy]:
    """The second half runs with all the gradients alive, and makes each one again before it adds them."""
    ledger, phases = usage.ledger, usage.phases
    if not _is_training(usage):
        return
    gradients = usage.gradient_bytes
    if not len(phases.pass_end):
        gradients = usage.parts(np.array([ledger.peak]))[PARAMETER, 0]
    blocks = usage.part == GRADIENT
    missing = np.maximum(gradients - ledger.level(blocks), 0) * ~phases.optimizer
    new = ledger.born[blocks & (ledger.born > 0)]
    halved = ledger.level(usage.of_the_batch & ~(usage.made_in(_UPLOAD) & ~usage.in_module[ledger.maker]))
    saving = _saving(usage, missing + ledger.during(ledger.requested[new], new, new + 1) - halved / 2)
    if usage.batch_is_known(2 * saving):
        normalises = _has_batch_norm(usage)
        yield MemoryRemedy(
            "gradient_accumulation",
            saving,
            "Run each batch as two halves, and step the optimizer once."
            + " Batch norm would see only half a batch." * normalises,
            f"It takes twice the {'calls' if ledger.device == CPU else 'launches'} for the same arithmetic.",
            changes_results=normalises,
            code=_ACCUMULATE,
        )


def _bf16(usage: Usage) -> Iterator[MemoryRemedy]:
    """Most activations halve, and autocast adds a copy of each weight for as long as they live."""
    ledger, gpu = usage.ledger, usage.trace.gpus.get(usage.ledger.device)
    lacks_bf16 = gpu and gpu.capability and gpu.capability < (8, 0)
    if ledger.device == CPU or lacks_bf16 or not usage.weights.products_are_fp32:
        return
    halved = ledger.level(usage.of_the_batch & ~usage.made_in(_STAYS_WIDE)) / 2
    copies = usage.parts(np.array([ledger.peak]))[PARAMETER, 0] / 2 * halved / max(halved.max(), 1)
    yield MemoryRemedy(
        "bf16",
        _saving(usage, copies - halved),
        "Run the forward pass under autocast. The saving is rough, since it follows which ops stay in fp32.",
        "It is faster too, unless the host sets the pace.",
        changes_results=True,
        code=bf16.code_for("cuda", "bfloat16"),
    )
