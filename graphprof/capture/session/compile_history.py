"""Reads what torch.compile remembers of its compilations. All of that is private to torch, and may change."""

import re
from types import ModuleType
from typing import Any

from graphprof.common.record import BreakRecord, CompileHistory, CompileRecord
from graphprof.common.text import first_line, without_site_packages
from graphprof.switches.imports import imported

# A job that keeps recompiling must not grow every trace. torch itself keeps only its last 64 compilations.
MOST_BREAKS = 64

_RESUMES = re.compile(r"^(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)+$")  # the rest of a function after a break
_FRAME_ID = re.compile(r"(\d+)/(\d+)")
_GUARD_OWNER = re.compile(r"^\d+/\d+: ")
_STRING = r"""(?:'(?:\\.|[^'\\])*(?:'|$)|"(?:\\.|[^"\\])*(?:"|$))"""
_KEY = rf"(?<=[\w\])])\[{_STRING}\]"
# What a guard quotes that is no value: batch['ids'], tensor 'x', hasattr(self, 'cache'), and a stray quote of torch's.
_NAME = rf"{_KEY}|(?:tensor|type of|class) '(?:{_KEY}|[^'])*'|attr\((?:{_KEY}|[\w.\[\]])*, {_STRING}|type, ' but"
_GUARD_PART = re.compile(rf"(?P<name>{_NAME})|(?P<value>(?<!\w)b?{_STRING})|#.*")


def compile_history() -> CompileHistory | None:
    """None if nothing was compiled."""
    if not (utils := imported("torch._dynamo.utils")):
        return None
    try:
        history = _read(utils)
    except Exception as error:
        return CompileHistory(unreadable=first_line(f"{type(error).__name__}: {error}"))
    return history if history.compiles else None


def _read(utils: ModuleType) -> CompileHistory:
    metrics = list(utils.get_compilation_metrics())
    compiles, resumed = [], {}
    for entry in metrics:
        # A backward pass and autotuning have entries with no function, whose time counts too.
        name, ids = getattr(entry, "co_name", None), _FRAME_ID.search(str(entry.compile_id))
        frame, number = (int(ids[1]), int(ids[2])) if name and ids else (None, 0)
        where = _place(entry.co_filename, entry.co_firstlineno, name) if name else ""
        reason = _guard(getattr(entry, "recompile_reason", None) or "")
        compiles.append(CompileRecord(_duration_ns(entry), frame, number, where, reason))
        if frame is not None and _RESUMES.match(name or ""):
            resumed[entry.co_filename, entry.co_firstlineno] = frame
    breaks: dict[str, BreakRecord] = {}
    for found in utils.graph_break_reasons:
        if found.user_stack and len(breaks) < MOST_BREAKS:
            inner = found.user_stack[-1]
            where = _place(inner.filename, inner.lineno, inner.name)
            # A break inside a callee splits each of its callers too, and is listed once for each.
            frames = {resumed.get((each.filename, each.lineno)) for each in found.user_stack}
            frames.update(breaks[where].frames if where in breaks else ())
            known = tuple(sorted(frame for frame in frames if frame is not None))
            breaks[where] = BreakRecord(where, _break_reason(str(found.reason)), known)
    room = getattr(getattr(utils, "_compilation_metrics", None), "maxlen", None)
    return CompileHistory(tuple(compiles), tuple(breaks.values()), truncated=len(metrics) == room)


def _duration_ns(entry: Any) -> int:
    if hasattr(entry, "duration_us"):
        return 1000 * int(entry.duration_us or 0)
    seconds = getattr(entry, "entire_frame_compile_time_s", None) or entry.inductor_compile_time_s  # torch 2.4
    return round(1e9 * (seconds or 0))


def _guard(text: str) -> str:
    """A guard without the strings that it compares, which may be prompts or keys, and without its line of source."""
    line = _GUARD_OWNER.sub("", text.strip().partition("\n")[0])
    return first_line(_GUARD_PART.sub(lambda part: part["name"] or ("'...'" if part["value"] else ""), line))


def _break_reason(text: str) -> str:
    """Newer torch writes a title, and then an explanation that names the call."""
    if text.startswith("generic_jump"):
        return "Python branches on the value of a tensor"
    return first_line(text.partition("Explanation: ")[2] or text)


def _place(file: str, line: int, function: str) -> str:
    name = _RESUMES.sub(r"\1", function)
    return first_line(f"{without_site_packages(file)}:{line} ({name})")
