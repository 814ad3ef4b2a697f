import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import warnings

import pytest
from recordings import events, load, mark, marks, on_a_thread, replay_is_off, run_script

import graphprof
from graphprof import GraphprofError, GraphprofWarning
from graphprof.capture.session.probe import Probe
from graphprof.capture.session.recorder import Recorder
from graphprof.common.record import COOLDOWN_MARK, PROBE_MARK

torch = pytest.importorskip("torch")
schedule = torch.profiler.schedule

needs_all_threads = pytest.mark.skipif(
    "profile_all_threads" not in torch._C._profiler._ExperimentalConfig.__init__.__doc__,
    reason="this torch profiles only the thread that starts it",
)


def process_state():
    profiler = torch.autograd.profiler
    return (
        {name: value for name, value in os.environ.items() if name.startswith("QD_")},
        [dict(vars(owner)) for owner in (profiler.profile, profiler.emit_nvtx, profiler.emit_itt)],
        (torch.autograd._profiler_enabled(), profiler._is_profiler_enabled),
        signal.getsignal(signal.SIGINT),
        [thread for thread in threading.enumerate() if thread.name.startswith("graphprof")],
    )


@pytest.fixture(autouse=True)
def everything_is_put_back():
    before = process_state()
    yield
    assert process_state() == before


def test_one_file_holds_the_events_and_what_was_switched(tmp_path):
    with graphprof.session(tmp_path / "new" / "folder", record_shapes=True) as session:
        assert replay_is_off()
        mark("inside")
    (path,) = session.paths
    trace = load(path)
    assert os.listdir(path.parent) == [path.name]
    assert marks(trace) == ["inside"]
    assert events(trace, name="aten::add")[0]["args"]["Input Dims"][0] == [2]
    assert trace["graphprof"]["graphs"] is False and trace["graphprof"]["version"] == graphprof.__version__
    assert [switch["name"] for switch in trace["graphprof"]["switches"]] == [s.name for s in session.switches] != []
    assert "aten::add" in [average.key for average in session.profiler.key_averages()]
    assert repr(session) == f"<graphprof.Session, stopped: 1 trace in {path.parent}>"


def test_the_report_covers_every_cycle(tmp_path):
    with graphprof.session(tmp_path, schedule=schedule(wait=0, warmup=1, active=1)) as session:
        for step in range(4):
            mark(step)
            session.step()
            if step == 1:
                assert len(session.report.to_dict()["traces"]) == 1
    assert [trace["path"] for trace in session.report.to_dict()["traces"]] == list(map(str, session.paths))
    assert len(session.paths) == 2 and session.report is session.report


def test_graphs_true_leaves_replay_on(tmp_path):
    with graphprof.session(tmp_path, graphs=True) as session:
        assert not replay_is_off()
    assert session.switches == () and load(session.paths[0])["graphprof"]["graphs"] is True


def test_graphs_true_under_no_graphs_says_that_replay_was_off(tmp_path):
    with (
        graphprof.no_graphs(),
        pytest.warns(GraphprofWarning, match="no effect"),
        graphprof.session(tmp_path, graphs=True) as session,
    ):
        pass
    assert load(session.paths[0])["graphprof"]["graphs"] is False


def test_torch_tb_profiler_finds_and_reads_the_file(tmp_path, monkeypatch):
    data = pytest.importorskip("torch_tb_profiler.profiler.data")
    from torch_tb_profiler.consts import WORKER_PATTERN

    monkeypatch.setenv("RANK", "3")
    monkeypatch.setattr("socket.gethostname", lambda: "node.7/a")
    with graphprof.session(tmp_path) as session:
        mark("inside")
    worker, span = WORKER_PATTERN.match(session.paths[0].name).groups()
    assert worker == f"node-7-a_rank3_{os.getpid()}"
    run = data.RunProfileData.parse(worker, span, str(session.paths[0]), str(tmp_path))
    assert "aten::add" in [op.name for op in run.op_list_groupby_name]


@pytest.mark.parametrize("error", [ValueError("the job's own"), KeyboardInterrupt(), SystemExit(3)])
def test_an_exception_passes_through_and_the_trace_so_far_is_saved(tmp_path, error):
    with pytest.raises(type(error)) as raised, graphprof.session(tmp_path) as session:
        mark("before")
        raise error
    assert raised.value is error
    assert marks(session.paths[0]) == ["before"]


