"""What a framework's switch is, and the undo log that it works through."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from graphprof._record import SwitchStatus

RUN_ADVICE = "Start the program with `graphprof run -- COMMAND`."
RANKS_ADVICE = "If every rank switches at the same step, pass all_ranks=True."

_MISSING = object()


class Unrecognised(Exception):
    """The framework lacks something that its switch relies on. The argument names it."""


@dataclass(frozen=True)
class Switch:
    name: str
    arm: Callable[["Flip"], None]  # must import nothing: it reaches the framework through Flip.when_imported


class Flip:
    """One switch while it is held: what it changed, how to undo that, and what to tell the user.

    Each undo step is logged before its change is made and can be repeated, so Ctrl-C may strike anywhere.
    """

    def __init__(self, name: str, all_ranks: Callable[[], bool]) -> None:
        self.all_ranks = all_ranks
        self.active = True
        self.status = SwitchStatus(name, "absent", "Not in use in this process.")
        self.hooks: list[tuple[str, Callable[[Flip, ModuleType], None]]] = []
        self._undo: list[Callable[[], object]] = []
        self._declined = False

    def when_imported(self, module: str, hook: Callable[["Flip", ModuleType], None]) -> None:
        """Run `hook` once the program has imported `module`, which may be at once."""
        self.hooks.append((module, hook))

    def done(self, detail: str) -> None:
        if not self._declined:
            self.status = SwitchStatus(self.status.name, "off", detail)

    def decline(self, detail: str) -> None:
        """Say that some replay goes on. This outranks whatever else the switch achieves."""
        self._declined = True
        self.status = SwitchStatus(self.status.name, "not_switchable", detail)

    def defer(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def set(self, owner: object, name: str, value: object) -> None:
        self.defer(functools.partial(setattr, owner, name, need(owner, name)))
        setattr(owner, name, value)

    def setenv(self, name: str, value: str) -> None:
        before = os.environ.get(name)
        self.defer(lambda: os.environ.pop(name, None) if before is None else os.environ.update({name: before}))
        os.environ[name] = value

    def wrap(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Send calls of a function or plain method to `around(original, *args, **kwargs)`."""
        original = need(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # The wrapper outlives the hold wherever somebody has kept a reference to it.
            return around(original, *args, **kwargs) if self.active else original(*args, **kwargs)

        self.replace(owner, name, wrapper)

    def replace(self, owner: object, name: str, code: object) -> None:
        """Put `code` in a module or class. It is left there if somebody has since patched over it."""
        before = vars(owner).get(name, _MISSING)

        def undo() -> None:
            if vars(owner).get(name) is not code:
                return
            if before is _MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

        self.defer(undo)
        setattr(owner, name, code)

    def undo(self) -> list[Exception]:
        """Put everything back, and return what went wrong. If this is interrupted, call it again."""
        self.active = False
        self.hooks.clear()
        errors = []
        while self._undo:
            try:
                self._undo[-1]()
            except Exception as error:
                errors.append(error)
            self._undo.pop()
        return errors


def need(owner: object, name: str) -> Any:
    value = getattr(owner, name, _MISSING)
    if value is _MISSING:
        raise Unrecognised(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")
    return value
