"""What graphprof knows about one framework.

The live switches use only the standard library: `graphprof run` loads them into Pythons that have none of
graphprof's dependencies.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from graphprof.switches.command.server import Release, Server
from graphprof.switches.held_switch import HeldSwitch


@dataclass(frozen=True)
class Advice:
    """What `graphprof doctor` says of a framework."""

    graphs: str  # whether they are on
    method: str  # how graphprof turns them off


@dataclass(frozen=True)
class Switch:
    name: str
    distributions: tuple[str, ...]
    advise: Callable[[Release, Mapping[str, str]], Advice]
    # Called as a hold begins. It imports nothing, and reaches the framework through HeldSwitch.when_imported.
    arm: Callable[[HeldSwitch], None]
    # From the user's variables to those that start a program with graphs off.
    variables: Callable[[Mapping[str, str]], dict[str, str]] | None = None
    server: Server | None = None
    programs: tuple[str, ...] = ()  # by which `graphprof doctor` finds it on PATH, where it is no Python package
