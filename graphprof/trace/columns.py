"""Builds the tables of a Trace from batches of rows, in little more memory than the result takes."""

from collections.abc import Hashable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from graphprof.common.units import count
from graphprof.trace import allocations, roles
from graphprof.trace.corrections import plausible
from graphprof.trace.links import with_collectives_of_ops
from graphprof.trace.model import (
    Calls,
    Collective,
    Host,
    HostKind,
    Ints,
    LaunchDims,
    Mask,
    Notice,
    OpDetails,
    WaitRecords,
    Work,
    WorkKind,
)
from graphprof.trace.op_inputs import InputsText, OpInputs, decoded
from graphprof.trace.pieces import pieces, shared_if_constant

_Key = TypeVar("_Key", bound=Hashable)

_TIMED = {"start": "i8", "end": "i8"}
_WORK = _TIMED | {"name": "i4", "kind": "i1", "device": "i4", "stream": "i8", "correlation": "i8", "graph": "i8"}
_WORK |= {"size": "i8", "role": "i1", "direction": "i1", "pinning": "i1", "node": "i4", "collective": "i4", "pid": "i4"}
_CALLS = _TIMED | {"name": "i4", "thread": "i4", "correlation": "i8", "role": "i1", "kernel": "i4"}
_HOST = _TIMED | {"name": "i4", "thread": "i4", "kind": "i1", "role": "i1"}
_HOST |= {"inputs": "i4", "stack": "i4", "sequence": "i4", "collective": "i4"}
_WAITS = _TIMED | {"kind": "i1", "device": "i4"} | dict.fromkeys(("stream", "correlation", "on_stream", "record"), "i8")
_MEMORY = _TIMED | {"kind": "i1", "thread": "i4", "device": "i4"}
_MEMORY |= dict.fromkeys(("address", "size", "allocated", "reserved"), "i8")
_NAMED = ("name", "stack", "kernel")  # the columns that index `Tables.names`
_SMALL_NUMBERS = ("thread", "stream", "device")  # kept as int16 where they fit, so widen them before any arithmetic
# What a column holds where a reader does not give it; 0 for all others.
_DEFAULTS = dict.fromkeys(("inputs", "stack", "sequence", "collective", "kernel", "node", "on_stream"), -1)


class Interner(dict[_Key, int], Generic[_Key]):
    """Numbers its keys in the order that they are first looked up."""

    def __missing__(self, key: _Key) -> int:
        number = self[key] = len(self)
        return number

    def absorb(self, other: "Interner[_Key]") -> Ints:
        """Our number for each of its numbers. The last entry is for -1, which means none and stays -1."""
        return np.array([*map(self.__getitem__, other), -1], np.int32)

    def sort(self) -> Ints:
        """Number the keys in their own order. Gives the new number for each old one, as `absorb` does."""
        keys: list[Any] = list(self)
        self.clear()
        self.update((key, number) for number, key in enumerate(sorted(keys)))
        return np.array([*map(self.__getitem__, keys), -1], np.int32)


class LaunchSizes(dict[LaunchDims, int]):
    """`Work.size` of kernels. Python does not salt the hash of integers, so it is the same in every process."""

    def __missing__(self, dims: LaunchDims) -> int:
        size = self[dims] = hash(dims) if any(dims) else 0
        return size


def node_numbers(ids: Ints) -> Ints:
    """`Work.node` from CUPTI's graph node ids, whose upper half is the graph's id."""
    return np.where(ids != 0, ids & 0xFFFF_FFFF, -1)


