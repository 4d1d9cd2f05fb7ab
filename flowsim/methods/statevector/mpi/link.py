"""Trades windows of amplitudes with another rank.

From a GPU they go by MPI if that takes its memory, else by CUDA IPC within a node, else through the host.
"""

import ctypes
import os
import platform
import weakref
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from flowsim.devices.device import Array
from flowsim.devices.limits import mpi_mode
from flowsim.methods.statevector.backend import Backend
from flowsim.methods.statevector.mpi.world import World
from flowsim.methods.statevector.tuning import Tuning
from flowsim.records.plan import Allocation
from flowsim.records.settings import AMPLITUDE_BYTES, COMPLEX_TYPE, Precision

_PIECE_BYTES = 4 << 20
_QUERIES = {
    "cuda": ["MPIX_Query_cuda_support"],
    "rocm": ["MPIX_Query_hip_support", "MPIX_Query_rocm_support"],
}


def takes_gpu_memory(mpi: Any, platform: str) -> bool:
    """Whether the loaded MPI library says that it can send from such a GPU."""
    if mpi_mode() == "host":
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
        elif self._outboxes and partner in self._outboxes.of_rank:
            self._outboxes.trade(outgoing, incoming, partner)
        else:
            self._through_host(outgoing, incoming, partner)
        incoming = incoming.astype(np.complex128, copy=False)
        if scale != 1:
            incoming *= scale
        return incoming

    def _address(self, array: Array) -> int:
        return int(array.ctypes.data if self._is_on_host else array.data.ptr)

    def _through_host(self, outgoing: Array, incoming: Array, partner: int) -> None:
        """In pieces, so that the card copies the next and the last while MPI sends one."""
        runtime, stream = self._device.xp.cuda.runtime, self._device.xp.cuda.get_current_stream()
        sent, received, size = self._staging.ptr, self._staging.ptr + self._window_bytes, outgoing.nbytes
        pieces, ready = (
            [(start, min(_PIECE_BYTES, size - start)) for start in range(0, size, _PIECE_BYTES)],
            [],
        )
        for start, length in pieces:
            runtime.memcpyAsync(
                sent + start, outgoing.data.ptr + start, length, runtime.memcpyDeviceToHost, stream.ptr
            )
            ready.append(stream.record())
        self.world.agree()
        for (start, length), event in zip(pieces, ready, strict=True):
            # The stream is in order, so the last window's pieces have left the staging by now.
            event.synchronize()
            self.world.send_and_receive(sent + start, received + start, length, partner)
            runtime.memcpyAsync(
                incoming.data.ptr + start, received + start, length, runtime.memcpyHostToDevice, stream.ptr
            )

    @property
    def _window_bytes(self) -> int:
        return _window_bytes(self._backend.tuning, self._backend.precision)

    @cached_property
    def _staging(self) -> Any:
        return self._device.xp.cuda.PinnedMemory(2 * self._window_bytes)

    @cached_property
    def _outboxes(self) -> "_Outboxes | None":
        """All ranks come here together, at their first trade."""
        if mpi_mode() == "host":
            return None
        return _Outboxes(self.world, self._device.xp.cuda, self._window_bytes)


class _Outboxes:
    """Each rank has two on its GPU, which it fills in turn, and which the ranks of its node can read.

    One is filled again only after the next meeting, which its reader comes to with its copy done.
    """

    def __init__(self, world: World, cuda: Any, size: int) -> None:
        self._world, self._cuda, self._size = world, cuda, size
        self._own, runtime, handle = cuda.Memory(2 * size), cuda.runtime, None
        with suppress(RuntimeError):
            handle = runtime.ipcGetMemHandle(self._own.ptr)
        self.of_rank: dict[int, int] = {}
        for rank, (node, theirs) in enumerate(world.share((platform.node(), handle))):
            with suppress(RuntimeError):
                if rank != world.rank and node == platform.node() and theirs:
                    self.of_rank[rank] = address = runtime.ipcOpenMemHandle(theirs)
                    weakref.finalize(self, runtime.ipcCloseMemHandle, address).atexit = False
        opened = world.share(set(self.of_rank))
        self.of_rank = {rank: address for rank, address in self.of_rank.items() if world.rank in opened[rank]}

    def trade(self, outgoing: Array, incoming: Array, partner: int) -> None:
        runtime, stream = self._cuda.runtime, self._cuda.get_current_stream()
        # All ranks count the world's meetings alike, whichever way their own windows go.
        offset = self._world.meetings % 2 * self._size
        runtime.memcpyAsync(
            self._own.ptr + offset, outgoing.data.ptr, outgoing.nbytes, runtime.memcpyDefault, stream.ptr
        )
        stream.synchronize()
        self._world.agree()
        runtime.memcpyAsync(
            incoming.data.ptr,
            self.of_rank[partner] + offset,
            incoming.nbytes,
            runtime.memcpyDefault,
            stream.ptr,
        )
        stream.synchronize()


def _window_bytes(tuning: Tuning, precision: Precision) -> int:
    return AMPLITUDE_BYTES[precision] << tuning.window


def exchange_buffers(width: int, tuning: Tuning, precision: Precision, on_gpu: bool) -> list[Allocation]:
    """A window that leaves, one that arrives and their sum. A GPU adds two there and two on the host."""
    own = Allocation(
        "exchange", "device" if on_gpu else "host", 3 * 16 << min(tuning.window, width), scratch=True
    )
    two = 2 * _window_bytes(tuning, precision)
    return [own, *[Allocation("exchange", "host", two), Allocation("outboxes", "device", two)] * on_gpu]
