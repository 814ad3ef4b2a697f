import gzip
import json
import sys

import pytest
from recordings import run_script
from trace_files import codes, contents, host, steps, text

from graphprof import InputError
from graphprof.common.record import COUNTER_CATEGORY
from graphprof.trace.chrome import dialect, reader, second_core
from graphprof.trace.files.source import BLOCK_BYTES
from graphprof.trace.read import read_trace

pytestmark = pytest.mark.slow

# A file is split only between blocks, so it needs several. A step takes over 500 bytes.
BLOCKS = 6
STEPS = BLOCKS * BLOCK_BYTES // 500


@pytest.fixture
def absorbed(monkeypatch):
    """Lets a small file be split, and lists the helper's parts that were used."""
    parts, absorb = [], dialect.Dialect.absorb
    monkeypatch.setattr(reader, "_SECOND_CORE_BYTES", 0)
    monkeypatch.setattr(second_core, "can_start_workers", lambda: True)
    monkeypatch.setattr(dialect.Dialect, "absorb", lambda self, later: (parts.append(later), absorb(self, later)))
    return parts


def read_both_ways(path, **options):
    alone, helped = read_trace(path, **options), read_trace(path, second_core=True, **options)
    assert (contents(helped), helped.warnings) == (contents(alone), alone.warnings)
    return alone, helped


@pytest.fixture
def real_trace(samples, tmp_path):
    content = gzip.decompress((samples / "compile-eager.json.gz").read_bytes())
    (path := tmp_path / "t.json.gz").write_bytes(gzip.compress(content, 0))  # packed, it is too short to split
    return path


def test_a_real_trace_is_the_same(real_trace, absorbed):
    alone, helped = read_both_ways(real_trace)
    assert helped.names == alone.names
    assert len(absorbed) == 1
    assert (alone.details.shapes >= 0).any()
    for column in ("shapes", "stack"):
        one, two = ([[*t.names, None][code] for code in getattr(t.details, column)] for t in (alone, helped))
        assert one == two


@pytest.mark.parametrize(("name", "parts"), [("t.json", 1), ("/dev/stdin", 0)])
def test_the_command_leaves_no_helper_behind(tmp_path, name, parts):
    (path := tmp_path / "t.json").write_bytes(text(steps(STEPS)))
    program = f"""
import json, os
from graphprof.cli import main
from graphprof.trace.chrome import dialect, reader, second_core
reader._SECOND_CORE_BYTES, second_core.can_start_workers = 0, lambda: True
absorb, parts = dialect.Dialect.absorb, []
dialect.Dialect.absorb = lambda *both: parts.append(absorb(*both))
os.dup2(os.open({str(path)!r}, os.O_RDONLY), 0)
status = main.main(["analyze", {str(tmp_path / name)!r}])
try:
    os.wait3(os.WNOHANG)
except ChildProcessError:
    print(json.dumps([status, len(parts)]))
"""
    done = run_script(program, tmp_path)
    assert json.loads(done.stdout.splitlines()[-1]) == [0, parts]


def test_damage_clocks_and_trailing_keys_of_the_later_part_arrive(tmp_path, absorbed):
    sample = {"ph": "C", "cat": COUNTER_CATEGORY, "name": "Power (W)", "pid": 0, "ts": 5, "args": {"value": 9}}
    content = text([host(1, name="BAD"), *steps(STEPS), sample, host(2, -1), host(3, name="BAD")])
    content = content.replace(b"BAD", b'"').replace(b'"traceName": "trace"', b'"baseTimeNanoseconds": 8')
    (tmp_path / "t.json").write_bytes(content)
    _, trace = read_both_ways(tmp_path / "t.json")
    assert (len(absorbed), trace.base_time_ns, list(trace.clocks)) == (1, 8, [0])
    assert codes(trace) == ["repaired_events", "unusable_times"]


def test_a_helper_that_starts_inside_an_event_is_ignored(tmp_path, absorbed):
    parts = BLOCKS * BLOCK_BYTES // 10_000
    events = [
        *steps(100),
        host(1, nested=[{"cat": "kernel", "ts": 1, "dur": 1, "pad": "x" * 10_000}] * parts),
        *steps(2),
    ]
    (tmp_path / "t.json").write_bytes(text(events))
    _, trace = read_both_ways(tmp_path / "t.json")
    assert (len(trace.work), absorbed) == (102, [])


@pytest.mark.parametrize("script", ["exit 1", "echo a start-up script printed this", None])
def test_a_helper_that_fails_costs_only_time(real_trace, absorbed, monkeypatch, tmp_path, script):
    """`None` is an interpreter that cannot be started at all."""
    python, started = tmp_path / "python", tmp_path / "started"
    if script:
        python.write_text(f"#!/bin/sh\n: > {started}\n{script}\n")
        python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    _, trace = read_both_ways(real_trace)
    assert (started.exists(), absorbed) == (bool(script), [])
    assert len(trace.work) > 1000


def test_a_refusal_in_the_later_part_reaches_the_caller(tmp_path, absorbed):
    content = text([*steps(STEPS), host(1, deep="DEEP")]).replace(b'"DEEP"', b"[" * 50_000 + b"]" * 50_000)
    (tmp_path / "t.json").write_bytes(gzip.compress(content, 0))
    with pytest.raises(InputError, match="nests"):
        read_trace(tmp_path / "t.json", second_core=True)
