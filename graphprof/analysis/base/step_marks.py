"""The steps that a program marked on the host: torch.profiler's, or else an inference server's."""

import re
from typing import NamedTuple

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.host import HostActivity, outermost
from graphprof.trace.model import HostKind, HostRole, Ints

# execute_context_2(6144)_generation_3(3): two requests are in prefill and three in decode.
_VLLM = re.compile(r"^execute_(?:\d+_)?context_(\d+)\(.*\)_generation_(\d+)\(")
# step[DECODE bs=32]. TensorRT-LLM writes the same.
_SGLANG = re.compile(r"^step\[([A-Z_0-9]+) bs=")
_NUMBER = re.compile(r"#(\d{1,18})$")  # ProfilerStep#12
_SGLANG_PHASES = {"EXTEND": "prefill", "SPLIT_PREFILL": "prefill", "DECODE": "decode"}


class StepMarks(NamedTuple):
    """Step `i` lasts from `edges[i]` to `edges[i + 1]` on the host."""

    names: list[str]
    phases: list[str | None]
    edges: Ints


def find_marks(activity: HostActivity) -> StepMarks:
    """A server's own marks come first, since they tell prefill from decode."""
    host, text = activity.trace.host, activity.trace.names
    annotations = np.flatnonzero(host.kind == HostKind.ANNOTATION)
    rows: Ints
    for pattern in (_SGLANG, _VLLM):
        if len(rows := annotations[names.matching(text, host.name[annotations], pattern)]):
            rows = outermost(host, rows)
            break
    else:
        if not len(rows := activity.events(HostRole.STEP)):
            return StepMarks([], [], rows)
        rows = rows[np.r_[True, host.name[rows[1:]] != host.name[rows[:-1]]]]
    marks = [text[code] for code in host.name[rows].tolist()]
    return StepMarks(
        marks, [_phase(mark) for mark in marks], np.r_[host.start[rows], host.end[rows[-1]]].astype(np.int64)
    )


def step_numbers(activity: HostActivity) -> tuple[int, int] | None:
    """The numbers that the profiler gave its first and its last step."""
    trace, rows = activity.trace, activity.events(HostRole.STEP)
    first, last = (_NUMBER.search(trace.names[trace.host.name[rows[end]]]) if len(rows) else None for end in (0, -1))
    return (int(first[1]), int(last[1])) if first and last else None


def _phase(mark: str) -> str | None:
    if mode := _SGLANG.match(mark):
        return _SGLANG_PHASES.get(mode[1], mode[1].lower())
    if requests := _VLLM.match(mark):
        prefill, decode = int(requests[1]), int(requests[2])
        return "mixed" if prefill and decode else "prefill" if prefill else "decode" if decode else "idle"
    return None
