"""torch.compile's CUDA graphs: the same compiled code runs without them, and nothing is compiled or captured again.

Inductor's config is no use here. `triton.cudagraphs` is read at compile time, and from torch 2.12 every setting is
local to a thread, while backward passes run on autograd's own threads.
"""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from graphprof.switches import ranks
from graphprof.switches.command.server import Release
from graphprof.switches.held_switch import HeldSwitch
from graphprof.switches.imports import imported
from graphprof.switches.switch import Advice, Switch
from graphprof.switches.undo_log import need

TREES_MODULE = "torch._inductor.cudagraph_trees"

_OLDEST = (2, 4)
_GENERATED_MODULES = "torch._inductor.runtime.compile_tasks."
# torch's own collectives, and the names that custom ops give theirs.
_COLLECTIVE = re.compile(rb"c10d|nccl|symm_mem|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all", re.IGNORECASE)


def _arm(switch: HeldSwitch) -> None:
    switch.when_imported(TREES_MODULE, _bypass_trees)
    switch.observers.append(_observe)


def _observe(switch: HeldSwitch) -> None:
    """Only a compile that asks for graphs imports their module. Optimizers import Dynamo, so its count must tell."""
    counters = getattr(imported("torch._dynamo.utils"), "counters", {})
    if switch.status[0] == "absent" and counters.get("stats", {}).get("unique_graphs"):
        switch.status = ("no_graphs", "In use, but none of the compiled code has CUDA graphs.")


def _bypass_trees(switch: HeldSwitch, trees: ModuleType) -> None:
    if hasattr(trees, "is_cudagraph_capture_sizes"):
        _refuse_every_size(switch, trees)
    else:
        bypass_manager(switch, trees)
    switch.done("Compiled code runs without its CUDA graphs, forward and backward, with no recompile.")


def _refuse_every_size(switch: HeldSwitch, trees: ModuleType) -> None:
    """torch 2.8 and later ask before each call whether its sizes are to be graphed."""

    def is_graphed(original: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
        if not ranks.could_hang(switch):
            return False
        return original(*args, **kwargs) and _must_replay(switch, _model_of(sys._getframe(2)))

    switch.wrap(trees, "is_cudagraph_capture_sizes", is_graphed)


def _model_of(caller: FrameType) -> object:
    """torch passes only the sizes. Its frame holds the compiled code, from 2.15 inside a helper."""
    variables = caller.f_locals
    if inspect.isfunction(helper := variables.get("run_eager")):
        return inspect.getclosurevars(helper).nonlocals.get("model")
    return variables.get("model")


def bypass_manager(switch: HeldSwitch, trees: ModuleType) -> None:
    """For torch 2.4 to 2.7: call the compiled code directly, as the manager does with a function it cannot graph."""

    def run(original: Callable[..., Any], manager: Any, inputs: list[Any], function_id: object) -> Any:
        model = manager.ids_to_funcs[function_id].model
        if ranks.could_hang(switch) and _must_replay(switch, model):
            return original(manager, inputs, function_id)
        return model(inputs)

    manager = need(trees, "CUDAGraphTreeManager")
    # torch added this method together with that way of running a function, so a manager without it is too old.
    need(manager, "_update_non_cudagraph_managed_mutation")
    switch.wrap(manager, "_run", run)


def _must_replay(switch: HeldSwitch, model: object) -> bool:
    if not _may_hold_collective(model):
        return False
    switch.decline(f"Compiled code that may communicate still replays. {ranks.WHY}")
    return True


def _may_hold_collective(model: object) -> bool:
    namespace = getattr(model, "__globals__", {})
    if not namespace.get("__name__", "").startswith(_GENERATED_MODULES):
        return True
    return _names_collective(namespace.get("__file__", ""))


@functools.cache
def _names_collective(generated_file: str) -> bool:
    try:
        return _COLLECTIVE.search(Path(generated_file).read_bytes()) is not None
    except OSError:
        return True


def _advise(release: Release, environ: Mapping[str, str]) -> Advice:
    graphs = 'on with mode="reduce-overhead" or "max-autotune", and in Hugging Face generate() with a static cache'
    if environ.get("TORCHINDUCTOR_CUDAGRAPHS") == "1":
        graphs = "on in every mode, by TORCHINDUCTOR_CUDAGRAPHS=1"
    if release < _OLDEST:
        return Advice(graphs, "not supported before torch 2.4")
    return Advice(graphs, "live: the same compiled code runs ungraphed")


SWITCH = Switch(
    "torch.compile",
    distributions=("torch",),
    advise=_advise,
    arm=_arm,
)
