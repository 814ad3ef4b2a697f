import shutil

import pytest
from browsing import Tab, chromium
from drawn import hostile_trace

import graphprof
from graphprof.views.html import page


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, its event loop keeps other tests from starting one."""
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        program = chromium()
        if not program and not shutil.which(playwright.chromium.executable_path):
            pytest.skip("needs Chromium on the PATH, or `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def new_tab(browser):
    """Opens tabs, and fails the test if one of them logged an error or tried to reach the network."""
    tabs = []

    def open_tab(server="", **options):
        tabs.append(Tab(browser, server, **options))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.context.close()
        assert (tab.errors, tab.outside) == ([], [])


@pytest.fixture
def show(new_tab, tmp_path):
    def opened(result, **options):
        path = tmp_path / "report.html"
        path.write_text(result if isinstance(result, str) else page(result))
        tab = new_tab(**options)
        tab.page.goto(path.as_uri())
        return tab.page

    return opened


@pytest.fixture(scope="session")
def hostile(samples, tmp_path_factory):
    return hostile_trace(samples, tmp_path_factory.mktemp("hostile") / "<b>worker&1.17.pt.trace.json")


@pytest.fixture(scope="session")
def whitespace(samples):
    return graphprof.analyze(samples / "quadrants-graph.json.gz")


@pytest.fixture(scope="session")
def throttled(samples):
    return graphprof.analyze(samples / "gemm-throttle-recover.json.gz", samples / "gemm-throttle-recover.nvml.csv")


@pytest.fixture(scope="session")
def comparison(samples):
    return graphprof.compare(samples / "compile-graph.json.gz", samples / "compile-eager.json.gz")
