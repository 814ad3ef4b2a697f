"""A command that is told to stop leaves no process, no partial file and no noise."""

import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from program import Program

from graphprof.api.inputs import workers
from graphprof.common.worker_process import can_start_workers

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")]


def until(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.01)
    raise AssertionError("it never happened")


def started(*words, **options):
    command = [sys.executable, *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True, **options)


def children(pid):
    found = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        found += (task / "children").read_text().split() if task.exists() else []
    return found


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@pytest.mark.skipif(not can_start_workers(), reason="needs a second core")
@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, -15), (signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_workers_end_with_the_command(samples, tmp_path, number, code):
    content = (samples / "gemm-growing.json.gz").read_bytes()
    for rank in range(40):
        (tmp_path / f"{rank}.json.gz").write_bytes(content)
    run = started("-m", "graphprof", "analyze", tmp_path)
    pids = until(lambda: children(run.pid))

    (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)  # a terminal signals the whole group

    assert [text.strip() for text in run.communicate(timeout=60)] == [b"", b""]
    assert run.returncode == code
    until(lambda: all(map(is_gone, pids)))


def test_a_worker_in_the_middle_of_a_job_ends_when_its_parent_is_killed(tmp_path):
    os.mkfifo(pipe := tmp_path / "never")
    script = "import sys, pathlib; from graphprof.api.inputs import workers\n"
    run = started(
        "-c", f"{script}list(workers.on_local_pool(pathlib.Path.read_text, [pathlib.Path(sys.argv[1])]))", pipe
    )
    with pipe.open("wb"):  # returns once the worker has opened it
        [worker] = children(run.pid)
        run.kill()
        run.communicate(timeout=60)

        until(lambda: is_gone(worker))


def test_only_the_job_that_kills_its_worker_fails():
    jobs = ["1", "__import__('os')._exit(1)", "2", "1 / 0", "print(3) or 3"]

    results = dict(workers.on_local_pool(functools.partial(eval), jobs))

    assert [results[index] for index in (0, 2, 4)] == [1, 2, 3]
    assert (str(results[1]), type(results[3])) == ("it ended without an answer", ZeroDivisionError)


def test_an_export_that_is_terminated_leaves_nothing(tmp_path):
    program = Program()
    for _ in range(20_000):
        program.kernel("gemm", 10)
    trace = program.save(tmp_path / "trace.json")
    run = started("-m", "graphprof", "export", trace, "-o", tmp_path / "out.json.gz")
    until(lambda: list(tmp_path.glob(".graphprof-*")))

    run.terminate()

    assert (run.communicate(timeout=60), run.returncode) == ((b"", b""), -signal.SIGTERM)
    assert list(tmp_path.iterdir()) == [trace]


@pytest.mark.parametrize(
    ("handler", "code", "printed"),
    [
        ("pass", -signal.SIGTERM, b""),
        ("signal.signal(signal.SIGTERM, lambda *_: os._exit(len(open('out').read())))", 5, b""),
        ("signal.signal(signal.SIGTERM, signal.SIG_IGN)", 0, b"went on\n"),
        ("faulthandler.register(signal.SIGTERM, open(os.devnull, 'w'))", 0, b"went on\n"),
    ],
)
def test_in_a_program_the_file_is_finished_before_its_own_handler_acts(tmp_path, handler, code, printed):
    script = f"""if True:
        import faulthandler, os, signal
        from graphprof.common.files import staged
        {handler}
        with staged("out") as draft:
            draft.write_text("half")
            signal.raise_signal(signal.SIGTERM)
            draft.write_text("whole")
        print("went on")
    """
    run = started("-c", script, cwd=tmp_path)

    assert (run.communicate(timeout=60), run.returncode) == ((printed, b""), code)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "whole"}
