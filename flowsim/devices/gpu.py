"""A CUDA or ROCm GPU, through CuPy."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from flowsim.codes import Code
from flowsim.devices import faults
from flowsim.devices.compiler import Compiler
from flowsim.devices.device import Array, Device
from flowsim.devices.driver import start_context
from flowsim.devices.kernels import GpuCompiler, Module
from flowsim.devices.ledger import Ledger
from flowsim.devices.pinning import Pinned, Span, can_span
from flowsim.devices.rates import with_timed_rates
from flowsim.errors import BudgetError
from flowsim.records.machine import Gpu
from flowsim.records.text import KIB, MIB

CONTEXT_BYTES = 640 * MIB
"""An upper figure for the driver's context and loaded kernels, before any linear-algebra library."""

AMD_LIMITS_VARIABLE = "FLOWSIM_AMD_LIMITS"
"""Set this environment variable to hold every GPU to the least that an AMD card offers a block."""
AMD_SHARED_BYTES, AMD_BLOCK_THREADS = 64 * KIB, 256

_UNPOOLED_BYTES = 32 * MIB


def find_gpus(wanted: Collection[int] | None = None) -> tuple[Gpu, ...]:
    """The visible GPUs. Raises BudgetError, with the cause, if none can be used.

    Asking for a GPU's free memory makes a context on it, which lasts as long as the process. So a GPU whose
    index is not `wanted` is left alone, and counts as empty.
    """
    if wanted and "cupy" not in sys.modules and find_spec("cupy"):
        start_context(min(wanted))
    try:
        import cupy
    except ImportError as error:
        raise faults.missing_library("a GPU needs CuPy", error) from error
    runtime = cupy.cuda.runtime
    build = "rocm" if runtime.is_hip else f"cuda{cupy.cuda.driver.get_build_version() // 1000}"
    try:
        gpus = [_describe(cupy, index) for index in range(max(runtime.getDeviceCount(), 1))]
        used = [gpu for gpu in gpus if wanted is None or gpu.index in wanted]
        _check_compiler(build, used)
        measured = {gpu.index: replace(gpu, free_bytes=_free_bytes(runtime, gpu)) for gpu in used}
    except (RuntimeError, OSError) as error:
        raise faults.no_gpu(build, error) from error
    return tuple(with_timed_rates(measured[gpu.index]) if gpu.index in measured else gpu for gpu in gpus)


def _describe(cupy: Any, index: int) -> Gpu:
    runtime = cupy.cuda.runtime
    properties = runtime.getDeviceProperties(index)
    if runtime.is_hip:
        # CuPy asks HIP for attributes by numbers that have changed, and gets others' values.
        names = {
            "ClockRate": "clockRate",
            "MemoryClockRate": "memoryClockRate",
            "GlobalMemoryBusWidth": "memoryBusWidth",
        }
        attributes = {name: properties.get(own) for name, own in names.items()}
        architecture = properties["gcnArchName"].decode().split(":")[0]
        shared, single_lanes = properties["sharedMemPerBlock"], 64
        double_lanes = 64 if architecture.startswith("gfx9") else 4
    else:
        attributes = cupy.cuda.Device(index).attributes
        capability = 10 * properties["major"] + properties["minor"]
        architecture = f"sm_{capability}"
        shared, single_lanes = properties["sharedMemPerBlockOptin"], 64 if capability <= 80 else 128
        double_lanes = single_lanes // (attributes.get("SingleToDoublePrecisionPerfRatio") or 2)
    threads = properties["maxThreadsPerBlock"]
    if os.environ.get(AMD_LIMITS_VARIABLE):
        shared, threads = min(shared, AMD_SHARED_BYTES), min(threads, AMD_BLOCK_THREADS)
    cycles = properties["multiProcessorCount"] * (attributes.get("ClockRate") or 1_500_000) * 1e3
    bus_bytes = (attributes.get("GlobalMemoryBusWidth") or 512) / 8
    return Gpu(
        index=index,
        name=properties["name"].decode(),
        platform="rocm" if runtime.is_hip else "cuda",
        architecture=architecture,
        total_bytes=properties["totalGlobalMem"],
        free_bytes=properties["totalGlobalMem"],
        shared_bytes=shared,
        block_threads=threads,
        bytes_per_second=0.9 * 2 * bus_bytes * (attributes.get("MemoryClockRate") or 1_000_000) * 1e3,
        double_fma_per_second=cycles * max(double_lanes, 1),
        single_fma_per_second=cycles * single_lanes,
        identity=_identity(properties, index),
        is_integrated=bool(properties.get("integrated")),
        can_span=not (runtime.is_hip or properties.get("integrated")) and can_span(index),
    )


