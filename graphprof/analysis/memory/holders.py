"""Which lines and modules hold memory: at the peak, and over time for the page's chart."""

from collections import Counter

import numpy as np

from graphprof.analysis.base.nest import NONE
from graphprof.analysis.memory.sites import EARLIER
from graphprof.analysis.memory.usage import ACTIVATION, Usage
from graphprof.results.memory import PARTS, Holder, MemoryChart, ModuleMemory
from graphprof.trace.model import Ints

LISTED = 30
CHART_MOMENTS = 1_500  # about one to a pixel
CHART_HOLDERS = 60
_KEYS = list(PARTS)


def _grouped(usage: Usage) -> tuple[Ints, Ints]:
    """The distinct pairs of site and part, each as one number, and every block's place among them."""
    return np.unique(usage.sites.of_block * len(PARTS) + usage.part, return_inverse=True)


def holders(usage: Usage, moment: int, parts: Ints) -> tuple[Holder, ...]:
    """What a part has beyond its blocks is from before the recording. An estimated part's blocks are under `other`."""
    ledger, (keys, index) = usage.ledger, _grouped(usage)
    alive = ledger.alive(moment) & (usage.sites.of_block != NONE)
    sizes, counts = (np.bincount(index[alive], weight, len(keys)) for weight in (ledger.size[alive], None))
    found = [
        Holder(
            usage.sites.where(int(keys[each]) // len(PARTS)),
            _KEYS[keys[each] % len(PARTS)],
            int(sizes[each]),
            int(counts[each]),
        )
        for each in np.argsort(-sizes, kind="stable")[:LISTED].tolist()
    ]
    rest = parts - np.bincount(keys % len(PARTS), sizes, len(PARTS))
    if rest.min() >= 0:
        found += [Holder(EARLIER, part, int(size), None) for part, size in zip(PARTS, rest, strict=True)]
    return tuple(sorted((each for each in found if each.bytes), key=lambda each: -each.bytes)[:LISTED])


def modules(usage: Usage, moment: int) -> tuple[ModuleMemory, ...]:
    ledger = usage.ledger
    module = usage.sites.module[ledger.maker]
    blocks = ledger.alive(moment) & (usage.part == ACTIVATION) & (module != NONE)
    sizes, totals = np.bincount(module[blocks], ledger.size[blocks]), Counter[str]()
    for code in np.flatnonzero(sizes).tolist():
        path = usage.sites.text[code].split("/")
        for depth in range(len(path)):
            totals["/".join(path[: depth + 1])] += int(sizes[code])
    return tuple(ModuleMemory(*each) for each in totals.most_common(LISTED))


def chart(usage: Usage) -> MemoryChart:
    ledger, (keys, index) = usage.ledger, _grouped(usage)
    moments = np.arange(len(ledger))
    if len(ledger) > CHART_MOMENTS:
        column = ((ledger.time - ledger.time[0]) / (np.ptp(ledger.time) + 1) * CHART_MOMENTS).astype(int)
        moments = np.lexsort((ledger.allocated, column))[np.r_[np.diff(column) > 0, True]]
    born, died = np.searchsorted(moments, ledger.born), np.searchsorted(moments, ledger.died)
    seen = (born < died) & (usage.sites.of_block != NONE)
    weight = np.bincount(index[seen], ledger.size[seen], len(keys))
    chosen = [each for each in np.argsort(-weight, kind="stable")[:CHART_HOLDERS].tolist() if weight[each]]
    row = np.full(len(keys), len(chosen))
    row[chosen] = np.arange(len(chosen))
    change = np.zeros((len(chosen) + 1, len(moments) + 1), np.int64)
    np.add.at(change, (row[index[seen]], born[seen]), ledger.size[seen])
    np.subtract.at(change, (row[index[seen]], died[seen]), ledger.size[seen])
    names = [(usage.sites.where(key // len(PARTS)), _KEYS[key % len(PARTS)]) for key in keys[chosen].tolist()]
    held = np.cumsum(change, axis=1)[:-1, :-1]
    return MemoryChart(ledger.time[moments], ledger.reserved[moments], usage.parts(moments), names, held)
