import json

import pytest
from allocating import RECORDED

from graphprof.cli.main import main


@pytest.mark.parametrize(
    ("name", "limits", "code"),
    [
        ("leak.pickle", "memory=1GB", 0),
        ("leak.pickle", "memory=0.9GB", 1),
        ("leak.pickle", "memory=0.9GiB", 0),
        ("leak.pickle", "memory=20GB,leak", 1),
        ("leak.pickle", "leak=16MiB", 0),
        ("optimizer.json.gz", "memory=20GB,leak", 0),
        ("full.json.gz", "memory=20GB", 1),
        ("full.json.gz", "leak", 3),
        ("../pair-base.json.gz", "memory=20GB", 3),
        ("leak.pickle", "memory=20", 2),
        ("leak.pickle", "memory", 2),
    ],
)
def test_analyze(name, limits, code):
    assert main(["analyze", str(RECORDED / name), "--fail-on", limits]) == code


@pytest.mark.parametrize(
    ("before", "after", "limits", "code"),
    [
        ("optimizer.json.gz", "logits.json.gz", "memory=30", 1),
        ("optimizer.json.gz", "logits.json.gz", "memory=35", 0),
        ("leak.pickle", "leak.json.gz", "memory=5", 0),
        ("leak.pickle", "leak.pickle", "memory=5,slower=3", 3),
        ("logits.json.gz", "full.pickle", "memory=5", 1),
        ("full.pickle", "logits.json.gz", "memory=5", 3),
        ("../pair-base.json.gz", "leak.json.gz", "memory=5", 3),
        ("../pair-base.json.gz", "leak.pickle", "memory=5", 2),
    ],
)
def test_diff(before, after, limits, code):
    assert main(["diff", str(RECORDED / before), str(RECORDED / after), "--fail-on", limits]) == code


def test_a_saved_report_serves_as_the_baseline(tmp_path, capsys):
    main(["analyze", str(RECORDED / "optimizer.json.gz"), "--json"])
    (tmp_path / "baseline.json").write_text(capsys.readouterr().out)

    main(["diff", str(tmp_path / "baseline.json"), str(RECORDED / "logits.json.gz"), "--json"])

    diff = json.loads(capsys.readouterr().out)
    assert (diff["memory"]["before_bytes"], diff["memory"]["after_bytes"]) == (9465693696, 12662009344)
    assert "memory went from 8.82 GiB to 11.8 GiB (+33.8%)" in diff["headline"]