def _identity(properties: dict[str, Any], index: int) -> str:
    """The slices of a card under MIG share its place on the bus, and with some drivers its UUID."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[index : index + 1]
    place = [properties.get(key) for key in ("pciDomainID", "pciBusID", "pciDeviceID", "uuid")]
    return repr(place + [name for name in listed if name.startswith("MIG-")])


def _check_compiler(build: str, gpus: list[Gpu]) -> None:
    """A GPU is of no use without its compiler, and `device: auto` must learn that before it chooses."""
    from cupy_backends.cuda.libs import nvrtc

    try:
        major, minor = nvrtc.getVersion()
    except (RuntimeError, OSError) as error:
        raise faults.missing_library("a GPU needs its run-time compiler", error) from error
    if build == "rocm":
        if not shutil.which("hipcc"):
            message = "CuPy needs `hipcc` to compile for an AMD GPU, but it is not on PATH"
            raise BudgetError.of(Code.LIBRARY, message, help="add ROCm's `bin` to PATH; or set `device: cpu`")
        return
    known = nvrtc.getSupportedArchs()
    for gpu in gpus:
        capability = int(gpu.architecture.removeprefix("sm_"))
        if capability not in known:
            cause = (
                f"CUDA {major}.{minor} cannot compile for gpu:{gpu.index}, {gpu.name} ({gpu.architecture})"
            )
            is_older = capability < known[0]
            raise faults.unusable(
                cause, faults.change_cupy(build, "cuda12") if is_older else "update the toolkit"
            )


def _free_bytes(runtime: Any, gpu: Gpu) -> int:
    try:
        runtime.setDevice(gpu.index)
        free, _ = runtime.memGetInfo()
    except RuntimeError as error:
        if faults.is_out_of_memory(error):
            return 0
        raise
    if gpu.is_integrated:
        # The driver does not count the host's file cache, which would make way.
        free = max(free, psutil.virtual_memory().available)
    # Asking made the context, which a plan counts as its own.
    return int(min(gpu.total_bytes, free + CONTEXT_BYTES))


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
        self.use()

    def use(self) -> None:
        self.xp.cuda.Device(self.gpu.index).use()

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

    def _host_bytes(self, size: int, resident: int) -> Array:
        cuda, index = self.xp.cuda, self.gpu.index
        self.xp.get_default_memory_pool().free_all_blocks()
        try:
            owner = Span(index, size, resident) if resident else Pinned(cuda.runtime, size, self.threads)
        except (cuda.runtime.CUDARuntimeError, OSError) as error:
            raise MemoryError(f"the host could not pin {size} bytes: {error}") from error
        return self.xp.ndarray(
            size, np.uint8, cuda.MemoryPointer(cuda.UnownedMemory(owner.ptr, size, owner, index), 0)
        )

    def stream(
        self,
        array: Array,
        chunks: Iterable[Sequence[int]],
        run: int,
        buffers: Sequence[Array],
        work: Callable[[Array], None],
    ) -> None:
        """Copies in, kernels and copies out each have a stream. Events pass a buffer between them."""
        cuda, size = self.xp.cuda, array.itemsize
        inward, kernels, outward = (
            cuda.Stream(non_blocking=True),
            cuda.get_current_stream(),
            cuda.Stream(non_blocking=True),
        )
        emptied = [kernels.record() for _ in buffers]
        try:
            for turn, starts in enumerate(chunks):
                buffer = buffers[place := turn % len(buffers)]
                pairs = [
                    (buffer.data.ptr + at * run * size, array.data.ptr + start * size)
                    for at, start in enumerate(starts)
                ]
                inward.wait_event(emptied[place])
                for there, here in pairs:
                    cuda.runtime.memcpyAsync(there, here, run * size, cuda.runtime.memcpyDefault, inward.ptr)
                kernels.wait_event(inward.record())
                work(buffer)
                outward.wait_event(kernels.record())
                for there, here in pairs:
                    cuda.runtime.memcpyAsync(here, there, run * size, cuda.runtime.memcpyDefault, outward.ptr)
                emptied[place] = outward.record()
        finally:
            inward.synchronize()
            outward.synchronize()

    def open_compiler(self) -> Compiler[Module]:
        return GpuCompiler(self.gpu)

    def copy(self, source: Array, target: Array) -> None:
        target.data.copy_from_device_async(source.data, source.nbytes)

    def clear(self, array: Array) -> None:
        # CuPy's own kernels launch a thread for each element, and fail near 2^32 of them on ROCm.
        array.data.memset_async(0, array.nbytes)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def to_host(self, array: Array) -> NDArray[np.generic]:
        return np.asarray(array.get())

    def wait(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()