def test_a_schedule_switches_only_in_warm_up_and_active_steps(tmp_path):
    off = []
    with graphprof.session(tmp_path, schedule=schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2)) as session:
        for step in range(11):
            off.append(int(replay_is_off()))
            mark(step)
            session.step()
    assert off == [0, 0, 1, 1, 1, 0, 1, 1, 1, 0, 0]
    assert [marks(path) for path in session.paths] == [["3", "4"], ["7", "8"]]
    steps = [event["name"] for event in events(session.paths[1], cat="user_annotation") if "Step" in event["name"]]
    assert steps == ["ProfilerStep#7", "ProfilerStep#8"]


@pytest.mark.parametrize(("steps", "saved"), [(0, []), (1, []), (2, [["2"]]), (3, [["2", "3"]])])
def test_leaving_in_any_phase_of_a_schedule(tmp_path, steps, saved):
    told = contextlib.nullcontext() if saved else pytest.warns(graphprof.GraphprofWarning, match="saved no trace")
    with told, graphprof.session(tmp_path, schedule=schedule(wait=1, warmup=1, active=3)) as session:
        for step in range(steps):
            mark(step)
            session.profiler.step()  # torch's own step() does the same
        mark(steps)
    assert [marks(path) for path in session.paths] == saved


@pytest.mark.filterwarnings("ignore:Incorrect schedule")
def test_a_hand_written_schedule_with_no_save_step_is_still_saved(tmp_path):
    action = torch.profiler.ProfilerAction
    plan = [action.NONE, action.RECORD, action.WARMUP, action.RECORD, action.NONE]
    with graphprof.session(tmp_path, schedule=plan.__getitem__) as session:
        for step in range(4):
            mark(step)
            session.step()
    assert [marks(path) for path in session.paths] == [["1"], ["3"]]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files through /proc")
def test_a_long_job_keeps_only_the_last_cycle(tmp_path):
    def held():
        return len(os.listdir("/proc/self/fd")), len(gc.get_referrers(torch.autograd.profiler.profile))

    with graphprof.session(tmp_path, schedule=schedule(wait=1, warmup=1, active=1)) as session:
        counts = []
        for _ in range(4):
            for _ in range(3):
                session.step()
            counts.append(held())
    assert len(session.paths) == 4 and counts[-1] <= counts[0]


@pytest.mark.parametrize("use_gzip", [False, True])
def test_the_users_on_trace_ready_runs_and_can_export(tmp_path, use_gzip):
    handler = torch.profiler.tensorboard_trace_handler(str(tmp_path / "theirs"), use_gzip=use_gzip)
    plan = schedule(wait=0, warmup=1, active=1)
    with graphprof.session(tmp_path / "ours", schedule=plan, on_trace_ready=handler) as session:
        for step in range(4):
            mark(step)
            session.step()
    assert [marks(path) for path in sorted((tmp_path / "theirs").iterdir())] == [["1"], ["3"]]
    assert [marks(path) for path in session.paths] == [["1"], ["3"]]


def test_an_error_in_on_trace_ready_is_the_users_and_passes_through(tmp_path):
    with pytest.raises(ZeroDivisionError), graphprof.session(tmp_path, on_trace_ready=lambda _: 1 / 0) as session:
        mark("inside")
    assert marks(session.paths[0]) == ["inside"]


def test_start_and_stop_can_be_repeated_and_misordered(tmp_path):
    session = graphprof.session(tmp_path)
    session.stop()
    session.step()
    for request in "ab":
        session.start()
        with pytest.warns(GraphprofWarning, match="already running"):
            session.start()
        mark(request)
        session.stop()
        session.stop()
        assert not replay_is_off()
    assert [marks(path) for path in session.paths] == [["a"], ["b"]]


def test_nested_sessions_give_one_whole_trace(tmp_path):
    with graphprof.session(tmp_path) as outer:
        with pytest.warns(GraphprofWarning, match="Another graphprof session"), graphprof.session(tmp_path) as inner:
            mark("inner")
        with outer:
            mark("again")
        assert replay_is_off()
        mark("outer")
    assert inner.paths == [] and marks(outer.paths[0]) == ["inner", "again", "outer"]
    assert load(outer.paths[0])["graphprof"]["own_profiler"]


@pytest.mark.filterwarnings("ignore::graphprof.GraphprofWarning")
def test_sessions_on_several_threads_at_once(tmp_path):
    together, seen, sessions = threading.Barrier(4), [], [graphprof.session(tmp_path) for _ in range(4)]

    def work(session):
        together.wait()
        with session:
            together.wait()
            seen.append(replay_is_off())

    threads = [threading.Thread(target=work, args=(session,)) for session in sessions]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert seen == [True] * 4 and sum(len(session.paths) for session in sessions) == 1


@needs_all_threads
def test_a_server_starts_works_and_stops_on_three_threads(tmp_path):
    session = graphprof.session(tmp_path)
    on_a_thread(session.start)
    on_a_thread(lambda: mark("engine"))
    on_a_thread(session.stop)
    assert not replay_is_off() and marks(session.paths[0]) == ["engine"]


