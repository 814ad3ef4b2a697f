"""What a change would save: against the trace, or against the program with no profiler where a session timed that."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphprof.analysis.idle.what_if import Change
from graphprof.analysis.totals import Totals
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Floats, HostKind

# Steps differ by about this much from run to run. A traced step within it of the unprofiled one needs no correction.
STEP_NOISE = 0.03
NEAR_FLOOR = 1.005  # a step only approaches the time that it would take with no host at all
SAME_STEP = 0.01  # what the search below can miss by
HALVINGS = 7  # find the profiler's share of the host's time to within 1%


class Saving(NamedTuple):
    saving_ns: int
    step_ns: int | None


class Baseline:
    def __init__(self, totals: Totals) -> None:
        self._totals, self._host = totals, totals.diagnosis.host
        record, traced = totals.diagnosis.device.trace.record, totals.report.step_ns
        self._unprofiled_ns = record.unprofiled_step_ns if record and traced else None
        self.has_timed_step = self._unprofiled_ns is not None

    @property
    def step_ns(self) -> int | None:
        return self._step(self._gains) if self._overhead else self._totals.report.step_ns

    @property
    def stated_step_ns(self) -> int | None:
        """The search only comes close to the measured step, and a report should give one figure for it."""
        return self._unprofiled_ns if self._is_measured_step else self.step_ns

    @property
    def is_without_profiler(self) -> bool:
        """False also where a session timed the step, but the host does not explain why the traced one is longer."""
        return self._is_measured_step or (self.is_host_corrected and self._is_near_measured(STEP_NOISE))

    @property
    def is_host_corrected(self) -> bool:
        return bool(self._overhead)

    @property
    def _is_measured_step(self) -> bool:
        return self._is_near_measured(SAME_STEP)

    def _is_near_measured(self, share: float) -> bool:
        measured = self._unprofiled_ns
        return measured is not None and abs((self.step_ns or 0) - measured) <= share * measured

    @property
    def span_ns(self) -> int:
        return max(self._totals.report.span_ns - self._total(self._gains), 1)

    def after(self, change: Change) -> Saving:
        gains = self._host.what_if.gains(change, self._slowed, self._overhead)
        step, before = self._step(gains), self.step_ns
        return Saving(
            self._total(gains - self._gains if self._overhead else gains),
            None if step is None or before is None else min(step, before),
        )

    @cached_property
    def _gains(self) -> Floats:
        """From taking the profiler away."""
        return self._without(self._overhead) if self._overhead else np.broadcast_to(0.0, len(self._host.what_if.rows))

    @cached_property
    def _slowed(self) -> Intervals | None:
        """The host time that holds the profiler's cost: it times every op, and with stacks every Python call."""
        if not self.has_timed_step:
            return None
        doing, host = self._host.time.doing, self._totals.diagnosis.device.trace.host
        return doing["launch"] | doing["python"] if (host.kind == HostKind.PYTHON).any() else doing["launch"]

    @cached_property
    def _overhead(self) -> float:
        """The share of that time which must go for the step to take as long as it did with no profiler."""
        traced = self._totals.report.step_ns
        if not self._unprofiled_ns or not traced:
            return 0.0
        # Kernels are a little slower under the profiler too, so the host alone may not get the step all the way there.
        target = max(self._unprofiled_ns, NEAR_FLOOR * (self._step(self._without(1)) or 0))
        if traced <= (1 + STEP_NOISE) * target:
            return 0.0
        low, high = 0.0, 1.0
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if (self._step(self._without(middle)) or 0) > target else (low, middle)
        return high

    def _without(self, share: float) -> Floats:
        return self._host.what_if.gains(Change(), self._slowed, share)

    def _total(self, gains: Floats) -> int:
        window, done = self._totals.window, self._host.what_if.done
        if window.is_whole:
            return round(gains[-1])
        # A row gains in the time since the row before it was done, of which only a part may lie in the window.
        since = np.r_[self._totals.diagnosis.device.start, done[:-1]]
        inside = window.time.within(since, done) / np.maximum(done - since, 1)
        return round((np.diff(gains, prepend=0) * inside).sum())

    def _step(self, gains: Floats) -> int | None:
        """Steps are measured from the end of one's work to the end of the next one's, which no fix leaves in doubt."""
        traced, steps, done = self._totals.report.step_ns, self._totals.diagnosis.steps, self._host.what_if.done
        if traced is None:
            return None
        rows = self._totals.main_steps
        rows = rows[rows > 0] if rows.any() else rows  # the first step has no earlier one to be measured from
        before, last = (np.searchsorted(done, edge[rows], "right") for edge in (steps.start, steps.end))
        lengths = np.diff([np.where(edge > 0, done[edge - 1], steps.start[0]) for edge in (before, last)], axis=0)
        saved = np.diff([np.where(edge > 0, gains[edge - 1], 0) for edge in (before, last)], axis=0)
        if np.median(saved) <= 0:
            return traced
        return min(round(np.median(lengths - saved)), traced)
