"""What a few steps compute: samples of their outputs, and of the state that they leave."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphprof.capture.safety import uncompiled
from graphprof.capture.tuning.changes import Step
from graphprof.capture.tuning.survey import Survey
from graphprof.switches.undo_log import UndoLog

# Of each tensor, evenly spread. A relative error over this many is good to a per cent or so.
MOST_ELEMENTS = 2**16
MOST_DEPTH = 5  # an output that holds a cache of layers of tensors has four levels
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")

Samples = dict[str, np.ndarray]


@dataclass(frozen=True)
class Moment:
    """After one step."""

    outputs: Samples  # what the top modules and the step returned, and the loss
    weights: Samples
    gradients: Samples
    others: Samples  # the other tensors that the step writes


def observed(torch: Any, survey: Survey, log: UndoLog, step: Step) -> Step:
    """The step, now returning samples of its modules' outputs and its loss too. A graph can hold that."""
    seen: list[dict[str, Any]] = []

    def see(name: str, value: Any) -> None:
        leaves = _leaves(torch, value, f"{name} (call {len(seen) + 1})", 0)
        seen.append({path: _sample(torch, leaf) for path, leaf in leaves})

    def after_forward(module: Any, inputs: Any, output: Any) -> None:
        see(f"the output of {type(module).__name__}", output)

    def backward(original: Any, tensors: Any, *args: Any, **kwargs: Any) -> None:
        see("the loss", tensors)
        original(tensors, *args, **kwargs)

    def run() -> tuple[list[dict[str, Any]], Any]:
        seen.clear()
        result = step()
        return list(seen), result

    for top in survey.tops:
        log.defer(top.register_forward_hook(uncompiled(after_forward)).remove)
    log.wrap(torch.autograd, "backward", uncompiled(backward))
    log.defer(seen.clear)
    return run


def moment(torch: Any, returned: tuple[Any, Any], weights: Mapping[str, Any], others: Mapping[str, Any]) -> Moment:
    """`returned` is from an observed step."""
    seen, result = returned
    outputs = {path: sample for call in seen for path, sample in call.items()}
    outputs |= _leaves(torch, result, "the step's result", 0)
    gradients = {name: each.grad for name, each in weights.items() if each.grad is not None}
    return Moment(*(samples(torch, each) for each in (outputs, weights, gradients, others)))


def samples(torch: Any, values: Mapping[str, Any]) -> Samples:
    return {name: _as_array(_sample(torch, value).cpu()) for name, value in values.items()}


def _as_array(tensor: Any) -> np.ndarray:
    """numpy has no bfloat16."""
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def _sample(torch: Any, value: Any) -> Any:
    tensor = value.detach() if torch.is_tensor(value) else torch.from_numpy(np.array(value))
    if hasattr(tensor, "to_local"):  # a DTensor: gathering it would be a collective
        tensor = tensor.to_local()
    if tensor.layout != torch.strided or tensor.is_nested:
        tensor = (tensor.coalesce() if tensor.is_sparse else tensor).values()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    flat = (tensor.dequantize() if tensor.is_quantized else tensor).reshape(-1)
    stride = max(math.ceil(len(flat) / MOST_ELEMENTS), 1)
    while len(flat) and math.gcd(stride, len(flat)) > 1:  # or it would see only some columns
        stride += 1
    return flat[::stride].clone()


def _leaves(torch: Any, value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if torch.is_tensor(value):
        yield path, value
    elif isinstance(value, int | float | np.ndarray | np.generic):
        if np.asarray(value).dtype.kind in "biuf":
            yield path, value
    elif depth < MOST_DEPTH and not isinstance(value, torch.nn.Module) and not callable(value):
        if isinstance(value, list | tuple):
            if value and all(isinstance(each, int | float) for each in value):  # as from tolist()
                yield path, value
                return
            value = dict(enumerate(value))
        for key, item in (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).items():
            yield from _leaves(torch, item, f"{path}[{key!r}]", depth + 1)


def without_dropout(torch: Any, survey: Survey, log: UndoLog) -> None:
    """From one seed, dropout draws other masks in another precision or layout, which would hide any error."""
    for module in survey.modules:  # attention and recurrent layers pass their rates straight to a kernel
        for name, value in list(vars(module).items()):
            is_rate = "drop" in name or (name == "p" and isinstance(module, torch.nn.modules.dropout._DropoutNd))
            if is_rate and isinstance(value, float) and 0 < value < 1:
                log.set(module, name, 0.0)
    # Dynamo lists torch's functions once, and must not find the stand-in among them.
    with contextlib.suppress(AttributeError):
        torch._dynamo.trace_rules.get_torch_obj_rule_map()
    for name in _DROPOUTS:
        log.replace(torch.nn.functional, name, _no_dropout)


def _no_dropout(input: Any, *args: Any, **kwargs: Any) -> Any:
    return input
