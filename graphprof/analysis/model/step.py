"""One GPU's step as it would run with no profiler. Taking the profiler's cost out is the first rewrite."""

import dataclasses
from functools import cached_property
from typing import Literal

import numpy as np

from graphprof.analysis.findings.dataloader import has_workers
from graphprof.analysis.model import stretch
from graphprof.analysis.model.build import OFF_THE_CORES, PROMPT_NS, build
from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.model.rates import Rates, gaps_in_a_graph
from graphprof.analysis.model.simulate import simulate
from graphprof.analysis.totals import Totals
from graphprof.common.units import US
from graphprof.trace.model import Floats, HostKind, Ints, Mask

# The share of the host's time in the framework that is left with torch's profiler off, by what the profiler recorded.
LEFT_WITH_OPS, LEFT_WITH_SHAPES, LEFT_WITH_STACKS = 0.65, 0.55, 0.42
LEFT_WITH_CALLS = 0.75  # CUDA activity alone
# That share differs between programs and hosts by about this factor, and a step between two runs by this much.
LEFT_SPREAD, STEP_NOISE = 1.3, 0.03
UNUSUAL = 3  # in such spreads
SEARCH_STEPS = 12
# A step that comes this close to the measured one is given as that step. The rest is the profiler's cost on the GPU.
SAME_STEP = 0.06
# With graphs off in the trace, a host that is this much faster without the profiler was replaying graphs.
REPLAYING_LEFT = 0.15
GRAPH_NODE_DOUBT_NS = 400  # an H100 and an H200 differed by this much in what a graph's node costs
# Taking a batch that is ready costs far less than this share of the step, so a longer wait is for the workers.
WORKER_BOUND_SHARE = 0.1
LONGEST_LAUNCH = 4  # times the median. A longer time before a launch is that of the loop around the step
# Python that makes a call at least this often spends much of its time in the profiler. A bare loop is not slowed.
SLOWEST_FRAME_NS = 10 * US
FULL_SHARE = 0.95  # of the step. The rest of a stream that is always busy is the gaps in its work

Basis = Literal["measured", "estimated", "traced"]


