"""A saved report opens as a trace does, however it was stored, or is refused with the cause."""

import gzip
import json
import os
import shutil

import pytest

import graphprof
from graphprof.cli.main import main
from graphprof.common.zstd import zstd


@pytest.fixture(scope="module")
def report(samples):
    return graphprof.analyze(samples / "quadrants-graph.json.gz")


@pytest.fixture
def data(report):
    return report.to_dict()


FORMS = {
    "PowerShell's UTF-16": lambda data: json.dumps(data).encode("utf-16"),
    "a byte order mark": lambda data: json.dumps(data).encode("utf-8-sig"),
    "zstd": lambda data: zstd.compress(json.dumps(data).encode()),
    "gzipped": lambda data: gzip.compress(json.dumps(data).encode()),
    "keys sorted, with CRLF": lambda data: json.dumps(data, sort_keys=True, indent=2).replace("\n", "\r\n").encode(),
    "keys reversed": lambda data: json.dumps(dict(reversed(data.items()))).encode(),
    "the user's own key first": lambda data: json.dumps({"commit": "abc", **data}).encode(),
    "a private key": lambda data: json.dumps({**data, "_evidence": {"0": 1}}).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_stored_form_gives_the_same_report(report, data, tmp_path, form):
    (tmp_path / "saved").write_bytes(FORMS[form](data))

    opened = graphprof.analyze(tmp_path / "saved")

    assert (opened, str(opened), opened._evidence) == (report, str(report), {})


def test_a_piped_report(cli, data):
    done = cli("analyze", "/dev/stdin", "--json", input=json.dumps(data))

    assert json.loads(done.stdout) == data


def test_a_report_of_a_trace_whose_name_is_not_utf8(samples, tmp_path, capsys):
    trace = str(tmp_path / os.fsdecode(b"caf\xe9.json.gz"))
    shutil.copy(samples / "quadrants-graph.json.gz", trace)
    main(["analyze", trace, "--json"])
    (tmp_path / "saved.json").write_text(capsys.readouterr().out)

    assert graphprof.analyze(tmp_path / "saved.json").traces[0].path == trace
    assert main(["analyze", str(tmp_path / "saved.json"), "--html", str(tmp_path / "page.html")]) == 0
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (("findings", 0, "device"), 99, r"has no GPU 99 - at `\$.traces\[0\].findings\[0\].device`"),
        (("devices", 0, "top_kernels", 0, "calls"), 0, "calls cannot be 0"),
        (("typical_steps", 0, "sketch"), [["host", "", 2**62]] * 5, "longer than any trace"),
        (("devices", 0, "end_ns"), 0, "ends before it starts"),
        (("devices", 0, "busy_ns"), 5, "do not add up to its span"),
        (("devices", 0, "busy_ns"), 10**400, "too large"),
        (("devices", 0, "clock", "slowdown"), float("nan"), "not a number"),
    ],
)
def test_impossible_figures_are_refused_with_their_place(data, tmp_path, place, value, cause):
    owner = data["traces"][0]
    for key in place[:-1]:
        owner = owner[key]
    owner[place[-1]] = value
    (tmp_path / "saved.json").write_text(json.dumps(data))

    with pytest.raises(graphprof.InputError, match=rf"saved\.json: is not a whole graphprof report: .*{cause}"):
        graphprof.analyze(tmp_path / "saved.json")


def test_a_log_beside_a_saved_report_is_checked_and_its_part_is_explained(samples, data, tmp_path, capsys):
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps(data))

    assert main(["analyze", str(saved), "--telemetry", "missing.csv"]) == 2
    assert "missing.csv: no such file" in capsys.readouterr().err
    assert main(["analyze", str(saved), "--telemetry", str(samples / "gemm-cooldown.nvml.csv")]) == 0
    assert "stay as they were saved" in capsys.readouterr().out


def test_a_page_with_no_timeline_says_why(data, tmp_path, capsys):
    data["traces"][0]["path"] = "gone.json"
    (tmp_path / "saved.json").write_text(json.dumps(data))

    assert main(["analyze", str(tmp_path / "saved.json"), "--html", str(tmp_path / "page.html")]) == 0
    assert "gone.json is not there" in capsys.readouterr().err
    assert "gone.json is not there" in (tmp_path / "page.html").read_text()
