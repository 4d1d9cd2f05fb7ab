"""Runs of gates moved to other qubits, inverted, controlled and raised to powers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from flowsim.circuit.expression import Expression, folded, is_constant
from flowsim.circuit.gates import GATES, Matrix, controlled_name
from flowsim.circuit.limits import MAX_MATRIX_QUBITS, MAX_OPERATIONS, past_limit, too_many_operations
from flowsim.circuit.operations import UNITARY, Body, Composite, Gate, distinct_steps, gates_in, size_of

_MOST_REPEATED = 256
_WIDEST_MULTIPLIED = 3
"""A whole power that would pass `_MOST_REPEATED` gates becomes one matrix, up to this many qubits."""

_BRANCH_CUT = 1e-12
"""An eigenphase this close to -pi is pi that rounding moved."""


def rewritten(
    body: Body,
    gate: Callable[[Gate], Gate],
    call: Callable[[Composite, Body], Composite] = lambda old, body: replace(old, body=body),
) -> Body:
    """Each gate changed, and each call given its changed body. What the body shares, so does the result."""
    new: dict[int, Gate | Composite] = {}

    def each(steps: Body) -> Body:
        for step in steps:
            if id(step) not in new:
                new[id(step)] = gate(step) if isinstance(step, Gate) else call(step, each(step.body))
        return tuple([new[id(step)] for step in steps])

    return each(body)


def placed(body: Body, qubits: Sequence[int]) -> Body:
    """Gates written on qubits 0, 1, 2 and so on, moved to `qubits`."""
    if all(place == qubit for place, qubit in enumerate(qubits)):
        return body

    def moved(group: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([qubits[place] for place in group]) if group else ()

    return rewritten(
        body,
        lambda gate: gate._replace(
            qubits=moved(gate.qubits), controls=moved(gate.controls), anticontrols=moved(gate.anticontrols)
        ),
        lambda call, inner: replace(call, qubits=moved(call.qubits), body=inner),
    )


def inverted(body: Body) -> Body:
    return rewritten(
        body,
        lambda gate: gate._replace(inverse=not gate.inverse),
        lambda call, inner: replace(call, body=inner[::-1]),
    )[::-1]


def controlled(body: Body, qubits: Sequence[int], states: Sequence[bool]) -> Body:
    """The gates, acting only where each of `qubits` is in its state."""
    if not qubits:
        return body
    ones = tuple(qubit for qubit, state in zip(qubits, states, strict=True) if state)
    zeros = tuple(qubit for qubit in qubits if qubit not in ones)
    return rewritten(
        body,
        lambda gate: gate._replace(controls=gate.controls + ones, anticontrols=gate.anticontrols + zeros),
        lambda call, inner: Composite(
            call.name and controlled_name(call.name, len(qubits)),
            (*qubits, *call.qubits) if call.name else (),
            inner,
            tuple(controlled_name(name, len(qubits)) for name in call.merged),
        ),
    )


def is_additive(body: Body) -> bool:
    """Whether a whole power of these gates is a multiple of one angle."""
    gates = list(islice(gates_in(body), 2))
    return len(gates) == 1 and gates[0].name in GATES and GATES[gates[0].name].is_additive


def whole_power(body: Body, width: int, exponent: Expression) -> Body:
    """Gates on qubits 0 to `width` - 1, repeated. Only an additive gate takes an exponent that varies."""
    if is_additive(body):
        return rewritten(body, lambda gate: gate._replace(params=(folded("*", gate.params[0], exponent),)))
    assert isinstance(exponent, int)
    size = abs(exponent) * size_of(body)
    if size > _MOST_REPEATED and abs(exponent) > 2 and 0 < width <= _WIDEST_MULTIPLIED and are_fixed(body):
        matrix = _by_squaring(_matrix(inverted(body) if exponent < 0 else body, width), abs(exponent))
        return _merged(body, Gate(UNITARY, tuple(range(width)), matrix=matrix))
    if size > MAX_OPERATIONS:
        raise too_many_operations(None)
    return (inverted(body) if exponent < 0 else body) * (abs(exponent) if size else 0)


def _merged(body: Body, gate: Gate) -> Body:
    """One gate in the place of many. Their names stay, so that noise cannot miss them unnoticed."""
    names = {written_as(step)[0] for step in distinct_steps(body)}
    names.update(*(step.merged for step in distinct_steps(body) if isinstance(step, Composite)))
    return (Composite("", (), (gate,), tuple(sorted(names - {""}))),)


def written_as(step: Gate | Composite) -> tuple[str, tuple[int, ...]]:
    """The name and the qubits by which a noise rule knows a gate, however its controls were written.

    >>> written_as(Gate("x", (2,), controls=(0,)))
    ('cx', (0, 2))
    """
    if isinstance(step, Composite) or not (step.controls or step.anticontrols):
        return step.name, step.qubits
    controls = step.controls + step.anticontrols
    return controlled_name(step.name, len(controls)), controls + step.qubits


def real_power(body: Body, width: int, exponent: float) -> Body:
    """The principal power, with eigenphases in (-pi, pi]. All angles must be numbers."""
    from scipy.linalg import schur

    if width > MAX_MATRIX_QUBITS:
        raise past_limit("qubits in a fractional power", MAX_MATRIX_QUBITS, None)
    triangle, vectors = schur(_matrix(body, width), output="complex")
    phases = np.angle(np.diag(triangle))
    phases = exponent * np.where(phases < _BRANCH_CUT - np.pi, np.pi, phases)
    if not width:
        return (Gate("global_phase", (), (float(phases[0]),)),)
    matrix = vectors * np.exp(1j * phases) @ vectors.conj().T
    return _merged(body, Gate(UNITARY, tuple(range(width)), matrix=matrix))


def _by_squaring(matrix: Matrix, exponent: int) -> Matrix:
    identity = result = np.eye(len(matrix), dtype=np.complex128)
    for digit in f"{exponent:b}":
        result = result @ result @ (matrix if digit == "1" else identity)
        # A Newton step back to the unitaries: squaring doubles whatever rounding has added.
        result = result @ (3 * identity - result.conj().T @ result) / 2
    return result


def are_fixed(body: Body) -> bool:
    """Whether every angle is a number."""
    return all(is_constant(angle) for gate in gates_in(body) for angle in gate.params)


def phase_between(first: Body, second: Body, width: int) -> float | None:
    """The global phase that makes the first gates the second, or None if they differ by more."""
    overlap = np.vdot(_matrix(first, width), _matrix(second, width)) / (1 << width)
    return float(np.angle(overlap)) if abs(overlap) > 1 - 1e-13 else None


def _matrix(body: Body, width: int) -> Matrix:
    side = 1 << width
    total = np.eye(side, dtype=np.complex128).reshape((2,) * width + (side,))
    for gate in gates_in(body):
        axes = [width - 1 - qubit for qubit in reversed(gate.support)]
        front = np.moveaxis(total, axes, range(len(axes)))
        product = gate.full_matrix({}) @ front.reshape(1 << len(axes), -1)
        total = np.moveaxis(product.reshape(front.shape), range(len(axes)), axes)
    return total.reshape(side, side)
