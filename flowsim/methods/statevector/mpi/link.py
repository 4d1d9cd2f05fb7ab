"""Trades windows of amplitudes with another rank: straight from a GPU if MPI can, else through the host."""

import ctypes
import os
from functools import cached_property
from typing import Any

import numpy as np

from flowsim.devices.device import Array
from flowsim.methods.statevector.backend import Backend
from flowsim.methods.statevector.mpi.launch import MODE_VARIABLE
from flowsim.methods.statevector.mpi.world import World
from flowsim.methods.statevector.tuning import Tuning
from flowsim.records.plan import Allocation
from flowsim.records.settings import AMPLITUDE_BYTES, COMPLEX_TYPE, Precision

_QUERIES = {
    "cuda": ["MPIX_Query_cuda_support"],
    "rocm": ["MPIX_Query_hip_support", "MPIX_Query_rocm_support"],
}


def takes_gpu_memory(mpi: Any, platform: str) -> bool:
    """Whether the loaded MPI library says that it can send from such a GPU."""
    if os.environ.get(MODE_VARIABLE, "").lower() == "host":
        return False
    if "CRAY MPICH" in mpi.Get_library_version():
        return os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1"
    library = ctypes.CDLL(mpi.__file__)
    return any(hasattr(library, name) and getattr(library, name)() == 1 for name in _QUERIES[platform])


class Link:
    def __init__(self, world: World, backend: Backend) -> None:
        self.world, self._backend, self._device = world, backend, backend.device
        self._is_on_host = self._device.xp is np
        gpu = self._device.gpu
        self._is_direct = self._is_on_host or (gpu is not None and takes_gpu_memory(world.mpi, gpu.platform))

    def trade(self, window: Array, partner: int, scale: complex = 1) -> Array:
        """The partner's window, times `scale`. Amplitudes travel in the state's own precision."""
        outgoing = window.astype(COMPLEX_TYPE[self._backend.precision], copy=False)
        incoming = self._device.xp.empty_like(outgoing)
        if self._is_direct:
            self._device.wait()
            self.world.swap(self._address(outgoing), self._address(incoming), outgoing.nbytes, partner)
        else:
            sent, received = (row[: outgoing.size].reshape(outgoing.shape) for row in self._staging)
            outgoing.get(out=sent)
            self.world.swap(sent.ctypes.data, received.ctypes.data, sent.nbytes, partner)
            incoming.set(received)
        incoming = incoming.astype(np.complex128, copy=False)
        if scale != 1:
            incoming *= scale
        return incoming

    def _address(self, array: Array) -> int:
        return int(array.ctypes.data if self._is_on_host else array.data.ptr)

    @cached_property
    def _staging(self) -> Any:
        """Two windows of pinned host memory, which the GPU copies to and from at the bus's full speed."""
        cuda, precision = self._device.xp.cuda, self._backend.precision
        size = 2 * AMPLITUDE_BYTES[precision] << self._backend.tuning.window
        memory = cuda.PinnedMemoryPointer(cuda.PinnedMemory(size), 0)
        return np.frombuffer(memory, COMPLEX_TYPE[precision], 2 << self._backend.tuning.window).reshape(2, -1)


def exchange_buffers(width: int, tuning: Tuning, precision: Precision, on_gpu: bool) -> list[Allocation]:
    """A window that leaves, one that arrives and their sum; and from a GPU, two on the host."""
    own = Allocation(
        "exchange", "device" if on_gpu else "host", 3 * 16 << min(tuning.window, width), scratch=True
    )
    return [own, *[Allocation("exchange", "host", 2 * AMPLITUDE_BYTES[precision] << tuning.window)] * on_gpu]
