"""Runs one job a file: in a local process pool, on a Dask cluster, or on any Executor."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from graphprof.common.errors import GraphprofError

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")

CONNECT_TIMEOUT_S = 10
# A worker may need a GB for a large trace, and storage rarely feeds more readers than this.
MAX_LOCAL_WORKERS = 32


def on_executor(
    executor: "Executor", job: Callable[[str], T], paths: Sequence[str]
) -> Generator[tuple[int, T | Exception], None, None]:
    """Each path's index with its result, or with what went wrong, as they finish."""
    from concurrent.futures import CancelledError, as_completed

    futures = {}
    try:
        for index, path in enumerate(paths):
            try:
                futures[executor.submit(job, path)] = index
            except RuntimeError as error:  # broken or shut down
                yield index, error
        for future in as_completed(futures):
            try:
                yield futures[future], future.result()
            except (Exception, CancelledError) as error:
                yield futures[future], error
    finally:
        for future in futures:
            future.cancel()


def on_local_pool(job: Callable[[str], T], paths: Sequence[str]) -> Generator[tuple[int, T | Exception], None, None]:
    """As `on_executor`, with a process a core. Only the file that kills its worker fails."""
    import queue
    from concurrent.futures import ThreadPoolExecutor

    from loky import cpu_count  # unlike the standard library's, it knows a container's quota

    from graphprof.common.worker_process import WorkerProcess

    workers = [WorkerProcess() for _ in range(min(len(paths), cpu_count(), MAX_LOCAL_WORKERS))]
    free: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()

    def on_a_free_worker(path: str) -> T:
        worker = free.get()
        try:
            worker.submit(functools.partial(job, path))
            return worker.answer()
        finally:
            free.put(worker)

    # On the way out: stop the workers, wait for the threads that talk to them, then close their pipes.
    with contextlib.ExitStack() as stack:
        for worker in workers:
            free.put(worker)
            stack.callback(worker.close)
        threads = stack.enter_context(ThreadPoolExecutor(len(workers)))
        for worker in workers:
            stack.callback(worker.stop)
        yield from on_executor(threads, on_a_free_worker, paths)


@contextlib.contextmanager
def dask_executor(address: str) -> Iterator["Executor"]:
    try:
        from distributed import Client
    except ImportError as error:
        raise GraphprofError("--scheduler needs Dask: install graphprof's `dask` extra") from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GraphprofError(f"{address}: cannot reach a Dask scheduler there: {error}") from error
    with client:
        yield client.get_executor(pure=False)  # not pure: the same path may hold another trace by now
