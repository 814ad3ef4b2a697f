"""The host launches small kernels more slowly than the GPU runs them."""

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base.host import spans
from graphprof.analysis.fixes.proposal import Proposal, is_worth_it, longest
from graphprof.analysis.forecast import blockers, mid_step
from graphprof.analysis.graphs.coverage import MOSTLY_GRAPHED
from graphprof.analysis.idle.what_if import Change
from graphprof.analysis.totals import Totals
from graphprof.common.units import count, duration, percent
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CallRole, Ints, Mask

# A wait for fewer launches than this shows no habit. A graph replay stands for a whole step, so fewer of those do.
MIN_LATE_KERNELS = 20
MIN_LATE_REPLAYS = 3
# An op with less of the wait than this is not the place: the cost is spread over the whole step.
MIN_PLACE_SHARE = 0.5
# Launching is the main cause if the GPU waited this many times longer for it than for any other.
MAIN_CAUSE_FACTOR = 2
# A graph also closes the short gaps after launches, which with tiny kernels are about as long as the waits for them.
MAX_GAIN_FACTOR = 2
ALL_GRAPHED = 0.98  # of kernel time

_TORCH_GRAPHS = ' (torch.cuda.graph; torch.compile\'s mode="reduce-overhead" saves less if it covers only a part)'


def propose(totals: Totals) -> Proposal | None:
    device, waited = totals.diagnosis.device, totals.host_idle["launch"]
    if len(rests := totals.diagnosis.idle["cooldown"]):  # the first launch after a rest is always late
        waited -= device.idle[rests.within(device.idle.start, device.idle.end) > 0]
    if not is_worth_it(totals.report, MAX_GAIN_FACTOR * waited.total):
        return None
    late, index = np.unique(device.next_work(waited.end), return_inverse=True)
    waits, replayed = np.bincount(index, waited.lengths), np.isin(late, totals.diagnosis.replays.rows)
    between_replays = 2 * waits[replayed].sum() > waits.sum() or totals.report.graphed_share >= ALL_GRAPHED
    # A replay's kernels share its correlation id, and all of them are one launch.
    launches = len(np.unique(np.where(replayed, device.work.correlation[late], -1 - late)))
    if launches < (MIN_LATE_REPLAYS if between_replays else MIN_LATE_KERNELS):
        return None
    by_ops = device.origins_of(late).op >= 0
    where, clause = _place(totals, late, waits, by_ops)
    times = f"it waited {count(launches, 'time')}, {duration(waited.total / launches)} on average"
    if between_replays:
        problem = f"The GPU runs out of work between graph replays: {times}."
        advice = "Put more work into each graph, such as several steps, or cut the host's code between replays."
        return Proposal(
            "between graph replays", problem, advice, _change(totals, waited), longest(waited), "Without that wait"
        )
    problem = f"The host launches kernels more slowly than the GPU runs them: {times}{clause}."
    advice = _remedy(totals, by_torch=device.traits.is_torch and bool(2 * waits[by_ops].sum() > waits.sum()))
    change = _change(totals, waited)
    condition = "As a graph" if change.as_graph else "Without that wait"
    return Proposal(where, problem, advice, change, longest(waited), condition)


def _change(totals: Totals, waited: Intervals) -> Change:
    host, report = totals.diagnosis.host, totals.report
    others = [ns for cause, ns in report.host_ns.items() if cause != "launch"]
    if waited.total < MAIN_CAUSE_FACTOR * max(*others, report.gap_ns["dataloader"], report.gap_ns["cooldown"]):
        # A faster host would also hide the other causes behind GPU work, but that saving belongs to their own fixes.
        return Change(host_time=waited)
    replaying = spans(totals.diagnosis.device.trace.calls, host.time.calls(CallRole.GRAPH_LAUNCH))
    # A graph cannot hold a sync, so those in the middle of a step go too. The remedy says so.
    syncs = mid_step(totals.diagnosis, totals.main_steps, host.time.syncs) if report.graphs.blockers else None
    return Change(host_time=host.time.doing["launch"] - replaying, syncs=syncs, as_graph=True)


def _place(totals: Totals, late: Ints, waits: Ints, by_ops: Mask) -> tuple[str, str]:
    """The fix's `where`, and a clause for its message. The wait before a kernel counts for the op that launched it."""
    if by_ops.any():
        found = places.of_work(totals.diagnosis.device, late[by_ops], waits[by_ops])
        if (share := found.costs[0] / waits.sum()) >= MIN_PLACE_SHARE:
            return found.first, f", and {percent(share)} of that for {found.first}"
    return "throughout the step" if totals.report.steps else "throughout", ""


def _remedy(totals: Totals, *, by_torch: bool) -> str:
    graphs, traits = totals.report.graphs, totals.diagnosis.device.traits
    if graphs.skips and graphs.coverage < MOSTLY_GRAPHED:
        return f"Inductor skipped its CUDA graphs. Remove the reason: {graphs.skips[0].splitlines()[0]}"
    # The report lists blockers only for a step that is mostly eager.
    in_the_way = graphs.blockers or (blockers(totals.diagnosis, totals.main_steps) if graphs.coverage else ())
    first = f" First remove what blocks a capture: {in_the_way[0].where}." if in_the_way else ""
    if graphs.coverage:
        outside = f", starting with {places.briefly(graphs.outside[0].name)}" if graphs.outside and by_torch else ""
        held = percent(totals.report.graphed_share)
        return f"Graphs hold {held} of kernel time. Bring the rest into one graph{outside}.{first}"
    if traits.is_llama_cpp:
        return "Let llama.cpp use its CUDA graphs: run it without `graphprof run` and GGML_CUDA_DISABLE_GRAPHS."
    if traits.is_server:
        return "Turn the server's graphs on. If they are on, have it capture them for batches of this size and kind."
    how = _TORCH_GRAPHS if by_torch and traits.has_torch_cuda else ""
    if traits.graphs_were_off and not traits.has_unprofiled_step:
        return f"If the program has graphs, this is the cost of recording with them off. If not, add them{how}.{first}"
    return f"Run the step as a {traits.graph_name}{how}.{first}"
