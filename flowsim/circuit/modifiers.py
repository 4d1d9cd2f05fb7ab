"""Runs of gates moved to other qubits, inverted, controlled and raised to powers."""

from collections.abc import Sequence

import numpy as np

from flowsim.circuit.expression import Expression, folded, is_constant
from flowsim.circuit.gates import GATES, Matrix
from flowsim.circuit.limits import MAX_MATRIX_QUBITS, MAX_OPERATIONS, past_limit, too_many_operations
from flowsim.circuit.operations import UNITARY, Gate

_MOST_REPEATED = 256
_WIDEST_MULTIPLIED = 3
"""A whole power that would pass `_MOST_REPEATED` gates becomes one matrix, up to this many qubits."""

_BRANCH_CUT = 1e-12
"""An eigenphase this close to -pi is pi that rounding moved."""


def placed(gates: Sequence[Gate], qubits: Sequence[int]) -> tuple[Gate, ...]:
    """Gates written on qubits 0, 1, 2 and so on, moved to `qubits`."""
    if all(place == qubit for place, qubit in enumerate(qubits)):
        return tuple(gates)
    # Nested definitions repeat the same Gate objects, and so does the result.
    moved: dict[int, Gate] = {}
    for gate in gates:
        if id(gate) not in moved:
            own, controls, anticontrols = (
                tuple([qubits[place] for place in group]) if group else ()
                for group in (gate.qubits, gate.controls, gate.anticontrols)
            )
            moved[id(gate)] = gate._replace(qubits=own, controls=controls, anticontrols=anticontrols)
    return tuple([moved[id(gate)] for gate in gates])


def inverted(gates: Sequence[Gate]) -> tuple[Gate, ...]:
    return tuple(gate._replace(inverse=not gate.inverse) for gate in reversed(gates))


def controlled(gates: Sequence[Gate], qubits: Sequence[int], states: Sequence[bool]) -> tuple[Gate, ...]:
    """The gates, acting only where each of `qubits` is in its state."""
    ones = tuple(qubit for qubit, state in zip(qubits, states, strict=True) if state)
    zeros = tuple(qubit for qubit in qubits if qubit not in ones)
    return tuple(
        gate._replace(controls=gate.controls + ones, anticontrols=gate.anticontrols + zeros) for gate in gates
    )


def is_additive(gates: Sequence[Gate]) -> bool:
    """Whether a whole power of these gates is a multiple of one angle."""
    return len(gates) == 1 and gates[0].name in GATES and GATES[gates[0].name].is_additive


def whole_power(gates: Sequence[Gate], width: int, exponent: Expression) -> tuple[Gate, ...]:
    """Gates on qubits 0 to `width` - 1, repeated. Only an additive gate takes an exponent that varies."""
    if is_additive(gates):
        return (gates[0]._replace(params=(folded("*", gates[0].params[0], exponent),)),)
    assert isinstance(exponent, int)
    size = abs(exponent) * len(gates)
    if size > _MOST_REPEATED and abs(exponent) > 2 and 0 < width <= _WIDEST_MULTIPLIED and _are_fixed(gates):
        matrix = _matrix(inverted(gates) if exponent < 0 else gates, width)
        return (Gate(UNITARY, tuple(range(width)), matrix=_by_squaring(matrix, abs(exponent))),)
    if size > MAX_OPERATIONS:
        raise too_many_operations(None)
    return (inverted(gates) if exponent < 0 else tuple(gates)) * (abs(exponent) if gates else 0)


def real_power(gates: Sequence[Gate], width: int, exponent: float) -> tuple[Gate, ...]:
    """The principal power, with eigenphases in (-pi, pi]. All angles must be numbers."""
    from scipy.linalg import schur

    if width > MAX_MATRIX_QUBITS:
        raise past_limit("qubits in a fractional power", MAX_MATRIX_QUBITS, None)
    triangle, vectors = schur(_matrix(gates, width), output="complex")
    phases = np.angle(np.diag(triangle))
    phases = exponent * np.where(phases < _BRANCH_CUT - np.pi, np.pi, phases)
    if not width:
        return (Gate("global_phase", (), (float(phases[0]),)),)
    return (Gate(UNITARY, tuple(range(width)), matrix=vectors * np.exp(1j * phases) @ vectors.conj().T),)


def _by_squaring(matrix: Matrix, exponent: int) -> Matrix:
    identity = result = np.eye(len(matrix), dtype=np.complex128)
    for digit in f"{exponent:b}":
        result = result @ result @ (matrix if digit == "1" else identity)
        # A Newton step back to the unitaries: squaring doubles whatever rounding has added.
        result = result @ (3 * identity - result.conj().T @ result) / 2
    return result


def _are_fixed(gates: Sequence[Gate]) -> bool:
    return all(is_constant(angle) for gate in gates for angle in gate.params)


def _matrix(gates: Sequence[Gate], width: int) -> Matrix:
    side = 1 << width
    total = np.eye(side, dtype=np.complex128).reshape((2,) * width + (side,))
    for gate in gates:
        axes = [width - 1 - qubit for qubit in reversed(gate.support)]
        front = np.moveaxis(total, axes, range(len(axes)))
        product = gate.full_matrix({}) @ front.reshape(1 << len(axes), -1)
        total = np.moveaxis(product.reshape(front.shape), range(len(axes)), axes)
    return total.reshape(side, side)
