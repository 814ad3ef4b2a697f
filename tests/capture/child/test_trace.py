import contextlib
import gzip
import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from recordings import events, load

pytestmark = pytest.mark.slow

RUN = [sys.executable, "-m", "graphprof", "run"]
needs_all_threads = pytest.mark.skipif(
    pytest.importorskip("torch").__version__ < "2.8", reason="this torch records the ops of one thread"
)


@pytest.fixture
def trace(cli, tmp_path):
    """Runs a script under --trace. Returns the process, and the event names of each trace."""
    torch = pytest.importorskip("torch")
    if torch.cuda.device_count():
        pytest.skip("with a GPU, the trace waits for the script to use it")

    def run(source, *options):
        (tmp_path / "job.py").write_text(textwrap.dedent(source))
        done = cli("run", "--trace", "out", *options, "--", sys.executable, "job.py", cwd=tmp_path)
        traces = [json.loads(gzip.decompress(path.read_bytes())) for path in (tmp_path / "out").glob("*.json.gz")]
        return done, [{event.get("name") for event in trace["traceEvents"]} for trace in traces]

    return run


def test_trace_saves_a_failing_script_and_not_its_helpers(trace):
    done, (names,) = trace("""
        import os, subprocess, sys, torch
        os.chdir("/")
        subprocess.run([sys.executable, "-c", "import torch"], check=True)
        torch.ones(2, 2).mm(torch.ones(2, 2))
        sys.exit(3)
    """)
    assert done.returncode == 3
    assert "aten::mm" in names


def test_trace_keeps_to_its_window_and_the_script_goes_on(trace):
    source = """
        import glob, time, torch
        x = torch.ones(2)
        x.sin()
        while not glob.glob("out/*.gz"):
            x.cos()
            time.sleep(0.01)
        x.tan()
        print("finished")
    """
    done, (names,) = trace(source, "--delay", "1", "--duration", "0.5")
    assert (done.returncode, done.stdout) == (0, "finished\n")
    assert names & {"aten::sin", "aten::cos", "aten::tan"} == {"aten::cos"}


def test_a_window_that_opens_inside_compiled_code_is_not_compiled(trace):
    source = """
        import glob, torch
        graphs = []

        @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
        def step(x):
            y = x.mm(x)
            torch._dynamo.graph_break()
            return y.cos()

        x = torch.ones(500, 500)
        step(x)
        while not glob.glob("out/*.gz"):
            step(x)
        print(len(graphs), any("profiler" in graph.code for graph in graphs))
    """
    done, _ = trace(source, "--delay", "4", "--duration", "0.5")
    assert (done.returncode, done.stdout) == (0, "2 False\n")
    assert "saved" in done.stderr


def test_trace_is_saved_when_the_job_is_terminated(trace):
    done, (names,) = trace("""
        import os, signal, time, torch
        torch.ones(2).sin()
        if os.fork() == 0:
            os._exit(signal.getsignal(signal.SIGTERM) != signal.SIG_DFL)
        print(os.wait()[1], flush=True)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
    """)
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "0\n")
    assert "aten::sin" in names


@pytest.mark.parametrize(("source", "why"), [("pass", "used no GPU"), ("import torch", "before the delay of 600 s")])
def test_trace_says_why_there_is_none(trace, source, why):
    done, traces = trace(source, "--delay", "600")
    assert (done.returncode, traces) == (0, [])
    assert why in done.stderr


def test_each_signal_records_one_window_with_the_options_given(tmp_path):
    if pytest.importorskip("torch").cuda.device_count():
        pytest.skip("with a GPU, the trace waits for the script to use it")
    source = """
        import os, sys, time, torch
        print("torch._inductor.config" in sys.modules, "QD_GRAPH" in os.environ)
        while not os.path.exists("stop"):
            torch.ones(7).cos()
            time.sleep(0.01)
    """
    options = ["--on-signal", "--duration", "0.3", "--graphs", "--with-stack", "--record-shapes"]
    command = [*RUN, "--trace", "out", *options, "--", sys.executable, "-c", textwrap.dedent(source)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            send = next(line for line in job.stderr if "kill -" in line).rpartition(": ")[2]
            for _ in range(2):
                subprocess.run(send, shell=True, check=True)
                next(line for line in job.stderr if "graphprof: saved" in line)
        finally:
            (tmp_path / "stop").touch()
        assert (job.communicate()[0], job.returncode) == ("True False\n", 0)
    traces = [load(path) for path in (tmp_path / "out").iterdir()]
    assert [trace["graphprof"]["graphs"] for trace in traces] == [True, True]
    for trace in traces:
        assert events(trace, name="aten::cos")[0]["args"]["Input Dims"] == [[7]] and trace["with_stack"]


@contextlib.contextmanager
def signalled_job(tmp_path, source, launcher=()):
    """Starts a script under --on-signal. Yields the process, and a function that records one window of its group."""
    if pytest.importorskip("torch").cuda.device_count():
        pytest.skip("with a GPU, the trace waits for the script to use it")
    options = ["--trace", "out", "--on-signal", "--duration", "0.3"]
    command = [*RUN, *options, "--", *launcher, sys.executable, "-c", textwrap.dedent(source)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, text=True, start_new_session=True, **pipes) as job:

        def record():
            os.killpg(job.pid, signal.SIGRTMAX - 1)
            assert any("graphprof: saved" in line for line in job.stderr)

        try:
            assert job.stdout.readline() == "ready\n"
            yield job, record
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)


