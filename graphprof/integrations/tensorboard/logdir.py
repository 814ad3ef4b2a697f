"""The traces under a TensorBoard logdir, by run and worker."""

import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from graphprof.api.inputs import watched
from graphprof.common import watch_log
from graphprof.common.errors import InputError
from graphprof.common.record import TRACE_NAME
from graphprof.trace.files.content import NAMES_OF_TRACES, Content, content_at, looks_like_trace
from graphprof.trace.files.source import opened, unpacked_name

# Only these are opened: a logdir may hold a great many images and checkpoints.
_NAMES = (".json", ".sqlite", ".xplane.pb", "_results.db")
# torch stamps a name with the time since 1970: 13 digits of ms in old releases, 19 of ns in new ones.
_STAMP_LENGTHS = (13, 19)
_DIGITS_OF_SECONDS = 10


class ListedTrace(NamedTuple):
    """`run` and `worker` are the names of its folder and its file, as text that can go in JSON and in an address."""

    run: str
    worker: str
    path: Path


def roots(logdir: str, spec: str) -> dict[Path, str]:
    """Each folder that TensorBoard was given, with the prefix of its runs. `spec` is `--logdir_spec`."""
    if not spec:
        return {Path(os.path.expanduser(logdir)).resolve(): ""} if logdir else {}
    parts = (re.fullmatch(r"(?:([^:/]{2,}):(?!//))?(.*)", part) for part in spec.split(","))
    return {Path(os.path.expanduser(part[2])).resolve(): part[1] or part[2] for part in parts if part and part[2]}


def traces(folders: dict[Path, str], only_run: str | None = None) -> Iterator[ListedTrace]:
    """The traces in these folders, listed lazily so that finding the first is cheap."""
    for root, prefix in folders.items():
        for parent, children, files in os.walk(root):
            children[:] = sorted(name for name in children if not name.startswith("."))
            run = as_text(Path(prefix, Path(parent).relative_to(root)).as_posix())
            for name in sorted(files, key=_newest_first) if only_run in (None, run) else ():
                if unpacked_name(name).endswith(_NAMES) and _is_served(path := Path(parent, name), root):
                    yield ListedTrace(run, as_text(name), path)


def as_text(name: str) -> str:
    """A file name may hold any bytes. Those that are not UTF-8 are spelled out."""
    return os.fsencode(name).decode(errors="backslashreplace")


def worker_title(name: str) -> str:
    """torch names a trace WORKER.STAMP.pt.trace.json. The time is given in this machine's zone."""
    if not (parts := TRACE_NAME.fullmatch(name)):
        return name
    seconds = _seconds(name)
    when = datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if seconds else parts[2]
    return "Watched: " * name.endswith(watch_log.SUFFIX) + " · ".join(filter(None, [parts[1], when]))


def _seconds(name: str) -> int:
    """Since 1970, from the stamp in a trace's name; 0 if it has none."""
    stamp = (parts := TRACE_NAME.fullmatch(name)) and parts[2]
    return int(stamp[:_DIGITS_OF_SECONDS]) if stamp and len(stamp) in _STAMP_LENGTHS else 0


def _newest_first(name: str) -> tuple[bool, int, list[str]]:
    """A watch's log comes before the traces, since its page leads to them."""
    return not name.endswith(watch_log.SUFFIX), -_seconds(name), _natural(name)


def _is_served(path: Path, root: Path) -> bool:
    """A file that is named as a trace is listed even if it is broken, so that its reader learns why."""
    # A link, or a saved report with the paths in it, could lead out of the logdir.
    if not _lies_inside(path, root) or not looks_like_trace(path):
        return False
    content = content_at(path)
    if content == Content.WATCH_LOG:
        named = _traces_of_log(path)
        return all(_lies_inside(each, root) and content_at(each) != Content.SAVED_REPORT for each in named)
    is_named = unpacked_name(path).endswith(NAMES_OF_TRACES)
    return content in (Content.TRACE, Content.EXPORT) or (is_named and content != Content.SAVED_REPORT)


def _lies_inside(path: str | Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root)


def _traces_of_log(path: Path) -> list[str]:
    """The traces that a watch's log names, which are opened with it."""
    try:
        with opened(path) as source:
            return watched.traces_of({str(path): watched.read_log(source)})
    except InputError:
        return []


def _natural(name: str) -> list[str]:
    """A sort key that puts rank2 before rank10."""
    return [part.rjust(32, "0") if part.isdigit() else part for part in re.split(r"(\d+)", name)]
