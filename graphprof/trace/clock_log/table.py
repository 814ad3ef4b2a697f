"""A log's cells as numbers, gathered batch by batch."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphprof.trace.clock_log import fields
from graphprof.trace.clock_log.fields import FLAGS, MEASURES
from graphprof.trace.clock_log.rows import RowBatch
from graphprof.trace.model import Floats, Ints

_REMEMBERED_CELLS = 1 << 17  # room for every reading of a GPU's power to two decimals


class GpuLabels(NamedTuple):
    """What a row says of its GPU, surest first. Empty where the log has no such column."""

    number: str
    uuid: str
    bus: str
    name: str


class LogTable:
    def __init__(self) -> None:
        self.host = ""
        self.labels: dict[GpuLabels, int] = {}  # numbered in the order in which they came
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)
        # A long log has few different cells, so each is converted once.
        self._converters: dict[object, Callable[[str], float]] = {
            each: _remembering(each) for each in (fields.count, fields.measure, fields.mask, fields.flag)
        }
        self._label_number = functools.lru_cache(_REMEMBERED_CELLS)(self._number_of)

    def add(self, batch: RowBatch) -> None:
        columns = {field: self._measure(batch, field) for field in MEASURES} | {"reasons": self._reasons(batch)}
        for name, column in {**columns, "stamps": batch.stamps, "labels": self._label_numbers(batch)}.items():
            self._parts[name].append(column)
        if "host" in batch.header.layout and not self.host and len(clocked := np.flatnonzero(columns["sm_mhz"] > 0)):
            self.host = batch.column("host")[clocked[0]].strip()

    def pop(self, name: str) -> np.ndarray:
        """A whole column: one of MEASURES, "reasons", "stamps" or "labels"."""
        return np.concatenate(self._parts.pop(name))

    def _label_numbers(self, batch: RowBatch) -> Ints:
        rows, layout = len(batch.stamps), batch.header.layout
        columns = (batch.column(field) if field in layout else [""] * rows for field in GpuLabels._fields)
        return np.fromiter(map(self._label_number, *columns), np.int32, rows)

    def _number_of(self, index: str, *rest: str) -> int:
        value = fields.count(index.strip())
        labels = GpuLabels("" if np.isnan(value) else str(int(value)), *map(str.strip, rest))
        return self.labels.setdefault(labels, len(self.labels))

    def _column(self, batch: RowBatch, field: str, convert: Callable[[str], float]) -> Floats:
        if field not in batch.header.layout:
            return np.broadcast_to(np.nan, len(batch.stamps))
        cells = batch.column(field)
        if convert is fields.measure:  # bare decimals, as a script writes them, may all differ
            with contextlib.suppress(ValueError):
                values = cells.astype(float)
                return np.where((values >= 0) & (values < np.inf), values, np.nan)
        return np.fromiter(map(self._converters[convert], cells), np.float64, len(cells))

    def _measure(self, batch: RowBatch, field: str) -> Floats:
        convert = fields.count if field.endswith("mhz") else fields.measure
        values = self._column(batch, field, convert)
        if (spare := f"{field}.spare") in batch.header.layout and (missing := np.isnan(values)).any():
            return np.where(missing, self._column(batch, spare, convert), values)
        return values

    def _reasons(self, batch: RowBatch) -> Floats:
        mask = self._column(batch, "reasons", fields.mask)
        if not np.isnan(mask).any():
            return mask
        bits, known = np.zeros(len(mask), np.int64), np.zeros(len(mask), bool)
        for field in FLAGS.keys() & batch.header.layout.keys():
            flag = self._column(batch, field, fields.flag)
            bits[flag == 1] |= FLAGS[field]
            known |= ~np.isnan(flag)
        return np.where(np.isnan(mask) & known, bits, mask)


def _remembering(convert: Callable[[str], float]) -> Callable[[str], float]:
    return functools.lru_cache(_REMEMBERED_CELLS)(lambda cell: convert(cell.strip()))
