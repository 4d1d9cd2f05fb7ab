"""A matrix's left singular vectors from Hermitian eigenproblems, which take a fraction of an SVD's time.

A Gram matrix blurs the weights far below its largest. Those get a Gram matrix of their own, and so on down.
"""

from collections.abc import Callable

import numpy as np

from flowsim.devices.device import Array
from flowsim.methods.mps.algebra.base import Algebra, Reals

_RESOLVED, _SETTLED = 1e-13, 1e-7
"""Above these shares of a level's largest, weights are good enough to cut by, and to go on from."""
_ROUNDING = 1e-31


def eigenbasis(algebra: Algebra, gram: Array) -> tuple[Array, Reals]:
    """With falling weights."""
    with algebra.shared_solver(len(gram)):
        rising, vectors = algebra.device.xp.linalg.eigh(gram)
    return vectors[:, ::-1].copy(), algebra.device.to_host(rising)[::-1].copy()


def left_basis(algebra: Algebra, matrix: Array, least: Callable[[Reals], float]) -> tuple[Array, Reals]:
    """And the squared singular values. Given those so far, `least` names the smallest that must be right."""
    xp, rank, done = algebra.device.xp, min(matrix.shape), 0
    turn, weights = eigenbasis(algebra, matrix @ matrix.conj().T)
    vectors = turn.copy()
    while max(least(weights[:rank]), _ROUNDING * weights[0]) < _RESOLVED * weights[done]:
        count = int(np.count_nonzero(weights[done:] > _SETTLED * weights[done]))
        if done + count >= rank:
            break
        rows = turn.conj().T @ matrix
        # Rounding left a little of the large vectors in the small ones, which would outweigh what they hold.
        leak = rows[count:] @ rows[:count].conj().T / xp.asarray(weights[done : done + count])
        matrix = rows[count:] - leak @ rows[:count]
        turn, own = eigenbasis(algebra, matrix @ matrix.conj().T)
        large, small = vectors[:, done : done + count], vectors[:, done + count :]
        large[...], small[...] = large + small @ leak, (small - large @ leak.conj().T) @ turn
        done += count
        weights[done:] = own
    return vectors[:, :rank], weights[:rank]
