"""Read a GPU profile, learn what to fix first and what that will save, and prove that the fix helped.

The names in `__all__` are the public API. Every subpackage is private.

PYTEST_DONT_REWRITE: without this word, pytest warns whenever graphprof, being a plugin, was imported before it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphprof._version import __version__
from graphprof.common.errors import GraphprofError, GraphprofWarning, InputError
from graphprof.results.views import VIEWS as _VIEWS

if TYPE_CHECKING:
    from graphprof.api.analyze import analyze
    from graphprof.api.attach import Attachment, attach
    from graphprof.api.bench import bench, bench_all, cooldown
    from graphprof.api.compare import compare
    from graphprof.api.diff import diff
    from graphprof.api.session import Session, session
    from graphprof.api.switching import no_graphs, register
    from graphprof.api.tune import tune
    from graphprof.api.twin import twin
    from graphprof.api.verify import verify
    from graphprof.api.watch import Watch, watch
    from graphprof.integrations.triton import do_bench
    from graphprof.results.comparison import Comparison
    from graphprof.results.diff import Diff
    from graphprof.results.report import Report
    from graphprof.results.timing import Timing, TimingComparison
    from graphprof.results.tuning import Tuning
    from graphprof.results.verification import Verification

# Imported on first use, so that a training job does not pay for the analyser nor the CLI for the profiler.
_HOMES = {
    "Attachment": "api.attach",
    "Comparison": "results.comparison",
    "Diff": "results.diff",
    "Report": "results.report",
    "Session": "api.session",
    "Timing": "results.timing",
    "TimingComparison": "results.timing",
    "Tuning": "results.tuning",
    "Verification": "results.verification",
    "Watch": "api.watch",
    "analyze": "api.analyze",
    "attach": "api.attach",
    "bench": "api.bench",
    "bench_all": "api.bench",
    "compare": "api.compare",
    "cooldown": "api.bench",
    "diff": "api.diff",
    "do_bench": "integrations.triton",
    "load_ipython_extension": "integrations.ipython",
    "no_graphs": "api.switching",
    "register": "api.switching",
    "session": "api.session",
    "tune": "api.tune",
    "twin": "api.twin",
    "verify": "api.verify",
    "watch": "api.watch",
}

# Each result's views, by medium. They are named here because this file has always run before a result can exist,
# even one that was unpickled. The three of Result draw whatever the row of the result's own type names.
_VIEWS.update(
    Result={"text": "terminal.console:as_text", "notebook": "notebook:bundle", "pandas": "tables.frames:to_pandas"},
    Report={
        "terminal": "terminal.report:report",
        "html": "html.report:report_body",
        "markdown": "markdown.report:report",
        "frames": "tables.report:FRAMES",
    },
    Comparison={
        "terminal": "terminal.comparison:comparison",
        "html": "html.comparison:comparison_body",
        "frames": "tables.comparison:FRAMES",
    },
    Diff={
        "terminal": "terminal.diff:diff",
        "html": "html.diff:diff_body",
        "markdown": "markdown.diff:diff",
        "frames": "tables.diff:FRAMES",
    },
    Timing={"terminal": "terminal.bench:timing", "html": "html.bench:timing_body", "frames": "tables.bench:FRAMES"},
    TimingComparison={
        "terminal": "terminal.bench:comparison",
        "html": "html.bench:comparison_body",
        "frames": "tables.bench:COMPARISON_FRAMES",
    },
    Tuning={"terminal": "terminal.tuning:tuning", "html": "html.tuning:tuning_body", "frames": "tables.tuning:FRAMES"},
    Verification={"terminal": "terminal.verification:verification"},
    Checkup={"terminal": "terminal.doctor:checkup"},
)

__all__ = [
    "Attachment",
    "Comparison",
    "Diff",
    "GraphprofError",
    "GraphprofWarning",
    "InputError",
    "Report",
    "Session",
    "Timing",
    "TimingComparison",
    "Tuning",
    "Verification",
    "Watch",
    "__version__",
    "analyze",
    "attach",
    "bench",
    "bench_all",
    "compare",
    "cooldown",
    "diff",
    "do_bench",
    "no_graphs",
    "register",
    "session",
    "tune",
    "twin",
    "verify",
    "watch",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphprof' has no attribute {name!r}")
    return getattr(import_module(f"graphprof.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
