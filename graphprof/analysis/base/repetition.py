"""Finds the steps of a program that marks none, from how its launches repeat."""

import numpy as np

from graphprof.analysis.base.names import first_of_each
from graphprof.trace.model import Ints, Mask

# Steps may differ by this share of their launches: a logging copy here, an extra kernel there.
TOLERANCE = 0.1
# The rest of the trace may be set-up, but steps that cover less than this are a loop inside something larger.
MIN_COVERAGE = 0.6
MIN_REGULAR_SHARE = 0.8  # of the steps; the others may be longer, as one that also evaluates is
CANDIDATES = 24  # kinds of launch to try; each costs a pass over the trace
COMPARED_STEPS = 8  # spread over the trace; comparing every step would cost a Python loop over them


def step_edges(launches: Ints, pauses: Mask, lookups: Mask | bool = False) -> Ints:
    """Where in a sequence of launches each step begins, and where the last one ends. Empty if nothing repeats.

    `launches` holds a small code for each kind of launch. `pauses` marks those at which the host turned from launching
    to something else, by copying or by waiting. Layers repeat too, but more often than steps, so a step is measured by
    the rarest launch that comes back at even intervals. `lookups` marks those that look tokens up, which sets one
    pass through a model off from the next where the host never pauses.
    """
    kinds = 2 * launches.astype(np.int64) + pauses
    counts = np.bincount(kinds)
    # Among equally rare kinds the earliest comes first, so that the steps do not depend on what kernels are called.
    as_first_seen = kinds[np.sort(first_of_each(kinds))]
    repeated = as_first_seen[counts[as_first_seen] > 1]
    repeated = repeated[np.argsort(counts[repeated], kind="stable")]
    # Kinds that occur equally often mostly give the same steps, so two of each count are enough.
    repeated = repeated[np.arange(len(repeated)) - np.searchsorted(counts[repeated], counts[repeated]) < 2]
    for kind in repeated[:CANDIDATES].tolist():
        edges = _edges_around(launches, np.flatnonzero(kinds == kind))
        if len(edges) > 2 and edges[-1] - edges[0] >= MIN_COVERAGE * len(launches):
            return edges[:0] if _are_layers(launches, pauses | lookups, edges) else edges
    return np.zeros(0, np.int64)


def _edges_around(launches: Ints, anchors: Ints) -> Ints:
    """The steps that each hold one of these launches, and any like them on either side."""
    spacing = np.diff(anchors)
    period = int(np.median(spacing))
    regular = np.flatnonzero(np.abs(spacing - period) <= TOLERANCE * period)
    if len(regular) < MIN_REGULAR_SHARE * len(spacing):
        return anchors[:0]
    # A step begins as far before its anchor as the first two steps agree.
    reach = min(period, int(anchors[0]))
    before_first, before_second = (launches[anchor - reach : anchor] for anchor in anchors[:2])
    lead = reach if _alike(before_first, before_second) else int(np.argmin((before_first == before_second)[::-1]))
    edges = (anchors - lead).tolist()
    usual = launches[edges[regular[0]] : edges[regular[0] + 1]]
    for _ in range(2):  # the step of the last anchor, and one more where the anchor lies between steps
        if _alike(usual, rest := launches[edges[-1] : edges[-1] + period]):
            edges.append(edges[-1] + len(rest))
    compared = regular[np.linspace(0, len(regular) - 1, COMPARED_STEPS).astype(int)].tolist()
    alike = np.mean([_alike(usual, launches[edges[step] : edges[step + 1]]) for step in compared])
    return np.array(edges if alike >= MIN_REGULAR_SHARE else [], np.int64)


def _alike(one: Ints, other: Ints) -> bool:
    size = int(max(one.max(initial=0), other.max(initial=0))) + 1
    unmatched = np.abs(np.bincount(one, minlength=size) - np.bincount(other, minlength=size)).sum()
    return bool(unmatched <= TOLERANCE * len(one))


def _are_layers(launches: Ints, pauses: Mask, edges: Ints) -> bool:
    """One pass through a model: other work before and after, and no pause from one repeat to the next."""
    inside = np.bincount(launches[edges[0] : edges[-1]], minlength=launches.max() + 1) > 0
    framed = not inside[launches[: edges[0]]].all() and not inside[launches[edges[-1] :]].all()
    return framed and int(np.count_nonzero(pauses[edges[0] : edges[-1]])) < len(edges) - 2
