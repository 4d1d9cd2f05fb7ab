"""Expectations and reduced density matrices, by carrying environments along the chain.

An environment has the indices (bra bond, ket bond). In canonical form one starts as the squared Schmidt
values and ends with a trace, so only the sites between a string's first and last factor are visited.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import PAULI, Matrix
from flowsim.circuit.pauli import PauliString
from flowsim.devices.device import Array
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Indices, Reals
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.reading.two_point import two_point_means
from flowsim.methods.mps.steps import reordered

_LETTERS = "IXZY"
_MANY_STRINGS = 4
_MOST_LETTERS = 1 << 22
"""Strings times sites in one table."""


def expectations(chain: Chain, qubit_at: Sequence[int], strings: Sequence[PauliString]) -> Reals:
    values = np.ones(len(strings))
    weights = np.array([(x | z).bit_count() for x, z in strings], np.int64)
    is_short = (weights > 0) & (weights <= 2) & (len(strings) >= _MANY_STRINGS)
    if len(short := np.flatnonzero(is_short)):
        values[short] = two_point_means(chain, qubit_at, [strings[row] for row in short.tolist()])
    rest, step = np.flatnonzero((weights > 0) & ~is_short), max(_MOST_LETTERS // len(qubit_at), 1)
    for rows in (rest[start : start + step] for start in range(0, len(rest), step)):
        values[rows] = _table_expectations(
            chain, _letter_table([strings[row] for row in rows.tolist()], qubit_at)
        )
    return values


def density_matrix(chain: Chain, sites: Sequence[int]) -> Matrix:
    """The reduced density matrix of these sites, the first one lowest."""
    algebra, first, last = chain.algebra, min(sites), max(sites)
    chain.restore(first, last + 1)
    stack = _opening(chain, first)[None]
    for site in range(first, last + 1):
        tensor = chain.tensor(site)
        kets = _with_ket(chain, stack, tensor)
        left, _, right = tensor.shape
        if site in sites:
            stack = algebra.empty((4, len(kets), right, right))
            for ket, bra in np.ndindex(2, 2):
                algebra.matmul(tensor[:, bra], kets[:, :, ket], "left", out=stack[2 * ket + bra])
            stack = stack.reshape(-1, right, right)
        else:
            stack = algebra.matmul(tensor.reshape(-1, right), kets.reshape(-1, 2 * left, right), "left")
    count = len(sites)
    by_site = _traces(chain, stack).reshape((2,) * 2 * count)
    matrix = by_site.transpose([*range(0, 2 * count, 2), *range(1, 2 * count, 2)]).reshape(1 << count, -1)
    return reordered(matrix, sorted(sites, reverse=True), sites[::-1])


def _letter_table(strings: Sequence[PauliString], qubit_at: Sequence[int]) -> NDArray[np.uint8]:
    """A row for each string and a column for each site, holding indices into `_LETTERS`."""
    size = (len(qubit_at) + 7) // 8
    packed = b"".join(mask.to_bytes(size, "little") for string in strings for mask in string)
    bits = np.unpackbits(np.frombuffer(packed, np.uint8).reshape(-1, 2, size), axis=2, bitorder="little")
    return np.asarray((bits[:, 0] + 2 * bits[:, 1])[:, qubit_at], np.uint8)


def _table_expectations(chain: Chain, letters: NDArray[np.uint8]) -> Reals:
    firsts = (letters != 0).argmax(axis=1)
    lasts = letters.shape[1] - 1 - (letters[:, ::-1] != 0).argmax(axis=1)
    chain.restore(int(firsts.max()), int(lasts.min()) + 1)
    # Sorted, strings with the same beginning are neighbours.
    order = np.argsort(np.ascontiguousarray(letters).view(f"V{letters.shape[1]}")[:, 0], kind="stable")[::-1]
    most = max(4 * sizes.sweep_elements(chain.algebra.on_gpu) // max(chain.bonds(), default=1) ** 2, 2)
    values = np.empty(len(letters))
    for rows in _sweeps(letters, order, lasts, most):
        values[rows] = _sweep(chain, letters[rows], firsts[rows], lasts[rows])
    return values


def _sweeps(letters: NDArray[np.uint8], order: Indices, lasts: Indices, most: int) -> Iterator[Indices]:
    """Runs of the sorted strings for which no site has more than `most` environments, or just one string."""
    sorted_letters, sites = letters[order], np.arange(letters.shape[1])
    # A string needs environments of its own from where it parts from the one before.
    parting = (sorted_letters != np.roll(sorted_letters, 1, axis=0)).argmax(axis=1)
    alive, start = np.zeros(len(sites), np.int64), 0
    for index, (first, last) in enumerate(zip(parting.tolist(), lasts[order].tolist(), strict=True)):
        if index > start and alive[first : last + 1].max(initial=0) >= most - 1:
            yield order[start:index]
            alive[:], start = 0, index
        elif index > start:
            alive[first : last + 1] += 1
    yield order[start:]


def _sweep(chain: Chain, letters: NDArray[np.uint8], firsts: Indices, lasts: Indices) -> Reals:
    """Strings that have been the same so far share an environment, and all environments move as one stack."""
    algebra, values = chain.algebra, np.empty(len(letters))
    node, stack = np.zeros(len(letters), np.int64), None
    for site in range(firsts.min(), lasts.max() + 1):
        active = np.flatnonzero((firsts <= site) & (site <= lasts))
        if not len(active):
            continue
        node[firsts == site] = -1
        parents, parent = np.unique(node[active], return_inverse=True)
        children, node[active] = np.unique(
            letters[active, site] * np.int64(len(parents)) + parent, return_inverse=True
        )
        tensor = chain.tensor(site)
        kets = _with_ket(chain, _parent_stack(chain, site, stack, parents), tensor)
        left, _, right = tensor.shape
        stack = algebra.empty((len(children), right, right))
        child_letters, child_parents = np.divmod(children, len(parents))
        for letter in np.unique(child_letters).tolist():
            start, stop = np.searchsorted(child_letters, [letter, letter + 1]).tolist()
            bra = chain.mixed(PAULI[_LETTERS[letter]], tensor) if letter else tensor
            chosen = algebra.take(kets, child_parents[start:stop], np.ones(stop - start))
            algebra.matmul(
                bra.reshape(-1, right), chosen.reshape(-1, 2 * left, right), "left", stack[start:stop]
            )
        ending = np.flatnonzero(lasts == site)
        if len(ending):
            values[ending] = _traces(chain, stack).real[node[ending]]
        algebra.tidy()
    return values


def _parent_stack(chain: Chain, site: int, stack: Array | None, parents: Indices) -> Array:
    """The environments that go on, by rising index. Index -1 stands for one that opens at this site."""
    if parents[-1] < 0:
        return _opening(chain, site)[None]
    chosen = chain.algebra.take(stack, np.maximum(parents, 0), np.ones(len(parents)))
    if parents[0] < 0:
        chain.algebra.assign(chosen[0], _opening(chain, site))
    return chosen


def _opening(chain: Chain, site: int) -> Array:
    weights = np.asarray(chain.values[site] ** 2, np.complex128)
    environment = chain.algebra.zeros((len(weights), len(weights)))
    chain.algebra.assign(environment.reshape(-1)[:: len(weights) + 1], chain.algebra.upload(weights))
    return environment


def _with_ket(chain: Chain, stack: Array, tensor: Array) -> Array:
    """Indices (environment, bra bond, bit, ket bond)."""
    left, _, right = tensor.shape
    return chain.algebra.matmul(stack.reshape(-1, left), tensor.reshape(left, -1)).reshape(-1, left, 2, right)


def _traces(chain: Chain, stack: Array) -> Matrix:
    diagonals = chain.algebra.copied(stack.reshape(len(stack), -1)[:, :: stack.shape[1] + 1])
    return np.asarray(chain.algebra.device.to_host(diagonals).sum(axis=1), np.complex128)
