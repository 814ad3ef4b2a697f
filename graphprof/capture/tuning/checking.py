"""Whether a trial computed what the untouched step does from the same state. Errors are relative L2 norms."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from graphprof.capture.tuning.record import Moment, Samples


class Tolerance(NamedTuple):
    outputs: float  # of the first step
    update: float  # what the first step does to the weights, their gradients and other state
    later: float  # the outputs and weights some steps on, when training has magnified every difference


# The same kernels give the same outputs. A fused or capturable optimizer rounds its update differently.
EXACT = Tolerance(1e-5, 0.01, 0.1)
# Each is about twice or more what harmless runs showed: outputs moved up to 8e-4 with TF32, 2.5e-2 with bfloat16, and
# 2e-2 with a compiled model in 16 bits. ResNet's gradients moved 7% with channels_last and 40% with bfloat16. An
# update that is missing or doubled is off by 1, so no tolerance reaches that.
REORDERED, REORDERED_IN_HALF = Tolerance(5e-3, 0.3, 0.9), Tolerance(4e-2, 0.7, 0.9)
TOLERANCES = {"tf32": REORDERED, "channels_last": REORDERED, "compile": REORDERED, "bf16": Tolerance(5e-2, 0.7, 0.9)}
# Atomic additions make two untouched runs differ. A trial may differ this many times as much, on top of its tolerance.
NOISE_MARGIN = 3
# If two untouched runs differ by more, the step has an input that was not put back, and a fault would pass for noise.
MOST_NOISE = Tolerance(0.01, 0.1, 0.3)
# Added to the relative change of a buffer, since a running mean that has settled changes by less than its rounding.
LEAST_CHANGE = 0.1


class Run(NamedTuple):
    first: Moment
    last: Moment


class Error(NamedTuple):
    size: float
    where: str


def tolerance(names: Collection[str], has_half: bool) -> Tolerance:
    chosen = [TOLERANCES[name] for name in names if name in TOLERANCES]
    if chosen and has_half:
        chosen.append(REORDERED_IN_HALF)
    return Tolerance(*map(max, zip(EXACT, *chosen, strict=True)))


class Reference:
    def __init__(self, start: Samples, rounding: Mapping[str, float], run: Run, again: Run) -> None:
        """`start` has the tensors before the runs, and `rounding` the relative size of each one's last digit."""
        self._start, self._rounding, self._run = start, rounding, run
        self._trains = bool(run.first.gradients) or any(
            not np.array_equal(each, start[name]) for name, each in run.first.weights.items()
        )
        self._noise = self._errors(again)

    def why_unusable(self) -> str | None:
        first = self._run.first
        if not (first.outputs or first.others or self._trains):
            return "the step calls no module, returns no number and writes no tensor that is seen. Return its result"
        if bad := next((name for name, each in first.outputs.items() if np.isnan(each).any()), None):
            return f"{bad} is NaN with no remedy on"
        for noise, most in zip(self._noise, MOST_NOISE, strict=True):
            if noise.size > most:
                return f"two untouched runs from one state differ in {noise.where}, so an input was not put back"
        return None

    def judge(self, run: Run, allowed: Tolerance) -> tuple[float, str | None]:
        """The error of the first step's outputs, and what is wrong with the run, if anything."""
        errors = self._errors(run)
        if not self._trains:  # then what it writes is output
            allowed = allowed._replace(update=allowed.outputs)
            errors = max(errors[:2]), *errors[1:]
        for error, most, noise in zip(errors, allowed, self._noise, strict=True):
            if error.size > most + NOISE_MARGIN * noise.size:
                by = f"by {error.size:.2g}, and {most:g} is allowed" if error.size < math.inf else "in shape or in NaNs"
                return errors[0].size, f"{error.where} differs {by}"
        return errors[0].size, None

    def _errors(self, run: Run) -> tuple[Error, ...]:
        (first, last), (true_first, true_last) = run, self._run
        update = (
            Error(self._update_error(first.weights, true_first.weights), "the update of the weights"),
            Error(_joint_error(first.gradients, true_first.gradients), "the gradient"),
            _worst(first.others, true_first.others, self._start if self._trains else None),
        )
        later = (
            Error(_joint_error(last.outputs, true_last.outputs), "a later step's output"),
            Error(self._update_error(last.weights, true_last.weights), "the update of the weights over several steps"),
        )
        return _worst(first.outputs, true_first.outputs), max(update), max(later)

    def _update_error(self, got: Samples, true: Samples) -> float:
        """Against the update and not the weights, which one step hardly moves. A last digit's difference is free."""
        moved = {name: each.astype(np.float64) - self._start[name] for name, each in true.items()}
        beyond = {}
        for name, each in got.items():
            off = np.abs(each.astype(np.float64) - true[name])
            beyond[name] = moved[name] + np.maximum(off - self._rounding[name] * np.abs(true[name]), 0)
        return _joint_error(beyond, moved)


def _worst(got: Samples, true: Samples, start: Samples | None = None) -> Error:
    """With `start`, each error is against the tensor's change since then."""
    if odd := sorted(got.keys() ^ true.keys()):
        return Error(math.inf, odd[0])
    errors = [Error(0.0, "")]
    for name, each in true.items():
        change = min(_error(start[name], each) + LEAST_CHANGE, 1) if start else 1
        errors.append(Error(_error(got[name], each) / change, name))
    return max(errors)


def _joint_error(got: Samples, true: Samples) -> float:
    """Over all together, since one that is nearly zero can be far off and harmless."""
    if got.keys() != true.keys() or any(got[name].shape != each.shape for name, each in true.items()):
        return math.inf
    return _error(*(np.concatenate([np.zeros(0), *(side[name] for name in true)]) for side in (got, true)))


def _error(got: np.ndarray, true: np.ndarray) -> float:
    """For whole numbers, such as predicted classes, it is the share that differ."""
    if got.shape != true.shape:
        return math.inf
    if true.dtype.kind != "f":
        return float(np.mean(got != true)) if true.size else 0.0
    got, true, finite = got.astype(np.float64), true.astype(np.float64), np.isfinite(true)
    if not np.array_equal(got[~finite], true[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return math.inf
    # Not np.linalg.norm, whose threads would go on spinning while the step is timed.
    off, size = (math.sqrt(np.square(each).sum()) for each in (got[finite] - true[finite], true[finite]))
    return off / size if size else math.inf if off else 0.0
