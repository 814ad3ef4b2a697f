"""What keeps two runs from being compared, and what the reader of their diff should know."""

from collections.abc import Iterator, Mapping

from graphprof.analysis.base.step_kinds import MIN_STEPS
from graphprof.analysis.diff.clock import SAME_CALLS
from graphprof.analysis.diff.cycle import UNMATCHED, Pair
from graphprof.analysis.diff.estimate import Estimate
from graphprof.analysis.diff.noise import host_slowdown
from graphprof.analysis.diff.sides import Run
from graphprof.common.units import count, duration, percent, signed_percent
from graphprof.results.diff import Diff, Verdict
from graphprof.results.typical_step import TypicalStep
from graphprof.trace.model import Notice

# Steps found from repetition may be layers or whole epochs. With this many times the kernels, they are other units.
OTHER_UNIT = 1.8
MAX_UNSEEN_HOST_CHANGE = 0.5  # unchanged host-bound code read up to 28% apart with launch calls of equal length
# Nobody would call a larger change "the same", however wide the noise. Few steps widen it, so they get less room.
MAX_SAME = 0.1
MAX_SAME_OF_FEW = 0.05
ENOUGH_STEPS = 8
MOSTLY = 0.75  # a cause with this share of the change is taken to explain it
NOTABLE_HOST_CHANGE = 0.1  # in the length of a launch call; on a steady host they agree within 5%
NOTABLE_NOISE = 0.05  # less needs no explaining
NOTABLE_ODD_STEPS = 0.03  # of the step; a first step that is a little long adds less
NOTABLE_MIX_CHANGE = 1.5  # times the share of a phase; where a recording ends changes it by less

UNSTEADY_HOST = (
    "the step waits for the host, whose own speed can differ this much from one run to the next. Record both again "
    "on a quiet machine, with the same profiler options"
)
_UNTIMED = (
    "some traced steps got slower in a way that the median with no profiler does not show. Record more steps, and let "
    "the session time more of them"
)
# For each group of steps that was left out: what it is called, and what to do about it.
_ODD_STEPS = {
    "first": ("the first step", "If it is warm-up, record after more warm-up or give --steps 1:"),
    "stray": ("a few irregular steps", "Record more steps, to tell the program's own from stalls of the machine"),
    UNMATCHED: ("steps of a phase that only one run has", "Record both under the same load"),
}


def gpus_differ(before: Run, after: Run) -> bool:
    return bool(before.device.name and after.device.name) and before.device.name != after.device.name


def obstacle(runs: tuple[Run, Run], pair: Pair) -> str | None:
    """Why nothing can be said of the code, whatever the clock did."""
    name, fewest = min(zip(("before", "after"), (run.steps for run in runs), strict=True), key=lambda side: side[1])
    if not fewest:
        return (
            f"the run {name} has no steps to measure the noise by. Record at least {MIN_STEPS}, "
            "and mark them by calling step() on the session or profiler"
        )
    if fewest < MIN_STEPS:
        return f"the run {name} has {count(fewest, 'step')}, too few to measure the noise. Record at least {MIN_STEPS}"
    if gpus_differ(*runs):
        return "the two ran on different GPUs. Record both on one model"
    period = max((period for cycle in pair.cycles for _, (_, period) in cycle.cycles), default=0)
    if fewest <= period:
        return (
            f"the work repeats every {period} steps, and the run {name} has only {fewest}. "
            f"Record at least {MIN_STEPS * period}"
        )
    old, new = (phases.keys() for phases in pair.phases)
    if old.isdisjoint(new) and None not in old | new:
        return "the two runs have no phase in common. Record both under the same load"
    before, after = (cycle.step for cycle in pair.cycles)
    calls = sorted(map(_calls, (before, after)))
    if before.inferred != after.inferred and calls[1] > OTHER_UNIT * calls[0]:
        return "one run's steps are marked, and the other's were found from repetition and differ in size. Mark both"
    return None


