"""Whether two passes over a function returned the same, numbers within a tolerance."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from graphprof.analysis.verify.verdict import first_fault
from graphprof.common.units import count
from graphprof.results.verification import Difference

# (relative, absolute): a few units in the last place of each type. Integers and text must be equal.
TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}


class Output(Protocol):
    @property
    def values(self) -> np.ndarray: ...
    @property
    def dtype(self) -> str: ...


Outputs = Sequence[Mapping[str, Output]]  # for each evaluation, by name


def replay_fault(
    graphed: Outputs, eager: Outputs, noise: Sequence[Difference], rtol: float | None, atol: float | None
) -> Difference | None:
    """The first difference to blame on replay. `noise` is how two eager passes differed from each other."""
    # A program that samples tokens stops at another length each time, so then a length is no evidence.
    judged = _without_shape_changes(graphed, eager) if noise else graphed
    return first_fault(differences(judged, eager, rtol, atol), noise)


def differences(got: Outputs, want: Outputs, rtol: float | None, atol: float | None) -> Iterator[Difference]:
    """The differences between outputs, in order of evaluation, then of output."""
    for evaluation, (mine, theirs) in enumerate(zip(got, want, strict=True)):
        for name in {**theirs, **mine}:
            if name not in mine or name not in theirs:
                yield Difference(evaluation, name, None, None, "is missing" if name in theirs else "is extra")
            elif found := _difference(mine[name], theirs[name], rtol, atol):
                yield Difference(evaluation, name, *found)


def _without_shape_changes(got: Outputs, want: Outputs) -> Outputs:
    """`got`, with `want`'s own outputs wherever the two differ in name or shape, so that only values can differ."""
    return [
        {
            name: mine[name] if name in mine and mine[name].values.shape == theirs[name].values.shape else theirs[name]
            for name in theirs
        }
        for mine, theirs in zip(got, want, strict=True)
    ]


def _difference(
    got: Output, want: Output, rtol: float | None, atol: float | None
) -> tuple[float | None, float | None, str] | None:
    a, b = got.values, want.values
    if a.shape != b.shape or got.dtype != want.dtype:
        return None, None, f"is {got.dtype}{list(a.shape)}, not {want.dtype}{list(b.shape)}"
    wrong = np.asarray(a != b)
    if not wrong.any():
        return None
    if a.dtype.kind not in "biufc":
        first = np.unravel_index(np.argmax(wrong), a.shape)
        return None, None, f"is {a[first]!r}, not {b[first]!r}"
    default_rtol, default_atol = TOLERANCES.get(want.dtype, (0.0, 0.0))
    with np.errstate(all="ignore"):
        wide = complex if a.dtype.kind == "c" else float
        error = np.abs(a.astype(wide) - b.astype(wide))
        if a.dtype.kind in "iu":  # large integers that differ can round to one float, but are at least 1 apart
            error = np.maximum(error, wrong)
        size = np.abs(b.astype(wide))
        allowed = (default_atol if atol is None else atol) + (default_rtol if rtol is None else rtol) * size
        wrong = wrong & ~(np.isfinite(error) & (error <= allowed)) & ~(np.isnan(a) & np.isnan(b))
        if not wrong.any():
            return None
        worst = np.unravel_index(np.argmax(np.where(wrong, np.nan_to_num(error, nan=np.inf), -1)), a.shape)
        relative = float((error / size)[wrong].max())
    example = f"{a[worst].item():.8g} against {b[worst].item():.8g}"
    if a.ndim:
        example = f"in {wrong.sum():,} of {count(a.size, 'value')}; at {[int(i) for i in worst]}, {example}"
    if not np.isfinite(error[worst]):
        return None, None, f"differs: {example}"
    return float(error[worst]), relative if np.isfinite(relative) else None, f"is off by {error[worst]:.3g}: {example}"