@needs_all_threads
def test_a_signal_records_other_threads_after_the_main_one_has_returned_and_spares_the_shell(tmp_path):
    source = """
        import os, threading, time, torch

        def serve():
            threading.main_thread().join()
            print("ready", flush=True)
            while not os.path.exists("stop"):
                torch.ones(7).cos()
                time.sleep(0.01)

        threading.Thread(target=serve).start()
    """
    with signalled_job(tmp_path, source, ["sh", "-c", '"$@"; echo shell lives', "sh"]) as (job, record):
        record()
        record()
        (tmp_path / "stop").touch()
        assert (job.communicate()[0], job.returncode) == ("shell lives\n", 0)
    assert [bool(events(path, name="aten::cos")) for path in (tmp_path / "out").iterdir()] == [True, True]


def test_a_window_cuts_no_native_sleep_short(tmp_path):
    source = """
        import ctypes, torch
        print("ready", flush=True)
        wait = ctypes.CDLL(None).poll  # which, like a sleep, returns -1 after any signal's handler
        print(wait((ctypes.c_int * 2)(0, 1), 1, -1))
    """
    with signalled_job(tmp_path, source) as (job, record):
        record()
        assert (job.communicate("wake")[0], job.returncode) == ("1\n", 0)


@needs_all_threads
def test_a_window_that_opens_while_the_main_thread_waits_is_saved_on_termination(trace):
    source = """
        import os, signal, threading, time, torch

        def work():
            while not torch.autograd.profiler._is_profiler_enabled or signal.getsignal(signal.SIGTERM) == 0:
                time.sleep(0.01)
            time.sleep(0.5)
            torch.ones(2).sin()
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)

        threading.Thread(target=work).start()
    """
    done, (names,) = trace(source, "--delay", "0.5")
    assert done.returncode == -signal.SIGTERM and "aten::sin" in names


def test_with_no_duration_it_stops_at_its_budget_and_the_script_goes_on(trace):
    done, (names,) = trace("""
        import glob, resource, psutil, torch
        x = torch.ones(2)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (700 << 20), -1))
        while not glob.glob("out/*.gz"):
            for _ in range(1000):
                x.sin()
        x.tan()
        print("finished")
    """)
    assert (done.returncode, done.stdout) == (0, "finished\n") and "reached its budget" in done.stderr
    assert names & {"aten::sin", "aten::tan"} == {"aten::sin"}


def test_attach_reaches_a_spawned_worker_and_imports_no_torch_in_the_launcher(cli, tmp_path):
    pytest.importorskip("torch")
    source = """
        import multiprocessing, sys

        def work():
            import torch
            with torch.profiler.profile() as profiler:
                torch.ones(2).sin()
            profiler.export_chrome_trace("worker.json")

        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start()
            worker.join()
            print("torch" in sys.modules)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(source))
    done = cli("run", "--attach", "--graphs", "--", sys.executable, "job.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "False\n"), done.stderr
    assert load(tmp_path / "worker.json")["graphprof"]["graphs"] is True


@pytest.mark.gpu
@pytest.mark.parametrize("graphs", [False, True])
def test_a_signal_records_a_replaying_loop(cli, tmp_path, graphs):
    source = """
        import glob, os, signal, time, torch, graphprof
        x, graph = torch.ones(64, 64, device="cuda"), torch.cuda.CUDAGraph()
        x.sin_()
        with torch.cuda.graph(graph):
            x.sin_()
        graphprof.register(graph, x.sin_)
        began = time.monotonic()
        os.kill(os.getpid(), signal.SIGRTMAX - 1)
        while not torch.autograd.profiler._is_profiler_enabled:
            time.sleep(0.001)
        print(f"The window opened in {time.monotonic() - began:.2f} s")
        while not glob.glob("out/*.gz"):
            graph.replay()
            time.sleep(0.005)
    """
    options = ["--on-signal", "--duration", "0.3", *["--graphs"] * graphs]
    done = cli("run", "--trace", "out", *options, "--", sys.executable, "-c", textwrap.dedent(source), cwd=tmp_path)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    (trace,) = map(load, (tmp_path / "out").iterdir())
    assert events(trace, cat="kernel") and events(trace, cat="graphprof_clock")
    assert bool(events(trace, name="cudaGraphLaunch")) == graphs == bool(trace["graphprof"].get("captured_graphs"))
