"""Names the files that a process saves."""

import os
import re
import socket
import time

from graphprof.switches import ranks


def file_stem() -> str:
    """WORKER.SPAN, as torch-tb-profiler wants it, unique across hosts, ranks and cycles."""
    rank = ranks.own_rank()
    worker = "_".join([socket.gethostname(), *([] if rank is None else [f"rank{rank}"]), str(os.getpid())])
    return f"{re.sub(r'[^A-Za-z0-9_-]', '-', worker)}.{time.time_ns()}"
