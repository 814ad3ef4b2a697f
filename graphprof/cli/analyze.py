"""graphprof analyze"""

import contextlib
import os
from dataclasses import replace

import click

from graphprof.analysis.gate import judge_report
from graphprof.api.analyze import request_of
from graphprof.api.inputs.gather import gather
from graphprof.api.inputs.timelines import with_evidence
from graphprof.api.inputs.workers import dask_executor
from graphprof.api.outputs import PAGE, check_output
from graphprof.cli import gates, output
from graphprof.results.report import Report, has_content


@click.command("analyze", short_help="Say where a trace's GPU time went, and what to fix first.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@output.json_option
@output.markdown_option
@output.html_option
@output.force_option
@output.telemetry_option
@output.window_options
@click.option(
    "--what-if",
    multiple=True,
    metavar="REMEDY[,REMEDY]",
    help="Predict the step with these remedies together, such as bf16,compile. Repeat it for other sets.",
)
@gates.report_option
@click.option("--scheduler", metavar="ADDRESS", help="Read the files on this Dask cluster's workers.")
@output.verbose_option
def command(
    paths: tuple[str, ...],
    as_json: bool,
    markdown: bool,
    html: str | None,
    force: bool,
    logs: tuple[str, ...],
    steps: str | None,
    between: str | None,
    within: str | None,
    what_if: tuple[str, ...],
    limits: dict[str, float],
    scheduler: str | None,
    verbose: bool,
) -> int:
    """Say where a trace's GPU time went, and what to fix first. Many files or a folder give one summary.

    Example: graphprof analyze graphprof_traces/ --html report.html
    """
    output.check_one_format(as_json, markdown)
    request = request_of(logs, steps, between, within, what_if)
    if html is not None:
        check_output(html, PAGE, [*paths, *logs], force=force)
    cluster = dask_executor(scheduler) if scheduler else contextlib.nullcontext()
    with cluster as executor, output.progress_bar("Reading") as progress:
        report = gather(paths, request, executor=executor, progress=progress)
    report = replace(report, gates=judge_report(report, limits))
    has_page = html is None or not has_content(report) or output.written(lambda: _write_page(report, html, logs))
    output.emit(report, as_json=as_json, markdown=markdown, verbose=verbose)
    for error in report.errors:
        output.complain(f"{error.path}: {error.message}")
    if as_json and report.traces and paths[-1].endswith(".json") and not os.path.exists(paths[-1]):
        output.complain(f"--json takes no file's name. To save the report, write --json > {paths[-1]}")
    # A job whose profiler records nothing must not pass its gates for good.
    has_work = any(trace.devices or trace.memory or (trace.cpu and trace.cpu.typical_step) for trace in report.traces)
    if empty := limits and report.traces and not has_work:
        output.complain(f"{report.traces[0].path}: holds no GPU work, so --fail-on has nothing to judge")
    status = gates.announce(report.gates) if has_content(report) and not empty else 0
    return output.BAD_INPUT if report.errors or empty or not has_page else status


def _write_page(report: Report, path: str, logs: tuple[str, ...]) -> None:
    drawn = with_evidence(report, logs)
    inputs = [each.path for each in report.traces] + [each.path for each in report.errors]
    output.write_html(drawn, path, [*inputs, *report.left_out])
    for trace, with_hints in zip(report.traces, drawn.traces, strict=True):
        for hint in with_hints.notes[len(trace.notes) :]:
            output.complain(f"{path}: {hint}")
