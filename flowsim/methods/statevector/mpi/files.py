"""States as `.npy` files. Only rank 0 touches the file, a window at a time, so no shared disk is needed."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from flowsim.circuit.bits import subset_sums
from flowsim.circuit.io.state_files import vector_chunks
from flowsim.methods.statevector.backend import Indices
from flowsim.methods.statevector.mpi.exchange import windows
from flowsim.methods.statevector.mpi.layout import Layout
from flowsim.methods.statevector.mpi.world import World
from flowsim.methods.statevector.store import Store
from flowsim.records.settings import COMPLEX_TYPE


class _Chunks:
    """The file in runs of one length. A run holds parts of those shards whose high spread qubits match it."""

    def __init__(self, world: World, layout: Layout, store: Store) -> None:
        self.bits = min(layout.qubits, store.backend.tuning.window)
        self.count = 1 << layout.qubits - self.bits
        qubits = sorted(qubit for qubit in layout.local if qubit < layout.qubits)
        store.give_slots(layout.position_of[qubit] for qubit in qubits)
        low = [qubit for qubit in qubits if qubit < self.bits]
        self.offsets = subset_sums(low)
        """Where a part's amplitudes stand in its run, counted from the first."""
        self._rows, self.columns = next(windows(store, [layout.position_of[qubit] for qubit in low]))
        self._layout, self._store = layout, store
        self._holders: dict[int, list[tuple[int, int]]] = {}
        for rank in range(world.size):
            high, first = divmod(layout.ones(rank), 1 << self.bits)
            self._holders.setdefault(high, []).append((rank, first))

    def parts(self, chunk: int) -> Iterator[tuple[int, int]]:
        """Each rank that holds a part of a run, and the place of that part's first amplitude."""
        yield from self._holders[chunk & self._layout.spread_mask >> self.bits]

    def rows(self, chunk: int) -> Indices:
        return self._rows + self._store.mask(self._layout.positions(chunk << self.bits))


def save(world: World, layout: Layout, store: Store, path: Path) -> None:
    chunks, kind = _Chunks(world, layout, store), np.dtype(COMPLEX_TYPE[store.backend.precision])
    with nullcontext() if world.rank else path.open("wb") as file:
        if file:
            header = {"descr": kind.str, "fortran_order": False, "shape": (1 << layout.qubits,)}
            np.lib.format.write_array_header_1_0(file, header)
        run, part = np.empty(1 << chunks.bits, kind), np.empty(len(chunks.offsets), kind)
        for chunk in range(chunks.count):
            for rank, first in chunks.parts(chunk):
                if rank == world.rank:
                    window = store.backend.device.to_host(store.read(chunks.rows(chunk), chunks.columns))
                    np.multiply(window.ravel(), store.factor, out=part, casting="same_kind")
                world.carry(part, rank, 0)
                if file:
                    run[first:][chunks.offsets] = part
            if file:
                file.write(run.data)


def load(world: World, layout: Layout, store: Store, path: Path) -> None:
    """Replace a new store's amplitudes by its share of the file's."""
    chunks, backend = _Chunks(world, layout, store), store.backend
    backend.device.clear(store.used)
    runs = vector_chunks(path, layout.qubits, 1 << chunks.bits)
    part = np.empty(len(chunks.offsets), np.complex128)
    for chunk in range(chunks.count):
        run = None if world.rank else next(runs)
        for rank, first in chunks.parts(chunk):
            if run is not None:
                run[first:].take(chunks.offsets, out=part)
            world.carry(part, 0, rank)
            if rank == world.rank:
                rows = chunks.rows(chunk)
                backend.write(
                    store.buffer, rows, chunks.columns, backend.device.xp.asarray(part).reshape(len(rows), -1)
                )
