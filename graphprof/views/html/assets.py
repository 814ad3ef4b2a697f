"""The page's script and style sheet, joined from static/."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files

from graphprof.views import palette

# Each may use those before it. They share one scope, which the page keeps to itself.
SCRIPTS = (
    "page/format",
    "page/sight",
    *(f"timeline/{name}" for name in ("payload", "brushes", "painter", "chart", "lanes", "panel", "totals", "hover")),
    *(f"timeline/{name}" for name in ("highlight", "search", "selection", "inspector", "links", "steps", "controls")),
    "timeline/timeline",
    "memory",
    *(f"page/{name}" for name in ("theme", "frame", "address", "sections", "sorting", "perfetto", "main")),
)


def static(name: str) -> str:
    return (files("graphprof.views") / "static" / name).read_text("utf-8")


@cache
def script() -> str:
    """The page's script, in ASCII as the page is.

    Other characters occur only in its strings, where an escape means the same.
    """
    source = '"use strict";{\n' + "\n".join(static(f"{name}.js") for name in SCRIPTS) + "}"
    return re.sub(r"[^\0-\x7f]", lambda match: f"\\u{ord(match[0]):04x}", source)


@cache
def script_digest() -> str:
    """What a content security policy lists to let this script, and no other, run."""
    return base64.b64encode(hashlib.sha256(script().encode()).digest()).decode()


@cache
def style() -> str:
    return palette.css() + static("page.css") + static("timeline.css") + static("memory.css")