def test_a_stop_from_the_wrong_thread_switches_back_and_saves_later(tmp_path):
    session = graphprof.session(tmp_path, profile_memory=True).start()
    mark("main")
    with pytest.warns(GraphprofWarning, match="only thread MainThread"):
        on_a_thread(session.stop)
    assert not replay_is_off() and os.listdir(tmp_path) == []
    session.step()
    (path,) = tmp_path.iterdir()
    assert marks(path) == ["main"]


def test_a_trace_that_died_with_its_thread_does_not_block_the_next(tmp_path):
    lost = graphprof.session(tmp_path, profile_memory=True)
    on_a_thread(lost.start)
    with pytest.warns(GraphprofWarning, match="which has ended"):
        lost.stop()
    with graphprof.session(tmp_path) as session:
        mark("next")
    assert lost.paths == [] and marks(session.paths[0]) == ["next"]


@pytest.mark.parametrize("function", ["_prepare_profiler", "_enable_profiler", "_disable_profiler"])
def test_ctrl_c_while_starting_or_stopping_waits_until_it_is_safe(tmp_path, monkeypatch, function):
    real = getattr(torch.autograd.profiler, function)

    def interrupted(*args, **kwargs):
        signal.raise_signal(signal.SIGINT)
        return real(*args, **kwargs)

    monkeypatch.setattr(torch.autograd.profiler, function, interrupted)
    session = graphprof.session(tmp_path)
    with pytest.raises(KeyboardInterrupt), session:
        pass
    assert len(session.paths) == 1 and load(session.paths[0])["traceEvents"]


def test_a_second_ctrl_c_gives_up_the_save_and_leaves_no_half_file(tmp_path, monkeypatch):
    def impatient(source, draft, *_):
        draft.write_text("half")
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("graphprof.capture.session.cycle.splice", impatient)
    with pytest.raises(KeyboardInterrupt), graphprof.session(tmp_path):
        pass
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("output", ["file", "file/below"])
def test_an_unusable_folder_is_a_warning_and_the_user_can_still_export(tmp_path, output):
    (tmp_path / "file").write_text("mine")
    with (
        pytest.warns(GraphprofWarning, match="could not save the trace in .*file") as caught,
        graphprof.session(tmp_path / output) as session,
    ):
        mark("inside")
    assert caught[0].filename == __file__
    session.profiler.export_chrome_trace(str(tmp_path / "rescued.json"))
    assert marks(tmp_path / "rescued.json") == ["inside"] and (tmp_path / "file").read_text() == "mine"
    with pytest.raises(GraphprofError, match="could not be saved"):
        _ = session.report


def test_warnings_as_errors_do_not_stop_the_job(tmp_path, capsys):
    (tmp_path / "file").touch()
    plan = schedule(wait=0, warmup=1, active=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with graphprof.session(tmp_path / "file"):
            pass
        both = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
        with graphprof.session(tmp_path, schedule=plan, activities=both) as session:
            for _ in range(4):
                session.step()
    assert "GraphprofWarning: graphprof could not save" in capsys.readouterr().err
    assert len(session.paths) == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="uses a limit on file size")
def test_a_full_disk_is_a_warning_even_where_the_user_exports_too(tmp_path):
    result = run_script(
        """
        import contextlib, os, resource, torch, graphprof
        from recordings import mark, replay_is_off

        def export(profile):
            # From 2.16 on torch raises for the program's own failed write, with or without graphprof.
            with contextlib.suppress(*[RuntimeError] * (torch.__version__ >= "2.16")):
                profile.export_chrome_trace("out/theirs.json")

        with graphprof.session("out", on_trace_ready=export) as session:
            for step in range(100):
                mark(step)
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        assert session.paths == [] and os.listdir("out") == [] and not replay_is_off()
        """,
        tmp_path,
    )
    assert "could not save the trace" in result.stderr


@pytest.mark.parametrize("function", ["_prepare_profiler", "_enable_profiler"])
def test_a_profiler_that_cannot_start_is_a_warning_and_the_next_one_can(tmp_path, monkeypatch, function):
    def fail_once(*args, **kwargs):
        monkeypatch.undo()
        raise RuntimeError("no CUPTI")

    monkeypatch.setattr(torch.autograd.profiler, function, fail_once)
    with pytest.warns(GraphprofWarning, match="start the profiler: no CUPTI"), graphprof.session(tmp_path) as broken:
        assert replay_is_off()
    with pytest.raises(GraphprofError, match="no CUPTI"):
        _ = broken.report
    with graphprof.session(tmp_path) as session:
        mark("next")
    assert broken.paths == [] and marks(session.paths[0]) == ["next"]


