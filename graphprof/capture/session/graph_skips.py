"""Collects Inductor's reasons for running compiled code without a CUDA graph."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from graphprof.common.text import storable
from graphprof.switches.imports import imported
from graphprof.switches.switch_set import SwitchSet, patch_on_import
from graphprof.switches.undo_log import UndoLog

# A job that keeps recompiling must not grow every trace. A reason with its stack trace is a few hundred characters.
MOST_REASONS = 32
LONGEST_REASON = 2000

_UTILS = "torch._inductor.cudagraph_utils"
_REPORTER = "log_cudagraph_skip_and_bump_counter"
_LOGGERS = ("cudagraphs_log", "perf_hint_log")  # which of them it writes to depends on the version


class GraphSkips:
    def __init__(self) -> None:
        self._seen: dict[str, None] = {}  # an ordered set
        self._patches = SwitchSet()

    def start(self) -> None:
        # Code has usually been compiled and run before it is profiled.
        for earlier in _skips_while_compiling, _skips_for_mutation:
            with contextlib.suppress(Exception):  # both read state that is private to torch
                for reason in earlier():
                    self._add(reason)
        self._patches = patch_on_import({_UTILS: self._listen})

    def stop(self) -> None:
        self._patches.restore()

    def reasons(self) -> tuple[str, ...]:
        return tuple(self._seen)

    def _add(self, reason: object) -> None:
        if len(self._seen) < MOST_REASONS:
            self._seen[storable(str(reason).strip()[:LONGEST_REASON])] = None

    def _listen(self, log: UndoLog, module: ModuleType) -> None:
        """Many modules import the reporter by name, so its logger is the one place that every call goes through."""

        def warning(original: Callable[..., None], message: object, *args: Any, **kwargs: Any) -> None:
            caller, wrappers = sys._getframe(), 0
            while caller.f_back and caller.f_globals["__name__"].startswith("graphprof."):
                caller, wrappers = caller.f_back, wrappers + 1
            if caller.f_code.co_name == _REPORTER:
                self._add(message)
            kwargs["stacklevel"] = 1 + wrappers  # so that the log still names torch's own line
            original(message, *args, **kwargs)

        for name in _LOGGERS:
            if hasattr(module, name):
                log.wrap(getattr(module, name), "warning", warning)


def _skips_while_compiling() -> Iterator[str]:
    """Newer torch remembers one reason for each recent compilation."""
    if utils := imported("torch._dynamo.utils"):
        yield from filter(None, (entry.cudagraph_skip_reason for entry in utils.get_compilation_metrics()))


def _skips_for_mutation() -> Iterator[str]:
    """A changed input is noticed only when the code runs. torch remembers the function and can say why again."""
    if trees := imported("torch._inductor.cudagraph_trees"):
        describe = sys.modules[_UTILS].get_mutation_stack_trace
        managers = [container.tree_manager for container in trees.local.tree_manager_containers.values()]
        for manager in filter(None, managers):
            for function in map(manager.ids_to_funcs.get, manager.warned_mutation):
                changed = [index for index in function.mutated_input_idxs if index not in function.static_input_idxs]
                yield describe(function.placeholders, changed)
