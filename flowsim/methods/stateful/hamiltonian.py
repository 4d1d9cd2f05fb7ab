"""A Pauli sum at one row of values, and what can be said of it without a state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import members_of
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.outputs.expectation import Terms


@lru_cache(16)
def terms_of(observable: PauliSum) -> Terms:
    return Terms([observable])


@dataclass(frozen=True, eq=False)
class Hamiltonian:
    """Distinct strings, with the identity's coefficient apart."""

    strings: tuple[PauliString, ...]
    coefficients: NDArray[np.float64]
    constant: float = 0.0

    @classmethod
    def at(cls, observable: PauliSum, values: Values) -> Self:
        terms = terms_of(observable)
        summed = np.bincount(terms.places, terms.coefficients(values), len(terms.strings) + 1)
        if not np.abs(summed).max() < 1e100:
            raise OverflowError("a coefficient of the Hamiltonian is too large")
        return cls(terms.strings, summed[1:].astype(np.float64), float(summed[0]))

    def terms(self) -> Iterator[tuple[PauliString, float]]:
        """Those that are not 0."""
        return (term for term in zip(self.strings, self.coefficients.tolist(), strict=True) if term[1])

    @cached_property
    def norm(self) -> float:
        """A bound on the energy's distance from the constant."""
        return float(np.abs(self.coefficients).sum())

    @cached_property
    def local_norm(self) -> float:
        """The same for the terms that touch any one qubit: the scale of a local excitation."""
        sums: dict[int, float] = {}
        for (x, z), coefficient in self.terms():
            for qubit in members_of(x | z):
                sums[qubit] = sums.get(qubit, 0.0) + abs(coefficient)
        return max(sums.values(), default=0.0)

    def bounds(self, width: int) -> tuple[float, float]:
        """On the spectrum, less the constant: the sums of those of clusters of up to `width` qubits."""
        clusters: list[tuple[int, list[tuple[PauliString, float]]]] = []
        loose = 0.0
        for string, coefficient in sorted(
            self.terms(), key=lambda term: (term[0].x | term[0].z).bit_length()
        ):
            support = string.x | string.z
            if support.bit_count() > width:
                loose += abs(coefficient)
                continue
            recent = range(max(len(clusters) - 4, 0), len(clusters))
            home = next(
                (at for at in recent if (clusters[at][0] | support).bit_count() <= width), len(clusters)
            )
            mask, members = clusters[home] if home < len(clusters) else (0, [])
            members.append((string, coefficient))
            clusters[home : home + 1] = [(mask | support, members)]
        ends = [np.linalg.eigvalsh(matrix_of(own, members_of(mask)))[[0, -1]] for mask, own in clusters]
        low, high = sum(ends, np.array([-loose, loose])).tolist()
        return low - 1e-12 * self.norm, high + 1e-12 * self.norm

    def symmetries(self, qubits: int) -> list[PauliString]:
        """Generators of the strings that commute with every term.

        >>> ising = Hamiltonian((PauliString(0, 3), PauliString(1, 0), PauliString(2, 0)), np.ones(3))
        >>> list(map(str, ising.symmetries(2)))
        ['X0 X1']
        """
        rows: dict[int, int] = {}
        for (x, z), _ in self.terms():
            row = z | x << qubits
            while row.bit_length() in rows:
                row ^= rows[row.bit_length()]
            rows[row.bit_length()] = row
            rows.pop(0, None)
        found, rising = [], sorted(rows.items())
        for free in range(2 * qubits):
            if free + 1 not in rows:
                vector = 1 << free
                for length, row in rising:
                    vector |= (row & vector).bit_count() % 2 << length - 1
                found.append(PauliString(vector & (1 << qubits) - 1, vector >> qubits))
        return found


def matrix_of(terms: Sequence[tuple[PauliString, float]], qubits: Sequence[int]) -> Matrix:
    """Over these qubits, the first one lowest."""
    columns = np.arange(1 << len(qubits))
    matrix = np.zeros((len(columns),) * 2, np.complex128)
    for string, coefficient in terms:
        x, z = (sum((mask >> qubit & 1) << place for place, qubit in enumerate(qubits)) for mask in string)
        signs = np.where(np.bitwise_count(columns & z) & 1, -coefficient, coefficient)
        matrix[columns ^ x, columns] += signs * 1j ** ((x & z).bit_count() % 4)
    return matrix


def phase_angles(qubits: int) -> NDArray[np.float64]:
    """A ground state's phase is such that it overlaps positively with the product of these (cos, sin)."""
    return 0.1 + 1.37 * (np.arange(1, qubits + 1) * 0.6180339887498949 % 1)
