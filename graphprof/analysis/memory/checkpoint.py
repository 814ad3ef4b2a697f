"""What checkpointing every module of one class would do to the blocks that it saves for the backward pass."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphprof.analysis.base.host import outermost
from graphprof.analysis.memory.usage import ACTIVATION, Usage
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Floats, HostRole, Ints

_MODULE = re.compile(r"nn\.Module: (\w+)_\d+")  # the class, and a number for the instance
MAX_CLASSES = 12  # each costs a pass over the events, and those that take the most time hold the others


class Candidate(NamedTuple):
    name: str
    modules: int
    time: Intervals  # of their forward passes, on the host
    change: Floats  # at each moment


def candidates(usage: Usage) -> Iterator[Candidate]:
    trace, host = usage.trace, usage.trace.host
    rows = usage.diagnosis.activity.events(HostRole.MODULE)
    codes, index = np.unique(host.name[rows], return_inverse=True)
    classes: dict[str, list[int]] = defaultdict(list)
    for number, code in enumerate(codes.tolist()):
        if found := _MODULE.fullmatch(trace.names[code]):
            classes[found[1]].append(number)
    time = np.bincount(index, host.end[rows] - host.start[rows])
    repeated = sorted((name for name in classes if len(classes[name]) > 1), key=lambda name: -time[classes[name]].sum())
    for name in repeated[:MAX_CLASSES]:
        calls = rows[np.isin(index, classes[name])]
        if len(outermost(host, calls)) == len(calls):  # or the code would checkpoint a module inside another
            spans = Intervals(host.start[calls], host.end[calls])
            yield Candidate(name, len(classes[name]), spans, _change(usage, spans))


def _change(usage: Usage, calls: Intervals) -> Floats:
    """A call keeps its input and output. The rest goes as it returns, and is made again for its backward pass."""
    ledger, phases, never = usage.ledger, usage.phases, len(usage.ledger)
    first, after = (np.searchsorted(ledger.time, edge, "right") for edge in (calls.start, calls.end))
    blocks = np.flatnonzero((usage.part == ACTIVATION) & phases.forward[ledger.born] & (ledger.born > 0))
    call = np.searchsorted(first, ledger.born[blocks], "right") - 1
    outlives = (call >= 0) & (ledger.born[blocks] < after[call]) & (ledger.died[blocks] >= after[call])
    blocks, call = blocks[outlives], call[outlives]
    size, died = ledger.size[blocks], ledger.died[blocks]
    is_output = np.r_[call[1:] != call[:-1], True][: len(call)]
    saved = ~is_output & np.r_[phases.backward, ledger.ends_in_failure][died]
    again = np.full(len(calls) + 1, never)
    np.minimum.at(again, call[saved], np.where(died[saved] < never, died[saved] - 1, never))
    # Autocast keeps its copies of the weights until the forward pass ends.
    gone: Ints = after[call]
    gone = np.where(
        usage.of_the_batch[blocks], gone, np.r_[phases.pass_start, never][np.searchsorted(phases.pass_start, gone)]
    )
    change = -ledger.during(size[saved], np.minimum(gone, again[call])[saved], again[call][saved])
    # An output that is freed within the next call is that call's input, which it must now keep.
    user = np.searchsorted(first, died - 1, "right")
    user = np.where(user > call + 1, user - 1, np.minimum(call + 1, len(calls)))
    kept = is_output & np.r_[phases.forward, False][died] & (again[user] < never) & (died < again[user])
    return change + ledger.during(size[kept], died[kept], np.maximum(again[call], again[user])[kept].clip(max=never))
