"""States for DMRG to start from, and what independent starts say about local minima.

The tensors here are on the host, and need not be canonical.
"""

from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import pauli_stack
from flowsim.methods.mps.bounds import capped_bonds
from flowsim.methods.mps.hamiltonians.mpo import mirrored_mpo, mirrored_mps
from flowsim.methods.mps.sizes import DMRG_BOUNDARIES

Tensors: TypeAlias = list[NDArray[Any]]
UNANIMOUS, _CONTESTED = 6, 8
"""So many starts must reach the lowest energy: if all do, and if some do not."""
_PAULIS = pauli_stack("XYZ")
_CORNERS = np.array([[1, 1, 1], [1, 1, -1], [1, -1, 1], [-1, 1, 1]])
"""With their opposites, they hold a spin both ways along any axis."""


class Minimum(NamedTuple):
    """Where the sweeps from one start ended."""

    energy: float
    uncertainty: float
    tensors: Tensors


class Multistart:
    """Keeps the lowest minimum, and another state that ties with it."""

    def __init__(self) -> None:
        self.best = self._twin = Minimum(np.inf, 0.0, [])
        self._ends: list[Minimum] = []

    def add(self, found: Minimum) -> None:
        self._ends.append(found._replace(tensors=[]))
        self.best, other = sorted((self.best, found), key=lambda one: one.energy)
        if self.ties(other) and abs(_overlap(self.best.tensors, other.tensors)) ** 2 < 0.75:
            self._twin = other

    @property
    def twin(self) -> Tensors:
        """Empty if there is none."""
        return self._twin.tensors if self.ties(self._twin) else []

    def ties(self, other: Minimum) -> bool:
        return other.energy - other.uncertainty <= self.best.energy + self.best.uncertainty

    @property
    def starts(self) -> int:
        return len(self._ends)

    @property
    def agreeing(self) -> int:
        return sum(map(self.ties, self._ends))

    @property
    def spacing(self) -> float:
        """From the lowest minimum to the next."""
        above = (one.energy - self.best.energy for one in self._ends if not self.ties(one))
        return min(above, default=np.inf)

    @property
    def is_confirmed(self) -> bool:
        return self.agreeing >= (UNANIMOUS if self.agreeing == self.starts else _CONTESTED)


def start_number(number: int, mpo: Tensors, bond: int) -> Tensors:
    """Grown from the left, random, and grown from the right, in turn: they fail on different Hamiltonians."""
    rng = np.random.default_rng(number)
    if number % 3 == 1:
        return random_start(mpo, bond, rng)
    if number % 3:
        return mirrored_mps(grown_start(mirrored_mpo(mpo), bond, rng))
    return grown_start(mpo, bond, rng)


def random_start(mpo: Tensors, bond: int, rng: np.random.Generator) -> Tensors:
    bonds = capped_bonds(np.full(len(mpo) + 1, 30), bond)
    return [rng.standard_normal((left, 2, right)).astype(mpo[0].dtype) for left, right in pairwise(bonds)]


def grown_start(mpo: Tensors, bond: int, rng: np.random.Generator, level: int = 0) -> Tensors:
    """Grows a block from the left, and keeps its states up to this level under many boundary conditions.

    Sweeps change two sites at a time, and so cannot turn a whole domain over. This can: on a classical chain
    it is dynamic programming, and exact.
    """
    tensors, block = Tensors(), np.array([1, 0], mpo[0].dtype).reshape(2, 1, 1)
    for operator, fields in zip(mpo, _boundaries(mpo, rng), strict=True):
        side = 2 * block.shape[1]
        block = np.tensordot(operator, block, (0, 0)).transpose(0, 3, 1, 4, 2).reshape(-1, side, side)
        if len(tensors) + 1 == len(mpo):
            basis = np.linalg.eigh(block[-1])[1][:, level, None]
        else:
            low = np.hstack(list(np.linalg.eigh(np.tensordot(fields, block, 1))[1][:, :, : level + 1]))
            density = low @ low.conj().T
            weights, vectors = np.linalg.eigh(density if np.iscomplexobj(block) else density.real)
            basis = vectors[:, -min(bond, int((weights > 1e-12).sum())) :]
        tensors.append(basis.reshape(side // 2, 2, -1))
        block = basis.conj().T @ block @ basis
    return tensors


def _boundaries(mpo: Tensors, rng: np.random.Generator) -> Tensors:
    """For the bond after each site, rows of what its channels come to if X, Y and Z are ±1 at random."""
    count = min(1 << min(max(4, *map(len, mpo)) - 1, 30), DMRG_BOUNDARIES)
    fields = [np.tile(np.array([0, 1], np.complex128), (count, 1))]
    for operator in mpo[:0:-1]:
        signs = _CORNERS[rng.permutation(count // 2) % 4] * rng.choice([-1, 1], (count // 2, 1))
        states = (np.eye(2) + np.tensordot(np.concatenate([signs, -signs]), _PAULIS, 1)) / 2
        moved = np.tensordot(fields[-1], operator, (1, 1))
        fields.append(np.einsum("slab,sba->sl", moved, states))
        fields[-1][:, 0] = 0
    return fields[::-1]


def _overlap(bra: Tensors, ket: Tensors) -> complex:
    product = np.ones((1, 1))
    for one, other in zip(bra, ket, strict=True):
        product = np.tensordot(one.conj(), np.tensordot(product, other, 1), ((0, 1), (0, 1)))
    return complex(product[0, 0])