class Step:
    """`graph` is where every remedy starts from. Times are for one step, or for the window if it has none."""

    def __init__(self, totals: Totals) -> None:
        self.totals, self.device = totals, totals.diagnosis.device
        self.stretch = stretch.choose(totals)
        self.nodes, self._traced = build(totals, self.stretch)
        self.rates = Rates(totals.diagnosis.kernels, self._traced)
        self.steps = len(self.stretch.steps)
        record = self.device.trace.record
        self.measured_ns = record.unprofiled_step_ns if record and self.steps else None
        replayed_ns = simulate(self._traced)
        self.replay_error = replayed_ns / max(self.stretch.end - self.stretch.start, 1) - 1
        self._traced = self._paced_by_loader(self._traced, replayed_ns)

        self.host_left = self._fit_host()
        self.program_has_graphs = self.device.traits.graphs_were_off and self.host_left < REPLAYING_LEFT
        self.graph = self.confined(self._traced, self._unprofiled(self.host_left))
        played_ns = max(simulate(self.graph), 1)
        self.basis: Basis = "estimated" if played_ns < (1 - STEP_NOISE) * replayed_ns else "traced"
        whole_ns = totals.report.step_ns if self.steps else totals.report.span_ns
        # A step that is given "as traced" has the trace's own figure.
        traced_ns = played_ns if self.basis == "traced" else replayed_ns
        self._scale, self._rest_ns = (whole_ns or 0) / max(traced_ns, 1), 0.0
        if self.measured_ns and abs(played_ns / self.steps / self.measured_ns - 1) <= SAME_STEP:
            self.basis, self._scale = "measured", self.measured_ns / played_ns
        elif not self.steps:  # the rest of the window is not modelled, and its idle time is no part of these kernels
            self._scale = self.repeats
            self._rest_ns = totals.report.span_ns - self.repeats * traced_ns
        self.ns = self.time(self.graph)

    def time(self, graph: StepGraph) -> int:
        return max(round(self._scale * simulate(graph) + self._rest_ns), 0)

    def time_range(self, graph: StepGraph) -> tuple[int, int]:
        """With what was guessed at its shortest and at its longest: the new kernels, and the host with no profiler."""
        before, spread = self.graph, self.rates.spread
        # Of a host that was measured, only what the remedies change is in doubt.
        is_known = self._is_host_measured & (graph.dispatch == before.dispatch)
        host = graph.dispatch * ~is_known * (LEFT_SPREAD - 1)
        node = (graph.gap != before.gap) * graph.launches * GRAPH_NODE_DOUBT_NS
        low, high = (
            dataclasses.replace(
                graph,
                length=np.maximum(np.where(graph.guessed, graph.length * spread**sign, graph.length) + sign * node, 0),
                dispatch=graph.dispatch + sign * host,
            )
            for sign in (-1, 1)
        )
        return round(self.time(low) * (1 - STEP_NOISE)), round(self.time(high) * (1 + STEP_NOISE))

    def pace_setter(self, graph: StepGraph) -> str | None:
        """What leaves faster kernels nothing to gain, by filling a stream for all of the step."""
        kinds = {"copies": self.nodes.copies(*OFF_THE_CORES), "collectives": self.nodes.of_class("collective")}
        fullest_ns = {
            name: np.bincount(graph.lane[nodes], graph.length[nodes]).max()
            for name, nodes in kinds.items()
            if nodes.any()
        }
        if not fullest_ns:
            return None
        full_ns = FULL_SHARE * simulate(graph)
        return next((name for name, ns in fullest_ns.items() if ns >= full_ns), None)

    def confined(self, before: StepGraph, after: StepGraph) -> StepGraph:
        """A rewrite, kept to the window. One in several pieces has other work between them, which stays as it is."""
        outside = ~self.nodes.in_window
        if self.steps or not outside.any():
            return after
        columns = {name: column for name, column in vars(before).items() if name not in ("awaited", "waiter")}
        return after.changed(outside, **{name: column for name, column in columns.items() if np.ndim(column)})

    @cached_property
    def repeats(self) -> float:
        """How many times the window holds what is modelled."""
        if self.steps:
            return len(self.totals.main_steps) / self.steps
        modelled = int(np.count_nonzero(self.nodes.is_work & self.nodes.in_window))
        return max(int(np.count_nonzero(self.totals.window.rows & ~self.device.probes)) / max(modelled, 1), 1)

    @cached_property
    def launch_ns(self) -> float:
        """What the host usually spends on one launch. It is the measure of this host's speed."""
        return self._usual_dispatch(self.nodes.is_kernel)

    @cached_property
    def op_launch_ns(self) -> float:
        """What the host usually spends on a launch from Python: the first of an op in the forward pass."""
        nodes = self.nodes
        return self._usual_dispatch(nodes.is_kernel & nodes.begins_op & ~nodes.is_frameworks_own) or self.launch_ns

    def _usual_dispatch(self, nodes: Mask) -> float:
        times = self.graph.dispatch[nodes & ~self.nodes.is_replayed]
        return float(np.minimum(times, LONGEST_LAUNCH * np.median(times)).mean()) if len(times) else 0.0

    @cached_property
    def _is_host_measured(self) -> bool:
        """Only a step that waits for the host says how fast the host is."""
        slower = dataclasses.replace(self.graph, dispatch=self.graph.dispatch * LEFT_SPREAD)
        return self.basis == "measured" and self.time(slower) > (1 + SAME_STEP) * self.ns

    def _paced_by_loader(self, graph: StepGraph, traced_ns: float) -> StepGraph:
        """Workers deliver at a pace of their own, so time saved elsewhere only makes the wait for them longer."""
        waits = self.nodes.host_time_in(self.totals.diagnosis.host.time.doing["dataloader"])
        if waits.sum() < WORKER_BOUND_SHARE * traced_ns or not self.totals.idle["dataloader"].total:
            return graph
        return dataclasses.replace(graph, floor=traced_ns) if has_workers(self.totals) else graph

    def _fit_host(self) -> float:
        """The share of the host's time that is left: the usual one, moved as far as the measured step asks."""
        usual = self._usual_left()
        if not self.measured_ns:
            return usual
        wanted = self.measured_ns * self.steps

        def misfit(left: float) -> float:
            off = np.log(max(simulate(self._unprofiled(left)), 1) / wanted) / STEP_NOISE
            # A program with graphs needs almost no host, which is no reason to doubt the measured step.
            is_replaying = self.device.traits.graphs_were_off and left < REPLAYING_LEFT
            return off**2 + (UNUSUAL if is_replaying else np.log(left / usual) / np.log(LEFT_SPREAD)) ** 2

        if abs(simulate(self._unprofiled(usual)) / wanted - 1) <= STEP_NOISE / 2:
            return usual
        low, high = np.log(REPLAYING_LEFT / 10), 0.0
        for _ in range(SEARCH_STEPS):  # the step grows with the host's time, so a bisection finds where they agree
            middle = (low + high) / 2
            low, high = (low, middle) if simulate(self._unprofiled(np.exp(middle))) > wanted else (middle, high)
        return min(np.geomspace(usual, np.exp(high), 5).tolist(), key=misfit)

    def _usual_left(self) -> float:
        trace, traits = self.device.trace, self.device.traits
        if trace.profiler != "kineto" or not traits.is_torch:
            return 1.0
        if traits.has_stacks:
            return LEFT_WITH_STACKS
        if trace.details.distinct_inputs:
            return LEFT_WITH_SHAPES
        return LEFT_WITH_OPS if len(self.device.activity.op_rows) else LEFT_WITH_CALLS

    def _unprofiled(self, left: float) -> StepGraph:
        graph = self._traced
        own_time, python = self._profilers_time
        graph = dataclasses.replace(
            graph, dispatch=graph.dispatch * left, other=graph.other - own_time - python * (1 - left)
        )
        # The driver tells the profiler of each call, before the work starts and after a wait ends.
        in_driver = max(left, self._usual_left())
        graph = graph.changed(self._is_prompt_wait, length=graph.length * in_driver)
        graph = graph.changed(graph.latency <= 2 * PROMPT_NS, latency=graph.latency * in_driver)
        if self.device.traits.graphs_were_off and left < REPLAYING_LEFT:
            graph = graph.changed(self.nodes.is_work, gap=gaps_in_a_graph(graph))
        return graph

    @cached_property
    def _is_prompt_wait(self) -> Mask:
        """The waits whose return is the driver's and the profiler's time alone, with no copy in it."""
        return ~self.nodes.is_work & (self._traced.length <= PROMPT_NS)

    @cached_property
    def _profilers_time(self) -> tuple[Floats, Floats]:
        """The time that the profiler owns to, and the time in Python that it slowed by recording each call."""
        nodes, doing = self.nodes, self.totals.diagnosis.host.time.doing
        makes_calls = self._frames() * SLOWEST_FRAME_NS >= nodes.host_to - nodes.host_from
        python = nodes.host_time_in(doing["python"]) * makes_calls * ~nodes.is_frameworks_own
        return nodes.host_time_in(self.device.activity.profiler_overhead), python

    def _frames(self) -> Ints:
        """How many Python calls the host began before each node."""
        host, nodes = self.device.trace.host, self.nodes
        low, high = np.searchsorted(host.start, [nodes.host_from[0], nodes.host_to[-1]])
        starts = host.start[low:high][host.kind[low:high] == HostKind.PYTHON]
        return np.searchsorted(starts, nodes.host_to) - np.searchsorted(starts, nodes.host_from)
