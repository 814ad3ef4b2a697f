"""The host compiles or autotunes while the GPU waits."""

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.compiling import recompiles
from graphprof.analysis.remedies.base import HostRemedy, Words, longest
from graphprof.common.units import duration
from graphprof.trace.model import HostRole


class NoRecompile(HostRemedy):
    name, cause = "no_recompile", "compile"

    def words(self) -> Words:
        diagnosis, waited = self.totals.diagnosis, self.waited
        rows, costs = self.waited_in(self.device.trace.host, diagnosis.host.time.events(HostRole.COMPILE))
        around = places.of_events(self.device, rows[[np.argmax(costs)]], np.ones(1), named=False)
        hit = np.flatnonzero(waited.within(diagnosis.steps.start, diagnosis.steps.end)).tolist()
        during = f" in {diagnosis.steps.names[hit[0]]}{' and later' if len(hit) > 1 else ''}" if hit else ""
        failed = next((each for each in recompiles(self.device.trace) if each.reason), None)
        if failed and hit and hit[-1] > 0:
            advice = (
                f"The costliest recompile on record was of {failed.where}, where this guard failed: "
                f"{failed.reason.rstrip('.')}. Keep that value fixed, pass it as a tensor, or mark a size dynamic."
            )
        elif hit and hit[-1] > 0:
            advice = (
                "Steps had run before, so a new shape or value likely set it off. Pad inputs to fixed sizes, with the "
                "padding masked out, or mark them dynamic; TORCH_LOGS=recompiles names the guard that failed."
            )
        else:
            advice = "Run a few steps before recording, and keep the compiler's cache between runs."
        problem = f"The GPU waited {duration(waited.total)} in all while the host compiled or autotuned"
        at = f"{during} {around.first}".rstrip()
        return Words(f"compiling{at}", f"{problem}{at}.", advice, longest(waited), place=around.place)
