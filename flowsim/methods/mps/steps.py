"""A Block as the steps that an MPS takes: gates on the same few qubits are merged, to save splits."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np

from flowsim.circuit.expression import Values, is_constant
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import PAULI_ROTATION, Block, Gate

NEVER = sys.maxsize

Kind = Literal["dense", "swap", "operator"]
"""A matrix on qubits that are brought together; a plain swap; a sum of products applied where they stand."""

_MERGED_WIDTH = 3


@dataclass(slots=True)
class Step:
    kind: Kind
    qubits: tuple[int, ...]
    gates: list[Gate]
    next_use: dict[int, int] = field(default_factory=dict)
    """For each qubit, the index of the next step that it takes with another, or NEVER."""
    _constant: Matrix | None = None

    def matrix(self, values: Values) -> Matrix:
        """The product of the gates, the first of `qubits` being the highest bit."""
        if self._constant is not None:
            return self._constant
        product = None
        for gate in self.gates:
            product = _after(gate, values, product, self.qubits)
        assert product is not None
        is_small = len(self.qubits) <= _MERGED_WIDTH
        if is_small and all(is_constant(param) for gate in self.gates for param in gate.params):
            self._constant = product
        return product


def kind_of(gate: Gate) -> Kind:
    width = len(gate.support)
    if gate.name == "swap" and width == 2:
        return "swap"
    if gate.name == PAULI_ROTATION and width > 2:
        return "operator"
    return "operator" if width > max(_MERGED_WIDTH, len(gate.targets)) else "dense"


def steps_of(block: Block) -> list[Step]:
    if "mps" not in block.derived:
        block.derived["mps"] = _with_next_uses(_merged(block.gates))
    steps: list[Step] = block.derived["mps"]
    return steps


def reordered(matrix: Matrix, qubits: Sequence[int], order: Sequence[int]) -> Matrix:
    """A matrix over `qubits`, highest bit first, as one over the same qubits in `order`."""
    axes = [qubits.index(qubit) for qubit in order]
    if axes == sorted(axes):
        return matrix
    both = axes + [len(axes) + axis for axis in axes]
    return matrix.reshape((2,) * len(both)).transpose(both).reshape(matrix.shape)


def _merged(gates: Sequence[Gate]) -> list[Step]:
    steps: list[Step] = []
    latest: dict[int, Step] = {}
    for gate in gates:
        support, kind = gate.support, kind_of(gate)
        host = latest.get(support[0]) if support and kind == "dense" else None
        if host and _takes_more(host) and all(latest.get(qubit) is host for qubit in support[1:]):
            host.gates.append(gate)
            continue
        step = Step(kind, support[::-1], [])
        for qubit in support:
            before = latest.get(qubit)
            if before and len(before.qubits) == 1 and _takes_more(step):
                step.gates += before.gates
                before.gates = []
            latest[qubit] = step
        step.gates.append(gate)
        steps.append(step)
    return [step for step in steps if step.gates]


def _takes_more(step: Step) -> bool:
    return step.kind == "dense" and len(step.qubits) <= _MERGED_WIDTH


def _with_next_uses(steps: list[Step]) -> list[Step]:
    coming: dict[int, int] = {}
    for index in reversed(range(len(steps))):
        qubits = steps[index].qubits
        if len(qubits) > 1:
            steps[index].next_use = {qubit: coming.get(qubit, NEVER) for qubit in qubits}
            coming.update(dict.fromkeys(qubits, index))
    return steps


def _after(gate: Gate, values: Values, product: Matrix | None, qubits: tuple[int, ...]) -> Matrix:
    """The gate times the product so far, over `qubits`."""
    own = gate.support[::-1]
    matrix = gate.target_matrix(values) if len(gate.targets) == len(own) else gate.full_matrix(values)
    if len(own) == len(qubits):
        matrix = reordered(matrix, own, qubits)
        return matrix if product is None else matrix @ product
    if product is None:
        product = _identity(len(qubits))
    if len(own) == 1:
        return (matrix @ product.reshape(1 << qubits.index(own[0]), 2, -1)).reshape(product.shape)
    others = tuple(qubit for qubit in qubits if qubit not in own)
    widened = np.asarray(np.kron(matrix, _identity(len(others))), np.complex128)
    return reordered(widened, own + others, qubits) @ product


@cache
def _identity(width: int) -> Matrix:
    return np.eye(1 << width, dtype=np.complex128)
