"""Hold every switch off. The first hold in a process flips them, and the last release puts them back."""

import os
import threading
import warnings
from collections.abc import Callable
from types import ModuleType

from graphprof._errors import GraphprofWarning
from graphprof._record import ReplaySite, SwitchStatus
from graphprof.switches import raw_graphs, registry
from graphprof.switches.imports import ImportWatcher, imported
from graphprof.switches.switch import RUN_ADVICE, Flip, Unrecognised

_lock = threading.RLock()  # re-entered by signal handlers, and by imports that a plug-in makes
_holds: list["Hold"] = []
_flips: list[Flip] = []


class Hold:
    """Keeps graph replay off, in every thread, until it is released."""

    def __init__(self, all_ranks: bool) -> None:
        self.all_ranks = all_ranks
        self._final: tuple[SwitchStatus, ...] | None = None
        self._sites = raw_graphs.SiteCounter()

    def statuses(self) -> tuple[SwitchStatus, ...]:
        with _lock:
            if self._final is not None:
                return self._final
            _run_due_hooks()
            return tuple(flip.status for flip in _flips)

    def unregistered_replays(self) -> tuple[ReplaySite, ...]:
        return self._sites.sites()

    def release(self) -> None:
        try:
            errors = self._release()
        except BaseException:
            self._release()  # Ctrl-C must not leave the job half restored
            raise
        for error in errors:
            _warn(f"graphprof could not turn graph replay back on for {error}")

    def _release(self) -> list[str]:
        with _lock:
            self._final = self.statuses()
            self._sites.stop()
            if self in _holds:
                _holds.remove(self)
            return [] if _holds else _restore()


def hold(*, all_ranks: bool = False) -> Hold:
    """Turn replay off. `all_ranks` is the user's word that every rank of the job does so at the same step."""
    held = Hold(all_ranks)
    try:
        with _lock:
            _holds.append(held)
            held._sites.start()
            if len(_holds) == 1:
                _arm()
            _run_due_hooks()
    except BaseException:
        held.release()
        raise
    return held


def _arm() -> None:
    for switch in registry.switches():
        flip = Flip(switch.name, lambda: any(held.all_ranks for held in _holds))
        _flips.append(flip)
        _attempt(flip, switch.arm)
    _watcher.install()


def _restore() -> list[str]:
    _watcher.remove()
    errors = []
    while _flips:
        flip = _flips[-1]
        errors += [f"{flip.status.name}: {error!r}" for error in flip.undo()]
        _flips.pop()
    return errors


def _attempt(flip: Flip, action: Callable[..., None], *args: object) -> None:
    """Do one part of a switch's work. A switch that fails is undone whole, and says why."""
    try:
        action(flip, *args)
    except Exception as error:
        flip.undo()
        if isinstance(error, Unrecognised):
            flip.decline(f"This version is not recognised (no {error}), so nothing was changed. {RUN_ADVICE}")
        else:
            flip.decline(f"Its switch failed, so nothing was changed: {type(error).__name__}: {error}")


def _awaited() -> list[str]:
    return [name for flip in tuple(_flips) for name, _ in tuple(flip.hooks)]


def _run_due_hooks() -> None:
    for name in _awaited():
        if (module := imported(name)) is not None:
            _run_hooks(name, module)


def _run_hooks(name: str, module: ModuleType) -> None:
    with _lock:
        for flip in tuple(_flips):
            while due := next((entry for entry in flip.hooks if entry[0] == name), None):
                flip.hooks.remove(due)
                _attempt(flip, due[1], module)


def _warn(message: str) -> None:
    try:
        warnings.warn(message, GraphprofWarning, stacklevel=3)
    except GraphprofWarning as warning:  # the job turns warnings into errors, and must still go on
        warnings.showwarning(warning, GraphprofWarning, __file__, 0)


def _reset_lock() -> None:
    """A forked child has no thread to release a lock that was taken in its parent."""
    global _lock
    _lock = threading.RLock()


_watcher = ImportWatcher(lambda name: name in _awaited(), _run_hooks)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)
