"""`--fail-on` exits 1 for a finding, and 3 where it cannot judge."""

import json

import pytest
from program import Program
from pytest import approx
from runs import MODEL, run, scaled

from graphprof.cli.main import main


@pytest.fixture
def judged(capsys):
    """The exit code, the gates by kind, and stderr."""

    def judge(*words):
        code = main([*map(str, words), "--json"])
        out, err = capsys.readouterr()
        return code, {gate["kind"]: gate for gate in json.loads(out)["gates"]}, err

    return judge


@pytest.mark.parametrize(
    ("limit", "code", "value"),
    [
        ("step=2ms", 0, approx(1.7e6, rel=0.02)),
        ("step=1500us", 1, approx(1.7e6, rel=0.02)),
        ("step=1500us,step=2ms", 1, approx(1.7e6, rel=0.02)),
        ("exposed_comm=10", 1, approx(0.12, abs=0.01)),
        ("exposed_comm=15%", 0, approx(0.12, abs=0.01)),
        ("cpu_op=20", 1, approx(0.28, abs=0.02)),
        ("gc", 0, 0),
        ("fusion", 0, 0),
        ("warnings", 0, 0),
    ],
)
def test_each_gate_gives_its_verdict_and_figure(judged, tmp_path, limit, code, value):
    path = run([*MODEL, ("allreduce", "ncclDevKernel_AllReduce", 200, 0)], pause=500).save(tmp_path / "t.json")

    status, gates, said = judged("analyze", path, "--fail-on", limit)

    [gate] = gates.values()
    assert (status, gate["verdict"], gate["value"]) == (code, ["passed", "failed"][code], value)
    assert said == (f"graphprof: {path}: {gate['message']}\n" if code else "")


def test_a_damaged_trace_fails_the_gate_on_warnings(judged, tmp_path):
    path = run().save(tmp_path / "t.json")
    path.write_text(path.read_text()[:-300])

    assert [judged("analyze", path, "--fail-on", limit)[0] for limit in ("warnings", "warnings=5")] == [1, 0]


@pytest.mark.parametrize(
    ("limit", "remedy"),
    [("throttle", "--telemetry"), ("step=1ms", "step()"), ("straggler", "all ranks"), ("host", "does not say")],
)
def test_a_gate_that_cannot_be_judged_says_so(judged, tmp_path, limit, remedy):
    program = Program()
    for name in ("first", "second"):
        program.call("cudaLaunchKernel", recorded=False)
        program.work(name, 100)
        program.wait(500)

    code, gates, said = judged("analyze", program.save(tmp_path / "t.json"), "--fail-on", limit)

    assert (code, [gate["verdict"] for gate in gates.values()]) == (3, ["not_judged"])
    assert "cannot be judged" in said
    assert remedy in said


def test_throttling_of_unknown_cost_is_not_given_one(judged, tmp_path):
    path = run(steps=400, hot=0.15, mhz=1500).save(tmp_path / "t.json")

    code, gates, said = judged("analyze", path, "--fail-on", "throttle")

    assert (code, gates["throttle"]["value"]) == (1, None)
    assert "does not say what that cost" in said
    assert "costs" not in said


@pytest.mark.parametrize("limit", ["step", "step=5", "warnings=1.5", "host=101", "host=nan", "slower", ""])
def test_a_malformed_limit_is_bad_input(capsys, limit):
    assert main(["analyze", "missing.json", "--fail-on", limit]) == 2
    assert "--fail-on" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("after", "limit", "code", "verdict"),
    [
        (run(scaled("gemm", 1.1)), "slower=3", 1, "failed"),
        (run(scaled("gemm", 1.1)), "slower", 1, "failed"),
        (run(scaled("gemm", 1.1)), "slower=7", 0, "passed"),
        (run(scaled("gemm", 0.5)), "slower", 0, "passed"),
        (run(scaled("gemm", 1.1)), "slower=3,slower=50", 1, "failed"),
        (run(scaled("gemm", 1.1)), "slower=50,slower=3", 1, "failed"),
        (run(hot=0.15, mhz=1500), "slower=3", 0, "passed"),
        (run(hot=0.15), "slower=3", 3, "not_judged"),
        (run(jitter=0.3, seed=1), "slower=3", 3, "not_judged"),
        (run(jitter=0.3, seed=1), "slower=50", 0, "passed"),
        (run(scaled("gemm", 2), steps=2), "slower=3", 3, "not_judged"),
        (run([*MODEL, ("aten::add", "add", 100, 0)], jitter=0.2), "slower=3", 3, "not_judged"),
    ],
)
def test_the_gate_of_a_diff_judges_the_code(judged, tmp_path, after, limit, code, verdict):
    paths = run(mhz=1980).save(tmp_path / "before.json"), after.save(tmp_path / "after.json")

    status, gates, said = judged("diff", *paths, "--fail-on", limit)

    assert (status, gates["slower"]["verdict"], bool(said)) == (code, verdict, verdict != "passed")
    assert ("record" in said.lower()) == (code == 3)


def test_a_diff_with_no_gate_exits_0_and_one_with_a_bad_rank_exits_2(judged, tmp_path):
    (ranks := tmp_path / "ranks").mkdir()
    paths = run().save(tmp_path / "before.json"), run(scaled("gemm", 2)).save(ranks / "0.json").parent
    assert judged("diff", *paths)[0] == 0

    (ranks / "1.json").touch()
    code, gates, said = judged("diff", *paths, "--fail-on", "slower")

    assert (code, gates["slower"]["verdict"], "1.json: the file is empty" in said) == (2, "failed", True)


def test_another_process_counts_between_kernels_too(judged, samples):
    path = samples.parent / "tests/traces/shared-gpu-light.json.gz"  # its kernels are too short for a slice to land in

    status, gates, _ = judged("analyze", path, "--fail-on", "shared_gpu=50")

    assert (status, gates["shared_gpu"]["verdict"]) == (1, "failed")


def test_an_old_report_with_steps_is_not_told_to_mark_them(judged, samples):
    path = samples.parent / "tests/api/stored/pair-base-report-1.json"

    status, gates, _ = judged("analyze", path, "--fail-on", "step=1ms")

    assert (status, gates["step"]["verdict"]) == (3, "not_judged")
    assert "Analyse the trace again" in gates["step"]["message"]


def test_a_failed_gate_wins_over_one_that_cannot_be_judged(judged, tmp_path):
    path = run().save(tmp_path / "t.json")

    assert [judged("analyze", path, "--fail-on", f"throttle,step={ms}ms")[0] for ms in (0.5, 2)] == [1, 3]


@pytest.mark.parametrize(("given", "code"), [(3, 0), (2, 3)])
def test_no_straggler_is_ruled_out_while_a_rank_is_missing(judged, tmp_path, given, code):
    kernels = [*MODEL, ("allreduce", "ncclDevKernel_AllReduce", 200, 0)]
    for rank in range(given):
        run(kernels, distributedInfo={"rank": rank, "world_size": 3}).save(tmp_path / f"{rank}.json")

    status, _, said = judged("analyze", tmp_path, "--fail-on", "straggler")

    assert (status, "only 2 of the job's 3 ranks" in said) == (code, bool(code))


def test_the_step_is_the_one_that_was_timed_with_no_profiler(judged, samples):
    path = samples / "before-fix.json.gz"  # 28.1 ms as traced, and 25.1 ms with no profiler

    assert [judged("analyze", path, "--fail-on", f"step={ms}ms")[0] for ms in (25, 26)] == [1, 0]
    assert judged("analyze", path, "--steps", "::2", "--fail-on", "step=26ms")[0] == 1  # those steps were not timed
