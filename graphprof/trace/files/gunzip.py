"""Unpacks gzip as far as it can be. `gzip.open` loses what it holds when it meets a fault, and all that follows."""

import contextlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from isal import isal_zlib

MAGIC = b"\x1f\x8b\x08"
_GZIP_WINDOW = 31  # zlib's code for "expect a gzip header"


class Gunzip:
    """Iterate once for the bytes of every member. `again` gives the packed bytes from their start, if it can."""

    def __init__(self, packed: Iterable[bytes], again: Callable[[], Iterable[bytes]] | None, block_bytes: int) -> None:
        self.fault: str | None = None
        self._packed = packed
        self._again = again
        self._block_bytes = block_bytes

    def __iter__(self) -> Iterator[bytes]:
        given = 0
        try:
            for block in self._members(self._packed, isal_zlib if self._again else zlib):
                given += len(block)
                yield block
        except isal_zlib.error:  # type: ignore[misc]  # its stub calls the class an instance
            # isal is three times as fast, but only zlib can go back to before a fault.
            assert self._again
            for block in self._members(self._again(), zlib):
                if len(block) > given:
                    yield block[given:]
                given = max(0, given - len(block))

    def _members(self, packed: Iterable[bytes], library: Any) -> Iterator[bytes]:
        member, rest = None, b""
        for data in packed:
            data, rest = rest + data, b""
            while True:
                if member is None:
                    start = data.find(MAGIC)  # past padding, and past what is left of a corrupt member
                    if data[: start if start >= 0 else 1 - len(MAGIC)].strip(b"\0"):
                        self.fault = "its gzip stream is corrupt"
                    if start < 0:
                        rest = data[1 - len(MAGIC) :]
                        break
                    member, data = library.decompressobj(_GZIP_WINDOW), data[start:]
                before = member.copy() if library is zlib else None
                try:
                    block = member.decompress(data, self._block_bytes)
                except zlib.error:
                    self.fault = "its gzip stream is corrupt"
                    block, data = _up_to_fault(before, data)
                    member = None
                if block:
                    yield block
                if member is None:
                    continue
                if member.eof:
                    data, member = member.unused_data, None
                elif not (data := member.unconsumed_tail) and not block:
                    break
        if member is not None:
            self.fault = self.fault or "its gzip stream is cut off"


def _up_to_fault(member: Any, data: bytes) -> tuple[bytes, bytes]:
    """What unpacks before the byte that fails, and the packed bytes after it."""
    pieces = []
    with contextlib.suppress(zlib.error):
        for place in range(len(data)):
            pieces.append(member.decompress(data[place : place + 1]))
    return b"".join(pieces), data[len(pieces) + 1 :]