class GrowingTable:
    """Columns that grow in place, so that no final concatenation doubles them.

    A column that no reader fills takes no memory: defaults are written only once another value follows them.
    """

    def __init__(self, dtypes: Mapping[str, str]) -> None:
        self._dtypes = {name: np.dtype(dtype) for name, dtype in dtypes.items()}
        self._bytes = {name: bytearray() for name in dtypes}
        self._rows = 0
        self.untimed = 0
        self.impossible = 0

    def add(self, start: Ints, length: Ints, /, **columns: ArrayLike) -> None:
        """Append rows. A column may be one value for all of them. A negative length marks an unknown time."""
        usable = (length >= 0) & ((start != 0) | (length != 0))
        kept = int(np.count_nonzero(usable))
        self.untimed += len(start) - kept
        for name, values in (columns | {"start": start, "end": start + length}).items():
            column = np.empty(len(start), self._dtypes[name])
            column[:] = values
            if self._bytes[name] or (column != _DEFAULTS.get(name, 0)).any():
                self._padded(name).extend((column if kept == len(start) else column[usable]).data)
        self._rows += kept

    def absorb(self, later: "GrowingTable", renumbered: Mapping[str, Ints]) -> None:
        """Move the rows of `later` here. `renumbered` gives, for some columns, our number for each of its numbers."""
        self.untimed += later.untimed
        later.renumber(renumbered)
        for name in self._dtypes:
            if later._bytes[name]:
                self._padded(name).extend(later.column(name).data)
            del later._bytes[name]
        self._rows += later._rows

    def renumber(self, renumbered: Mapping[str, Ints]) -> None:
        """`renumbered` gives, for some columns, the new number for each old one."""
        for name in renumbered.keys() & self._dtypes.keys():
            if self._bytes[name] or name not in _DEFAULTS:  # an empty column of names is all 0, which is a name
                column = np.frombuffer(self._padded(name), self._dtypes[name])
                for piece in pieces(len(column)):
                    column[piece] = renumbered[name][column[piece]]

    def _padded(self, name: str) -> bytearray:
        stored, dtype = self._bytes[name], self._dtypes[name]
        if missing := self._rows - len(stored) // dtype.itemsize:
            stored += np.full(missing, _DEFAULTS.get(name, 0), dtype).data
        return stored

    def column(self, name: str) -> Ints:
        if not self._bytes[name]:
            return np.broadcast_to(np.array(_DEFAULTS.get(name, 0), self._dtypes[name]), self._rows)
        return np.frombuffer(self._padded(name), self._dtypes[name])

    def finish(self, impossible: Mask | None = None, *, longer_first: bool = False) -> dict[str, Ints]:
        """The columns sorted by start, without the impossible rows. The table is empty afterwards."""
        order = _order(self.column("start"), self.column("end") if longer_first else None)
        if impossible is not None and impossible.any():
            self.impossible = int(np.count_nonzero(impossible))
            order = order[~impossible[order]]
        columns = {}
        for name in self._dtypes:
            column = shared_if_constant(self.column(name))
            if (
                name in _SMALL_NUMBERS
                and column.strides[0]
                and 0 <= column.min(initial=0) <= column.max(initial=0) < 1 << 14
            ):
                column = column.astype(np.int16)
            columns[name] = column[order] if column.strides[0] else column[: len(order)]
            del self._bytes[name]
        return columns


def _order(start: Ints, end: Ints | None) -> Ints:
    order = np.argsort(start, kind="stable")
    if end is not None:
        ordered = start[order]
        tied = np.zeros(len(order), bool)
        tied[1:] = ordered[1:] == ordered[:-1]
        del ordered
        tied[:-1] |= tied[1:].copy()
        rows = order[tied]
        order[tied] = rows[np.lexsort((-end[rows], start[rows]))]
    return order


