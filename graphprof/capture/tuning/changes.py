"""The remedies that can be put on from outside, with no edit to the program. The graph is in graph.py."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from graphprof.capture.safety import uncompiled
from graphprof.capture.tuning.survey import Survey
from graphprof.switches.undo_log import UndoLog

Step = Callable[[], Any]

FIRST_GPU_WITH_TF32_AND_BF16 = (8, 0)


class Change(NamedTuple):
    why_not: Callable[[Any, Survey], str | None]  # from torch and the survey
    # Returns the step to run. The log takes patches back, and the snapshot what is done to tensors and settings.
    apply: Callable[[Any, Survey, UndoLog, Step], Step]


def _no_sync_why_not(torch: Any, survey: Survey) -> str | None:
    return None if survey.validates and survey.device == "cuda" else "only an edit can remove this step's waits"


def _no_sync(torch: Any, survey: Survey, log: UndoLog, step: Step) -> Step:
    def unchecked(original: Any, distribution: Any, *args: Any, validate_args: object = None, **kwargs: Any) -> None:
        original(distribution, *args[:2], validate_args=False, **kwargs)

    log.wrap(torch.distributions.Distribution, "__init__", unchecked)
    return step


def _tf32_why_not(torch: Any, survey: Survey) -> str | None:
    if survey.device != "cuda" or torch.cuda.get_device_capability() < FIRST_GPU_WITH_TF32_AND_BF16:
        return "the step runs on no GPU that has TF32"
    return None


def _tf32(torch: Any, survey: Survey, log: UndoLog, step: Step) -> Step:
    torch.set_float32_matmul_precision("high")
    if forbids_tf32_convolutions(torch):
        torch.backends.cudnn.allow_tf32 = True
    return step


def forbids_tf32_convolutions(torch: Any) -> bool:
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision != "tf32" if hasattr(cudnn, "conv") else not cudnn.allow_tf32


def _bf16_why_not(torch: Any, survey: Survey) -> str | None:
    if survey.device == "cuda" and torch.cuda.get_device_capability() < FIRST_GPU_WITH_TF32_AND_BF16:
        return "this GPU has no bfloat16, and float16 needs a GradScaler"
    return "the model runs in 16 bits already" if survey.has_half else None


def _bf16(torch: Any, survey: Survey, log: UndoLog, step: Step) -> Step:
    """The loss lies in no module, so autocast is on for all of the step but its backward pass."""

    def backward(original: Any, *args: Any, **kwargs: Any) -> None:
        with torch.autocast(survey.device, enabled=False):
            original(*args, **kwargs)

    log.wrap(torch.autograd, "backward", uncompiled(backward))
    # A cached cast would outlive the optimizer's step.
    return torch.autocast(survey.device, torch.bfloat16, cache_enabled=False)(step)


def image_layout(survey: Survey) -> str | None:
    """The name of the channels-last form that the model's filters lack."""
    for each in survey.weights:
        if each.dim() in (4, 5) and each.is_contiguous() and each.shape[1] > 1 and each.shape[2:].numel() > 1:
            return "channels_last" if each.dim() == 4 else "channels_last_3d"
    return None


def _channels_last_why_not(torch: Any, survey: Survey) -> str | None:
    return None if image_layout(survey) else "the model has no channels-first filters"


def _channels_last(torch: Any, survey: Survey, log: UndoLog, step: Step) -> Step:
    name = str(image_layout(survey))

    def is_image(value: Any) -> bool:
        return torch.is_tensor(value) and value.dim() == 4 + name.endswith("3d") and value.is_floating_point()

    def moved(value: Any) -> Any:
        return value.to(memory_format=getattr(torch, name)) if is_image(value) else value

    def move_inputs(module: Any, args: Any, kwargs: Any) -> Any:
        return tuple(map(moved, args)), {key: moved(value) for key, value in kwargs.items()}

    for weight in filter(is_image, survey.weights):
        # A fused optimizer needs a weight, its gradient and its state in one layout.
        states = [each for optimizer in survey.optimizers for each in optimizer.state.get(weight, {}).values()]
        for each in filter(is_image, [weight, *states]):
            each.data = moved(each.data)
        weight.grad = moved(weight.grad)
    for top in survey.tops:
        if any(map(is_image, top.parameters())):
            log.defer(top.register_forward_pre_hook(move_inputs, with_kwargs=True).remove)
    return step


def unfused(torch: Any, survey: Survey) -> list[Any]:
    kinds = torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD
    return [each for each in survey.optimizers if type(each) in kinds and not each.param_groups[0].get("fused")]


def _fused_why_not(torch: Any, survey: Survey) -> str | None:
    return None if unfused(torch, survey) else "the step has no Adam, AdamW or SGD that is not fused"


def _fused_optimizer(torch: Any, survey: Survey, log: UndoLog, step: Step) -> Step:
    for optimizer in unfused(torch, survey):
        for group in optimizer.param_groups:
            # The constructor knows which options and weights cannot be fused.
            type(optimizer)(group["params"], fused=True, differentiable=group["differentiable"])
            set_option(log, group, "fused", True)
            set_option(log, group, "foreach", None)
        log.replace(optimizer, "_step_supports_amp_scaling", True)
        move_step_counts(optimizer)
    return step


def set_option(log: UndoLog, group: dict[str, Any], name: str, value: object) -> None:
    log.defer(functools.partial(group.__setitem__, name, group[name]))
    group[name] = value


def move_step_counts(optimizer: Any) -> None:
    """Move the optimizer's step counts to their weights' device, where a fused or capturable optimizer keeps them."""
    for weight, state in optimizer.state.items():
        if hasattr(state.get("step"), "data"):
            state["step"].data = state["step"].to(weight.device)


CHANGES = {
    "no_sync": Change(_no_sync_why_not, _no_sync),
    "tf32": Change(_tf32_why_not, _tf32),
    "channels_last": Change(_channels_last_why_not, _channels_last),
    "fused_optimizer": Change(_fused_why_not, _fused_optimizer),
    "bf16": Change(_bf16_why_not, _bf16),
}
