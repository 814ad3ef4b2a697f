"""torch.compile's CUDA graphs: the same compiled code runs without them, and nothing is compiled or captured again.

Inductor's config is no use here. `triton.cudagraphs` is read at compile time, and from torch 2.12 every setting is
local to a thread, while backward passes run on autograd's own threads.
"""

import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from graphprof.switches.ranks import alone_among_ranks
from graphprof.switches.switch import RANKS_ADVICE, Flip, Switch, need

TREES_MODULE = "torch._inductor.cudagraph_trees"

_GENERATED_MODULES = "torch._inductor.runtime.compile_tasks."
# torch's own collectives, and the names that custom ops give theirs.
_COLLECTIVE = re.compile(rb"c10d|nccl|symm_mem|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all", re.IGNORECASE)


def _bypass_trees(flip: Flip, trees: ModuleType) -> None:
    if hasattr(trees, "is_cudagraph_capture_sizes"):
        _refuse_every_size(flip, trees)
    else:
        bypass_manager(flip, trees)
    flip.done("Compiled code runs without its CUDA graphs, forward and backward, with no recompile.")


def _refuse_every_size(flip: Flip, trees: ModuleType) -> None:
    """torch 2.8 and later ask before each call whether its sizes are to be graphed."""

    def is_graphed(original: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
        if not alone_among_ranks(flip):
            return False
        model = sys._getframe(2).f_locals.get("model")  # torch passes only the sizes
        return original(*args, **kwargs) and _must_replay(flip, model)

    flip.wrap(trees, "is_cudagraph_capture_sizes", is_graphed)


def bypass_manager(flip: Flip, trees: ModuleType) -> None:
    """For torch 2.4 to 2.7: take the exit that the manager itself takes for a function it cannot graph."""

    def run(original: Callable[..., Any], manager: Any, inputs: list[Any], function_id: object) -> Any:
        model = manager.ids_to_funcs[function_id].model
        if alone_among_ranks(flip) and _must_replay(flip, model):
            return original(manager, inputs, function_id)
        return model(inputs)

    manager = need(trees, "CUDAGraphTreeManager")
    need(manager, "_update_non_cudagraph_managed_mutation")  # came with that exit
    flip.wrap(manager, "_run", run)


def _must_replay(flip: Flip, model: object) -> bool:
    if not _may_hold_collective(model):
        return False
    flip.decline(
        "Compiled code that may hold a collective still replays: switching one rank alone could hang the others. "
        + RANKS_ADVICE
    )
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


SWITCH = Switch("torch.compile", lambda flip: flip.when_imported(TREES_MODULE, _bypass_trees))
