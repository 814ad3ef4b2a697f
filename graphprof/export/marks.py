"""How an export begins, so that a later command can tell it from a file that cannot be made again."""

from graphprof.trace.files.content import EXPORT_KEY

JSON_MARK = {EXPORT_KEY: b"1"}

_TRACK_UUID = b"\x08" + b"\xff" * 7 + b"\x7f"  # field 1, and a number that no real track of an export reaches


def _field(tag: bytes, payload: bytes) -> bytes:
    """A protobuf field that holds a string or a message of under 128 bytes."""
    return tag + bytes([len(payload)]) + payload


# A track with no events, which Perfetto does not draw: Trace.packet > track_descriptor > uuid and name. The bytes
# are spelled out since every command checks its outputs, and should not import the writer for that.
PFTRACE_MARK = _field(b"\x0a", _field(b"\xe2\x03", _TRACK_UUID + _field(b"\x12", EXPORT_KEY.encode())))
