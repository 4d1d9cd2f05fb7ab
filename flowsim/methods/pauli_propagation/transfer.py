"""What gates and channels do to Pauli strings. A local string has two bits a qubit: its x, then its z."""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.commuting import ANY, X, Y, gate_letters
from flowsim.circuit.expression import Values, evaluate
from flowsim.circuit.gates import Matrix, pauli_matrix
from flowsim.circuit.operations import PAULI_ROTATION, Channel, Gate, Operation, Reset
from flowsim.circuit.pauli import PauliString

MAX_TRANSFER_QUBITS, MAX_DIAGONAL_QUBITS = 4, 10
ROUNDING = 1e-14
_BASES = {X: np.array([[1, 1], [1, -1]]) / 2**0.5, Y: np.array([[1, 1], [1j, -1j]]) / 2**0.5}
_RESET = np.array([[1, 0], [0, 0]], np.complex128), np.array([[0, 1], [0, 0]], np.complex128)


class Rotation(NamedTuple):
    """exp(-i angle string / 2)."""

    string: PauliString
    angle: float


class Transfer(NamedTuple):
    """Going back, local string a becomes the sum of `matrix[a, b]` times string b."""

    qubits: tuple[int, ...]
    matrix: NDArray[np.float64]


def obstacle_in(operation: Operation) -> str:
    if isinstance(operation, Channel) and len(operation.qubits) > MAX_TRANSFER_QUBITS:
        return f"noise on more than {MAX_TRANSFER_QUBITS} qubits"
    if not isinstance(operation, Gate) or len(operation.support) <= MAX_TRANSFER_QUBITS:
        return ""
    width = len(operation.support) - (len(operation.qubits) - 1) * (operation.name == PAULI_ROTATION)
    is_diagonal = len(operation.targets) == 1 or ANY not in gate_letters(operation)
    return (
        ""
        if is_diagonal and width <= MAX_DIAGONAL_QUBITS
        else f"`{operation.name}` on {len(operation.support)} qubits"
    )


class Translator:
    """Works each kind of gate out once for one row of values."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._known: dict[object, list[Rotation | Transfer]] = {}

    def steps(self, operation: Operation) -> Iterator[Rotation | Transfer]:
        """In the order in which they act."""
        if isinstance(operation, Gate):
            qubits, gate = operation.support, operation
            key: object = (
                gate.name,
                gate.params,
                gate.inverse,
                id(gate.matrix),
                gate.paulis,
                len(gate.controls),
                len(qubits),
            )
            if key not in self._known:
                self._known[key] = list(_of_gate(gate, self._values))
        elif isinstance(operation, Channel | Reset):
            qubits, kraus = (
                (operation.qubits, operation.kraus)
                if isinstance(operation, Channel)
                else ((operation.qubit,), _RESET)
            )
            if (key := id(kraus)) not in self._known:
                self._known[key] = [_transfer(kraus)]
        else:
            return
        for step in self._known[key]:
            if isinstance(step, Transfer):
                yield Transfer(qubits, step.matrix)
            else:
                x, z = (
                    sum((mask >> place & 1) << qubit for place, qubit in enumerate(qubits))
                    for mask in step.string
                )
                yield Rotation(PauliString(x, z), step.angle)


def _of_gate(gate: Gate, values: Values) -> Iterator[Rotation | Transfer]:
    """Over the places of its support."""
    letters, width = gate_letters(gate), len(gate.support)
    if not width:
        return
    if gate.name == PAULI_ROTATION:
        yield from _controlled_rotation(gate, evaluate(gate.params[0], values) * (-1 if gate.inverse else 1))
    elif ANY not in letters:
        basis = reduce(np.kron, (_BASES.get(letter, np.eye(2)) for letter in reversed(letters)))
        yield from _of_phases(((basis.conj().T @ gate.full_matrix(values)) * basis.T).sum(axis=1), letters)
    elif width == 1:
        yield from _euler(gate.target_matrix(values), 0)
    elif len(gate.targets) == 1:
        place, target = letters.index(ANY), gate.target_matrix(values)
        # A unitary shares its eigenvectors with any Hermitian mixture of it and its adjoint that parts them.
        mixtures = (np.linalg.eigh(turn * target + (turn * target).conj().T) for turn in (1, 1j))
        vectors = max(mixtures, key=lambda found: found[0][1] - found[0][0])[1]
        basis = np.kron(np.kron(np.eye(1 << width - place - 1), vectors), np.eye(1 << place))
        yield from _euler(vectors.conj().T, place)
        yield from _of_phases(((basis.conj().T @ gate.full_matrix(values)) * basis.T).sum(axis=1), letters)
        yield from _euler(vectors, place)
    else:
        yield _transfer([gate.full_matrix(values)])


def _controlled_rotation(gate: Gate, angle: float) -> Iterator[Rotation]:
    """A control's projector is (1 - Z)/2."""
    string, first = PauliString.of(enumerate(gate.paulis)), len(gate.qubits)
    count, closed = len(gate.support) - first, (1 << len(gate.controls)) - 1
    for subset in range(1 << count):
        share = (-1) ** (subset & closed).bit_count() / (1 << count)
        yield Rotation(PauliString(string.x, string.z | subset << first), angle * share)


def _of_phases(diagonal: Matrix, letters: Sequence[int]) -> Iterator[Rotation]:
    """By the Walsh transform of the phases in the letters' basis. ANY counts as Z."""
    subsets = np.arange(len(diagonal))
    signs = 1 - 2.0 * (np.bitwise_count(subsets[:, None] & subsets) & 1)
    phases = np.angle(diagonal)
    for subset, angle in enumerate((-2 / len(diagonal) * signs @ phases).tolist()):
        if subset and abs(angle) > ROUNDING:
            factors = ((place, "XYZZ"[letter]) for place, letter in enumerate(letters) if subset >> place & 1)
            yield Rotation(PauliString.of(factors), angle)


def _euler(matrix: Matrix, place: int) -> Iterator[Rotation]:
    """About Z, Y and Z."""
    (cosine, _), (sine, _) = matrix / np.sqrt(complex(np.linalg.det(matrix)))
    total, difference = (float(np.angle(one)) * (abs(one) > ROUNDING) for one in (cosine.conjugate(), sine))
    angles = total - difference, 2 * float(np.arctan2(abs(sine), abs(cosine))), total + difference
    for letter, angle in zip("ZYZ", angles, strict=True):
        yield Rotation(PauliString.of([(place, letter)]), angle)


@cache
def local_strings(width: int) -> Matrix:
    spellings = ("".join(letters)[::-1] for letters in product("IXZY", repeat=width))
    return np.array(list(map(pauli_matrix, spellings)))


def _transfer(kraus: Sequence[Matrix]) -> Transfer:
    side = len(kraus[0])
    strings = local_strings(side.bit_length() - 1)
    moved = sum(one.conj().T @ strings @ one for one in kraus)
    matrix = (np.reshape(moved, (len(strings), -1)) @ strings.reshape(len(strings), -1).conj().T).real / side
    return Transfer((), np.where(np.abs(matrix - matrix.round()) < ROUNDING, matrix.round(), matrix))
