"""A newcomer's slip on the command line is answered with what to type instead."""

import pytest

from graphprof.cli.main import SUBCOMMANDS, main


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("TRACE", "put `analyze` before it"),
        ("analyse TRACE", "Did you mean `analyze`?"),
        ("analyze TRACE --json report.json", "write --json > report.json"),
        ("analyze TRACE --fail-on slower=3", "graphprof diff BEFORE AFTER --fail-on slower"),
        ("diff TRACE TRACE --fail-on 3", "'3' is not slower=PERCENT or memory=PERCENT"),
        ("run --dry-run --trace -- python train.py", "write --trace traces -- COMMAND"),
        ("run --dry-run --trace --graphs -- python train.py", "write --trace traces -- COMMAND"),
    ],
)
def test_a_slip_gets_a_hint(line, hint, samples, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trace = str(samples / "graph-host-node.json.gz")

    assert main([trace if word == "TRACE" else word for word in line.split()]) == 2
    assert hint in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_help_gives_each_command_a_whole_sentence(capsys):
    assert main(["--help"]) == 0

    listing = capsys.readouterr().out.partition("Commands:")[2]
    assert "..." not in listing and all(f"\n  {name} " in listing for name in SUBCOMMANDS)