def objection(verdict: Verdict, pair: Pair, code: Estimate, odd: Mapping[str, float]) -> str | None:
    """Why the verdict that the figures give would mislead."""
    old, new = pair.cycles
    if verdict in ("slower", "faster"):
        return UNSTEADY_HOST if code.is_traced and _only_the_host_differs(old.step, new.step) else None
    if verdict == "inconclusive":
        return None
    fewest = min(old.step.steps, new.step.steps)
    if abs(code.likely) > (MAX_SAME if fewest >= ENOUGH_STEPS else MAX_SAME_OF_FEW):
        return UNSTEADY_HOST if abs(code.likely) > code.step_noise else _wide_noise(fewest, code)
    # One stall may fall into any run, but several may be the program's.
    if abs(odd.get("stray", 0)) > MAX_SAME:
        strays = max(sum(step.count for _, step, _ in cycle.strays) for cycle in pair.including("stray"))
        return _odd_steps("stray", odd["stray"]) if strays > 1 else None
    return None


def largest_doubt(runs: tuple[Run, Run], code: Estimate, odd: Mapping[str, float]) -> str:
    """What limits the answer most, and what to record for a sharper one."""
    if code.is_range:
        return _unknown_clock(code)
    by_host = code.worst - code.high if code.is_traced and not code.clock.is_inferred else 0
    doubts = {
        _unknown_clock(code) if code.is_traced else _UNTIMED: code.worst - code.low - by_host,
        _wide_noise(min(run.steps for run in runs), code): code.step_noise,
        UNSTEADY_HOST: code.host_noise + by_host,
        **{_odd_steps(name, change): change for name, change in odd.items()},
    }
    return max(doubts, key=doubts.__getitem__)


def _wide_noise(steps: int, code: Estimate) -> str:
    if not code.is_traced:
        return (
            f"the steps that were timed with no profiler leave noise of {percent(code.step_noise)}, which could hide a "
            "real change. Record both on a rested GPU, after more warm-up"
        )
    return (
        f"with {count(steps, 'step')} that vary this much the noise is {percent(code.step_noise)}, which could hide a "
        "real change. Record more steps, after more warm-up"
    )


def _odd_steps(name: str, change: float) -> str:
    steps, remedy = _ODD_STEPS[name]
    return f"counting {steps} would move the change by {signed_percent(change)}. {remedy}"


def _unknown_clock(code: Estimate) -> str:
    remedy = (
        "A power or heat limit moves the clock faster than it is sampled, so record both on a rested GPU"
        if code.clock.source == "samples"
        else "Record both with graphprof.session(), or give their clock logs with --telemetry"
    )
    return (
        "the traces do not tell the code from the clock, and the code's part is anywhere from "
        f"{signed_percent(code.low)} to {signed_percent(code.worst)}. {remedy}"
    )


def _only_the_host_differs(old: TypicalStep, new: TypicalStep) -> bool:
    """Whether both runs make the same launches, only more slowly, which the machine alone could have brought about."""
    change, slowdown = new.length_ns - old.length_ns, host_slowdown(old, new)
    launching = sum(new.parts_ns.get(part, 0) - old.parts_ns.get(part, 0) for part in ("launch", "sync"))
    same_launches = abs(_calls(new) - _calls(old)) <= SAME_CALLS * _calls(old)
    if not (change and same_launches and launching / change >= MOSTLY):
        return False
    if abs(slowdown) >= NOTABLE_HOST_CHANGE and slowdown * change > 0:
        return True
    # A new sync is the code's doing, however unsteady the host.
    spread_out = (new.parts_ns.get("launch", 0) - old.parts_ns.get("launch", 0)) / change >= MOSTLY
    unsteady = bool(old.launch_call_spread_ns and new.launch_call_spread_ns)
    return spread_out and unsteady and abs(change) <= MAX_UNSEEN_HOST_CHANGE * min(old.length_ns, new.length_ns)


def _calls(step: TypicalStep) -> float:
    return sum(kernel.calls for kernel in step.kernels)


