"""Makes a trace show every iteration of a loop inside a graph.

CUPTI records a loop's first iteration only, unless it was attached when the graph was built. An empty profile attaches
it. That profile is put off until CUDA has started, since it would start CUDA in a process that may yet fork.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from graphprof.capture import cuda
from graphprof.capture.safety import tolerated
from graphprof.switches.frameworks import quadrants
from graphprof.switches.held_switch import HeldSwitch
from graphprof.switches.undo_log import UndoLog, need

# From this version on, an empty profile at start-up is reported to leave later traces with no kernels. So there it is
# run only when a graph that may loop is about to be built.
FIRST_TORCH_WITHOUT_EARLY_PROFILE = "2.13"


class LoopTracing:
    def __init__(self, run_empty_profile: Callable[[], None]) -> None:
        self._run_empty_profile = run_empty_profile
        self._done = False
        self._launch_patch = UndoLog()

    def watch_torch(self, switch: HeldSwitch, torch: ModuleType) -> None:
        """For graphs that are built out of Python's sight, as in CUDA C++."""
        if torch.__version__ >= FIRST_TORCH_WITHOUT_EARLY_PROFILE:
            return
        if cuda.in_use():
            self._attach()
        else:
            # torch has no way to take a call out of this queue.
            torch.cuda._lazy_call(lambda: self._attach() if switch.active else None)

    def watch_quadrants(self, switch: HeldSwitch, kernel_module: ModuleType) -> None:
        def launch(original: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
            if getattr(kernel, "use_graph", False) and quadrants.is_enabled(kernel_module) and cuda.devices_in_use():
                self._attach()
            return original(kernel, *args, **kwargs)

        if not self._done:
            switch.defer(self._launch_patch.undo)
            with tolerated("follow the graphs of this version of Quadrants"):
                self._launch_patch.wrap(need(kernel_module, "Kernel"), "launch_kernel", launch)

    def _attach(self) -> None:
        if not self._done:
            self._done = True
            self._launch_patch.undo()
            with tolerated("prepare to trace the loops inside graphs"):
                self._run_empty_profile()
