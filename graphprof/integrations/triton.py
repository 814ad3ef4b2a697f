"""graphprof.do_bench: Triton's timer, without the drop in clock. It does not import Triton."""

import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from graphprof.api.bench import measure
from graphprof.api.bench_options import BUDGET_S, check_function, checked_options, number
from graphprof.capture.safety import tolerated
from graphprof.common.warn import warn
from graphprof.switches.imports import ImportWatcher, imported

DEFAULT_REP_MS = 100  # Triton's
_DYNAMO = "torch._dynamo"
_TRITON_KERNELS = "torch._higher_order_ops.triton_kernel_wrap"  # lists those that torch.compile has met

_SUMMARIES: dict[str, Callable[[list[float]], float | list[float]]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = DEFAULT_REP_MS,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """As `triton.testing.do_bench`, but at full clock: the milliseconds of one call, with a cold L2 cache.

    If the clock cannot be held, it warns and gives the throttled times, since an autotuner cannot rank a NaN.

    Args:
        fn: As for `bench`.
        warmup: Accepted and not used. Each burst warms up by itself, and a long warm-up would only heat the GPU.
        rep: About how many milliseconds the GPU works. With the pauses, the call takes three times that.
        grad_to_none: Tensors whose `grad` is set to None before each call.
        quantiles: Return these quantiles of the times, as a list; or as a number, if there is only one.
        return_mode: Without `quantiles`: "min", "max", "mean", "median", or "all" for the list of times.
    """
    check_function("fn", fn)
    number("warmup", warmup, zero=True)
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(map(repr, _SUMMARIES))}, not {return_mode!r}")
    if quantiles is not None and not all(0 <= share <= 1 for share in quantiles):
        raise ValueError(f"quantiles must be from 0 to 1, not {quantiles!r}")
    work_ms = number("rep", rep, zero=True)
    # The budget grows with `rep`, but never shrinks: it also covers waiting for a GPU that is hot to begin with.
    options = checked_options(cold_l2=True, budget_s=BUDGET_S * max(1, work_ms / DEFAULT_REP_MS))
    [timing] = measure("graphprof.do_bench()", [_clearing_grads(fn, grad_to_none)], options, work_ms)
    if not timing.steady:
        clock_mhz = statistics.median(sample.clock_mhz for sample in timing.samples)
        warn(
            f"graphprof.do_bench() could not hold the clock at {timing.full_clock_mhz:,.0f} MHz, so this time is of a "
            f"GPU at about {clock_mhz:,.0f} MHz. Time a smaller problem, on a GPU that nothing else is using."
        )
    times = [sample.time_ms for sample in timing.samples if not (timing.steady and sample.dropped)]
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    values = np.quantile(times, quantiles).tolist()
    return values[0] if len(values) == 1 else values


def _clearing_grads(fn: Callable[[], object], tensors: Iterable[Any] | None) -> Callable[[], object]:
    cleared = [] if tensors is None else list(tensors)

    def call() -> object:
        for tensor in cleared:
            tensor.grad = None
        return fn()

    return call


class _IgnoredTimerAlarm:
    """Warns of each autotuner whose kernel torch.compile took over: Inductor times the configs itself.

    Nothing of graphprof's runs then, so this listens for the end of each compilation.
    """

    def __init__(self) -> None:
        self._warned: set[int] = set()
        self._watcher = ImportWatcher(_DYNAMO.__eq__, self._listen)
        if dynamo := imported(_DYNAMO):
            self._listen(_DYNAMO, dynamo)
        else:
            self._watcher.install()

    def _listen(self, name: str, dynamo: ModuleType) -> None:
        self._watcher.remove()
        with tolerated("watch for Triton kernels under torch.compile"):
            dynamo.on_compile_end(self._check)

    def _check(self, *_: object) -> None:
        table = getattr(sys.modules.get(_TRITON_KERNELS), "kernel_side_table", None)
        for kernel in list(getattr(table, "id_to_kernel", {}).values()):
            # Newer Triton keeps the timer in `_do_bench`, behind a property that may start the GPU driver.
            timer = vars(kernel).get("_do_bench") or vars(kernel).get("do_bench")
            if getattr(timer, "func", timer) is do_bench and id(kernel) not in self._warned:
                self._warned.add(id(kernel))
                warn(
                    f"torch.compile times the configs of {kernel.base_fn.__name__} itself, and ignores "
                    "graphprof.do_bench. Call the kernel once outside torch.compile, and give the autotuner only its "
                    "best_config."
                )


_IgnoredTimerAlarm()
