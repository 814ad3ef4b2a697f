"""Each kernel's class, its share of its op's work, and the rate at which it did that work."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.nest import NONE, nothing
from graphprof.analysis.busy import arithmetic
from graphprof.analysis.busy.classes import CLASS, classify
from graphprof.analysis.busy.crowding import crowding
from graphprof.analysis.busy.peaks import peaks_of
from graphprof.analysis.busy.workload import Tensor, Workload, tensors, workload
from graphprof.analysis.throttling.drift import Drift
from graphprof.analysis.throttling.samples import kernel_mhz
from graphprof.analysis.throttling.sharing import Sharing
from graphprof.results.busy import KernelRates
from graphprof.results.origins import Origins
from graphprof.trace.model import Floats, Ints, Mask
from graphprof.trace.pieces import narrowed, shared_if_constant

# By type of arithmetic. Float32 inputs are apart, since their kernel decides how they are multiplied.
_DTYPES = {"float64": ["float64"], "half": ["float16", "bfloat16"], "byte": ["float8", "int8"]}


class Kernels:
    """One GPU's busy time. Columns are parallel to the device's work, and each is worked out when first asked for."""

    def __init__(self, device: Device, drift: Drift, sharing: Sharing) -> None:
        self.device, self._drift, self._sharing = device, drift, sharing
        self.gpu = device.trace.gpus.get(device.id)
        self.peaks = peaks_of(self.gpu)

    @cached_property
    def origins(self) -> Origins:
        device = self.device
        return device.origins.work if device.is_only_gpu else device.origins_of(np.arange(len(device.work)))

    @cached_property
    def kernel_class(self) -> Ints:
        return classify(self.device, self.origins.op, self.origins.text)

    def of_class(self, *keys: str) -> Mask:
        return np.logical_or.reduce([self.kernel_class == CLASS[key] for key in keys])

    @cached_property
    def durations(self) -> Ints:
        """Each kernel's time without the time slices of another process, which say nothing of the kernel."""
        return narrowed(self._sharing.own_times(self.device))

    @cached_property
    def crowding(self) -> Floats:
        """By how many times each kernel was stretched by sharing the GPU with other streams."""
        return shared_if_constant(crowding(self.device))

    @cached_property
    def signatures(self) -> tuple[Ints, list[Workload | None]]:
        """A number for each distinct op and inputs, NONE for a row without; and the workload of each number."""
        origins, number = self.origins, nothing(len(self.device.work))
        rows = np.flatnonzero(self.device.kernels & (origins.inputs != NONE) & (origins.op != NONE))
        keys, number[rows] = np.unique(
            origins.op[rows].astype(np.int64) << 32 | origins.inputs[rows], return_inverse=True
        )
        return shared_if_constant(number), [
            workload(origins.text[key >> 32], origins.distinct_inputs[key & 0xFFFFFFFF]) for key in keys.tolist()
        ]

    def workload_of(self, row: int) -> Workload | None:
        number, workloads = self.signatures
        return workloads[number[row]] if number[row] != NONE else None

    def per_signature(self, value: Callable[[Workload], float], rows: Ints) -> Floats:
        """A figure of the workload of each of these rows; NaN for a row with none."""
        number, workloads = self.signatures
        return np.array([*(value(each) if each else np.nan for each in workloads), np.nan], float)[number[rows]]

    def per_inputs(self, value: Callable[[list[Tensor]], Any], rows: Ints) -> NDArray[Any]:
        """A figure of the input tensors of each of these rows' ops. A row with no shapes has an empty list."""
        origins = self.origins
        used, index = np.unique(origins.inputs[rows], return_inverse=True)
        given = [tensors(origins.distinct_inputs[code]) if code != NONE else {} for code in used.tolist()]
        return np.array([value(list(each.values())) for each in given])[index]

    def peak(self, kind: str) -> float:
        """The GPU's peak in flops a ns, for this type of arithmetic; NaN where it is not known."""
        return (self.peaks and self.peaks.flops_per_ns(kind)) or np.nan

    @cached_property
    def rates(self) -> KernelRates:
        length = len(self.device.work)
        rows = np.flatnonzero(np.array([*map(bool, self.signatures[1]), False])[self.signatures[0]])
        if not len(rows):
            return KernelRates(self.kernel_class, *[np.broadcast_to(np.float32(np.nan), length)] * 4)
        call = self._calls(rows)

        def in_call(mask: Mask) -> Mask:
            return (np.bincount(call, mask) > 0)[call]

        # A call whose main kernel is missing from the trace would seem to do its work in no time.
        wanted = self.per_signature(lambda each: CLASS.get(each.kernel_class or "", NONE), rows)
        took = np.bincount(call, self.durations[rows])[call]
        took[(took == 0) | ~in_call((wanted == NONE) | (wanted == self.kernel_class[rows]))] = np.nan
        flops = self.per_signature(lambda each: each.flops or np.nan, rows) / took
        moved = self.per_signature(lambda each: each.bytes or np.nan, rows) / took
        tf32, plain = (in_call(self.device.named(name)[rows]) for name in (arithmetic.TF32, arithmetic.PLAIN_FLOAT32))
        bandwidth = (self.peaks and self.peaks.bytes_per_ns) or np.nan
        figures = np.array([flops / 1000, moved, self._flops_share(rows, flops, tf32, plain), moved / bandwidth])
        alone = np.bincount(call, self.durations[rows] / self.crowding[rows])[call]
        # Kernels that need different units barely slow each other, which shows as a rate past the peak.
        faster = took / alone
        faster[(figures[2:] * faster > 1).any(axis=0)] = 1
        columns = np.full((4, length), np.nan, np.float32)
        columns[:, rows] = figures * faster
        return KernelRates(self.kernel_class, *columns)

    def _calls(self, rows: Ints) -> Ints:
        """Numbers these rows so that the kernels of one call of an op share a number."""
        op_row, work = self.origins.op_row[rows].astype(np.int64), self.device.work
        replayed = np.flatnonzero(op_row == NONE)
        if len(replayed):
            # A graph keeps no calls. One ends where the stream's op changes, or where its first kernel comes again.
            replayed = replayed[np.lexsort((work.stream[rows[replayed]], work.correlation[rows[replayed]]))]
            ordered = rows[replayed]
            columns = np.stack([work.correlation[ordered], work.stream[ordered], self.signatures[0][ordered]])
            new_op = np.r_[True, (columns[:, 1:] != columns[:, :-1]).any(axis=0)]
            first = ordered[np.flatnonzero(new_op)[np.cumsum(new_op) - 1]]
            again = (work.name[ordered] == work.name[first]) & (work.size[ordered] == work.size[first])
            # Unless it comes twice in a row and is not the main kernel: a convolution may transpose two like inputs.
            again[1:] &= ~(again[:-1] & self.of_class("transpose")[ordered[1:]])
            op_row[replayed] = -1 - np.cumsum(new_op | again)
        return np.unique(op_row, return_inverse=True)[1]

    def _of_dtype(self, rows: Ints, *dtypes: str) -> Mask:
        return self.per_signature(lambda each: each.dtype in dtypes, rows) == 1

    def _flops_share(self, rows: Ints, flops_per_ns: Floats, tf32: Mask, plain: Mask) -> Floats:
        share, peaks = np.full(len(rows), np.nan), self.peaks
        if peaks is None or np.isnan(flops_per_ns).all():
            return share
        float32 = self._of_dtype(rows, "float32")
        uses = {kind: self._of_dtype(rows, *dtypes) for kind, dtypes in _DTYPES.items()}
        uses |= {"tf32": float32 & tf32, "float32": float32 & ~tf32 & (plain | ("tf32" not in peaks.per_clock))}
        mhz, start, drift = kernel_mhz(self.device)[rows], self.device.work.start[rows], self._drift
        # With no samples of the clock, the slowdown of repeated kernels stands in for it.
        slowdown = np.where(drift.slow.holds(start), drift.at(start, after=False), 0)
        for kind, chosen in uses.items():
            if peak := peaks.flops_per_ns(kind):
                rated = flops_per_ns[chosen] / peak
                slower = np.where(
                    np.isnan(mhz[chosen]), 1 + np.nan_to_num(slowdown[chosen]), peaks.rated_mhz(kind) / mhz[chosen]
                )
                # A kernel cannot beat the peak at its clock, so such a reading is from another moment.
                share[chosen] = np.where(rated * slower > 1, rated, rated * slower)
        return share
