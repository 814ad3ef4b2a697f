"""Cuts a Chrome trace into batches of whole, valid events, whatever its layout or damage.

A block is cut where one event seems to end and decoded in one call; a wrong cut cannot be valid JSON. Where that
fails, its events are taken one at a time. That path looks only at the text from the event onwards, so the result does
not depend on where the blocks fall.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from graphprof.trace.chrome.events import UNDECODABLE, Decode, Event, is_event
from graphprof.trace.chrome.parsing import top_level
from graphprof.trace.chrome.parsing.damage import Damage
from graphprof.trace.chrome.parsing.text_buffer import TextBuffer
from graphprof.trace.files import limits
from graphprof.trace.files.source import HEAD_BYTES, Source

_EVENTS = msgspec.json.Decoder(list[Event])

_BARE_LIST = re.compile(rb"(?:\xef\xbb\xbf)*\s*\[(?=\s*[{\]])")
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_NEXT_EVENT = rb'\s*(?:,\s*)?\{\s*(?:\}\s*[,\]]|"[^"\\]{0,200}"\s*:)'
_BETWEEN = re.compile(rb"\}(?=%b)" % _NEXT_EVENT)
_EVENT_END = re.compile(rb"\}(?=%b|\s*\])" % _NEXT_EVENT)
_MORE_EVENTS = re.compile(rb'"ph"\s*:|("traceEvents"\s*:)')


class Batch(NamedTuple):
    text: bytes  # a valid JSON array, but for invalid UTF-8 in fields that `Event` does not decode
    events: list[Event]


class EventStream:
    """Iterate for the events. `metadata` has the keys before them at once, and those after them at the end."""

    def __init__(self, source: Source) -> None:
        self.damage = Damage()
        self.metadata: dict[str, bytes] = {}
        self.pause_at: int | None = None  # iteration stops if an event ends exactly at this offset
        self.quick: Decode | None = None  # tried first on each block
        self.ended = False
        self._source = source
        self._buffer = TextBuffer(source)
        self._bare = self._open()

    def __iter__(self) -> Iterator[Batch]:
        try:
            while not self.ended and self._buffer.offset != self.pause_at:
                dropped = self.damage.dropped
                batch = self._batch()
                self.damage.saw(batch.events, then_dropped=self.damage.dropped > dropped)
                yield batch
        except RecursionError:
            raise limits.too_deep() from None
        self.damage.packing_fault = self._source.fault or self.damage.packing_fault

    def skip(self, file_bytes: int) -> int | None:
        """Jump to where an event seems to end, past this much of the file, and return that offset in the text."""
        buffer = self._buffer
        while True:
            reached, buffer.position = self._source.done >= file_bytes, len(buffer.text)
            if not buffer.fill() or reached:
                break
        if not (between := buffer.find(_BETWEEN)):
            return None
        buffer.position = between.end()
        return buffer.offset

    def _open(self) -> bool:
        """Move to the first event, and say whether the file is a bare list of them."""
        buffer = self._buffer
        buffer.ensure(HEAD_BYTES)
        if bare := _BARE_LIST.match(buffer.text):
            buffer.position = bare.end()
            return True
        key = buffer.find(_EVENTS_KEY, 'the text before any "traceEvents" list')
        if not key:
            if buffer.text.lstrip()[:1] in b"{[":
                top_level.check_depth(buffer.text)
            raise limits.Refusal(self._source.fault or _why_no_events(buffer.text))
        self._add_metadata(buffer.take(key.start()).partition(b"{")[2])
        buffer.position = key.end()
        return False

    def _add_metadata(self, text: bytes) -> None:
        found, sound = top_level.members(text)
        self.metadata = found | self.metadata
        self.damage.bad_metadata |= not sound and not self.damage.cut

    def _batch(self) -> Batch:
        buffer = self._buffer
        buffer.find(_EVENT_END)
        buffer.next_byte()
        if end := self._last_boundary():
            text = b"".join((b"[", memoryview(buffer.text)[buffer.position : end], b"]"))
            for decode in filter(None, (self.quick, _decode)):
                with contextlib.suppress(*UNDECODABLE):
                    batch, buffer.position = Batch(text, decode(text)), end
                    return batch
        pieces: list[bytes] = []
        stop = max(buffer.origin + (end or len(buffer.text)), buffer.offset + 1)
        while not self.ended and buffer.offset < stop and buffer.offset != self.pause_at:
            dropped = self.damage.dropped
            if piece := self._next_event():
                pieces.append(piece)
            if self.damage.dropped > dropped:  # its place among the events is what dates it
                break
        text = b"[%b]" % b",".join(pieces)
        return Batch(text, _decode(text))

    def _last_boundary(self) -> int:
        buffer = self._buffer
        end = len(buffer.text)
        if self.pause_at is not None and self.pause_at > buffer.offset:
            end = min(end, self.pause_at - buffer.origin)
        while (end := buffer.text.rfind(b"}", buffer.position, end)) >= 0:
            if _BETWEEN.match(buffer.text, end):
                return end + 1
        return 0

    def _next_event(self) -> bytes | None:
        buffer = self._buffer
        first = buffer.next_byte()
        if not first:
            self.ended = True
            self.damage.cut |= not self._bare or self._source.fault is not None  # a bare list need not be closed
            return None
        if first == b"]" and self._close():
            return None
        end = buffer.find(_EVENT_END)
        if end and is_event(buffer.text[buffer.position : end.end()]):
            return buffer.take(end.end())
        from graphprof.trace.chrome.parsing import recovery  # its patterns are slow to compile

        return recovery.recover(buffer, end.end() - buffer.position if end else 0, self.damage)

    def _close(self) -> bool:
        """Read what follows the list, unless more events do: then the bracket was damage."""
        more = self._buffer.find(_MORE_EVENTS, "the text after the events")
        if more and not more[1]:
            return False
        tail = self._buffer.take(more.start() if more else len(self._buffer.text))[1:].strip(b" \t\r\n\0\x1a")
        if more:
            tail = re.split(rb"(?<=\})\s*\{", tail)[0]
        self.ended, self.damage.second_trace = True, more is not None
        self.damage.cut = not self._bare and b"}" not in tail
        self._add_metadata(tail.removesuffix(b"}"))
        return True


def _decode(text: bytes) -> list[Event]:
    events = _EVENTS.decode(text)
    for args in [event.args for event in events if len(event.args) > 2 * limits.MAX_DEPTH]:
        top_level.check_depth(bytes(args))
    return events


def _why_no_events(text: bytes) -> str:
    if text.lstrip().startswith(b"{") and text.count(b"{") > text.count(b"}"):
        return 'it is cut off before any "traceEvents" list; let the profiler finish writing, or copy the file again'
    return 'it has no "traceEvents" list, so it is not a profiler trace'
