"""The host asks the driver for memory, or gives it back. What is freed in one place is allocated again in many."""

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.remedies.base import HostRemedy, Words, longest
from graphprof.common.units import count, duration
from graphprof.trace.model import CallRole

# Of the wait. Giving memory back costs about as much as getting it again, so with less the pool is mostly growing.
MIN_FREEING_SHARE = 0.05


class KeepMemory(HostRemedy):
    name, cause = "keep_memory", "allocator"

    def words(self) -> Words:
        trace = self.device.trace
        rows, costs = self.waited_in(trace.calls, self.totals.diagnosis.host.time.calls(CallRole.ALLOCATOR))
        found = places.of_calls(self.device, rows, costs)
        by_name = np.bincount(trace.calls.name[rows], costs)
        costliest = trace.names[int(np.argmax(by_name))]
        freeing = sum(by_name[code] for code in np.flatnonzero(by_name).tolist() if "Free" in trace.names[code])
        if not self.traits.is_torch:
            advice = "Allocate once, before the work begins, and use the memory again."
        elif "Host" in costliest:
            advice = "Allocate pinned buffers once, and use them again."
        elif freeing > MIN_FREEING_SHARE * by_name.sum():
            advice = "torch frees memory only in empty_cache() or when it runs out: remove that call, or else "
            if self.traits.is_server:  # expandable segments move under the connectors that send a KV cache
                advice += "leave the server more memory to spare."
            else:
                advice += "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, unless vLLM's KV connector is in use."
        else:
            advice = (
                "torch's memory pool is still growing. Warm up with the largest input before the steps that matter."
            )
            if freeing:
                advice += " Memory is also given back, which undoes a warm-up: remove any empty_cache() between steps."
        problem = (
            f"The GPU waited {duration(self.waited.total)} in all while the host was in the driver's allocator "
            f"({count(len(rows), 'call')}, mostly {costliest}{f', from {found}' if found.first != costliest else ''})."
        )
        return Words(found.first, problem, advice, longest(self.waited), "Without them", place=found.place)
