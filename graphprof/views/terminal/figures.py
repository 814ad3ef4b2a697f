"""The lines under a GPU's bar: its step, what graphs would change, and where host and kernel time went."""

from collections.abc import Iterator

from rich.console import RenderableType

from graphprof.common.units import count, duration, percent, step_length
from graphprof.results.report import DeviceReport, TraceReport
from graphprof.views.terminal.busy import kernel_time
from graphprof.views.terminal.parts import MIN_LEGEND_SHARE, line
from graphprof.views.tokens import tokens_text

# A forecast within this of the step is no gain: the forecast itself is good to a few per cent.
MIN_GRAPH_GAIN = 0.04


def figures(device: DeviceReport, trace: TraceReport) -> Iterator[RenderableType]:
    if text := "; ".join(_step_and_graphs(device, trace)):
        yield line(f"{text[0].upper()}{text[1:]}.")
    if device.tokens_per_s:
        yield line(tokens_text(device))
    shares = {cause: device.share(ns) for cause, ns in device.host_ns.items()}
    if host := [f"{cause} {percent(share)}" for cause, share in shares.items() if share >= MIN_LEGEND_SHARE]:
        yield line(f"Waiting for the host: {', '.join(host)}.")
    yield from kernel_time(device)
    for reason in device.graphs.skips[:1]:
        yield line(f"Inductor skipped a graph: {reason.partition(chr(10))[0]}")


def _step_and_graphs(device: DeviceReport, trace: TraceReport) -> Iterator[str]:
    graphs, step = device.graphs, device.step_ns
    if device.is_too_short:
        step = None
    if step:
        phases = ", ".join(f"{phase} {duration(ns)}" for phase, ns in device.phase_step_ns.items())
        length = f": {phases}" if phases else f" of {step_length(step, device.step_range_ns)}"
        found = ", found from repetition" if any(each.inferred for each in device.steps) else ""
        yield f"{count(len(device.steps), 'step')}{length}{found}"
        if trace.session and trace.session.unprofiled_step_ns:
            step = trace.session.unprofiled_step_ns
            yield f"{duration(step)} with no profiler"
    if step and graphs.forecast_step_ns:
        step = next((model.step_ns for model in trace.models if model.device == device.id), step)
        blocked = f", but {graphs.blockers[0].where} blocks a capture" if graphs.blockers else ""
        helps = graphs.forecast_step_ns < (1 - MIN_GRAPH_GAIN) * step
        forecast = f"about {duration(graphs.forecast_step_ns)} as one graph{blocked}"
        yield forecast if helps else "no faster as one graph"
    if graphs.coverage:
        whole = "all work" if device.gap_ns["graph_hidden"] else "kernel time"
        yield f"graphs hold {percent(graphs.coverage)} of {whole}"
