"""Keeps home folders and host names out of the views that are made for sharing."""

import contextlib
import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

# The folder of one user, wherever a cluster mounts it. The pattern matches only from the start of a path.
_USER = r"[\w.@$-]+(?:(?: [\w.-]+){1,2}(?=\\))?"  # on Windows a user's name may hold spaces
_HOME = rf"(?:[A-Za-z]:)?(?:[/\\]+[\w.-]+){{0,4}}?[/\\]+(?:home\d*|homes|[Uu]sers)[/\\]+{_USER}|/root"
# How torch and graphprof, JAX and Paddle put the host into the name of a trace. A program's own `rank_3` is no host.
_HOST_IN_NAME = re.compile(
    r"(?<![\w.-])([\w.-]+?)(?<!rank)(?<!worker)"
    r"(?=_(?:rank\d+_)?\d+\.(?:[\w.]+\.)?(?:(?:pt\.trace|watch)\.json|memory\.pickle))"
    r"|(?<=[/\\]\d{4}_\d\d_\d\d_\d\d_\d\d_\d\d[/\\])([\w.-]+?)(?=\.trace\.json|\.xplane\.pb)"
    r"|(?<=\bhost_)([\w.-]+?)(?=pid_\d)"
)
# A host may be named like any word, so it is replaced only in a process's label, a folder or a file's name.
_AFTER_HOST = r"(?=_(?:rank)?\d|pid_\d|[/\\]|(?:[_.-][\w.-]*)?\.(?:json|pb|sqlite|db|nsys-rep|csv|txt|log)\b)"
_LONGEST_WORD = 4096  # Linux's limit on a path. The patterns would take quadratic time on a longer one
_WORD = re.compile(rf"(?<!\S)\S{{1,{_LONGEST_WORD}}}(?!\S)")
_MAY_TELL = re.compile(r"[/\\]|\.[a-z]|_(?:rank)?\d")


class _Scrubber:
    def __init__(self, paths: Iterable[str], other_hosts: Iterable[str], answers: Iterable[str]) -> None:
        hosts = dict.fromkeys(host for path in paths for host in _hosts_in(path))
        # With only one host, naming it answers nothing.
        kept = {host for path in answers for host in _hosts_in(path)} if len(hosts) > 1 else set()
        hosts |= dict.fromkeys(name for host in other_hosts if host for name in (host, host.partition(".")[0]))
        self._aliases = {host: host if host in kept else f"host{n}" for n, host in enumerate(hosts, 1)}
        longest_first = "|".join(map(re.escape, sorted(hosts, key=len, reverse=True)))
        self._known = re.compile(rf"(?<![A-Za-z0-9])(?:{longest_first or '(?!)'}){_AFTER_HOST}")
        own = re.escape(os.path.expanduser("~").rstrip("/\\")) or "(?!)"
        self._home = re.compile(rf"(?<![\w./\\~-])(?:{own}|{_HOME})(?![\w.-])")

    def __call__(self, text: str) -> str:
        return _WORD.sub(self._word, self._home.sub("~", text)) if _MAY_TELL.search(text) else text

    def _word(self, match: re.Match[str]) -> str:
        word = self._known.sub(lambda host: self._aliases[host[0]], match[0])
        return (
            _HOST_IN_NAME.sub(self._other_host, word)
            if any(map(word.__contains__, ("trace", "xplane", "watch", "pickle")))
            else word
        )

    def _other_host(self, match: re.Match[str]) -> str:
        """For a file that a message names, but that is not one of the result's traces."""
        return match[0] if match[0] in self._aliases.values() else "host"


_scrubber: ContextVar[_Scrubber | None] = ContextVar("scrubber", default=None)


def scrubbed(text: str) -> str:
    """`text` as it is, unless a view for sharing is being made."""
    scrubber = _scrubber.get()
    return scrubber(text) if scrubber else text


@contextlib.contextmanager
def for_sharing(result: object, *, name_stragglers: bool) -> Iterator[None]:
    """Inside this block, the text of a view has `~` for a home folder, and `host1`, `host2` and so on for hosts."""
    from graphprof.results.report import Report  # here, since `graphprof run` prints text and needs no results

    files = [each for part in ("traces", "sides", "errors") for each in getattr(result, part, ())]
    files += filter(None, (getattr(result, side, None) for side in ("graphed", "eager")))
    hosts, answers = [socket.gethostname()], []
    if isinstance(result, Report):
        hosts += [evidence.trace.host_name for evidence in result._evidence.values()]
        if name_stragglers and result.ranks:
            rows = [result.ranks.rows[straggler.row] for straggler in result.ranks.stragglers]
            answers = [result.traces[index].path for row in rows for index in row.traces]
    scrubber = _Scrubber([each.path for each in files], hosts, answers)
    token = _scrubber.set(scrubber)
    try:
        yield
    finally:
        _scrubber.reset(token)


def _hosts_in(path: str) -> list[str]:
    return [match[0] for match in _HOST_IN_NAME.finditer(path)]
