"""Borrows a step from its program, and runs it under any set of remedies, each time from one state."""

import contextlib
import logging
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from graphprof.capture import cuda
from graphprof.capture.safety import uninterrupted
from graphprof.capture.tuning import checking, compiler, graph, record
from graphprof.capture.tuning.changes import CHANGES, Step
from graphprof.capture.tuning.effects import outside_calls
from graphprof.capture.tuning.feeds import CYCLE_STEPS, Feeds
from graphprof.capture.tuning.origin import line_of
from graphprof.capture.tuning.peers import Peers
from graphprof.capture.tuning.reach import package_of
from graphprof.capture.tuning.snapshot import Snapshot
from graphprof.capture.tuning.stopwatch import Stopwatch
from graphprof.capture.tuning.survey import surveyed
from graphprof.common.errors import GraphprofError
from graphprof.common.text import first_line
from graphprof.common.warn import warn
from graphprof.switches.undo_log import UndoLog

NAMES = (*CHANGES, "compile", "cuda_graph")
STUDY_STEPS = 3 * CYCLE_STEPS  # one run for the side effects, and two for the results and their noise
LISTED_NAMES = 3  # enough to find the rest by

_log = logging.getLogger("graphprof.tune")


class Outcome(NamedTuple):
    status: Literal["sound", "wrong", "failed"]
    reason: str | None = None
    output_error: float | None = None
    step_ns: int | None = None
    peak_bytes: int | None = None


@contextlib.contextmanager
def borrowed(torch: Any, step: Step, peers: Peers) -> Iterator["Workshop"]:
    """However the block ends, the program is then as it was."""
    # What the step needs of the GPU is not known yet, so this copy goes to the host.
    original, log = Snapshot(torch, package_of(step), may_use_gpu=False), UndoLog()
    original.add(step, "step")
    peers.check([*original.modules, *(each.tensor for each in original.tensors)])
    try:
        with warnings.catch_warnings(), np.errstate(invalid="ignore"):
            warnings.simplefilter("ignore")  # those of a remedy that is not kept would only mislead
            peers.forbid_collectives(log)
            yield Workshop(torch, step, peers, original, log)
    finally:
        with uninterrupted():
            errors = log.undo() + original.restore()
        if errors:
            warn(f"graphprof.tune() could not put everything back, so load a checkpoint: {first_line(errors[0])}")
        if left := original.not_restored():
            warn(f"graphprof.tune() ran the step many times, and could not put back {_listed(left)}.")


