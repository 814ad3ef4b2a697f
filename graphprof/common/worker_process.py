"""A process that runs jobs for its parent, and ends when the parent does, however that happens.

The standard library's pool would fork a process that may hold CUDA, or run the caller's script again. It and loky's
both leave their workers running when the parent is killed, and fail every job when one worker dies.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

from graphprof.common.heap import keep_freed_memory
from graphprof.common.signals import unwinding_on_termination

CLEAN_UP_S = 2  # for a job that is cut short to remove its temporary files

_CODE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class WorkerDied(Exception):
    pass


def can_start_workers() -> bool:
    """Whether there is a second core to run on, and an interpreter to start: a frozen or embedded program has none."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores > 1 and os.path.basename(sys.executable or "").lower().startswith("python")


class WorkerProcess:
    """Started by its first job, and again after a job has killed it. One thread at a time may give it jobs."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._stopped = False

    def submit(self, job: Callable[[], object]) -> None:
        """Start the job, and do not wait for it. Raises OSError if no process can be started."""
        request = pickle.dumps(job)
        with self._lock:
            if self._stopped:
                raise WorkerDied("it was stopped")
            process = self._process = self._process or _start()
        assert process.stdin
        with contextlib.suppress(OSError):  # it has died, which `answer` reports
            pickle.dump(request, process.stdin)
            process.stdin.flush()

    def answer(self) -> Any:
        """Wait for what the job returns or raises. A job that is a generator answers once for each value."""
        process = self._process
        assert process and process.stdout
        try:
            result = pickle.load(process.stdout)
        except Exception:  # it died, or a start-up script printed into the pipe
            self.close()
            cause = "was killed, perhaps for lack of memory" if process.returncode < 0 else "ended without an answer"
            raise WorkerDied(f"it {cause}") from None
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self) -> None:
        """From any thread: cut short the job that is running, and refuse further ones."""
        with self._lock:
            self._stopped = True
            if self._process:
                self._process.terminate()

    def close(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:  # closes the pipes, and waits
                pass


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-c", _CODE, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops its workers
    )


def serve() -> None:
    keep_freed_memory()
    answers, sys.stdout = sys.stdout.buffer, sys.stderr  # a stray print would corrupt an answer
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the parent may ignore it, and that is inherited
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    with unwinding_on_termination():
        while request := requests.get():
            for answer in _answers(request):
                pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
                answers.flush()


def _answers(request: bytes) -> Iterator[object]:
    try:
        result = pickle.loads(request)()
        yield from result if isinstance(result, Generator) else [result]
    except Exception as error:
        yield error


def _listen(requests: "queue.SimpleQueue[bytes]") -> None:
    """On a thread of its own, so that the end of the parent is noticed in the middle of a job."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(CLEAN_UP_S)
    os._exit(1)
