"""The whole step as one CUDA graph, with its uploads moved before the replay and its reads after it.

That is the edit which the plan's code asks for. The step is first rehearsed with waits for the GPU forbidden, since a
capture that breaks is harder to recover from.
"""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from graphprof.capture.bench.timers import capture_stream, recover_from_capture
from graphprof.capture.tuning.changes import Step, move_step_counts, set_option
from graphprof.capture.tuning.origin import line_of
from graphprof.capture.tuning.survey import Survey
from graphprof.common.collector import collections_held
from graphprof.common.errors import GraphprofError
from graphprof.switches.undo_log import UndoLog

_READS = ("item", "tolist", "cpu")
_USES = (
    "getattr getitem iter len bool float int index round abs neg format str array eq ne lt le gt ge "
    "add radd sub rsub mul rmul truediv rtruediv pow rpow"
)


class Unsound(Exception):
    """A replay would run, but would not do what the step does."""


class _Unread:
    """Stands for a value that is read after the replay. The step may return it or drop it, but not use it."""

    def __init__(self, read: Callable[[], object]) -> None:
        self.read, self.line = read, _line()

    def _refuse(self, *args: object) -> NoReturn:
        raise GraphprofError(f"the host uses the value that it reads from the GPU{self.line}, which no graph can hold")


for _name in _USES.split():
    setattr(_Unread, f"__{_name}__", _Unread._refuse)


def capturable(survey: Survey) -> list[Any]:
    return [each for each in survey.optimizers if "capturable" in each.param_groups[0]]


class Graph:
    def __init__(self, torch: Any, survey: Survey, log: UndoLog, step: Step) -> None:
        """Runs the step twice, and then captures it. Undoing `log` frees the graph."""
        self._torch, self._log, self._is_rehearsal = torch, log, True
        self._uploads: list[tuple[Any, Any]] = []  # each source, and the fixed tensor on the GPU that it goes to
        self._uploaded = 0
        self._broken_pool: Any = None
        self._reads: list[_Unread] = []
        self.outside: dict[str, None] = {}  # what was moved out of the graph, in words
        for optimizer in capturable(survey):
            move_step_counts(optimizer)
            for group in optimizer.param_groups:
                set_option(log, group, "capturable", True)
        torch.cuda.synchronize()
        with torch.cuda.stream(capture_stream(torch)):
            step()  # libraries set up a workspace for each new stream, which cannot be done in a capture
            with self._intercepted():
                step()
            torch.cuda.synchronize()
            torch.cuda.empty_cache()  # the graph's pool cannot use what the eager steps have cached
            self._is_rehearsal, self._uploaded, self._reads = False, 0, []
            self._graph = torch.cuda.CUDAGraph()
            log.defer(self._free)
            with collections_held():
                self._result = self._capture(step)

    def __call__(self) -> Any:
        for source, fixed in self._uploads:
            fixed.copy_(source, non_blocking=source.is_pinned())
        self._graph.replay()
        if not self._reads:
            return self._result
        values = {id(each): each.read() for each in self._reads}
        return self._torch.utils._pytree.tree_map(lambda leaf: values.get(id(leaf), leaf), self._result)

    def _capture(self, step: Step) -> Any:
        pool = self._torch.cuda.graph_pool_handle()
        try:
            self._graph.capture_begin(pool, capture_error_mode="thread_local")
            with self._intercepted():
                result = step()
            self._graph.capture_end()
        except BaseException:
            try:
                self._graph.capture_end()
            except RuntimeError:
                recover_from_capture(self._torch, pool)
                self._broken_pool = pool
            raise
        return result

    def _free(self) -> None:
        self._torch.cuda.synchronize()
        self._result, self._reads, self._uploads = None, [], []
        del self._graph
        if self._broken_pool is not None:  # some releases of torch never free the memory of a capture that broke
            cuda = self._torch.cuda
            cuda.empty_cache()
            if any(tuple(each["segment_pool_id"]) == tuple(self._broken_pool) for each in cuda.memory_snapshot()):
                with contextlib.suppress(RuntimeError):
                    self._torch._C._cuda_releasePool(cuda.current_device(), self._broken_pool)

    @contextlib.contextmanager
    def _intercepted(self) -> Iterator[None]:
        torch, log = self._torch, UndoLog()
        self._log.defer(log.undo)
        try:
            log.defer(functools.partial(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode()))
            torch.cuda.set_sync_debug_mode("error")
            for name in _READS:
                log.wrap(torch.Tensor, name, self._read)
            log.wrap(torch.Tensor, "cuda", self._upload)
            log.wrap(torch.Tensor, "to", self._to)
            log.wrap(torch.Tensor, "copy_", self._copy)
            log.wrap(torch.cuda, "synchronize", self._wait)
            if self._is_rehearsal:  # libraries skip their checks of values when they see a capture
                log.replace(torch.cuda, "is_current_stream_capturing", lambda: True)
            else:
                log.wrap(torch.cuda.StreamContext, "__exit__", self._leave_stream)
            yield
        finally:
            log.undo()

    def _read(self, original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if not tensor.is_cuda:
            return original(tensor, *args, **kwargs)
        return self._later("read", functools.partial(original, tensor.detach().clone(), *args, **kwargs))

    def _wait(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self._later("wait", functools.partial(original, *args, **kwargs))

    def _later(self, what: str, read: Callable[[], object]) -> _Unread:
        self._reads.append(unread := _Unread(read))
        self.outside[f"the {what}{unread.line}"] = None
        return unread

    def _to(self, original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
        device = self._torch._C._nn._parse_to(*args, **{key: kwargs[key] for key in kwargs.keys() - {"copy"}})[0]
        if device is None:
            return original(tensor, *args, **kwargs)
        return (self._upload if device.type == "cuda" else self._read)(original, tensor, *args, **kwargs)

    def _copy(self, original: Callable[..., Any], target: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        if target.is_cuda and self._torch.is_tensor(source) and not source.is_cuda:
            source = source.cuda()
        return original(target, source, *args, **kwargs)

    def _upload(self, original: Callable[..., Any], source: Any, *args: Any, **kwargs: Any) -> Any:
        if source.is_cuda:
            return original(source, *args, **kwargs)
        if source.requires_grad:
            raise Unsound(f"the tensor uploaded{_line()} needs a gradient on the host, which a replay would skip")
        if self._is_rehearsal:
            self._torch.cuda.set_sync_debug_mode("default")
            self._uploads.append((source, original(source, *args, **kwargs)))
            self._torch.cuda.set_sync_debug_mode("error")
        # The rehearsal's source is still held, so a tensor made since has another address.
        known = self._uploads[self._uploaded : self._uploaded + 1]
        if not known or not source.is_set_to(known[0][0]):
            raise Unsound(f"a replay would keep a stale input, since each step makes the tensor uploaded{_line()} anew")
        self._uploaded += 1
        self.outside[f"the upload{_line()}"] = None
        return known[0][1].detach()

    def _leave_stream(self, original: Callable[..., Any], context: Any, *error: Any) -> None:
        is_captured = self._torch.cuda.is_current_stream_capturing()
        original(context, *error)
        if not is_captured and error[0] is None:
            raise Unsound(f"a replay would skip the work{_line()}, whose stream does not wait for the step's")


def _line() -> str:
    return line_of(traceback.walk_stack(None))
