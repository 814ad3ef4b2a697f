"""On SIGTERM the program's own handler comes first. No trace is lost, and no draft is left."""

import os
import signal
import threading
import time

import pytest
from recordings import events, mark, marks, replay_is_off, run_script

import graphprof
from graphprof.capture import cuda
from graphprof.capture.session import budget, cycle, termination

torch = pytest.importorskip("torch")


@pytest.fixture
def handled(tmp_path, monkeypatch):
    """Installs a program's own handler. Returns the files that were there each time that it ran."""
    monkeypatch.setattr(termination, "_handled_at", termination._handled_at)
    seen = []
    previous = signal.signal(signal.SIGTERM, own := lambda *_: seen.append(os.listdir(tmp_path)))
    yield seen
    assert signal.signal(signal.SIGTERM, previous) is own


def test_the_program_s_handler_runs_before_the_save_and_later_cycles_go_on(tmp_path, handled):
    with graphprof.session(tmp_path, schedule=torch.profiler.schedule(wait=0, warmup=1, active=2)) as session:
        for step in range(6):
            mark(step)
            if step == 1:
                signal.raise_signal(signal.SIGTERM)
                assert replay_is_off()  # as on the ranks that got no signal
                assert len(os.listdir(tmp_path)) == 1
            session.step()
    assert handled == [[]]
    assert [marks(path) for path in session.paths] == [["1"], ["4", "5"]]


def test_the_program_s_handler_waits_for_a_save_under_way(tmp_path, handled, monkeypatch):
    def splice(*args, real=cycle.splice):
        real(*args)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(cycle, "splice", splice)
    own_export = tmp_path / "mine.json"
    with graphprof.session(
        tmp_path, steps=1, on_trace_ready=lambda p: p.export_chrome_trace(str(own_export))
    ) as session:
        for _ in range(5):
            session.step()
    assert handled == [[session.paths[0].name]] and own_export.exists()


def test_a_handler_that_was_laid_over_the_guard_and_taken_off_again_leaves_nothing_behind(tmp_path, handled):
    with graphprof.session(tmp_path) as session:
        guard = signal.signal(signal.SIGTERM, lambda *args: guard(*args))
        signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, guard)
    assert handled == [[]] and len(session.paths) == 1


@pytest.mark.parametrize("steps", [None, range(2)])
def test_a_long_save_waits_until_the_job_has_had_time_for_its_checkpoint(tmp_path, handled, monkeypatch, steps):
    monkeypatch.setattr(budget, "QUICK_BYTES", -1)
    with (
        pytest.warns(graphprof.GraphprofWarning, match="checkpoint comes first"),
        graphprof.session(tmp_path, steps=steps) as session,
    ):
        mark("kept")
        signal.raise_signal(signal.SIGTERM)
        for _ in range(3):
            session.step()
    mark("checkpoint")
    assert handled == [[]] and os.listdir(tmp_path) == [] and not replay_is_off()
    monkeypatch.setattr(termination, "GRACE_S", 0)
    session.step()
    can_mute = hasattr(session.profiler, "toggle_collection_dynamic")
    assert [marks(path) for path in tmp_path.iterdir()] == [["kept"] if can_mute else ["kept", "checkpoint"]]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["sys.exit(0)", "os._exit(0)", "die_of_the_signal()", "flag.append(1)"])
def test_however_the_handler_ends_the_job_a_large_trace_is_saved_after_the_checkpoint(tmp_path, ending):
    run_script(
        f"""
        import os, signal, sys, torch, graphprof

        def checkpoint():
            with open("checkpoint", "w") as file:
                file.write(str(os.listdir("traces")))

        def die_of_the_signal():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

        def handler(*_):
            checkpoint()
            {ending}

        os.mkdir("traces")
        if pid := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            sys.exit(status != (-signal.SIGTERM if "die" in "{ending}" else 0))
        signal.signal(signal.SIGTERM, handler)
        flag, x = [], torch.ones(2)
        with graphprof.session("traces") as session:
            while session._recorder._budget.is_quick_to_save:
                x.sin()
            os.kill(os.getpid(), signal.SIGTERM)
            while not flag:
                x.sin()
        checkpoint()
        """,
        tmp_path,
        CUDA_VISIBLE_DEVICES="",
    )
    assert (tmp_path / "checkpoint").read_text() == "[]"
    (path,) = (tmp_path / "traces").iterdir()
    assert len(events(path, name="aten::sin")) > 10_000


