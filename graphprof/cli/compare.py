"""graphprof compare"""

import click

from graphprof.api.compare import compare
from graphprof.cli import output


@click.command("compare", short_help="Name a graphed trace's kernels by an eager trace's ops.")
@click.argument("graphed")
@click.argument("eager", required=False)
@output.json_option
@output.html_option
@click.option(
    "-o", "--output", "named", metavar="FILE", help="Write the graphed trace with op names: .json[.gz] or .pftrace."
)
@output.verbose_option
def command(graphed: str, eager: str | None, as_json: bool, html: str | None, named: str | None, verbose: bool) -> None:
    """Name a graphed trace's kernels by the ops of an eager one. EAGER is optional if GRAPHED holds its own capture.

    Example: graphprof compare graphs_on.json.gz graphs_off.json.gz
    """
    comparison = compare(graphed, eager)
    output.emit(comparison, as_json=as_json, verbose=verbose)
    if html is not None:
        output.write_html(comparison, html, [each.path for each in (comparison.graphed, comparison.eager) if each])
    if named is not None:
        from graphprof.api.export import write_named_trace

        write_named_trace(comparison, named)
