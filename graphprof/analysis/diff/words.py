"""A diff's answer in words."""

from collections.abc import Sequence
from dataclasses import replace

from graphprof.analysis.diff.lineup import UNNAMED
from graphprof.analysis.places import briefly
from graphprof.common.units import duration, signed_percent
from graphprof.results.causes import BY_KEY
from graphprof.results.diff import Diff, TimeChange

NOTABLE_CLOCK_CHANGE = 0.01  # less is within what kernels vary by at one clock
MASKING_CLOCK_CHANGE = 0.05  # kernels follow the clock unequally, by a few percent from here on
NOTABLE_OP = 0.01  # of the step
NAMED_MOVERS = 3
MIN_MOVER_SHARE = 0.15  # of the largest change

_OVERLAPS = {
    "copy": "copies that overlap no kernel",
    "exposed_comm": "collectives that overlap no kernel",
    "compute": "kernels that overlap no other",
}


def headline(diff: Diff) -> str:
    return " ".join(filter(None, _sentences(diff)))


def cpu_headline(diff: Diff) -> str:
    noise = f"{diff.noise:.1%}"
    if diff.code_change is None:
        answer = f"Inconclusive: {diff.doubt}."
    elif diff.verdict == "same":
        answer = f"The same: {signed_percent(diff.code_change)} on the CPU, inside the noise of {noise}."
    else:
        answer = f"{diff.verdict.capitalize()} by {abs(diff.code_change):.1%} on the CPU, with noise of {noise}."
    outside = [replace(each, name=BY_KEY[each.name].label) for each in diff.causes if each.name != "cpu_op"]
    movers = _largest([*diff.ops, *outside], 1 if diff.step_change > 0 else -1)
    moved = movers if diff.verdict in ("slower", "faster") else ""
    return " ".join(filter(None, [answer, f"{_recorded(diff)}.", _kinds(diff), moved, _unprofiled(diff)]))


def _sentences(diff: Diff) -> list[str]:
    if diff.code_change is None or diff.code_change_range is None:
        return [f"Inconclusive: {diff.doubt}.", _unprofiled(diff), f"{_recorded(diff)}.", _kinds(diff)]
    is_traced, noise = diff.basis == "traced", f"{diff.noise:.1%}"
    basis = "at equal clock" if is_traced else f"with no profiler running ({_unprofiled_times(diff)})"
    figures = [f"{_recorded(diff)}{_clock(diff)}.", _unprofiled(diff) if is_traced else ""]
    if diff.verdict == "same":
        answer = f"The same: {signed_percent(diff.code_change)} {basis}, inside the noise of {noise}."
        masked = "A kernel that does a little more work under the same name and grid could hide in that."
        is_masked = abs(diff.clock_change or 0) >= MASKING_CLOCK_CHANGE
        return [answer, figures[0], masked if is_masked else "", _new_or_gone(diff), figures[1]]
    least, most = sorted(map(abs, diff.code_change_range))
    size = f"{least:.1%} to {most:.1%}" if is_traced and diff.clock_change is None else f"{abs(diff.code_change):.1%}"
    answer = f"{diff.verdict.capitalize()} by {size} {basis}, with noise of {noise}."
    return [answer, figures[0], _kinds(diff), _movers(diff), figures[1]]


def _recorded(diff: Diff) -> str:
    step = "mean step" if diff.kinds else "step"
    subject = f"{'The' if diff.basis == 'traced' else 'As traced, the'} {step}"
    subject = subject if diff.before.steps and diff.after.steps else "The whole time"
    times = f"{duration(diff.before.step_ns)} to {duration(diff.after.step_ns)}"
    return f"{subject} went from {times} ({signed_percent(diff.step_change)})"


def _unprofiled(diff: Diff) -> str:
    before, after = diff.before.unprofiled_step_ns, diff.after.unprofiled_step_ns
    if not (before and after):
        return ""
    change = signed_percent(after / before - 1)
    return f"With no profiler running, a whole step went from {duration(before)} to {duration(after)} ({change})."


def _unprofiled_times(diff: Diff) -> str:
    times = " to ".join(duration(side.unprofiled_step_ns or 0) for side in diff.sides)
    return f"the usual step {times}, the other kinds as traced" if diff.kinds else times


