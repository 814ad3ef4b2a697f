"""Many GPUs at once: the typical one, the outliers, and the one that the others wait for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphprof.analysis.findings.building import WITH_ALL_RANKS
from graphprof.analysis.ranks import matching
from graphprof.analysis.ranks.gpus import JobGpu, find_gpus, find_peers, with_collectives_matched
from graphprof.analysis.ranks.stragglers import (
    add_stragglers,
    find_stragglers,
    is_well_matched,
    lateness,
    without_stragglers,
)
from graphprof.common.units import count, percent
from graphprof.results.causes import PARTS
from graphprof.results.report import Outlier, RankRow, Ranks, Straggler, TraceReport

# A difference counts when it is this much of the span, and this many times the ranks' usual spread.
MIN_DIFFERENCE = 0.05
MIN_DEVIATIONS = 5
# Ranks never join a collective at quite the same moment. Waiting for less of the span than this is not worth a word.
MIN_NOTED_WAIT = 0.02

_PART_NAMES = {"exposed_comm": "exposed collectives", "graph_hidden": "hidden graph work", "host": "host gaps"}


def summarise(traces: Sequence[TraceReport]) -> tuple[tuple[TraceReport, ...], Ranks | None]:
    """The traces, with their stragglers' findings and fixes, and the summary. There is none for a single GPU."""
    traces = with_collectives_matched([without_stragglers(trace) for trace in traces])
    gpus = find_gpus(traces)
    if len(gpus) < 2:
        return tuple(traces), None
    rows = tuple(gpu.row for gpu in gpus)
    shares = np.array([[row.shares[part] for part in PARTS] for row in rows])
    typical = int(np.abs(shares - np.median(shares, axis=0)).sum(axis=1).argmin())
    outliers, peer_rows = _outliers(rows, shares), find_peers(traces, gpus)
    stragglers = find_stragglers(gpus, peer_rows)
    add_stragglers(traces, gpus, peer_rows, stragglers)
    peers = [gpus[index] for index in peer_rows]
    world_size = max((trace.world_size for trace in traces if trace.world_size), default=None)
    missing = max((world_size or 0) - len({row.rank for row in rows} - {None}), 0) if rows[0].rank is not None else 0
    if len(peers) > 1 and not missing:
        traces = [_among_all_ranks(trace) for trace in traces]
    return tuple(traces), Ranks(
        headline=_headline(rows, _verdict(rows[typical], outliers, stragglers, peers, missing), missing),
        rows=rows,
        typical=typical,
        outliers=outliers,
        stragglers=stragglers,
        world_size=world_size,
        notes=tuple(_notes(peers, missing)),
        late_arrivals=matching.worst(each for gpu in peers for each in gpu.latest),
        collectives=matching.added(total for gpu in peers for cycle in gpu.matched for total in cycle.totals),
    )


def _among_all_ranks(trace: TraceReport) -> TraceReport:
    def trimmed(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(replace(each, advice=each.advice.removesuffix(WITH_ALL_RANKS)) for each in items)

    return replace(trace, fixes=trimmed(trace.fixes), plan=trimmed(trace.plan), findings=trimmed(trace.findings))


def _threshold(values: np.ndarray) -> np.ndarray:
    spread = np.median(np.abs(values - np.median(values, axis=0)), axis=0)
    return np.maximum(MIN_DIFFERENCE, MIN_DEVIATIONS * spread)


def _outliers(rows: Sequence[RankRow], shares: np.ndarray) -> tuple[Outlier, ...]:
    if len(rows) < 3:  # of two, neither is the usual one
        return ()
    usual = np.median(shares, axis=0)
    excess = np.where(np.abs(shares - usual) >= _threshold(shares), shares - usual, 0)
    throttled = np.array([row.throttled is True for row in rows])
    throttled &= 2 * throttled.sum() < len(rows)
    outliers = []
    for index in np.argsort(-np.abs(excess).max(axis=1), kind="stable").tolist():
        facts = ["throttled"] if throttled[index] else []
        if excess[index].any():
            part = int(excess[index].argmax() if excess[index].max() > 0 else excess[index].argmin())
            name = _PART_NAMES.get(PARTS[part], PARTS[part])
            facts.append(f"{name} {percent(shares[index, part])}, typically {percent(usual[part])}")
        if facts:
            outliers.append(Outlier(index, "; ".join(facts)))
    return tuple(outliers) if 2 * len(outliers) <= len(rows) else ()  # else nothing is usual


def _headline(rows: Sequence[RankRow], verdict: str, missing: int) -> str:
    ranks = {row.rank for row in rows}
    one_job = None not in ranks or len({row.traces for row in rows}) == 1
    text = f"{count(len(rows), 'GPU' if one_job else 'GPU timeline')}. {verdict}"
    given = len(ranks - {None})
    return f"{text} These are {given:,} of {given + missing:,} ranks." if missing else text


def _verdict(
    typical: RankRow,
    outliers: Sequence[Outlier],
    stragglers: Sequence[Straggler],
    peers: Sequence[JobGpu],
    missing: int,
) -> str:
    if stragglers:
        worst, *others = stragglers
        more = f" {count(len(others), 'other GPU is', 'other GPUs are')} late too." if others else ""
        return worst.message + more
    text = f"The typical GPU is busy {percent(typical.busy_share)} of the time"
    if typical.shares["exposed_comm"] >= MIN_DIFFERENCE:
        text += ", collectives included"
    text += f"; {count(len(outliers), 'outlier')}." if outliers else "."
    return f"{text} {_waiting(peers, missing)}" if len(peers) > 1 else text


def _waiting(peers: Sequence[JobGpu], missing: int) -> str:
    """Where there is no straggler."""
    waited = max(gpu.row.waited_share or 0 for gpu in peers)
    if waited >= MIN_NOTED_WAIT:
        worst = matching.worst(each for gpu in peers for each in gpu.latest)[0]
        return f"One waits up to {percent(waited)} of its time for another: {worst.gpu} was {lateness(worst)}."
    if is_well_matched(peers):
        return "None of these holds up the others." if missing else "None holds up the others."
    comm = sorted(gpu.row.comm_share for gpu in peers)
    spread = " to ".join(dict.fromkeys([percent(comm[0]), percent(comm[-1])]))
    return f"Collectives take {spread} of the time; in these totals no GPU stands out."


def _notes(peers: Sequence[JobGpu], missing: int) -> Iterator[str]:
    if len(peers) < 2:
        return
    if missing:
        yield f"The other {count(missing, 'rank')} may be later: waits and bandwidths are lower bounds."
    cycles = [cycle for gpu in peers for cycle in gpu.matched]
    if cycles and not is_well_matched(peers):
        matched, recorded = sum(each.matched for each in cycles), sum(each.recorded for each in cycles)
        if matched < recorded:
            yield (
                f"{matched:,} of the {recorded:,} recorded collective kernels have a match, of the same kind and "
                "ending with them, in the other traces. The rest are not judged."
            )
