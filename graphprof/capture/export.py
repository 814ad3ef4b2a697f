"""Gets the trace out of a finished torch profiler, and leaves the user able to export it too.

torch writes a trace only once. So graphprof keeps what was written, and later exports are copies of that.
"""

import contextlib
import gzip
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from graphprof._errors import GraphprofError
from graphprof._files import staged


class KeptResults:
    """Stands in for torch's `kineto_results` once its one `save` is spent."""

    def __init__(self, results: Any, raw: IO[bytes]) -> None:
        self._results = results
        self._copy: IO[bytes] | Path = raw
        self._close = weakref.finalize(self, raw.close)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._results, name)

    def move_to(self, gzipped: Path) -> None:
        """Serve later exports from a saved trace, and free the disk space of the uncompressed one."""
        self._copy = gzipped
        self._close()

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        if isinstance(self._copy, Path):
            with gzip.open(self._copy) as file:
                yield file
        else:
            self._copy.seek(0)
            yield self._copy

    def save(self, path: str | os.PathLike[str]) -> None:
        with self.open() as source, open(path, "wb") as target:
            shutil.copyfileobj(source, target)


def export_profile(profile: Any, path: str | os.PathLike[str]) -> None:
    """Write the last finished cycle of a `torch.profiler.profile`, or of the autograd one, as plain JSON."""
    inner = getattr(profile, "profiler", profile)
    results = getattr(inner, "kineto_results", None)
    if results is None:
        raise GraphprofError(
            "this profiler holds no finished trace. Pass it once its `with` block has ended, or from its "
            "on_trace_ready; with a schedule, it must have reached an active step"
        )
    try:
        kept = results if isinstance(results, KeptResults) else keep_trace(profile, Path(path).parent)
    except RuntimeError as error:
        if "already saved" not in str(error):
            raise GraphprofError(f"torch could not export this profiler's trace: {error}") from error
        _export_again(profile, inner, Path(path))
        return
    with staged(path) as draft:
        kept.save(draft)


def keep_trace(profile: Any, folder: Path) -> KeptResults:
    """Have torch write the trace into a file with no name, which goes when the profiler's results do."""
    inner = getattr(profile, "profiler", profile)
    with tempfile.TemporaryDirectory(
        prefix=".graphprof-", dir=_roomiest(folder), ignore_cleanup_errors=True
    ) as scratch:
        path = os.path.join(scratch, "trace")
        profile.export_chrome_trace(path)
        if not _is_whole(path):  # Kineto only logs a failed write
            free_mb = shutil.disk_usage(scratch).free >> 20
            raise GraphprofError(
                f"torch could not write the trace in {Path(scratch).parent} ({free_mb:,} MB free). "
                "Free some space, or point TMPDIR at a larger disk"
            )
        # Windows cannot remove an open file, but can remove one when it is closed.
        raw = os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)), "rb")
    inner.kineto_results = KeptResults(inner.kineto_results, raw)
    return inner.kineto_results


def _roomiest(folder: Path) -> str:
    """`folder` or the temporary folder, whichever is writable and has more space: there is no second try."""
    choices = [os.fspath(folder)]
    with contextlib.suppress(OSError):
        choices.insert(0, tempfile.gettempdir())
    free = {}
    for choice in choices:
        with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=choice):
            free[choice] = shutil.disk_usage(choice).free
    if not free:
        raise GraphprofError(f"neither {folder} nor the temporary folder is writable. Point TMPDIR at one that is")
    return max(free, key=free.__getitem__)


def _is_whole(path: str) -> bool:
    """Every Kineto layout names the file after the last event."""
    try:
        with open(path, "rb") as file:
            file.seek(max(os.path.getsize(path) - (1 << 16), 0))
            tail = file.read().rstrip()
    except OSError:
        return False
    return tail.endswith(b"}") and b'"traceName"' in tail


def _export_again(profile: Any, inner: Any, path: Path) -> None:
    """Newer torch also has an exporter written in Python, which can run any number of times."""
    if not hasattr(inner.kineto_results, "trace_activities"):
        raise GraphprofError(
            "this profiler's trace was already exported, and this version of torch exports a trace only once. "
            "Pass the exported file instead, or pass the profiler to graphprof before exporting it"
        )
    with staged(path) as draft:
        profile.export_chrome_trace(os.fspath(draft), use_python_export=True)
