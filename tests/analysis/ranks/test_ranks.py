import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from program import Program

import graphprof

LATE = 2000


def rank(number, trouble=None, late=True, steps=20):
    """A data-parallel rank. Those without trouble wait for the late one inside the all-reduce."""
    program = Program(distributedInfo={"rank": number, "world_size": 64})
    program.wait(number * 123_456)  # its clock is its own
    for _ in range(steps):
        if trouble in ("starved", "host_bound"):
            with program.inside("enumerate(DataLoader)#x" if trouble == "starved" else "aten::sort", "cpu_op"):
                program.wait(LATE)
        program.kernel("gemm", 8000 + LATE * (trouble in ("throttled", "slow_kernels")))
        program.kernel("ncclDevKernel_AllReduce", 500 + LATE * (late and not trouble))
        program.sync()
    if trouble == "throttled":
        program.clock(lambda ms: 1400, lambda ms: 0x20)
    return program


def job(folder, ranks, trouble=None):
    for number in range(ranks):
        program = rank(number, trouble if number == 1 else None, late=trouble is not None)
        program.save(folder / f"host_{number}.1.pt.trace.json")
    return folder


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("trouble", ["starved", "host_bound", "throttled", "slow_kernels"])
def test_the_straggler_is_the_one_that_does_not_wait(tmp_path, ranks, trouble):
    report = graphprof.analyze(job(tmp_path, ranks, trouble))
    [straggler] = report.ranks.stragglers

    assert (report.ranks.rows[straggler.row].rank, straggler.why) == (1, trouble)
    assert straggler.wait_share == pytest.approx(0.19, abs=0.01)
    assert [trace.rank for trace in report.traces if "straggler" in {f.kind for f in trace.findings}] == [1]


@pytest.mark.parametrize(
    ("compute", "late"),
    [([500, 540, 580, 620, 660, 700, 740, 980], [7]), ([500, 700, 980], [2]), ([500, 500, 980, 980], [2, 3])],
)
def test_the_waiting_ranks_need_not_be_alike(tmp_path, compute, late):
    for number, length in enumerate(compute):
        program = Program(distributedInfo={"rank": number})
        program.kernel("gemm", length)
        program.kernel("ncclDevKernel_AllReduce", 1000 - length)
        program.save(tmp_path / f"{number}.json")

    assert [straggler.row for straggler in graphprof.analyze(tmp_path).ranks.stragglers] == late


def test_runs_from_different_times_are_no_job(tmp_path):
    for number, trouble in enumerate([None, "starved"]):
        program = rank(0, trouble)
        program.top_level = {"baseTimeNanoseconds": (1 + number) * 10**12}
        program.save(tmp_path / f"{number}.json")

    assert graphprof.analyze(tmp_path).ranks.stragglers == ()


def test_an_even_job_has_no_straggler(tmp_path):
    ranks = graphprof.analyze(job(tmp_path, 8)).ranks

    assert (ranks.stragglers, ranks.outliers) == ((), ())


def test_many_ranks_and_a_bad_file_give_one_screen(cli, tmp_path):
    job(tmp_path, 60, "starved")
    (tmp_path / "host_60.1.pt.trace.json").write_text("")
    (tmp_path / "notes.txt").write_text("not a trace")

    done = cli("analyze", tmp_path, "--fail-on", "straggler")

    assert done.returncode == 2
    assert done.stdout.startswith("60 GPUs. The straggler is rank 1: it waits for its data loader.")
    assert len(done.stdout.splitlines()) <= 32
    assert "host_60.1.pt.trace.json" in done.stderr
    assert "notes.txt" not in done.stderr


def test_the_cycles_of_one_process_are_one_gpu(tmp_path):
    for cycle in range(3):
        program = Program()
        program.kernel("gemm", 100)
        program.save(tmp_path / f"host_1.{cycle}.pt.trace.json")

    report = graphprof.analyze(tmp_path)

    assert (len(report.traces), report.ranks) == (3, None)
    assert str(report).startswith("3 traces")


def test_any_executor_gives_the_same_report(tmp_path, monkeypatch):
    monkeypatch.chdir(job(tmp_path, 4, "starved"))

    with ThreadPoolExecutor(2) as threads:
        assert graphprof.analyze(".", executor=threads) == graphprof.analyze(".")


@pytest.mark.slow
def test_a_script_with_no_main_guard_is_not_run_again(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import graphprof\nprint(len(graphprof.analyze({str(job(tmp_path, 40))!r}).traces))\n")

    assert subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120).stdout == "40\n"


@pytest.mark.slow
def test_a_dask_cluster_survives_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    job(tmp_path, 6, "starved")
    # A pipe holds its reader until it is written to, so the kill is sure to land in the middle of the run.
    slow = tmp_path / "host_0.1.pt.trace.json"
    content = slow.read_bytes()
    slow.unlink()
    os.mkfifo(slow)
    paths = sorted(tmp_path.iterdir())
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        pids = client.run(os.getpid)
        command = [
            sys.executable,
            "-m",
            "graphprof",
            "analyze",
            *paths,
            "--json",
            "--scheduler",
            cluster.scheduler_address,
        ]
        # Opening the pipe returns once a worker has opened it too.
        with subprocess.Popen(command, stdout=subprocess.PIPE) as run, slow.open("wb"):
            victim = reader_of(slow, pids.values())
            replacement = tmp_path / "replacement"
            replacement.write_bytes(content)
            replacement.replace(slow)
            os.kill(victim, signal.SIGKILL)
            output = run.communicate(timeout=120)[0]

    report = json.loads(output)
    assert (run.returncode, len(report["traces"])) == (0, 6)
    assert report["ranks"]["stragglers"][0]["why"] == "starved"


def reader_of(path, pids):
    for _ in range(1000):
        for pid in pids:
            folder = f"/proc/{pid}/fd"
            if any(os.path.realpath(f"{folder}/{fd}") == str(path) for fd in os.listdir(folder)):
                return pid
        time.sleep(0.01)
    raise AssertionError("no worker opened the file")


def test_a_bad_scheduler_address_exits_2(cli, samples):
    pytest.importorskip("distributed")

    done = cli("analyze", samples / "contention.json.gz", "--scheduler", "nonsense://127.0.0.1:1")

    assert done.returncode == 2
    assert "cannot reach a Dask scheduler" in done.stderr
