import asyncio
import importlib
import itertools
import os
import sys
import threading
import types
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphprof
from graphprof.switches import live, registry

KERNEL = "quadrants.lang.kernel"


def is_held():
    return os.environ.get("QD_GRAPH") == "0"


def snapshot():
    return dict(os.environ), id(sys.meta_path), list(sys.meta_path)


@pytest.fixture
def kernel():
    pytest.importorskip("quadrants")
    return sys.modules[KERNEL]


@pytest.mark.parametrize("before", [None, "", "0", "1"])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
def test_variables_come_back_exactly_and_the_exception_passes(monkeypatch, before, error):
    if before is not None:
        monkeypatch.setenv("QD_GPU_GRAPH", before)
    expected = snapshot()
    with pytest.raises(error), graphprof.no_graphs():
        assert (os.environ["QD_GRAPH"], os.environ["QD_GPU_GRAPH"]) == ("0", "0")
        raise error
    assert snapshot() == expected


@pytest.mark.parametrize("before", [True, False])
def test_quadrants_imported_before(kernel, monkeypatch, status, before):
    monkeypatch.setattr(kernel, "_GRAPH_ENABLED", before)
    with graphprof.no_graphs() as held:
        assert kernel._GRAPH_ENABLED is False
    assert kernel._GRAPH_ENABLED is before
    assert status(held, "Quadrants").state == "off"


@pytest.mark.parametrize(("variables", "afterwards"), [({}, True), ({"QD_GRAPH": "0"}, False)])
def test_quadrants_imported_inside(kernel, python, variables, afterwards):
    source = f"""
        import sys, graphprof
        with graphprof.no_graphs() as held:
            import quadrants
            kernel = sys.modules["{KERNEL}"]
            inside = kernel._GRAPH_ENABLED
        print(inside, kernel._GRAPH_ENABLED, held.switches[0].state, type(kernel.__spec__.loader).__name__)
    """
    assert python(source, **variables) == f"False {afterwards} off SourceFileLoader"


def test_no_framework_is_imported(python):
    source = """
        import sys, graphprof
        with graphprof.no_graphs() as held:
            pass
        print({s.state for s in held.switches}, {"torch", "quadrants", "numpy", "yaml"} & set(sys.modules))
    """
    assert python(source) == "{'absent'} set()"


def test_an_unrecognised_version_is_left_as_it_is(monkeypatch, status):
    monkeypatch.setitem(sys.modules, KERNEL, types.ModuleType(KERNEL))
    with graphprof.no_graphs() as held:
        assert "QD_GRAPH" not in os.environ
    assert status(held, "Quadrants").state == "not_switchable"
    assert "not recognised" in status(held, "Quadrants").detail


@given(st.permutations(range(4)))
def test_holds_may_be_released_in_any_order_and_twice(order):
    holds = [live.hold() for _ in order]
    for index in order:
        assert is_held()
        holds[index].release()
        holds[index].release()
    assert not is_held()


