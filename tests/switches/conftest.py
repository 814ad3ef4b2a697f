import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(autouse=True)
def no_graph_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("QD_", "GGML_", "XLA_FLAGS")):
            monkeypatch.delenv(name)


@pytest.fixture
def python(tmp_path):
    """Runs a script in a fresh interpreter, and returns its last line of output."""

    def run(source, **variables):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, script], capture_output=True, text=True, env={**os.environ, **variables}, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()[-1]

    return run


@pytest.fixture
def install(tmp_path):
    """Makes a distribution's metadata, and returns the folder that holds it."""

    def make(name, version, entry_points="", site=tmp_path / "site"):
        info = site / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(entry_points)
        return site

    return make


@pytest.fixture
def two_ranks():
    """Makes this process rank 0 of two, with a backend that does not communicate."""
    distributed = pytest.importorskip("torch.distributed")
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    yield
    distributed.destroy_process_group()


@pytest.fixture
def status():
    """Finds a switch by name."""
    return lambda held, name: next(switch for switch in held.switches if switch.name == name)