def test_the_signal_is_left_alone_while_there_is_nothing_to_lose(tmp_path):
    before, guarded = signal.getsignal(signal.SIGTERM), []
    with graphprof.session(tmp_path, steps=range(2, 3)) as session:
        for _ in range(4):
            guarded.append(signal.getsignal(signal.SIGTERM) != before)
            session.step()
    assert guarded == [False, False, True, False]


def test_a_gpu_that_never_finishes_does_not_hold_the_job_up(tmp_path, handled, monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(cuda, "synchronize", lambda: never.wait(60))
    monkeypatch.setattr("graphprof.capture.session.termination.LONGEST_DRAIN_ON_TERMINATION_S", 0.05)
    began = time.monotonic()
    with graphprof.session(tmp_path):
        signal.raise_signal(signal.SIGTERM)
    never.set()
    assert len(os.listdir(tmp_path)) == 1 and time.monotonic() - began < 60


@pytest.mark.slow
def test_by_default_the_process_dies_of_the_signal_once_the_trace_is_saved(tmp_path):
    run_script(
        """
        import os, signal, torch, torch._inductor.config, graphprof
        from graphprof.capture.session import budget, cycle, termination, splice
        from recordings import mark

        def terminate():
            os.kill(os.getpid(), signal.SIGTERM)

        def terminate_in(module, name):
            real = getattr(module, name)
            setattr(module, name, lambda *args, **kwargs: (terminate(), real(*args, **kwargs))[1])

        def recording():
            with graphprof.session("recording"):
                mark("kept")
                terminate()

        def stopping():
            terminate_in(torch.autograd.profiler, "_disable_profiler")
            with graphprof.session("stopping"):
                mark("kept")

        def saving():
            terminate_in(cycle, "splice")
            with graphprof.session("saving"):
                mark("kept")

        def attached():
            terminate_in(splice, "splice")
            handler = torch.profiler.tensorboard_trace_handler("attached")
            with graphprof.attach(), torch.profiler.profile(on_trace_ready=handler):
                mark("kept")

        def chained():  # as Lightning does, which then stops at the end of the step
            with graphprof.session("chained"):
                mark("kept")
                ours = signal.signal(signal.SIGTERM, lambda *args: ours(*args))
                terminate()

        for job in recording, stopping, saving, attached, chained:
            if (pid := os.fork()) == 0:
                job()
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            assert status == (0 if job is chained else -signal.SIGTERM), (job, status)
        """,
        tmp_path,
        CUDA_VISIBLE_DEVICES="",
    )
    assert [[marks(path) for path in folder.iterdir()] for folder in tmp_path.iterdir()] == [[["kept"]]] * 5


@pytest.mark.gpu
def test_kernels_that_are_still_queued_are_in_the_trace(tmp_path, handled):
    torch.ones(1, device="cuda")
    with graphprof.session(tmp_path) as session:
        for _ in range(3):
            torch.cuda._sleep(100_000_000)
        signal.raise_signal(signal.SIGTERM)
    assert handled == [[]] and len(events(session.paths[0], cat="kernel")) == 3


@pytest.mark.gpu
def test_a_trace_that_waited_for_the_checkpoint_has_the_session_s_kernels_and_no_later_ones(
    tmp_path, handled, monkeypatch
):
    monkeypatch.setattr(budget, "QUICK_BYTES", -1)
    x = torch.ones(1, device="cuda")
    with pytest.warns(graphprof.GraphprofWarning, match="checkpoint"), graphprof.session(tmp_path) as session:
        for _ in range(3):
            torch.cuda._sleep(100_000_000)
        signal.raise_signal(signal.SIGTERM)
    x.sin()
    assert len(events(session.paths[0], cat="kernel")) == 3
