"""Python collects garbage while the GPU waits."""

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.remedies.base import HostRemedy, Words, longest
from graphprof.common.units import count, duration
from graphprof.results.advice import Place
from graphprof.trace.model import HostKind, HostRole

_CODE = """import gc

gc.collect()
gc.freeze()  # once, after the model and the data are loaded"""


class FreezeGc(HostRemedy):
    name, cause = "freeze_gc", "gc"

    def words(self) -> Words:
        device, waited = self.device, self.waited
        rows, costs = self.waited_in(device.trace.host, device.activity.events(HostRole.GC))
        # Only a call of gc.collect() leaves a frame. A session marks those and the automatic collections alike.
        called = device.trace.host.kind[rows] == HostKind.PYTHON
        if 2 * costs[called].sum() >= waited.total:
            found = places.of_events(device, rows[called], costs[called], named=False)
            where, place, code = f"gc.collect() {found.first}".strip(), found.place, None
            advice = "Remove the call, or make it once in many steps."
        else:
            where, place, code = "garbage collection", Place(), _CODE
            advice = (
                "Call gc.freeze() after set-up, so that a collection skips the objects that stay, or gc.disable() and "
                "collect once in many steps."
            )
        collections = self.totals.window.clip(self.time)
        times = int(np.count_nonzero(waited.within(collections.start, collections.end)))
        problem = f"The GPU waited {duration(waited.total)} in all for {where} ({count(times, 'time')})."
        return Words(where, problem, advice, longest(waited), code=code, place=place)
