"""Watches the first steps through torch's hooks, to learn what the step is made of."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from graphprof.capture.safety import uncompiled
from graphprof.switches.undo_log import UndoLog


@dataclass
class Survey:
    device: str = "cpu"  # or "cuda"
    tops: list[Any] = field(default_factory=list)  # the modules that the step itself calls, outside compiled code
    optimizers: list[Any] = field(default_factory=list)
    is_compiled: bool = False  # in any part
    has_autocast: bool = False
    validates: bool = False  # torch.distributions checks its arguments

    @property
    def modules(self) -> list[Any]:
        return list({id(each): each for top in self.tops for each in top.modules()}.values())

    @property
    def weights(self) -> list[Any]:
        return list({id(each): each for top in self.tops for each in top.parameters()}.values())

    @property
    def has_half(self) -> bool:
        return self.has_autocast or any(each.is_floating_point() and each.element_size() < 4 for each in self.weights)


@contextlib.contextmanager
def surveyed(torch: Any, meet: Callable[[Any], None], outer: UndoLog) -> Iterator[Survey]:
    """`meet` is given each module, optimizer, scheduler and scaler before it first acts."""
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    survey, log, thread = Survey(), UndoLog(), threading.get_ident()
    outer.defer(log.undo)
    met: dict[int, Any] = {}
    called: dict[int, Any] = {}
    call_code = torch.nn.Module._call_impl.__code__

    def is_new(part: Any) -> bool:
        if id(part) in met or threading.get_ident() != thread:
            return False
        met[id(part)] = part
        meet(part)
        return True

    def before_forward(module: Any, inputs: Any) -> None:
        if is_new(module):
            frames = [frame for frame, _ in traceback.walk_stack(None)]
            is_compiled = any(map(_is_compiles_wrapper, frames))
            is_inside = is_compiled or sum(frame.f_code is call_code for frame in frames) > 1
            survey.is_compiled |= is_compiled or module._compiled_call_impl is not None
            survey.has_autocast |= any(map(torch.is_autocast_enabled, ("cpu", "cuda")))
            called.update({} if is_inside else {id(module): module})

    def before_step(optimizer: Any, *arguments: Any) -> None:
        is_new(optimizer)
        if threading.get_ident() == thread and optimizer not in survey.optimizers:
            survey.optimizers.append(optimizer)

    def around(original: Callable[..., Any], part: Any, *args: Any, **kwargs: Any) -> Any:
        is_new(part)
        return original(part, *args, **kwargs)

    def around_distribution(original: Callable[..., None], distribution: Any, *args: Any, **kwargs: Any) -> None:
        original(distribution, *args, **kwargs)
        survey.validates |= bool(distribution._validate_args)

    allocations = _allocations(torch)
    try:
        log.defer(torch.nn.modules.module.register_module_forward_pre_hook(uncompiled(before_forward)).remove)
        log.defer(register_optimizer_step_pre_hook(uncompiled(before_step)).remove)
        log.wrap(torch.optim.Optimizer, "zero_grad", around)
        log.wrap(torch.optim.lr_scheduler.LRScheduler, "step", around)
        log.wrap(torch.amp.GradScaler, "scale", around)
        log.wrap(torch.distributions.Distribution, "__init__", around_distribution)
        with _uncompiled(torch):
            yield survey
    finally:
        log.undo()
    # A checkpointed layer is called again from the backward pass, with no module around it.
    inner = {id(each) for module in called.values() for each in module.modules() if each is not module}
    survey.tops = [module for key, module in called.items() if key not in inner]
    if _allocations(torch) != allocations or any(each.is_cuda for each in survey.weights):
        survey.device = "cuda"


def _uncompiled(torch: Any) -> contextlib.AbstractContextManager[Any]:
    """Or the program's compiled code would be made with the hooks in it, and keep them."""
    if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return contextlib.nullcontext()


def _is_compiles_wrapper(frame: FrameType) -> bool:
    """torch.compile's wrapper has had several names, one of them shared with torch.compiler.disable's."""
    return frame.f_globals.get("__name__") == "torch._dynamo.eval_frame" and "cleanups" in frame.f_code.co_varnames


def _allocations(torch: Any) -> int:
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0) if torch.cuda.is_initialized() else 0
