"""Follows each capture of a torch.cuda.CUDAGraph, which is also how torch.compile and make_graphed_callables capture.

A capture runs under a short profile, whose launch calls are then paired with the graph's nodes. Nothing is put between
the program and torch's dispatcher, since that would change which kernels it picks.
"""

import contextlib
import itertools
import os
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from graphprof.capture import cuda
from graphprof.capture.graphs import naming, nodes
from graphprof.capture.graphs.events import BEGIN_MARK, END_MARK, Events
from graphprof.capture.graphs.loops import LoopTracing
from graphprof.capture.graphs.profile import CaptureProfile
from graphprof.capture.graphs.store import GraphStore
from graphprof.capture.profiler import cupti, owner, presence
from graphprof.capture.safety import tolerated
from graphprof.common.captured import REPLAY_MARK, CapturedGraphs
from graphprof.common.collector import collections_held
from graphprof.common.warn import warn
from graphprof.switches.frameworks import quadrants, raw_graphs
from graphprof.switches.held_switch import HeldSwitch
from graphprof.switches.switch_set import SwitchSet
from graphprof.switches.undo_log import UndoLog, need

_store = GraphStore()  # outlives a recorder, as the graphs do
_numbers: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()  # of each graph's latest capture
_next_number = itertools.count(1)
_installed: set["GraphRecorder"] = set()


def stored_graphs() -> CapturedGraphs | None:
    """None where no recorder has been at work.

    Ask once the profiler has stopped: a graph that was captured under it gets its names only then.
    """
    return _store.snapshot() or (CapturedGraphs() if _installed else None)


