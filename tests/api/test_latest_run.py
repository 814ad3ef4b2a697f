"""Of a folder that was recorded into more than once, only the latest run counts."""

import json

import pytest
from program import Program

import graphprof


def record(folder, name, at_s, rank=None, size=2, first_step=0, first_id=0):
    """With `first_step=None` the steps are not marked."""
    ranked = {} if rank is None else {"distributedInfo": {"rank": rank, "world_size": size}}
    program = Program(baseTimeNanoseconds=10**18 + round(at_s * 10**9), **ranked)
    program.id = first_id
    for number in range(3):
        with program.inside("loop" if first_step is None else f"ProfilerStep#{first_step + number}"):
            program.kernel("gemm", 1000)
    return str(program.save(folder / (name if name.endswith(".json") else f"{name}.{at_s * 10:.0f}.pt.trace.json")))


@pytest.mark.parametrize(
    ("earlier", "latest"),
    [
        pytest.param([("a_1", 0), ("a_2", 5)], [("b_3", 10)], id="new pids and hosts"),
        pytest.param([("a_1", 0), ("a_1", 5)], [("a_1", 10)], id="a container"),
        pytest.param([("a_1", 0, None, 1, None)], [("a_1", 10, None, 1, None)], id="a container, with no marks"),
        pytest.param([], [("a_1", 0, None, 1, None), ("a_1", 900, None, 1, None, 50)], id="cycles with no marks"),
        pytest.param([("a_1", 0), ("a_1", 5, None, 1, 8)], [("a_1", 9), ("a_1", 900, None, 1, 8)], id="cycles"),
        pytest.param([("a_1", 0)], [("a_2", 10), ("a_3", 10.5)], id="workers with no rank"),
        pytest.param([("a_1", 0, 0), ("a_2", 0, 1)], [("a_3", 600, 0), ("b_4", 540, 1)], id="nodes' clocks differ"),
        pytest.param([], [("a_3", 600, 0), ("b_4", 540, 1)], id="they differ in a single run"),
        pytest.param([("a_1", 0, 0), ("a_2", 0, 1)], [("a_3", 60, 0)], id="a rank saved nothing"),
        pytest.param([("a_1", 0, 3, 4)], [("a_3", 60, 0), ("a_4", 60, 1)], id="fewer ranks"),
        pytest.param([("a_1", 0)], [("a_3", 60, 0), ("a_4", 60, 1)], id="from one GPU to two"),
        pytest.param([("a_3", 0, 0), ("a_4", 0, 1)], [("a_1", 60)], id="from two GPUs to one"),
        pytest.param([("monday.json", 0, 0)], [("friday.json", 60, 0)], id="a rank under any name"),
        pytest.param([], [("monday.json", 0), ("friday.json", 60)], id="a collection of traces"),
    ],
)
def test_the_latest_run_is_taken_whole(tmp_path, earlier, latest):
    left_out, kept = ({record(tmp_path, *each) for each in run} for run in (earlier, latest))

    report = graphprof.analyze(tmp_path)

    assert ({trace.path for trace in report.traces}, set(report.left_out)) == (kept, left_out)


def test_what_was_left_out_is_said_and_saved_and_can_be_named(tmp_path):
    (folder := tmp_path / "traces").mkdir()
    paths = record(folder, "a_1", 0), record(folder, "a_2", 60)
    report = graphprof.analyze(folder)
    (saved := tmp_path / "report.json").write_text(json.dumps(report.to_dict()))

    assert "Left out: a_1.0.pt.trace.json." in " ".join(str(report).split())
    assert graphprof.analyze(saved).left_out == paths[:1]
    assert len(graphprof.analyze(paths).traces) == 2


@pytest.mark.slow
def test_real_sessions_keep_their_cycles_together(tmp_path):
    torch = pytest.importorskip("torch")
    runs = []
    for _ in range(2):
        with graphprof.session(tmp_path, schedule=torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=2)) as s:
            for _ in range(8):
                torch.ones(8).sum()
                s.step()
        runs.append([str(path) for path in s.paths])

    report = graphprof.analyze(tmp_path)

    assert (list(report.left_out), [trace.path for trace in report.traces]) == tuple(runs)
    assert len(runs[1]) == 2
