"""`graphprof run --watch`: finds the steps of a program that does not mark them, and watches those."""

import contextlib
import enum
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from graphprof.capture.child.script import explain_silence, is_script
from graphprof.capture.watch import pause
from graphprof.switches.switch_set import patch_on_import
from graphprof.switches.undo_log import UndoLog

if TYPE_CHECKING:  # it needs msgspec, which a launcher's Python may not have
    from graphprof.capture.watch.watcher import Watcher

# Another optimizer or loader takes the first one's place after so many steps in a row, as in a second stage of
# training. A GAN's critic takes about five for each of its generator's.
TAKEOVER_STEPS = 32

_NO_SIGN = "it stepped no optimizer and drew no batch from a DataLoader. Mark other steps with graphprof.watch()"


class Sign(enum.IntEnum):
    """What shows that a step has ended. The surest one that the program has is counted."""

    BATCH = 1
    OPTIMIZER = 2
    SCALER = 3  # it leaves the optimizer's step out when gradients overflow
    REPLAY = 4  # of a graph that holds the optimizer's step, which then runs no Python


class StepCounter:
    def __init__(self, folder: str, say: Callable[[str], None]) -> None:
        self._folder, self._say = Path(folder), say
        self._watcher: Watcher | None = None
        self._sign: Sign | None = None
        self._source: Callable[[], object] = lambda: None  # of several optimizers or loaders, the first counts
        self._uncounted: Counter[int] = Counter()  # by id, the steps of each other one since its last
        self._captures_a_step = self._has_failed = False
        self._step_graphs: weakref.WeakSet[Any] = weakref.WeakSet()

    def install(self) -> None:
        patch_on_import(
            {
                "torch.utils.data.dataloader": self._count_batches,
                "torch.optim.optimizer": self._count_optimizer,
                "torch.amp.grad_scaler": self._count_scaler,
                "torch.cuda.graphs": self._count_replays,
            }
        )
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)
        if is_script():
            explain_silence(self._say, "log", lambda: _NO_SIGN if self._sign is None else "")

    def _forget(self) -> None:
        self._watcher, self._sign = None, None

    def _count_batches(self, log: UndoLog, module: ModuleType) -> None:
        def next_batch(original: Callable[[Any], Any], batches: Any) -> Any:
            batch = original(batches)
            self._saw(Sign.BATCH, batches._index_sampler)
            return batch

        log.wrap(module._BaseDataLoaderIter, "__next__", next_batch)

    def _count_optimizer(self, log: UndoLog, module: ModuleType) -> None:
        def stepped(optimizer: Any, *_: Any) -> None:
            self._saw(Sign.OPTIMIZER, optimizer)

        module.register_optimizer_step_post_hook(stepped)

    def _count_scaler(self, log: UndoLog, module: ModuleType) -> None:
        def update(original: Callable[..., None], scaler: Any, *args: Any, **kwargs: Any) -> None:
            original(scaler, *args, **kwargs)
            if scaler.is_enabled():
                self._saw(Sign.SCALER, scaler)

        log.wrap(module.GradScaler, "update", update)

    def _count_replays(self, log: UndoLog, module: ModuleType) -> None:
        def capture_end(original: Callable[[Any], None], graph: Any) -> None:
            holds_a_step, self._captures_a_step = self._captures_a_step, False
            original(graph)
            if holds_a_step:
                self._step_graphs.add(graph)

        def replay(original: Callable[[Any], None], graph: Any) -> None:
            original(graph)
            if graph in self._step_graphs:
                self._saw(Sign.REPLAY, self._step_graphs)

        log.wrap(module.CUDAGraph, "capture_end", capture_end)
        log.wrap(module.CUDAGraph, "replay", replay)

    def _saw(self, sign: Sign, source: object) -> None:
        torch = sys.modules["torch"]
        if torch.compiler.is_compiling() or pause.is_on:  # a step that is traced into a graph will run no Python
            return
        if sign is Sign.OPTIMIZER and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self._captures_a_step = True
        elif self._sign is None or sign > self._sign:
            self._begin(sign, source)
        elif sign is self._sign and self._watcher:
            self._count(source, self._watcher)

    def _count(self, source: object, watcher: "Watcher") -> None:
        if self._source() is None:  # the first is gone
            self._source = _reference(source)
        elif source is not self._source():
            self._uncounted[id(source)] += 1
            if self._uncounted[id(source)] < TAKEOVER_STEPS:
                return
            self._source = _reference(source)
            watcher.leave_out(2 * TAKEOVER_STEPS)  # those that are counted late, and as many for the timer to settle
            for _ in range(TAKEOVER_STEPS - 1):
                watcher.step()
        self._uncounted.clear()
        watcher.step()

    def _begin(self, sign: Sign, source: object) -> None:
        """What was counted so far were no steps, or only the first few."""
        self._sign, self._source = sign, _reference(source)
        if self._has_failed:
            return
        try:
            from graphprof.capture.watch.watcher import Watcher

            if self._watcher:
                self._watcher.close()
                with contextlib.suppress(OSError):
                    self._watcher.path.unlink()
            self._watcher = Watcher(self._folder)
            if sign is not Sign.BATCH:  # a batch begins step 0, and the other signs end it
                self._watcher.step()
        except Exception as error:
            self._has_failed = True
            self._say(f"cannot watch, which needs graphprof installed for {sys.executable}: {error}")
            return
        if multiprocessing := sys.modules.get("multiprocessing.util"):  # its forked workers skip atexit
            multiprocessing.Finalize(None, self._watcher.close, exitpriority=0)


def _reference(source: object) -> Callable[[], object]:
    try:
        return weakref.ref(source)
    except TypeError:  # a list that serves as a sampler
        return lambda: source
