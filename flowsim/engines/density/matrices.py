"""Host arithmetic on density matrices and their diagonals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix


def von_neumann_entropy(density: Matrix) -> float:
    """In bits.

    >>> von_neumann_entropy(np.eye(4) / 4)
    2.0
    """
    weights = np.linalg.eigvalsh(density)
    # Rounding scatters the zero eigenvalues evenly about 0, and the lowest shows how far.
    weights = weights[weights > max(-2 * weights[0], 0)]
    weights /= weights.sum()
    return abs(float(weights @ np.log2(weights)))


def index_bits(indices: NDArray[np.int64], width: int) -> NDArray[np.uint8]:
    """A row for each index: its bits, lowest first."""
    return np.unpackbits(index_bytes(indices), axis=1, count=width, bitorder="little")


def index_bytes(indices: NDArray[np.int64]) -> NDArray[np.uint8]:
    return indices.astype("<i8").view(np.uint8).reshape(-1, 8)


def spread(qubits: Sequence[int]) -> NDArray[np.int64]:
    """For each value of these qubits, the first lowest, the index in which all other qubits are 0.

    >>> spread([2, 0]).tolist()
    [0, 4, 1, 5]
    """
    indices = np.zeros(1, np.int64)
    for qubit in qubits:
        indices = np.concatenate([indices, indices | 1 << qubit])
    return indices
