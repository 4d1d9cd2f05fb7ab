"""The means of many strings of one or two letters, in one step for each pair of sites.

A first letter opens an environment, and a second one closes it with no further product. Environments are
Hermitian, so two travel as one complex matrix: the one plus i times the other.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix, pauli_stack
from flowsim.circuit.pauli import PauliString
from flowsim.devices.device import Array
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Indices, Reals
from flowsim.methods.mps.chain import Chain

_MATRICES = pauli_stack("XYZ")
_SHARED_WORK = 1 << 22
"""The multiplications in a step from which BLAS's threads pay."""


def two_point_means(chain: Chain, qubit_at: Sequence[int], strings: Sequence[PauliString]) -> Reals:
    site_of = np.argsort(qubit_at).tolist()
    codes = ([3 * site_of[qubit] + "XYZ".index(letter) for qubit, letter in one.factors()] for one in strings)
    firsts, seconds = np.array([(min(own), max(own)) for own in codes], np.int64).T
    chain.restore(int(firsts.max()) // 3, int(seconds.min()) // 3 + 1)
    openers, owners = np.unique(firsts, return_inverse=True)
    ends = np.zeros(len(openers), np.int64)
    np.maximum.at(ends, owners, seconds // 3)
    most = 2 * max(4 * sizes.sweep_elements(chain.algebra.on_gpu) // max(chain.bonds(), default=1) ** 2, 1)
    means = np.empty(len(strings))
    for start in range(0, len(openers), most):
        rows, some = np.flatnonzero((start <= owners) & (owners < start + most)), slice(start, start + most)
        means[rows] = _sweep(chain, openers[some], ends[some], owners[rows] - start, seconds[rows])
    return means


def _sweep(chain: Chain, openers: Indices, ends: Indices, owners: Indices, seconds: Indices) -> Reals:
    """Opener k is in matrix k // 2, of which `stack` holds those in `live`."""
    algebra, means = chain.algebra, np.empty(len(owners))
    by_site = np.argsort(seconds, kind="stable")
    bounds = np.searchsorted(seconds[by_site], 3 * np.arange(len(chain.tensors) + 1))
    reach = np.maximum.reduceat(ends, np.arange(0, len(ends), 2))
    stack: Array = None
    live = np.zeros(0, np.int64)
    for site in range(int(openers[0]) // 3, int(ends.max()) + 1):
        tensor, rows = chain.tensor(site), by_site[bounds[site] : bounds[site + 1]]
        is_single = openers[owners[rows]] == seconds[rows]
        with algebra.shared_if(max(len(live), 1) * tensor.size * len(tensor) >= _SHARED_WORK):
            if is_single.any():
                means[rows[is_single]] = _singles(chain, site, tensor)[seconds[rows[is_single]] % 3]
            for letter in np.unique(seconds[closing := rows[~is_single]] % 3).tolist():
                own = closing[seconds[closing] % 3 == letter]
                both = _closed(chain, stack, tensor, letter)[np.searchsorted(live, owners[own] // 2)]
                means[own] = np.where(owners[own] % 2, both.imag, both.real)
            new = np.flatnonzero((openers // 3 == site) & (ends > site))
            going = np.flatnonzero(reach[live] > site)
            following = np.union1d(live[going], new // 2)
            stack = _carried(chain, stack, going, len(following), tensor) if len(following) else None
            for opener in new.tolist():
                target = stack[np.searchsorted(following, opener // 2)]
                target += _opened(chain, site, tensor, 1j ** (opener % 2) * _MATRICES[openers[opener] % 3])
            live = following
        algebra.tidy()
    return means


def _singles(chain: Chain, site: int, tensor: Array) -> Reals:
    algebra = chain.algebra
    weighted = algebra.copied(tensor.transpose(1, 0, 2), chain.values[site][None, :, None]).reshape(2, -1)
    density = algebra.device.to_host(algebra.matmul(weighted, weighted, "right"))
    return np.asarray(np.einsum("pab,ba->p", _MATRICES, density).real)


def _closed(chain: Chain, stack: Array, tensor: Array, letter: int) -> NDArray[np.complex128]:
    algebra, left = chain.algebra, len(tensor)
    cap = algebra.matmul(
        tensor.reshape(left, -1), chain.mixed(_MATRICES[letter], tensor).reshape(left, -1), "right"
    )
    closed = algebra.matmul(stack.reshape(len(stack), -1), cap.reshape(1, -1), "right")
    return np.asarray(algebra.device.to_host(closed)[:, 0])


def _opened(chain: Chain, site: int, tensor: Array, matrix: Matrix) -> Array:
    algebra, right = chain.algebra, tensor.shape[2]
    bra = algebra.copied(tensor, chain.values[site][:, None, None] ** 2)
    return algebra.matmul(bra.reshape(-1, right), chain.mixed(matrix, tensor).reshape(-1, right), "left")


def _carried(chain: Chain, stack: Array, going: Indices, count: int, tensor: Array) -> Array:
    """Those that go on, past the site; then zeros up to `count`."""
    algebra, (left, _, right) = chain.algebra, tensor.shape
    carried = algebra.empty((count, right, right))
    if count > len(going):
        algebra.device.clear(carried[len(going) :])
    if len(going):
        chosen = stack if len(going) == len(stack) else algebra.take(stack, going, np.ones(len(going)))
        kets = algebra.matmul(chosen.reshape(-1, left), tensor.reshape(left, -1)).reshape(-1, 2 * left, right)
        algebra.matmul(tensor.reshape(-1, right), kets, "left", carried[: len(going)])
    return carried
