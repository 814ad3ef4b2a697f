"""The other ranks of a distributed job. They are spoken to through its store, since a collective cannot time out."""

import functools
import json
import time
from collections.abc import Iterable
from typing import Any, NoReturn

from graphprof.common.errors import GraphprofError
from graphprof.switches import ranks
from graphprof.switches.undo_log import UndoLog

# Ranks that keep step by collectives reach one line within a step or two of each other.
LONGEST_WAIT_S = 10.0
_POLL_S = 0.02
# How the names of a process group's methods begin, if they wait for another rank.
_COLLECTIVES = ("all", "barrier", "broadcast", "gather", "monitored_barrier", "recv", "reduce", "scatter", "send")
# These start their collectives from C++, where no patch sees them.
_DISTRIBUTED_CLASSES = {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule", "DTensor"}


class Peers:
    def __init__(self, torch: Any) -> None:
        """Waits for the other ranks, if there are any."""
        self._torch, self._size = torch, ranks.joined_world_size() or 1
        self._messages = 0
        self.are_together = self._size > 1 and self._meet()
        self._are_absent = self._size > 1 and not self.are_together

    def _meet(self) -> bool:
        """The first to see all the ranks, or to tire of waiting, decides for all, and opens the next meeting."""
        distributed = self._torch.distributed
        self._store, self._rank = distributed.distributed_c10d._get_default_store(), distributed.get_rank()
        self._meeting = f"graphprof.tune/{self._store.add('graphprof.tune', 0)}"
        came, verdict = f"{self._meeting}/came", f"{self._meeting}/verdict"
        is_last = self._store.add(came, 1) == self._size
        deadline = time.monotonic() + LONGEST_WAIT_S
        while not is_last and self._store.add(came, 0) < self._size and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        own = f"{self._store.add(came, 0) >= self._size} by {self._rank}"
        decided = self._store.compare_set(verdict, "", own).decode()
        if decided == own:
            self._store.add("graphprof.tune", 1)
        return decided.startswith("True")

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value, in their order. It must be JSON."""
        if not self.are_together:
            return [value]
        self._messages += 1
        key = f"{self._meeting}/{self._messages}"
        self._store.set(f"{key}/{self._rank}", json.dumps(value))
        return [json.loads(self._store.get(f"{key}/{rank}")) for rank in range(self._size)]

    def forbid_collectives(self, log: UndoLog) -> None:
        """If this rank tunes alone, a collective raises before it is sent."""
        if not self._are_absent:
            return
        for name in list(vars(group := self._torch.distributed.ProcessGroup)):
            if name.removeprefix("_").startswith(_COLLECTIVES):
                log.replace(group, name, functools.partial(_refuse, f"the collective {name.lstrip('_')}"))

    def check(self, parts: Iterable[object]) -> None:
        """Raises if this rank tunes alone, and one of these modules or tensors would start a collective."""
        kinds = {base.__name__ for part in parts for base in type(part).__mro__} if self._are_absent else set()
        if found := kinds & _DISTRIBUTED_CLASSES:
            _refuse(f"the collectives of a {min(found)}")


def _refuse(what: str, /, *args: object, **kwargs: object) -> NoReturn:
    raise GraphprofError(
        f"The step holds {what}, and the other ranks did not call tune() within {LONGEST_WAIT_S:g} s. "
        "Call it on every rank at the same point, or tune in a job of one process"
    )