class GraphRecorder:
    def __init__(self) -> None:
        self._switches = SwitchSet()
        self._replay_patch = UndoLog()
        self._torch: Any = None
        self._kineto: CaptureProfile | None = None
        self._in_capture = contextlib.ExitStack()
        self._loops = LoopTracing(self._run_empty_profile)
        self._awaiting_profile: dict[int, naming.Context] = {}  # by the number of the graph

    def install(self) -> None:
        """Patch torch and Quadrants, each once the program has imported it. CUDA is not started."""
        self._switches.arm([("graph names", self._arm)])

    def remove(self) -> None:
        _installed.discard(self)
        self._in_capture.close()
        if self._kineto is not None:
            self._kineto.make_room()
            owner.unsubscribe(self._kineto)
        self._kineto = None
        cupti.release(self)
        self._replay_patch.undo()
        for error in self._switches.restore():
            warn(f"graphprof could not restore {error}")

    def _arm(self, switch: HeldSwitch) -> None:
        switch.when_imported("torch", self._watch_torch)
        switch.when_imported(quadrants.KERNEL_MODULE, self._loops.watch_quadrants)

    def _watch_torch(self, switch: HeldSwitch, torch: ModuleType) -> None:
        if reason := _why_not_profile(torch):
            warn(f"graphprof will not name graphs or trace their loops: {reason}")
            return
        with tolerated("follow the captures of CUDA graphs on this version of torch"):
            self._torch, running = torch, presence.running()
            self._kineto = CaptureProfile(torch, self)
            owner.subscribe(self._kineto)
            graph_class = need(torch.cuda, "CUDAGraph")
            switch.wrap(graph_class, "capture_begin", self._capture_begin)
            switch.wrap(graph_class, "capture_end", self._capture_end)
            _installed.add(self)
            if running:
                self.program_started()
            self._loops.watch_torch(switch, torch)

    def _run_empty_profile(self) -> None:
        self._keep_cupti()
        if self._kineto is not None and self._kineto.start(details=False):
            self._kineto.stop()

    def _keep_cupti(self) -> None:
        cupti.keep_attached(self, "under attach(graphs=True) it follows each graph from its capture on")

    # Captures

    def _capture_begin(self, original: Callable[..., None], graph: Any, *args: Any, **kwargs: Any) -> None:
        kineto = self._kineto
        if kineto is None or not _can_follow_capture():
            return original(graph, *args, **kwargs)
        with tolerated("profile a graph's capture"):
            kineto.stop()  # the profile of a capture that was never ended
            number = _numbers[graph] = next(_next_number)
            self._keep_cupti()
            kineto.start(details=True)
        try:
            self._in_capture.enter_context(collections_held())
            original(graph, *args, **kwargs)
        except BaseException:
            self._in_capture.close()
            with contextlib.suppress(Exception):
                kineto.stop()
            raise
        with tolerated("profile a graph's capture"):
            self._mark(BEGIN_MARK, number)

    def _capture_end(self, original: Callable[..., None], graph: Any, *args: Any, **kwargs: Any) -> None:
        with self._in_capture:
            self._end_and_name(original, graph, *args, **kwargs)

    def _end_and_name(self, original: Callable[..., None], graph: Any, *args: Any, **kwargs: Any) -> None:
        kineto, number = self._kineto, _numbers.get(graph)
        if kineto is None or number is None or _store.nodes(number) is not None:
            return original(graph, *args, **kwargs)
        listed, context, result = None, naming.Context(), None
        try:
            with tolerated("list a graph's nodes"):
                self._mark(END_MARK, number)
                listed = nodes.being_captured(self._torch.cuda.current_stream().cuda_stream, self._torch._C._demangle)
                context = naming.Context.now(self._torch, listed) if listed else context
            original(graph, *args, **kwargs)
        finally:
            with tolerated("end its profile of a graph's capture"):
                result = kineto.stop()
        if listed is not None:
            with tolerated("name a graph's nodes"):
                _store.add(number, graph, listed, _graph_id(graph))
                _store.name(number, (), naming.NOT_RECORDED)
                if result is None:
                    self._awaiting_profile[number] = context
                else:
                    _name(number, Events(result, _store.history), context)

    # The program's own profiles

    def program_started(self) -> None:
        """Graphs of one model run the same kernels, so each replay is marked. Outside a profile it is not touched."""
        self._replay_patch.undo()
        self._replay_patch = UndoLog()
        if nodes.can_list():
            self._replay_patch.wrap(raw_graphs.replay_owner(self._torch.cuda.graphs), "replay", self._replay)

    def program_stopped(self, result: Any) -> None:
        self._replay_patch.undo()
        awaiting, self._awaiting_profile = self._awaiting_profile, {}
        if awaiting and result is not None:
            events = Events(result, _store.history)
            for number, context in awaiting.items():
                _name(number, events, context)

    def _replay(self, original: Callable[..., None], graph: Any, *args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(Exception):
            self._mark(REPLAY_MARK, _numbers.get(graph, 0))
        original(graph, *args, **kwargs)

    def _mark(self, prefix: str, number: int) -> None:
        """An instant, since a range around a launch would take the kernels away from the program's own ranges."""
        autograd = self._torch.autograd
        autograd._record_function_with_args_exit(autograd._record_function_with_args_enter(f"{prefix}{number}"))


def _name(number: int, events: Events, context: naming.Context) -> None:
    if (listed := _store.nodes(number)) is not None:
        try:
            _store.name(number, naming.sources(listed, number, context, events, _store.history))
        except naming.Unnamed as reason:
            _store.name(number, (), str(reason))


def _can_follow_capture() -> bool:
    if not nodes.can_list():
        warn("graphprof cannot name this graph's kernels: that needs a driver for CUDA 12.3 or later.")
        return False
    try:
        return not cuda.capturing()  # torch refuses a second capture, and the first must keep its profile
    except RuntimeError:  # torch is about to raise it again, to the program
        return False


def _graph_id(graph: Any) -> int:
    try:
        return nodes.executable_id(graph.raw_cuda_graph_exec())
    except (AttributeError, RuntimeError):  # before torch 2.9, or a graph that is instantiated later
        return 0


def _why_not_profile(torch: ModuleType) -> str:
    if torch.version.hip:
        return "on ROCm an early profile can leave later traces empty. Use graphprof.twin() or `graphprof compare`."
    if os.environ.get(cupti.VARIABLE) == "1":
        return "with TEARDOWN_CUPTI=1, profiles in quick succession can crash. Unset that variable."
    if cupti.is_foreign():
        return "another tool, such as Nsight, is tracing this process, and CUDA allows only one. Run without it."
    return ""


def _after_fork() -> None:
    """A forked child cannot replay its parent's graphs."""
    global _store
    _store = GraphStore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
