"""graphprof view"""

import contextlib
import os
import signal
import sys
import threading
import webbrowser

import click

from graphprof.api.inputs.examine import Request
from graphprof.api.inputs.gather import gather
from graphprof.api.inputs.timelines import with_evidence
from graphprof.cli import output
from graphprof.integrations.server import Viewer
from graphprof.results.report import has_content


@click.command("view", short_help="Show the report in a browser.")
@click.argument("paths", nargs=-1, required=True, metavar="TRACE...")
@output.telemetry_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port on 127.0.0.1. By default, a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def command(paths: tuple[str, ...], logs: tuple[str, ...], port: int, no_browser: bool) -> int:
    """Show the report in a browser, with a button that opens the trace in Perfetto.

    Example: graphprof view trace.json.gz
    """
    with output.progress_bar("Reading") as progress:
        report = gather(paths, Request(logs), progress=progress)
    for error in report.errors:
        output.complain(f"{error.path}: {error.message}")
    if has_content(report):
        # Ended either way, the server removes the exports that it wrote.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        viewer = Viewer(with_evidence(report, logs), port, logs)
        with viewer, contextlib.suppress(KeyboardInterrupt):
            click.echo(f"The report is at {viewer.url} (Ctrl-C stops the server)")
            if not no_browser and _has_desktop():
                threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
            viewer.serve_forever()
    return output.BAD_INPUT if report.errors else 0


def _has_desktop() -> bool:
    """Without one, Python would start a text browser over this terminal."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
