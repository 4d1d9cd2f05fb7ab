"""The host, the GPUs and the libraries, as they are now."""

import platform
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.metadata import distributions
from pathlib import Path

from flowsim.devices.cache import KernelCache
from flowsim.devices.install import driver_cuda_version, gpu_extra, install_command
from flowsim.devices.machine import this_machine
from flowsim.records.machine import Machine
from flowsim.version import VERSION

_SHOWN = (
    *("numpy", "scipy", "llvmlite", "qiskit", "openqasm3", "cupy*", "nvidia-cuda-nvrtc*", "nvidia-cublas*"),
    *(
        "nvidia-cusolver*",
        "nvmath-python",
        "cuquantum-python*",
        "custatevec*",
        "cutensornet*",
        "cupauliprop*",
    ),
    *("stim", "cotengra", "numba", "distributed", "dask-jobqueue", "mpi4py"),
    *("pandas", "xarray", "cirq-core", "h5py", "pennylane"),
)

_OPTIONAL = (
    # The package, its distributions, its extra, and what needs it.
    ("CuPy", "cupy*", "gpu", "`device: gpu`"),
    ("nvmath-python", "nvmath-python", "gpu", "an MPS on an NVIDIA GPU"),
    ("cuQuantum", "cuquantum-python*", "cuquantum", "`engine: cuquantum`"),
    ("distributed", "distributed", "dask", "`--workers` and `--scheduler`"),
    ("dask-jobqueue", "dask-jobqueue", "dask", "`--slurm`"),
    ("mpi4py", "mpi4py", "mpi", "`mpiexec`"),
    ("pandas", "pandas", "tables", "`to_pandas`"),
    ("xarray", "xarray", "tables", "`to_xarray`"),
    ("Cirq", "cirq-core", "cirq", "Cirq's JSON files"),
    ("h5py", "h5py", "hdf5", "Hamiltonians in HDF5"),
    ("PennyLane", "pennylane", "pennylane", "the device `flowsim.qubit`"),
)
_NVIDIA_ONLY = ("nvmath-python", "cuQuantum")


@dataclass(frozen=True)
class Missing:
    """An optional package that is not installed."""

    name: str
    needed_for: str
    install: str


@dataclass(frozen=True)
class Inventory:
    machine: Machine
    driver: str | None
    versions: dict[str, str]
    missing: tuple[Missing, ...]
    kernel_cache: Path

    def lacks(self, name: str) -> bool:
        return any(one.name == name for one in self.missing)


def take_inventory() -> Inventory:
    installed = {(one.name or "").lower().replace("_", "-"): one for one in [*distributions()][::-1]}
    versions = {"flowsim": VERSION, "python": platform.python_version()}
    for pattern in _SHOWN:
        versions |= {name: installed[name].version for name in sorted(installed) if fnmatch(name, pattern)}
    is_amd, cuda = gpu_extra() == "rocm", driver_cuda_version()
    missing = tuple(
        Missing(name, use, install_command(extra))
        for name, pattern, extra, use in _OPTIONAL
        if not any(fnmatch(one, pattern) for one in versions) and not (is_amd and name in _NVIDIA_ONLY)
    )
    driver = f"NVIDIA, for CUDA up to {cuda[0]}.{cuda[1]}" if cuda else "AMD" if is_amd else None
    return Inventory(this_machine(need_gpu=True), driver, versions, missing, KernelCache().folder)
