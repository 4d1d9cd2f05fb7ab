"""`density_matrix`: the reduced state of a few qubits, from the means of their Pauli strings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix, pauli_stack
from flowsim.circuit.pauli import PauliString
from flowsim.codes import Code
from flowsim.outputs.expectation import STRING_BYTES, USUAL_TOLERANCE, Expectation
from flowsim.outputs.request import Answer, Derived, Statement

MAX_REDUCED_QUBITS = 8
_PAULIS = pauli_stack("IXZY")


@dataclass(frozen=True, eq=False)
class ReducedState(Derived):
    key, written_as, number, quantity, axis = "density_matrix", "qubits", "complex", "|ρ|", "index"
    doc = "The reduced density matrix of these qubits. The first is the lowest bit of its indices."

    qubits: tuple[int, ...]

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        if len(qubits := statement.qubits()) > MAX_REDUCED_QUBITS:
            message = f"the matrix covers {len(qubits)} qubits, past the limit of {MAX_REDUCED_QUBITS}"
            raise statement.error(Code.LIMIT, message, "list fewer, or save the whole with `{state: true}`")
        statement.expect(4 ** len(qubits) * (STRING_BYTES + statement.width() // 3))
        return cls(qubits)

    @cached_property
    def asked(self) -> Expectation:
        numbers = range(1, 4 ** len(self.qubits))
        return Expectation.of_strings((string_of(number, self.qubits) for number in numbers), self)

    @property
    def shape(self) -> tuple[int, ...]:
        return (1 << len(self.qubits),) * 2

    @property
    def labels(self) -> Sequence[int]:
        return range(self.shape[0])

    def usual_tolerance(self, values: Any) -> float:
        return USUAL_TOLERANCE

    def derived(self, answer: Answer, values: Any) -> Answer:
        matrices = (density_from_means(np.append(1.0, np.asarray(one))).ravel() for one in answer.values)
        # The means come from the same trajectories, so their errors are added as if wholly correlated.
        stderrs = (_summed(np.append(0.0, one), np.abs(_PAULIS)).ravel() for one in answer.stderrs or ())
        return Answer(tuple(matrices), answer.accuracy, tuple(stderrs) or None, answer.distances)


def string_of(number: int, qubits: Sequence[int]) -> PauliString:
    """A string's number has two bits for each qubit's letter."""
    return PauliString.of((qubit, "IXZY"[number >> 2 * place & 3]) for place, qubit in enumerate(qubits))


def density_from_means(means: NDArray[np.float64]) -> Matrix:
    """From the mean of every Pauli string, in the order of their numbers."""
    return _summed(means, _PAULIS)


def _summed(weights: NDArray[np.float64], letters: NDArray[Any]) -> NDArray[Any]:
    width = (len(weights).bit_length() - 1) // 2
    total: Any = weights.reshape((4,) * width)
    for _ in range(width):
        total = np.tensordot(total, letters / 2, (0, 0))
    return np.asarray(
        total.transpose([*range(0, 2 * width, 2), *range(1, 2 * width, 2)]).reshape(1 << width, -1)
    )