class Workshop:
    def __init__(self, torch: Any, step: Step, peers: Peers, original: Snapshot, log: UndoLog) -> None:
        self._torch, self._peers, self._undo_log, self.feeds = torch, peers, log, Feeds(torch, step, log)
        parts: list[Any] = []

        def meet(part: Any) -> None:
            peers.check([part])
            original.add(part, type(part).__name__)
            parts.append(part)

        with surveyed(torch, meet, log) as self.survey:
            self.feeds.fill(original.own_holders)
        if any(isinstance(part, torch.optim.lr_scheduler.OneCycleLR) for part in parts):
            log.wrap(torch.optim.lr_scheduler.OneCycleLR, "get_lr", _held_at_its_end)
        # Trials start here, where the optimizer has its state and the step's need of memory is known.
        self._start = Snapshot(torch, package_of(step), may_use_gpu=True)
        self._start.add(step, "step")
        for part in parts:
            self._start.add(part, type(part).__name__)
        self._start.add([tuple(feed.items) for feed in self.feeds.used], "batches")
        log.defer(lambda: delattr(self, "_start"))  # which frees its memory for the restoring of the original
        self.compiler = compiler.Compiler(torch, self.survey, log)
        self._stopwatch = Stopwatch(torch, self.survey.device, in_lockstep=peers.are_together)
        self.outside_the_graph: tuple[str, ...] = ()

    def study(self) -> str | None:
        """Learn what the step computes and what else it does. Returns why no trial could be checked, if so."""
        torch, start = self._torch, self._start
        counts = [each.get("step") for optimizer in graph.capturable(self.survey) for each in optimizer.state.values()]
        self.side_effects = [f"draws from the iterator in {feed.feed_name}" for feed in self.feeds.used]
        self.outside_calls: list[str] = []
        with self.applied(()) as step:
            for _ in range(CYCLE_STEPS):
                with outside_calls() as calls:
                    step()
                self.outside_calls = self.outside_calls or calls
                if not self.side_effects and (changed := start.changed_on_host(filter(torch.is_tensor, counts))):
                    self.side_effects.append(f"changes {_listed(changed)}")
            self._is_random = start.has_drawn()
            buffers, states = set(map(id, start.buffers())), set(map(id, start.optimizer_tensors()))
            self._weights, self._others = {}, {}
            for number, each in enumerate(start.tensors):
                if each.tensor.is_leaf and each.tensor.requires_grad:
                    self._weights[str(number)] = each.tensor
                # A batch norm's kernel writes its buffers unseen.
                elif id(each.tensor) in buffers or (each.was_written() and id(each.tensor) not in states):
                    self._others[f"{each.name} (tensor {number})"] = each.tensor
        rounding = {name: torch.finfo(each.dtype).eps for name, each in self._weights.items()}
        before = record.samples(torch, self._weights | self._others)
        self._reference = checking.Reference(before, rounding, self._run(()), self._run(()))
        return next(filter(None, self._peers.gather(self._reference.why_unusable())), None)

    def why_not(self, name: str) -> str | None:
        """A clause that says why this remedy cannot be put on this step."""
        if name == "compile":
            return compiler.why_not(self.survey)
        if name != "cuda_graph":
            return CHANGES[name].why_not(self._torch, self.survey)
        if self.survey.device != "cuda":
            return "the step does not run on a GPU"
        if self._peers.are_together:
            return "a capture that failed on one rank would hang the others"
        devices = {each.device for each in (*self.survey.weights, *self._weights.values())}
        devices |= {each.tensor.device for each in self._start.tensors if each.tensor.is_cuda}
        is_single = devices <= {self._torch.device("cuda", self._torch.cuda.current_device())}
        return None if is_single else "a graph holds the work of only the current GPU"

    def attempt(self, names: Collection[str]) -> Outcome:
        """Check, and then time. All ranks get the same outcome."""
        checked = self._agreed(lambda: self._check(names))
        if checked.status != "sound":
            return checked
        return self._agreed(lambda: self._time(names))._replace(output_error=checked.output_error)

    def time(self, names: Collection[str]) -> Outcome:
        """An error of the untouched step is the program's, and is raised."""
        return self._agreed(lambda: self._time(names), tolerant=bool(names))

    def _agreed(self, work: Callable[[], Outcome], *, tolerant: bool = True) -> Outcome:
        try:
            outcome = work()
        except graph.Unsound as error:
            outcome = Outcome("wrong", str(error))
        except (Exception, SystemExit) as error:  # a program may exit when it sees a NaN
            if not tolerant:
                raise
            _log.debug("A trial failed", exc_info=True)
            outcome = Outcome("failed", _reason(error))
        outcomes = [Outcome(*each) for each in self._peers.gather(outcome)]
        return max(outcomes, key=lambda each: (each.status != "sound", each.step_ns or 0, each.output_error or 0))

    def _check(self, names: Collection[str]) -> Outcome:
        if "cuda_graph" in names:
            self._check_replayable()
        error, fault = self._reference.judge(self._run(names), checking.tolerance(names, self.survey.has_half))
        return Outcome("wrong" if fault else "sound", fault, error if np.isfinite(error) else None)

    def _check_replayable(self) -> None:
        # A scheduler leaves this key, and may be stepped outside the step, where no trial would see it.
        groups = [group for each in self.survey.optimizers for group in each.param_groups if "initial_lr" in group]
        if not all(getattr(group["lr"], "is_cuda", False) for group in groups):
            raise graph.Unsound("a replay would freeze the learning rate, which a scheduler sets")
        if effects := self.side_effects + self.outside_calls:
            raise graph.Unsound(f"a replay runs no Python, and the step {effects[0]}")

    def _run(self, names: Collection[str]) -> checking.Run:
        moments = []
        with self.applied(names, observed=True) as step:
            for number in range(CYCLE_STEPS):
                returned = step()
                if number in (0, CYCLE_STEPS - 1):
                    cuda.synchronize()
                    moments.append(record.moment(self._torch, returned, self._weights, self._others))
                del returned  # or the next step would need room for two results
        return checking.Run(*moments)

    def _time(self, names: Collection[str]) -> Outcome:
        gpu = self._torch.cuda if self.survey.device == "cuda" else None
        # A replay allocates nothing, so a graph's peak is that of its capture. Compiling has a peak of its own.
        with self.applied(names, when_warm=gpu.reset_peak_memory_stats if gpu else lambda: None) as step:
            step_ns = self._stopwatch.step_ns(step)
            return Outcome("sound", None, None, step_ns, gpu and gpu.max_memory_allocated() - self._start.gpu_bytes)

    @contextlib.contextmanager
    def applied(
        self, names: Collection[str], *, observed: bool = False, when_warm: Callable[[], None] | None = None
    ) -> Iterator[Step]:
        """The step with these remedies on. With `when_warm`, it first runs once, and then that is called."""
        torch, survey, log, step = self._torch, self.survey, UndoLog(), self.feeds.step
        self._undo_log.defer(log.undo)  # Ctrl-C can strike between this block's end and its clean-up
        self.feeds.rewind()
        try:
            for name, change in CHANGES.items():
                if name in names:
                    step = change.apply(torch, survey, log, step)
            is_calmed = observed and self._is_random
            if "compile" in names:
                self.compiler.apply(names, log, eager_random=is_calmed)
            if is_calmed:
                record.without_dropout(torch, survey, log)
            if observed:
                step = record.observed(torch, survey, log, step)
            if when_warm:
                step()
                when_warm()
            if "cuda_graph" in names:
                step = captured = graph.Graph(torch, survey, log, step)
                self.outside_the_graph = tuple(captured.outside)
                self._start.restore_values()
            yield step
        except (torch.cuda.OutOfMemoryError, MemoryError) as error:
            traceback.clear_frames(error.__traceback__)  # they hold the memory that restoring needs
            raise
        finally:
            with uninterrupted():
                errors = log.undo() + self._start.restore()
        if errors:
            raise GraphprofError(f"the state could not be put back: {first_line(errors[0])}") from errors[0]


def _held_at_its_end(get_lr: Callable[[Any], Any], scheduler: Any) -> Any:
    """OneCycleLR raises past its last step, and a timing may run more steps than it has left."""
    scheduler.last_epoch = min(scheduler.last_epoch, scheduler.total_steps - 1)
    return get_lr(scheduler)


def _listed(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:LISTED_NAMES]) + " and more" * (len(distinct) > LISTED_NAMES)


def _reason(error: BaseException) -> str:
    if isinstance(error, GraphprofError):
        return str(error)
    line = line_of(reversed(list(traceback.walk_tb(error.__traceback__))))
    if "called a synchronizing CUDA operation" in str(error):
        return f"the host waits for the GPU{line}, which no graph can hold"
    return f"{type(error).__name__}{line}: {first_line(error)}"
