"""What a timeline shows, with no word on how. The canvas script and the static picture both draw this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from graphprof.results.report import Gap
from graphprof.trace.model import Floats, Ints, Mask

Shape = Literal["steps", "area", "dots"]


Facts = tuple[tuple[str, str], ...]  # each a title and a text

MAX_LABELS = 20_000  # for one lane or GPU; each takes a turn of a Python loop, and some tens of bytes in the page


def known(facts: Mapping[str, str | None]) -> Facts:
    return tuple((title, text) for title, text in facts.items() if text)


class Label(NamedTuple):
    text: str  # on the slice
    style: str  # a key of palette.STYLES
    name: str = ""  # in full, if `text` is a short form
    caption: str = ""  # under the text, where there is room
    inferred: bool = False
    facts: Facts = ()  # names, which a search finds
    remarks: Facts = ()  # sentences, which it does not
    aliases: tuple[str, ...] = ()  # what the page's tables call it; searched, and not shown


class Labels(dict[Label, int]):
    """Numbers each label as it is first used."""

    def code(self, label: Label) -> int:
        return self.setdefault(label, len(self))

    def of_rows(
        self, basic: Sequence[Ints | Mask], fine: Sequence[Ints | Mask], label: Callable[[int, bool], Label]
    ) -> Ints:
        """A code for each row of these parallel columns. `label(row, in_full)` is called once for each distinct row.

        If the `fine` columns would make too many labels, they are left out, and `in_full` is False.
        """
        firsts, index = _distinct_rows([*basic, *fine])
        if not (in_full := len(firsts) <= MAX_LABELS):
            firsts, index = _distinct_rows(basic)
        return np.array([self.code(label(row, in_full)) for row in firsts.tolist()], np.int32)[index]


def _distinct_rows(columns: Sequence[Ints | Mask]) -> tuple[Ints, Ints]:
    """One row of each distinct kind, and for each row the number of its kind."""
    order = np.lexsort(columns)
    begins = np.arange(len(order)) == 0
    for column in columns:
        in_order = column[order]
        begins[1:] |= in_order[1:] != in_order[:-1]
    index = np.empty(len(order), np.int32)
    index[order] = np.cumsum(begins) - 1
    return order[begins], index


@dataclass(frozen=True)
class Row:
    """Slices sorted by start. Those that are drawn do not overlap. Where `count` is set, one may stand for many."""

    start: Ints
    end: Ints
    label: Ints
    count: Ints | None = None
    fill: Floats | None = None  # the share of each slice that its members cover
    extra: Mapping[str, Ints] = field(default_factory=dict)  # further columns, which merging drops

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Mask | Ints) -> "Row":
        extra = {name: column[rows] for name, column in self.extra.items()}
        count, fill = None if self.count is None else self.count[rows], None if self.fill is None else self.fill[rows]
        return Row(self.start[rows], self.end[rows], self.label[rows], count, fill, extra)

    @classmethod
    def alike(cls, start: Ints, end: Ints, label: int) -> "Row":
        return cls(start, end, np.full(len(start), label))


@dataclass(frozen=True)
class Series:
    name: str
    time: Ints
    value: Floats  # NaN breaks the line
    style: str
    shape: Shape


@dataclass
class Lane:
    """`shares` fills `extent` with work, less each row. `chart` has series. `steps` is drawn as a strip above the axis.

    The other kinds stack their rows.
    """

    title: str
    kind: Literal["shares", "work", "slices", "calls", "steps", "chart"]
    rows: list[Row] = field(default_factory=list)
    extent: tuple[int, int] | None = None
    thread: int | None = None  # on the host
    shown: tuple[int, int] | None = None  # the slice of `rows` that is drawn until the lane is opened, if not all
    series: list[Series] = field(default_factory=list)
    unit: str = ""
    limits: tuple[float, float] = (0, 1)  # of a chart's axis
    guide: tuple[float, str] | None = None  # a level to compare with, and its name
    note: str = ""  # on a chart: how to read it


@dataclass
class Band:
    """Regions drawn behind the lanes from `first` to `last`."""

    row: Row
    first: int
    last: int
    faint: bool = False  # a tint with no text, for lanes that have their own content there


@dataclass
class Group:
    """One GPU, or the host. Folded, a GPU shows only its first lane."""

    title: str
    origin: int  # the time that is drawn at 0
    lanes: list[Lane]
    bands: list[Band] = field(default_factory=list)
    device: int | None = None
    folded: bool = False
    side: str = ""  # which trace it is from, where a scene has two
    gaps: tuple[Gap, ...] = ()  # those that a table lists; a selected one says what the host was in


@dataclass
class Scene:
    groups: list[Group]
    labels: Labels
    span: int  # of the first view, from 0
    axis: str
    notes: list[str] = field(default_factory=list)  # what was merged or left out