class Tables:
    """What every reader fills."""

    def __init__(self) -> None:
        self.names: Interner[str] = Interner()
        self.threads: Interner[str] = Interner()
        self.inputs: Interner[InputsText] = Interner()
        self.collectives: Interner[Collective] = Interner()
        self.launch_sizes = LaunchSizes()
        self.work_pids: Interner[str] = Interner()
        self.work_pid: Ints = np.zeros(0, np.int32)  # once finished, an index into those for each row of work
        self.work = GrowingTable(_WORK)
        self.calls = GrowingTable(_CALLS)
        self.host = GrowingTable(_HOST)
        self.waits = GrowingTable(_WAITS)
        self.memory = GrowingTable(_MEMORY)
        self.window_ns = 0  # how long the profiler says that it ran

    def absorb(self, later: "Tables") -> None:
        renumbered = dict.fromkeys(_NAMED, self.names.absorb(later.names)) | {
            "thread": self.threads.absorb(later.threads),
            "inputs": self.inputs.absorb(later.inputs),
            "collective": self.collectives.absorb(later.collectives),
            "pid": self.work_pids.absorb(later.work_pids),
        }
        self.launch_sizes |= later.launch_sizes
        for table in ("work", "calls", "host", "waits", "memory"):
            getattr(self, table).absorb(getattr(later, table), renumbered)
        self.window_ns = max(self.window_ns, later.window_ns)

    def finish(self) -> tuple[dict[str, Any], list[Notice]]:
        """The fields of a Trace that these tables hold, and what had to be left out."""
        self._number_in_text_order()
        times = [(table.column("start"), table.column("end")) for table in (self.work, self.calls, self.host)]
        queue = [self.work.column("device"), self.work.column("stream")]
        bad_work, bad_calls, bad_host = plausible.impossible(times, queue, self.window_ns)
        del times, queue
        host_columns = self.host.finish(bad_host, longer_first=True)
        details, collectives_of_ops = self._details(host_columns), host_columns.pop("collective")
        names = list(self.names)
        host = Host(**_with_host_roles(host_columns, names))
        call_columns = self.calls.finish(bad_calls)
        _fill(call_columns, "role", names, roles.CALLS)
        calls = Calls(**call_columns)
        work_columns = self.work.finish(bad_work)
        self.work_pid = work_columns.pop("pid")
        work = Work(**_with_work_roles(work_columns, names))
        fields = {
            "names": names,
            "threads": list(self.threads),
            "work": with_collectives_of_ops(work, calls, host, collectives_of_ops),
            "calls": calls,
            "host": host,
            "details": details,
            "waits": WaitRecords(**self.waits.finish()),
            "collectives": list(self.collectives),
            "launch_dims": {size: dims for dims, size in self.launch_sizes.items() if size},
        }
        if memory := allocations.of_events(self.memory.finish(), list(self.threads), bool(len(work))):
            fields["memory"] = memory
        return fields, self._notices()

    def _number_in_text_order(self) -> None:
        """These numbers settle ties in a report, and the order first seen depends on where a file's blocks fall."""
        renumbered = dict.fromkeys(_NAMED, self.names.sort()) | {"inputs": self.inputs.sort()}
        for table in (self.work, self.calls, self.host):
            table.renumber(renumbered)

    def _details(self, host: dict[str, Ints]) -> OpDetails:
        """Takes the columns of ops' details out of `host`."""
        shapes = {text: decoded(text) for text in dict.fromkeys(inputs[0] for inputs in self.inputs)}
        codes = {text: -1 if shape is None else self.names[str(shape)] for text, shape in shapes.items()}
        return OpDetails(
            inputs=host.pop("inputs"),
            stack=host.pop("stack"),
            sequence=host.pop("sequence"),
            distinct_inputs=[OpInputs(text) for text in self.inputs],
            shape_names=np.array([*(codes[inputs[0]] for inputs in self.inputs), -1], np.int32),
        )

    def _notices(self) -> list[Notice]:
        notices = []
        if which := _which(self.work.untimed, self.calls.untimed + self.host.untimed):
            message = f"Left out {which} with no usable time (none, all zero, or a negative length)."
            notices.append(Notice("unusable_times", message + _effect(self.work.untimed)))
        if which := _which(self.work.impossible, self.calls.impossible + self.host.impossible):
            message = f"Left out {which} with an impossible start or duration, far outside the rest of the trace."
            notices.append(Notice("impossible_times", message + _effect(self.work.impossible)))
        return notices


def _with_host_roles(host: dict[str, Ints], names: list[str]) -> dict[str, Ints]:
    _fill(host, "role", names, roles.HOST)
    _fill(host, "role", names, roles.OVERHEAD, host["kind"] == HostKind.OVERHEAD)
    return host


def _with_work_roles(work: dict[str, Ints], names: list[str]) -> dict[str, Ints]:
    _fill(work, "role", names, roles.KERNELS, work["kind"] == WorkKind.KERNEL)
    _fill(work, "direction", names, roles.DIRECTIONS, work["kind"] == WorkKind.COPY)
    _fill(work, "pinning", names, roles.PINNINGS, work["kind"] == WorkKind.COPY)
    return work


def _fill(table: dict[str, Ints], column: str, names: list[str], rules: roles.Rules, rows: Mask | None = None) -> None:
    """Where the reader left a column at 0, tell it from the event's name."""
    unknown = table[column] == 0 if rows is None else rows & (table[column] == 0)
    if (found := roles.of_names(names, table["name"][unknown], rules)).any():
        table[column] = table[column].copy()
        table[column][unknown] = found


def _which(gpu: int, host: int) -> str:
    return " and ".join(count(number, noun) for number, noun in ((gpu, "GPU event"), (host, "host event")) if number)


def _effect(gpu: int) -> str:
    return " The GPU was busier than the trace shows; record again if that matters." if gpu else ""
