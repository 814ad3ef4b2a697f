"""A file's content in blocks, whatever its compression and text encoding."""

import codecs
import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from graphprof.common.errors import InputError
from graphprof.trace.files import gunzip, limits, unzstd

Progress = Callable[[int, int], None]
StrPath = str | os.PathLike[str]

BLOCK_BYTES = 1 << 21  # smaller blocks pay numpy's cost per call too often, and larger ones are no faster
HEAD_BYTES = 4096  # enough to tell any format
_PACKED_READ_BYTES = 1 << 17  # at the usual ratio this unpacks to one block, with no small remainder
_USUAL_PACKING_RATIO = 14
_MAX_LAYERS = 2  # a download of a .gz file is sometimes packed once more


class Source:
    """Iterating gives the unpacked bytes, once. `head` is their start, and `text()` gives them as UTF-8."""

    def __init__(self, file: BinaryIO, progress: Progress | None = None) -> None:
        self._layers: list[gunzip.Gunzip | unzstd.Unzstd] = []
        status = os.fstat(file.fileno())
        self.modified_ns = status.st_mtime_ns
        self.size = status.st_size
        self.done = 0  # bytes of the file
        self._expected = self.size
        if self.size > limits.MAX_UNPACKED_BYTES:
            raise limits.too_large()
        self.head, self._blocks = _peek(self._read(file, progress))
        while len(self._layers) < _MAX_LAYERS:
            if self.head.startswith(gunzip.MAGIC):
                rereadable = file.seekable() and not self._layers
                again = functools.partial(self._read, file, None, again=True) if rereadable else None
                self._layers.append(gunzip.Gunzip(self._blocks, again, BLOCK_BYTES))
            elif unzstd.MAGIC.match(self.head):
                self._layers.append(unzstd.Unzstd(self._blocks, BLOCK_BYTES))
            else:
                break
            self.head, self._blocks = _peek(iter(self._layers[-1]))
        self.encoding = json.detect_encoding(self.head)

    def __iter__(self) -> Iterator[bytes]:
        total = 0
        held: list[bytes] = []  # while the file looks like a bomb, so that no time goes into parsing one
        for block in self._blocks:
            total += len(block)
            held.append(block)
            if total > limits.MAX_UNPACKED_BYTES:
                raise limits.too_large()
            if total <= limits.MAX_PACKING_RATIO * self.done:
                yield from held
                held = []
            elif total > limits.RATIO_FREE_BYTES:
                raise limits.Refusal(
                    f"it unpacks to over {limits.MAX_PACKING_RATIO} times its size, which no trace does"
                )
        yield from held

    @property
    def packed(self) -> bool:
        return bool(self._layers)

    @property
    def fault(self) -> str | None:
        """What was wrong with the compressed stream, so far."""
        return next((layer.fault for layer in self._layers if layer.fault), None)

    @property
    def likely_bytes(self) -> int:
        return self.size * (_USUAL_PACKING_RATIO if self.packed else 1)

    def expect_only(self, file_bytes: int) -> None:
        """Report progress as complete at this point, because another process reads the rest."""
        self._expected = file_bytes

    @property
    def text_head(self) -> bytes:
        return self._as_utf8(self.head)

    def peek_text(self, size: int) -> bytes:
        """About this much of the content's start, as UTF-8, without using it up."""
        start, self._blocks = _peek(self._blocks, size)
        return self._as_utf8(start)

    def _as_utf8(self, start: bytes) -> bytes:
        return start.decode(self.encoding, "replace").lstrip("\ufeff").encode()

    def text(self) -> Iterator[bytes]:
        """The content as UTF-8, which may be invalid and may start with a byte order mark."""
        if self.encoding.startswith("utf-8"):
            return iter(self)
        return (piece.encode() for piece in codecs.iterdecode(self, self.encoding, "replace"))

    def whole(self, blocks: Iterable[bytes], remedy: str) -> bytearray:
        """These blocks of the content, joined, for a format that must be read at once and so cannot be read in part."""
        content = bytearray()
        for block in blocks:
            content += block
            if max(self.size, len(content)) > limits.MAX_WHOLE_BYTES:
                raise limits.Refusal(f"it holds over {limits.MAX_WHOLE_BYTES >> 30} GB, its format's limit; {remedy}")
        if self.fault:
            raise limits.Refusal(f"{self.fault}; copy it again")
        return content

    def _read(self, file: BinaryIO, progress: Progress | None, *, again: bool = False) -> Iterator[bytes]:
        if again:
            self.done = file.seek(0)
        size = min(BLOCK_BYTES, _PACKED_READ_BYTES)
        while block := _from_file(file.read, size):
            self.done += len(block)
            if progress:
                total = max(self.size, self.done)
                progress(total * self.done // max(self._expected, self.done), total)
            yield block
            if not self.packed:
                size = BLOCK_BYTES


def unpacked_name(path: StrPath) -> str:
    """A file's name in lower case, without the suffix of its compression."""
    return os.path.basename(path).lower().removesuffix(".gz").removesuffix(".zst")


@contextlib.contextmanager
def opened(path: StrPath, progress: Progress | None = None) -> Iterator[Source]:
    """A Refusal inside the block leaves it as an InputError that names the file."""
    try:
        with _from_file(open, path, "rb") as file:
            yield Source(file, progress)
    except limits.Refusal as refusal:
        raise InputError(path, str(refusal)) from None
    except MemoryError:
        raise InputError(path, "it does not fit in this machine's memory; record fewer steps") from None


def _from_file(action: Callable[..., Any], *args: Any) -> Any:
    """Only errors of the input are refusals: the caller's block may be writing another file."""
    try:
        return action(*args)
    except OSError as error:
        cause = error.strerror or str(error)
        raise limits.Refusal(cause[:1].lower() + cause[1:]) from None


def _peek(blocks: Iterator[bytes], wanted: int = HEAD_BYTES) -> tuple[bytes, Iterator[bytes]]:
    taken, size = [], 0
    while size < wanted and (block := next(blocks, None)) is not None:
        taken.append(block)
        size += len(block)
    return b"".join(taken)[:wanted], chain(taken, blocks)
