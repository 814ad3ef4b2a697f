"""Text from a trace, made safe for Markdown."""

import re

from graphprof.views.text import printable

MAX_TEXT = 2_000  # characters of one name or message, so that no single line fills a comment

_TOKEN = re.compile(r"`([^`]+)`(?=[.,;:)]*(?:\s|$))|(\S+)")
# No backslash keeps GitHub from making a link, a mention or an emoji of these. A code span does.
_LINKED = re.compile(r"[@#]|://|www\.|:\S*:|GH-\d", re.IGNORECASE)


def code(text: str) -> str:
    """A code span. Nothing in one is markup, and GitHub does not turn its @names, #numbers or addresses into links."""
    text = _clipped(text)
    if not text.strip():
        return ""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def escaped(text: str) -> str:
    """Plain text, with a backslash before each character that could start markup inside a line."""
    return re.sub(r"[\\`*_\[\]<>&|~$!#]", r"\\\g<0>", printable(text))


def prose(message: str) -> str:
    """One of our messages, which may quote a name from the trace and puts commands between backticks."""
    marked = _TOKEN.sub(_token, _clipped(message).strip())
    return re.sub(r"^(\d*)([-+=.)])(?=[-=\s]|$)", r"\1\\\2", marked)  # or the line would begin a list or a rule


def _clipped(text: str) -> str:
    text = printable(text)
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _token(match: re.Match[str]) -> str:
    command, word = match.groups()
    if command:
        return code(command)
    name = word if word.count(":") > 1 else word.rstrip(".,;:")
    return code(name) + word[len(name) :] if _LINKED.search(name) else escaped(word)
