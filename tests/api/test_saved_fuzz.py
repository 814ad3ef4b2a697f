"""A damaged saved report is refused with its name, or else every view and gate can take it.

GRAPHPROF_FUZZ_SECONDS=1200 makes this a long run.
"""

import copy
import itertools
import json
import os
import random
import time
import traceback
from dataclasses import replace
from pathlib import Path

import pytest
from runs import MODEL, run

import graphprof
from graphprof.analysis.gate import SHARE_KINDS, STEP, WARNINGS, judge_diff, judge_report
from graphprof.api.inputs.timelines import with_evidence
from graphprof.results.views import view
from graphprof.views.html import page
from graphprof.views.markdown.parts import document
from graphprof.views.terminal.console import show

QUICK_CASES = 120
LIMITS = dict.fromkeys((*SHARE_KINDS, STEP, WARNINGS), 0.01)
NUMBERS = (0, 0, 0, 1, -1, 2, 99, -(10**9), 2**62, -(2**62), 2**63 - 1, 10**400)
FRACTIONS = (0.0, -1.0, -0.5, 1.0, 7.5, 1e-320, 1e18, 1e308, float("nan"))
TEXTS = ("", " ", "host", "throttle", "straggler", "x" * 300, "\x1b[2J", "\ud800", "\udce9", "`<b>", "(no op)", "/")


@pytest.fixture(scope="module")
def reports(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for rank in range(3):
        kernels = [*MODEL, ("comm", "ncclDevKernel_AllReduce", 50 if rank == 1 else 900, 0)]
        run(kernels, steps=4, pause=900 if rank == 1 else 50, distributedInfo={"rank": rank}).save(
            folder / f"{rank}.json"
        )
    stored = Path(__file__).with_name("stored")
    names = ("quadrants-graph-sleeps", "python-stalls", "paddle-cpu", "while-loop", "graph-host-node")
    sources = [folder, stored / "session-1.pt.trace.json.gz", *(samples / f"{name}.json.gz" for name in names)]
    made = [graphprof.analyze(source).to_dict() for source in sources]
    made.append(graphprof.analyze(folder / "1.json", steps="1::2").to_dict())
    return made + [json.loads(path.read_text()) for path in sorted(stored.glob("*-1.json"))]


def places(value, route=()):
    """Each container and key, by its route without the indexes, so that long lists do not crowd out rare keys."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        here = (*route, key if isinstance(key, str) else None)
        yield here, (value, key)
        if isinstance(item, dict | list):
            yield from places(item, here)


def damaged(report, chance):
    report, by_route = copy.deepcopy(report), {}
    for route, place in places(report):
        by_route.setdefault(route, []).append(place)
    for route in chance.sample(list(by_route), chance.choice([1, 1, 1, 2, 4])):
        everywhere, seed = chance.random() < 0.3, chance.random()
        for owner, key in by_route[route] if everywhere else [chance.choice(by_route[route])]:
            if key in (owner if isinstance(owner, dict) else range(len(owner))):
                change(owner, key, random.Random(seed))
    text = json.dumps(report).encode()
    if chance.random() < 0.05:
        cut = chance.randrange(len(text))
        text = text[:cut] + chance.choice([b"", b"\xff" + text[cut:], text[cut + 1 :], text])
    return text


def change(owner, key, chance):
    value, roll = owner[key], chance.random()
    if roll < 0.1:
        del owner[key]
    elif roll < 0.2 or value is None:
        owner[key] = chance.choice([None, None, [], {}, "x", *NUMBERS[:6], 0.5, True])
    elif isinstance(value, bool):
        owner[key] = not value
    elif isinstance(value, int | float):
        owner[key] = chance.choice([*(NUMBERS if isinstance(value, int) else FRACTIONS), -value, value + 1])
    elif isinstance(value, str):
        owner[key] = chance.choice(TEXTS)
    elif isinstance(value, list):
        owner[key] = chance.choice([[], value[:1], value[1:], value * 2, value[::-1]])
    else:
        owner[key] = chance.choice([{}, {**value, chance.choice(TEXTS): 1}, dict.fromkeys(value, 0)])


def use(path, whole, chance):
    report = graphprof.analyze(path)
    results = [replace(with_evidence(report) if chance.random() < 0.3 else report, gates=judge_report(report, LIMITS))]
    for pair in ((report, whole), (whole, report), (report, report)):
        if all(any(device.span_ns for trace in side.traces for device in trace.main_devices) for side in pair):
            diff = graphprof.diff(*pair)
            results.append(replace(diff, gates=(judge_diff(diff, 0.03),)))
    for result in results:
        json.dumps(result.to_dict(), allow_nan=False)
    for result in (results[0], chance.choice(results)):
        show(result, verbose=(verbose := chance.random() < 0.5))
        document(result, verbose=verbose)
        page(result) if chance.random() < 0.7 else result._repr_mimebundle_()
        result.to_pandas(chance.choice([name for name in view(result, "frames") if name != "events"]))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_damaged_report_is_refused_or_usable(reports, tmp_path, capsys):
    pytest.importorskip("pandas")
    path, wholes = tmp_path / "saved.json", []
    for report in reports:
        path.write_text(json.dumps(report))
        wholes.append(graphprof.analyze(path))
    until = time.monotonic() + float(os.environ.get("GRAPHPROF_FUZZ_SECONDS", 0))
    first = int(os.environ.get("GRAPHPROF_FUZZ_SEED", 0))
    crashes, opened = {}, 0
    for seed in itertools.takewhile(
        lambda n: n < first + QUICK_CASES or time.monotonic() < until, itertools.count(first)
    ):
        chance = random.Random(seed)
        path.write_bytes(damaged(reports[seed % len(reports)], chance))
        try:
            use(path, wholes[seed % len(reports)], chance)
            opened += 1
        except graphprof.InputError as error:
            assert error.path == str(path)
        except Exception as error:
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "/graphprof/" in frame.filename]
            place = f"{ours[-1].filename}:{ours[-1].lineno}" if ours else "the test"
            crashes.setdefault(place, f"seed {seed}: {error!r:.200}")
        if "\x1b" in capsys.readouterr().out:
            crashes.setdefault("the terminal", f"seed {seed}: a control character reached it")

    print(f"{seed + 1 - first} cases, of which {opened} opened")
    assert not crashes, "\n".join(f"{place}: {what}" for place, what in crashes.items())
    assert opened > QUICK_CASES // 5
