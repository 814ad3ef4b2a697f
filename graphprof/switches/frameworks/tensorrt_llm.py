"""TensorRT-LLM's PyTorch backend: its decoder, encoder and prefill runners find no graph for any batch."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from graphprof.switches import ranks
from graphprof.switches.frameworks.workers import ELSEWHERE, HERE, watch_for_other_graphs
from graphprof.switches.held_switch import HeldSwitch, cleared, unrecognised
from graphprof.switches.imports import imported
from graphprof.switches.switch import Advice, Switch
from graphprof.switches.undo_log import Unrecognised, need

_CountRanks = Callable[[Any], int | None]  # from a runner

_RUNNERS = "tensorrt_llm._torch.pyexecutor.cuda_graph_runner"
_BREAKABLE_RUNNER = "tensorrt_llm._torch.pyexecutor.breakable_cuda_graph_runner"
# The runners below replay each graph once as they capture it.
_SWITCHED_FILES = ("_torch/pyexecutor/cuda_graph_runner.py", "_torch/pyexecutor/breakable_cuda_graph")


def _arm(switch: HeldSwitch) -> None:
    switch.expect("tensorrt_llm", ELSEWHERE)
    watch_for_other_graphs(switch, "tensorrt_llm", _SWITCHED_FILES)
    switch.when_imported(_RUNNERS, _intercept)
    switch.when_imported(_BREAKABLE_RUNNER, _intercept_breakable)


def _intercept(switch: HeldSwitch, module: ModuleType) -> None:
    decoder = need(module, "CUDAGraphRunner")
    switch.wrap(decoder, "maybe_get_cuda_graph", functools.partial(_without_graph, switch, _decoder_ranks))
    if encoder := getattr(module, "EncoderCUDAGraphRunner", None):
        without_graph = functools.partial(_without_graph, switch, _mpi_ranks)
        switch.wrap(encoder, "maybe_get_cuda_graph", without_graph)
        if hasattr(encoder, "captured_graph_metadata"):  # a shortcut past that question, for a graph that exists
            switch.wrap(encoder, "captured_graph_metadata", without_graph)
    switch.done(HERE)


def _without_graph(
    switch: HeldSwitch, count_ranks: _CountRanks, original: Callable[..., Any], runner: Any, *args: Any, **kwargs: Any
) -> Any:
    # Capture is let through, since a graph that is not captured at start-up is never captured.
    if getattr(runner, "_capture_allowed", False) or _must_leave(switch, count_ranks, runner):
        return original(runner, *args, **kwargs)
    with cleared(switch, (runner, "enabled")):
        return original(runner, *args, **kwargs)


def _intercept_breakable(switch: HeldSwitch, module: ModuleType) -> None:
    """The prefill runner has no `enabled`. The engine runs a batch eagerly if it has no graph of that size."""

    def has_graph(original: Callable[..., bool], runner: Any, *args: Any, **kwargs: Any) -> bool:
        # The graphs between its segments are captured during a replay at start-up, so that replay is let through.
        may_replay = getattr(runner, "_capturing_break_graphs", False) or _must_leave(switch, _mpi_ranks, runner)
        return may_replay and original(runner, *args, **kwargs)

    switch.wrap(need(module, "BreakableCUDAGraphRunner"), "has_graph", has_graph)


def _must_leave(switch: HeldSwitch, count_ranks: _CountRanks, runner: Any) -> bool:
    try:
        return ranks.must_leave(switch, count_ranks(runner))
    except Unrecognised as missing:
        switch.decline(unrecognised(missing))
        return True


def _decoder_ranks(runner: Any) -> int:
    """TensorRT-LLM's ranks speak MPI, which torch does not know of.

    The older runner reaches their number through the engine.
    """
    owner = runner._get_engine() if hasattr(runner, "_get_engine") else need(runner, "config")
    mapping = need(owner, "mapping")
    return 1 if mapping is None else need(mapping, "world_size")


def _mpi_ranks(_: Any) -> int | None:
    """For a runner that does not know its ranks. None leaves the count to torch, which has it when Ray starts them."""
    size = need(need(imported("tensorrt_llm"), "_utils"), "mpi_world_size")()
    return size if size > 1 else None


SWITCH = Switch(
    "TensorRT-LLM",
    distributions=("tensorrt-llm",),
    advise=lambda *_: Advice("on by default", "live, in the process that runs the model; `graphprof run` reaches it"),
    arm=_arm,
)
