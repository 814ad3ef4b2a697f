"""Damages real and made-up traces at random. `GRAPHPROF_FUZZ_SECONDS=1200 pytest THIS_FILE` goes on for longer."""

import gzip
import json
import os
import random
import re
import time
import traceback

import pytest
from trace_files import contents, host, kernel, read_bytes, steps, text

import graphprof
from graphprof import InputError
from graphprof.trace.read import original_events

pytestmark = pytest.mark.slow

SEEDS = 80
JUNK = [
    *(bytes([byte]) for byte in b'{}[]",:\\\n\0\xff-.e0 '),
    *(b'\\"', b"\\u", b"\\ud800", b"}, {", b'"ph": "X"', b'"ts": ', b'"args": ', b'"traceEvents": [', b"]}", b"null"),
    *(
        b"NaN",
        b"-inf",
        b"1e999",
        b"9" * 25,
        b"-1",
        b"1,5",
        b"[[",
        b'""',
        b"{}",
        b"[]",
        b"true",
        b"1.5",
        b'"7"',
        bytes(40),
    ),
]
VALUE = re.compile(rb'(?<=": )(?:"[^"]*"|[-\d.]+|\[[^\]]*\])')


@pytest.fixture(scope="module")
def originals(samples):
    made = [
        *steps(6),
        host(1700, name="aten::conv2d", **{"Input Dims": [[2, 3]], "Input type": ["float"], "Concrete Inputs": ["1"]}),
        host(1701, name="Stream Wait Event", cat="cuda_sync", stream=7, correlation=3, wait_on_stream=9),
        kernel(1800, name="ncclKernel", **{"Collective name": "allreduce", "Process Group Ranks": "[0, 1]"}),
        kernel(1900, name="Memcpy", bytes=8, **{"copy kind": "HtoD", "graph node id": 5}) | {"cat": "gpu_memcpy"},
    ]
    found = [text(made, indent, distributedInfo={"rank": 1}) for indent in (None, 1)]
    for name in ("quadrants-graph", "jax-default", "paddle-cpu"):
        trace = json.loads(gzip.decompress((samples / f"{name}.json.gz").read_bytes()))
        events = trace["traceEvents"]
        found.append(json.dumps(trace | {"traceEvents": events[:12] + events[12 :: len(events) // 25]}).encode())
    return found


def damaged(content, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(content) + 1)
        end, junk = start + rng.choice([0, 0, 1, 5, 200]), rng.choice(JUNK)
        how = rng.random()
        if how < 0.4 and (value := VALUE.search(content, start)):
            start, end = value.span()
        elif how < 0.55:
            junk = content[(source := rng.randrange(len(content) + 1)) : source + rng.randrange(300)]
        elif how < 0.6:
            end = len(content)
        content = content[:start] + junk + content[end:]
    return content


def outcome(folder, content, block):
    try:
        trace = read_bytes(folder, content, block)
    except InputError as error:
        return error.cause
    with original_events(trace.path) as events:
        assert all(isinstance(event, dict) for batch in events for event in json.loads(batch.text))
    assert all((table.end >= table.start).all() for table in (trace.work, trace.calls, trace.host))
    return contents(trace), trace.warnings


def check_report(path):
    report = graphprof.analyze(path)
    assert json.dumps(report.to_dict(), allow_nan=False) and str(report)
    for device in report.traces[0].devices:
        assert device.busy_ns + sum(device.gap_ns.values()) == device.span_ns


def test_damage_gives_a_refusal_or_one_sound_report_at_any_block_size(tmp_path, originals):
    deadline = time.monotonic() + float(os.environ.get("GRAPHPROF_FUZZ_SECONDS", 0))
    seed, read, failures = 0, 0, []
    while seed < SEEDS or time.monotonic() < deadline:
        rng = random.Random(seed)
        content = damaged(rng.choice(originals), rng)
        try:
            whole = outcome(tmp_path, content, 1 << 20)
            assert outcome(tmp_path, content, rng.randrange(30, 3000)) == whole, "the block size matters"
            if not isinstance(whole, str):
                read += 1
                check_report(tmp_path / "trace.json")
        except Exception as error:
            failures.append(f"seed {seed}: {error!r:.120} at {traceback.extract_tb(error.__traceback__)[-1]}")
        seed += 1
    print(f"{seed:,} files", *failures, sep="\n")
    assert failures == []
    assert read > 0.8 * seed
