"""How much more memory this process may take before an allocation fails or the system kills it."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from graphprof.switches import ranks

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By the controllers that a line of OWN_CGROUPS names, which are none in version 2: the folder, the file of the limit,
# the file of the use, and the prefix of the counts in memory.stat that take in the groups below.
_CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def room_bytes() -> int:
    """Ranks on one host record at the same time, so each counts on its share of what they have in common."""
    shared = min([psutil.virtual_memory().available, *_room_in_cgroups()])
    return max(0, min([shared // ranks.ranks_on_this_host(), *_room_under_limits()]))


def release_freed_memory() -> None:
    """Give the system what malloc holds after a recording. The next one would fill that, and so not be seen to grow."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _room_under_limits() -> Iterator[int]:
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, use in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - use


def _room_in_cgroups() -> Iterator[int]:
    """A limit may be on any group above this process's own. In a container, only the top one is at its true path."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers not in _CGROUP_FILES:
            continue
        top, limit_file, use_file, prefix = _CGROUP_FILES[controllers]
        for group in (own := Path(path.lstrip("/"))), *own.parents:
            folder = CGROUP_ROOT / top / group
            with contextlib.suppress(OSError, ValueError):  # no such group, or its limit is "max"
                limit, use = (int((folder / name).read_text()) for name in (limit_file, use_file))
                counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                cache = sum(int(counts.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
                yield limit - use + cache  # the system drops cached files before it kills
