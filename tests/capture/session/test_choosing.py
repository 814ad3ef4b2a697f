"""The arguments that choose what a session records, and where."""

import contextlib
import os
import re

import pytest
from recordings import mark, marks, replay_is_off

import graphprof
from graphprof import GraphprofError, GraphprofWarning

torch = pytest.importorskip("torch")


def loop(session, steps=12):
    """Returns the steps in which graphs were off."""
    off = []
    with session:
        for step in range(steps):
            off += [step] * replay_is_off()
            mark(step)
            session.step()
    return off


@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
@pytest.mark.parametrize(("steps", "recorded"), [(2, ["4", "5"]), (range(7, 9), ["7", "8"]), (range(1), ["0"])])
def test_steps_records_once(tmp_path, steps, recorded):
    loop(session := graphprof.session(tmp_path, steps=steps))
    assert [marks(path) for path in session.paths] == [recorded]


def test_a_loop_that_is_too_short_is_told_when_recording_would_begin(tmp_path):
    with pytest.warns(GraphprofWarning, match="no active step in 2 calls.*after 4"):
        loop(graphprof.session(tmp_path, steps=3), steps=2)


def test_a_loop_that_ends_just_as_recording_begins_is_told_how_many_steps_it_needs(tmp_path):
    with pytest.warns(GraphprofWarning, match="no whole step.*after 4, so run 7 steps"):
        loop(graphprof.session(tmp_path, steps=3), steps=4)


@pytest.mark.filterwarnings("error::graphprof.GraphprofWarning")
def test_a_loop_that_ends_early_reports_only_the_steps_that_it_ran(tmp_path):
    with graphprof.session(tmp_path, steps=5) as session:
        for _ in range(6):
            torch.ones(4).sum()
            session.step()
    assert [step.name for step in session.report.traces[0].cpu.steps] == ["ProfilerStep#4", "ProfilerStep#5"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("rank", "all_ranks", "saved", "off"), [(2, False, 1, [3, 4]), (1, False, 0, []), (1, True, 0, [3, 4])]
)
def test_other_ranks_record_nothing_and_switch_only_with_all_ranks(tmp_path, monkeypatch, rank, all_ranks, saved, off):
    monkeypatch.setenv("RANK", str(rank))
    session = graphprof.session(tmp_path, steps=1, ranks=[0, 2], all_ranks=all_ranks)
    assert loop(session) == off and len(os.listdir(tmp_path)) == saved
    if not saved:
        with pytest.raises(GraphprofError, match=r"is rank 1.*ranks=\[0, 2\]"):
            _ = session.report


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ("SLURM_PROCID=3", []),
        ("OMPI_COMM_WORLD_RANK=1 SLURM_PROCID=0", []),
        ("PMI_RANK=2 PMI_SIZE=4", []),
        ("RANK=0 SLURM_PROCID=1", [["rank0"]]),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 SLURM_PROCID=1", [["rank0"]]),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8", [["rank0"]]),
        ("SLURM_PROCID=0 SLURM_NTASKS=8", [[]]),
    ],
)
def test_a_launcher_s_variable_gives_the_rank_until_torch_knows_it(tmp_path, monkeypatch, variables, named):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    with graphprof.session(tmp_path, ranks=[0]) as session:
        pass
    assert [re.findall(r"rank\d+", path.name) for path in session.paths] == named


@pytest.mark.parametrize("ranks", [0, [1]])
def test_a_single_process_is_rank_0(tmp_path, monkeypatch, ranks):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.warns(GraphprofWarning, match="this job has 1 rank") if ranks else contextlib.nullcontext():
        loop(session := graphprof.session(tmp_path, ranks=ranks), steps=1)
    assert len(session.paths) == (0 if ranks else 1)


@pytest.mark.filterwarnings("error")
def test_a_disabled_session_does_nothing(tmp_path):
    session = graphprof.session(tmp_path / "traces", steps=2, enabled=False)
    assert loop(session) == [] and session.paths == [] and not os.listdir(tmp_path)
    session.start().stop()
    with pytest.raises(GraphprofError, match="enabled=False"):
        _ = session.report


@pytest.mark.parametrize(
    "options",
    [
        *({"steps": steps} for steps in (0, -1, 1.5, True, "3", range(0, 9, 2), range(-1, 2))),
        *({"ranks": ranks} for ranks in ([], [-1], "0", [None], 0.5)),
        {"enabled": "0"},
        {"steps": 1, "schedule": lambda _: None},
    ],
    ids=lambda choice: ",".join(choice),
)
def test_a_bad_choice_is_refused_by_name(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        graphprof.session(**options)


@pytest.mark.parametrize("name", ["x.json.gz", "x.JSON"])
def test_a_file_s_name_for_the_folder_draws_a_warning(tmp_path, name):
    for _ in range(2):  # also once the folder is there
        with pytest.warns(GraphprofWarning, match=f"takes a folder, so {name}"):
            loop(session := graphprof.session(tmp_path / name), steps=1)
    assert session.paths[0].parent.name == name
