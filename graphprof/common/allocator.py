"""What a session stores of torch's caching allocator, and the parts of a memory snapshot that its reader shares."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec

SNAPSHOT_KEY = "graphprof_tensors"  # in a snapshot that a session saved: a list of KnownTensor
MAX_BYTES = 1 << 42  # far above any GPU's memory, and low enough that sums stay exact
_Bytes = Annotated[int, msgspec.Meta(ge=0, lt=MAX_BYTES)]

_NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".S", ".so", "??")
_MAX_FRAME_TEXT = 500  # longer than any real path


class KnownTensor(msgspec.Struct, frozen=True, array_like=True):
    """A storage that a module or an optimizer held when the recording ended."""

    device: int  # -1 for the CPU
    address: int
    size: _Bytes
    part: Literal["parameter", "gradient", "optimizer"]


class Pools(msgspec.Struct, frozen=True):
    """One GPU's allocator when the recording ended."""

    device: int
    private_bytes: _Bytes = 0  # reserved by CUDA graphs, or by a torch.cuda.MemPool
    private_idle_bytes: _Bytes = 0  # the part of that which no tensor holds, but which every replay writes to
    expandable: bool = False


class Request(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One call to the allocator."""

    device: int
    address: int  # 0 if it failed
    size: int  # before rounding
    unix_us: int
    stack: int  # index into AllocatorRecord.stacks


class AllocatorRecord(msgspec.Struct, frozen=True):
    tensors: tuple[KnownTensor, ...] = ()
    pools: tuple[Pools, ...] = ()
    requests: tuple[Request, ...] = ()  # the latest, in order
    frames: tuple[str, ...] = ()  # "train.py(41): step", as torch's profiler writes them
    stacks: tuple[tuple[int, ...], ...] = ()  # indexes into `frames`, innermost first


class Stacks:
    """Numbers the Python stacks of one snapshot, which must outlive this.

    torch shares its frames, and some lists of them, between entries. So each is known again by its identity.
    """

    def __init__(self) -> None:
        self.frames: dict[str, int] = {}
        self.stacks: dict[tuple[int, ...], int] = {(): 0}
        self._of_list: dict[int, int] = {}
        self._of_frames: dict[tuple[int, ...], int] = {}

    def number(self, frames: Sequence[Mapping[str, Any]] | None) -> int:
        """0 for a stack with no Python frame."""
        if not frames:
            return 0
        if id(frames) not in self._of_list:
            key = tuple(map(id, frames))
            if key not in self._of_frames:
                stack = tuple(self.frames.setdefault(text, len(self.frames)) for text in map(_text, frames) if text)
                self._of_frames[key] = self.stacks.setdefault(stack, len(self.stacks))
            self._of_list[id(frames)] = self._of_frames[key]
        return self._of_list[id(frames)]


def _text(frame: Mapping[str, Any]) -> str:
    file, name = frame["filename"][-_MAX_FRAME_TEXT:], frame["name"][:_MAX_FRAME_TEXT]
    is_python = file and not file.endswith(_NATIVE_SUFFIXES) and "::" not in name and frame["line"]
    return f"{file}({frame['line']:d}): " + name if is_python else ""


def pools_of(segments: Iterable[Mapping[str, Any]]) -> tuple[Pools, ...]:
    found: dict[int, Pools] = {}
    for segment in segments:
        device, is_private = segment["device"], any(segment.get("segment_pool_id", ())[:2])
        old = found.get(device, Pools(device))
        found[device] = Pools(
            device,
            old.private_bytes + is_private * int(segment["total_size"]),
            old.private_idle_bytes + is_private * int(segment["total_size"] - segment["allocated_size"]),
            old.expandable or bool(segment.get("is_expandable")),
        )
    return tuple(found.values())
