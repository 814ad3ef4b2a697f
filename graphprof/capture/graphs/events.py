"""Reads a finished profile of a capture: each call that added a node, and the op, module and stack around it.

The rules are those by which the analysis names an eager kernel, so that a node gets the name of its eager run.
"""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

from graphprof.capture.graphs.history import History, Place
from graphprof.capture.graphs.open_events import Moment, OpenEvents
from graphprof.common.captured import NodeKind
from graphprof.common.origin import Origin

# Instant marks at the two ends of a capture. The graph's number follows.
BEGIN_MARK = "graphprof::capture_begin#"
END_MARK = "graphprof::capture_end#"

_CALLS: dict[NodeKind, re.Pattern[str]] = {
    "kernel": re.compile(r"^cu\w*Launch(Cooperative)?Kernel"),
    "copy": re.compile(r"^cu\w*Memcpy"),
    "memset": re.compile(r"^cu\w*Memset"),
}
_BACKWARD = "autograd::engine::evaluate_function"
# Ranges that torch and graphprof open on their own account, which say nothing of the model.
_BOOKKEEPING = re.compile(r"^Profiler?Step#|^graphprof::|^## Call CompiledFxGraph|^CUDAGraph|\(dynamo_timed\)$")
# The ops whose arithmetic depends on more than the shapes of their inputs.
_NEEDS_VALUES = re.compile(r"conv|attention")
# The files of torch, of graphprof and of generated code, whose frames say nothing of the program. Generated code has a
# line for each kernel, so with its frames no two nodes could share a stack.
_PLUMBING_FILE = re.compile(r"^(torch|triton)/|(^|/)graphprof/(capture|switches)/|(^|/)c\w{51}\.py$|^<string>$|^$")


