"""Every live switch: graphprof's own, and those that other packages add."""

import functools
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from graphprof.switches import quadrants, raw_graphs, torch_compile
from graphprof.switches.switch import Flip, Switch

# An entry's name is the module to wait for. Its value, called with no argument, gives a context manager.
ENTRY_POINT_GROUP = "graphprof.switches"

_BUILT_IN = (
    quadrants.SWITCH,
    torch_compile.SWITCH,
    raw_graphs.SWITCH,
)


def switches() -> tuple[Switch, ...]:
    return _BUILT_IN + tuple(Switch(entry.name, functools.partial(_arm_plugin, entry)) for entry in plugins())


@functools.cache
def plugins() -> tuple[EntryPoint, ...]:
    try:
        return tuple(entry_points(group=ENTRY_POINT_GROUP))
    except Exception:  # one package's damaged metadata fails the whole scan
        return ()


def _arm_plugin(entry: EntryPoint, flip: Flip) -> None:
    def enter(flip: Flip, _: ModuleType) -> None:
        manager = entry.load()()
        detail = manager.__enter__()
        flip.defer(lambda: manager.__exit__(None, None, None))
        flip.done(detail if isinstance(detail, str) else f"Turned off by {entry.value}.")

    flip.when_imported(entry.name, enter)
