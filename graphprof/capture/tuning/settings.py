"""torch's global settings and the random generators, each as a pair of functions that read and write it."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np

Setting = tuple[Callable[[], Any], Callable[[Any], object]]

# In this order, since an older switch also writes the newer `fp32_precision` ones. A torch may lack any of them.
_ATTRIBUTES = (
    "backends.cudnn.allow_tf32",
    "backends.cuda.matmul.fp32_precision",
    "backends.mkldnn.matmul.fp32_precision",
    "backends.cudnn.conv.fp32_precision",
    "backends.cudnn.rnn.fp32_precision",
    "backends.cudnn.benchmark",
    "backends.cudnn.deterministic",
    "distributions.Distribution._validate_args",  # torch.compile turns it off for the whole process
)


def global_settings(torch: Any) -> Iterator[Setting]:
    yield functools.partial(_matmul_precision, torch), torch.set_float32_matmul_precision
    yield torch.is_grad_enabled, torch.set_grad_enabled
    for path in _ATTRIBUTES:
        owner_path, _, name = path.rpartition(".")
        with contextlib.suppress(AttributeError, RuntimeError):
            getattr(owner := attrgetter(owner_path)(torch), name)
            yield functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def _matmul_precision(torch: Any) -> str:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # the program has used only the newer switch, which left this one at its default
        return "highest"


def host_generators(torch: Any) -> list[Any]:
    return [random, np.random, torch.default_generator]


def gpu_generators(torch: Any) -> list[Any]:
    return list(torch.cuda.default_generators) if torch.cuda.is_initialized() else []


def state_of(generator: Any) -> Setting:
    if isinstance(generator, np.random.BitGenerator):
        return functools.partial(getattr, generator, "state"), functools.partial(setattr, generator, "state")
    if hasattr(generator, "getstate"):
        return generator.getstate, generator.setstate
    return generator.get_state, generator.set_state


def is_equal(one: Any, other: Any) -> bool:
    """For the states of generators, which nest tuples, dicts, arrays and tensors."""
    if isinstance(one, dict):
        return is_equal(tuple(one.values()), tuple(other.values()))
    if isinstance(one, tuple):
        return all(map(is_equal, one, other))
    return bool((one == other).all() if hasattr(one, "all") else one == other)