class Events:
    """The events of one profile, which may be the program's own and hold several captures."""

    def __init__(self, result: Any, history: History) -> None:
        self._history = history
        self._ops, self._labels, self._frames = OpenEvents(), OpenEvents(), OpenEvents()
        self._numbered_ops: list[tuple[Moment, int]] = []  # each with autograd's sequence number
        self._stacks: dict[tuple[str, ...], tuple[str, ...]] = {}  # one copy of each
        self._marks: dict[str, Any] = {}
        self._calls: list[tuple[NodeKind, Any]] = []
        self._ran_at_once: set[int] = set()  # the ids of calls whose work ran, and so was not captured
        # torch gives its events in two forms. Only the list has dtypes, and only the tree has a call's own line.
        self._listed_ops: dict[tuple[str, int], Any] = {}  # by name and start
        for event in result.events():
            self._add_listed(event)
        pending = result.experimental_event_tree()[::-1]
        while pending:  # in order of start, by which modules are numbered
            event = pending.pop()
            pending += event.children[::-1]
            self._add_from_tree(event)
        for nest in (self._ops, self._labels, self._frames):
            nest.link()

    def _add_listed(self, event: Any) -> None:
        name = _text(event.name)
        if event.device_type().name != "CPU":
            if not event.is_user_annotation():
                self._ran_at_once.add(event.correlation_id())
        elif name.startswith((BEGIN_MARK, END_MARK)):
            self._marks[name] = event
        elif name.startswith("cu") and (kind := _kind_of_call(name)):
            self._calls.append((kind, event))
        elif event.dtypes() or name.startswith(_BACKWARD):
            self._listed_ops[name, event.start_ns()] = event

    def _add_from_tree(self, event: Any) -> None:
        tag = event.tag.name
        span = (event.start_tid, event.start_time_ns, event.end_time_ns)
        if tag in ("PyCall", "PyCCall"):
            self._frames.add(*span, event)
            if tag == "PyCall" and (module := event.extra_fields.module) is not None:
                self._labels.add(*span, self._history.module_name(module))
        elif tag != "TorchOp":
            return
        elif (fields := event.extra_fields).scope.name != "USER_SCOPE":
            self._ops.add(*span, event)
            if fields.sequence_number >= 0:
                self._numbered_ops.append((Moment(event.start_time_ns, event.start_tid), fields.sequence_number))
        elif not _BOOKKEEPING.search(event.name):
            self._labels.add(*span, event.name)

    def calls(self, number: int) -> dict[NodeKind, list[Moment]] | None:
        """The calls that added nodes to this graph, in order. None if the profile lacks a part of its capture."""
        begin, end = self._marks.get(f"{BEGIN_MARK}{number}"), self._marks.get(f"{END_MARK}{number}")
        if begin is None or end is None:
            return None
        found: dict[NodeKind, list[Moment]] = {kind: [] for kind in _CALLS}
        inside = [call for call in self._calls if begin.start_ns() <= call[1].start_ns() <= end.start_ns()]
        busy_until: dict[int, int] = {}  # by the system's thread id
        for kind, call in sorted(inside, key=lambda call: call[1].start_ns()):
            start, thread = call.start_ns(), call.device_resource_id()
            if start < busy_until.get(thread, 0):
                continue  # the driver call inside a runtime call is the same node
            busy_until[thread] = start + call.duration_ns()
            if call.correlation_id() not in self._ran_at_once:
                found[kind].append(Moment(start, call.start_thread_id()))
        return found

    def note_forward_ops(self, number: int) -> None:
        """Remember where this capture's ops ran, for their gradients in this graph or a later one."""
        begin, end = (self._marks[f"{mark}{number}"].start_ns() for mark in (BEGIN_MARK, END_MARK))
        # Ops share a sequence number until one of them adds an autograd node, so that one is the last.
        latest = {
            (moment.thread, sequence): moment
            for moment, sequence in sorted(self._numbered_ops)
            if begin <= moment.time <= end and _backward_node(self._ops.around(moment)) is None
        }
        for (thread, sequence), moment in latest.items():
            self._history.note_forward(thread, sequence, self._place(moment))

    def place_of_capture(self, number: int) -> Place:
        mark = self._marks[f"{BEGIN_MARK}{number}"]
        return self._place(Moment(mark.start_ns(), mark.start_thread_id()))

    def source(self, moment: Moment) -> Origin:
        ops = self._ops.around(moment)
        forward = self._forward_place(ops)
        module, stack = forward or self._place(moment)
        return Origin(**(self._describe(ops) if ops else {}), backward=forward is not None, module=module, stack=stack)

    def _place(self, moment: Moment) -> Place:
        stack = _stack(self._frames.around(moment))
        return Place("/".join(self._labels.around(moment)) or None, self._stacks.setdefault(stack, stack))

    def _forward_place(self, ops: list[Any]) -> Place | None:
        """The autograd thread has no modules or frames of its own, so a backward op takes those of its forward op."""
        node = _backward_node(ops)
        listed = self._listed_ops.get((node.name, node.start_time_ns)) if node else None
        return self._history.forward(listed.fwd_thread_id(), listed.sequence_nr()) if listed else None

    def _describe(self, ops: list[Any]) -> dict[str, Any]:
        op = ops[-1]
        inputs: dict[str, Any] = {}
        listed = self._listed_ops.get((op.name, op.start_time_ns))
        if listed is not None and listed.dtypes():
            arguments = op.extra_fields.inputs
            inputs = {"shapes": json.dumps(_of_tensors(arguments, "sizes")), "dtypes": tuple(listed.dtypes())}
            if _NEEDS_VALUES.search(op.name):
                inputs["strides"] = json.dumps(_of_tensors(arguments, "strides"))
                inputs["values"] = tuple("" if value is None else str(value) for value in listed.concrete_inputs())
        return {"op": op.name, "outer_op": ops[0].name, **inputs}


def _kind_of_call(name: str) -> NodeKind | None:
    return next((kind for kind, pattern in _CALLS.items() if pattern.match(name)), None)


def _backward_node(ops: list[Any]) -> Any:
    return next((op for op in reversed(ops) if op.name.startswith(_BACKWARD)), None)


def _of_tensors(arguments: list[Any], attribute: str) -> list[Any]:
    """A list for each argument: empty where it is no tensor, and one level deeper for a list of tensors."""
    return [
        [list(getattr(item, attribute)) for item in argument if hasattr(item, attribute)]
        if isinstance(argument, list)
        else list(getattr(argument, attribute, ()))
        for argument in arguments
    ]


def _stack(calls: list[Any]) -> tuple[str, ...]:
    """Each call knows the line that made it. An operator, as in `a + b`, makes no call: its function stands in."""
    frames = [call.extra_fields.caller for call in calls[1:]]  # the outermost has no caller
    if calls and calls[-1].tag.name == "PyCall":
        frames.append(calls[-1].extra_fields.callsite)
    return tuple(filter(None, (_text(functools.partial(_frame_text, frame)) for frame in frames)))


def _frame_text(frame: Any) -> str:
    file = frame.file_name.replace("\\", "/")
    return "" if _PLUMBING_FILE.search(file) else f"{file}({frame.line_number}): {frame.function_name}"


def _text(read: Callable[[], str]) -> str:
    """torch garbles the name of code that was freed during the profile, such as the body of an imported module."""
    try:
        return read()
    except UnicodeDecodeError:
        return ""
