"""Kernel time by class, op, shape and module, over a window."""

from typing import Any

import numpy as np

from graphprof.analysis.base.names import occurring
from graphprof.analysis.base.nest import NONE
from graphprof.analysis.base.window import Window
from graphprof.analysis.busy.kernels import Kernels
from graphprof.analysis.busy.no_rate import why_no_rate
from graphprof.analysis.busy.workload import tensors
from graphprof.results.busy import (
    IN_REPLAY,
    KERNEL_CLASSES,
    ModuleTotal,
    OpTotal,
    ShapeTotal,
    shapes_text,
    without_instances,
)
from graphprof.results.origins import NO_MODULE, NO_OP
from graphprof.results.result import FrozenMap
from graphprof.trace.model import Floats, Ints

# Reports of a thousand ranks must fit in memory. The `events` table has the rest.
TOP_OPS = 100
TOP_SHAPES = 30
TOP_MODULES = 30


class BusyTotals:
    def __init__(self, kernels: Kernels, window: Window) -> None:
        self._kernels, self._origins = kernels, kernels.origins
        rows = np.flatnonzero(kernels.device.kernels & (window.rows | (window.durations > 0)))
        self._class_ns = _sums(kernels.kernel_class[rows], window.durations[rows], len(KERNEL_CLASSES))
        # The ops of work from before the recording are not known, and it would dilute the shares of the others.
        self._rows = rows[~kernels.device.queued_before[rows] | (self._origins.op[rows] != NONE)]
        self._ns, self._begins = window.durations[self._rows], window.rows[self._rows]
        self._total = max(int(self._ns.sum()), 1)

    def tables(self) -> dict[str, Any]:
        """The tables of busy time, by their fields in a DeviceReport."""
        return {"class_ns": self.class_ns(), "ops": self.ops(), "shapes": self.shapes(), "modules": self.modules()}

    def class_ns(self) -> FrozenMap[int]:
        return FrozenMap(dict(zip(KERNEL_CLASSES, self._class_ns.tolist(), strict=True)))

    def ops(self) -> tuple[OpTotal, ...]:
        op, device = self._origins.op[self._rows], self._kernels.device
        if (op == NONE).all():
            return ()
        names = [*self._origins.text, NO_OP, IN_REPLAY]
        group = np.where(op != NONE, op, len(names) - 2 + device.own(device.origins.replayed)[self._rows])
        return tuple(OpTotal(names[code], **figures) for code, figures in self._top(group, TOP_OPS, rates=True))

    def shapes(self) -> tuple[ShapeTotal, ...]:
        signature, origins = self._kernels.signatures[0][self._rows], self._origins
        if (signature == NONE).all():
            return ()
        example = np.zeros(signature.max() + 2, np.int64)
        example[signature] = self._rows
        found = []
        for number, figures in self._top(signature, TOP_SHAPES, rates=True):
            row = example[number]
            inputs, workload = origins.distinct_inputs[origins.inputs[row]], self._kernels.workload_of(row)
            dtype = workload.dtype if workload else next((each.dtype for each in tensors(inputs).values()), None)
            found.append(ShapeTotal(origins.text[origins.op[row]], **figures, shapes=shapes_text(inputs), dtype=dtype))
        return tuple(found)

    def modules(self) -> tuple[ModuleTotal, ...]:
        """The layers of a model are added together: one row for each would hide what they share."""
        module, text = self._origins.module[self._rows], self._origins.text
        used = occurring(module[module != NONE])
        if not len(used):
            return ()
        paths, number = {NO_MODULE: 0}, np.zeros(len(text) + 1, np.int32)  # the last entry answers for NONE
        number[used] = [paths.setdefault(without_instances(text[code]), len(paths)) for code in used.tolist()]
        group, names = number[module], list(paths)
        backward = _sums(group, self._ns * self._origins.backward[self._rows], len(names))
        return tuple(
            ModuleTotal(names[code], **figures, backward_ns=int(backward[code]))
            for code, figures in self._top(group, TOP_MODULES)
        )

    def _top(self, group: Ints, limit: int, rates: bool = False) -> list[tuple[int, dict[str, Any]]]:
        """The groups with the most time, and their figures. Rows whose group is NONE are left out."""
        group = group + 1
        size = int(group.max()) + 1
        time, count = _sums(group, self._ns, size), _sums(group, self._begins, size)
        present = np.flatnonzero(time[1:] + count[1:]) + 1
        top = present[np.argsort(-time[present], kind="stable")[:limit]]
        columns = {"gpu_ns": time, "share": time / self._total, "kernels": count}
        # A trace with no shapes at all gets a note, and not a reason for each op.
        if rates := rates and bool(self._kernels.signatures[1]):
            columns |= self._rates(group, size)
        values = {
            key: [None if np.isnan(each) else each for each in column[top].tolist()] for key, column in columns.items()
        }
        if rates:
            values["saving_at_limit_ns"] = self._savings_at_limit(group, top)
            unrated = np.isnan(columns["tflops"][top]) & np.isnan(columns["gb_per_s"][top])
            example = np.zeros(size, np.int64)
            example[group] = self._rows
            values["no_rate"] = [
                why_no_rate(self._kernels, row) if lacks else None
                for row, lacks in zip(example[top], unrated, strict=True)
            ]
        return [(code - 1, {key: values[key][place] for key in values}) for place, code in enumerate(top.tolist())]

    def _savings_at_limit(self, group: Ints, top: Ints) -> list[int | None]:
        """Call by call, since one op's shapes may be bound by compute and its others by memory."""
        rates = self._kernels.rates
        flops_share = rates.flops_share[self._rows]
        nearest = np.fmax(flops_share, rates.bandwidth_share[self._rows])
        # Where the peak of its arithmetic is not known, a call may be at that peak however little memory it moves.
        known = ~np.isnan(nearest) & (np.isnan(rates.tflops[self._rows]) | ~np.isnan(flops_share))
        saved = np.bincount(group, self._ns * np.where(known, 1 - nearest, 0).clip(0))
        return [
            round(ns) if calls else None for ns, calls in zip(saved[top], np.bincount(group, known)[top], strict=True)
        ]

    def _rates(self, group: Ints, size: int) -> dict[str, Any]:
        def mean(column: Floats) -> Floats:
            """Weighted by time, which makes it the work done over the time taken."""
            rate = column[self._rows]
            time = np.bincount(group, self._ns * ~np.isnan(rate), size)
            return np.bincount(group, self._ns * np.nan_to_num(rate), size) / np.where(time > 0, time, np.nan)

        rates = self._kernels.rates
        tflops, bandwidth_share = mean(rates.tflops), mean(rates.bandwidth_share)
        return {
            "tflops": tflops,
            "gb_per_s": mean(rates.gb_per_s),
            "peak_share": np.where(np.isnan(tflops), bandwidth_share, mean(rates.flops_share)),
            "bandwidth_share": bandwidth_share,
        }


def _sums(group: Ints, values: Any, size: int) -> Ints:
    """Exact, where np.bincount would add floats."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, group, values.astype(np.int64, copy=False))
    return sums
