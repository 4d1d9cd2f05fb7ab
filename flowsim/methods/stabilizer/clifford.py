"""Tells Clifford gates and Pauli channels by their matrices. It needs no Stim."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import mask_of, parity_signs
from flowsim.circuit.expression import Values, evaluate
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import PAULI_ROTATION, Block, Gate
from flowsim.methods.stateful.noise import UnitaryErrors, unravel

TOLERANCE = 1e-12
"""How far a matrix entry may lie from a Clifford gate's."""

Images: TypeAlias = tuple[tuple[int, int, int], ...]
"""What a gate turns X and then Z on each of its qubits into: the masks x and z, and the sign."""

_MOST_CONTROLS = 2
"""With more, a gate is Clifford only if it does nothing."""
_TO_Z = {"X": "h", "Y": "sx"}


def clifford_pieces(gate: Gate, values: Values) -> list[tuple[Images, tuple[int, ...]]] | None:
    """The gate as Cliffords on some qubits each, up to a global phase. None if it is no Clifford.

    >>> clifford_pieces(Gate("rz", (4,), (np.pi,)), {}), clifford_pieces(Gate("t", (0,)), {})
    ([(((1, 0, -1), (0, 1, 1)), (4,))], None)
    """
    try:
        angles = tuple(evaluate(angle, values) for angle in gate.params)
    except (KeyError, ArithmeticError, ValueError):
        return None
    pieces = []
    for piece in _ladder(gate) if gate.name == PAULI_ROTATION else [gate]:
        if piece.matrix is None:
            shape = piece.name, len(piece.qubits), len(piece.controls), len(piece.anticontrols), piece.inverse
            images = _named_images(*shape, angles if piece.params else ())
        else:
            images = _gate_images(piece)
        if images is None:
            return None
        pieces += [(images, piece.support)] * bool(images)
    return pieces


def _ladder(gate: Gate) -> list[Gate]:
    """A Pauli rotation of any width, as a rotation of its first qubit between Cliffords."""
    first, letters = gate.qubits[0], zip(gate.qubits, gate.paulis, strict=True)
    inward = [Gate(_TO_Z[letter], (qubit,)) for qubit, letter in letters if letter != "Z"]
    inward += [Gate("cx", (qubit, first)) for qubit in gate.qubits[1:]]
    return [*inward, gate._replace(name="rz", qubits=(first,), paulis=""), *Block(inward).inverse.gates]


@lru_cache(4096)
def _named_images(
    name: str, own: int, controls: int, anticontrols: int, inverse: bool, angles: tuple[float, ...]
) -> Images | None:
    qubits = tuple(range(own + controls + anticontrols))
    return _gate_images(
        Gate(name, qubits[:own], angles, qubits[own : own + controls], qubits[own + controls :], inverse)
    )


def _gate_images(gate: Gate) -> Images | None:
    """No images at all for a gate that does nothing."""
    target = gate.target_matrix({})
    if np.abs(target - np.eye(len(target))).max() <= TOLERANCE:
        return ()
    if len(gate.support) - len(gate.targets) > _MOST_CONTROLS:
        return None
    matrix, images = gate.full_matrix({}), []
    rows = np.arange(len(matrix))
    for qubit in range(len(gate.support)):
        for turned in (matrix[:, rows ^ 1 << qubit], matrix * (1 - 2 * (rows >> qubit & 1))):
            if (image := _as_pauli(turned @ matrix.conj().T)) is None:
                return None
            images.append(image)
    return tuple(images)


def _as_pauli(matrix: Matrix) -> tuple[int, int, int] | None:
    rows, x = np.arange(len(matrix)), int(np.abs(matrix[:, 0]).argmax())
    entries = matrix[rows ^ x, rows]
    z = mask_of(k for k in range(len(matrix).bit_length() - 1) if (entries[1 << k] / entries[0]).real < 0)
    plain = 1j ** (x & z).bit_count() * parity_signs(rows, np.array([z]))[0]
    sign = 1 if (entries[0] / plain[0]).real > 0 else -1
    rest = matrix.copy()
    rest[rows ^ x, rows] -= sign * plain
    return (x, z, sign) if np.abs(rest).max() <= TOLERANCE else None


@dataclass(frozen=True, eq=False)
class PauliErrors:
    """A Pauli channel, without its identity."""

    chances: tuple[float, ...]
    words: tuple[tuple[int, ...], ...]
    """For each error, its letter on each qubit."""

    @cached_property
    def eigenvalues(self) -> NDArray[np.float64]:
        """What it multiplies each Pauli string by. A string's number has two bits for each qubit's letter."""
        strings = np.arange(4 ** len(self.words[0]))
        swapped = [
            sum((letter >> 1 | letter % 2 << 1) << 2 * k for k, letter in enumerate(word))
            for word in self.words
        ]
        return np.asarray(1 - np.array(self.chances) @ (1 - parity_signs(strings, np.array(swapped))))


def pauli_errors(kraus: Sequence[Matrix]) -> PauliErrors | None:
    """None if the channel is no mixture of Paulis."""
    found = unravel(kraus, may_shrink=False)
    if not isinstance(found, UnitaryErrors) or not all(isinstance(error, str) for error in found.errors):
        return None
    words = tuple(tuple(map("IXZY".index, cast(str, error))) for error in found.errors)
    return PauliErrors(tuple((found.rate * found.odds).tolist()), words)


def as_error(gate: Gate) -> PauliErrors | None:
    """A gate that is a Pauli string whatever the parameters, as an error that always happens."""
    pieces = clifford_pieces(gate, {})
    if pieces == []:
        return PauliErrors((), ())
    if pieces is None or pieces[1:] or pieces[0][1] != gate.support:
        return None
    images = pieces[0][0]
    if [image[:2] for image in images] != [
        one for k in range(len(gate.support)) for one in ((1 << k, 0), (0, 1 << k))
    ]:
        return None
    word = tuple((z[2] < 0) + 2 * (x[2] < 0) for x, z in zip(images[::2], images[1::2], strict=True))
    return PauliErrors((1.0,), (word,))
