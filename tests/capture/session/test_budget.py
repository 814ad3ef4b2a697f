"""A recording never takes the memory that its job needs."""

import sys
import time

import pytest
from recordings import events, load, mark, marks, on_a_thread, replay_is_off, run_script

import graphprof
from graphprof import GraphprofError, GraphprofWarning
from graphprof.capture.session import budget, room

torch = pytest.importorskip("torch")

MB = 1 << 20
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")


def run_until(is_done):
    x, deadline = torch.ones(2), time.monotonic() + 120
    while not is_done() and time.monotonic() < deadline:
        for _ in range(100):
            x.sin()


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "MOST_BYTES", 3 * MB)


@pytest.mark.parametrize("thread", [lambda action: action(), on_a_thread], ids=["main", "other"])
@pytest.mark.slow
def test_a_long_loop_is_cut_saved_with_a_note_and_switched_back(tmp_path, small_budget, thread):
    if thread is on_a_thread and torch.__version__ < "2.8":
        pytest.skip("only its own thread can stop this torch's profiler")

    def job():
        with graphprof.session(tmp_path):
            mark("early")
            run_until(lambda: not replay_is_off())
            mark("late")

    with pytest.warns(GraphprofWarning, match="reached its budget"):
        thread(job)
    (path,) = tmp_path.iterdir()
    assert marks(path) == ["early"] and load(path)["graphprof"]["cut_at_bytes"] >= 3 * MB
    assert "cut_at_budget" in [notice.code for notice in graphprof.analyze(path).traces[0].warnings]


@pytest.mark.slow
def test_a_cut_waits_for_the_end_of_a_backward_pass(tmp_path, small_budget):
    class Slow(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            run_until(lambda: session._recorder._budget._spent is None)
            time.sleep(0.1)
            assert not session.paths
            return gradient

    with pytest.warns(GraphprofWarning, match="reached its budget"), graphprof.session(tmp_path) as session:
        Slow.apply(torch.ones(1, requires_grad=True)).backward()
        run_until(lambda: session.paths)
    with graphprof.session(tmp_path) as later:
        mark("once")
    assert events(session.paths[0], name="aten::sin") and marks(later.paths[0]) == ["once"]


@needs_linux
@pytest.mark.slow
def test_a_recording_is_seen_to_grow_into_the_memory_that_an_earlier_one_has_left(tmp_path):
    done = run_script(
        """
        import gc, time, torch, graphprof
        x = torch.ones(2)
        for _ in range(2):
            with graphprof.session() as session:
                gc.collect()
                for _ in range(100):
                    time.sleep(0.005)
                    for _ in range(600):
                        x + x
                print(session._recorder._budget.recorded_bytes)
        """,
        tmp_path,
        CUDA_VISIBLE_DEVICES="",
    )
    first, second = map(int, done.stdout.split())
    assert second > first / 2 > 2 * MB


def test_the_job_s_own_data_does_not_count(monkeypatch):
    readings = iter([0, 1, 900, 1800, 1801, 5, 6])

    def now(process):
        return budget._Reading(next(seconds), next(readings) * MB, (0, 0))

    seconds = (tick * budget.PERIOD_S for tick in range(99))
    monkeypatch.setattr(budget._Reading, "now", now)
    monkeypatch.setattr(budget, "Ticker", lambda *_: None)
    watched, estimates = budget.Budget(pytest.fail), []
    for _ in range(6):
        watched._look()
        estimates.append(watched.recorded_bytes // MB)
    assert estimates == [1, 2, 3, 4, 4, 5]


def test_a_stop_that_fails_is_a_warning_and_nothing_is_exported(tmp_path, monkeypatch):
    def out_of_memory(real=torch.autograd.profiler._disable_profiler):
        monkeypatch.undo()
        real()
        raise MemoryError("std::bad_alloc")

    monkeypatch.setattr(torch.autograd.profiler, "_disable_profiler", out_of_memory)
    with pytest.warns(GraphprofWarning, match="lost: std::bad_alloc"), graphprof.session(tmp_path) as broken:
        mark("lost")
    with pytest.raises(GraphprofError, match="bad_alloc"):
        _ = broken.report
    with graphprof.session(tmp_path) as session:
        mark("next")
    assert [marks(path) for path in tmp_path.iterdir()] == [["next"]] and session.paths


@needs_linux
@pytest.mark.slow
@pytest.mark.parametrize("case", ["stays short", "comes free", "unforeseen"])
def test_the_job_outlives_a_stop_that_has_too_little_memory(tmp_path, case):
    if case != "unforeseen" and torch.__version__ < "2.5":
        pytest.skip("this torch cannot mute its profiler, so the stop is never put off")
    done = run_script(
        f"""
        import resource, psutil, torch, graphprof
        from graphprof.capture.session import budget

        if {case!r} == "unforeseen":
            budget.STOP_COST = 1
        x = torch.ones(2)
        with graphprof.session("out") as session:
            for _ in range(140_000):
                x + x
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (110 << 20), -1))
        print(float(x.sum()), len(session.paths))
        if {case!r} == "comes free":
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        """,
        tmp_path,
        CUDA_VISIBLE_DEVICES="",
    )
    assert done.stdout == "2.0 0\n"
    assert ("trace is lost" if case == "unforeseen" else "needs more memory") in done.stderr
    assert len(list(tmp_path.glob("out/*"))) == (case == "comes free")


@needs_linux
@pytest.mark.parametrize(
    ("line", "folder", "limit", "use", "prefix"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        ("0::/path/on/the/host", "", "memory.max", "memory.current", ""),
        ("7:memory:/job/step", "memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_the_room_is_this_rank_s_share_of_its_tightest_cgroup(tmp_path, monkeypatch, line, folder, limit, use, prefix):
    for group, most in (f"{folder}/step".lstrip("/"), "max"), (folder, 500 * MB):
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        (tmp_path / group / limit).write_text(f"{most}\n")
        (tmp_path / group / use).write_text(f"{450 * MB}\n")
        (tmp_path / group / "memory.stat").write_text(f"anon 1\n{prefix}inactive_file {30 * MB}\n")
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/job\n{line}\n")
    monkeypatch.setattr(room, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(room, "CGROUP_ROOT", tmp_path)
    assert room.room_bytes() == 80 * MB
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert room.room_bytes() == 10 * MB
