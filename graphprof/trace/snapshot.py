"""torch's memory snapshots, from `torch.cuda.memory._dump_snapshot`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from graphprof.common.allocator import MAX_BYTES, SNAPSHOT_KEY, KnownTensor, Pools, Stacks, pools_of
from graphprof.common.collector import collections_held
from graphprof.trace.columns import Tables
from graphprof.trace.files import plain_pickle
from graphprof.trace.files.limits import Refusal, damaged
from graphprof.trace.files.source import Progress, Source
from graphprof.trace.model import SNAPSHOT, AllocationKind, Allocations, HostKind, Ints, Trace

BLOCK_BYTES = 512  # the allocator rounds each request up to a multiple of this
_MAX_US = 1 << 52  # the year 2112; in ns it still fits int64
_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_Entry = Mapping[str, Any]


def read(path: str, source: Source, progress: Progress | None = None) -> Trace:
    content = source.whole(source, "record with a smaller max_entries")
    try:
        with collections_held():  # or they would walk the millions of containers many times over as these are made
            return _trace(path, plain_pickle.load(content), len(content))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = ValueError(f"it lacks {error}") if isinstance(error, KeyError) else error
        raise damaged("a memory snapshot", cause) from None


def _trace(path: str, snapshot: Any, file_bytes: int) -> Trace:
    if not isinstance(snapshot, dict) or "segments" not in snapshot:
        raise Refusal("it is a pickle, but not a memory snapshot. Save one with torch.cuda.memory._dump_snapshot()")
    histories = dict(enumerate(snapshot.get("device_traces", ())))
    segments = defaultdict(list)
    for segment in snapshot["segments"]:
        segments[int(segment["device"])].append(segment)
    # A pickle can list one long list many times.
    if sum(map(len, [*histories.values(), *(each["blocks"] for each in snapshot["segments"])])) > file_bytes:
        raise ValueError("it has more entries than bytes")
    stacks = Stacks()
    devices = sorted(segments.keys() | {device for device, history in histories.items() if history})
    if not devices:
        raise Refusal("it is a memory snapshot of a process that held no GPU memory. Take it while the program runs")
    found = [_of_device(device, segments[device], histories.get(device, ()), stacks) for device in devices]
    columns = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    order, frames = np.argsort(columns["time"], kind="stable"), list(stacks.frames)
    pools = msgspec.convert(msgspec.to_builtins(pools_of(snapshot["segments"])), list[Pools])
    memory = Allocations(
        **{name: column[order] for name, column in columns.items()},
        thread=np.zeros(len(order), np.int16),
        stacks=[tuple(frames[frame] for frame in stack) for stack in stacks.stacks],
        pools={each.device: each for each in pools},
        tensors=msgspec.convert(snapshot.get(SNAPSHOT_KEY, ()), tuple[KnownTensor, ...]),
    )
    return Trace(path, SNAPSHOT, **_marks(snapshot.get("external_annotations", ())).finish()[0], memory=memory)


def _of_device(device: int, segments: Sequence[_Entry], history: Sequence[_Entry], stacks: Stacks) -> dict[str, Ints]:
    """The history may begin late, so the totals are worked back from the segments, which are of its end."""
    live = _live_blocks(segments)
    allocated, reserved = sum(block["size"] for block in live.values()), sum(each["total_size"] for each in segments)
    # `skip_actions` can leave out either of the two entries of a free.
    free = "free_requested" if any(entry["action"] == "free_requested" for entry in history) else "free_completed"
    kinds = {"alloc": AllocationKind.ALLOCATE.value, free: AllocationKind.FREE.value, "oom": AllocationKind.FAIL.value}
    rows: list[tuple[int, ...]] = []
    for entry in reversed(history):
        action, size = entry["action"], int(entry["size"])
        if (kind := kinds.get(action)) is None:
            reserved -= _RESERVES.get(action, 0) * size
            continue
        address, size = entry.get("addr", 0), -(-size // BLOCK_BYTES) * BLOCK_BYTES
        if action == "alloc" and address in live:  # a block that was not worth splitting is larger than its request
            size = live.pop(address)["size"]
        stack = stacks.number(entry.get("frames"))
        rows.append((entry.get("time_us", 0), kind, address, size, allocated, reserved, stack))
        allocated += size if action == free else -size if action == "alloc" else 0
    first_us = rows[-1][0] if rows else 0
    rows.append((first_us, AllocationKind.EARLIER, 0, 0, allocated, reserved, 0))
    for address, block in live.items():
        if stack := stacks.number(block.get("frames") or (block.get("history") or [{}])[0].get("frames")):
            rows.append((first_us, AllocationKind.EARLIER, address, block["size"], allocated, reserved, stack))
    names = ("time", "kind", "address", "size", "allocated", "reserved", "stack")
    columns = dict(
        zip(names, np.array(rows[::-1], [("", np.int64)] * len(names)).view((np.int64, len(names))).T, strict=True)
    )
    sizes = np.r_[columns["size"][columns["kind"] != AllocationKind.FAIL], columns["allocated"], columns["reserved"]]
    if columns["size"].min() < 0 or sizes.max() >= MAX_BYTES or not 0 <= device < 1 << 14:
        raise ValueError("it has a size or a device that cannot be")
    return columns | {
        "time": 1000 * np.maximum.accumulate(np.clip(columns["time"], 0, _MAX_US)),
        "allocated": np.maximum(columns["allocated"], 0),
        "reserved": np.maximum(columns["reserved"], 0),
        "device": np.full(len(rows), device),
    }


def _live_blocks(segments: Sequence[_Entry]) -> dict[int, _Entry]:
    """The live blocks by address, which older torch gives only for the segment."""
    live = {}
    for segment in segments:
        address = int(segment["address"])
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                live[address] = block
            address += block["size"]
    return live


def _marks(annotations: Sequence[_Entry]) -> Tables:
    """The ranges of `record_function`, among which are the profiler's steps and the optimizer's."""
    tables, rows = Tables(), []
    begun: dict[str, list[int]] = defaultdict(list)
    for mark in annotations:
        name, time = mark.get("name"), 1000 * min(max(int(mark.get("time_us", 0)), 0), _MAX_US)
        if isinstance(name, str) and mark.get("stage") == "START":
            begun[name].append(time)
        elif isinstance(name, str) and begun[name]:
            rows.append((begun[name].pop(), time, tables.names[name]))
    start, end, names = np.array(rows, np.int64).reshape(-1, 3).T
    tables.host.add(start, end - start, name=names, kind=HostKind.ANNOTATION, thread=tables.threads["0/0"])
    return tables
