"""Gates and channels on a density matrix, as gates on its vector."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from flowsim.circuit.expression import Apply, Expression
from flowsim.circuit.gates import GATES, GENERIC_ANGLES, Matrix
from flowsim.circuit.operations import PAULI_ROTATION, UNITARY, Block, Channel, Gate

_ROUNDING = 1e-15
_DERIVED: dict[tuple[Any, ...], Any] = {}
_TO_PAULIS = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [0, 1, -1, 0], [1, 0, 0, -1]], np.complex128) / 2**0.5
"""Takes one qubit's four entries to its parts along I, X, Y and Z. It is its own inverse."""


def doubled(operations: Iterable[Gate | Channel], qubits: int) -> Block:
    """The Block that acts on the vector as these do on a density matrix of `qubits` qubits."""
    gates: list[Gate] = []
    for operation in operations:
        if isinstance(operation, Gate):
            gates += on_rows(operation, qubits), _conjugate(operation)
            continue
        pairs = [(qubit, qubit + qubits) for qubit in operation.qubits]
        gates += _channel_gates(
            pairs,
            *_derived(operation.kraus, _superoperator),
        )
    return Block(gates)


def _derived(matrices: Sequence[Matrix], make: Callable[[Any], Any]) -> Any:
    """Made once for as long as the matrices live, however many gates and blocks use them."""
    key = make, *map(id, matrices)
    if key not in _DERIVED:
        _DERIVED[key] = make(matrices)
        for matrix in matrices:
            weakref.finalize(matrix, _DERIVED.pop, key, None)
    return _DERIVED[key]


def _first_conjugated(matrices: Sequence[Matrix]) -> Matrix:
    return matrices[0].conj()


def on_rows(gate: Gate, offset: int) -> Gate:
    """The gate on the qubits of the row."""

    def shift(qubits: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(qubit + offset for qubit in qubits)

    return gate._replace(
        qubits=shift(gate.qubits), controls=shift(gate.controls), anticontrols=shift(gate.anticontrols)
    )


def _conjugate(gate: Gate) -> Gate:
    """The gate with the complex conjugate matrix. Angles stay symbolic."""
    if gate.matrix is not None:
        is_wide = len(gate.qubits) > 2
        return gate._replace(
            matrix=_derived([gate.matrix], _first_conjugated) if is_wide else gate.matrix.conj()
        )
    signs = (1 if gate.paulis.count("Y") % 2 else -1,) if gate.name == PAULI_ROTATION else _signs(gate.name)
    if signs is not None:
        return gate._replace(params=tuple(map(_signed, signs, gate.params)))
    matrix = gate.target_matrix({}).conj()
    return Gate(UNITARY, gate.targets, (), gate.all_controls, gate.anticontrols, matrix=matrix)


def _signed(sign: int, angle: Expression) -> Expression:
    if sign > 0:
        return angle
    return -angle if isinstance(angle, int | float) else Apply("neg", (angle,))


@cache
def _signs(name: str) -> tuple[int, ...] | None:
    """The signs on a gate's angles that conjugate its matrix. None for a fixed matrix that is not real."""
    spec = GATES[name]
    angles = np.array(GENERIC_ANGLES[: len(spec.params)])
    for signs in itertools.product((1, -1), repeat=len(angles)):
        if np.allclose(spec.matrix(*(angles * signs)), spec.matrix(*angles).conj()):
            return signs
    return None


def _superoperator(kraus: Sequence[Matrix]) -> tuple[Matrix, bool]:
    """A channel's matrix over (column, row) of each qubit in turn, and whether it is in the Pauli basis."""
    stack = np.array(kraus, np.complex128)
    width = stack.shape[1].bit_length() - 1
    # The axes are row out, row in, column out and column in, each with its highest qubit first.
    tensor = np.tensordot(stack, stack.conj(), axes=(0, 0)).reshape((2,) * 4 * width)
    order = [(side + part) * width + qubit for side in (0, 1) for qubit in range(width) for part in (0, 2)]
    matrix = tensor.transpose(order).reshape(1 << 2 * width, -1)
    if width == 1:
        return matrix, False
    change: Any = _TO_PAULIS
    for _ in range(width - 1):
        change = np.kron(change, _TO_PAULIS)
    in_paulis = change @ matrix @ change
    diagonal = np.diag(in_paulis.diagonal())
    return (diagonal, True) if np.abs(in_paulis - diagonal).max() < _ROUNDING else (matrix, False)


def _channel_gates(pairs: Sequence[tuple[int, int]], matrix: Matrix, in_paulis: bool) -> Iterator[Gate]:
    """A wide Pauli channel is a diagonal between two-qubit gates, which is far cheaper than a dense gate."""
    changes = [Gate(UNITARY, pair, matrix=_TO_PAULIS) for pair in pairs if in_paulis]
    yield from changes
    yield Gate(UNITARY, tuple(itertools.chain(*pairs)), matrix=matrix)
    yield from changes
