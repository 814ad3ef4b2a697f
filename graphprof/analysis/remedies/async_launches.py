"""Every launch waits for its kernel, as it does under a switch for debugging."""

from functools import cached_property

import numpy as np

from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.remedies.base import Remedy, Words
from graphprof.common.units import US, count
from graphprof.trace.model import Ints

LAUNCH_CALL_NS = 4 * US  # what the call takes when it does not wait

_SWITCHES = {"cuda": "CUDA_LAUNCH_BLOCKING", "rocm": "HIP_LAUNCH_BLOCKING and AMD_SERIALIZE_KERNEL"}


class AsyncLaunches(Remedy):
    name, cause = "async_launches", "sync"

    @cached_property
    def _calls(self) -> Ints:
        return self.totals.diagnosis.host.time.blocking_launches

    def why_not(self) -> str | None:
        return None if len(self._calls) else "launches do not wait for their kernels"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        waits = ~self.nodes.is_work & np.isin(self.nodes.call, self._calls)
        return graph.changed(waits, launches=0, length=0, dispatch=graph.dispatch + LAUNCH_CALL_NS)

    def words(self) -> Words:
        calls, rows = self.device.trace.calls, self._calls
        longest = rows[np.argmax(calls.end[rows] - calls.start[rows])]
        switch = _SWITCHES.get(self.device.trace.platform or "")
        return Words(
            where="every launch",
            problem=f"Each of {count(len(rows), 'launch call')} returned only when its kernel was done, so the host "
            "never ran ahead.",
            advice=f"Unset {switch}, which {'is' if ' ' not in switch else 'are'} for debugging only."
            if switch
            else "If a setting for debugging makes launches synchronous, turn it off.",
            example=(int(calls.start[longest]), int(calls.end[longest])),
            condition="With launches that return at once,",
        )
