"""What a test gets as `gpu_bench`: it times a function, and fails the test if that has become slower."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import pytest

import graphprof
from graphprof.common.units import precise_time
from graphprof.integrations.pytest_plugin.saved import SavedTiming, SavedTimings

if TYPE_CHECKING:
    from graphprof.results.timing import Timing

# Two runs at "full clock" may be this far apart. Beyond it, one of the GPUs had its clock locked.
SAME_CLOCK = 0.03

Verdict = Literal["faster", "same", "slower", "new", "not compared"]


def why_no_gpu() -> str | None:
    try:
        import torch
    except ImportError:
        return "gpu_bench needs torch and an NVIDIA GPU, and torch is not installed"
    if not torch.cuda.is_available() or torch.version.hip:
        return "gpu_bench needs an NVIDIA GPU"
    return None


def ids_of(item: pytest.Item) -> list[str]:
    """A test's id as a serial run gives it, and then as it would be under each other rootdir."""
    # xdist's loadgroup appends "@group".
    head, grouped, _ = item.nodeid.partition(f"::{item.name}@")
    own = f"{head}::{item.name}" if grouped else item.nodeid
    paths = (item.path.relative_to(folder) for folder in reversed(item.path.parents))
    # A path that leads to another file from this rootdir is that file's.
    others = [path.as_posix() for path in paths if not (item.config.rootpath / path).exists()]
    return [own, *(f"{path}::{own.partition('::')[2]}" for path in others)]


class GpuBench:
    def __init__(
        self, test_id: str, baseline: SavedTimings | None, threshold: float, other_ids: Sequence[str] = ()
    ) -> None:
        self.rows: list[dict[str, Any]] = []  # of the table, as plain data
        self._test_ids, self._baseline, self._threshold = [test_id, *other_ids], baseline, threshold
        self._uses: Counter[str] = Counter()

    def __call__(self, fn: Callable[[], object], mode: Any = "events", *, name: str = "", **options: Any) -> "Timing":
        """As graphprof.bench(). `name` tells several timings of one test apart."""
        __tracebackhide__ = True
        timing = graphprof.bench(fn, mode, **options)
        name = self._name(f" {name}" if name else "")
        now, remark, verdict = None, "no steady time", "not compared"
        if timing.steady:
            cold_l2 = bool(options.get("cold_l2"))
            now = SavedTiming(timing.median_ms, timing.spread_ms, timing.clock_mhz, timing.device, mode, cold_l2)
            remark, verdict = self._judge(name, now)
        self.rows.append({"name": name, "timing": msgspec.to_builtins(now), "remark": remark, "verdict": verdict})
        if verdict == "slower":
            pytest.fail(f"{name} takes {precise_time(timing.median_ms)}: {remark}")
        return timing

    def _name(self, label: str) -> str:
        """The name that the baseline knows this timing by, or else its own."""
        self._uses[label] += 1
        number = f" #{self._uses[label]}" if self._uses[label] > 1 else ""
        names = [f"{test_id}{label}{number}" for test_id in self._test_ids]
        return next((name for name in names if self._baseline and name in self._baseline.timings), names[0])

    def _judge(self, name: str, now: SavedTiming) -> tuple[str, Verdict]:
        """What to say of a timing in the table, and how it compares."""
        if self._baseline is None:
            return "", "new"
        before = self._baseline.timings.get(name)
        if before is None:
            return "not compared: none was saved", "new"
        if other := _other_conditions(before, now):
            return f"not compared: saved {other}", "not compared"
        change = now.median_ms / before.median_ms - 1
        remark = f"{change:+.1%} against {precise_time(before.median_ms)}"
        is_clear = abs(now.median_ms - before.median_ms) > (now.spread_ms + before.spread_ms) / 2
        if change <= self._threshold:
            return remark, "faster" if is_clear and change < 0 else "same"
        if not is_clear:
            return f"{remark}, within the spread of the samples", "same"
        return f"{remark}, over the threshold of {self._threshold * 100:g}%", "slower"


def _other_conditions(before: SavedTiming, now: SavedTiming) -> str | None:
    if before.device != now.device:
        return f"on {before.device}"
    if (before.mode, before.cold_l2) != (now.mode, now.cold_l2):
        return f"with mode={before.mode!r}, cold_l2={before.cold_l2}"
    if abs(now.clock_mhz / before.clock_mhz - 1) > SAME_CLOCK:
        return f"at {before.clock_mhz:,.0f} MHz"
    return None
