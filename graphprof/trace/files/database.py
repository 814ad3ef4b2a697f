"""Reads what it can from a sqlite file, and never writes to it or beside it."""

import contextlib
import re
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphprof.common.units import count
from graphprof.trace.files import limits
from graphprof.trace.files.source import Progress, Source
from graphprof.trace.model import Ints, Notice

_BATCH_ROWS = 20_000
_STEPS_A_CHECK = 100_000  # of sqlite's virtual machine: about a millisecond
_SUFFIX = r"(?:_[Vv](\d{1,3}))?"

Rows = list[tuple[Any, ...]]


class Database:
    """A missing table has no rows, and a missing or NULL number is 0. `"a|b"` names the first column that exists."""

    def __init__(self, path: Path, progress: Progress | None) -> None:
        self.damaged: set[str] = set()  # tables that could be read only in part
        self._size = path.stat().st_size
        self._progress = progress
        self._expected = self._done = 0
        self._connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
        self._steps_left = limits.MAX_SQL_STEPS_A_BYTE * self._size
        self._connection.set_progress_handler(self._is_over_limit, _STEPS_A_CHECK)
        self._connection.text_factory = lambda text: text.decode(errors="replace")
        try:
            self._connection.execute("PRAGMA writable_schema = ON")  # else sqlite refuses a cut file outright
            self.tables = {name for (name,) in self._connection.execute(_TABLES)}
        except (sqlite3.Error, UnicodeDecodeError):
            self.close()
            raise sqlite3.DatabaseError("its list of tables is unreadable") from None

    def close(self) -> None:
        self._connection.close()

    def _is_over_limit(self) -> bool:
        self._steps_left -= _STEPS_A_CHECK
        return self._steps_left < 0

    def check_any_read(self) -> None:
        if self.damaged and not self._done:
            raise sqlite3.DatabaseError("no event is readable")

    def notices(self, remedy: str) -> list[Notice]:
        message = (
            f"The database is cut off or corrupt, so {count(len(self.damaged), 'table')} could not be read in full"
        )
        return [Notice("truncated", f"{message} ({', '.join(sorted(self.damaged))}). {remedy}")] if self.damaged else []

    def has(self, table: str) -> bool:
        return table in self.tables

    def version_of(self, table: str) -> str:
        """Some exporters add a suffix such as `_V2`. The newest that has rows; else the plain name."""
        versions = {int(found[1] or 0): name for name in self.tables if (found := re.fullmatch(table + _SUFFIX, name))}
        return next((name for _, name in sorted(versions.items(), reverse=True) if self.has_rows(name)), table)

    def has_rows(self, table: str) -> bool:
        return next(self._select(table, (), ["rowid"], limit=1), None) is not None

    def expect(self, tables: Sequence[str]) -> None:
        """Name the large tables, whose rows stand for the file's bytes in the progress reports."""
        for table in filter(self.has, tables if self._progress else ()):
            with contextlib.suppress(sqlite3.Error):
                self._expected += (
                    self._connection.execute(f"SELECT max(rowid) FROM {_quoted(table)}").fetchone()[0] or 0
                )

    def rows(self, table: str, columns: Sequence[str]) -> Rows:
        return [row for rows in self._select(table, (), columns) for row in rows]

    def mapping(self, table: str, key: str, value: str) -> dict[Any, Any]:
        return {row[0]: row[1] for row in self.rows(table, [key, value])}

    def distinct(self, table: str, numbers: Sequence[str]) -> Rows:
        return [row for rows in self._select(table, numbers, (), "DISTINCT") for row in rows]

    def batches(self, table: str, numbers: Sequence[str]) -> Iterator[Ints]:
        """Arrays with one row for each column."""
        return (np.array(rows, np.int64).T for rows in self.row_batches(table, numbers))

    def row_batches(self, table: str, numbers: Sequence[str], others: Sequence[str] = ()) -> Iterator[Rows]:
        for rows in self._select(table, numbers, others):
            self._done += len(rows)
            if self._progress:
                self._progress(self._size * self._done // max(self._expected, self._done), self._size)
            yield rows

    def _select(
        self, table: str, numbers: Sequence[str], others: Sequence[str], how: str = "", limit: int = -1
    ) -> Iterator[Rows]:
        if not self.has(table):
            return
        rows: Rows = []
        try:
            present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
            columns = [f"ifnull(CAST({_first(names, present)} AS INTEGER), 0)" for names in numbers]
            columns += [_first(names, present) for names in others]
            for row in self._connection.execute(f"SELECT {how} {', '.join(columns)} FROM {table} LIMIT {limit}"):
                rows.append(row)
                if len(rows) == _BATCH_ROWS:
                    yield rows
                    rows = []
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            if self._steps_left < 0:
                raise limits.Refusal(f"reading its {table} takes far more work than its size explains") from None
            self.damaged.add(table)
        if rows:
            yield rows


_TABLES = "SELECT CAST(name AS TEXT) FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT NULL"


@contextlib.contextmanager
def opened_database(path: str, source: Source, progress: Progress | None, remedy: str) -> Iterator[Database]:
    try:
        with _on_disk(path, source) as file, contextlib.closing(Database(file, progress)) as database:
            yield database
    except sqlite3.Error as error:
        raise limits.Refusal(f"it is a damaged sqlite file ({error}); {remedy}") from None
    except OSError as error:
        raise limits.Refusal(f"it could not be unpacked to {tempfile.gettempdir()}: {error.strerror}") from None


@contextlib.contextmanager
def _on_disk(path: str, source: Source) -> Iterator[Path]:
    if not source.packed and Path(path).is_file():
        yield Path(path)
        return
    with tempfile.TemporaryDirectory(prefix="graphprof-") as folder:
        copy = Path(folder, "trace.sqlite")
        with copy.open("wb") as file:
            file.writelines(source)
        yield copy


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _first(names: str, present: set[str]) -> str:
    return next((f'"{name}"' for name in names.split("|") if name in present), "NULL")
