"""What verify() concludes from outputs. A program here tells that graphs are off by QD_GRAPH, as Quadrants does."""

import collections
import dataclasses
import itertools
import json
import os
import random
import shlex
import shutil
import sys

import numpy as np
import pytest

import graphprof
from graphprof.api.verify_command import verify_command
from graphprof.capture.verify.processes import ProcessWatch

torch = pytest.importorskip("torch")


def graphs_are_on():
    return os.environ.get("QD_GRAPH") != "0"


def difference(on, off, **options):
    return graphprof.verify(lambda: on if graphs_are_on() else off, **options).difference


def test_with_no_replay_nothing_passes():
    result = graphprof.verify(lambda: (torch.randn(3), np.random.rand(2), random.random()))

    assert (result.status, bool(result), result.outputs) == ("nothing_replayed", False, 3)


def test_with_no_output_nothing_passes():
    assert graphprof.verify(lambda: None).status == "nothing_compared"


def test_inside_a_hold_nothing_passes():
    with graphprof.no_graphs():
        assert "off already" in graphprof.verify(lambda: 1).message


def test_a_fault_on_a_later_evaluation_is_named_though_the_buffer_is_reused():
    Output = collections.namedtuple("Output", "logits")
    Step = dataclasses.make_dataclass("Step", ["outputs"])
    buffer = torch.zeros(2, 3)

    def run(evaluation):
        buffer.fill_(evaluation)
        buffer[1, 2] += 0.25 * (graphs_are_on() and evaluation == 2)
        return {"step": Step([Output(buffer)])}

    result = graphprof.verify(run)

    assert (result.status, result.difference.evaluation, result.difference.max_abs) == ("differs", 2, 0.25)
    assert "output['step'].outputs[0].logits is off by 0.25: in 1 of 6 values; at [1, 2]" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["difference"]["max_rel"] == 0.125


@pytest.mark.parametrize(
    ("on", "off", "differs"),
    [
        (torch.tensor([float("nan"), float("inf")]), torch.tensor([float("nan"), float("inf")]), False),
        (np.array([np.nan]), np.array([1.0]), True),
        (np.array([1.0]), np.array([np.inf]), True),
        (torch.tensor([1.0078125]).bfloat16(), torch.tensor([1.0]).bfloat16(), False),
        (torch.tensor([1.0078125]), torch.tensor([1.0]), True),
        (np.array([2**60 + 1]), np.array([2**60]), True),
        (torch.tensor([True]), torch.tensor([False]), True),
        (torch.zeros(2), torch.zeros(3), True),
        (torch.eye(2).to_sparse(), torch.eye(2), False),
        ([1, 2], [1], True),
        ("cat", "dog", True),
        (1j, 1j + 1e-12, False),
    ],
)
def test_what_counts_as_different(on, off, differs):
    assert (difference(on, off) is not None) == differs


def test_tolerances_can_be_set():
    assert difference(1.01, 1.0, rtol=0.02) is None
    assert difference(1.01, 1.0, atol=0.02) is None
    assert difference(1 + 1e-12, 1.0, rtol=0, atol=0) is not None


def test_noise_is_told_from_a_fault():
    noise = random.Random(1)

    assert graphprof.verify(lambda: noise.random()).status == "nondeterministic"
    assert graphprof.verify(lambda: noise.random() + 100 * graphs_are_on()).status == "differs"
    assert graphprof.verify(lambda: np.nan if graphs_are_on() else noise.random()).status == "differs"


@pytest.mark.parametrize("form", [list, np.array])
def test_sampling_that_stops_elsewhere_is_not_blamed_on_replay(form):
    noise = random.Random(1)

    def tokens():
        return form([noise.random() for _ in range(3 + graphs_are_on())])

    assert graphprof.verify(tokens).status == "nondeterministic"
    assert graphprof.verify(lambda: form([1.0] * (3 + graphs_are_on()))).status == "differs"


def test_state_is_reset_before_each_pass():
    state = {"counter": itertools.count()}

    def run():
        return next(state["counter"])

    assert "reset=" in graphprof.verify(run).message
    assert graphprof.verify(run, reset=lambda: state.update(counter=itertools.count())).status == "nothing_replayed"


def test_generators_and_switches_are_put_back_after_an_exception():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), dict(os.environ)

    before = states()
    with pytest.raises(ZeroDivisionError):
        graphprof.verify(lambda: torch.rand(1).item() / 0)

    assert states() == before


def test_twin_without_a_gpu_says_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    with pytest.raises(graphprof.GraphprofError, match="needs a GPU"):
        graphprof.twin(lambda: None)


PRELUDE = """
import os, sys, time
sys.modules["llama_cpp"] = os  # only the name matters: with no framework in use, nothing would be verified
on = "GGML_CUDA_DISABLE_GRAPHS" not in os.environ
RUN = len(os.listdir())
os.mkdir(str(RUN))
"""


