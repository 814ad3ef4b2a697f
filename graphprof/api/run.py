"""Start any command with graphs off, or with graphprof attached."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import graphprof.capture.child
from graphprof.capture.child.options import RunOptions
from graphprof.common.errors import GraphprofError
from graphprof.switches import registry
from graphprof.switches.command import commands, versions
from graphprof.switches.command.options import Options
from graphprof.switches.command.server import NEWEST

STARTUP_FOLDER = str(Path(graphprof.capture.child.__file__).absolute().with_name("startup"))

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: Mapping[str, str]  # only the variables to set
    changes: tuple[str, ...]
    obstacles: tuple[str, ...]  # those of the changes that warn of graphs which may stay on


def plan(command: Sequence[str], environ: Mapping[str, str], options: RunOptions | None = None) -> Launch:
    """How to start `command`, by default with graphs off. It reads files that it names, and changes nothing."""
    if not command:
        raise GraphprofError("no command was given")
    argv, options = list(command), options or RunOptions()
    assignments_end, inner = _through_env(argv, environ)
    variables, changes = _variables(inner, options)
    argv, rewrites = _rewrite_server(argv, inner) if options.graphs_off_throughout else (argv, [])
    obstacles = _obstacles(argv)
    if assignments_end:
        # `env` runs after our variables are set, and would undo those that it clears or assigns.
        argv[assignments_end:assignments_end] = [
            f"{name}={value}"
            for name, value in variables.items()
            if _through_env(command, {name: value})[1].get(name) != value
        ]
    return Launch(argv, MappingProxyType(variables), (*changes, *rewrites, *obstacles), tuple(obstacles))


def _variables(environ: Mapping[str, str], options: RunOptions) -> tuple[dict[str, str], list[str]]:
    variables, changes = {}, []
    for switch in registry.BUILT_IN:
        if switch.variables and options.graphs_off_throughout:
            wanted = switch.variables(environ)
            variables.update(wanted)
            changes.append(f"{switch.name}: set {' '.join(f'{k}={shlex.quote(v)}' for k, v in wanted.items())}")
    own_path = environ["PYTHONPATH"].split(os.pathsep) if environ.get("PYTHONPATH") else []
    variables["PYTHONPATH"] = os.pathsep.join([STARTUP_FOLDER, *(e for e in own_path if e != STARTUP_FOLDER)])
    variables.update(options.variables(environ))
    changes.append(f"Python: put a start-up hook on PYTHONPATH, {_purpose_of_hook(options)}")
    if options.trace:
        changes.append(f"Python: will record {options.trace}")
    return variables, changes


def _purpose_of_hook(options: RunOptions) -> str:
    if options.graphs_off_throughout:
        return "for torch.compile and the other live switches"
    if options.watch:
        return f"which watches the steps of optimizers, or else a DataLoader's batches, into {options.watch}"
    if options.graphs:
        return "which leaves graphs on and stores their names and the clock in each torch.profiler trace"
    return "which turns graphs off and samples the clock while a torch profiler runs"


def _rewrite_server(argv: list[str], environ: Mapping[str, str]) -> tuple[list[str], list[str]]:
    calls = [
        (call, switch, switch.server)
        for switch in registry.BUILT_IN
        if switch.server and (call := commands.find_server(argv, switch.server))
    ]
    if not calls:
        return argv, []
    call, switch, server = min(calls, key=lambda found: found[0].options)  # a later name is only an argument
    version = versions.installed(switch.distributions, versions.search_path(argv, call.program, environ))
    release = versions.release(version)
    options = Options(argv[call.options :], call.module)
    changes = server.rewrite(options, release)
    name = f"{switch.name} {'(version unknown, taken as the newest)' if release == NEWEST else version}"
    return argv[: call.options] + options.all_words(), [f"{name}: {'; '.join(changes)}"]


def _obstacles(argv: Sequence[str]) -> list[str]:
    notes = []
    for index, name, _ in commands.programs(argv):
        if Path(name).name in commands.ISOLATORS:
            notes.append(f"Warning: {name} may not pass these variables on. Put `graphprof run --` inside it.")
        elif commands.is_python(name) and (flags := set(commands.parse_python(argv, index).flags) & set("EIS")):
            notes.append(f"Warning: `python -{min(flags)}` skips the start-up hook, so graphprof does not reach it.")
    return notes


def _through_env(argv: Sequence[str], environ: Mapping[str, str]) -> tuple[int, dict[str, str]]:
    """Where a leading `env` ends (0 if there is none), and the variables that it hands on."""
    variables = dict(environ)
    if Path(argv[0]).name != "env":
        return 0, variables
    index = 1
    while index < len(argv):
        word = argv[index]
        if word in ("-", "-i", "--ignore-environment"):
            variables.clear()
        elif word in ("-u", "--unset", "-C", "--chdir") and index + 1 < len(argv):
            index += 1
            variables.pop(argv[index] if word in ("-u", "--unset") else "", None)
        elif word.startswith(("-u", "--unset=")):
            variables.pop(word.removeprefix("--unset=").removeprefix("-u"), None)
        elif assignment := _ASSIGNMENT.fullmatch(word):
            variables[assignment[1]] = assignment[2]
        elif not word.startswith("-"):
            break
        index += 1
    return index, variables
