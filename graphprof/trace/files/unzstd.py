"""Unpacks Zstandard as far as it can be."""

import re
from collections.abc import Iterable, Iterator

# A frame of data, or a frame to skip, which pzstd writes first.
MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
# The library drops all that one call unpacked when it meets a fault, so a call unpacks one of the format's own blocks.
_STEP_BYTES = 1 << 17


class Unzstd:
    """Iterate once for the bytes of every frame, up to the first fault."""

    def __init__(self, packed: Iterable[bytes], block_bytes: int) -> None:
        self.fault: str | None = None
        self._packed = packed
        self._block_bytes = block_bytes

    def __iter__(self) -> Iterator[bytes]:
        block = bytearray()
        for piece in self._pieces():
            block += piece
            if len(block) >= self._block_bytes:
                yield bytes(block)
                block.clear()
        if block:
            yield bytes(block)

    def _pieces(self) -> Iterator[bytes]:
        from graphprof.common.zstd import zstd

        window = zstd.DecompressionParameter.window_log_max
        options = {int(window): window.bounds()[1]}  # `zstd --long` needs more than the default
        frame = None
        for data in self._packed:
            while data or (frame and not frame.needs_input):
                frame = frame or zstd.ZstdDecompressor(options=options)
                try:
                    yield frame.decompress(data, min(_STEP_BYTES, self._block_bytes))
                except zstd.ZstdError:
                    self.fault = "its zstd stream is corrupt"
                    return
                data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
        if frame:
            self.fault = "its zstd stream is cut off"
