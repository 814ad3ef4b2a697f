"""Loads a pickle of plain data from anywhere. It can run no code."""

import io
import pickle
import re
from typing import Any, NoReturn

from graphprof.trace.files.limits import Refusal, damaged

# Without any class, a few bytes can still make Python's unpickler take 64 GB (a far slot of its memo), crash (a deep
# tuple as a key) or run for ever (a wide one). So only the opcodes that a snapshot needs are let through.
_INTEGER = rb"(?:K.|M..|J.{4}|\x8a(?:%b))" % b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(10))
_SHORT_TEXT = rb"\x8c(?:%b)" % b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(24))
_FRAME = rb"\x95.{8}"
_PLAIN = re.compile(
    rb"(?:[hq].|[\x94(}\]eusa)N\x88\x89]|j.{4}|r...\0|%b(?:(?:%b)?%b(?:%b)?\x86)?|%b|%b|G.{8}|\x80.){1,1000}"
    % (_INTEGER, _FRAME, _INTEGER, _FRAME, _SHORT_TEXT, _FRAME),
    re.DOTALL,
)
_LENGTH_BYTES = {pickle.SHORT_BINUNICODE: 1, pickle.BINUNICODE: 4}
_NAMES_A_CLASS = (pickle.GLOBAL, pickle.STACK_GLOBAL, pickle.INST, pickle.EXT1, pickle.EXT2, pickle.EXT4)
_LONGEST_OPCODE = 26


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise _names_a_class()


def load(content: bytes | bytearray) -> Any:
    _check(content)
    try:
        return _Unpickler(io.BytesIO(content)).load()
    except (
        pickle.UnpicklingError,
        EOFError,
        ValueError,
        TypeError,
        AttributeError,
        IndexError,
        OverflowError,
    ) as error:
        raise damaged("a pickle", error) from None


def _check(content: bytes | bytearray) -> None:
    position = 0
    while (opcode := bytes(content[position : position + 1])) != pickle.STOP:
        if plain := _PLAIN.match(content, position):
            position = plain.end()
        elif width := _LENGTH_BYTES.get(opcode):
            position += 1 + width + int.from_bytes(content[position + 1 : position + 1 + width], "little")
        elif opcode in _NAMES_A_CLASS:
            raise _names_a_class()
        elif position + _LONGEST_OPCODE > len(content) and not content.endswith(pickle.STOP):
            raise Refusal("it is a pickle that is cut off; let the program finish writing it, or copy it again")
        else:
            raise Refusal(f"it is a pickle, but damaged or not a memory snapshot: none has its byte {position:,}")


def _names_a_class() -> Refusal:
    return Refusal(
        "it is a pickle that names a class or function, so loading it could run code. A memory snapshot names none"
    )
