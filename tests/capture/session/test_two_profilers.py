"""Each case runs in a process of its own, since two profilers at once crash torch."""

import textwrap

import pytest
from recordings import run_script

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")

PRELUDE = """
import itertools, threading, pytest, torch, graphprof
from torch.profiler import profile, schedule
from recordings import events, load, mark, marks, on_a_thread, replay_is_off

def exported(profiler):
    profiler.export_chrome_trace("theirs.json")
    return load("theirs.json")

def nothing_is_left_running():
    assert not replay_is_off() and not torch.autograd._profiler_enabled()
    with graphprof.session() as session:
        mark("next")
    assert marks(session.paths[0]) == ["next"]

KINDS = profile, torch.autograd.profiler.profile
"""


@pytest.fixture
def run(tmp_path):
    return lambda source: run_script(PRELUDE + textwrap.dedent(source) + "\nnothing_is_left_running()", tmp_path)


def test_inside_theirs_it_only_switches_and_signs_their_trace(run):
    run("""
    for kind in KINDS:
        with kind() as theirs:
            mark("before")
            with pytest.warns(graphprof.GraphprofWarning, match="only switches"):
                with graphprof.session(schedule=schedule(wait=0, warmup=1, active=9)) as session:
                    session.step()
                    assert replay_is_off()
                    mark("inside")
            mark("after")
        trace = exported(theirs)
        assert marks(trace) == ["before", "inside", "after"] and session.paths == []
        assert not [event for event in trace["traceEvents"] if "ProfilerStep" in event["name"]]
        assert trace["graphprof"]["switches"] and not trace["graphprof"]["own_profiler"]
        with pytest.raises(graphprof.GraphprofError, match="graphprof.analyze"):
            session.report
        with kind() as later:
            pass
        assert "graphprof" not in exported(later)

    from graphprof.common.record import ReplaySite, SessionRecord
    from graphprof.capture.profiler.owner import add_record
    with profile() as theirs:
        add_record(SessionRecord(unregistered_replays=(ReplaySite('C:\\\\new\\\\"a"\\n.py', 1, 2),)))
    assert exported(theirs)["graphprof"]["unregistered_replays"][0]["file"].startswith("C:/new/'a'")
    """)


def test_around_theirs_ours_stops_first(run):
    run("""
    for kind in KINDS:
        for options in {}, {"with_stack": True}, {"schedule": schedule(wait=0, warmup=0, active=5)}:
            ready = []
            with graphprof.session(on_trace_ready=ready.append, **options) as session:
                mark("before")
                with pytest.warns(graphprof.GraphprofWarning, match="stops here"), kind() as theirs:
                    assert replay_is_off()
                    mark("inside")
                    session.step()
                assert replay_is_off()
                mark("after")
            trace = exported(theirs)
            assert marks(trace) == ["inside"] and trace["graphprof"]["switches"]
            assert [marks(path) for path in session.paths] == [["before"]] and len(ready) == 1

    with graphprof.session() as session:
        with torch.autograd.profiler.profile(enabled=False):
            mark("still ours")
        if torch.profiler.itt.is_available():
            with torch.autograd.profiler.emit_itt():
                mark("theirs")
    assert marks(session.paths[0]) == ["still ours"]

    session = graphprof.session().start()
    theirs = profile()
    theirs.start()
    session.stop()
    mark("outlives the session")
    theirs.stop()
    assert marks(exported(theirs)) == ["outlives the session"]
    """)


def test_their_schedule_keeps_every_cycle_wherever_the_session_falls(run):
    run("""
    options = [{}, {"acc_events": True}] if hasattr(profile(), "acc_events") else [{}]
    for extra, first, length in itertools.product(options, range(6), (0, 2)):
        cycles, session = [], graphprof.session()
        plan = schedule(wait=1, warmup=1, active=1, repeat=2)
        with profile(schedule=plan, on_trace_ready=lambda p: cycles.append(marks(exported(p))), **extra) as theirs:
            for step in range(8):
                if step == first:
                    session.start()
                mark(step)
                if step == first + length:
                    session.stop()
                theirs.step()
        assert cycles == [["2"], ["5"]], (extra, first, length, cycles)
        assert [marks(path) for path in session.paths] == ([[str(first)]] if first % 3 == 0 else [])
    """)


def test_our_schedule_skips_the_cycles_that_theirs_takes(run):
    run("""
    with graphprof.session(schedule=schedule(wait=1, warmup=1, active=1)) as session:
        for step in range(9):
            if step == 1:
                theirs = profile()
                theirs.start()
            mark(step)
            if step == 4:
                theirs.stop()
            session.step()
    assert marks(exported(theirs)) == ["1", "2", "3", "4"]
    assert [marks(path) for path in session.paths] == [["8"]]
    """)


def test_theirs_on_another_thread_stays_whole(run):
    run("""
    def theirs_until(released, started, traces):
        with profile() as theirs:
            mark("first")
            started.set()
            released.wait()
            mark("last")
        traces.append(exported(theirs))

    for order in "theirs, ours, ours ends", "ours, theirs, ours ends", "ours, theirs, theirs ends":
        released, started, traces = threading.Event(), threading.Event(), []
        thread = threading.Thread(target=theirs_until, args=(released, started, traces))
        if order.startswith("theirs"):
            thread.start(), started.wait(60)
        with pytest.warns(graphprof.GraphprofWarning, match="only switches|trace is lost"):
            with graphprof.session() as session:
                mark("ours")
                if order.startswith("ours"):
                    thread.start(), started.wait(60)
                if order.endswith("theirs ends"):
                    released.set(), thread.join()
        assert not replay_is_off()
        released.set(), thread.join()
        assert marks(traces[0]) == ["first", "last"] and session.paths == [], order
        nothing_is_left_running()
    """)


def test_stopping_under_busy_threads_does_not_crash(run):
    run("""
    def serve():
        x = torch.ones(32, 32)
        while not done.is_set():
            with torch.profiler.record_function("request"):
                x @ x

    done = threading.Event()
    threads = [threading.Thread(target=serve) for _ in range(2)]
    [thread.start() for thread in threads]
    session = graphprof.session()
    for _ in range(8):
        session.start()
        done.wait(0.005)
        session.stop()
    done.set()
    [thread.join() for thread in threads]
    assert len(session.paths) == 8
    """)
