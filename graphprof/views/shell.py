"""A command as one line that a POSIX shell runs as it is."""

import os
import shlex
from collections.abc import Mapping, Sequence


def shell_line(variables: Mapping[str, str], argv: Sequence[str]) -> str:
    program, *arguments = map(_quote, argv)
    if program == argv[0] and "=" in program:
        program = f"'{program}'"  # bare, it would be one more assignment
    return " ".join([*(f"{name}={_quote(value)}" for name, value in variables.items()), program, *arguments])


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # printf works in every shell and $'...' does not, but the shell drops the newlines at the end of printf's output.
    body = word.rstrip("\n")
    trailing = "\\n" * (len(word) - len(body))
    return f"\"$(printf '{''.join(map(_escape, body))}')\"" + (f"$'{trailing}'" if trailing else "")


def _escape(character: str) -> str:
    if character.isprintable() and character not in "'\\%-":
        return character
    return "\\n" if character == "\n" else "".join(f"\\{byte:03o}" for byte in os.fsencode(character))
