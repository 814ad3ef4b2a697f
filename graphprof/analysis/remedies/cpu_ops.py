"""The GPU waits while the host is in an op that launches nothing."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base import names
from graphprof.analysis.base.host import spans
from graphprof.analysis.remedies.base import HostRemedy, Words, longest
from graphprof.common.units import duration
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Ints


class CpuOpRemedy(HostRemedy):
    cause = "cpu_op"
    on_tensors: ClassVar[bool]
    if_none: ClassVar[str]

    @cached_property
    def _ops(self) -> tuple[Ints, Ints]:
        trace, rows = self.device.trace, self.totals.diagnosis.host.time.cpu_ops
        on_tensors = names.matching(trace.names, trace.host.name[rows], names.TENSOR_OP)
        return self.waited_in(trace.host, rows[on_tensors == self.on_tensors])

    @cached_property
    def found(self) -> places.Places:
        return places.of_events(self.device, *self._ops)

    def why_not(self) -> str | None:
        return super().why_not() or (None if self._ops[1].any() else self.if_none)

    @cached_property
    def time(self) -> Intervals:
        chosen = spans(self.device.trace.host, self._ops[0][self.found.chosen])
        return self.totals.diagnosis.host.time.doing["cpu_op"] & chosen

    @property
    def wait(self) -> str:
        return f"{duration(int(np.sum(self._ops[1][self.found.chosen])))} in all"

    @property
    def them(self) -> str:
        return self.found.verb("it", "them")

    def words_with(self, problem: str, advice: str) -> Words:
        advice += self.traits.how_to_see_the_code
        example = longest(self.waited & self.time or self.waited)
        return Words(self.found.first, problem, advice, example, f"Without {self.them}", place=self.found.place)


class MoveToGpu(CpuOpRemedy):
    name, on_tensors, if_none = "move_to_gpu", True, "no one op that computes on the CPU holds the GPU up"

    def words(self) -> Words:
        runs = self.found.verb("runs", "run")
        return self.words_with(
            f"{self.found} {runs} on the CPU, and the GPU waited {self.wait} for {self.them}.",
            f"Run {self.them} on the GPU, or ahead of time in the data loader's workers.",
        )


class ShorterOp(CpuOpRemedy):
    """The remedy for a wrapper or the framework's machinery, which may as well be waiting as computing."""

    name, on_tensors, if_none = "shorter_op", False, "no one wrapper that launches nothing holds the GPU up"

    def words(self) -> Words:
        return self.words_with(
            f"The GPU waited {self.wait} while the host was in {self.found} and launched nothing.",
            "The trace does not show what takes the time there. If it is your code, run it less often.",
        )