def _kinds(diff: Diff) -> str:
    kinds = [f"{each.name}, {duration(each.before_ns)} to {duration(each.after_ns)}" for each in diff.kinds]
    return f"By kind: {'; '.join(kinds[:NAMED_MOVERS])}." if kinds else ""


def _clock(diff: Diff) -> str:
    if diff.clock_change is None:
        return ", and the traces do not show how much of that was the clock"
    if abs(diff.clock_change) < NOTABLE_CLOCK_CHANGE:
        return ", of which the clock made under 1%" if diff.verdict != "same" else ""
    before, after = diff.before.mhz, diff.after.mhz
    basis = f"{before:,.0f} to {after:,.0f} MHz" if before and after else "by the kernels that did not change"
    if diff.clock_source == "unknown":
        basis = "a guess, with no clock record and too few unchanged kernels"
    return f", of which the clock made {signed_percent(diff.clock_change)} ({basis})"


def _new_or_gone(diff: Diff) -> str:
    """An op can come or go and leave the step as it was, by running while the GPU would have waited."""
    unnamed = sum(abs(each.after_ns - each.before_ns) for each in diff.ops if each.name in UNNAMED)  # may be its work
    for op in diff.ops:
        ns = op.before_ns + op.after_ns
        if not (op.before_ns and op.after_ns) and ns - unnamed >= NOTABLE_OP * diff.before.step_ns:
            return f"{op.name} is {'new' if op.after_ns else 'gone'}, at {duration(ns)} a step."
    return ""


def _movers(diff: Diff) -> str:
    """Busy time is named by its classes or ops, or else by its kernels, and idle time by its causes."""
    idle = [
        replace(each, name=f"idle time ({BY_KEY[each.name].label if each.name in BY_KEY else each.name})")
        for each in diff.causes
        if each.name not in (*_OVERLAPS, "graph_hidden")
    ]
    hidden = [replace(each, name="work hidden in graph loops") for each in diff.causes if each.name == "graph_hidden"]
    ops = list(diff.classes) or [
        *(each for each in diff.ops if each.name not in UNNAMED),
        *(TimeChange(briefly(each.name), each.before_ns, each.after_ns) for each in diff.kernels if each.op in UNNAMED),
    ]
    sign = 1 if diff.verdict == "slower" else -1

    def moved(change: TimeChange) -> int:
        return sign * (change.after_ns - change.before_ns)

    # Work that now runs beside other work, or no longer does, changes the step though no op's time has changed.
    busy = [each for each in diff.causes if each.name in _OVERLAPS]
    by_overlap = sum(map(moved, busy)) - sum(map(moved, diff.classes or diff.ops))
    if busy and by_overlap > 0:
        ops.append(TimeChange(_OVERLAPS[max(busy, key=moved).name], 0, sign * by_overlap))
    if any(bool(each.before_ns) != bool(each.after_ns) for each in hidden):
        ops, hidden = [], []  # work that only went out of sight, or came into it, did not move
    # The step with no profiler may have changed for a reason that the traced one does not show.
    is_shown = diff.basis == "traced" or sign * diff.step_change >= MIN_MOVER_SHARE * abs(diff.code_change or 0)
    text = _largest([*ops, *idle, *hidden], sign) if is_shown else ""
    if text and ops and diff.streams_overlap and -by_overlap >= NOTABLE_OP * diff.before.step_ns:
        times = (duration(sum(getattr(each, key) for each in busy)) for key in ("before_ns", "after_ns"))
        text += f" Kernel times add up streams that overlap: the GPU's busy time went from {' to '.join(times)}."
    return text


def _largest(changes: Sequence[TimeChange], sign: int) -> str:
    moves = sorted(((sign * (each.after_ns - each.before_ns), each.name) for each in changes), key=lambda m: -m[0])
    moves = [(ns, name) for ns, name in moves[:NAMED_MOVERS] if ns > max(MIN_MOVER_SHARE * moves[0][0], 0)]
    named = ", ".join(f"{name} {'+' if sign > 0 else '-'}{duration(ns)}" for ns, name in moves)
    return f"What moved most: {named}." if moves else ""
