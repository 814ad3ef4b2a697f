"""The hooks. pytest loads this file in every run where graphprof is installed, so it imports the rest on first use.

Wrappers are written in pluggy's old style, since the new one would fail at import under an older pytest.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from graphprof.common.errors import InputError

if TYPE_CHECKING:
    from graphprof.integrations.pytest_plugin.fixture import GpuBench
    from graphprof.integrations.pytest_plugin.saved import SavedTimings

# Two cards of one model differ by a percent or two, and CI does not always get the same card.
DEFAULT_THRESHOLD_PERCENT = 5.0
# An attribute of a test's report. xdist carries a report's attributes from its workers, if they are plain data.
_ROWS = "graphprof_rows"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("graphprof", "GPU timings at full clock (the gpu_bench fixture)")
    group.addoption("--gpu-bench-save", metavar="FILE", help="Save the timings of the tests that pass in FILE.")
    group.addoption("--gpu-bench-compare", metavar="FILE", help="Fail the tests that are slower than in FILE.")
    group.addoption(
        "--gpu-bench-threshold",
        metavar="PERCENT",
        type=_percent,
        default=DEFAULT_THRESHOLD_PERCENT,
        help="How much slower counts as a regression (default: %(default)g).",
    )


def _percent(text: str) -> float:
    try:
        percent = float(text.removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 0 up")
    return percent


def pytest_configure(config: pytest.Config) -> None:
    try:
        config.pluginmanager.register(_TestRun(config), "graphprof-run")
    except InputError as error:
        raise pytest.UsageError(str(error)) from error


class _TestRun:
    """Collects the timings of one pytest run. Under xdist there is one in each worker and one in the controller."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._benches: dict[str, GpuBench] = {}  # by the id of the test that is running
        self._rows: list[dict[str, Any]] = []
        self._outcomes: dict[str, list[str]] = {}  # likewise: of its set-up, its subtests and the test itself
        self._endings: list[str] = []  # the lines under the table
        self._takes_turns = False
        self._baseline: SavedTimings | None = None
        # A test may change the working directory.
        save, compare = (config.getoption(f"gpu_bench_{name}") for name in ("save", "compare"))
        self._save_path = config.invocation_params.dir / save if save else None
        self._compare_path = config.invocation_params.dir / compare if compare else None
        if save or compare:
            from graphprof.integrations.pytest_plugin import saved

            self._baseline = saved.read(self._compare_path) if self._compare_path else None
            if self._save_path:
                saved.check_target(self._save_path)  # now, and not after an hour of tests

    @pytest.fixture
    def gpu_bench(self, request: pytest.FixtureRequest) -> "GpuBench":
        """Times a function at full clock, as graphprof.bench() does: `gpu_bench(lambda: a @ b)`. Skips with no GPU."""
        from graphprof.integrations.pytest_plugin.fixture import GpuBench, ids_of, why_no_gpu

        if reason := why_no_gpu():
            pytest.skip(reason)
        threshold = self._config.getoption("gpu_bench_threshold") / 100
        test_id, *other_ids = ids_of(request.node)
        bench = self._benches[request.node.nodeid] = GpuBench(test_id, self._baseline, threshold, other_ids)
        return bench

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._takes_turns = self._is_worker and any(map(_is_timed, session.items))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)  # outermost, so that a test's timeout does not count its wait
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        if not self._takes_turns:
            yield
            return
        from graphprof.integrations.pytest_plugin.turns import turn

        with turn(self._config.option.basetemp, alone=_is_timed(item)):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Iterator[None]:
        outcome: Any = yield
        report = outcome.get_result()
        # Each subtest has a report too, so only the teardown's comes after all of a test's timings.
        if report.when == "teardown" and (bench := self._benches.pop(item.nodeid, None)):
            outcomes = self._outcomes.pop(item.nodeid, [])
            passed = outcomes[-1:] == ["passed"] and "failed" not in outcomes
            setattr(report, _ROWS, [{**row, "passed": passed} for row in bench.rows])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._rows += getattr(report, _ROWS, [])
        if report.nodeid in self._benches:
            self._outcomes.setdefault(report.nodeid, []).append(report.outcome)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker or self._config.option.collectonly:
            return
        if self._baseline and not any(row["verdict"] in ("faster", "same", "slower") for row in self._rows):
            self._endings.append(f"No timing was compared with {self._compare_path}, so the run fails.")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        if self._save_path:
            try:
                self._endings.append(self._save(self._save_path, run_failed=bool(session.exitstatus)))
            except InputError as error:
                self._endings.append(f"The timings were not saved. {error}")
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def _save(self, path: Path, *, run_failed: bool) -> str:
        from graphprof.integrations.pytest_plugin import saved

        rows = [row for row in self._rows if row["passed"]]
        if self._compare_path and path.resolve() == self._compare_path.resolve():
            # Saving each time that passes would let the baseline creep up, by less than the threshold a run.
            rows = [row for row in rows if row["verdict"] in ("faster", "new")]
            if run_failed or not rows:
                why = "The run failed" if run_failed else "No timing is new or faster"
                return f"{why}, so {path} was not written. To accept these times, save without comparing."
        return saved.update(path, rows)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._is_worker or not (self._rows or self._save_path or self._baseline):
            return
        from graphprof.integrations.pytest_plugin.table import lines

        terminalreporter.section("gpu_bench")
        for line in (*lines(self._rows), *self._endings):
            terminalreporter.line(line)


def _is_timed(item: pytest.Item) -> bool:
    return "gpu_bench" in getattr(item, "fixturenames", ())
