"""Which Pauli, if any, a gate or a channel commutes with on each of its qubits."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowsim.circuit.gates import GATES, GENERIC_ANGLES, Matrix, pauli_basis, pauli_matrix, pauli_terms
from flowsim.circuit.operations import PAULI_ROTATION, Gate

X, Y, Z, ANY = range(4)
"""An operator's letter on a qubit: the Pauli that it commutes with there, or ANY for none."""

LETTERS = {"X": X, "Y": Y, "Z": Z}
CLASHES = [[other for other in range(4) if other != letter or letter == ANY] for letter in range(4)]
"""For each letter, those that it may not commute with."""

_ROUNDING = 1e-15
_MAX_PAULI_CHANNEL_QUBITS = 3


def gate_letters(gate: Gate) -> tuple[int, ...]:
    """A letter for each qubit of the gate's support. They hold at every angle.

    >>> gate_letters(Gate("cx", (0, 1))) == (Z, X)
    True
    """
    if gate.matrix is not None:
        diagonal = np.count_nonzero(gate.matrix) == np.count_nonzero(gate.matrix.diagonal())
        own = (Z if diagonal else ANY,) * len(gate.qubits)
    elif gate.name == PAULI_ROTATION:
        own = tuple(LETTERS[letter] for letter in gate.paulis)
    else:
        own = _row_letters(gate.name)
    return own + (Z,) * (len(gate.controls) + len(gate.anticontrols))


@functools.cache
def _row_letters(name: str) -> tuple[int, ...]:
    spec = GATES[name]
    return (Z,) * spec.controls + _letters([spec.matrix(*GENERIC_ANGLES[: len(spec.params)])])


def _letters(matrices: Sequence[Matrix]) -> tuple[int, ...]:
    width = len(matrices[0]).bit_length() - 1

    def commutes(letter: str, place: int) -> bool:
        pauli = pauli_matrix("I" * place + letter + "I" * (width - place - 1))
        return all(np.abs(matrix @ pauli - pauli @ matrix).max() < _ROUNDING for matrix in matrices)

    return tuple(
        next((LETTERS[letter] for letter in "ZXY" if commutes(letter, place)), ANY) for place in range(width)
    )


@dataclass(frozen=True)
class ChannelShape:
    """What a channel does to the operators that it is read through."""

    letters: tuple[int, ...]
    keeps_z: bool
    """It acts on one qubit, and a diagonal operator stays diagonal, as under amplitude damping."""
    paulis: dict[str, float] | None
    """The probability of each Pauli string, if it draws only those. It then spreads no operator."""

    @classmethod
    def of(cls, kraus: Sequence[Matrix]) -> "ChannelShape":
        keeps_z = len(kraus[0]) == 2 and all(np.count_nonzero(matrix, axis=1).max() <= 1 for matrix in kraus)
        return cls(_letters(kraus), keeps_z, _pauli_weights(kraus))

    def marginal(self, places: Sequence[int]) -> tuple[Matrix, ...]:
        """The Kraus operators of a Pauli channel as seen on some of its qubits, the identity first."""
        weights: dict[str, float] = {}
        for string, weight in (self.paulis or {}).items():
            seen = "".join(string[place] for place in places)
            weights[seen] = weights.get(seen, 0) + weight
        return tuple(weights[seen] ** 0.5 * pauli_matrix(seen) for seen in sorted(weights))


def _pauli_weights(kraus: Sequence[Matrix]) -> dict[str, float] | None:
    width = len(kraus[0]).bit_length() - 1
    if width > _MAX_PAULI_CHANNEL_QUBITS:
        return None
    strings, shares = pauli_basis(width)[0], np.abs(pauli_terms(np.array(kraus)))
    if ((shares > _ROUNDING).sum(axis=1) > 1).any():
        return None
    weights = (shares**2).sum(axis=0).tolist()
    return {string: weight for string, weight in zip(strings, weights, strict=True) if weight > _ROUNDING**2}


class ChannelShapes:
    """Works out each rule's shape and marginals once. Use it only while the circuit lives."""

    def __init__(self) -> None:
        self._shapes: dict[int, ChannelShape] = {}
        self._marginals: dict[tuple[int, tuple[int, ...]], tuple[Matrix, ...]] = {}

    def shape(self, kraus: tuple[Matrix, ...]) -> ChannelShape:
        if id(kraus) not in self._shapes:
            self._shapes[id(kraus)] = ChannelShape.of(kraus)
        return self._shapes[id(kraus)]

    def marginal(self, kraus: tuple[Matrix, ...], places: tuple[int, ...]) -> tuple[Matrix, ...]:
        if (id(kraus), places) not in self._marginals:
            self._marginals[id(kraus), places] = self.shape(kraus).marginal(places)
        return self._marginals[id(kraus), places]
