"""What the shapes of a trace's ops say about the model's weights."""

import re
from functools import cached_property

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.nest import NONE, Nest, take
from graphprof.analysis.busy.workload import tensors
from graphprof.common.allocator import MAX_BYTES
from graphprof.trace.model import Ints, Mask, Trace

_ACCUMULATE = re.compile(r"^torch::autograd::AccumulateGrad$")  # runs once a pass for each trained parameter
_LAYER = re.compile(r"^aten::(linear|convolution|conv\dd|conv_transpose\dd)$")  # its second input is a weight
_PRODUCT = re.compile(r"^aten::(addmm|mm|bmm|_convolution)$")
_SHARDED = re.compile(r"FSDP|FullyShardedDataParallel|DeepSpeed|Zero\w*Optimizer")


class Weights:
    def __init__(self, trace: Trace, ops: Nest) -> None:
        self._trace, self._ops = trace, ops
        self._inputs = trace.details.inputs
        self._used = names.occurring(trace.host.name)
        self._tensors = [tensors(each) for each in trace.details.distinct_inputs]

    def rows(self, pattern: re.Pattern[str]) -> Ints:
        return np.flatnonzero(names.matching(self._trace.names, self._trace.host.name, pattern, self._used))

    def _given(self, pattern: re.Pattern[str], place: int) -> set[tuple[tuple[int, ...], int]]:
        """The shape and element size of each distinct tensor at this place among these ops' inputs."""
        found = (self._tensors[code] for code in np.unique(self._inputs[self.rows(pattern)]).tolist() if code != NONE)
        return {(tuple(each[place].shape), each[place].element_bytes) for each in found if place in each}

    @cached_property
    def is_sharded(self) -> bool:
        """Then ops see whole parameters, of which this GPU keeps only a share."""
        return bool(len(self.rows(_SHARDED)))

    def trained_bytes(self, pass_end_ns: Ints) -> int:
        """The most that one backward pass gave gradients to; 0 without shapes."""
        rows = self.rows(_ACCUMULATE)
        sizes = np.array([*(min(each[0].bytes, MAX_BYTES) if 0 in each else 0 for each in self._tensors), 0])
        passes = np.searchsorted(pass_end_ns, self._trace.host.start[rows])
        return int(np.bincount(passes, sizes[self._inputs[rows]]).max(initial=0))

    @cached_property
    def shapes(self) -> set[tuple[int, ...]]:
        return {shape for shape, _ in self._given(_ACCUMULATE, 0) | self._given(_LAYER, 1)}

    @cached_property
    def products_are_fp32(self) -> bool:
        return {size for _, size in self._given(_PRODUCT, 1)} == {4}

    def made_by(self, op_rows: Ints) -> Mask:
        """Whether what these innermost ops allocate is a weight's cast or gradient, which no batch changes."""
        if not self.shapes:
            return np.zeros(len(op_rows), bool)
        casts, products = np.zeros((2, len(self._tensors) + 1), bool)
        for code, given in enumerate(self._tensors):
            casts[code] = 0 in given and tuple(given[0].shape) in self.shapes
            if 0 in given and 1 in given and len(given[0].shape) == len(given[1].shape) == 2:
                out = (given[0].shape[0], given[1].shape[1])
                products[code] = out in self.shapes or out[::-1] in self.shapes
        of_weight = np.zeros(len(self._trace.host) + 1, bool)
        for pattern, table in ((r"^aten::(_to_copy|clone)$", casts), (r"^aten::mm$", products)):
            rows = self.rows(re.compile(pattern))
            of_weight[rows] = table[self._inputs[rows]]
        parents = take(self._ops.parent, op_rows)  # the innermost op is often an `empty`
        return of_weight[op_rows] | of_weight[parents] | of_weight[take(self._ops.parent, parents)]
