"""The package as a user installs it."""

import ast
import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import graphprof
from graphprof.views.html import assets

ROOT = Path(__file__).resolve().parents[1]


def test_no_module_imports_a_framework_as_it_loads():
    for path in (ROOT / "graphprof").rglob("*.py"):
        imports = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.Import | ast.ImportFrom)]
        modules = [getattr(node, "module", None) or alias.name for node in imports for alias in node.names]

        assert "torch" not in {module.partition(".")[0] for module in modules}, path


def test_every_public_name_loads():
    assert [name for name in graphprof.__all__ if getattr(graphprof, name) is None] == []


def link_requirements(requirements, site):
    """Puts this environment's copy of each core dependency into `site`, so that no index is needed."""
    for requirement in map(Requirement, requirements or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            distribution = importlib.metadata.distribution(requirement.name)
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(distribution.locate_file(top))
            link_requirements(distribution.requires, site)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_runs_without_torch(tmp_path, samples, source):
    pytest.importorskip("hatchling")
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    site, pip = tmp_path / "site", [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    what = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT], check=True)
        [what] = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", site, what], check=True)
    [installed] = importlib.metadata.distributions(path=[str(site)])
    link_requirements(installed.requires, site)

    def run(*args):
        command = [sys.executable, "-S", *args]  # -S leaves this environment's packages out
        return subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(site)}, capture_output=True, text=True)

    done = run(site / "bin" / "graphprof", "analyze", samples / "quadrants-graph.json.gz", "--html", "report.html")

    assert "No module named 'torch'" in run("-c", "import torch").stderr
    assert (done.returncode, done.stderr) == (0, "")
    assert "It was working about 90%" in done.stdout
    page = (tmp_path / "report.html").read_text()
    assert "It was working about 90%" in page
    # The script is joined from files that are not Python, which a build can leave out.
    assert f"<script>{assets.script()}</script>" in page and f"<style>{assets.style()}</style>" in page
