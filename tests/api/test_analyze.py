import dataclasses
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from program import Program

import graphprof

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def whitespace(samples):
    return samples / "quadrants-graph.json.gz"


def test_json_follows_the_contract(cli, whitespace):
    done = cli("analyze", whitespace, "--json")
    report = json.loads(done.stdout)
    trace = report["traces"][0]
    device = trace["devices"][0]

    assert (done.returncode, done.stderr, report["schema_version"], report["errors"]) == (0, "", 1, [])
    assert {"path", "format", "rank", "base_time_ns", "warnings", "findings", "devices"} <= trace.keys()
    assert {"kind", "message", "advice", "cost_ns"} <= trace["findings"][0].keys()
    assert [f["cost_ns"] for f in trace["findings"]] == sorted((f["cost_ns"] for f in trace["findings"]), reverse=True)
    assert (device["id"], device["name"], device["kernels"], device["busy_ns"]) == (0, "NVIDIA H200", 88, 880606)
    assert list(device["gap_ns"]) == ["graph_hidden", "cooldown", "dataloader", "host", "profiler", "queued", "unknown"]
    assert device["busy_ns"] + sum(device["gap_ns"].values()) == device["end_ns"] - device["start_ns"] == 45767754
    assert {"throttled", "evidence", "slowdown", "peak_mhz", "throttled_mhz"} <= device["clock"].keys()
    assert {"kind", "start_ns", "end_ns", "confidence"} <= device["regions"][0].keys()
    assert report == graphprof.analyze(whitespace).to_dict()


@pytest.mark.slow
def test_every_sample_fits_one_screen_and_leads_with_the_answer(samples):
    for path in samples.glob("*.json.gz"):
        report = graphprof.analyze(path)
        lines = str(report).splitlines()

        assert report.traces[0].headline.startswith(lines[0])
        assert len(lines) <= 32, path
        assert max(map(len, lines)) <= 100


def test_verbose_adds_gaps_and_steps(cli, tmp_path):
    program = Program()
    for number in range(2):
        with program.inside(f"ProfilerStep#{number}"):
            program.kernel("gemm", 10)
            with program.inside("aten::sort", "cpu_op"):
                program.wait(500)

    text = cli("analyze", program.save(tmp_path / "t.json"), "-v").stdout

    assert "ProfilerStep#1" in text
    assert "cpu_op  aten::sort" in text


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_names_stay_text_in_any_terminal(cli, tmp_path, encoding):
    program = Program()
    for _ in range(2):
        program.kernel("\x1b[2J[bold]\u202e\u6838", 10, op="op\x07[/red]")
        program.wait(100)

    done = cli("analyze", program.save(tmp_path / "t.json"), "-v", env={**os.environ, "PYTHONIOENCODING": encoding})

    assert done.returncode == 0
    assert "\\x1b[2J[bold]\\u202e" in done.stdout
    assert all(line.isprintable() for line in done.stdout.split("\n"))


@pytest.mark.parametrize("content", [None, "", "<html>", '{"name": "x"}', '{"schema_version": 1, "traces": [{'])
def test_a_bad_file_exits_2_with_its_name(cli, tmp_path, content):
    path = tmp_path / "bad.json"
    if content is not None:
        path.write_text(content)

    done = cli("analyze", path, "--json")

    assert done.returncode == 2
    assert done.stderr.startswith(f"graphprof: {path}: ")
    assert done.stderr.count("\n") == 1
    assert json.loads(done.stdout)["errors"][0]["path"] == str(path)
    with pytest.raises(graphprof.InputError, match=r"bad\.json"):
        graphprof.analyze(path)


def test_a_bad_log_exits_2_but_the_trace_is_still_reported(cli, samples, whitespace):
    done = cli("analyze", whitespace, "--telemetry", samples / "gemm-cooldown.nvml.csv")

    assert done.returncode == 2
    assert "gemm-cooldown.nvml.csv" in done.stderr
    assert "8 graph launches hide" in done.stdout


def test_a_real_cpu_profile_says_why_it_has_no_gpu_work():
    torch = pytest.importorskip("torch")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.ones(4).sum()

    trace = graphprof.analyze(profile).traces[0]

    assert (trace.devices, trace.headline.startswith("The trace holds no GPU work.")) == ((), True)
    assert "ProfilerActivity.CUDA" in trace.warnings[0].message


@pytest.mark.parametrize(
    ("limits", "code"),
    [
        ("throttle,graph_hidden", 1),
        ("throttle", 3),
        ("graph_hidden=95", 0),
        ("queued=0", 1),
        ("heat", 2),
        ("host=x", 2),
    ],
)
def test_fail_on(cli, whitespace, limits, code):
    assert cli("analyze", whitespace, "--fail-on", limits).returncode == code


def test_throttling_of_unknown_cost_fails_the_gate(cli, samples):
    log = samples / "already-throttled.nvml.csv"

    assert (
        cli("analyze", samples / "already-throttled.json.gz", "--telemetry", log, "--fail-on", "throttle").returncode
        == 1
    )


