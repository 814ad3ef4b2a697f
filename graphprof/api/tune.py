"""graphprof.tune(): try the remedies on the real step, and hand back the code."""

import contextlib
import functools
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from graphprof.analysis.remedies import registry
from graphprof.analysis.tuning.code import Particulars, code
from graphprof.analysis.tuning.edits import edits_left
from graphprof.analysis.tuning.search import CHANGES_RESULTS, Names, Search
from graphprof.api.analyze import analyze
from graphprof.api.bench_options import check_function, number
from graphprof.api.session import UNPROFILED_STEPS, WARM_UP_STEPS, session
from graphprof.capture import cuda
from graphprof.capture.profiler import presence
from graphprof.capture.safety import tolerated
from graphprof.capture.session.cycle import check_flag
from graphprof.capture.tuning import changes, compiler, graph, workshop
from graphprof.capture.tuning.feeds import CYCLE_STEPS
from graphprof.capture.tuning.peers import Peers
from graphprof.capture.tuning.workshop import Outcome, Workshop
from graphprof.capture.watch import pause
from graphprof.common.errors import GraphprofError
from graphprof.common.signals import signals_held
from graphprof.common.units import SECOND, count, duration
from graphprof.results.report import TraceReport
from graphprof.results.tuning import Edit, Trial, Tuning
from graphprof.switches import live
from graphprof.views.text import printable

# A compile cannot be cut short, so the first begins only with this much of the budget left. Small models take 10 to
# 40 s with a cold cache. Later ones are expected to take as long as the longest so far.
FIRST_COMPILE_S = 20.0
PROFILED_STEPS = 3


def tune(
    step: Callable[[], object],
    *,
    remedies: str | Iterable[str] | None = None,
    exact: bool = False,
    budget_s: float = 300,
) -> Tuning:
    """Find the fastest set of remedies under which `step()` computes what it does now, and return the code for it.

    The step runs some hundreds of times. Afterwards its weights, optimizers, random generators and torch's settings
    are as they were, and no remedy is on. What it prints, saves or sends cannot be taken back.

    Args:
        step: Runs one whole step, of training or inference, on a CUDA GPU or the CPU.
        remedies: Try only these. By default, a profile of the step chooses.
        exact: Try only remedies that leave the numbers as they are, but for the rounding of the last digit.
        budget_s: No trial begins that would be expected to end later than this.
    """
    check_function("step", step)
    check_flag("exact", exact)
    deadline = time.monotonic() + number("budget_s", budget_s)
    named = None if remedies is None else {name for names in registry.parse_sets(remedies) for name in names}
    torch = cuda.import_torch("graphprof.tune()")
    with pause.paused():
        if live.is_held() or presence.running() or cuda.capturing():
            raise GraphprofError("tune() times the step as it is: call it outside any session, profile or capture.")
        peers = Peers(torch)
        # A handler of SIGTERM often saves a checkpoint, which must not hold a trial's weights.
        with signals_held() as signals, tempfile.TemporaryDirectory() as folder:
            _show("saving the state, and running the step as it is")
            with workshop.borrowed(torch, step, peers) as shop:
                tuner = _Tuner(torch, shop, peers, lambda: 0 if signals else deadline - time.monotonic())
                return tuner.run(named, exact, folder)


