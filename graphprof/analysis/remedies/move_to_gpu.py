"""An op computes on the CPU while the GPU waits."""

from functools import cached_property

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base.host import spans
from graphprof.analysis.base.names import TENSOR_OP
from graphprof.analysis.remedies.base import HostRemedy, Words, longest
from graphprof.common.units import duration
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Ints


class MoveToGpu(HostRemedy):
    name, cause = "move_to_gpu", "cpu_op"

    @cached_property
    def _ops(self) -> tuple[Ints, Ints]:
        return self.waited_in(self.device.trace.host, self.totals.diagnosis.host.time.cpu_ops)

    @cached_property
    def _found(self) -> places.Places:
        return places.of_events(self.device, *self._ops)

    def why_not(self) -> str | None:
        return super().why_not() or (None if self._ops[1].any() else "no one op on the CPU holds the GPU up")

    @cached_property
    def time(self) -> Intervals:
        chosen = spans(self.device.trace.host, self._ops[0][self._found.chosen])
        return self.totals.diagnosis.host.time.doing["cpu_op"] & chosen

    def words(self) -> Words:
        found = self._found
        wait, them = duration(int(np.sum(self._ops[1][found.chosen]))), found.verb("it", "them")
        if TENSOR_OP.match(found.first.partition(" ")[0]):
            problem = f"{found} {found.verb('runs', 'run')} on the CPU, and the GPU waited {wait} for {them}."
            advice = f"Run {them} on the GPU, or ahead of time in the data loader's workers."
        else:  # a wrapper or the framework's machinery, which may as well be waiting as computing
            problem = f"The GPU waited {wait} while the host was in {found} and launched nothing."
            advice = "The trace does not show what takes the time there. If it is your code, run it less often."
        advice += self.traits.how_to_see_the_code
        return Words(found.first, problem, advice, longest(self.waited), f"Without {them}", place=found.place)
