"""The `args` of torch.profiler's events, and the columns that come of them."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, field
from numpy.typing import ArrayLike

from graphprof.trace import roles
from graphprof.trace.chrome.events import ArgsDecoder, Event, integers, trailing_integer
from graphprof.trace.chrome.memo import RowMemo
from graphprof.trace.columns import Tables, node_numbers
from graphprof.trace.model import Collective, HostKind, Ints, WorkKind
from graphprof.trace.op_inputs import decoded

ABSENT = -(1 << 62)

_NO_TEXT = Raw(b"")
_MAX_DEVICES = 1 << 16
_NO_STREAM = (1 << 32) - 1  # -1, where it was printed unsigned

Columns = dict[str, ArrayLike]


class _CollectiveArgs(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """The args on a collective's kernel, or on the op that launches it."""

    collective: str = field(default="", name="Collective name")
    in_elements: int = field(default=0, name="In msg nelems")
    out_elements: int = field(default=0, name="Out msg nelems")
    group_size: int = field(default=0, name="Group size")
    dtype: str = ""
    group: int | str = field(default="", name="Process Group Name")
    ranks: str | tuple[int, ...] = field(default="", name="Process Group Ranks")


class WorkArgs(_CollectiveArgs, frozen=True):
    device: int = ABSENT
    stream: int = ABSENT
    correlation: int = 0
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    graph: int = field(default=0, name="graph id")
    node: int = field(default=0, name="graph node id")
    original_stream: int = ABSENT  # where the Python exporter moved a graph's kernel to a lane of its own
    queue: int = field(default=ABSENT, name="sycl queue")  # XPU's stream
    bytes: int | str = 0
    size: int = field(default=0, name="launch size")  # from an earlier `graphprof export`
    # A copy from torch's cupti_monitor, whose name is only "Memcpy"
    copy_kind: int | str = field(default="", name="copy kind")
    source_kind: int | str = field(default="", name="src kind")
    target_kind: int | str = field(default="", name="dst kind")
    # A copy on MTIA
    direction: int | str = ""
    copy_bytes: int | str = field(default=0, name="size")


class CallArgs(msgspec.Struct, frozen=True, gc=False):
    correlation: int = 0
    kernel: str = ""  # what a HIP call launches


class OpArgs(_CollectiveArgs, frozen=True):
    sequence: int = field(default=-1, name="Sequence number")
    values: Raw = field(default=_NO_TEXT, name="Concrete Inputs")
    dtypes: Raw = field(default=_NO_TEXT, name="Input type")
    strides: Raw = field(default=_NO_TEXT, name="Input Strides")
    shapes: Raw = field(default=_NO_TEXT, name="Input Dims")
    old_shapes: Raw = field(default=_NO_TEXT, name="Input dims")
    stack: str = field(default="", name="Call stack")


class WaitArgs(msgspec.Struct, frozen=True, gc=False):
    on_stream: int = field(default=-1, name="wait_on_stream")
    record: int = field(default=0, name="wait_on_cuda_event_record_corr_id")
    stream: int = -1
    correlation: int = 0


work_args = ArgsDecoder(WorkArgs)
_call_args = ArgsDecoder(CallArgs)
_op_args = ArgsDecoder(OpArgs)
_wait_args = ArgsDecoder(WaitArgs)


