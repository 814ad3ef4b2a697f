"""Lines two steps' kernels up by op, so that one which an autotuner swapped is one change and not two."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from graphprof.analysis.busy.classes import class_of_name
from graphprof.results.busy import IN_REPLAY, KERNEL_CLASSES
from graphprof.results.diff import KernelChange, TimeChange
from graphprof.results.origins import NO_OP
from graphprof.results.typical_step import OTHER_KERNELS, StepKernel

_Row = TypeVar("_Row", TimeChange, KernelChange)
UNNAMED = (NO_OP, IN_REPLAY, "")  # the last where kernels are lined up by name alone
# Of the lighter side's kernel time. Where this much may only have lost or gained its op, ops' changes would mislead.
MAX_UNSURE_SHARE = 0.05


@dataclass
class _Sum:
    ns: float = 0
    calls: float = 0
    launches: set[int] = field(default_factory=set)


_ByOp = dict[str, dict[str, _Sum]]  # op -> kernel name -> its sum


class Lineup(NamedTuple):
    kernels: tuple[KernelChange, ...]
    ops: tuple[TimeChange, ...] = ()
    classes: tuple[TimeChange, ...] = ()  # in place of the ops


def line_up(kernels: Sequence[Sequence[StepKernel]], times: Sequence[Sequence[float]]) -> Lineup:
    """Both arguments have an entry for each side. `times` has each kernel's time at equal clock."""
    found = _lined_up(kernels, times)
    if _unsure_ns(found) <= MAX_UNSURE_SHARE * min(map(sum, times)):
        return found
    rows = _lined_up([[replace(each, op="") for each in side] for side in kernels], times).kernels
    return Lineup(rows, classes=_by_class(kernels, times))


def _unsure_ns(found: Lineup) -> int:
    """The time that ops lost while kernels with no op gained it, or the reverse. It may be the same ops' work."""
    ops = [each.after_ns - each.before_ns for each in found.ops if each.name not in UNNAMED]
    unnamed = [each.after_ns - each.before_ns for each in found.kernels if each.op in UNNAMED]
    return max(min(sum(max(-sign * ns, 0) for ns in ops), sum(max(sign * ns, 0) for ns in unnamed)) for sign in (1, -1))


def _by_class(kernels: Sequence[Sequence[StepKernel]], times: Sequence[Sequence[float]]) -> tuple[TimeChange, ...]:
    """A class comes from the kernel's name alone, which both sides have."""
    titles = [f"{title} kernels" for title in (KERNEL_CLASSES | {"transpose": "transposing"}).values()]
    known = {each.name: "copies and collectives" for side in kernels for each in side if not each.computes}
    known[OTHER_KERNELS] = "small kernels"
    sums: list[dict[str, float]] = [defaultdict(float), defaultdict(float)]
    for side in (0, 1):
        for kernel, ns in zip(kernels[side], times[side], strict=True):
            sums[side][known.get(kernel.name) or titles[class_of_name(kernel.name)]] += ns
    return changes(*sums)


def _lined_up(kernels: Sequence[Sequence[StepKernel]], times: Sequence[Sequence[float]]) -> Lineup:
    old, new = _by_op(kernels[0], times[0], kernels[1]), _by_op(kernels[1], times[1], kernels[0])
    ops = changes(*({op: sum(each.ns for each in sums.values()) for op, sums in side.items()} for side in (old, new)))
    rows = [row for op in {**old, **new} for row in _of_op(op, old.get(op, {}), new.get(op, {}))]
    return Lineup(_largest_first(rows), ops)


def changes(before: Mapping[str, float], after: Mapping[str, float]) -> tuple[TimeChange, ...]:
    rows = [TimeChange(name, round(before.get(name, 0)), round(after.get(name, 0))) for name in {**before, **after}]
    return _largest_first([row for row in rows if row.before_ns or row.after_ns])


def _largest_first(rows: list[_Row]) -> tuple[_Row, ...]:
    return tuple(sorted(rows, key=lambda row: (-abs(row.after_ns - row.before_ns), -row.after_ns, row.name)))


def _by_op(kernels: Sequence[StepKernel], times: Sequence[float], others: Sequence[StepKernel]) -> _ByOp:
    """A kernel with no op, as inside a graph, takes the ops that it has on the other side, in their proportions.

    One kernel serves many ops, so its grid must be the same too, where both sides give one.
    """
    known: dict[str, list[StepKernel]] = defaultdict(list)
    for other in others:
        if other.gpu_ns > 0 and other.name != OTHER_KERNELS:
            known[other.name].append(other)
    sums: _ByOp = defaultdict(lambda: defaultdict(_Sum))
    for kernel, ns in zip(kernels, times, strict=True):
        ops: Counter[str] = Counter()
        for twin in known[kernel.name] if kernel.op in UNNAMED else ():
            if twin.launch == kernel.launch or not (twin.launch and kernel.launch):
                ops[twin.op] += twin.gpu_ns
        borrows = ops and not ops.keys() & {kernel.op, IN_REPLAY}
        shares = {op: time / ops.total() for op, time in ops.items()} if borrows else {kernel.op: 1}
        for op, share in shares.items():
            total = sums[op][kernel.name]
            total.ns += share * ns
            total.calls += share * kernel.calls
            total.launches |= {kernel.launch} - {0}
    return sums


def _of_op(op: str, old: dict[str, _Sum], new: dict[str, _Sum]) -> list[KernelChange]:
    def row(name: str, before: _Sum, after: _Sum) -> tuple[str, str, int, int, float, float]:
        return name, op, round(before.ns), round(after.ns), round(before.calls, 2), round(after.calls, 2)

    # A kernel that only one side lists may be among the other's small ones.
    if OTHER_KERNELS in old or OTHER_KERNELS in new:
        old, new = _without_unsure(old, new), _without_unsure(new, old)
    rows = []
    for name in (name for name in old if name in new):
        resized = old[name].launches and new[name].launches and old[name].launches != new[name].launches
        rows.append(KernelChange(*row(name, old[name], new[name]), "resized" if resized else "kept"))
    removed, added = (
        sorted(mine.keys() - theirs.keys(), key=lambda name: (-mine[name].ns, name))
        for mine, theirs in ((old, new), (new, old))
    )
    while op not in UNNAMED and removed and added:
        was, name = removed.pop(0), added.pop(0)
        rows.append(KernelChange(*row(name, old[was], new[name]), "renamed", was))
    rows += [KernelChange(*row(name, old[name], _Sum()), "removed") for name in removed]
    return rows + [KernelChange(*row(name, _Sum(), new[name]), "added") for name in added]


def _without_unsure(mine: dict[str, _Sum], theirs: dict[str, _Sum]) -> dict[str, _Sum]:
    """Moves the kernels that would fit into the other side's remainder into this side's."""
    room = theirs[OTHER_KERNELS].ns if OTHER_KERNELS in theirs else -1
    rest = [name for name, each in mine.items() if name == OTHER_KERNELS or (name not in theirs and each.ns <= room)]
    pooled = _Sum(sum(mine[name].ns for name in rest), sum(mine[name].calls for name in rest))
    return {name: each for name, each in mine.items() if name not in rest} | {OTHER_KERNELS: pooled}
