"""As a program under `mpiexec`: pytest on rank 0, which the other ranks serve.

Also the orders that those tests give, as every rank must be able to import them.
"""

import dataclasses
import os
import sys

from flowsim.devices.cpu import CpuDevice
from flowsim.devices.gpu import GpuDevice
from flowsim.methods.statevector.mpi.engine import RankEngine
from flowsim.methods.statevector.mpi.link import Link
from flowsim.methods.statevector.mpi.machines import own_gpu
from flowsim.methods.statevector.mpi.orders import rank_group
from flowsim.records.settings import AMPLITUDE_BYTES
from flowsim.runtime.stopping import signals_interrupt

SENT, _TRADE = [], Link.trade


def open_with_small_windows(settings, device_name, window):
    engine = RankEngine(settings, GpuDevice(own_gpu()) if device_name == "gpu" else CpuDevice())
    backend = engine.vectors.backend
    backend.tuning = dataclasses.replace(backend.tuning, window=window)
    return engine


def send_from_managed_memory(engine, is_on):
    """Any MPI library can read such memory, so it can be handed a GPU array's own address."""
    import cupy

    managed = cupy.cuda.MemoryPool(cupy.cuda.malloc_managed)
    cupy.cuda.set_allocator((managed if is_on else cupy.get_default_memory_pool()).malloc)
    engine.link._is_direct = is_on


def held_bytes(engine):
    return rank_group().world.share(engine.vectors.backend.device.ledger.held)


def count_messages():
    """At the link, as a GPU's windows need not go by MPI."""

    def counted(link, window, *others):
        SENT.append(window.size * AMPLITUDE_BYTES[link._backend.precision])
        return _TRADE(link, window, *others)

    Link.trade = counted


def take_messages():
    """The size of each message that each rank has sent since the last call."""
    sent = rank_group().world.share(list(SENT))
    SENT.clear()
    return sent


def fail_in_turn(engine, rank, turn, fault):
    """Make one rank's read of a window fail, once."""
    backend, turns = engine.vectors.backend, iter(range(turn, -1, -1))

    def read(*arguments):
        if next(turns) == 0:
            del backend.read
            raise fault
        type(backend).read(backend, *arguments)

    if rank_group().world.rank == rank:
        backend.read = read


def signal_rank(rank, number):
    if rank_group().world.rank == rank:
        os.kill(os.getpid(), number)


def kept_objects():
    return rank_group().world.share(len(rank_group()._kept))


if __name__ == "__main__":
    if rank_group().world.rank:
        with signals_interrupt():
            rank_group().serve()
    else:
        try:
            import pytest

            sys.exit(pytest.main(sys.argv[1:]))
        finally:
            rank_group().dismiss()
