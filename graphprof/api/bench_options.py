"""The timer's options, checked before anything runs."""

import inspect
import math
import numbers
from dataclasses import dataclass

from graphprof.capture.bench.pacing import CLOCK_TOLERANCE
from graphprof.capture.bench.timers import MODES
from graphprof.common.paced_run import Limits

BURST_MS, MAX_PAUSE_MS, BUDGET_S = 5.0, 400.0, 1.5


@dataclass(frozen=True)
class BenchOptions:
    mode: str
    cold_l2: bool
    calls_per_graph: int | None
    limits: Limits
    sustained: bool


def checked_options(
    mode: str = "events",
    *,
    cold_l2: bool = False,
    calls_per_graph: int | None = None,
    burst_ms: float = BURST_MS,
    max_pause_ms: float = MAX_PAUSE_MS,
    tolerance: float = CLOCK_TOLERANCE,
    budget_s: float = BUDGET_S,
    cooldown: bool = True,
    sustained: bool = False,
    **unknown: object,
) -> BenchOptions:
    """graphprof.bench() says what each means."""
    if unknown:
        raise TypeError(f"{next(iter(unknown))} is not an option of graphprof.bench()")
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    _check_calls(calls_per_graph, mode)
    limits = Limits(
        burst_ms=number("burst_ms", burst_ms),
        max_pause_ms=number("max_pause_ms", max_pause_ms, zero=True),
        tolerance=number("tolerance", tolerance, under=1),
        budget_s=number("budget_s", budget_s),
        cooldown=bool(cooldown),
    )
    return BenchOptions(mode, bool(cold_l2), calls_per_graph, limits, bool(sustained))


def check_function(name: str, fn: object) -> None:
    if not callable(fn):
        raise TypeError(f"{name} must be a function to call, such as `lambda: a @ b`, not a {type(fn).__name__}")
    if inspect.iscoroutinefunction(fn) or inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(f"{name} must do its work when it is called, which an async function or a generator does not")


def number(name: str, value: object, *, zero: bool = False, under: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not 0 <= number < under or (number == 0 and not zero):
        ceiling = "finite" if under == math.inf else f"under {under:g}"
        raise ValueError(f"{name} must be {'0 or more' if zero else 'over 0'} and {ceiling}, not {value!r}")
    return number


def _check_calls(calls_per_graph: object, mode: str) -> None:
    if calls_per_graph is None:
        return
    if mode != "graph":
        raise ValueError(f'calls_per_graph is for mode="graph", not mode="{mode}"')
    if isinstance(calls_per_graph, bool) or not isinstance(calls_per_graph, numbers.Integral):
        raise TypeError(f"calls_per_graph must be a whole number, not {calls_per_graph!r}")
    number("calls_per_graph", calls_per_graph)
