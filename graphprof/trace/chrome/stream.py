"""Cuts a Chrome trace into batches of whole, valid events, whatever its layout or damage.

A block is cut where one event seems to end and decoded in one call; a wrong cut cannot be valid JSON. Where that
fails, its events are taken one at a time. That path looks only at the text from the event onwards, so the result does
not depend on where the blocks fall.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from graphprof._units import count
from graphprof.trace import limits
from graphprof.trace.chrome import metadata
from graphprof.trace.chrome.events import Event
from graphprof.trace.chrome.repair import EVENT_START, Mender, Unreadable, salvage
from graphprof.trace.model import Notice
from graphprof.trace.source import Source

_EVENTS = msgspec.json.Decoder(list[Event])
_EVENT = msgspec.json.Decoder(Event)

_OPENING = re.compile(rb"\A(?:\xef\xbb\xbf)*\s*(\[|\{)")
EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN = re.compile(rb'\}(?=\s*(?:,\s*)?\{\s*(?:\}\s*[,\]]|"[^"\\]{0,200}"\s*:))')
_SEPARATOR = re.compile(rb"[\s,]*")
_MORE_EVENTS = re.compile(rb'"ph"\s*:|("traceEvents"\s*:)')
_TIMESTAMP = re.compile(rb'"ts"\s*:')
_LOOK_AHEAD = 1 << 16  # past the next event's start, for a name that holds what looks like one
_OVERLAP = 1024  # a pattern may straddle two blocks by this much


class Batch(NamedTuple):
    text: bytes  # a valid JSON array, but for invalid UTF-8 in fields that `Event` does not decode
    events: list[Event]


class EventStream:
    """Iterate once for the events. `metadata` has the keys before them at once, and those after them at the end."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._blocks = source.text()
        self._text = b""
        self._position = 0
        self._ended = self._cut = self._bad_metadata = self._second_trace = False
        self._read = self._repaired = self._dropped = 0
        self.metadata: dict[str, bytes] = {}
        self._bare = self._open()

    def __iter__(self) -> Iterator[Batch]:
        try:
            while not self._ended:
                batch = self._batch()
                self._read += len(batch.events)
                yield batch
        except RecursionError:
            raise limits.too_deep() from None

    def notices(self) -> list[Notice]:
        notices = []
        if self._cut:
            cause = f"The file ends early ({self._source.fault})" if self._source.fault else "The file ends early"
            remedy = "Let the profiler finish writing, or copy the file again."
            notices.append(Notice("truncated", f"{cause}: kept the {count(self._read, 'whole event')} in it. {remedy}"))
        elif self._source.fault:
            message = f"All {count(self._read, 'event')} were read, but {self._source.fault}, so some may be wrong."
            notices.append(Notice("damaged_gzip", f"{message} Copy the file again."))
        if self._repaired:
            message = f"Repaired the invalid JSON of {count(self._repaired, 'event')}; a name may differ slightly."
            notices.append(Notice("repaired_events", message))
        if self._dropped:
            message = f"Dropped {count(self._dropped, 'event')} beyond repair. Some gaps may be lost GPU work."
            notices.append(Notice("dropped_events", message))
        if self._second_trace:
            message = "A second trace follows the first in this file and was not read. Give each a file of its own."
            notices.append(Notice("second_trace", message))
        if self._bad_metadata:
            notices.append(Notice("repaired_metadata", "Repaired invalid JSON in the keys outside the events."))
        return notices

    def _fill(self, what: str = "one event") -> bool:
        """Drop the text before the position and read more; as much again if it is long, to keep rescans linear."""
        rest = self._text[self._position :]
        if len(rest) > limits.MAX_EVENT_BYTES:
            raise limits.too_long(what)
        wanted = min(len(rest), limits.MAX_EVENT_BYTES - len(rest))
        pieces, size = [rest], 0
        while size <= wanted and (block := next(self._blocks, None)) is not None:
            pieces.append(block)
            size += len(block)
        self._text, self._position = b"".join(pieces), 0
        return size > 0

    def _find(self, pattern: re.Pattern[bytes], what: str = "one event") -> re.Match[bytes] | None:
        while not (found := pattern.search(self._text, self._position)) and self._fill(what):
            pass
        return found

    def _open(self) -> bool:
        """Move to the first event, and say whether the file is a bare list of them."""
        while len(self._text) < _OVERLAP and self._fill():
            pass
        opening = _OPENING.match(self._text)
        if opening and not EVENTS_KEY.search(self._text, 0, _OVERLAP):
            first = _SEPARATOR.match(self._text, opening.end())
            if first and opening[1] == b"[" and self._text[first.end() : first.end() + 1] in b"{]":
                self._position = opening.end()
                return True
        key = self._find(EVENTS_KEY, 'the text before any "traceEvents" list')
        if not key:
            metadata.check_depth(self._text)
            raise limits.Refusal(self._source.fault or 'it has no "traceEvents" list, so it is not a profiler trace')
        self._add_metadata(self._text[: key.start()].partition(b"{")[2])
        self._position = key.end()
        return False

    def _add_metadata(self, text: bytes) -> None:
        found, sound = metadata.members(text)
        self.metadata = found | self.metadata
        self._bad_metadata |= not sound and not self._cut

    def _batch(self) -> Batch:
        self._find(_BETWEEN)
        self._skip_separator()
        end = self._last_boundary()
        if end:
            text = b"".join((b"[", memoryview(self._text)[self._position : end], b"]"))
            try:
                events = _EVENTS.decode(text)
            except ValueError:
                pass
            else:
                self._position = end
                return _checked(text, events)
        pieces: list[bytes] = []
        block = self._text
        while not self._ended and (not pieces or (self._text is block and self._position < end)):
            if piece := self._next_event():
                pieces.append(piece)
        text = b"[%b]" % b",".join(pieces)
        return _checked(text, _EVENTS.decode(text))

    def _last_boundary(self) -> int:
        end = len(self._text)
        while (end := self._text.rfind(b"}", self._position, end)) >= 0:
            if _BETWEEN.match(self._text, end):
                return end + 1
        return 0

    def _skip_separator(self) -> None:
        while (found := _SEPARATOR.match(self._text, self._position)) and found.end() == len(self._text):
            if not self._fill():
                break
        found = _SEPARATOR.match(self._text, self._position)
        assert found
        self._position = found.end()

    def _next_event(self) -> bytes | None:
        self._skip_separator()
        first = self._text[self._position : self._position + 1]
        if not first:
            self._ended, self._cut = True, not self._bare or self._source.fault is not None  # `]` is optional there
            return None
        if first == b"]" and self._close():
            return None
        if first == b"{":
            between = self._find(_BETWEEN)
            if between and _valid(piece := self._text[self._position : between.end()]):
                self._position = between.end()
                return piece
            if mended := self._mend(between.end() - self._position if between else 0):
                return mended
        return self._salvage()

    def _mend(self, length: int) -> bytes | None:
        length += _LOOK_AHEAD
        while True:
            while len(self._text) - self._position <= length and self._fill():
                pass
            mender = Mender(self._text, self._position, min(self._position + length, len(self._text)))
            try:
                mended = mender.event()
                break
            except Unreadable as error:
                if not error.short or mender.limit == len(self._text):
                    return None
            length *= 4
        original = self._text[self._position : mender.position]
        sound = _valid(original)
        if not sound and not (_valid(mended) and self._is_whole(original, mender.position)):
            return None
        self._position = mender.position
        self._repaired += not sound
        return original if sound else mended

    def _is_whole(self, original: bytes, end: int) -> bool:
        """Whether a repair took one event, rather than part of one or two run together."""
        after = _SEPARATOR.match(self._text, end)
        assert after
        return self._text[after.end() : after.end() + 1] in b"{]" and len(_TIMESTAMP.findall(original)) <= 1

    def _salvage(self) -> bytes | None:
        following = self._find(EVENT_START)
        end = following.end() if following else len(self._text)
        text = self._text[self._position : end]
        metadata.check_depth(text)
        if not following:
            closings = list(re.finditer(rb'\}[\s,]*\](?=\s*(?:,\s*"|\}\s*\Z|\Z))', text))
            if not closings:
                self._ended = self._cut = True
                return None
            end = self._position + closings[0].end() - 1
            text = text[: closings[0].end() - 1]
        self._position = end
        piece = salvage(text)
        if piece and not _valid(piece):
            piece = None
        self._repaired += piece is not None
        self._dropped += max(1, len(_TIMESTAMP.findall(text))) - (piece is not None)
        return piece

    def _close(self) -> bool:
        """Read what follows the list, unless more events do: then the bracket was damage."""
        try:
            more = self._find(_MORE_EVENTS)
        except limits.Refusal:
            if len(self._text) - self._position <= limits.MAX_EVENT_BYTES:
                raise
            raise limits.too_long("the text after the events") from None
        if more and not more[1]:
            return False
        self._ended, self._second_trace = True, more is not None
        tail = self._text[self._position + 1 : more.start() if more else None].strip(b" \t\r\n\0")
        if more:
            tail = re.split(rb"(?<=\})\s*\{", tail)[0]
        self._cut = not self._bare and not tail.endswith(b"}")
        self._add_metadata(tail.removesuffix(b"}"))
        return True


def _valid(text: bytes) -> bool:
    try:
        _EVENT.decode(text)
    except ValueError:
        return False
    return True


def _checked(text: bytes, events: list[Event]) -> Batch:
    for args in [event.args for event in events if len(event.args) > 2 * limits.MAX_DEPTH]:
        metadata.check_depth(bytes(args))
    return Batch(text, events)