class ArgsReader:
    """Each method gives the columns of a table that come from these events' args. `rows` has those from labels."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._placements = RowMemo(self._placement, 4)

    def work(self, events: Sequence[Event], rows: dict[str, Ints]) -> Columns:
        args, placements = work_args(events), self._placements
        device, stream, launch_size, copied = placements.columns(
            [
                placements[
                    a.device, a.original_stream, a.stream, a.queue, a.size, a.bytes or a.copy_bytes, a.grid, a.block
                ]
                for a in args
            ]
        )
        columns: Columns = {
            "device": np.where(device == ABSENT, rows["device"], device),
            "stream": np.where(stream == ABSENT, rows["stream"], stream),
            "size": np.where(rows["kind"] == WorkKind.KERNEL, launch_size, copied),
            "correlation": integers([arg.correlation for arg in args]),
        }
        if [
            arg for arg in args if arg.graph or arg.node or arg.collective or arg.copy_kind or arg.direction
        ]:  # faster than any()
            copies = np.zeros((2, len(args)), np.int8)
            for row in np.flatnonzero(rows["kind"] == WorkKind.COPY).tolist():
                copies[:, row] = _direction_and_pinning(
                    args[row].copy_kind or args[row].direction, args[row].source_kind, args[row].target_kind
                )
            columns |= {
                "graph": integers([arg.graph for arg in args]),
                "node": node_numbers(integers([arg.node for arg in args])),
                "collective": self._collectives(args),
                "direction": copies[0],
                "pinning": copies[1],
            }
        return columns

    def _placement(
        self,
        device: int,
        original_stream: int,
        stream: int,
        queue: int,
        size: int,
        copied: int | str,
        grid: tuple[int, ...],
        block: tuple[int, ...],
    ) -> tuple[int, int, int, int]:
        return (
            device if 0 <= device < _MAX_DEVICES else ABSENT,
            next((each for each in (original_stream, stream, queue) if each != ABSENT), ABSENT),
            size or self._tables.launch_sizes[grid, block],
            size or (copied if isinstance(copied, int) else trailing_integer(copied)),
        )

    def calls(self, events: Sequence[Event]) -> Columns:
        args, names = _call_args(events), self._tables.names
        columns: Columns = {"correlation": integers([arg.correlation for arg in args])}
        if any(kernels := [arg.kernel for arg in args]):
            columns["kernel"] = integers([names[kernel] if kernel else -1 for kernel in kernels])
        return columns

    def host(self, events: Sequence[Event], rows: dict[str, Ints], needs_values: Collection[int]) -> Columns:
        """`needs_values` are the names of the ops whose values and strides are kept."""
        ops = np.flatnonzero(rows["kind"] != HostKind.PYTHON)
        if len(ops) == len(events):
            return self._ops(_op_args(events), rows["name"], needs_values)
        columns: Columns = {}
        args = _op_args([events[row] for row in ops.tolist()])
        for name, values in self._ops(args, rows["name"][ops], needs_values).items() if args else ():
            column = columns[name] = np.full(len(events), -1)
            column[ops] = values
        return columns

    def _ops(self, args: list[OpArgs], names: Ints, needs_values: Collection[int]) -> Columns:
        columns: Columns = {"sequence": integers([arg.sequence for arg in args])}
        if [arg for arg in args if arg.stack or arg.collective]:
            columns["stack"] = integers([self._tables.names[arg.stack] if arg.stack else -1 for arg in args])
            columns["collective"] = self._collectives(args)
        if any(shapes := [arg.shapes or arg.old_shapes for arg in args]):
            values, strides = [b""] * len(args), [b""] * len(args)
            for row in np.flatnonzero(np.isin(names, list(needs_values))).tolist():
                values[row], strides[row] = bytes(args[row].values), bytes(args[row].strides)
            texts = zip(_as_bytes(shapes), _as_bytes([arg.dtypes for arg in args]), values, strides, strict=True)
            inputs = self._tables.inputs
            columns["inputs"] = integers([inputs[text] if text[0] else -1 for text in texts])
        return columns

    def _collectives(self, args: Sequence[_CollectiveArgs]) -> Ints:
        return integers([self._tables.collectives[_collective(arg)] if arg.collective else -1 for arg in args])

    def waits(self, events: Sequence[Event]) -> Columns:
        args = _wait_args(events)
        stream = integers([arg.stream for arg in args])
        return {
            "stream": np.where((stream < 0) | (stream == _NO_STREAM), -1, stream),
            "correlation": integers([arg.correlation for arg in args]),
            "on_stream": integers([arg.on_stream for arg in args]),
            "record": integers([max(arg.record, 0) for arg in args]),
        }


def _as_bytes(texts: list[Any]) -> list[bytes]:
    """Raw text cannot be hashed. This converts it several times as fast as `bytes` does; JSON never holds a zero."""
    return b"\0".join(texts).split(b"\0")


@functools.lru_cache(maxsize=256)
def _direction_and_pinning(copy_kind: int | str, source_kind: int | str, target_kind: int | str) -> tuple[int, int]:
    direction = roles.of_name(str(copy_kind), roles.DIRECTIONS)
    return direction, roles.of_name(f"{source_kind} {target_kind}", roles.PINNINGS) if copy_kind else 0


def _collective(args: _CollectiveArgs) -> Collective:
    ranks = _ranks(args.ranks) if isinstance(args.ranks, str) else args.ranks
    whole = len(ranks) == args.group_size or not args.group_size
    return Collective(
        name=args.collective,
        group=str(args.group),
        group_size=args.group_size or len(ranks),
        ranks=ranks if whole else (),
        in_elements=args.in_elements,
        out_elements=args.out_elements,
        dtype=args.dtype,
    )


@functools.lru_cache(maxsize=256)
def _ranks(text: str) -> tuple[int, ...]:
    """A group's ranks. Empty for a long list, which torch shortens with dots."""
    ranks: Any = decoded(text)
    return tuple(ranks) if isinstance(ranks, list) and all(isinstance(rank, int) for rank in ranks) else ()
