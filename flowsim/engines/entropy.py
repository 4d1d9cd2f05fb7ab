"""Entropies in bits, worked out on the host."""

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix


def von_neumann_entropy(density: Matrix) -> float:
    """
    >>> von_neumann_entropy(np.eye(4) / 4)
    2.0
    """
    weights = np.linalg.eigvalsh(density)
    # Rounding scatters the zero eigenvalues evenly about 0, and the lowest shows how far.
    return shannon_entropy(weights[weights > max(-2 * weights[0], 0)].astype(np.float64))


def shannon_entropy(weights: NDArray[np.float64]) -> float:
    weights = weights[weights > 0] / weights.sum()
    return abs(float(weights @ np.log2(weights)))
