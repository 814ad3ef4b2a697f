"""graphprof diff"""

from dataclasses import replace

import click

from graphprof.analysis.gate import judge_diff
from graphprof.analysis.memory.gate import MEMORY, of_change
from graphprof.api.analyze import request_of
from graphprof.api.diff import compare_runs
from graphprof.api.outputs import PAGE, check_output
from graphprof.cli import gates, output


@click.command("diff", short_help="Say whether a change made the step slower or faster.")
@click.argument("before")
@click.argument("after")
@output.json_option
@output.markdown_option
@output.html_option
@output.force_option
@output.telemetry_option
@output.window_options
@gates.diff_option
@output.verbose_option
def command(
    before: str,
    after: str,
    as_json: bool,
    markdown: bool,
    html: str | None,
    force: bool,
    logs: tuple[str, ...],
    steps: str | None,
    between: str | None,
    within: str | None,
    limits: dict[str, float],
    verbose: bool,
) -> int:
    """Say whether AFTER is slower or faster than BEFORE at equal clock, and what moved.

    Each is a trace, a folder of ranks, or a report saved by `analyze --json`.

    Example: graphprof diff baseline.json graphprof_traces/ --fail-on slower=3
    """
    output.check_one_format(as_json, markdown)
    request = request_of(logs, steps, between, within)
    if html is not None:
        check_output(html, PAGE, [before, after, *logs], force=force)
    with output.progress_bar("Reading") as progress:
        diff, inputs = compare_runs(before, after, request, progress, will_draw=html is not None)
    judged = (
        of_change(diff.memory, most) if kind == MEMORY else judge_diff(diff, most) for kind, most in limits.items()
    )
    diff = replace(diff, gates=tuple(judged))
    has_page = html is None or output.written(lambda: output.write_html(diff, html, inputs))
    output.emit(diff, as_json=as_json, markdown=markdown, verbose=verbose)
    for error in diff.errors:
        output.complain(f"{error.path}: {error.message}")
    status = gates.announce(diff.gates)
    return output.BAD_INPUT if diff.errors or not has_page else status
