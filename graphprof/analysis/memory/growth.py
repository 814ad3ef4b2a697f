"""How much memory each step leaves behind, and which lines allocated it."""

import numpy as np

from graphprof.analysis.memory.usage import Usage
from graphprof.results.memory import Growing
from graphprof.trace.model import Ints

# Inputs of varying size raise the level by chance, four times running in one recording of 120.
MIN_RISES_BY_SIZE = 4
MIN_SPACED_RISES = 3  # two rises with quiet steps between them show no rhythm
MIN_WHOLE_SHARE = 0.5  # a last step with fewer of the usual step's events was cut short
LISTED = 10


def growth(usage: Usage, failed_at: int | None) -> tuple[int | None, tuple[Growing, ...]]:
    """The first step never counts: it makes the optimizer's state and the libraries' workspaces."""
    ledger, edges = usage.ledger, usage.phases.step_edges
    edges = edges[edges < (failed_at or len(ledger))]
    if len(edges) > 2 and edges[-1] - edges[-2] < MIN_WHOLE_SHARE * np.median(np.diff(edges[1:])):
        edges = edges[:-1]
    edges = edges[1:]
    level, blocks = ledger.allocated[edges], ledger.during(1, ledger.born, ledger.died)[edges]
    if len(edges) < 3:
        return (0 if len(edges) == 2 and level[1] <= level[0] else None), ()
    change = np.diff(level)
    # More blocks than ever before: unlike bytes, their number does not follow the inputs' size.
    rises = np.flatnonzero(blocks[1:] > np.maximum.accumulate(blocks)[:-1])
    if not _go_on(rises, len(change)):
        # One block that is replaced by a larger, as with torch.cat.
        if (change <= 0).any() or (len(change) < MIN_RISES_BY_SIZE and np.ptp(change)):
            return 0, ()
        rises = np.arange(len(change))
    if np.median(np.diff(rises)) == 1:
        size, edges = int(np.sort(change[rises])[(len(rises) - 1) // 2]), edges[rises[0] : rises[-1] + 2]
    else:
        size = int(level[rises[-1] + 1] - level[rises[0] + 1]) // int(rises[-1] - rises[0])
        edges = edges[rises[0] + 1 : rises[-1] + 2]
    return (size, _growing(usage, edges)) if size > 0 else (0, ())


def _go_on(rises: Ints, steps: int) -> bool:
    """Whether the rises last to the end, as those of a cache or a queue that has filled do not."""
    gap = int(np.diff(rises).max(initial=0))
    return len(rises) >= (2 if gap == 1 else MIN_SPACED_RISES) and steps - rises[-1] <= gap


def _growing(usage: Usage, edges: Ints) -> tuple[Growing, ...]:
    """A line must gain in both halves of the steps, or it allocated only once."""
    ledger = usage.ledger
    sites, index = np.unique(usage.sites.of_block, return_inverse=True)
    first, middle, last = (
        np.bincount(index, ledger.size * ledger.alive(edges[step]), len(sites)) for step in (0, len(edges) // 2, -1)
    )
    gain = np.where((first < middle) & (middle < last), (last - first) // (len(edges) - 1), 0)
    worst = np.argsort(-gain, kind="stable")[:LISTED]
    return tuple(Growing(usage.sites.where(int(sites[each])), int(gain[each])) for each in worst if gain[each])
