"""Helpers for tests that record with graphprof.session() and look inside the file."""

import gzip
import json
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

TESTS = Path(__file__).resolve().parent


def load(path):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rb") as file:
        return json.load(file)


def events(trace, **wanted):
    """The events of a trace, or of a trace file, that have the given keys and values."""
    trace = trace if isinstance(trace, dict) else load(trace)
    return [event for event in trace["traceEvents"] if wanted.items() <= event.items()]


def mark(label):
    """Leave one recognisable event in whichever profiler is recording."""
    import torch

    with torch.profiler.record_function(f"mark:{label}"):
        torch.ones(2).add(1)


def marks(trace):
    found = sorted(events(trace, cat="user_annotation"), key=lambda event: event["ts"])
    return [event["name"][5:] for event in found if event["name"].startswith("mark:")]


def replay_is_off():
    return os.environ.get("QD_GRAPH") == "0"


def on_a_thread(action):
    """Run to the end on a new thread, and pass on what it raises."""
    errors = []

    def run():
        try:
            action()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    if errors:
        raise errors[0]


def run_script(source, cwd, **environment):
    """For what could crash the interpreter. The script can import this module."""
    path = os.pathsep.join([str(TESTS), str(TESTS.parent), os.environ.get("PYTHONPATH", "")])
    result = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result
