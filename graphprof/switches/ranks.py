"""Whether switching this process alone could hang the others.

NCCL requires that a collective which one rank replays from a graph is replayed by all of them. Servers also pad a
graphed batch, so an eager rank would reduce tensors of another size.
"""

import os
from types import ModuleType

from graphprof.switches.held_switch import HeldSwitch
from graphprof.switches.imports import imported

WHY = "Switching one rank alone could hang a collective. If every rank switches at the same step, pass all_ranks=True."
# The variables of a process's rank and of the job's size. mpirun may run inside a Slurm job, so Slurm's come last. Its
# step's size is asked for, since a batch script has the job's even where it starts only one process.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
USUAL_RANKS_ON_A_HOST = 8  # one for each GPU of a server


def could_hang(switch: HeldSwitch, world_size: int | None = None) -> bool:
    """True in a job of several ranks (by default torch's), unless the user has stated that all of them switch."""
    return not switch.all_ranks() and (world_size or joined_world_size() or 1) > 1


def must_leave(switch: HeldSwitch, world_size: int | None = None) -> bool:
    """Whether replay must be left on because switching `could_hang`. If so, the switch's status says why."""
    if not could_hang(switch, world_size):
        return False
    switch.decline(f"Replay was left on. {WHY}")
    return True


def own_rank() -> int | None:
    """This process's rank by torch, or by the launcher's variable until torch knows it. None outside such a job."""
    if distributed := _joined():
        return int(distributed.get_rank())
    if (rank := _number("RANK")) is not None:
        return rank
    # These launchers also start single processes, which they number 0 but which are no ranks.
    return next((_number(rank) for rank, size in _LAUNCHERS if _number(rank) or (_number(size) or 1) > 1), None)


def ranks_on_this_host() -> int:
    sizes = map(_number, ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE"))
    return next(filter(None, sizes), None) or min(joined_world_size() or 1, USUAL_RANKS_ON_A_HOST)


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


def joined_world_size() -> int | None:
    return int(distributed.get_world_size()) if (distributed := _joined()) else None


def _joined() -> ModuleType | None:
    """torch.distributed, once this process has joined a process group."""
    distributed = imported("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
