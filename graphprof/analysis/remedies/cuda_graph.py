"""The host launches small kernels more slowly than the GPU runs them. A graph launches them all at once."""

from functools import cached_property

import numpy as np

from graphprof.analysis import libraries, places
from graphprof.analysis.blockers import blockers
from graphprof.analysis.graphs.coverage import MOSTLY_GRAPHED
from graphprof.analysis.model.build import START_LATENCY_NS
from graphprof.analysis.model.graph import HOST, StepGraph
from graphprof.analysis.model.rates import gaps_in_a_graph
from graphprof.analysis.remedies.base import Remedy, Words, longest
from graphprof.analysis.remedies.no_sync import without_reads
from graphprof.common.units import MS, US, count, duration, percent
from graphprof.results.advice import Blocker, Place
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Ints, Mask

# Fewer launches than this show no habit. A replay stands for a whole step, so fewer of those do.
MIN_KERNELS, MIN_REPLAYS = 20, 3
# A step with more reads than this, and more than one for every few launches, computes on the host. No graph holds that.
MOST_READS, LAUNCHES_A_READ = 8, 5
MAX_UNKNOWN_SHARE = 0.25  # of the time; with more, a forecast would mostly repeat what the trace lacks
REPLAY_NS = 5 * US  # the host's time for a replay, whatever its size, or for another bare call
# An op with less of the wait than this is not the place: the cost is spread over the whole step.
MIN_PLACE_SHARE = 0.5
MOST_CAPTURED_PYTHON_NS = 1 * MS
ALL_GRAPHED = 0.98  # of kernel time

CODE = """stream = torch.cuda.Stream()
stream.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(stream):
    for _ in range(3):  # real steps, in which the libraries set themselves up
        step(fixed_batch)
torch.cuda.current_stream().wait_stream(stream)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    fixed_result = step(fixed_batch)

def graphed_step(batch):
    fixed_batch.copy_(batch)
    graph.replay()
    return fixed_result.clone()"""


class CudaGraph(Remedy):
    name, cause, is_broad = "cuda_graph", "launch", True

    @cached_property
    def _reads(self) -> Mask:
        """A graph cannot hold a wait, so those in the middle of a step go too. With no steps, none is known to."""
        return (self.step.graph.lane == HOST) & self.nodes.is_mid_step & bool(self.step.steps)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("no_sync",) if self._reads.any() else ()

    def why_not(self) -> str | None:
        report, nodes = self.totals.report, self.nodes
        if self.step.program_has_graphs or report.graphs.coverage >= MOSTLY_GRAPHED:
            return "the program has graphs already"
        if report.share(report.gap_ns["unknown"]) > MAX_UNKNOWN_SHARE:
            return "too much of the time has no known cause"
        reads, launches = np.count_nonzero(self.step.graph.lane == HOST), np.count_nonzero(nodes.is_work)
        if reads > MOST_READS * max(self.step.steps, 1) and reads * LAUNCHES_A_READ > launches:
            return "the host waits for the GPU after nearly every launch, which no graph can hold"
        return None if self.step.steps or report.kernels >= MIN_KERNELS else "the trace has too few launches"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        nodes = self.nodes
        captured = nodes.is_mid_step & nodes.is_work
        is_first = captured & (np.diff(np.maximum.accumulate(np.where(captured, nodes.step, -1)), prepend=-1) != 0)
        # What the host did around the uploads and the last read belonged to the step, such as zero_grad().
        dispatch = np.minimum(graph.dispatch, REPLAY_NS)
        graph = graph.changed(~nodes.is_mid_step | is_first, dispatch=dispatch)
        graph = graph.changed(is_first, latency=np.minimum(graph.latency, START_LATENCY_NS))
        # A replay runs no Python. A long stretch of it is taken to be work that the program needs, and stays.
        # An op's stall goes if it comes in a usual step. With no steps, it may be one that a capture would pay too.
        other = graph.other - nodes.host_time_in(self.totals.diagnosis.host.time.doing["stall"]) * bool(self.step.steps)
        other *= other > MOST_CAPTURED_PYTHON_NS
        graph = graph.changed(captured & ~is_first, dispatch=0, latency=0, gap=gaps_in_a_graph(graph), other=other)
        return without_reads(nodes, graph.changed(self._reads, dispatch=0), self._reads)

    @cached_property
    def _late(self) -> tuple[Intervals, Ints, Ints]:
        """The GPU's waits for launches, the rows that it waited for, and how long for each."""
        waited, device = self.totals.host_idle["launch"] | self.totals.host_idle["sync"], self.device
        if len(rests := self.totals.diagnosis.idle["cooldown"]):  # the first launch after a rest is always late
            waited -= device.idle[rests.within(device.idle.start, device.idle.end) > 0]
        late, index = np.unique(device.next_work(waited.end), return_inverse=True)
        return waited, late, np.bincount(index, waited.lengths, len(late))

    def words(self) -> Words:
        (waited, late, waits), step = self._late, self.step
        kernels = np.count_nonzero(self.nodes.is_kernel) / step.steps if step.steps else self.totals.report.kernels
        each = f"{count(round(kernels), 'kernel')}{' a step' if step.steps else ''}"
        problem = f"The host launches {each} one by one, at {duration(round(step.launch_ns))} each"
        where, place = "throughout the step" if step.steps else "throughout", Place()
        if (by_ops := self.device.origins_of(late).op >= 0).any():
            found = places.of_work(self.device, late[by_ops], waits[by_ops])
            place = Place(found.place.file, found.place.line, found.place.function)
            if (share := found.costs[0] / waits.sum()) >= MIN_PLACE_SHARE:
                where, place = found.first, found.place
                problem += f", and {percent(share)} of the GPU's wait is for {found.first}"
        advice, code = self._advice()
        example = longest(waited) if len(waited) else (step.stretch.start, step.stretch.end)
        return Words(where, f"{problem}.", advice, example, "As a graph", code, place)

    def _advice(self) -> tuple[str, str | None]:
        graphs, traits = self.totals.report.graphs, self.traits
        if graphs.skips:
            return f"Inductor skipped its CUDA graphs. Remove the reason: {graphs.skips[0].splitlines()[0]}", None
        if traits.is_llama_cpp:
            return (
                "Let llama.cpp use its CUDA graphs: run it without `graphprof run` and GGML_CUDA_DISABLE_GRAPHS.",
                None,
            )
        if traits.is_xla:
            return (
                "XLA makes its own graphs. Give it the step as one function (jax.jit, or tf.function with "
                "jit_compile=True), and launch the next step before waiting for a result.",
                None,
            )
        if traits.is_server:
            return (
                "Turn the server's graphs on. If they are on, have it capture them for batches of this size and kind.",
                None,
            )
        advice = f"Run the step as a {traits.graph_name}."
        if traits.graphs_were_off and not traits.has_unprofiled_step:
            advice = "If the program has graphs, this is the cost of recording with them off. If not, add them."
        advice += _in_the_way(graphs.blockers)
        if self.nodes.in_optimizer.any():
            advice += " A replay runs no Python, so a learning rate that changes must be a tensor."
        return advice, self.for_torch(CODE) if (self.nodes.origins.op >= 0).any() else None


