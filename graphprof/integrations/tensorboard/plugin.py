"""The graphprof tab in TensorBoard. A request names a run and a worker from the listing, never a path."""

import functools
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tensorboard.backend.http_util import Respond
from tensorboard.plugins.base_plugin import FrontendMetadata, TBPlugin
from werkzeug import Request

from graphprof.api.analyze import analyze
from graphprof.api.export import export_trace
from graphprof.api.inputs.timelines import with_evidence
from graphprof.common.errors import GraphprofError
from graphprof.integrations.sections import fetched_section
from graphprof.integrations.tensorboard import logdir
from graphprof.results.report import Report, TraceReport
from graphprof.views.html import assets, page
from graphprof.views.html.parts import Routes
from graphprof.views.text import printable

REMEMBERED_PAGES = 8
NOT_LISTED = "The logdir holds no such trace. Press Refresh."


class _NotListed(GraphprofError):
    """The request names no trace of the logdir."""


class Plugin(TBPlugin):
    plugin_name = "graphprof"

    def __init__(self, context: Any) -> None:
        self._roots = logdir.roots(context.logdir or "", getattr(context.flags, "logdir_spec", ""))

    def is_active(self) -> bool:
        return any(logdir.traces(self._roots))

    def frontend_metadata(self) -> Any:
        return FrontendMetadata(es_module_path="/index.js", tab_name="graphprof", disable_reload=True)

    def get_plugin_apps(self) -> dict[str, Any]:
        routes = {
            "/index.js": self._script,
            "/runs": self._runs,
            "/report": self._report,
            "/section": self._section,
            "/export": self._export,
        }
        return {route: _application(answer) for route, answer in routes.items()}

    def _script(self, request: Any) -> Any:
        return Respond(request, assets.static("tensorboard.js"), "text/javascript")

    def _runs(self, request: Any) -> Any:
        runs = defaultdict(list)
        for found in logdir.traces(self._roots):
            runs[found.run].append({"worker": found.worker, "title": logdir.worker_title(found.worker)})
        return Respond(request, [{"run": run, "workers": workers} for run, workers in runs.items()], "application/json")

    def _report(self, request: Any) -> Any:
        """The page of one worker, or of the whole run."""
        html, _ = self._analysis(request)
        return Respond(request, html, "text/html", csp_scripts_sha256s=[assets.script_digest()])

    def _section(self, request: Any) -> Any:
        """One trace of a whole run's report, which the page asks for when its reader opens it."""
        _, report = self._analysis(request)
        workers = [_worker(trace) for trace in report.traces]
        if (worker := request.args.get("trace")) not in workers:
            raise _NotListed(NOT_LISTED)
        html = fetched_section(report, workers.index(worker), _routes(request.args.get("run", ""), report))
        return Respond(request, html, "text/html")

    def _analysis(self, request: Any) -> tuple[str, Report]:
        chosen = self._chosen(request)
        versions = tuple((status.st_mtime_ns, status.st_size) for status in (each.path.stat() for each in chosen))
        return _analysed(chosen, versions)

    def _export(self, request: Any) -> Any:
        with tempfile.TemporaryDirectory(prefix="graphprof-") as folder:
            export_trace(self._chosen(request)[0].path, output := Path(folder, "export.json.gz"))
            return Respond(request, output.read_bytes(), "application/gzip")

    def _chosen(self, request: Any) -> tuple[logdir.ListedTrace, ...]:
        listed, worker = logdir.traces(self._roots, request.args.get("run", "")), request.args.get("worker")
        if chosen := tuple(found for found in listed if not worker or found.worker == worker):
            return chosen
        raise _NotListed(NOT_LISTED)


@functools.lru_cache(REMEMBERED_PAGES)
def _analysed(chosen: tuple[logdir.ListedTrace, ...], versions: object) -> tuple[str, Report]:
    """The page, and its report without the bulky evidence. `versions` makes the cache miss once a file has changed."""
    report = with_evidence(analyze([each.path for each in chosen]))
    return page(report, _routes(chosen[0].run, report)), replace(report, _evidence={})


def _routes(run: str, report: Report) -> Routes:
    return Routes(
        export=lambda index: "export?" + urlencode({"run": run, "worker": _worker(report.traces[index])}),
        section=lambda index: "section?" + urlencode({"run": run, "trace": _worker(report.traces[index])}),
    )


def _worker(trace: TraceReport) -> str:
    return logdir.as_text(Path(trace.path).name)


def _application(answer: Callable[[Any], Any]) -> Any:
    def respond(request: Any) -> Any:
        try:
            return answer(request)
        except (GraphprofError, OSError) as error:
            message = printable(str(error))
            return Respond(request, message, "text/plain", code=404 if isinstance(error, _NotListed) else 422)

    return Request.application(respond)
