"""The plugin in pytest runs of their own. Those not marked `gpu` time on a simulated GPU."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from simulated_gpu import SimulatedGpu, simulate

from graphprof.integrations.pytest_plugin.fixture import GpuBench
from graphprof.integrations.pytest_plugin.saved import read

PLUGIN = "graphprof.integrations.pytest_plugin.plugin"

SIMULATION = """
import pytest
from simulated_gpu import SimulatedGpu, simulate

@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr("graphprof.integrations.pytest_plugin.fixture.why_no_gpu", lambda: None)
    simulate(monkeypatch, SimulatedGpu())
"""
TWO_TESTS = """
import os

def test_gemm(gpu_bench):
    timing = gpu_bench(lambda: float(os.environ.get("MS", 1.5)))
    assert timing.steady

def test_copy(gpu_bench):
    gpu_bench(lambda: 0.25, name="small")
    gpu_bench(lambda: 0.5)
    gpu_bench(lambda: 0.75)
"""


@pytest.fixture
def run(tmp_path):
    """Runs pytest on one file, with no other plugin than those named. Returns its exit code and output."""

    def run(source, *arguments, conftest=SIMULATION, plugins=(), prefix=(), autoload=False, **variables):
        (tmp_path / "conftest.py").write_text(conftest)
        (tmp_path / "test_it.py").write_text(textwrap.dedent(source))
        path = [str(Path(__file__).parents[1]), str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
        environ = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        environ |= {"PYTHONPATH": os.pathsep.join(filter(None, path)), "COLUMNS": "200", **variables}
        if not autoload:
            environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
            arguments = (*arguments, *(f"-p{name}" for name in (PLUGIN, *plugins)))
        command = [*prefix, sys.executable, "-m", "pytest", "-pno:cacheprovider", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=300)
        return done.returncode, done.stdout + done.stderr

    return run


def saved(tmp_path):
    timings = json.loads((tmp_path / "t.json").read_text())["timings"]
    return {name.removeprefix("test_it.py::"): timing["median_ms"] for name, timing in timings.items()}


@pytest.fixture
def baseline(tmp_path):
    """A file as the first release of the plugin wrote it."""
    timing = {"median_ms": 1.5, "spread_ms": 0.002, "clock_mhz": 1980, "device": "Simulated", "mode": "events"}
    content = {"graphprof_timings": 1, "timings": {"test_it.py::test_gemm": {**timing, "cold_l2": False}}}
    (tmp_path / "t.json").write_text(json.dumps(content))
    return tmp_path / "t.json"


@pytest.mark.slow
def test_timings_are_listed_saved_and_compared(run, tmp_path):
    code, output = run(TWO_TESTS, "--gpu-bench-save=t.json")

    assert code == 0 and re.search(r"1\.500 ms +0 ns +1,980 +events +test_it\.py::test_gemm\n", output)
    assert saved(tmp_path) == {"test_copy": 0.5, "test_copy #2": 0.75, "test_copy small": 0.25, "test_gemm": 1.5}

    options = ("--gpu-bench-compare=t.json", "--gpu-bench-save=t.json")
    code, output = run(TWO_TESTS, *options, MS="1.65")

    assert code == 1 and "1 failed, 1 passed" in output
    assert "test_gemm takes 1.650 ms: +10.0% against 1.500 ms, over the threshold of 5%" in output
    assert saved(tmp_path)["test_gemm"] == 1.5  # or a second run would pass

    assert run(TWO_TESTS, "--gpu-bench-save=t.json", "-k", "gemm", MS="1.65")[0] == 0
    assert (saved(tmp_path)["test_gemm"], len(saved(tmp_path))) == (1.65, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ms", "more", "code", "kept"),
    [("1.56", "", 0, 1.5), ("1.2", "", 0, 1.2), ("1.2", "def test_broken(): assert False", 1, 1.5)],
    ids=["a little slower", "faster", "faster in a run that fails"],
)
def test_one_file_for_both_only_ever_gets_faster(run, tmp_path, baseline, ms, more, code, kept):
    status, _ = run(TWO_TESTS + more, "--gpu-bench-compare=t.json", f"--gpu-bench-save={baseline}", MS=ms)

    assert (status, saved(tmp_path)["test_gemm"], "test_copy" in saved(tmp_path)) == (code, kept, not code)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [(), ("-n2", "--dist=loadgroup")], ids=["serial", "loadgroup"])
def test_subtests_and_groups_keep_their_timings_and_their_names(run, tmp_path, workers):
    source = """
        import pytest

        @pytest.mark.xdist_group("gpu")
        @pytest.mark.parametrize("mail", ["a@b"])
        def test_sizes(gpu_bench, subtests, mail):
            for size in (1, 2):
                with subtests.test(size=size):
                    gpu_bench(lambda: size, name=f"size {size}")
            gpu_bench(lambda: 3)

        def test_broken(gpu_bench, subtests):
            with subtests.test():
                gpu_bench(lambda: 4)
                assert False
    """

    code, output = run(source, *workers, "--gpu-bench-save=t.json", plugins=["xdist.plugin"])

    assert code == 1 and re.search(r"4\.000 ms .* test_it\.py::test_broken\n", output)
    assert saved(tmp_path) == {"test_sizes[a@b] size 1": 1, "test_sizes[a@b] size 2": 2, "test_sizes[a@b]": 3}


@pytest.mark.slow
@pytest.mark.parametrize("roots", [(".", ".."), ("..", ".")])
def test_a_baseline_from_another_rootdir_is_compared(run, roots):
    assert run(TWO_TESTS, "test_it.py", f"--rootdir={roots[0]}", "--gpu-bench-save=t.json")[0] == 0

    code, output = run(TWO_TESTS, "test_it.py", f"--rootdir={roots[1]}", "--gpu-bench-compare=t.json", MS="2")

    assert code == 1 and "1 failed, 1 passed" in output and "not compared" not in output


@pytest.mark.slow
def test_a_comparison_that_compared_nothing_fails(run, tmp_path, baseline):
    """The test in the other folder has the name and the file name of the saved one, but is another test."""
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "test_it.py").write_text(TWO_TESTS)

    code, output = run(TWO_TESTS, "other", "--rootdir=.", "--gpu-bench-compare=t.json")

    assert code == 1 and "2 passed" in output and "No timing was compared with" in output


@pytest.mark.parametrize(
    ("gpu", "call_ms", "mode", "threshold", "remark"),
    [
        ({}, 1.56, "events", 0.05, "+4.0% against 1.500 ms"),
        ({}, 1.0, "events", 0.05, "-33.3% against 1.500 ms"),
        ({}, 1.5005, "events", 0, "+0.0% against 1.500 ms, within the spread of the samples"),
        ({"name": "Another"}, 3, "events", 0.05, "not compared: saved on Simulated"),
        ({"mhz": 1200}, 3, "events", 0.05, "not compared: saved at 1,980 MHz"),
        ({}, 3, "graph", 0.05, "not compared: saved with mode='events', cold_l2=False"),
    ],
)
def test_what_is_no_regression(monkeypatch, baseline, gpu, call_ms, mode, threshold, remark):
    simulate(monkeypatch, SimulatedGpu(top_mhz=gpu.get("mhz", 1980)), gpu.get("name", "Simulated"))
    gpu_bench = GpuBench("test_it.py::test_gemm", read(baseline), threshold)

    gpu_bench(lambda: call_ms, mode)
    gpu_bench(lambda: call_ms, name="new")

    assert [row["remark"] for row in gpu_bench.rows] == [remark, "not compared: none was saved"]


@pytest.mark.slow
def test_a_throttled_time_is_neither_judged_nor_saved(run, baseline):
    before = baseline.read_bytes()
    source = "def test_gemm(gpu_bench): gpu_bench(lambda: 100)"

    code, output = run(source, "--gpu-bench-compare=t.json", "--gpu-bench-save=t.json")

    assert code == 1 and "test_gemm: no steady time" in output and "was not written" in output
    assert baseline.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_that_an_editor_saved_again_reads_the_same(baseline, encoding):
    clean = read(baseline)
    baseline.write_bytes(baseline.read_text().encode(encoding))

    assert read(baseline) == clean and len(clean.timings) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--gpu-bench-compare=gone.json", "gone.json: cannot be read: No such file"),
        ("--gpu-bench-compare=other.json", "other.json: is not a file that --gpu-bench-save wrote"),
        ("--gpu-bench-save=other.json", "other.json: is not a file that --gpu-bench-save wrote"),
        ("--gpu-bench-save=gone/t.json", "its folder does not exist"),
        ("--gpu-bench-threshold=-1", "not a percentage"),
    ],
)
def test_a_bad_option_stops_the_run_before_any_test(run, tmp_path, option, message):
    (tmp_path / "other.json").write_text('{"benchmarks": []}')

    code, output = run(TWO_TESTS, option)

    assert code == pytest.ExitCode.USAGE_ERROR and message in output and "Traceback" not in output
    assert (tmp_path / "other.json").read_text() == '{"benchmarks": []}'


@pytest.mark.slow
@pytest.mark.parametrize("conftest", ["", "import sys; sys.modules['torch'] = None"], ids=["no GPU", "no torch"])
def test_it_skips_without_a_gpu(run, conftest):
    code, output = run(TWO_TESTS, "-rs", conftest=conftest, CUDA_VISIBLE_DEVICES="")

    assert code == 0 and "2 skipped" in output and "NVIDIA GPU" in output


@pytest.mark.slow
def test_other_peoples_tests_import_nothing_heavy_and_show_nothing(run):
    source = """
        import sys
        def test_imports():
            assert not {"torch", "numpy", "msgspec", "rich", "pynvml"} & set(sys.modules)
    """

    code, output = run(source, conftest="")

    assert code == 0 and "gpu_bench" not in output


@pytest.mark.slow
def test_it_loads_by_its_entry_point_with_no_warning_under_graphprof_run(run, tmp_path):
    """graphprof is then imported before pytest, which warns of any plugin whose asserts it is too late to rewrite."""
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    info = tmp_path / "graphprof-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: graphprof\nVersion: 1\n")
    (info / "RECORD").write_text("graphprof/__init__.py,,\n")
    (info / "entry_points.txt").write_text(
        f"[pytest11]\ngraphprof = {project['entry-points']['pytest11']['graphprof']}"
    )
    prefix = (sys.executable, "-m", "graphprof", "run", "--")

    code, output = run(TWO_TESTS, autoload=True, prefix=prefix)

    assert code == 0 and "1.500 ms" in output and "PytestAssertRewriteWarning" not in output


@pytest.mark.slow
def test_it_lives_beside_pytest_benchmark(run):
    pytest.importorskip("pytest_benchmark")
    source = "def test_both(gpu_bench, benchmark): gpu_bench(lambda: 1.5); benchmark.pedantic(int, rounds=1)"

    code, output = run(source, plugins=["pytest_benchmark.plugin"])

    assert code == 0 and "1.500 ms" in output and "benchmark: 1 tests" in output


@pytest.mark.slow
def test_under_xdist_a_timed_test_runs_alone_and_the_controller_gets_its_timing(run, tmp_path, baseline):
    pytest.importorskip("xdist")
    pytest.importorskip("pytest_benchmark")
    source = """
        import os, time, pytest

        def work(kind):
            start = time.time()
            time.sleep(0.05)
            with open("log", "a") as log:
                print(kind, start, time.time(), os.environ["PYTEST_XDIST_WORKER"], file=log)

        @pytest.mark.parametrize("copy", range(12))
        def test_other(copy): work("other")

        @pytest.mark.parametrize("copy", range(4))
        def test_timed(gpu_bench, copy): gpu_bench(lambda: 0.5); work("timed")

        def test_gemm(gpu_bench): gpu_bench(lambda: 2)
    """
    options = (
        "-n2",
        "--dist=each",
        "--gpu-bench-save=t.json",
        f"--gpu-bench-compare={shutil.copy(baseline, tmp_path / 'old.json')}",
    )

    code, output = run(source, *options, plugins=["xdist.plugin", "pytest_benchmark.plugin"])

    spans = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    overlaps = [
        (one[0], other[0])
        for one in spans
        for other in spans
        if one[3] != other[3] and float(one[1]) < float(other[2]) and float(other[1]) < float(one[2])
    ]
    assert {worker for *_, worker in spans} == {"gw0", "gw1"} and set(overlaps) <= {("other", "other")}
    assert code == 1 and "test_gemm: +33.3% against 1.500 ms" in output
    assert saved(tmp_path) == {"test_gemm": 1.5, **{f"test_timed[{copy}]": 0.5 for copy in range(4)}}


@pytest.mark.slow
@pytest.mark.gpu
def test_on_a_gpu_a_longer_kernel_fails(run, tmp_path):
    source = """
        import os, torch
        def test_same(gpu_bench): gpu_bench(lambda: torch.cuda._sleep(1_000_000))
        def test_longer(gpu_bench): gpu_bench(lambda: torch.cuda._sleep(int(os.environ["CYCLES"])))
    """
    assert run(source, "--gpu-bench-save=t.json", conftest="", CYCLES="1000000")[0] == 0

    code, output = run(source, "--gpu-bench-compare=t.json", conftest="", CYCLES="1100000")

    assert code == 1 and "1 failed, 1 passed" in output and "FAILED test_it.py::test_longer" in output
