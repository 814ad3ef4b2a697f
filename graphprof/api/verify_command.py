"""Does a command print the same with graphs on and off?"""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from graphprof.analysis.verify import wording
from graphprof.analysis.verify.printed import kept_lines, line_differences, replay_fault
from graphprof.analysis.verify.verdict import Observations, judge
from graphprof.api.run import plan
from graphprof.capture.child.start import SWITCH_LOG
from graphprof.capture.verify.processes import ProcessWatch
from graphprof.common.errors import InputError
from graphprof.results.verification import Difference, Verification
from graphprof.switches.frameworks import quadrants, torch_compile, xla

# llama.cpp also reuses the graph of ops that it builds on the host. That is no CUDA graph, but it has given stale
# results in the same way, so it is checked too.
_NO_REUSE = {"LLAMA_GRAPH_REUSE_DISABLE": "1"}
# Variables to which `graphprof run` adds one entry, and their separators.
_LISTS = {"PYTHONPATH": os.pathsep, "XLA_FLAGS": " "}
# These count as in use once they are imported, even on a machine with no GPU.
_GRAPHS_ONLY_ON_A_GPU = {quadrants.SWITCH.name, torch_compile.SWITCH.name, xla.SWITCH.name}
# Far more than is worth comparing. A chat such as llama-cli repeats its prompt for ever once its input has ended.
MAX_PRINTED_BYTES = 64 << 20


def verify_command(
    command: Sequence[str], *, rtol: float, atol: float, ignore: Sequence[re.Pattern[str]], stdin: bytes
) -> Verification:
    """Runs the command twice with graphs off and once with them on. Its stderr passes through."""
    off = plan(command, os.environ)
    watch = ProcessWatch()
    with tempfile.TemporaryDirectory(prefix="graphprof-") as folder:
        log = Path(folder, "switches")
        log.touch()
        eager = []
        for _ in range(2):
            printed, failure = _run(
                off.argv, {**os.environ, **off.env, **_NO_REUSE, SWITCH_LOG: str(log)}, stdin, watch
            )
            if failure:
                raise InputError(command[0], f"{failure} with graphs off, so there is nothing to verify")
            eager.append(kept_lines(printed, ignore))
        pythons = _read_switch_log(log)
    if not any(eager):
        beyond = " outside the ignored lines" if ignore else ""
        raise InputError(command[0], f"printed nothing to compare on stdout{beyond}")
    printed, failure = _run(command, _graphs_on(os.environ), stdin, None)
    noise = list(line_differences(eager[1], eager[0], rtol, atol))
    if failure:
        fault: Difference | None = Difference(0, "the command", None, None, failure)
    else:
        fault = replay_fault(kept_lines(printed, ignore), eager[0], eager[1], noise, rtol, atol)
    why_no_replay = _why_no_replay(watch, pythons)
    runs = Observations(
        evaluations=1,
        outputs=len(eager[1]),
        fault=fault,
        noise=noise,
        replays=0 if why_no_replay else None,
        refusals=list(dict.fromkeys([*off.obstacles, *(each for python in pythons for each in python.refusals)])),
        why_no_replay=why_no_replay,
    )
    return judge(runs, wording.for_command)


class _Python(msgspec.Struct):
    """One line of the switch log."""

    pid: int
    in_use: list[str]
    refusals: list[str]


def _read_switch_log(log: Path) -> list[_Python]:
    pythons = []
    for line in log.read_bytes().splitlines():
        with contextlib.suppress(msgspec.DecodeError):  # cut short, by a worker that was killed as it exited
            pythons.append(msgspec.json.decode(line, type=_Python))
    return pythons


def _why_no_replay(watch: ProcessWatch, pythons: Sequence[_Python]) -> str:
    """What shows that the command has no graphs to switch. Empty if it may have some."""
    in_use = {name for python in pythons for name in python.in_use}
    if not watch.saw_everything or watch.saw_ggml or in_use - _GRAPHS_ONLY_ON_A_GPU:
        return ""
    if not watch.with_gpu_driver:
        return "none of its processes loaded a GPU driver"
    if not in_use and watch.with_gpu_driver <= {python.pid for python in pythons}:
        return "it used the graphs of no framework that graphprof can switch"
    return ""


def _graphs_on(environ: Mapping[str, str]) -> dict[str, str]:
    """`environ` without the variables that turn graphs off, or all three runs would have them off."""
    off = plan(["true"], {}).env
    kept = {}
    for name, value in environ.items():
        if name in _LISTS:
            kept[name] = _LISTS[name].join(entry for entry in value.split(_LISTS[name]) if entry != off[name])
        elif name not in _NO_REUSE and not (name in off and ("DISABLE" in name or value == off[name])):
            kept[name] = value
    return kept


def _run(
    argv: Sequence[str], environ: Mapping[str, str], stdin: bytes, watch: ProcessWatch | None
) -> tuple[str, str | None]:
    """What the command printed, and how it failed, if it did."""
    with tempfile.TemporaryFile() as given:  # a pipe could fill while we wait on stdout
        given.write(stdin)
        given.seek(0)
        try:
            process = subprocess.Popen(argv, env=environ, stdin=given, stdout=subprocess.PIPE)
        except OSError as error:
            raise InputError(argv[0], f"cannot be started: {error.strerror}") from error
    with process, watch.following(process.pid) if watch else contextlib.nullcontext():
        try:
            assert process.stdout
            printed = process.stdout.read(MAX_PRINTED_BYTES + 1)
            if len(printed) > MAX_PRINTED_BYTES:
                return "", f"printed over {MAX_PRINTED_BYTES >> 20} MB (if it is interactive, make it run once and end)"
            return printed.decode(errors="backslashreplace"), _ending(code) if (code := process.wait()) else None
        finally:
            process.kill()


def _ending(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
