"""No command costs the user a recording, a permission or a file that was asked for."""

import os
import shlex
import shutil
import stat
import subprocess
import sys

import pytest

from graphprof.cli.main import main

GRAPHPROF = shlex.join([sys.executable, "-m", "graphprof"])


@pytest.fixture
def trace(samples):
    return str(samples / "quadrants-graph.json.gz")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "flag", "name"),
    [("export", "-o", "g.json.gz"), ("compare", "-o", "g.json.gz"), ("analyze", "--html", "rank0.trace")],
)
def test_a_recording_is_replaced_only_with_force(samples, tmp_path, capsys, command, flag, name):
    recording = (samples / "while-loop.json.gz").read_bytes()
    (tmp_path / name).write_bytes(recording)
    words = [command, flag, name, str(samples / "decode-capture.json.gz")]

    assert main(words) == 2
    assert f"{name}: exists, and is not" in capsys.readouterr().err
    assert (tmp_path / name).read_bytes() == recording
    assert main([*words, "--force"]) == 0
    assert (tmp_path / name).read_bytes() != recording


@pytest.mark.parametrize(
    ("command", "flag", "name", "content"),
    [
        ("analyze", "--html", "train.py", "print(1)"),
        ("analyze", "--html", "index.html", "<!doctype html><title>mine</title>"),
        ("export", "-o", "config.json", '{"lr": 0.1}'),
        ("export", "-o", "baseline.json", '{"schema_version": 1, "traces": []}'),
        ("export", "-o", "notes.pftrace", "notes"),
    ],
)
def test_only_the_same_kind_of_output_is_replaced_unasked(trace, tmp_path, capsys, command, flag, name, content):
    (tmp_path / name).write_text(content)

    assert main([command, trace, flag, name]) == 2
    assert f"{name}: exists, and is not" in capsys.readouterr().err and (tmp_path / name).read_text() == content
    assert [main([command, trace, flag, name, *force]) for force in (["--force"], [])] == [0, 0]


def test_a_page_is_not_replaced_by_an_export(trace, tmp_path):
    assert main(["analyze", trace, "--html", "page.html"]) == 0
    os.rename("page.html", "page.json")

    assert main(["export", trace, "-o", "page.json"]) == 2


def test_force_never_replaces_an_input(trace, capsys):
    shutil.copy(trace, "t.json.gz")

    assert main(["export", "t.json.gz", "-o", "t.json.gz", "--force"]) == 2
    assert "is an input" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["out.json", "out.json.gz", "out.pftrace"])
def test_an_earlier_export_is_replaced(trace, name):
    if name.endswith(".pftrace"):
        pytest.importorskip("perfetto")

    assert [main(["export", trace, "-o", name]) for _ in range(2)] == [0, 0]


def test_a_perfetto_recording_is_kept(trace, tmp_path):
    protos = pytest.importorskip("perfetto.protos.perfetto.trace.perfetto_trace_pb2")
    recording = protos.Trace(packet=[{"timestamp": 1}]).SerializeToString()
    (tmp_path / "own.pftrace").write_bytes(recording)

    assert main(["export", trace, "-o", "own.pftrace"]) == 2
    assert (tmp_path / "own.pftrace").read_bytes() == recording


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_rewritten_page_keeps_its_permissions(trace, tmp_path, mode):
    page = tmp_path / "page.html"
    page.touch()
    page.chmod(mode)
    os.utime(page, (0, 0))

    assert main(["analyze", trace, "--html", "page.html"]) == 0
    assert (stat.S_IMODE(page.stat().st_mode), page.read_text() != "") == (mode, True)
    assert page.stat().st_mtime > 0


def test_a_read_only_file_stays(trace, tmp_path, capsys):
    page = tmp_path / "page.html"
    page.write_text("old")
    page.chmod(0o444)

    assert main(["analyze", trace, "--html", "page.html", "--force"]) == 2
    assert "page.html: cannot be written: it is read-only" in capsys.readouterr().err
    assert page.read_text() == "old"


def test_a_page_that_cannot_be_written_still_leaves_the_text(trace, capsys):
    assert main(["analyze", trace, "--html", "no/folder.html"]) == 2
    assert "graph launches hide" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("analyze {trace} nope --html out.html >&{gone} 2>&1", 2, ""),
        ("analyze {trace} --html out.html --fail-on graph_hidden >&{gone} 2>&1", 1, ""),
        ("export {trace} -o out.json >&{gone}", 0, ""),
        ("export {trace} -o out.json >/dev/full", 2, "graphprof: stdout: cannot be written: No space left on device\n"),
        ("analyze {trace} --html out.html >&-", 2, "graphprof: stdout: cannot be written: it is closed\n"),
        ("analyze {trace} nope --html out.html 2>&-", 2, ""),
        ("analyze {trace} nope --html out.html 2>/dev/full", 2, ""),
    ],
)
def test_the_terminal_changes_neither_files_nor_verdicts(trace, tmp_path, line, code, said):
    reader, gone = os.pipe()
    os.close(reader)
    line = f"{GRAPHPROF} {line.format(trace=shlex.quote(trace), gone=gone)}"
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, pass_fds=[gone], timeout=120)
    os.close(gone)

    assert (done.returncode, done.stderr) == (code, said)
    assert [path.stem for path in tmp_path.iterdir()] == ["out"]


def test_a_bug_is_not_taken_for_a_finding(trace, monkeypatch, capsys):
    monkeypatch.setattr("graphprof.cli.analyze.gather", lambda *_, **__: 1 / 0)

    assert main(["analyze", trace]) == 70
    assert "ZeroDivisionError" in capsys.readouterr().err
