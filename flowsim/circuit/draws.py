"""Random numbers that depend only on a seed and a label, whichever NumPy is installed."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix


def uniform(seed: int, label: str, *shape: int) -> NDArray[np.float64]:
    """Numbers in [0, 1), from SHAKE-256. A longer first axis begins with the shorter one's numbers."""
    stream = hashlib.shake_256(f"flowsim/{seed}/{label}".encode())
    words = np.frombuffer(stream.digest(8 * int(np.prod(shape))), "<u8")
    return np.asarray((words >> np.uint64(11)) / 2.0**53, np.float64).reshape(shape)


def haar(seed: int, label: str, count: int, side: int) -> Matrix:
    """Haar-random unitaries: Gaussian rows, made orthonormal in order."""
    numbers = uniform(seed, label, count, side, side, 2)
    rows = np.sqrt(-np.log1p(-numbers[..., 0])) * np.exp(2j * np.pi * numbers[..., 1])
    for index in range(side):
        row = rows[:, index]
        # The second pass removes what rounding left of the first.
        for earlier in 2 * list(range(index)):
            row -= rows[:, earlier] * (rows[:, earlier].conj() * row).sum(axis=1, keepdims=True)
        row /= np.linalg.norm(row, axis=1, keepdims=True)
    return np.asarray(rows, np.complex128)
