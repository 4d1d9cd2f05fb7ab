"""What a plan knows of the hardware, whether it is here or only described."""

from dataclasses import dataclass
from typing import Literal

Setter = Literal["system", "cgroup", "rlimit", "budget"]
"""What sets a limit on memory."""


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
    bytes_per_second: float
    """Bytes read plus bytes written."""
    double_fma_per_second: float
    single_fma_per_second: float
    identity: str = ""
    """Equal for the processes of one host that share its memory."""
    is_integrated: bool = False
    """Its memory is the host's."""
    can_span: bool = False
    """One array can lie partly in its memory and partly in the host's."""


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
    """Empty if there is a GPU, or if none was looked for."""
    no_gpu_help: str = ""
    is_here: bool = True
    """False for a described machine, where nothing can be queried."""
    prefers_gpu: bool = False
    """`device: auto` means the GPU, however small the run."""
    process_bytes: int = 0
    """What this process held when the machine was measured."""
    process_peak_bytes: int = 0
    """The most that it had held by then."""
    loaded: frozenset[str] = frozenset()
    """The packages that `process_bytes` already covers."""
    host_limit_setter: Setter = "system"
    absent: frozenset[str] = frozenset()
    """Those of `cuquantum` and `nvmath` that an NVIDIA GPU here has to do without."""
