"""A torch.profiler.profile that graphprof prepares, starts and stops itself, and what it takes to do that safely."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from graphprof.capture import cuda
from graphprof.capture.profiler import owner
from graphprof.capture.safety import warnings_relayed
from graphprof.capture.session import termination

# Time for other threads to leave the ops that they are in. Stopping under them frees memory that they write to.
SETTLE_S = 0.05


class CycleListener(Protocol):
    """Told when the schedule reaches each point of a cycle."""

    def unprofiled_step_ended(self, number: int) -> None: ...
    def warm_up(self) -> None: ...
    def record(self) -> None: ...
    def muting(self) -> None: ...
    def finish(self) -> None: ...
    def trace_ready(self) -> None: ...


class ManagedProfiler:
    """torch runs the schedule and tells the listener, which calls `prepare`, `start` and `stop` if it is safe to."""

    def __init__(self, listener: CycleListener, options: dict[str, Any]) -> None:
        torch = self._torch = cuda.import_torch("graphprof.session()")
        _check(torch, options)
        self._listener, self._is_gpu_muted = listener, False

        class profile(torch.profiler.profile):  # type: ignore[name-defined]
            prepare_trace = staticmethod(listener.warm_up)
            start_trace = staticmethod(listener.record)
            stop_trace = staticmethod(listener.finish)

            def step(self) -> None:
                if self.current_action == torch.profiler.ProfilerAction.NONE:
                    listener.unprofiled_step_ended(self.step_num)
                super().step()

        # The plan needs each op's shapes, and which stream waited. Neither adds much to what the profiler costs.
        options = {"record_shapes": True, **options, "on_trace_ready": lambda _: listener.trace_ready()}
        self._has_users_config = options.get("experimental_config") is not None
        if not self._has_users_config:
            options["experimental_config"] = torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)
        self.profile: Any = profile(**options)
        self._base = torch.profiler.profile
        self._marks_steps = self.profile.record_steps
        # Step marks stay off until it records. Otherwise they would show in the trace of any other profiler.
        self.profile.record_steps = False
        self.thread: threading.Thread | None = None  # the one that it records on

    @property
    def all_threads(self) -> bool:
        state = getattr(self.profile.experimental_config, "__getstate__", lambda: None)()
        return state is not None and _follows_all_threads(self._torch, state)

    def follow_all_threads(self) -> None:
        """Record ops on every thread, and let any thread stop it, unless torch or the user's options rule it out."""
        # torch loses memory events in this mode.
        if not self._has_users_config and not self.profile.profile_memory:
            with contextlib.suppress(TypeError):
                self.profile.experimental_config = self._torch._C._profiler._ExperimentalConfig(
                    enable_cuda_sync_events=True, profile_all_threads=True
                )

    def records(self, activity: str) -> bool:
        return getattr(self._torch.profiler.ProfilerActivity, activity) in self.profile.activities

    def prepare(self) -> None:
        if not getattr(self.profile, "acc_events", False):
            self.profile.profiler = None  # frees the last cycle's events
        try:
            with warnings_relayed(ignore="clears events"), _as_session():  # no harm, since each cycle is saved
                self._base.prepare_trace(self.profile)
        except BaseException:
            self.profile.profiler = None  # or later sessions would take it for a profiler that is warming up
            raise

    def start(self) -> None:
        self.thread = threading.current_thread()
        with _as_session():
            self._base.start_trace(self.profile)
        self.profile.record_steps = self._marks_steps

    def owning_thread_if_other(self) -> threading.Thread | None:
        """The thread that must stop the profiler, or None if this thread can.

        torch keeps a profiler's state in the thread that started it.
        """
        return None if self.thread in (None, threading.current_thread()) or self.all_threads else self.thread

    def can_be_changed_here(self) -> bool:
        """For code that has interrupted the program. A backward pass puts back the profiler that it began with."""
        in_backward = self._torch._C._current_graph_task_id() != -1
        return self.all_threads or (self.owning_thread_if_other() is None and not in_backward)

    def stop(self, around: Callable[[Any], contextlib.AbstractContextManager[None]]) -> None:
        """`around(autograd profiler)` waits for the GPU. An error drops the trace, since exporting it would crash."""
        inner, self.profile.record_steps = self.profile.profiler, False
        try:
            if self.all_threads and any(thread is not threading.current_thread() for thread in _program_threads()):
                self.mute("CPU")
                time.sleep(SETTLE_S)
            self._unmute_gpu()
            with around(inner):
                if inner.use_device not in (None, "cuda"):
                    getattr(self._torch, inner.use_device).synchronize()
                self._stop_without_waiting()
        finally:
            if self.thread is not None:  # the wait was interrupted
                self._stop_without_waiting()

    def _unmute_gpu(self) -> None:
        """Kineto drops all of the GPU's records unless it has an open buffer at the stop. A recorded call opens one."""
        was_muted, self._is_gpu_muted = self._is_gpu_muted, False
        if was_muted and termination.gpu_drains():  # the toggle waits for the GPU
            self.profile.toggle_collection_dynamic(True, [self._torch.profiler.ProfilerActivity.CUDA])
            cuda.drain()

    def _stop_without_waiting(self) -> None:
        """torch would wait for this thread's GPU, which may start CUDA, break a capture or raise the job's error."""
        inner, self.thread = self.profile.profiler, None
        device, inner.use_device = inner.use_device, None
        try:
            with _as_session():
                self._base.stop_trace(self.profile)
        except BaseException:
            self._torch.autograd.profiler._run_on_profiler_stop()
            try:
                self.replace_lost_trace()
                self.free_kineto()
            finally:
                self.abandon()
            raise
        finally:
            inner.use_device = device

    @property
    def can_mute(self) -> bool:
        return hasattr(self.profile, "toggle_collection_dynamic")  # which torch 2.4 lacks

    def mute(self, *activities: str) -> None:
        """Stop collecting, for a profiler that cannot be stopped yet."""
        kinds = [getattr(self._torch.profiler.ProfilerActivity, name) for name in activities if self.records(name)]
        if self.can_mute:
            self._listener.muting()
            self.profile.toggle_collection_dynamic(False, kinds)
            self._is_gpu_muted |= "CUDA" in activities and self.records("CUDA")

    def replace_lost_trace(self) -> None:
        """Prepare an empty trace in place of one that was taken over or half stopped: stopping with none crashes."""
        with _as_session():
            self.profile.profiler._prepare_trace()

    def free_kineto(self) -> None:
        """Discard the process's one Kineto trace, from any thread. Until then, older torch starts no other."""
        spare = self._torch.autograd.profiler.profile(use_kineto=True)
        with _as_session():
            with contextlib.suppress(RuntimeError):  # if this thread has a profiler already, stopping that frees it too
                spare._start_trace()
            spare.__exit__(None, None, None)

    def abandon(self) -> None:
        """Forget a profiler that cannot be stopped or exported."""
        self.profile.profiler, self.profile.record_steps, self.thread = None, False, None
        self._is_gpu_muted = False

    def end_step(self) -> None:
        """Close the ProfilerStep mark, for a stop in mid-step. Closed later, it would write to freed memory."""
        mark, self.profile.step_rec_fn = self.profile.step_rec_fn, None
        marks_steps, self.profile.record_steps = self.profile.record_steps, False
        if marks_steps and mark is not None:
            mark.__exit__(None, None, None)


