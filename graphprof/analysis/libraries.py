"""Waits that a library makes by itself, which no edit of the user's own line can remove."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from graphprof.analysis.base import frames
from graphprof.analysis.base.device import Device
from graphprof.trace.model import Ints

# The parts of torch that decide by themselves to read a value. The rest only pass on the program's call, as print does.
_TORCH = re.compile(r"(?:^|/)(torch/(?:amp|distributions|nn|optim)/.+)\((\d+)\): (.+)")
_VALIDATES = re.compile(r"torch/distributions/(distribution|constraints)\.py:")


def frame_of(device: Device, calls: Ints) -> str | None:
    """The library's frame that makes most of these calls, as "masks.py:41 (mask)". None if the program makes any."""
    index, stacks = device.origins.stacks(calls)
    found = list(map(_innermost, stacks))
    return found[int(np.bincount(index).argmax())] if all(found) else None


def validates(frame: str | None) -> bool:
    """Whether the frame is a check that validate_args=False turns off."""
    return bool(frame and _VALIDATES.match(frame))


def _innermost(stack: Sequence[str]) -> str | None:
    """Only the frames count that lie inside the one which names the place."""
    place = max(reversed(stack), key=frames.owner, default=None)
    for frame in itertools.takewhile(lambda frame: frame != place, reversed(stack)):
        if frames.owner(frame) == frames.Owner.LIBRARY:
            return frames.source_line([frame])
        if (parts := _TORCH.search(frame.replace("\\", "/"))) and not frames.is_wrapper(frame):
            return "{}:{} ({})".format(*parts.groups())
    return None