class LongerGraph(CudaGraph):
    """The remedy for a step that is mostly in graphs, and waits for what lies between them."""

    name = "longer_graph"

    def why_not(self) -> str | None:
        report = self.totals.report
        if report.graphs.coverage < MOSTLY_GRAPHED:
            return "most of the step is in no graph"
        return (
            None
            if report.graphs.launches >= MIN_REPLAYS and len(self._late[0])
            else "the GPU does not wait between replays"
        )

    def rewrite(self, graph: StepGraph) -> StepGraph:
        if self.totals.report.graphs.coverage < ALL_GRAPHED:
            return super().rewrite(graph)
        return graph.changed(self.nodes.is_work, dispatch=np.minimum(graph.dispatch, REPLAY_NS))

    def words(self) -> Words:
        (waited, late, _), report = self._late, self.totals.report
        # A replay's kernels share its correlation id, and all of them are one launch.
        launches = len(np.unique(self.device.work.correlation[late]))
        times = f"it waited {count(launches, 'time')} in all, {duration(waited.total / launches)} on average"
        problem = f"The GPU runs out of work between graph replays: {times}."
        advice = "Put more work into each graph, such as several steps, or cut the host's code between replays."
        if report.graphs.coverage < ALL_GRAPHED:
            outside = report.graphs.outside
            first = f", starting with {places.briefly(outside[0].name)}" if outside and self.traits.is_torch else ""
            advice = (
                f"Graphs hold {percent(report.graphs.coverage)} of kernel time. Bring the rest into one graph{first}."
            )
            advice += _in_the_way(blockers(self.totals.diagnosis, self.totals.main_steps))
        return Words("between graph replays", problem, advice, longest(waited), "Without that wait")


def _in_the_way(found: tuple[Blocker, ...]) -> str:
    others = [each for each in found if each.cause != "optimizer"]
    first = ""
    if others:
        inside = others[0].inside
        first = f" First remove what blocks a capture: {others[0].where}{f', inside {inside}' if inside else ''}."
        first += " Make the distributions with validate_args=False." * libraries.validates(inside)
    return first + (" Make the optimizer with capturable=True." if len(others) < len(found) else "")
