"""graphprof compare"""

import click

from graphprof.api.compare import compare
from graphprof.api.outputs import PAGE, check_output
from graphprof.cli import output


@click.command("compare", short_help="Name a graphed trace's kernels by an eager trace's ops.")
@click.argument("graphed")
@click.argument("eager", required=False)
@output.json_option
@output.html_option
@click.option(
    "-o", "--output", "named", metavar="FILE", help="Write the graphed trace with op names: .json[.gz] or .pftrace."
)
@output.force_option
@output.verbose_option
def command(
    graphed: str, eager: str | None, as_json: bool, html: str | None, named: str | None, force: bool, verbose: bool
) -> int:
    """Name a graphed trace's kernels by the ops of an eager one. EAGER is optional if GRAPHED holds its own capture.

    Example: graphprof compare graphs_on.json.gz graphs_off.json.gz
    """
    given = [graphed] if eager is None else [graphed, eager]
    if html is not None:
        check_output(html, PAGE, given, force=force)
    if named is not None:
        from graphprof.api import export

        export.check_export(named, given, force=force)
    comparison = compare(graphed, eager)
    inputs = [each.path for each in (comparison.graphed, comparison.eager) if each]
    has_page = html is None or output.written(lambda: output.write_html(comparison, html, inputs))
    has_trace = named is None or output.written(lambda: export.write_named_trace(comparison, named))
    output.emit(comparison, as_json=as_json, verbose=verbose)
    return 0 if has_page and has_trace else output.BAD_INPUT