def test_threads_never_see_another_restore(kernel):
    expected, seen = snapshot(), set()

    @graphprof.no_graphs()
    def look():
        seen.add((is_held(), kernel._GRAPH_ENABLED))

    threads = [threading.Thread(target=lambda: [look() for _ in range(30)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {(True, False)}
    assert (snapshot(), kernel._GRAPH_ENABLED) == (expected, True)


@pytest.mark.slow
def test_ctrl_c_at_any_call_leaves_nothing_changed(kernel):
    expected = snapshot()

    def interrupt_at(count):
        calls = itertools.count()

        def trace(frame, *_):
            # Nothing can guard the entry to release() itself, and a generator that is being closed swallows errors.
            guarded = frame.f_code.co_name not in ("release", "<genexpr>")
            if guarded and "switches" in frame.f_code.co_filename and next(calls) == count:
                raise KeyboardInterrupt

        return trace

    for count in itertools.count():
        previous = sys.gettrace()
        sys.settrace(interrupt_at(count))
        try:
            live.hold().release()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(previous)
        assert (snapshot(), kernel._GRAPH_ENABLED) == (expected, True), count
    assert count > 50


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_switches_does_not_hang(python):
    source = """
        import os, signal, threading, graphprof
        from graphprof.switches.switch_set import lock
        taken, finish = threading.Event(), threading.Event()
        def busy():
            with lock():
                taken.set()
                finish.wait()
        threading.Thread(target=busy).start()
        taken.wait()
        if os.fork() == 0:
            signal.alarm(60)
            with graphprof.no_graphs():
                os._exit(7)
        finish.set()
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(source) == "7"


def test_the_decorator_covers_bodies_that_run_after_the_call():
    @graphprof.no_graphs()
    def plain(value):
        return value, is_held()

    @graphprof.no_graphs()
    def generator():
        yield is_held()

    @graphprof.no_graphs()
    async def stream():
        yield is_held()

    @graphprof.no_graphs()
    async def coroutine():
        await asyncio.sleep(0)
        return is_held()

    async def collect():
        return [item async for item in stream()]

    assert (plain(3), plain.__name__) == ((3, True), "plain")
    assert list(generator()) == asyncio.run(collect()) == [asyncio.run(coroutine())] == [True]
    assert not is_held()


def test_the_decorator_works_without_parentheses():
    assert graphprof.no_graphs(is_held)() is True


PLUGIN = """
import contextlib, engine

@contextlib.contextmanager
def off():
    engine.graphs = False
    yield "Engine runs eagerly."
    engine.graphs = True

def told(all_ranks):
    return contextlib.nullcontext(f"all ranks: {all_ranks}")

def broken():
    raise RuntimeError("too old")

@contextlib.contextmanager
def stuck():
    yield
    raise RuntimeError("jammed")
"""


@pytest.fixture
def plug_in(install, monkeypatch):
    def add(function):
        site = install("engine", "1.0", f"[graphprof.switches]\nengine = engine_switch:{function}\n")
        (site / "engine.py").write_text("graphs = True")
        (site / "engine_switch.py").write_text(PLUGIN)
        monkeypatch.syspath_prepend(site)
        registry.switches.cache_clear()

    yield add
    registry.switches.cache_clear()
    sys.modules.pop("engine", None)
    sys.modules.pop("engine_switch", None)


def test_a_plug_in_is_loaded_only_once_its_framework_is(plug_in, status):
    plug_in("off")
    with graphprof.no_graphs() as held:
        assert status(held, "engine").state == "absent"
        assert not {"engine", "engine_switch"} & set(sys.modules)
        engine = importlib.import_module("engine")
        assert engine.graphs is False
    assert engine.graphs is True
    assert (status(held, "engine").state, status(held, "engine").detail) == ("off", "Engine runs eagerly.")


def test_a_plug_in_can_ask_whether_all_ranks_switch(plug_in, status):
    plug_in("told")
    importlib.import_module("engine")
    with graphprof.no_graphs(all_ranks=True) as held:
        assert status(held, "engine").detail == "all ranks: True"


def test_a_plug_in_that_fails_says_why(plug_in, status):
    plug_in("broken")
    with graphprof.no_graphs() as held:
        importlib.import_module("engine")
        assert is_held()
    assert status(held, "engine").state == "not_switchable"
    assert "too old" in status(held, "engine").detail


def test_a_plug_in_that_cannot_restore_warns_and_the_rest_do(plug_in):
    plug_in("stuck")
    with pytest.warns(graphprof.GraphprofWarning, match="engine.*jammed"), graphprof.no_graphs():
        importlib.import_module("engine")
    assert not is_held()


def test_a_failed_import_fails_as_it_would_have(plug_in, tmp_path):
    plug_in("off")
    (tmp_path / "site" / "engine.py").write_text("raise OSError('no driver')")
    with graphprof.no_graphs(), pytest.raises(OSError, match="no driver"):
        importlib.import_module("engine")


@pytest.mark.parametrize(
    ("module", "name", "started_off"),
    [
        ("llama_cpp", "llama.cpp", {"GGML_CUDA_DISABLE_GRAPHS": "0"}),
        ("jaxlib", "JAX/XLA", {"XLA_FLAGS": "--xla_dump_to=x --xla_gpu_enable_command_buffer="}),
    ],
)
def test_libraries_that_keep_their_switch_are_left_alone(monkeypatch, status, module, name, started_off):
    with graphprof.no_graphs() as held:
        monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
        assert not started_off.keys() & os.environ.keys()
    assert status(held, name).state == "not_switchable"
    assert "graphprof run" in status(held, name).detail
    with mock.patch.dict(os.environ, started_off), graphprof.no_graphs() as held:
        assert status(held, name).state == "off"
