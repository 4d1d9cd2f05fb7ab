"""`correlations`: the matrix of <A_i B_j> for two Paulis."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.formula import brief
from flowsim.circuit.pauli import PauliString
from flowsim.codes import Code
from flowsim.outputs.expectation import STRING_BYTES, USUAL_TOLERANCE, Expectation
from flowsim.outputs.request import Answer, Derived, Statement

MAX_CORRELATED_QUBITS = 1000


@dataclass(frozen=True, eq=False)
class Correlations(Derived):
    """On the diagonal stands the mean of (AB + BA)/2, which is 1 for equal letters and else 0."""

    key, written_as, options = "correlations", "text", ("qubits", "connected")
    doc = "For two letters such as `ZZ` or `XY`: the matrix of ⟨A_i B_j⟩ over all qubits."

    letters: str
    qubits: tuple[int, ...]
    connected: bool = False

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        if not re.fullmatch("[XYZ]{2}", letters := statement.raw.upper().replace(" ", "")):
            message = f"`correlations` takes two of the letters X, Y and Z, not `{brief(statement.raw)}`"
            raise statement.error(Code.OBSERVABLE, message, "write `correlations: ZZ`")
        chosen = statement.option("qubits")
        qubits = tuple(range(statement.width())) if chosen.raw is None else chosen.qubits()
        if len(qubits) > MAX_CORRELATED_QUBITS:
            message = f"the matrix covers {len(qubits):,} qubits, past the limit of {MAX_CORRELATED_QUBITS:,}"
            raise statement.error(Code.LIMIT, message, "choose some, as in `qubits: 0..999 by 10`")
        strings = len(qubits) ** 2 // (2 if letters[0] == letters[1] else 1)
        statement.expect(strings * (STRING_BYTES + statement.width() // 3))
        return cls(letters, qubits, bool(statement.option("connected").raw))

    @cached_property
    def _pairs(self) -> tuple[NDArray[np.intp], ...]:
        count = len(self.qubits)
        if self.letters[0] == self.letters[1]:
            return np.triu_indices(count, 1)
        return np.nonzero(~np.eye(count, dtype=bool))

    @cached_property
    def asked(self) -> Expectation:
        """The pairs, and then each letter alone."""
        first, second = ([PauliString.of([(qubit, one)]) for qubit in self.qubits] for one in self.letters)
        pairs = zip(*(side.tolist() for side in self._pairs), strict=True)
        strings = [PauliString(first[i].x | second[j].x, first[i].z | second[j].z) for i, j in pairs]
        return Expectation.of_strings(strings + (first + second) * (self.connected or not strings), self)

    @classmethod
    def quantity_of(cls, written: Mapping[str, Any]) -> str:
        letters = str(written.get(cls.key)).upper()
        return f"⟨{letters[:1]}(i) {letters[-1:]}(j)⟩" + ", connected" * bool(written.get("connected"))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.qubits), len(self.qubits)

    @property
    def labels(self) -> Sequence[int]:
        return self.qubits

    def spans(self, values: Values) -> NDArray[np.float64]:
        return np.array([6.0 if self.connected else 2.0])

    def usual_tolerance(self, values: Any) -> float:
        return USUAL_TOLERANCE

    def derived(self, answer: Answer, values: Values) -> Answer:
        matrices, stderrs = [], []
        for turn, means in enumerate(answer.values):
            matrix, (a, b) = self._laid_out(means, float(self.letters[0] == self.letters[1]))
            matrices.append((matrix - np.outer(a, b)).ravel())
            if answer.stderrs:
                # The means come from the same trajectories, so errors are added as if wholly correlated.
                own, (of_a, of_b) = self._laid_out(answer.stderrs[turn], 0.0)
                stderrs.append((own + np.outer(of_a, np.abs(b)) + np.outer(np.abs(a), of_b)).ravel())
        return Answer(tuple(matrices), answer.accuracy, tuple(stderrs) or None, answer.distances)

    def _laid_out(self, numbers: Any, diagonal: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The matrix, and the two rows of means that are to be taken from it."""
        (rows, columns), matrix = self._pairs, diagonal * np.eye(len(self.qubits))
        matrix[columns, rows] = numbers[: len(rows)]
        matrix[rows, columns] = numbers[: len(rows)]
        return matrix, numbers[len(rows) :].reshape(2, -1) if self.connected else np.zeros((2, len(matrix)))
