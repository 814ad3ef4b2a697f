import functools
import gc
import importlib.util
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["view_fixtures"]

ROOT = Path(__file__).resolve().parent.parent
# Each of these starts a browser or another Python, so a test that asks for one is marked slow.
SLOW_FIXTURES = {"browser", "cli", "python"}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored, and the tests that send it would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@functools.cache
def has_gpu():
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("gpu"):  # on one worker, since two at once would spoil each other's times
            item.add_marker(pytest.mark.xdist_group("gpu"))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk the million objects that torch and the tests have loaded


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        if not has_gpu():
            pytest.skip("needs a CUDA GPU")
        gc.collect()  # an earlier test's graph, freed inside a capture, would break that and all that follow


@pytest.fixture(scope="session")
def samples():
    """The folder of shipped real traces."""
    return ROOT / "samples"


@pytest.fixture(scope="session")
def cli():
    """Runs the graphprof command in a process of its own."""

    def run(*args, **options):
        command = [sys.executable, "-m", "graphprof", *map(str, args)]
        return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 300, **options})

    return run
