"""The host waits for a batch."""

import dataclasses
from functools import cached_property

from graphprof.analysis.findings.dataloader import loader_place, rare_waits, words
from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.remedies.base import HostRemedy, Words, longest
from graphprof.trace.intervals import Intervals

_CODE = """# Each worker would yield all of an IterableDataset, unless it shards itself by get_worker_info().
is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
workers = 0 if is_stream else 8
loader = torch.utils.data.DataLoader(dataset, **your_options, num_workers=workers, persistent_workers=workers > 0)"""
_PERSISTENT = "loader = torch.utils.data.DataLoader(dataset, **your_options, persistent_workers=True)"


class FasterLoader(HostRemedy):
    name, cause = "faster_loader", "dataloader"

    @cached_property
    def waited(self) -> Intervals:
        return self.totals.idle["dataloader"]

    @cached_property
    def time(self) -> Intervals:
        return self.totals.diagnosis.host.time.doing["dataloader"] | self.waited

    def why_not(self) -> str | None:
        return None if self.waited.total else "the GPU never waited for a data loader"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        return dataclasses.replace(super().rewrite(graph), floor=0)

    def words(self) -> Words:
        (where, place), (problem, advice) = loader_place(self.totals), words(self.totals)
        code = self.for_torch(_PERSISTENT if rare_waits(self.totals) else _CODE)
        return Words(where, problem, advice, longest(self.waited), "With each batch ready in time", code, place)
