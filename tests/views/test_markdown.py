"""In Markdown, text from a trace stays text. A real CommonMark parser is the judge."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from runs import MODEL, run

from graphprof.cli.main import main
from graphprof.views.markdown.text import prose

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = "<img src=x>|[a](http://a.example) @team #12 **b** `c` ~~d~~\n# e </details> www.a.example :smile:"
# What GitHub makes a link, a mention or an emoji of in plain text.
LINKED = re.compile(r"@\w|#\d|://|www\.\w|:\w+:")


def inline_tokens(text):
    return [child for token in PARSER.parse(text) for child in token.children or ()]


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*"`*_[]()<>&|~!#@:/\\-+=.1a \n", "``", "www.", "    ", "&amp;"]), max_size=14).map(
        "".join
    )
)
def test_any_message_is_one_paragraph_of_text_and_code(message):
    tokens = inline_tokens(text := prose(message))

    assert {token.type for token in PARSER.parse(text)} <= {"paragraph_open", "inline", "paragraph_close"}
    assert {token.type for token in tokens} <= {"text", "code_inline"}
    assert not any(LINKED.search(token.content) for token in tokens if token.type == "text")
    shown = "".join(token.content for token in tokens)
    assert re.sub("[` ]", "", shown) == re.sub("[` ]", "", message.replace("\n", "\\n"))


@pytest.mark.parametrize("verbose", [[], ["-v"]])
@pytest.mark.parametrize("command", ["analyze", "diff"])
def test_hostile_names_stay_text(tmp_path, capsys, command, verbose):
    gpu = {"deviceProperties": [{"id": 0, "name": HOSTILE}]}
    paths = [run(**gpu).save(tmp_path / "[a](b).json")] if command == "diff" else []
    paths.append(run([*MODEL, (HOSTILE, HOSTILE, 5000, 0)], pause=3000, **gpu).save(tmp_path / "<b>@me.json"))

    assert main([command, *map(str, paths), "--markdown", *verbose]) == 0

    tokens = inline_tokens(text := capsys.readouterr().out)
    assert {token.type for token in tokens} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not any(LINKED.search(token.content) for token in tokens if token.type == "text")
    assert HOSTILE.replace("\n", "\\n") in [token.content for token in tokens if token.type == "code_inline"]
    blocks = [token.content.strip() for token in PARSER.parse(text) if token.type == "html_block"]
    assert all(re.fullmatch(r"<details><summary>[\w ,']+</summary>|</details>", block) for block in blocks)


def test_a_report_leads_with_its_answer_and_lists_its_gates(samples, capsys):
    assert (
        main(["analyze", str(samples / "quadrants-graph.json.gz"), "--markdown", "--fail-on", "graph_hidden,throttle"])
        == 1
    )

    blocks = capsys.readouterr().out.split("\n\n")
    assert "8 graph launches hide" in blocks[1]
    assert [line.split(":")[0] for line in blocks[2].splitlines()] == [
        "- Gate `graph_hidden` **failed**",
        "- Gate `throttle` **cannot be judged**",
    ]


def test_a_job_of_many_ranks_fits_a_comment(tmp_path, capsys):
    for rank in range(30):
        run(steps=3, distributedInfo={"rank": rank}).save(tmp_path / f"{rank}.json")

    assert main(["analyze", str(tmp_path), "--markdown"]) == 0
    assert len(capsys.readouterr().out) < 4000


def test_two_formats_at_once_are_refused(capsys):
    assert main(["analyze", "missing.json", "--json", "--markdown"]) == 2
    assert "choose one" in capsys.readouterr().err


def test_a_long_report_is_cut_to_fit_a_comment(tmp_path, capsys):
    kernels = [(f"{HOSTILE}{number}" * 3, f"kernel{number}", 10, 0) for number in range(60)]
    for rank in range(8):
        run(kernels, steps=3, distributedInfo={"rank": rank}).save(tmp_path / f"{rank}.json")

    assert main(["analyze", str(tmp_path), "--markdown", "-v", "--fail-on", "step=1us"]) == 1

    text = capsys.readouterr().out
    assert 60_000 < len(text) <= 65_536
    assert "Gate `step` **failed**" in text
    assert text.splitlines()[-1].startswith("Rows were cut")
    assert text.count("\n<details>") == text.count("\n</details>")
    assert {token.type for token in inline_tokens(text)} <= {"text", "code_inline", "strong_open", "strong_close"}


def test_one_endless_name_does_not_fill_a_comment(tmp_path, capsys):
    paths = run().save(tmp_path / "a.json"), run([*MODEL, ("`<b>" * 30_000, "k", 500, 0)]).save(tmp_path / "b.json")

    assert main(["diff", *map(str, paths), "--markdown"]) == 0

    assert len(text := capsys.readouterr().out) < 20_000
    assert "html_inline" not in {token.type for token in inline_tokens(text)}
