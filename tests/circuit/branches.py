"""An exact, obvious run of a dynamic circuit, for testing the readers without an engine."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from flowsim.circuit.expression import evaluate
from flowsim.circuit.gates import PAULI
from flowsim.circuit.noise import lower
from flowsim.circuit.operations import Assign, Gate, If, Measure, Reset, Store, While
from tests import oracle


class Branch(NamedTuple):
    vector: np.ndarray
    """Its squared norm is the branch's probability."""
    bits: int
    values: dict


def unitary(circuit, values=None):
    gates, side = lower(circuit).operations, 1 << circuit.qubits
    columns = [
        oracle.final_state(circuit.qubits, gates, values, start) for start in np.eye(side, dtype=complex)
    ]
    return np.array(columns).T


def distribution(circuit, values=None):
    """The probability of each string of declared bits, bit 0 on the left."""
    start = Branch(oracle.final_state(circuit.qubits, []), 0, dict(values or {}))
    found = Counter()
    for branch in run(lower(circuit).operations, [start]):
        key = "".join(str(branch.bits >> bit & 1) for bit in range(circuit.bits))
        found[key] += np.vdot(branch.vector, branch.vector).real
    return dict(found)


def run(operations, branches):
    for operation in operations:
        branches = [after for branch in branches for after in step(operation, branch)]
    return branches


def step(operation, branch):
    vector, bits, values = branch
    match operation:
        case Gate():
            yield branch._replace(vector=oracle.final_state(0, [operation], values, vector))
        case Measure(qubit, bit):
            for outcome, part in outcomes(vector, qubit):
                yield Branch(part, bits & ~(1 << bit) | outcome << bit, values)
        case Reset(qubit):
            for outcome, part in outcomes(vector, qubit):
                yield branch._replace(vector=oracle.apply_matrix(part, PAULI["IX"[outcome]], [qubit]))
        case Assign(name, value):
            yield branch._replace(values=values | {name: evaluate(value, values, bits)})
        case Store(targets, value):
            number = int(evaluate(value, values, bits))
            for place, bit in enumerate(targets):
                bits = bits & ~(1 << bit) | (number >> place & 1) << bit
            yield branch._replace(bits=bits)
        case If(condition, then, otherwise):
            yield from run(then if evaluate(condition, values, bits) else otherwise, [branch])
        case While(condition, body):
            yield from run([*body, operation], [branch]) if evaluate(condition, values, bits) else [branch]
        case _:
            raise NotImplementedError(operation)


def outcomes(vector, qubit):
    for outcome in (0, 1):
        part = np.where(np.arange(vector.size) >> qubit & 1 == outcome, vector, 0)
        if np.vdot(part, part).real > 1e-14:
            yield outcome, part
