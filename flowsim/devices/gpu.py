"""A CUDA or ROCm GPU, through CuPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.codes import Code
from flowsim.devices.compiler import Compiler
from flowsim.devices.device import Array, Device
from flowsim.devices.kernels import GpuCompiler, Module
from flowsim.devices.ledger import Ledger
from flowsim.errors import BudgetError
from flowsim.records.machine import Gpu
from flowsim.records.units import MIB

CONTEXT_BYTES = 640 * MIB
"""An upper figure for the driver's context and loaded kernels, before any linear-algebra library."""

_UNPOOLED_BYTES = 32 * MIB


def find_gpus() -> tuple[Gpu, ...]:
    """The visible GPUs. Raises BudgetError, with the cause, if there is none."""
    try:
        import cupy
    except ImportError as error:
        raise BudgetError.of(
            Code.LIBRARY,
            f"a GPU needs CuPy, which did not load: {str(error).strip().splitlines()[0]}",
            help='in the flowsim checkout, run `pip install ".[cuda13]"` (or `cuda12`, `rocm`); '
            "or set `device: cpu`",
        ) from error
    try:
        return tuple(_describe(cupy, index) for index in range(max(cupy.cuda.runtime.getDeviceCount(), 1)))
    except (RuntimeError, OSError) as error:
        raise BudgetError.of(
            Code.DEVICE,
            f"no GPU can be used: {error}",
            help="check that the driver is installed and as new as CuPy's build needs, or set `device: cpu`",
        ) from error


def _describe(cupy: Any, index: int) -> Gpu:
    runtime = cupy.cuda.runtime
    properties = runtime.getDeviceProperties(index)
    with cupy.cuda.Device(index) as device:
        free, total = device.mem_info
        attributes = device.attributes
    if runtime.is_hip:
        architecture = properties["gcnArchName"].decode().split(":")[0]
        shared, single_lanes = properties["sharedMemPerBlock"], 64
        double_lanes = 64 if architecture.startswith("gfx9") else 4
    else:
        architecture = f"sm_{properties['major']}{properties['minor']}"
        shared, single_lanes = properties["sharedMemPerBlockOptin"], 64 if architecture <= "sm_80" else 128
        double_lanes = single_lanes // attributes.get("SingleToDoublePrecisionPerfRatio", 2)
    cycles = properties["multiProcessorCount"] * attributes.get("ClockRate", 1_500_000) * 1e3
    bus_bytes = attributes.get("GlobalMemoryBusWidth", 4096) / 8
    return Gpu(
        index=index,
        name=properties["name"].decode(),
        platform="rocm" if runtime.is_hip else "cuda",
        architecture=architecture,
        total_bytes=total,
        # Asking made the context, which a plan counts as its own.
        free_bytes=min(total, free + CONTEXT_BYTES),
        shared_bytes=shared,
        block_threads=properties["maxThreadsPerBlock"],
        multiprocessors=properties["multiProcessorCount"],
        bytes_per_second=0.9 * 2 * bus_bytes * attributes.get("MemoryClockRate", 1_000_000) * 1e3,
        double_fma_per_second=cycles * max(double_lanes, 1),
        single_fma_per_second=cycles * single_lanes,
    )


class GpuDevice(Device):
    gpu: Gpu

    def __init__(
        self, gpu: Gpu, threads: int = 1, ledger: Ledger | None = None, host_ledger: Ledger | None = None
    ) -> None:
        import cupy

        self.name, self.xp, self.gpu = f"gpu:{gpu.index}", cupy, gpu
        self.threads = threads
        self.ledger = ledger or Ledger("device")
        self.host_ledger = host_ledger or Ledger("host")
        cupy.cuda.Device(gpu.index).use()

    def _bytes(self, size: int) -> Array:
        cupy = self.xp
        if size < _UNPOOLED_BYTES:
            return cupy.empty(size, np.uint8)
        # CuPy's pool would keep a large buffer after the ledger has let it go.
        cupy.get_default_memory_pool().free_all_blocks()
        try:
            return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0))
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise MemoryError(f"{self.name} could not give {size} bytes: {error}") from error

    def open_compiler(self) -> Compiler[Module]:
        return GpuCompiler(self.gpu)

    def copy(self, source: Array, target: Array) -> None:
        target.data.copy_from_device_async(source.data, source.nbytes)

    def clear(self, array: Array) -> None:
        # CuPy's own kernels launch a thread for each element, and fail near 2^32 of them on ROCm.
        array.data.memset_async(0, array.nbytes)

    def to_host(self, array: Array) -> NDArray[np.generic]:
        return np.asarray(array.get())

    def wait(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()
