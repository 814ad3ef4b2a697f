import os
import shutil
import signal
import subprocess
import sys
import venv

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from graphprof.api.run import plan
from graphprof.capture.child.options import RunOptions, TraceOptions
from graphprof.cli.main import main
from graphprof.views.shell import shell_line

pytestmark = pytest.mark.slow

RUN = [sys.executable, "-m", "graphprof", "run"]
XLA_OFF = "--xla_gpu_enable_command_buffer="
IS_HELD = "import sys; print(sys.modules['graphprof.switches.live'].is_held())"


def start(command, **variables):
    environ = {**os.environ, **variables}
    launch = plan([str(word) for word in command], environ)
    return subprocess.run(launch.argv, env={**environ, **launch.env}, capture_output=True, text=True, timeout=300)


def test_variables():
    env = plan(["true"], {"GGML_CUDA_DISABLE_GRAPHS": "0", "HOME": "/home"}).env
    assert env["QD_GRAPH"] == env["QD_GPU_GRAPH"] == env["GGML_SYCL_ENABLE_GRAPH"] == "0"
    assert env["GGML_CUDA_DISABLE_GRAPHS"] == env["GGML_SYCL_DISABLE_GRAPH"] == "1"
    assert env["GGML_CANN_ACL_GRAPH"] == "off"
    assert "HOME" not in env


def test_xla_flags_are_added_to_the_user_s(tmp_path):
    (tmp_path / "flags").write_text("--a=1\n--b\n")
    for flags in ("--a=1 --b", f"--a=1 {XLA_OFF}FUSION,CUBLAS --b", str(tmp_path / "flags")):
        assert plan(["true"], {"XLA_FLAGS": flags}).env["XLA_FLAGS"] == f"--a=1 --b {XLA_OFF}"


@pytest.mark.parametrize("words", [["-i"], ["-u", "PYTHONPATH"], ["PYTHONPATH=/lib", "XLA_FLAGS=--a"]])
def test_env_does_not_undo_the_variables(words):
    done = start(["env", *words, sys.executable, "-c", f"{IS_HELD}; import os; print(os.environ['XLA_FLAGS'])"])
    assert done.stdout.split() == ["True", *(["--a"] if "XLA_FLAGS=--a" in words else []), XLA_OFF]


def test_what_would_defeat_the_switches_is_pointed_out():
    assert "`python -I`" in plan(["python", "-uI", "x.py"], {}).changes[-1]
    assert "docker may not pass" in plan(["docker", "run", "image"], {}).changes[-1]


@pytest.mark.parametrize("options", [RunOptions(attach=True), RunOptions(TraceOptions("/traces"), graphs=True)])
def test_with_attach_or_graphs_the_command_and_its_frameworks_start_unchanged(options):
    launch = plan(command := ["vllm", "serve", "model"], {}, options)
    assert launch.argv == command and set(launch.env) == {"PYTHONPATH", "GRAPHPROF_RUN"}
    assert RunOptions.from_variables(launch.env) == options


def test_a_plain_run_inside_an_attached_one_holds_graphs_off():
    assert start([sys.executable, "-c", IS_HELD], **RunOptions(attach=True).variables({})).stdout == "True\n"


def test_stdin_and_the_exit_code_pass_through_and_changes_go_to_stderr(cli):
    done = cli("run", "--", "sh", "-c", "cat; exit 7", input="hello")
    assert (done.returncode, done.stdout) == (7, "hello")
    assert "QD_GPU_GRAPH=0" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGPIPE])
def test_signals_reach_the_command(number):
    with subprocess.Popen([*RUN, "sh", "-c", "echo ready; exec sleep 60"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == -number


@pytest.mark.parametrize(("name", "code"), [("missing", 127), ("data", 126), (".", 126)])
def test_a_command_that_cannot_start(cli, tmp_path, name, code):
    (tmp_path / "data").touch()
    done = cli("run", "--", tmp_path / name)
    assert done.returncode == code
    assert str(tmp_path / name) in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--delay", "0", "true"],
        ["--on-signal", "true"],
        ["--attach", "--with-stack", "true"],
        ["--graphs", "true"],
        ["--all-ranks", "true"],
        ["--trace", "t", "--duration", "0", "true"],
        ["--trace", "t", "--delay", "nan", "true"],
        ["--trace", "/dev/null/t", "true"],
        ["fastdeploy", "serve", "--use-cudagraph", '--graph-optimization-config={"use_cudagraph": false}'],
    ],
)
def test_bad_usage_exits_2(cli, tmp_path, words):
    done = cli("run", *words, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr


def test_the_dry_run_line_works_when_pasted(capsys, tmp_path):
    words = [sys.executable, "-c", f"{IS_HELD}\nprint(sys.argv[1:])", "it's", "$HOME `x`", ""]
    assert main(["run", "--dry-run", "--trace", str(tmp_path / "traces"), "--", *words]) == 0
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("QD_GRAPH=0 ")
    assert subprocess.check_output(["sh", "-c", line], text=True) == f"True\n{words[3:]}\n"
    assert not (tmp_path / "traces").exists()


@pytest.mark.parametrize("shell", [name for name in ("bash", "dash", "zsh") if shutil.which(name)])
@example(words=["a\n", "\n\n"])
@given(words=st.lists(st.text("a -%'\"\\$`!*=\n\t\x1b\u202eé"), min_size=1, max_size=4))
def test_any_words_survive_the_shell(shell, words):
    line = shell_line({"A": words[0]}, ["sh", "-c", r'printf "%s\0" "$A" "$@"', "sh", *words])
    assert line.isprintable()
    assert subprocess.check_output([shell, "-c", line]).decode().split("\0")[:-1] == [words[0], *words]


def test_the_user_s_sitecustomize_still_runs_once_in_each_descendant(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs', flush=True); mark = 'kept'")
    check = f"{IS_HELD}; import sitecustomize; print(sitecustomize.mark)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {check!r}])"
    done = start([sys.executable, "-c", parent], PYTHONPATH=str(tmp_path))
    assert (done.stdout.split(), done.stderr) == (["theirs", "theirs", "True", "kept"], "")


def test_a_broken_sitecustomize_is_reported_as_ever(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import not_there")
    done = start([sys.executable, "-c", IS_HELD], PYTHONPATH=str(tmp_path))
    assert done.stdout == "True\n"
    assert "not_there" in done.stderr


def test_the_switches_reach_a_python_without_graphprof(tmp_path):
    venv.create(tmp_path, symlinks=True)
    done = start([tmp_path / "bin/python", "-c", IS_HELD], PYTHONPATH="")
    assert (done.stdout, done.stderr) == ("True\n", "")


def test_the_switches_reach_torchrun_workers(tmp_path):
    pytest.importorskip("torch.distributed.run")
    (tmp_path / "worker.py").write_text(IS_HELD)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    done = start([*torchrun, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", tmp_path / "worker.py"])
    assert done.stdout.count("True") == 2


def test_a_program_that_undoes_a_variable_is_told_at_exit():
    source = "import os, sys, types; sys.modules['jaxlib'] = types.ModuleType('jaxlib'); os.environ['XLA_FLAGS'] = ''"
    assert "must add to what is there" in start([sys.executable, "-c", source]).stderr
