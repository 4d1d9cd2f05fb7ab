"""The deep circuits that the state-vector benchmarks share.

Each takes two random streams: `shape` decides which gates stand where, and `numbers` their angles and
matrices. Rotation angles are parameters, as in a sweep.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.stats import unitary_group

from flowsim.circuit.expression import Expression, Symbol
from flowsim.circuit.operations import UNITARY, Gate

Rng = np.random.Generator


class Instance(NamedTuple):
    qubits: int
    gates: list[Gate]
    values: dict[str, float]


class _Angles(dict[str, float]):
    def draw(self, numbers: Rng, high: float) -> tuple[Expression]:
        name = f"angle{len(self)}"
        self[name] = numbers.uniform(0, high)
        return (Symbol(name),)


def _pairs(qubits: int, shape: Rng) -> list[tuple[int, ...]]:
    return [tuple(pair) for pair in shape.permutation(qubits).reshape(-1, 2).tolist()]


def qft(qubits: int, shape: Rng, numbers: Rng) -> Instance:
    """The Fourier transform, without its swaps, of a random product state."""
    angles = _Angles()
    gates = [Gate("ry", (qubit,), angles.draw(numbers, 3)) for qubit in range(qubits)]
    for first in range(qubits):
        gates.append(Gate("h", (first,)))
        gates += [
            Gate("cp", (first, later), (math.pi / 2 ** (later - first),))
            for later in range(first + 1, qubits)
        ]
    return Instance(qubits, gates, angles)


def ansatz(qubits: int, shape: Rng, numbers: Rng) -> Instance:
    """Twenty layers of RY, each followed by CZ on the even or the odd pairs of a ring."""
    angles, gates = _Angles(), []
    for layer in range(20):
        gates += [Gate("ry", (qubit,), angles.draw(numbers, 6)) for qubit in range(qubits)]
        gates += [Gate("cz", (qubit, (qubit + 1) % qubits)) for qubit in range(layer % 2, qubits, 2)]
    return Instance(qubits, gates, angles)


def qaoa(qubits: int, shape: Rng, numbers: Rng) -> Instance:
    """Four rounds on a ring with a random matching added."""
    edges = [(qubit, (qubit + 1) % qubits) for qubit in range(qubits)] + _pairs(qubits, shape)
    angles, gates = _Angles(), [Gate("h", (qubit,)) for qubit in range(qubits)]
    for _ in range(4):
        gamma, beta = angles.draw(numbers, 1), angles.draw(numbers, 1)
        gates += [Gate("rzz", edge, gamma) for edge in edges]
        gates += [Gate("rx", (qubit,), beta) for qubit in range(qubits)]
    return Instance(qubits, gates, angles)


def grid(qubits: int, shape: Rng, numbers: Rng) -> Instance:
    """Fourteen Sycamore-like cycles on a grid six wide. The fSim gates' phase is drawn near pi/6."""
    width, quarter, phase = 6, math.pi / 2, math.pi / 6 + numbers.uniform(-0.05, 0.05)
    turns = [("rx", (quarter,)), ("ry", (quarter,)), ("r", (quarter, quarter / 2))]
    gates = []
    for cycle in range(14):
        for qubit in range(qubits):
            name, params = turns[shape.integers(3)]
            gates.append(Gate(name, (qubit,), params))
        across, colour = divmod((0, 1, 2, 3, 2, 3, 0, 1)[cycle % 8], 2)
        for qubit in range(qubits):
            row, column = divmod(qubit, width)
            other = qubit + (1 if across else width)
            if (row + column) % 2 == colour and other < qubits and not (across and column == width - 1):
                gates.append(Gate("fsim", (qubit, other), (quarter, Symbol("phase"))))
    return Instance(qubits, gates, {"phase": phase})


def qv(qubits: int, shape: Rng, numbers: Rng) -> Instance:
    """Quantum volume, as deep as it is wide."""
    pairs = [pair for _ in range(qubits) for pair in _pairs(qubits, shape)]
    matrices = unitary_group.rvs(4, size=len(pairs), random_state=numbers)
    return Instance(
        qubits, [Gate(UNITARY, pair, matrix=one) for pair, one in zip(pairs, matrices, strict=True)], {}
    )


def pairings(qubits: int, shape: Rng, numbers: Rng) -> Instance:
    """Sixteen layers of a rotation about a random axis on each qubit, and CX on random pairs."""
    angles, gates = _Angles(), []
    for _ in range(16):
        names = shape.choice(["rx", "ry", "rz"], qubits).tolist()
        gates += [Gate(name, (qubit,), angles.draw(numbers, 6)) for qubit, name in enumerate(names)]
        gates += [Gate("cx", pair) for pair in _pairs(qubits, shape)]
    return Instance(qubits, gates, angles)


def ladder(qubits: int, shape: Rng, numbers: Rng) -> Instance:
    """Ten layers of RY and RZ, each followed by a ladder of CX along one random order of the qubits."""
    angles, gates, order = _Angles(), [], shape.permutation(qubits).tolist()
    for _ in range(10):
        gates += [
            Gate(name, (qubit,), angles.draw(numbers, 6)) for qubit in range(qubits) for name in ("ry", "rz")
        ]
        gates += [Gate("cx", pair) for pair in pairwise(order)]
    return Instance(qubits, gates, angles)


def toffoli(qubits: int, shape: Rng, numbers: Rng) -> Instance:
    """Ten layers of RY, each followed by a ladder of Toffoli gates, up and down in turn."""
    angles, gates = _Angles(), []
    for layer in range(10):
        order = list(range(qubits))[:: (-1) ** layer]
        gates += [Gate("ry", (qubit,), angles.draw(numbers, 6)) for qubit in range(qubits)]
        gates += [Gate("ccx", tuple(order[first : first + 3])) for first in range(qubits - 2)]
    return Instance(qubits, gates, angles)


DEEP = {circuit.__name__: circuit for circuit in (qft, ansatz, qaoa, grid, qv, pairings, ladder, toffoli)}


def instance(name: str, qubits: int, draw: int = 0) -> Instance:
    """Every draw has the same structure, and its own numbers."""
    return DEEP[name](qubits, np.random.default_rng(1), np.random.default_rng([2, draw]))
