"""One device's allocator events, paired into blocks that each live from one event to another."""

import numpy as np
from numpy.typing import ArrayLike

from graphprof.trace.model import CPU, AllocationKind, Allocations, Floats, Ints, Mask


class Ledger:
    """A moment is the number of an event, and means the time just after it. Moment 0 is the recording's start.

    A block is alive at the moments from `born` up to `died`. One that is never freed dies at `len(ledger)`.
    """

    def __init__(self, memory: Allocations, device: int) -> None:
        self.device = device
        rows = np.flatnonzero(memory.device == device)
        rows = np.r_[rows[0], rows]
        self.time, self.thread, self.stack = memory.time[rows], memory.thread[rows], memory.stack[rows]
        self.kind, self.requested, address = memory.kind[rows], memory.size[rows], memory.address[rows]
        change = self.requested * ((self.kind == AllocationKind.ALLOCATE) * 1 - (self.kind == AllocationKind.FREE))
        self.allocated, self.reserved = memory.allocated[rows], memory.reserved[rows]
        self.allocated[0] = max(self.allocated[0] - change[0], 0)
        self.kind[0], self.stack[0], address[0], change[0] = AllocationKind.EARLIER, -1, 0, 0
        if device == CPU:  # its total holds what earlier profiles saw allocated, and it has no cache
            self.allocated = np.cumsum(change) - np.cumsum(change).min()
        self.reserved = np.maximum(self.reserved, self.allocated)
        self.allocates: Mask = self.kind == AllocationKind.ALLOCATE
        asked = self.kind[self.kind != AllocationKind.FREE]
        self.ends_in_failure = bool(asked[-1] == AllocationKind.FAIL)
        self._pair(address)

    def _pair(self, address: Ints) -> None:
        """The next event at a block's address ends it, even if its own free went unrecorded on another thread."""
        events = np.flatnonzero((address != 0) & (self.kind != AllocationKind.FAIL))
        events = events[np.argsort(address[events], kind="stable")]
        makes, same = self.kind[events] != AllocationKind.FREE, np.diff(address[events]) == 0
        following = np.full(len(self), len(self))
        following[events[:-1][same]] = events[1:][same]
        is_block = np.zeros(len(self), bool)
        is_block[events[makes]] = True
        is_block[events[1:][~same]] = is_block[events[:1]] = True  # a free that comes first ends an earlier block
        first = np.flatnonzero(is_block)
        seen = self.kind[first] != AllocationKind.FREE
        self.maker: Ints = np.where(seen, first, 0)  # the event that holds the block's stack
        self.born: Ints = np.where(self.allocates[first], first, 0)
        self.died: Ints = np.where(seen, following[first], first)
        self.size: Ints = self.requested[first]
        self.address: Ints = address[first]

    def __len__(self) -> int:
        return len(self.time)

    def alive(self, moment: int) -> Mask:
        return (self.born <= moment) & (moment < self.died)

    def level(self, blocks: Mask) -> Floats:
        """The bytes of these blocks that are alive at each moment."""
        return self.during(self.size[blocks], self.born[blocks], self.died[blocks])

    def during(self, size: ArrayLike, start: Ints, end: Ints) -> Floats:
        """The sum at each moment of sizes that each last from a start to an end."""
        size, length = np.broadcast_to(size, len(start)), len(self) + 1
        return np.cumsum(np.bincount(start, size, length) - np.bincount(end, size, length), dtype=float)[:-1]

    @property
    def peak(self) -> int:
        """The event at the peak.

        Of equal peaks it is the last, since by then the most blocks have been seen allocated.
        """
        return len(self) - 1 - int(np.argmax(np.where(self.kind == AllocationKind.FAIL, -1, self.allocated)[::-1]))
