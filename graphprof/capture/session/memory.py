"""What memory=True adds to torch's memory events: each allocation's stack, the private pools, and what tensors are."""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from graphprof.capture.safety import tolerated
from graphprof.capture.session.known_tensors import known_tensors
from graphprof.common.allocator import SNAPSHOT_KEY, AllocatorRecord, Request, Stacks, pools_of
from graphprof.common.files import staged
from graphprof.switches.undo_log import UndoLog

# An allocation makes three entries, so this holds ten steps of a large model.
MAX_ENTRIES = 150_000


class AllocatorHistory:
    """Starts as soon as CUDA has. A history that the program keeps itself is read, and left as it is."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._log, self._is_ours = UndoLog(), False
        self._earlier_error = getattr(sys, "last_value", None)
        self._torch.cuda._lazy_call(self._start)

    def _start(self) -> None:
        memory = self._torch.cuda.memory
        with tolerated("record where memory is allocated"):
            if self._log.active and not self._torch._C._cuda_isHistoryEnabled():
                memory._record_memory_history("all", context="alloc", stacks="python", max_entries=MAX_ENTRIES)
                self._is_ours = True
                self._log.wrap(memory, "_record_memory_history", self._hand_over)

    def _hand_over(self, original: Callable[..., None], *args: Any, **options: Any) -> None:
        if self._is_ours:
            self._is_ours = False
            original(None)  # so that the program's history starts empty, as it would have
        original(*args, **options)

    def stop(self) -> None:
        self._log.undo()
        if self._is_ours:
            self._is_ours = False
            self._torch.cuda.memory._record_memory_history(None)

    def record(self, since_ns: int) -> AllocatorRecord:
        """The allocator's requests since this time.

        Call it just after the profiler has stopped, which would otherwise record all this.
        """
        snapshot, stacks = self._snapshot(), Stacks()
        requests = [
            Request(device, entry.get("addr", 0), entry["size"], entry["time_us"], stacks.number(entry.get("frames")))
            for device, history in enumerate(snapshot["device_traces"])
            for entry in history[-MAX_ENTRIES:]
            if entry["action"] in ("alloc", "oom") and 1000 * entry["time_us"] >= since_ns
        ]
        tensors, pools = known_tensors(self._torch), pools_of(snapshot["segments"])
        return AllocatorRecord(tensors, pools, tuple(requests), tuple(stacks.frames), tuple(stacks.stacks))

    def is_failing(self) -> bool:
        """Whether an out-of-memory error is passing through, or has ended the program."""
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        is_new = isinstance(error, self._torch.cuda.OutOfMemoryError) and error is not self._earlier_error
        return is_new and self._torch.cuda.is_initialized()

    def save_snapshot(self, path: Path) -> None:
        tensors = [list(msgspec.structs.astuple(each)) for each in known_tensors(self._torch)]
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged(path) as draft, open(draft, "wb") as file:
            pickle.dump({**self._snapshot(), SNAPSHOT_KEY: tensors}, file)

    def _snapshot(self) -> Any:
        cuda = self._torch.cuda
        return cuda.memory._snapshot() if cuda.is_initialized() else {"segments": [], "device_traces": []}
