"""The manual names all of the public API as it is, quotes real output, and its links lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest

import graphprof
from graphprof.cli.main import main
from graphprof.views.tables.report import FRAMES

ROOT = Path(__file__).resolve().parent.parent
API = (ROOT / "docs" / "api.md").read_text()
PAGES = [ROOT / "README.md", ROOT / "samples" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def call_text(function):
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty)).replace("'", '"')


@pytest.mark.parametrize("name", graphprof.__all__)
def test_the_api_page_has_each_public_name_with_its_arguments_or_attributes(name):
    thing = getattr(graphprof, name)
    if inspect.isfunction(thing):
        assert f"`{name}{call_text(thing)}`" in API
    elif inspect.isclass(thing):
        row = next(line for line in API.splitlines() if line.startswith(f"| `{name}` |"))
        members = {*getattr(thing, "__dataclass_fields__", ()), *dir(thing)} - {*dir(Exception), "to_dict", "to_pandas"}
        assert {each for each in members if each[0] != "_"} <= set(re.findall(r"`(\w+)(?:\(\))?`", row))
    else:
        assert f"`{name}`" in API


def test_the_api_page_lists_each_table():
    assert set(FRAMES) <= set(re.findall(r"`(\w+)`", API.partition("## pandas")[2]))


def anchors(page):
    titles = re.findall(r"^#+ (.+)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_quoted_output_is_what_the_command_prints(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    quotes = re.findall(r"graphprof (\w+ samples/.*)\n```\n```\n([^`]+)", (ROOT / page).read_text())
    assert len(quotes) >= 2
    for command, quote in quotes:
        assert main(command.split()) == 0
        printed = " ".join(capsys.readouterr().out.split())
        for part in quote.split("...\n"):
            assert " ".join(part.split()) in printed


def test_the_readme_links_each_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"docs/{page.name}" not in readme] == []
