"""Gets the trace out of a finished torch profiler, and leaves the user able to export it too.

torch writes a trace only once. So graphprof keeps what was written, and later exports are copies of that.
"""

import contextlib
import gzip
import inspect
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from graphprof.capture.safety import tolerated
from graphprof.capture.session.room import release_freed_memory
from graphprof.common.errors import GraphprofError
from graphprof.common.files import staged


class KeptResults:
    """Stands in for torch's `kineto_results` once its `save`, which works only once, has been called."""

    def __init__(self, results: Any) -> None:
        self._results = [results]
        weakref.finalize(self, _free, self._results).atexit = False
        self._copy: IO[bytes] | Path | None = None
        self._close: Callable[[], object] = lambda: None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._results[0], name)

    def hold(self, raw: IO[bytes]) -> None:
        self._copy, self._close = raw, weakref.finalize(self, raw.close)

    def move_to(self, gzipped: Path) -> None:
        """Serve later exports from a saved trace, and free the disk space of the uncompressed one."""
        self._copy = gzipped
        self._close()

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        if self._copy is None:
            raise GraphprofError("torch writes a trace only once, and that write failed")
        if not isinstance(self._copy, Path):
            self._copy.seek(0)
            yield self._copy
        elif self._copy.exists():
            with gzip.open(self._copy) as file:
                yield file
        else:
            raise GraphprofError(f"the trace was saved as {self._copy}, which is gone")

    def copy_to(self, path: str | os.PathLike[str]) -> None:
        with self.open() as source, staged(path) as draft, open(draft, "wb") as target:
            shutil.copyfileobj(source, target)

    def save(self, path: str) -> None:
        # Kineto only logs a failed write, so raising here would end a job that would have gone on without graphprof.
        with tolerated("export the trace"):
            self.copy_to(path)


def _free(results: list[Any]) -> None:
    results.clear()
    release_freed_memory()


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
        _export_again(profile, Path(path))
        return
    kept.copy_to(path)


def keep_trace(profile: Any, folder: Path) -> KeptResults:
    """Have torch write the trace into a file with no name, which goes when the profiler's results do."""
    inner = getattr(profile, "profiler", profile)
    with tempfile.TemporaryDirectory(
        prefix=".graphprof-", dir=_folder_with_most_space(folder), ignore_cleanup_errors=True
    ) as scratch:
        path = os.path.join(scratch, "trace")
        profile.export_chrome_trace(path)
        kept = inner.kineto_results = KeptResults(inner.kineto_results)
        if not _is_whole(path):  # Kineto only logs a failed write
            free_mb = shutil.disk_usage(scratch).free >> 20
            raise GraphprofError(
                f"torch could not write the trace in {Path(scratch).parent} ({free_mb:,} MB free). "
                "Free some space, or point TMPDIR at a larger disk"
            )
        # Windows cannot remove an open file, but can remove one when it is closed.
        flags = os.O_RDONLY | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)
        kept.hold(os.fdopen(os.open(path, flags), "rb"))
    return kept


def _folder_with_most_space(folder: Path) -> str:
    """`folder` or the temporary folder, whichever is writable and has more space. torch writes a trace only once."""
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
    """Whether the write got to the end: every version of Kineto writes `traceName` after the last event."""
    try:
        with open(path, "rb") as file:
            file.seek(max(os.path.getsize(path) - (1 << 16), 0))
            tail = file.read().rstrip()
    except OSError:
        return False
    return tail.endswith(b"}") and b'"traceName"' in tail


def _export_again(profile: Any, path: Path) -> None:
    """Newer torch also has an exporter written in Python, which can run any number of times."""
    if "use_python_export" not in inspect.signature(profile.export_chrome_trace).parameters:
        raise GraphprofError(
            "this profiler's trace was already exported, and this version of torch exports a trace only once. "
            "Pass the exported file instead, or pass the profiler to graphprof before exporting it"
        )
    with staged(path) as draft:
        profile.export_chrome_trace(os.fspath(draft), use_python_export=True)
