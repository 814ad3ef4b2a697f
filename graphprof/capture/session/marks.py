"""Marks garbage collections and compilations in the trace. Otherwise they stall the host with no event to show why."""

import gc
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from graphprof.common.record import COMPILE_MARK, GC_MARK
from graphprof.switches.switch_set import patch_on_import
from graphprof.switches.undo_log import UndoLog, need


class Marks:
    """Puts graphprof's marks into the trace, from when it is made.

    It must be stopped before the profiler is, so that no mark outlives the trace it belongs to.

    `enter(label)` gives what `leave` takes. They call no Python function, and by default mark the trace.
    """

    def __init__(self, enter: Callable[[str], Any] | None = None, leave: Callable[[Any], None] | None = None) -> None:
        if enter is None or leave is None:
            import torch

            # Unlike record_function, these two are not ops, so a compiler that is tracing cannot put them in its graph.
            enter = torch._C._autograd._record_function_with_args_enter
            leave = torch._C._autograd._record_function_with_args_exit
        self._enter: Callable[[str], Any] = enter
        self._exit: Callable[[Any], None] = leave
        self._open: dict[tuple[str, int], Any] = {}  # by label and thread
        self._patches = patch_on_import({"torch._dynamo": self._watch_compiler})
        gc.callbacks.append(self._on_collection)

    def stop(self) -> None:
        if self._on_collection in gc.callbacks:
            gc.callbacks.remove(self._on_collection)
        self._patches.restore()
        while self._open:
            self._exit(self._open.popitem()[1])

    def _on_collection(self, phase: str, _: dict[str, int]) -> None:
        # This calls only functions that Dynamo is told to skip.
        key = GC_MARK, threading.get_ident()
        if phase == "start":
            self._open[key] = self._enter(GC_MARK)
        elif (mark := self._open.pop(key, None)) is not None:
            self._exit(mark)

    def _watch_compiler(self, log: UndoLog, dynamo: ModuleType) -> None:
        # A collection can start inside a compiled function, and Dynamo would then compile the callback too.
        for function in self._on_collection, self._enter, self._exit:
            if code := getattr(function, "__code__", None):
                dynamo.eval_frame.skip_code(code)
        # The handler is wrapped, not registered with, because torch.compiler.reset() drops registered callbacks.
        handler = type(need(dynamo, "callback_handler"))
        log.wrap(handler, "run_start_callbacks", self._on_compile_start)
        log.wrap(handler, "run_end_callbacks", self._on_compile_end)

    def _on_compile_start(self, original: Callable[..., None], handler: object, *args: Any) -> None:
        key = COMPILE_MARK, threading.get_ident()
        if key not in self._open and not _records_a_graph(args):
            self._open[key] = self._enter(COMPILE_MARK)
        original(handler, *args)

    def _on_compile_end(self, original: Callable[..., None], handler: object, *args: Any) -> None:
        if (mark := self._open.pop((COMPILE_MARK, threading.get_ident()), None)) is not None:
            self._exit(mark)
        original(handler, *args)


def _records_a_graph(callback_args: tuple[Any, ...]) -> bool:
    """Newer torch runs the same callbacks around the capture of a CUDA graph, which compiles nothing."""
    trigger = getattr(callback_args[0], "callback_trigger", None) if callback_args else None
    return getattr(trigger, "name", "") == "CUDAGRAPH_RECORDING"
