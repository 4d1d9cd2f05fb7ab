"""Whether `mpiexec` or a batch system started this process as one of several ranks. Loads no MPI."""

import os
from typing import NamedTuple

MODE_VARIABLE = "FLOWSIM_MPI"
"""`off`: run alone, whatever started the process. `host`: hand MPI no GPU memory."""

ALONE = f"`{MODE_VARIABLE}=off` runs each process on its own"

_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
)


class Launch(NamedTuple):
    rank: int
    ranks: int


def launch() -> Launch | None:
    """None for a process on its own."""
    if os.environ.get(MODE_VARIABLE, "").lower() == "off":
        return None
    for names in _VARIABLES:
        rank, ranks = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and ranks.isdecimal() and int(ranks) > 1:
            return Launch(int(rank), int(ranks))
    return None
