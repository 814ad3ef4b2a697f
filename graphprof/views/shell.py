"""A command as one line that a POSIX shell runs as it is."""

import os
import shlex
from collections.abc import Mapping, Sequence

# printf works in every shell and $'...' does not, but the shell drops the newlines at the end of printf's output. So a
# variable holds a newline with a dot after it, and the dot is cut off where it is used.
_SET_NEWLINE = "graphprof_newline=$(printf '\\n.'); "
_NEWLINE = "${graphprof_newline%.}"


def shell_line(variables: Mapping[str, str], argv: Sequence[str]) -> str:
    program, *arguments = map(_quote, argv)
    if program == argv[0] and "=" in program:
        program = f"'{program}'"  # bare, it would be one more assignment
    line = " ".join([*(f"{name}={_quote(value)}" for name, value in variables.items()), program, *arguments])
    return _SET_NEWLINE + line if any(word.endswith("\n") for word in (*variables.values(), *argv)) else line


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    body = word.rstrip("\n")
    return f"\"$(printf '{''.join(map(_escape, body))}'){_NEWLINE * (len(word) - len(body))}\""


def _escape(character: str) -> str:
    if character.isprintable() and character not in "'\\%-":
        return character
    return "\\n" if character == "\n" else "".join(f"\\{byte:03o}" for byte in os.fsencode(character))
