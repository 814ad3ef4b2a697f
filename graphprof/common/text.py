"""Text that comes from a program: its paths, and torch's messages about it."""

import re

LONGEST_LINE = 300  # characters; a compiler's error runs to pages

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")


def without_site_packages(path: str) -> str:
    """A path with forward slashes. That of an installed file begins at its package: `torch/nn/functional.py`."""
    return _INSTALLED.sub("", path.replace("\\", "/"))


def first_line(message: object) -> str:
    return storable(str(message).strip().partition("\n")[0][:LONGEST_LINE])


def storable(text: str) -> str:
    """A path may hold bytes that are not UTF-8, which JSON cannot store."""
    return text.encode(errors="replace").decode()
