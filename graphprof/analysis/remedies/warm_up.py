"""The host does what it does only once: it loads kernels, and makes handles and streams."""

import numpy as np

from graphprof.analysis.idle.culprits import covering
from graphprof.analysis.places import briefly
from graphprof.analysis.remedies.base import HostRemedy, Words, longest
from graphprof.common.units import duration


class WarmUp(HostRemedy):
    name, cause = "warm_up", "warmup"

    def words(self) -> Words:
        device, (start, end) = self.device, longest(self.waited)
        thread = int(device.launch_bounds(device.next_work(np.array([end]))).thread[0])
        inside = covering(device, start, end, thread, or_parts=False)
        most = f", most of all in {' inside '.join(map(briefly, inside[:2]))}" if inside else ""
        return Words(
            where=inside[0] if inside else "first calls",
            problem=f"The GPU waited {duration(self.waited.total)} for first-time work, such as loading kernels and "
            f"setting up libraries{most}.",
            advice="Later steps do not pay this. Run a few before recording, or leave them out "
            "with --steps or --between.",
            example=(start, end),
        )
