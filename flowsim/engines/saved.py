"""Reads a saved pure state as a state vector, a part at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flowsim.codes import Code
from flowsim.errors import ConfigError, Place


def vector_chunks(path: Path, qubits: int, size: int) -> Iterator[NDArray[np.complex128]]:
    """The amplitudes of a `.npy` vector or an `.npz` MPS, `size` at a time. Index bit k is qubit k."""
    whole = None
    if path.suffix == ".npz":
        from flowsim.engines.mps.files import dense_vector

        whole = dense_vector(path)
    for start in range(0, 1 << qubits, size):
        # A mapping that stayed open would count the whole file as the process's memory.
        vector = np.load(path, mmap_mode="r") if whole is None else whole
        if vector.shape != (1 << qubits,):
            raise ConfigError.of(
                Code.INITIAL_STATE,
                f"a state of {qubits} qubits has {1 << qubits} amplitudes, not the shape {vector.shape}",
                Place(path.name),
                help="start from a state that a circuit of the same width saved",
            )
        yield np.array(vector[start : start + size], np.complex128)
