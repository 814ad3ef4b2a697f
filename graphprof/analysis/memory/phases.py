"""The phase of training at each moment of a ledger, and its backward passes and steps."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.host import HostActivity, outermost, spans
from graphprof.analysis.base.step_marks import find_marks
from graphprof.analysis.memory.ledger import Ledger
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import SNAPSHOT, AllocationKind, HostRole, Ints, Mask

_OPTIMIZER_STEP = re.compile(r"^Optimizer\.step#(\w+)\.step")
_ZERO_GRAD = re.compile(r"^Optimizer\.zero_grad#")
# These search a stack whose frames are lines, innermost first.
_IN_OPTIMIZER = re.compile(r"torch[/\\]optim[/\\]")
_IN_CLOSURE = re.compile(r": (forward|closure|training_step)$", re.MULTILINE)  # the optimizer may call the model
# The autograd thread's Python stack is empty, or starts in a hook, a checkpoint or a Function of the program's.
_IN_BACKWARD = re.compile(r"\A\Z|: (_engine_run_backward|unpack_hook)$|autograd[/\\]function\.py.*\Z", re.MULTILINE)


class Phases:
    def __init__(self, ledger: Ledger, activity: HostActivity) -> None:
        self._ledger, self._activity, self._trace = ledger, activity, activity.trace
        self._optimizer_marks = self._marked(_OPTIMIZER_STEP)
        if self._trace.format == SNAPSHOT:
            self.are_known = bool((ledger.stack > 0).any())
            self.optimizer = self.with_stack(_IN_OPTIMIZER) | self.optimizer_spans.holds(ledger.time)
            self.optimizer &= ~self.with_stack(_IN_CLOSURE)
            self.backward = self.with_stack(_IN_BACKWARD) & self.are_known & (ledger.kind != AllocationKind.EARLIER)
            self.optimizer &= ~self.backward
        else:
            self.are_known = bool(activity.ops.any())
            backward = spans(self._trace.host, activity.events(HostRole.BACKWARD))
            self.backward = backward.holds(ledger.time)
            self.optimizer = self._optimizer_time(backward).holds(ledger.time)
        self.backward[0] = self.optimizer[0] = False
        self.forward: Mask = ~self.backward & ~self.optimizer & self.are_known
        self.pass_start, self.pass_end = self._passes()
        self.failed_in_backward = ledger.ends_in_failure and bool(self.backward[ledger.kind != AllocationKind.FREE][-1])

    def with_stack(self, pattern: re.Pattern[str]) -> Mask:
        return np.array([*(bool(pattern.search(text)) for text in self._stack_texts), False])[self._ledger.stack]

    @cached_property
    def _stack_texts(self) -> list[str]:
        return list(map("\n".join, self._trace.memory.stacks if self._trace.memory else ()))

    def _marked(self, pattern: re.Pattern[str]) -> Ints:
        host = self._trace.host
        return outermost(host, np.flatnonzero(names.matching(self._trace.names, host.name, pattern)))

    @cached_property
    def optimizer_names(self) -> set[str]:
        codes = names.occurring(self._trace.host.name[self._optimizer_marks]).tolist()
        return {found[1] for code in codes if (found := _OPTIMIZER_STEP.search(self._trace.names[code]))}

    @cached_property
    def optimizer_spans(self) -> Intervals:
        return spans(self._trace.host, self._optimizer_marks)

    @cached_property
    def zero_grad_spans(self) -> Intervals:
        return spans(self._trace.host, self._marked(_ZERO_GRAD))

    def _optimizer_time(self, backward: Intervals) -> Intervals:
        """The time from the backward pass's end: clipping comes before the optimizer's mark, and a closure is in it."""
        marks = self.optimizer_spans
        before = np.r_[0, backward.end][np.searchsorted(backward.end, marks.end, "right")]
        return Intervals.union(np.where(before > np.r_[0, marks.end][:-1], before, marks.start), marks.end)

    def _passes(self) -> tuple[Ints, Ints]:
        """Each backward pass's first allocation, and the moment after its last event."""
        ledger = self._ledger
        made = np.r_[np.flatnonzero(ledger.allocates), len(ledger)]
        turns = np.diff(np.r_[False, self.backward[made[:-1]], False].astype(np.int8))
        last, limit = made[np.flatnonzero(turns < 0) - 1], made[turns < 0]
        # A snapshot's frees may have no stack, and all pass for the backward pass's. The optimizer's mark ends it.
        marks = np.r_[np.searchsorted(ledger.time, self.optimizer_spans.start), len(ledger)]
        limit = np.minimum(limit, marks[np.searchsorted(marks, last, "right")])
        events = np.flatnonzero(self.backward)
        return made[turns > 0], events[np.searchsorted(events, limit) - 1] + 1

    @cached_property
    def step_edges(self) -> Ints:
        """The moment before the first step, and each step's last. Layers repeat too, so steps are never guessed."""
        ledger, host = self._ledger, self._trace.host
        if len(edges := find_marks(self._activity).edges) > 2:
            edges = np.maximum(np.searchsorted(ledger.time, edges) - 1, 0)
        elif len(marks := self._optimizer_marks):
            ends = host.end[marks[host.name[marks] == host.name[marks[0]]]]
            edges = np.r_[0, np.maximum(np.searchsorted(ledger.time, ends, "right") - 1, 0)]
        else:
            edges = np.r_[0, self.pass_end - 1]
        edges = np.unique(edges)
        made = np.cumsum(ledger.allocates)[edges]
        return edges[np.r_[True, np.diff(made) > 0]]
