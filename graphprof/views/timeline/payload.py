"""A scene as the text that static/timeline/payload.js reads.

It is base64 of gzip of: the length of a JSON header (4 bytes, little-endian), the header, and integer columns. A column
is stored one byte plane after another, in as few planes as its largest value needs, which is what lets gzip shrink it.
"""

import base64
import gzip
from typing import Any

import msgspec
import numpy as np

from graphprof.trace.model import Ints
from graphprof.views.palette import STYLES
from graphprof.views.text import printable
from graphprof.views.timeline.scene import Group, Label, Lane, Row, Scene, Series

FULL = 255  # a block's fill, when it has no gaps


def encode(scene: Scene) -> str:
    columns = _Columns()
    groups = [columns.group(group) for group in scene.groups]
    strings = _Strings()
    labels = [strings.label(label) for label in scene.labels]
    header = msgspec.json.encode(
        {
            "groups": groups,
            "labels": labels,
            "strings": list(map(printable, strings)),
            "styles": {name: style.title for name, style in STYLES.items()},
            "span": scene.span,
        }
    )
    packed = len(header).to_bytes(4, "little") + header + columns.data
    return base64.b64encode(gzip.compress(packed, compresslevel=4, mtime=0)).decode()


class _Strings(dict[str, int]):
    """Numbers each text, since a kernel's long name recurs in the label of each op and module that uses it."""

    def label(self, label: Label) -> list[Any]:
        texts = self._codes((label.text, label.style, label.name or label.text, label.caption, *label.aliases))
        facts, remarks = ([self._codes(pair) for pair in pairs] for pairs in (label.facts, label.remarks))
        return [texts, label.inferred, facts, remarks]

    def _codes(self, texts: tuple[str, ...]) -> list[int]:
        return [self.setdefault(text, len(self)) for text in texts]


class _Columns:
    def __init__(self) -> None:
        self.data = bytearray()

    def group(self, group: Group) -> dict[str, Any]:
        return {
            "title": printable(group.title),
            "device": group.device,
            "side": printable(group.side),
            "folded": group.folded,
            "gaps": [
                {
                    "start": gap.start_ns - group.origin,
                    "end": gap.end_ns - group.origin,
                    "ops": list(map(printable, gap.ops)),
                }
                for gap in group.gaps
            ],
            "lanes": [self._lane(lane, group.origin) for lane in group.lanes],
            "bands": [{**vars(band), "row": self._row(band.row, group.origin)} for band in group.bands],
        }

    def _lane(self, lane: Lane, origin: int) -> dict[str, Any]:
        return {
            **vars(lane),
            "title": printable(lane.title),
            "rows": [self._row(row, origin) for row in lane.rows],
            "extent": lane.extent and [time - origin for time in lane.extent],
            "series": [_series(series, origin) for series in lane.series],
        }

    def _row(self, row: Row, origin: int) -> dict[str, Any]:
        return {
            "length": len(row),
            "first": int(row.start[0]) - origin,
            "gap": self._column(np.r_[0, row.start[1:] - row.end[:-1]]),
            "duration": self._column(row.end - row.start),
            "label": self._column(row.label),
            "count": None if row.count is None else self._column(row.count),
            "fill": None if row.fill is None else self._column((row.fill * FULL).round().astype(np.uint8)),
            "extra": {name: self._column(values) for name, values in row.extra.items()},
        }

    def _column(self, values: Ints) -> list[int]:
        """Stores non-negative integers, and says where and in how many planes."""
        offset, planes = len(self.data), (int(values.max()).bit_length() + 7) // 8
        self.data += values.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :planes].T.tobytes()
        return [offset, planes]


def _series(series: Series, origin: int) -> dict[str, Any]:
    values = [float(f"{value:.5g}") for value in series.value.tolist()]
    return {**vars(series), "time": (series.time - origin).tolist(), "value": values}