class _Tuner:
    def __init__(self, torch: Any, shop: Workshop, peers: Peers, seconds_left: Callable[[], float]) -> None:
        self._torch, self._shop, self._peers, self._seconds_left = torch, shop, peers, seconds_left
        self._outcomes: dict[Names, Outcome] = {}
        self._skipped: list[Names] = []
        self._notes = _notes_on(shop)
        began = time.monotonic()
        self._before = shop.time(())  # before any profile, which can slow launches for good
        self._timing_s = time.monotonic() - began
        self._longest_s: dict[bool, float] = {}  # of a trial, by whether it had to compile
        _show(f"{duration(self._before.step_ns or 0)} as it is")

    def run(self, named: set[str] | None, exact: bool, folder: str) -> Tuning:
        has_time = self._has_time(workshop.STUDY_STEPS * (self._before.step_ns or 0) / SECOND + self._timing_s)
        why_none = self._shop.study() if has_time else "the budget is too short for this step"
        self._notes += [f"No remedy was tried: {why_none}."] * bool(why_none)
        trace = self._profile(folder)
        candidates, planned = ([], []) if why_none else self._peers.gather(self._choose(named, exact, trace))[0]
        needs = {"cuda_graph": "no_sync"} if "no_sync" in candidates else {}
        search = Search(self._before.step_ns or 0, self._measure, needs)
        if best := search.run(candidates, planned):
            self._before = min(self._before, self._shop.time(()), key=lambda outcome: outcome.step_ns or 0)
            best = search.confirmed(self._before.step_ns or 0, functools.partial(self._time_again, best))
        after = self._outcomes.get(best, self._before)
        if self._skipped:
            sets = count(len(self._skipped), "set")
            self._notes.append(f"The budget left no time for {sets}, first {', '.join(_ordered(self._skipped[0]))}.")
        plan: tuple[Edit, ...] = ()
        with tolerated("predict what is left to gain", self._notes.append):
            plan = self._plan(trace, folder, best, exact, after.step_ns or 0) if trace else ()
        return Tuning(
            step_before_ns=self._before.step_ns or 0,
            step_after_ns=after.step_ns or 0,
            remedies=_ordered(best),
            output_error=after.output_error,
            peak_before_bytes=self._before.peak_bytes,
            peak_after_bytes=after.peak_bytes,
            code=code(best, self._particulars()),
            plan=plan,
            trials=tuple(_trial(names, outcome, names == best) for names, outcome in self._outcomes.items()),
            notes=tuple(self._notes),
        )

    def _profile(self, folder: str) -> TraceReport | None:
        """The report of a profile of the step. None on a CPU, for which there is no plan."""
        if self._shop.survey.device != "cuda" or not self._has_time(2 * self._timing_s):
            return None
        _show("profiling")
        with self._shop.applied(()) as step:
            _record(step, folder)
        with tolerated("make a plan, so every remedy was tried", self._notes.append):
            trace = analyze(folder, what_if=",".join(workshop.NAMES)).traces[0]
            return trace if trace.models else None
        return None

    def _choose(self, named: set[str] | None, exact: bool, trace: TraceReport | None) -> tuple[list[str], list[str]]:
        """The remedies to try, and those of the plan."""
        candidates = []
        for name in _ordered(workshop.NAMES if named is None else named):
            why = self._shop.why_not(name) if name in workshop.NAMES else "it needs an edit"
            if exact and name in CHANGES_RESULTS:
                why = "it changes results, and exact=True"
            if why is None and named is None and trace:
                why = trace.what_if[0].not_applied.get(name)
            if why is None:
                candidates.append(name)
            elif named is not None:
                self._notes.append(f"{name} was not tried: {why}.")
        return candidates, [step.remedy for step in trace.plan] if trace else []

    def _has_time(self, seconds: float) -> bool:
        return all(self._peers.gather(seconds < self._seconds_left()))

    def _measure(self, names: Names) -> int | None:
        compiles = "compile" in names and not self._shop.compiler.has_compiled(names)
        expected_s = self._longest_s.get(compiles, FIRST_COMPILE_S * compiles + 2 * self._timing_s)
        if not self._has_time(expected_s + 2 * self._timing_s):  # the best is timed again at the end
            self._skipped.append(names)
            return None
        title, began = ", ".join(_ordered(names)), time.monotonic()
        if compiles:
            _show(f"{title}: compiling")
        outcome = self._outcomes[names] = self._shop.attempt(names)
        self._longest_s[compiles] = max(self._longest_s.get(compiles, 0), time.monotonic() - began)
        _show(f"{title}: {duration(outcome.step_ns) if outcome.step_ns else f'{outcome.status}: {outcome.reason}'}")
        return outcome.step_ns

    def _time_again(self, winner: Names, names: Names) -> int | None:
        """Time was kept for the winner, but not for a runner-up."""
        if names != winner and not self._has_time(2 * self._timing_s):
            return None
        self._outcomes[names] = self._shop.time(names)._replace(output_error=self._outcomes[names].output_error)
        return self._outcomes[names].step_ns

    def _plan(self, trace: TraceReport, folder: str, best: Names, exact: bool, after_ns: int) -> tuple[Edit, ...]:
        def predict(sets: Sequence[str]) -> list[int | None]:
            return [each.step_ns for each in analyze(folder, what_if=sets).traces[0].what_if]

        # An edit can make a step fit for a graph, and remove more waits than a patch can.
        tried = {name for names in self._outcomes for name in names} - {"cuda_graph"}
        settled = (tried | best) - {"no_sync"} | (CHANGES_RESULTS if exact else set())
        if any("cuda_graph" in names and outcome.status == "sound" for names, outcome in self._outcomes.items()):
            settled.add("cuda_graph")
        return edits_left(trace, predict, _ordered(best), settled, after_ns)

    def _particulars(self) -> Particulars:
        torch, survey = self._torch, self._shop.survey
        return Particulars(
            device=survey.device,
            layout=changes.image_layout(survey),
            optimizers=tuple(type(each).__name__ for each in changes.unfused(torch, survey)),
            forbids_tf32_convolutions=changes.forbids_tf32_convolutions(torch),
            models=tuple(type(each).__name__ for each in compiler.models(survey)),
            outside_the_graph=self._shop.outside_the_graph,
            has_capturable_optimizer=bool(graph.capturable(survey)),
        )


def _record(step: Callable[[], object], folder: str) -> None:
    with session(folder, steps=PROFILED_STEPS, graphs=True, record_shapes=True, with_stack=True) as recording:
        for _ in range(UNPROFILED_STEPS + WARM_UP_STEPS + PROFILED_STEPS):
            step()
            recording.step()


def _notes_on(shop: Workshop) -> list[str]:
    return [
        f"The iterator in {feed.feed_name} gave {count(len(feed.items), 'item')}, which cannot be put back. They were "
        f"used over and over, so the times leave out the wait for them, {duration(feed.waited_ns / CYCLE_STEPS)} "
        "a step."
        for feed in shop.feeds.used
    ]


def _trial(names: Names, outcome: Outcome, is_best: bool) -> Trial:
    status: Any = outcome.status if outcome.status != "sound" else "kept" if is_best else "no_gain"
    return Trial(_ordered(names), status, outcome.step_ns, outcome.peak_bytes, outcome.output_error, outcome.reason)


def _ordered(names: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in registry.NAMES if name in names)


def _show(progress: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # stderr may be closed
        print(f"graphprof.tune: {printable(progress)}", file=sys.stderr, flush=True)
