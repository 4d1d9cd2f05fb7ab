"""What a plan knows of the hardware, whether it is here or only described."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Gpu:
    """One GPU's limits and rough rates."""

    index: int
    name: str
    platform: Literal["cuda", "rocm"]
    architecture: str
    """`sm_90`, `gfx942`."""
    total_bytes: int
    free_bytes: int
    """What a process may hold, its own context included."""
    shared_bytes: int
    """The most shared memory that one block can ask for."""
    block_threads: int
    multiprocessors: int
    bytes_per_second: float
    """Bytes read plus bytes written."""
    double_fma_per_second: float
    single_fma_per_second: float


@dataclass(frozen=True)
class Machine:
    """A host and its GPUs."""

    name: str
    cores: int
    host_total_bytes: int
    host_limit_bytes: int
    """The least of free memory, cgroup and rlimit, counted for the whole process."""
    host_limit_source: str
    gpus: tuple[Gpu, ...] = ()
    no_gpu_reason: str = ""
    is_here: bool = True
    """False for a described machine, where nothing can be queried."""
