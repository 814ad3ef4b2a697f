"""Compiled code stops at something that Dynamo cannot trace, runs it in Python, and checks its guards again."""

from functools import cached_property

import numpy as np

from graphprof.analysis.compiling import Regions
from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.remedies.base import Remedy, Words, longest
from graphprof.common.units import count, duration
from graphprof.trace.intervals import Intervals


class NoGraphBreak(Remedy):
    name, cause, is_estimate = "no_graph_break", "launch", True

    @cached_property
    def _regions(self) -> Regions:
        return Regions(self.device.activity)

    @cached_property
    def _time(self) -> Intervals:
        """Long stretches of Python are the program's own work, which stays."""
        time = self._regions.break_time
        return self.totals.window.clip(time & self.totals.diagnosis.host.time.doing["launch"]) if len(time) else time

    def why_not(self) -> str | None:
        return None if self._time.total else "the trace shows no graph break"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        removed = self.nodes.host_time_in(self._time) * self.step.host_left
        return graph.changed(removed > 0, dispatch=np.maximum(graph.dispatch - removed, 0))

    def words(self) -> Words:
        breaks = self._regions.breaks(self.totals.window.time)
        problem = f"The host spent {duration(self._time.total)} in all leaving compiled code and entering it again"
        if breaks and breaks[0].reason:
            where = f"the graph break at {breaks[0].where}"
            problem += f", at {count(len(breaks), 'graph break')} such as {breaks[0].where}: {breaks[0].reason}"
        else:
            where = "graph breaks"
        advice = "Move what Dynamo cannot trace out of the compiled function. With fullgraph=True a break is an error."
        code = self.for_torch("forward = torch.compile(forward, fullgraph=True)")
        return Words(where, f"{problem.rstrip('.')}.", advice, longest(self._time), "Without them", code)
