"""What a timeline shows, with no word on how. The canvas script and the static picture both draw this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from graphprof.trace.model import Floats, Ints, Mask
from graphprof.views.text import printable

Shape = Literal["steps", "area", "dots"]


class Label(NamedTuple):
    text: str  # on the slice
    style: str  # a key of palette.STYLES
    detail: str = ""  # on hover, and searched
    inferred: bool = False


class Labels(dict[Label, int]):
    """Numbers each label as it is first used."""

    def code(self, text: str, style: str, detail: str = "", *, inferred: bool = False) -> int:
        lines = "\n".join(map(printable, detail.split("\n")))
        return self.setdefault(Label(printable(text), style, lines, inferred), len(self))

    @staticmethod
    def codes(keys: Ints, code: Callable[[int], int]) -> Ints:
        """`code(key)` for a whole column, called once for each distinct key."""
        distinct, index = np.unique(keys, return_inverse=True)
        return np.array([code(key) for key in distinct.tolist()], np.int32)[index]


@dataclass(frozen=True)
class Row:
    """Slices sorted by start. Those that are drawn do not overlap. Where `count` is set, one may stand for many."""

    start: Ints
    end: Ints
    label: Ints
    count: Ints | None = None
    fill: Floats | None = None  # the share of each slice that its members cover

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Mask | Ints) -> "Row":
        return Row(self.start[rows], self.end[rows], self.label[rows])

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
    """`work` and `slices` stack their rows; `shares` fills `extent` with work, less each row; `chart` has series."""

    title: str
    kind: Literal["shares", "work", "slices", "chart"]
    rows: list[Row] = field(default_factory=list)
    extent: tuple[int, int] | None = None
    series: list[Series] = field(default_factory=list)
    unit: str = ""
    limits: tuple[float, float] = (0, 1)  # of a chart's axis
    guide: tuple[float, str] | None = None  # a level to compare with, and its name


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


@dataclass
class Scene:
    groups: list[Group]
    labels: Labels
    span: int  # of the first view, from 0
    axis: str
    notes: list[str] = field(default_factory=list)  # what was merged or left out
