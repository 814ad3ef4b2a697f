"""Whether a torch profiler is running in this process."""

import gc
from typing import Any


def recording() -> bool:
    import torch

    return torch.autograd.profiler._is_profiler_enabled or torch.autograd._profiler_enabled()


def running(besides: Any = None) -> bool:
    """Whether a profiler other than the autograd profiler `besides` is recording or warming up, on any thread."""
    if besides is None and recording():
        return True
    return any(profiler is not besides for profiler in _unfinished_profilers())


def _unfinished_profilers() -> list[Any]:
    """torch keeps no flag for a profiler in its warm-up steps, yet starting another then destroys its trace."""
    import torch

    inner, outer = torch.autograd.profiler.profile, torch.profiler.profile
    classes = {*_family(inner), *_family(outer)}
    found = []
    for item in gc.get_referrers(*classes):
        if type(item) not in classes:
            continue
        if isinstance(item, inner):
            if getattr(item, "entered", False) and getattr(item, "kineto_results", None) is None:
                found.append(item)
        elif _warms_up_again(item):
            found.append(item.profiler)
    return found


def _warms_up_again(profile: Any) -> bool:
    """With acc_events, a later cycle's autograd profiler still holds the last results and so looks finished."""
    import torch

    return (
        getattr(profile, "acc_events", False)
        and getattr(profile, "step_rec_fn", None) is not None
        and profile.current_action == torch.profiler.ProfilerAction.WARMUP
    )


def _family(base: Any) -> list[type]:
    return [base, *(member for child in base.__subclasses__() for member in _family(child))]
