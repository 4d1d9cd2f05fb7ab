"""Which entries of a small matrix may be non-zero, as a mask with bit `row * side + column`."""

from functools import cache, lru_cache

import numpy as np

from flowsim.circuit.gates import Matrix

MAX_SIDE = 16
"""Larger matrices are taken to be full."""

ANTIDIAGONAL = 0b0110
SWAP = 0b1000_0010_0100_0001


def _mask(flags: np.ndarray) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def nonzero_of(matrix: Matrix) -> int:
    return _mask(matrix != 0)


def untouched_of(matrix: Matrix) -> int:
    """The basis states whose row and column are the identity's."""
    same = matrix == np.eye(len(matrix))
    return _mask((same & same.T).all(axis=0))


@cache
def diagonal(side: int) -> int:
    return sum(1 << row * (side + 1) for row in range(side))


@lru_cache(4096)
def flags(nonzero: int, side: int) -> np.ndarray:
    return np.array([nonzero >> entry & 1 for entry in range(side * side)], bool).reshape(side, side)


@lru_cache(4096)
def product(left: int, right: int, side: int) -> int:
    return _mask(flags(left, side) @ flags(right, side))


@lru_cache(4096)
def coupled_states(nonzero: int, side: int) -> tuple[tuple[int, ...], ...]:
    """The basis states, in groups that the matrix never mixes with each other.

    >>> coupled_states(SWAP, 4)
    ((0,), (1, 2), (3,))
    """
    linked = flags(nonzero | diagonal(side), side)
    closure = np.linalg.matrix_power(linked | linked.T, side)
    return tuple(sorted({tuple(np.flatnonzero(row).tolist()) for row in closure}))
