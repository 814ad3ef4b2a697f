"""What the trace says of each node of a StepGraph. No rewrite changes this."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphprof.analysis.base import names
from graphprof.analysis.busy import arithmetic
from graphprof.analysis.busy.classes import CLASS
from graphprof.analysis.busy.workload import Tensor, Workload
from graphprof.analysis.model.graph import Units
from graphprof.analysis.model.stretch import Stretch
from graphprof.analysis.totals import Totals
from graphprof.results.origins import Origins
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Floats, Ints, Mask, WorkKind

_OPTIMIZER = re.compile(r"Optimizer\.step#")
_BACKWARD = re.compile("autograd::engine")
_HALF_TYPES = ("float16", "bfloat16")


class Nodes:
    """Columns are parallel to the graph's. A node that is a wait has no row, and is false in every mask of work."""

    def __init__(
        self, totals: Totals, stretch: Stretch, row: Ints, call: Ints, host_from: Ints, host_to: Ints, held: Intervals
    ) -> None:
        self.totals, self.stretch = totals, stretch
        self.device, self.kernels = totals.diagnosis.device, totals.diagnosis.kernels
        self.row, self.call = row, call  # of the device's work and of the trace's calls, or -1
        self.host_from, self.host_to, self._held = host_from, host_to, held  # the host's time before each node
        self.is_work = row >= 0
        # A wait is given the row of the work before it.
        self._rows = row[np.maximum.accumulate(np.where(self.is_work, np.arange(len(row)), np.argmax(self.is_work)))]

    def __len__(self) -> int:
        return len(self.row)

    def of_work(self, column: NDArray[Any]) -> NDArray[Any]:
        """A column of the device's work, for the nodes."""
        return column[self._rows]

    def host_time_in(self, time: Intervals) -> Floats:
        """How much of the host's time before each node lies in `time`."""
        time = time - self._held if len(self._held) else time
        return time.within(self.host_from, self.host_to).astype(float)

    @cached_property
    def is_kernel(self) -> Mask:
        return self.is_work & (self.of_work(self.device.work.kind) == WorkKind.KERNEL)

    @cached_property
    def is_memset(self) -> Mask:
        return self.is_work & (self.of_work(self.device.work.kind) == WorkKind.MEMSET)

    @cached_property
    def is_replayed(self) -> Mask:
        return self.is_work & self.device.origins.replayed[self.device.trace_rows(self._rows)]

    @cached_property
    def in_window(self) -> Mask:
        return self.totals.window.holds(self.of_work(self.device.work.start))

    def copies(self, *directions: int) -> Mask:
        return self.is_work & np.isin(self.of_work(self.device.work.direction), directions)

    def of_class(self, *keys: str) -> Mask:
        return self.is_work & np.isin(self.of_work(self.kernels.kernel_class), [CLASS[key] for key in keys])

    def named(self, pattern: re.Pattern[str]) -> Mask:
        return self.is_work & names.matching(self.device.trace.names, self.of_work(self.device.work.name), pattern)

    @cached_property
    def origins(self) -> Origins:
        return self.device.origins_of(self._rows)

    def of_op(self, pattern: re.Pattern[str], column: str = "op") -> Mask:
        """The work whose op matches, or with `column`, whose outer op or module does."""
        codes, index = np.unique(getattr(self.origins, column), return_inverse=True)
        return self.is_work & np.array([bool(pattern.search(self.origins.name(code) or "")) for code in codes])[index]

    @cached_property
    def begins_op(self) -> Mask:
        """An op's further launches come from its library, with no Python between them."""
        op_row = self.origins.op_row
        return (np.diff(op_row, prepend=-1) != 0) | (op_row < 0)

    @cached_property
    def in_optimizer(self) -> Mask:
        return self.of_op(_OPTIMIZER, "module")

    @cached_property
    def is_backward(self) -> Mask:
        return self.origins.backward.astype(bool) | self.of_op(_BACKWARD, "outer_op")

    @cached_property
    def is_frameworks_own(self) -> Mask:
        """The nodes before which any Python is torch's, and part of what a launch costs."""
        return self.in_optimizer | self.is_backward

    def per_inputs(self, value: Callable[[list[Tensor]], Any]) -> NDArray[Any]:
        return self.kernels.per_inputs(value, self._rows)

    def per_workload(self, value: Callable[[Workload], float]) -> Floats:
        return np.where(self.is_work, self.kernels.per_signature(value, self._rows), np.nan)

    @cached_property
    def step(self) -> Ints:
        """Numbers the modelled steps. A wait belongs to the step of the work before it."""
        starts = self.totals.diagnosis.steps.start[self.stretch.steps]
        return np.maximum.accumulate(np.searchsorted(starts, self.of_work(self.device.work.start), "right"))

    @cached_property
    def is_mid_step(self) -> Mask:
        """From each step's first kernel to its last. Outside lie the batch's upload and a look at the result."""
        kernels = np.flatnonzero(self.is_kernel)
        step = self.step[kernels]
        inside = np.zeros(len(self) + 1, np.int64)
        inside[kernels[np.diff(step, prepend=-1) != 0]] += 1
        inside[kernels[np.diff(step, append=-1) != 0] + 1] -= 1
        return np.cumsum(inside)[:-1] > 0

    @cached_property
    def units(self) -> Ints:
        is_product = self.of_class("gemm", "conv", "attention")
        is_float32 = self.per_workload(lambda each: each.dtype == "float32") == 1
        is_half = self.named(arithmetic.HALF) | (self.per_workload(lambda each: each.dtype in _HALF_TYPES) == 1)
        attends_in_float32 = self.of_class("attention") & (is_float32 | self.named(arithmetic.FLOAT32_ATTENTION))
        plain = self.named(arithmetic.PLAIN_FLOAT32) | attends_in_float32
        return is_product * np.select(
            [plain, self.named(arithmetic.TF32), is_half], [Units.FLOAT32, Units.TF32, Units.HALF]
        )

    @cached_property
    def share_of_call(self) -> Floats:
        """A product may run as several kernels, which share its arithmetic as they share its time."""
        call = np.unique(np.where(self.origins.op_row >= 0, self.origins.op_row, -1 - self.row), return_inverse=True)[1]
        is_product = self.units != Units.OTHER
        counted = self.is_kernel & (is_product | ~(np.bincount(call, is_product) > 0)[call])
        time = counted * self.of_work(self.kernels.durations).astype(float)
        return np.where(counted, time / np.maximum(np.bincount(call, time), 1)[call], np.nan)

    @cached_property
    def flops(self) -> Floats:
        return self.per_workload(lambda each: each.flops or np.nan) * self.share_of_call

    @cached_property
    def bytes(self) -> Floats:
        return self.per_workload(lambda each: each.bytes or np.nan) * self.share_of_call