def test_bad_input_wins_over_a_finding(cli, whitespace):
    assert cli("analyze", whitespace, "missing.json", "--fail-on", "graph_hidden").returncode == 2


def test_html_never_replaces_an_input(cli, whitespace, tmp_path):
    copy = tmp_path / "trace"
    copy.write_bytes(whitespace.read_bytes())

    assert cli("analyze", tmp_path, "--html", copy).returncode == 2
    assert cli("analyze", copy, "--html", tmp_path / "no" / "r.html").returncode == 2
    assert (list(tmp_path.iterdir()), copy.read_bytes()) == ([copy], whitespace.read_bytes())


def test_a_forgotten_page_name_costs_no_trace(cli, whitespace, tmp_path):
    first = tmp_path / "first.json.gz"
    first.write_bytes(b"kept")

    assert cli("analyze", "--html", first, whitespace).returncode == 2
    assert first.read_bytes() == b"kept"


def test_a_page_is_written_through_a_link(cli, whitespace, tmp_path):
    (tmp_path / "link.html").symlink_to(tmp_path / "page.html")

    cli("analyze", whitespace, "--html", tmp_path / "link.html")

    assert (tmp_path / "link.html").is_symlink()
    assert "hidden" in (tmp_path / "page.html").read_text()


def test_a_gate_with_no_gpu_work_does_not_pass(cli, samples):
    assert cli("analyze", samples / "paddle-cpu.json.gz", "--fail-on", "throttle").returncode == 3


def test_a_report_from_before_a_cause_was_added_opens(whitespace, tmp_path):
    data = graphprof.analyze(whitespace).to_dict()
    del data["traces"][0]["devices"][0]["gap_ns"]["cooldown"]
    (tmp_path / "old.json").write_text(json.dumps(data))

    assert str(graphprof.analyze(tmp_path / "old.json")) == str(graphprof.analyze(whitespace))


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_stdout_exits_2(cli, whitespace):
    with open("/dev/full", "w") as full:
        done = cli("analyze", whitespace, capture_output=False, stdout=full, stderr=subprocess.PIPE)

    assert (done.returncode, done.stderr) == (2, "graphprof: stdout: cannot be written: No space left on device\n")


def test_a_second_trace_is_not_taken_for_a_log(whitespace):
    with pytest.raises(graphprof.InputError, match="in a list"):
        graphprof.analyze(whitespace, whitespace)


@pytest.mark.slow
def test_a_closed_pipe_loses_nothing(whitespace, tmp_path):
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run(
        [sys.executable, "-m", "graphprof", "analyze", whitespace, "--html", tmp_path / "r.html"],
        stdout=write,
        stderr=subprocess.PIPE,
    )
    os.close(write)

    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "r.html").exists()


def test_reports_are_immutable_and_can_be_pickled(whitespace):
    report = graphprof.analyze(whitespace)

    with pytest.raises(dataclasses.FrozenInstanceError):
        report.traces[0].devices[0].busy_ns = 0
    with pytest.raises(TypeError):
        report.traces[0].devices[0].gap_ns["host"] = 0
    assert pickle.loads(pickle.dumps(report)) == report


def test_a_saved_report_opens_again(cli, samples, tmp_path):
    saved = tmp_path / "report.json"
    saved.write_text(cli("analyze", samples, "--json").stdout)

    assert graphprof.analyze(saved).to_dict() == json.loads(saved.read_text())


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_a_report_stored_by_version_1_opens_whole():
    stored = json.loads((STORED / "report-1.json").read_text())

    assert contains(graphprof.analyze(STORED / "report-1.json").to_dict()["traces"], stored["traces"])


def test_a_trace_stored_by_version_1_opens_whole():
    trace = graphprof.analyze(STORED / "session-1.pt.trace.json.gz").traces[0]
    gpu = trace.devices[0]

    assert (trace.session.format_version, len(trace.session.switches), trace.warnings) == (1, 11, ())
    assert (gpu.clock.cause, gpu.clock.peak_mhz) == ("power_cap", 1980)
    assert [region.confidence for region in gpu.regions if region.kind == "cooldown"] == ["certain"] * 3


def test_a_watch_log_stored_by_version_1_opens_whole():
    stored = json.loads((STORED / "watch-1" / "job.watch.json").read_text())
    watch = graphprof.analyze(STORED / "watch-1").to_dict()["watch"]
    for slow in stored["slow_steps"]:
        del slow["trace"]  # a name in the log, and a path in the report

    assert contains(watch, {key: stored[key] for key in ("steps", "step_ns", "series", "slow_steps", "max_mhz")})


def test_a_newer_report_asks_for_an_upgrade(tmp_path):
    path = tmp_path / "report.json"
    path.write_text('{"schema_version": 99, "errors": [], "traces": []}')

    with pytest.raises(graphprof.InputError, match="upgrade"):
        graphprof.analyze(path)
