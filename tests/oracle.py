"""A slow, obvious simulator that every engine is held to, and random circuits to feed both."""

import numpy as np

from flowsim.circuit.gates import GATES, PAULI
from flowsim.circuit.operations import PAULI_ROTATION, UNITARY, Gate
from flowsim.circuit.pauli import PauliString


def apply_matrix(vector, matrix, qubits):
    """The matrix on these qubits, the first one lowest. Index bit k of the vector is qubit k."""
    n, k = vector.size.bit_length() - 1, len(qubits)
    axes = [n - 1 - qubit for qubit in reversed(qubits)]
    moved = np.moveaxis(vector.reshape((2,) * n), axes, range(k))
    product = (matrix @ moved.reshape(1 << k, -1)).reshape(moved.shape)
    return np.moveaxis(product, range(k), axes).reshape(-1)


def final_state(qubits, gates, values=None, start=None):
    vector = np.eye(1, 1 << qubits, dtype=complex)[0] if start is None else start
    for gate in gates:
        vector = apply_matrix(vector, gate.full_matrix(values or {}), gate.support)
    return vector


def pauli_times(vector, string):
    for qubit, letter in string.factors():
        vector = apply_matrix(vector, PAULI[letter], [qubit])
    return vector


def expectation(vector, string):
    return np.vdot(vector, pauli_times(vector, string)).real


def density_matrix(vector, qubits):
    n = vector.size.bit_length() - 1
    axes = [n - 1 - qubit for qubit in reversed(qubits)]
    rows = np.moveaxis(vector.reshape((2,) * n), axes, range(len(axes))).reshape(1 << len(axes), -1)
    return rows @ rows.conj().T


def all_bits(width):
    """Row i holds the bits of i, lowest first."""
    return (np.arange(1 << width)[:, None] >> np.arange(width) & 1).astype(np.uint8)


def random_unitary(side, rng):
    return np.linalg.qr(rng.normal(size=(side, side)) + 1j * rng.normal(size=(side, side)))[0]


def random_string(qubits, rng):
    return PauliString(int(rng.integers(1 << qubits)), int(rng.integers(1 << qubits)))


def random_gate(qubits, rng):
    """Any gate that fits, at times controlled, inverted, or at an angle that changes its structure."""
    order = [int(qubit) for qubit in rng.permutation(qubits)]

    def angles(count):
        special = rng.integers(-4, 5, count) * np.pi / 2
        return tuple(np.where(rng.random(count) < 0.2, special, rng.uniform(-7, 7, count)).tolist())

    kind = rng.random()
    if kind < 0.1:
        width = min(qubits, int(rng.choice([1, 2, 2, 2, 3, 5])))
        gate = Gate(UNITARY, tuple(order[:width]), matrix=random_unitary(1 << width, rng))
    elif kind < 0.17:
        width = int(rng.integers(1, min(qubits, 6) + 1))
        letters = "".join(rng.choice(list("XYZ"), width))
        gate = Gate(PAULI_ROTATION, tuple(order[:width]), angles(1), paulis=letters)
    else:
        fitting = [spec for spec in GATES.values() if spec.qubits <= qubits]
        spec = fitting[rng.integers(len(fitting))]
        gate = Gate(spec.name, tuple(order[: spec.qubits]), angles(len(spec.params)))
    spare = order[len(gate.qubits) :][: int(rng.choice([0, 0, 0, 0, 1, 2]))]
    split = int(rng.integers(len(spare) + 1))
    return gate._replace(
        controls=tuple(spare[:split]), anticontrols=tuple(spare[split:]), inverse=bool(rng.random() < 0.2)
    )


def random_gates(qubits, count, rng):
    return [random_gate(qubits, rng) for _ in range(count)]
