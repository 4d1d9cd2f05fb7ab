"""Whether `mpiexec` or a batch system started this process as one of several ranks."""

import os
from typing import NamedTuple

from flowsim.devices.limits import MPI_VARIABLE, mpi_mode

ALONE = f"`{MPI_VARIABLE}=off` runs each process on its own"

_SIZES = {
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "PMIX_RANK": "SLURM_STEP_NUM_TASKS",
    "PALS_RANKID": "PALS_WORLD_SIZE",
    "PMI_ID": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_STEP_NUM_TASKS",
}
"""By the variable that holds a process's rank: the one that may hold the number of ranks."""


class Launch(NamedTuple):
    rank: int
    ranks: int


def launch() -> Launch | None:
    """None for a process on its own. MPI is started only if a launcher gives a rank and no size."""
    if mpi_mode() == "off":
        return None
    for name, size in _SIZES.items():
        rank, ranks = os.environ.get(name, ""), os.environ.get(size, "")
        # A job's script has a SLURM_PROCID too.
        if rank.isdecimal() and (ranks.isdecimal() or name != "SLURM_PROCID"):
            count = int(ranks) if ranks.isdecimal() else max(_size_of_world(), int(rank) + 1)
            return Launch(int(rank), count) if count > 1 else None
    return None


def _size_of_world() -> int:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return 1
    return int(MPI.COMM_WORLD.size)