@pytest.mark.parametrize(
    ("script", "options", "code", "text"),
    [
        ("print('loss', 1.0 + on * 1e-7)", [], 0, "The same"),
        ("print('ok'); print('loss', 1.0 + on * 0.01)", [], 1, "line 2 is off by 0.01"),
        ("print('loss', 1.0 + on * 0.01)", ["--rtol", "0.02"], 0, "The same"),
        ("print('token', 15043211 + on)", [], 1, "15043212 against 15043211"),
        ("print('loss', 'nan' if on else 1.5)", [], 1, "'loss nan'"),
        ("print('a'); on or print('b')", [], 1, "line 2 is missing"),
        ("print('LLAMA_GRAPH_REUSE_DISABLE' in os.environ)", [], 1, "differs with graphs on"),
        ("print('a'); print('took', time.time_ns())", [], 1, "--ignore"),
        ("print('a'); print('took', time.time_ns())", ["--ignore", "^took"], 0, "1 line"),
        ("print(f'word{time.time_ns()}'); on and print('more'); print('end')", [], 1, "graphs off already differ"),
        ("print(RUN); on and print(7)", [], 1, "graphs off already differ"),
        ("print(RUN); print(on + 0.5)", [], 1, "differs with graphs on: line 2"),
        ("print(on); print(f'word{time.time_ns()}')", [], 1, "differs with graphs on: line 1"),
        ("print('a'); sys.exit(3 * on)", [], 1, "exited with status 3"),
        ("sys.exit(3)", [], 2, "status 3 with graphs off"),
        ("while True: print('> ' * 9999)", [], 2, "printed over 64 MB"),
        ("print('a')\nwhile on: print('> ' * 9999)", [], 1, "printed over 64 MB"),
        ("pass", [], 2, "printed nothing"),
        ("print(1)", ["--ignore", "("], 2, "not a regular expression"),
        ("assert sys.stdin.read() == 'prompt'; print(1)", [], 0, "The same"),
    ],
)
def test_a_command(cli, script, options, code, text, tmp_path):
    done = cli("verify", *options, "--", sys.executable, "-c", PRELUDE + script, input="prompt", cwd=tmp_path)

    assert done.returncode == code
    assert text in done.stdout + done.stderr


@pytest.mark.parametrize(
    "arguments",
    [["-I", "-c", "print(1)"], ["-c", "import os, jaxlib; os.environ.pop('XLA_FLAGS', ''); print(1)"]],
    ids=["the hook is skipped", "the child reports it"],
)
def test_a_command_that_could_not_be_switched_does_not_pass(cli, arguments, tmp_path):
    (tmp_path / "jaxlib.py").touch()  # only its name matters: XLA is never switched live

    done = cli("verify", "--json", "--", sys.executable, *arguments, input="", cwd=tmp_path)

    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "not_switched")


def test_graphs_are_turned_on_where_the_shell_had_them_off(cli, tmp_path):
    environ = {**os.environ, "GGML_CUDA_DISABLE_GRAPHS": "0"}

    done = cli(
        "verify", "--json", "--", sys.executable, "-c", PRELUDE + "print(on)", env=environ, input="", cwd=tmp_path
    )

    assert json.loads(done.stdout)["status"] == "differs"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """A folder of harmless files, named like the libraries that graphprof looks for among a process's mappings."""
    folder = tmp_path_factory.mktemp("libraries")
    for name in ("libcuda.so.1", "libggml-base.so"):
        (folder / name).write_bytes(b"x")
    (folder / "jaxlib.py").touch()
    (folder / "load.py").write_text(
        "import mmap, time\n"
        "def load(name):\n"
        "    with open(name, 'r+b') as file, mmap.mmap(file.fileno(), 1):\n"
        "        time.sleep(0.2)\n"
    )
    (folder / "srun").symlink_to(shutil.which("sh"))
    return folder


LOAD = f"{shlex.quote(sys.executable)} -c 'from load import load; %s'"


@pytest.mark.slow
@pytest.mark.skipif(not ProcessWatch().saw_everything, reason="needs Linux's /proc")
@pytest.mark.parametrize(
    ("shell", "script", "reason"),
    [
        ("sh", "true", "none of its processes loaded a GPU driver"),
        ("sh", LOAD % "import jaxlib", "none of its processes loaded a GPU driver"),
        ("sh", LOAD % 'load("libcuda.so.1")', "it used the graphs of no framework"),
        ("sh", LOAD % 'import jaxlib; load("libcuda.so.1")', None),
        ("sh", "PYTHONPATH= " + LOAD % 'load("libcuda.so.1")', None),
        ("sh", "PYTHONPATH= " + LOAD % 'load("libggml-base.so")', None),
        ("./srun", "sleep 0.1", None),
    ],
    ids=["echo", "JAX on a CPU", "no graphs", "JAX on a GPU", "a native program", "ggml", "on another machine"],
)
def test_a_command_passes_only_if_it_may_have_used_graphs(libraries, monkeypatch, shell, script, reason):
    monkeypatch.chdir(libraries)

    result = verify_command([shell, "-c", f"{script}; echo 1"], rtol=0, atol=0, ignore=[], stdin=b"")

    assert (result.status, result.replays) == (("nothing_replayed", 0) if reason else ("same", None))
    assert (reason or "The same") in result.message


def test_a_command_with_no_graphs_exits_1(cli):
    done = cli("verify", "--", sys.executable, "-c", "print(1)", input="")

    assert done.returncode == 1 and done.stdout.startswith("Nothing was verified")


@pytest.mark.gpu
def test_a_torch_program_that_uses_the_gpu_without_graphs_does_not_pass():
    script = "import torch; print(torch.ones(4, device='cuda').sum().item())"

    result = verify_command([sys.executable, "-c", script], rtol=0, atol=0, ignore=[], stdin=b"")

    assert result.status == "nothing_replayed" and "the graphs of no framework" in result.message
