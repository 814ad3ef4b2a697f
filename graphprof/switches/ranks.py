"""Whether switching this process alone could hang the others.

NCCL requires that a collective which one rank replays from a graph is replayed by all of them.
"""

from graphprof.switches.imports import imported
from graphprof.switches.switch import Flip


def alone_among_ranks(flip: Flip) -> bool:
    """True in a job of several ranks, unless the user has stated that all of them switch."""
    distributed = imported("torch.distributed")
    if distributed is None or flip.all_ranks():
        return False
    return bool(distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1)
