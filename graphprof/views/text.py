"""Text from a trace, made safe for a terminal."""

import re

from graphprof.results.busy import RETURN_TYPE
from graphprof.views.privacy import scrubbed

_NAMESPACE = re.compile(r"(\(anonymous namespace\)|\b\w+)::")


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor, recolour or reorder the line.

    Every view puts its text through this, so it is also where a view for sharing loses what is private.
    """
    text = scrubbed(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def short_name(name: str) -> str:
    """A C++ kernel's name without its return type, namespaces and parameters. Template arguments stay."""
    if "::" not in name and not name.startswith("void "):
        return name
    name = _NAMESPACE.sub("", RETURN_TYPE.sub("", name))
    depth = 0
    for place, character in enumerate(name):
        depth += (character == "<") - (character == ">")
        if character == "(" and depth == 0 and place:
            return name[:place]
    return name