def test_the_folder_is_fixed_when_the_session_is_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    with graphprof.session() as session:
        os.chdir("elsewhere")
    assert session.paths[0].parent == tmp_path / "graphprof_traces"


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_saves_nothing_and_an_unstopped_session_saves_at_exit(tmp_path):
    run_script(
        """
        import os, sys, torch, graphprof
        from recordings import mark, replay_is_off

        with graphprof.session("forked") as session:
            mark("parent")
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                list(torch.utils.data.DataLoader(range(4), num_workers=1))
            session.step()
        if not child:
            os._exit(replay_is_off() or len(session.paths))
        graphprof.session("unstopped").start()
        mark("last")
        """,
        tmp_path,
    )
    assert [marks(path) for path in (tmp_path / "forked").iterdir()] == [["parent"]]
    assert [marks(path) for path in (tmp_path / "unstopped").iterdir()] == [["last"]]


@pytest.mark.slow
def test_without_torch_the_error_says_what_to_install(tmp_path):
    run_script(
        """
        import sys, pytest
        sys.modules["torch"] = None
        import graphprof

        for call in (graphprof.session, lambda: graphprof.bench(print)):
            with pytest.raises(graphprof.GraphprofError, match="pip install"):
                call()
        assert graphprof.cooldown(0.01) >= 0.01 and graphprof.cooldown() < 0.2
        """,
        tmp_path,
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"output": None}, "output"),
        ({"graphs": "off"}, "graphs"),
        ({"with_stacks": True}, "with_stacks"),
        ({"schedule": {"wait": 1}}, "schedule"),
        ({"on_trace_ready": "folder"}, "on_trace_ready"),
        ({"activities": ["cuda"]}, "ProfilerActivity"),
        ({"experimental_config": {}}, "experimental_config"),
        ({"record_shapes": "yes"}, "record_shapes"),
    ],
)
def test_a_bad_argument_raises_before_anything_changes(tmp_path, options, named):
    with pytest.raises(TypeError, match=named):
        graphprof.session(**{"output": tmp_path / "out", **options})
    assert os.listdir(tmp_path) == []


def test_a_report_with_no_trace_says_why(tmp_path):
    session = graphprof.session(tmp_path, schedule=schedule(wait=5, warmup=1, active=1))

    def reason():
        with pytest.raises(GraphprofError) as raised:
            _ = session.report
        return str(raised.value)

    assert "never started" in reason()
    with pytest.warns(graphprof.GraphprofWarning, match="saved no trace"), session:
        session.step()
        assert "still running" in reason()
    assert "no active step in 1 call of step()" in reason()


def test_cooldown_is_marked_in_the_trace(tmp_path):
    with graphprof.session(tmp_path) as session:
        rested = graphprof.cooldown(0.01)
    (event,) = events(session.paths[0], name=COOLDOWN_MARK, cat="user_annotation")
    assert event["dur"] > 9_900 and rested >= 0.01


@pytest.mark.slow
def test_a_handler_that_c_code_installed_survives(tmp_path):
    script = """
import faulthandler, signal, graphprof
faulthandler.register(signal.SIGINT)
with graphprof.session():
    pass
signal.raise_signal(signal.SIGINT)
print("alive")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout == "alive\n"


def test_a_torch_without_the_legacy_profiler_still_records(tmp_path, monkeypatch):
    from torch.autograd import profiler_legacy

    monkeypatch.delattr(profiler_legacy.profile, "_start_trace")
    with graphprof.session(tmp_path) as session:
        pass

    assert len(session.paths) == 1


def test_a_schedule_that_never_records_warns(tmp_path):
    plan = schedule(wait=1000, warmup=1, active=1)
    with (
        pytest.warns(GraphprofWarning, match="no active step in 1 call"),
        graphprof.session(tmp_path, schedule=plan) as s,
    ):
        s.step()


@needs_all_threads
def test_no_probe_runs_without_its_mark_while_other_threads_leave_their_ops(tmp_path, monkeypatch):
    launches = []

    def launch(_):
        with torch.profiler.record_function(PROBE_MARK):
            launches.append(None)

    monkeypatch.setattr(Recorder, "_can_probe", lambda _: True)
    monkeypatch.setattr(Probe, "_launch", launch)
    threading.Thread(target=(done := threading.Event()).wait).start()
    try:
        with graphprof.session(tmp_path, probe_clock=True) as session:
            pass
    finally:
        done.set()
    assert len(events(session.paths[0], name=PROBE_MARK)) == len(launches) > 0
