"""Rewrites one damaged JSON object as valid JSON. Numbers keep their digits.

Profilers print names and values into their JSON unescaped, so strings hold quotes, newlines and Windows paths, and
values are `inf` or missing. The keys and brackets around them are sound, which is what makes repair possible.
"""

import json
import re

import msgspec

from graphprof.common.text import storable

# Repeated groups are bounded throughout: `re` keeps some 100 bytes for each repeat.
STRING = rb'"[^"\\\x00-\x1f]*(?:\\(?:["\\/bfnrt]|u(?![dD][89a-fA-F])[0-9a-fA-F]{4})[^"\\\x00-\x1f]*){0,999}"'
NUMBER = rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?"
_KEY = rb'"[^"\\\x00-\x1f]{0,200}"\s*:'
_FLAT = rb"(?:%b|%b|\[(?:[1-9]\d*, ?){0,99}[1-9]\d*\])" % (STRING, NUMBER)
EVENT_KEY = rb'"(ph|cat|name|pid|tid|ts|dur|args|id|s|bp|cname)"\s*:'
_AFTER_EVENT = rb"\}[\s,]*(?:\{\s*[\"}]|\]|\Z)"

_SOUND_MEMBERS = re.compile(rb"(?:\s*%b\s*%b\s*,(?=\s*%b)){1,256}" % (_KEY, _FLAT, _KEY))
_MEMBER = re.compile(rb'[\s,]*(?:(\})|("[^"\\\x00-\x1f]*(?:\\.[^"\\\x00-\x1f]*){0,999}")\s*:\s*)')
_ITEM = re.compile(rb"[\s,]*(\])?")
_BARE = re.compile(rb'[^,{}\[\]"]*')
_LITERAL = re.compile(rb"%b|true|false|null" % NUMBER)
_ENDS_MEMBER = rb"(?:\s*,[\s,]*%b|[\s,]*\}\s*(?:[,}\]]|\{\s*\"|\Z))" % _KEY
_ENDS_ITEM = rb'(?:\s*,\s*["\d\[{tfn-]|[\s,]*\]\s*[,}\]])'
_FOLLOWS = {False: re.compile(_ENDS_MEMBER), True: re.compile(_ENDS_ITEM)}
_CLOSES = {False: re.compile(rb'"(?=%b)' % _ENDS_MEMBER), True: re.compile(rb'"(?=%b)' % _ENDS_ITEM)}
_CLOSES_FIELD = re.compile(rb'"(?=\s*,\s*%b|\s*%b)' % (EVENT_KEY, _AFTER_EVENT))
_EVENT_KEYS = re.compile(EVENT_KEY)
_OTHER_EVENT = re.compile(rb'"ts"\s*:\s*"?\d')
_BAD_ESCAPE = re.compile(r'\\(?!["/bfnrt]|u[0-9a-fA-F]{4})')

_MAX_DEPTH = 100  # deeper than this, an event is salvaged instead
_NEAR_END = 256  # bytes that a look ahead may need


class Unreadable(Exception):
    """The text cannot be made into an object. `short` says that more text might change that."""

    def __init__(self, short: bool = False) -> None:
        self.short = short


class Repairer:
    """Reads the value at `position`, looking no further than `limit`."""

    def __init__(self, text: bytes, position: int, limit: int) -> None:
        self.text = text
        self.position = position
        self.limit = limit

    def event(self) -> bytes:
        return self._object(0).decode(errors="replace").encode()

    def value(self) -> bytes:
        return self._value(1, in_array=False).decode(errors="replace").encode()

    def _fail(self) -> Unreadable:
        return Unreadable(self.position + _NEAR_END >= self.limit)

    def _value(self, depth: int, *, in_array: bool, seen: list[bytes] | None = None) -> bytes:
        if depth > _MAX_DEPTH:
            raise Unreadable
        first = self.text[self.position : self.position + 1]
        if first == b"{":
            return self._object(depth)
        if first == b"[":
            return self._array(depth)
        if first == b'"':
            return self._string(in_array, seen)
        return self._bare()

    def _object(self, depth: int) -> bytes:
        self.position += 1
        members: list[bytes] = []
        while True:
            if sound := _SOUND_MEMBERS.match(self.text, self.position, self.limit):
                members.append(sound[0][:-1])
                self.position = sound.end()
                continue
            member = _MEMBER.match(self.text, self.position, self.limit)
            if not member:
                raise self._fail()
            self.position = member.end()
            if member[1]:
                return b"{%b}" % b",".join(members)
            value = self._value(depth + 1, in_array=False, seen=members if depth == 0 else None)
            members.append(b"%b:%b" % (_escaped(member[2][1:-1]) if b"\\" in member[2] else member[2], value))

    def _array(self, depth: int) -> bytes:
        self.position += 1
        items: list[bytes] = []
        while item := _ITEM.match(self.text, self.position, self.limit):
            self.position = item.end()
            if item[1]:
                break
            items.append(self._value(depth + 1, in_array=True))
            if self.position == item.end():
                raise self._fail()
        return b"[%b]" % b",".join(items)

    def _bare(self) -> bytes:
        """A number stays. `inf`, `nan`, `0x7f` and other words become strings, and nothing becomes null."""
        found = _BARE.match(self.text, self.position, self.limit)
        assert found
        self.position = found.end()
        word = found[0].strip()
        if _LITERAL.fullmatch(word):
            return word
        return _escaped(word) if word else b"null"

    def _string(self, in_array: bool, seen: list[bytes] | None) -> bytes:
        start = self.position + 1
        end = self._unescaped_quote(start)
        if end < 0 or not _FOLLOWS[in_array].match(self.text, end + 1, self.limit):
            end = self._closing_quote(start, in_array, seen, short=end < 0)
        self.position = end + 1
        return _escaped(self.text[start:end])

    def _unescaped_quote(self, start: int) -> int:
        while (end := self.text.find(b'"', start, self.limit)) >= 0:
            if (end - start - len(self.text[start:end].rstrip(b"\\"))) % 2 == 0:
                break
            start = end + 1
        return end

    def _closing_quote(self, start: int, in_array: bool, seen: list[bytes] | None, short: bool) -> int:
        """A field of the event itself ends before a key that the event still lacks, so its text may hold JSON."""
        # A string that took in a timestamp has run into the next field or event, whose loss would go unseen.
        other = _OTHER_EVENT.search(self.text, start, self.limit)
        limit = other.end() if other else self.limit
        used = set(_EVENT_KEYS.findall(b"".join(seen or ())))
        found = (_CLOSES[in_array] if seen is None else _CLOSES_FIELD).finditer(self.text, start, limit)
        if seen is not None:
            found = (close for close in found if close[1] not in used and (close[1] or b"ts" in used or b"pid" in used))
        if close := next(found, None):
            return close.start()
        raise Unreadable(short or not other)


def _escaped(content: bytes) -> bytes:
    """A JSON string. Escapes are honoured only if every backslash starts one; else they are a path's."""
    text = content.decode(errors="replace")
    parts = text.split("\\\\")
    if "\\" in text and not any(map(_BAD_ESCAPE.search, parts)):
        quoted = "\\\\".join(part.replace('\\"', '"').replace('"', '\\"') for part in parts)
        # Only the standard parser takes control characters and half a surrogate pair.
        text = storable(json.loads(f'"{quoted}"', strict=False))
    return msgspec.json.encode(text)
