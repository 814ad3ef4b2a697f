"""The events that torch.profiler writes with `profile_memory=True`."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import field

from graphprof.common.allocator import MAX_BYTES
from graphprof.trace.chrome.events import ArgsDecoder, Event, integers
from graphprof.trace.chrome.microseconds import nanoseconds
from graphprof.trace.columns import GrowingTable
from graphprof.trace.model import CPU, AllocationKind, Ints

CATEGORY = "cpu_instant_event"
KINDS = {"[memory]": AllocationKind.ALLOCATE, "[OutOfMemory]": AllocationKind.FAIL}

_CPU_TYPE = 0  # of c10::DeviceType
_MAX_DEVICES = 1 << 14


class MemoryArgs(msgspec.Struct, frozen=True, gc=False):
    reserved: int = field(default=0, name="Total Reserved")
    allocated: int = field(default=-1, name="Total Allocated")
    size: int = field(default=0, name="Bytes")
    device: int = field(default=-1, name="Device Id")
    device_type: int = field(default=-1, name="Device Type")
    address: int = field(default=0, name="Addr")


_args = ArgsDecoder(MemoryArgs)


def add(table: GrowingTable, events: Sequence[Event], kind: Ints, thread: Ints) -> None:
    """An event with no total or address, as torch wrote them until late 2021, gives no true figure and is left out."""
    args = _args(events)
    time, timed = nanoseconds([event.ts for event in events])
    size, address = integers([arg.size for arg in args]), integers([arg.address for arg in args])
    allocated, reserved = integers([arg.allocated for arg in args]), integers([arg.reserved for arg in args])
    device, on_cpu = integers([arg.device for arg in args]), integers([arg.device_type for arg in args]) == _CPU_TYPE
    failed = kind == AllocationKind.FAIL
    usable = timed & (on_cpu | ((device >= 0) & (device < _MAX_DEVICES))) & (allocated >= 0) & (allocated < MAX_BYTES)
    usable &= np.where(failed, size > 0, (size > -MAX_BYTES) & (size < MAX_BYTES) & (size != 0) & (address != 0))
    table.add(
        time,
        np.where(usable, 0, -1),
        kind=np.where(size < 0, AllocationKind.FREE, kind),
        thread=thread,
        device=np.where(on_cpu, CPU, device),
        address=address,
        size=np.abs(size),
        allocated=allocated,
        reserved=np.clip(reserved, 0, MAX_BYTES),
    )