def warnings(diff: Diff, runs: tuple[Run, Run], pair: Pair, odd: Mapping[str, float]) -> tuple[Notice, ...]:
    sides = zip(("Before", "After"), runs, strict=True)
    of_traces = [Notice(each.code, f"{name}: {each.message}") for name, run in sides for each in run.trace.warnings]
    return (*_of_the_pair(diff, *runs), *_of_the_steps(diff, pair, odd), *of_traces)


def _of_the_pair(diff: Diff, before: Run, after: Run) -> Iterator[Notice]:
    for name, run in (("Before", before), ("After", after)):
        if run.two_runs:
            yield Notice(
                "several_runs",
                f"{name} seems to hold several runs: {run.two_runs[0]} ended before another process began "
                f"{run.two_runs[1]}. Give the traces of one run, or their folder.",
            )
    if gpus_differ(before, after):
        message = f"The GPUs differ: {before.device.name} before, {after.device.name} after. Times are as recorded."
        yield Notice("different_gpus", message)
    if diff.before.gpus != diff.after.gpus:
        message = f"The number of GPUs differs: {diff.before.gpus} before, {diff.after.gpus} after."
        yield Notice("different_gpu_counts", f"{message} A step may not do the same work in both.")
    graphed = [bool(run.device.graphs.launches) for run in (before, after)]
    if graphed[0] != graphed[1]:
        yield Notice(
            "graphs_on_one_side",
            f"Only the run {'before' if graphed[0] else 'after'} replays CUDA graphs, so the change includes what they "
            "save, which the profiler overstates. If that is not the change under test, record both alike.",
        )
    if hidden := max(run.recordings[0].parts_ns.get("graph_hidden", 0) for run in (before, after)):
        yield Notice(
            "hidden_work",
            f"Graph loops hide up to {duration(hidden)} of a step, which the step counts but the ops and kernels do "
            "not. Call graphprof.attach(graphs=True) at start-up to record every iteration.",
        )
    if before.trace.window != after.trace.window:
        windows = [run.trace.window or "the whole trace" for run in (before, after)]
        yield Notice("different_windows", f"Before covers {windows[0]}, and after covers {windows[1]}.")
    for run in (before, after):
        if run.is_old:
            yield Notice(
                "old_report",
                f"The saved report of {run.trace.path} is from an earlier release, and holds only its top kernels and "
                "no ops. Save it again for a full diff.",
            )
        elif run.lacks_kinds and not diff.causes:
            yield Notice(
                "old_report",
                f"The saved report of {run.trace.path} is from an earlier release, and holds the kernels of only one "
                "kind of step. Save it again to see what moved.",
            )


def _of_the_steps(diff: Diff, pair: Pair, odd: Mapping[str, float]) -> Iterator[Notice]:
    before, after = (cycle.step for cycle in pair.cycles)
    slowdown = host_slowdown(before, after)
    if diff.noise >= NOTABLE_NOISE and abs(slowdown) >= NOTABLE_HOST_CHANGE and slowdown * diff.step_change > 0:
        yield Notice(
            "host_speed",
            f"The host ran at another speed: a launch call took {duration(before.launch_call_ns or 0)} before "
            f"and {duration(after.launch_call_ns or 0)} after, which widens the noise to {percent(diff.noise)}. "
            "Other load, or other profiler options, can do that.",
        )
    for name, change in odd.items():
        if abs(change) > NOTABLE_ODD_STEPS:
            yield Notice(
                "uneven_steps",
                f"The figures leave out {_ODD_STEPS[name][0]}, which would move the change by "
                f"{signed_percent(change)}. `graphprof analyze --verbose` lists the steps.",
            )
    old, new = pair.phases
    for phase in (phase for phase in old if phase and phase in new):
        shares = old[phase] / old.total(), new[phase] / new.total()
        if max(shares) > NOTABLE_MIX_CHANGE * min(shares):
            yield Notice(
                "different_mixes",
                f"{percent(shares[0])} of the steps were {phase} before, and {percent(shares[1])} after. Both runs are "
                "weighed by one mix, so a change to the scheduling itself does not show.",
            )
            break
