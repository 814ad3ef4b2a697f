"""One framework's switch while graphs are held off."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Literal

from graphprof.switches.undo_log import UndoLog, Unrecognised, need

State = Literal["off", "absent", "no_graphs", "not_switchable"]
Hook = Callable[["HeldSwitch", ModuleType], None]

RUN_ADVICE = "Start the program with `graphprof run -- COMMAND`."


class HeldSwitch(UndoLog):
    """What the switch has changed, which imports it still waits for, and what to tell the user."""

    def __init__(self, name: str, all_ranks: Callable[[], bool]) -> None:
        super().__init__()
        self.name = name
        self.all_ranks = all_ranks
        self.declined = False
        self.status: tuple[State, str] = ("absent", "Not in use in this process.")
        self.hooks: list[tuple[str, Hook]] = []
        self.observers: list[Callable[[HeldSwitch], None]] = []  # called before the status is read

    def when_imported(self, module: str, hook: Hook) -> None:
        """Run `hook` once the program has imported `module`, which may be at once."""
        self.hooks.append((module, hook))

    def expect(self, package: str, detail: str) -> None:
        """What to say if `package` is imported and none of the modules to switch is."""

        def note(switch: HeldSwitch, _: ModuleType) -> None:
            if switch.status[0] == "absent":
                switch.status = ("not_switchable", detail)

        self.when_imported(package, note)

    def done(self, detail: str) -> None:
        if not self.declined:
            self.status = ("off", detail)

    def decline(self, detail: str) -> None:
        """Say that some replay goes on. This outranks whatever else the switch achieves."""
        self.declined = True
        self.status = ("not_switchable", detail)

    def undo(self) -> list[Exception]:
        self.hooks.clear()
        self.observers.clear()
        return super().undo()


@contextlib.contextmanager
def cleared(switch: HeldSwitch, *flags: tuple[object, str]) -> Iterator[None]:
    """Make attributes false for one call into a framework: all of them, or none if one is missing."""
    try:
        before = [(owner, name, need(owner, name)) for owner, name in flags]
    except Unrecognised as missing:
        switch.decline(unrecognised(missing))
        before = []
    try:
        for owner, name, _ in before:
            setattr(owner, name, False)
        yield
    finally:
        for owner, name, value in before:
            setattr(owner, name, value)


def unrecognised(missing: Unrecognised) -> str:
    return f"This version is not recognised (it has no {missing}), so nothing was changed."
