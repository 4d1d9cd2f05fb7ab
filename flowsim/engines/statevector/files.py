"""States as `.npy` files, whose index bit k is qubit k. A window at a time, so no second copy is held."""

from pathlib import Path

import numpy as np

from flowsim.engines.saved import vector_chunks
from flowsim.engines.statevector.store import Store
from flowsim.records.settings import COMPLEX_TYPE


def save(store: Store, path: Path) -> None:
    store.give_slots(range(store.qubits))
    kind = np.dtype(COMPLEX_TYPE[store.backend.precision])
    with path.open("wb") as file:
        header = {"descr": kind.str, "fortran_order": False, "shape": (1 << store.qubits,)}
        np.lib.format.write_array_header_1_0(file, header)
        for rows, columns in store.windows([], [store.slot_of[qubit] for qubit in range(store.qubits)]):
            window = store.backend.device.to_host(store.read(rows, columns))
            file.write((window * store.factor).astype(kind).data)


def load(store: Store, path: Path) -> None:
    """Replace a new store's amplitudes by the file's."""
    backend = store.backend
    store.give_slots(range(store.qubits))
    windows = store.windows([], [store.slot_of[qubit] for qubit in range(store.qubits)])
    chunks = vector_chunks(path, store.qubits, 1 << backend.tuning.window)
    for (rows, columns), chunk in zip(windows, chunks, strict=True):
        backend.write(store.buffer, rows, columns, backend.device.xp.asarray(chunk).reshape(len(rows), -1))