def _as_session() -> contextlib.AbstractContextManager[None]:
    return owner.acting_as(owner.Caller.SESSION)


def _check(torch: Any, options: dict[str, Any]) -> None:
    """torch looks at some options only when it starts to record, which may be hours into a job."""
    for name in ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules"):
        if options.get(name) not in (None, True, False):
            raise TypeError(f"{name} must be True or False, not {options[name]!r}")
    for name in ("schedule", "on_trace_ready"):
        if options.get(name) is not None and not callable(options[name]):
            raise TypeError(f"{name} must be callable, not {options[name]!r}")
    for activity in options.get("activities") or ():
        if not isinstance(activity, (torch.profiler.ProfilerActivity, dict)):
            raise TypeError(f"activities must be members of torch.profiler.ProfilerActivity, not {activity!r}")
    if not isinstance(
        config := options.get("experimental_config"), (torch._C._profiler._ExperimentalConfig, type(None))
    ):
        raise TypeError(f"experimental_config must be a torch.profiler._ExperimentalConfig, not {config!r}")


def _program_threads() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if not thread.name.startswith("graphprof: ")]


def _follows_all_threads(torch: Any, state: tuple[Any, ...]) -> bool:
    """Whether a config's pickled `state` has profile_all_threads set.

    The option has no getter. Its place in the state is the one where configs made with and without it differ.
    """
    try:
        config = torch._C._profiler._ExperimentalConfig
        on, off = config(profile_all_threads=True).__getstate__(), config().__getstate__()
    except TypeError:
        return False
    return any(ours == theirs != default for ours, theirs, default in zip(state, on, off, strict=False))
