"""The op, shapes, module and source line behind GPU work, behind a call, or behind any moment on the host."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cached_property

import msgspec
import numpy as np

from graphprof.analysis.base import frames, names
from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.host import HostActivity
from graphprof.analysis.base.launches import Launches
from graphprof.analysis.base.nest import NONE, Nest, nothing, take
from graphprof.common.origin import Origin
from graphprof.results.origins import Origins
from graphprof.trace.model import CallRole, HostKind, HostRole, Ints, Mask
from graphprof.trace.op_inputs import OpInputs
from graphprof.trace.pieces import pieces, shared_if_constant

# For each row of the trace's work an index into the list, or NONE; and the list.
CapturedNames = tuple[Ints, Sequence[Origin]]

_NOT_OF_THE_MODEL = (
    HostRole.STEP,
    HostRole.SERVER_STEP,
    HostRole.COOLDOWN,
    HostRole.PROBE,
    HostRole.GC,
    HostRole.COMPILE,
    HostRole.BOOKKEEPING,
)
# Only the innermost of a deeper nest are named, or the paths of n nested ranges would hold n * n names.
_MAX_MODULES = 32  # real models nest about 10 deep
_MAX_FRAMES = 200  # and stacks under torch seldom over 100
_COLUMNS = [field.name for field in fields(Origins) if field.name not in ("text", "distinct_inputs")]


class OriginFinder:
    """Finds the op, module and source line behind one trace's work.

    Nothing is worked out until it is asked for, and Python loops run over distinct names only.

    `captured` is called at most once, for the names of work inside graph replays.
    """

    def __init__(
        self, activity: HostActivity, launches: Launches, captured: Callable[[], CapturedNames | None] = lambda: None
    ) -> None:
        self._activity, self._launches, self._find_captured = activity, launches, captured
        self._trace, self._host = activity.trace, activity.trace.host

    @cached_property
    def work(self) -> Origins:
        """The origin of each row of the trace's work.

        The op that launched a graph is not the op of the kernels inside it.
        """
        call = self._launches.call
        columns = {name: nothing(len(call)) for name in _COLUMNS} | {"backward": np.zeros(len(call), bool)}
        own = np.flatnonzero(call != NONE)
        for piece in pieces(len(own)):
            rows = own[piece]
            found = self.of_calls(call[rows])
            for name, column in columns.items():
                column[rows] = getattr(found, name)
        for name in columns.keys() - {"module", "line", "backward"}:
            columns[name][self.replayed] = NONE
        inputs = list(self._trace.details.distinct_inputs)
        if captured := self._captured:
            number, ops = captured
            named = np.flatnonzero(number != NONE)
            own_inputs = [_inputs(op) for op in ops]
            added = dict.fromkeys(filter(None, own_inputs))
            place = {each: index for index, each in enumerate(added, len(inputs))}
            values: dict[str, list[int]] = {
                "op": [self._code(op.op) for op in ops],
                "outer_op": [self._code(op.outer_op) for op in ops],
                "shapes": [self._code(str(each.shapes)) if each and each.shapes else NONE for each in own_inputs],
                "inputs": [place[each] if each else NONE for each in own_inputs],
                "module": [self._code(op.module) for op in ops],
                "line": [self._code(op.stack[-1]) if op.stack else NONE for op in ops],
                "backward": [op.backward for op in ops],
            }
            for name, of_ops in values.items():
                columns[name][named] = np.array(of_ops, columns[name].dtype)[number[named]]
            inputs += added
        columns = {name: shared_if_constant(column) for name, column in columns.items()}
        return Origins(self._text, inputs, **columns)  # type: ignore[arg-type]

    @cached_property
    def _captured(self) -> CapturedNames | None:
        return self._find_captured()

    @cached_property
    def named_at_capture(self) -> Mask:
        """The rows of work whose names were stored when their graph was captured."""
        return self._captured[0] != NONE if self._captured else np.zeros(len(self._trace.work), bool)

    @cached_property
    def replayed(self) -> Mask:
        """The rows of work that ran inside a graph."""
        return (self._trace.work.graph != 0) | self._launches.made_by(self._activity.calls(CallRole.GRAPH_LAUNCH))

    def of_calls(self, calls: Ints) -> Origins:
        """The origins of these rows of the trace's calls."""
        return self.at(*self._moments(calls))

    def _moments(self, calls: Ints) -> tuple[Ints, Ints]:
        """Just inside each call: where times are whole microseconds, the op before may end as the call starts."""
        thread, time = self._activity.moments(calls)
        return thread, np.minimum(time + 1, self._trace.calls.end[calls])

    def at(self, thread: Ints, time: Ints) -> Origins:
        """The origins of what these host threads were doing at these times."""
        op = self.ops.around(thread, time)
        forward = self.forward_ops(thread, time)
        thread, time = self._where_forward_ran(forward, thread, time)
        details = self._trace.details
        return Origins(
            text=self._text,
            distinct_inputs=details.distinct_inputs,
            op_row=op,
            op=take(self._host.name, op),
            outer_op=take(self._host.name, self.ops.outermost(op)),
            shapes=take(details.shapes, op),
            inputs=take(details.inputs, op),
            module=self._module_paths(self._labels.around(thread, time)),
            line=self._lines(thread, time, np.where(forward != NONE, forward, op)),
            backward=forward != NONE,
        )

    def annotations(self, calls: Ints) -> Ints:
        """The name of the program's innermost annotation around each of these calls."""
        return take(self._host.name, self._annotations.around(*self._moments(calls)))

    def stacks(self, calls: Ints) -> tuple[Ints, list[tuple[str, ...]]]:
        """The whole Python stack of each call, outermost first: an index for each call, and the distinct stacks."""
        thread, time = self._moments(calls)
        stored = self._stored_stacks(self.ops.around(thread, time))
        frame = self._frames.around(*self._where_forward_ran(self.forward_ops(thread, time), thread, time))
        _, firsts, index = np.unique(
            mix(self._path_hash(self._frames, frame, _MAX_FRAMES), stored), return_index=True, return_inverse=True
        )
        return index, [
            tuple(self._path(self._frames, frame[row], _MAX_FRAMES) or reversed(self._stored_frames(stored[row])))
            for row in firsts
        ]

    @cached_property
    def ops(self) -> Nest:
        return Nest(self._host, self._activity.ops | self._collective_ranges)

    @cached_property
    def _collective_ranges(self) -> Mask:
        """The ranges around collectives.

        torch files them as annotations, but each names an operation and no part of the model.
        """
        return names.matching(self._trace.names, self._host.name, names.COLLECTIVE_RANGE)

    @cached_property
    def _text(self) -> list[str]:
        return list(self._trace.names)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self._text)}

    def _code(self, text: str | None) -> int:
        if not text:
            return NONE
        if text not in self._codes:
            self._codes[text] = len(self._text)
            self._text.append(text)
        return self._codes[text]

    # Modules

    @cached_property
    def _is_label(self) -> Mask:
        labels = self._host.kind == HostKind.ANNOTATION
        labels[self._activity.events(HostRole.MODULE)] = True
        labels[self._activity.events(*_NOT_OF_THE_MODEL)] = False
        return labels & ~self._collective_ranges

    @cached_property
    def _labels(self) -> Nest:
        return Nest(self._host, self._is_label)

    @cached_property
    def _annotations(self) -> Nest:
        return Nest(self._host, self._is_label & (self._host.kind == HostKind.ANNOTATION))

    def _module_paths(self, rows: Ints) -> Ints:
        """The code of the path of each of these labels. Each distinct path is described once."""
        if not (rows != NONE).any():
            return nothing(len(rows))
        _, firsts, index = np.unique(
            self._path_hash(self._labels, rows, _MAX_MODULES), return_index=True, return_inverse=True
        )
        paths = (self._path(self._labels, row, _MAX_MODULES) for row in rows[firsts])
        return np.array([self._code(_module_path(path)) for path in paths], np.int32)[index]

    def _path(self, nest: Nest, row: int, most: int) -> list[str]:
        return [self._trace.names[code] for code in self._host.name[nest.path(row, most)]]

    def _path_hash(self, nest: Nest, rows: Ints, most: int) -> Ints:
        current, index = np.unique(rows, return_inverse=True)
        digest, pending = np.zeros(len(current), np.int64), np.arange(len(current))
        for _ in range(most):
            if not len(pending := pending[current[pending] != NONE]):
                break
            digest[pending] = mix(digest[pending], self._host.name[current[pending]])
            current[pending] = nest.parent[current[pending]]
        return digest[index]

    # Source lines

    @cached_property
    def _frames(self) -> Nest:
        return Nest(self._host, self._host.kind == HostKind.PYTHON)

    @cached_property
    def _frames_by_owner(self) -> list[Nest]:
        """The user's frames, then those of libraries."""
        python = self._host.kind == HostKind.PYTHON
        if not python.any():
            return []
        owners = np.zeros(len(self._trace.names), np.int8)
        used = names.occurring(self._host.name[python])
        owners[used] = [frames.owner(self._trace.names[code]) for code in used.tolist()]
        owner = owners[self._host.name]
        return [Nest(self._host, python & (owner == each)) for each in (frames.Owner.USER, frames.Owner.LIBRARY)]

    def _lines(self, thread: Ints, time: Ints, op: Ints) -> Ints:
        # Old profilers store a stack on each op; new ones record frames as events. Both are frames joined by ";".
        stack = self._stored_stacks(op)
        for nest in self._frames_by_owner:
            asked = np.flatnonzero(stack == NONE)
            stack[asked] = take(self._host.name, nest.around(thread[asked], time[asked]))
        used = names.occurring(stack[stack != NONE])
        lines = nothing(len(self._trace.names))
        lines[used] = [self._code(frames.source_line(self._stored_frames(code))) for code in used.tolist()]
        return take(lines, stack)

    def _stored_stacks(self, op: Ints) -> Ints:
        return take(self._trace.details.stack, op)

    def _stored_frames(self, code: int) -> list[str]:
        """The frames of a stored stack, innermost first."""
        return [frame for frame in self._trace.names[code].split(";") if frame] if code != NONE else []

    # The autograd thread has no modules or frames of its own, so a backward op takes those of its forward op.

    def _where_forward_ran(self, forward: Ints, thread: Ints, time: Ints) -> tuple[Ints, Ints]:
        if not (tied := forward != NONE).any():
            return thread, time
        return np.where(tied, self._host.thread[forward], thread), np.where(tied, self._host.start[forward], time)

    @cached_property
    def _backward(self) -> Nest:
        backward = np.zeros(len(self._host), bool)
        backward[self._activity.events(HostRole.BACKWARD)] = True
        return Nest(self._host, backward)

    def forward_ops(self, thread: Ints, time: Ints) -> Ints:
        """Ops share a sequence number until one of them adds an autograd node, so that one is the last."""
        forward, details = nothing(len(time)), self._trace.details
        backward = self._backward.around(thread, time)
        asked = np.flatnonzero(backward != NONE)
        if not len(asked) or not len(rows := self._numbered_forward_ops):
            return forward
        wanted = details.sequence[backward[asked]]
        found = rows[np.searchsorted(details.sequence[rows], wanted, "right") - 1]
        forward[asked] = np.where(details.sequence[found] == wanted, found, NONE)
        return forward

    @cached_property
    def _numbered_forward_ops(self) -> Ints:
        host, details = self._host, self._trace.details
        rows = np.flatnonzero(self._activity.ops & (details.sequence >= 0))
        rows = rows[self._backward.around(host.thread[rows], host.start[rows]) == NONE]
        return rows[np.argsort(details.sequence[rows], kind="stable")]


def _inputs(origin: Origin) -> OpInputs | None:
    if not origin.shapes:
        return None
    dtypes, values = msgspec.json.encode(origin.dtypes), msgspec.json.encode(origin.values)
    return OpInputs((origin.shapes.encode(), dtypes, values, origin.strides.encode()))


def _module_path(labels: list[str]) -> str:
    return "/".join(label.removeprefix("nn.Module: ") for label in labels)
