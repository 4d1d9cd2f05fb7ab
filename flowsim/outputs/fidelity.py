"""`fidelity`: the squared overlap with a pure state."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.operations import GroundState
from flowsim.outputs.request import Average, Readable, Reads, Statement


@dataclass(frozen=True, eq=False)
class Fidelity(Average):
    key, written_as, quantity = "fidelity", "state", "fidelity"
    doc = "The squared overlap with a saved state, `{step: NAME, output: NAME}`, or `initial`."

    qubits: int
    reference: Path | GroundState | None
    """None for all zeros. Any other is held by the method, which takes the overlap itself."""

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        return cls(statement.width(), statement.state())

    @property
    def reads(self) -> Reads:
        return Reads(reference=self.reference) if self.reference else Reads(rows=1, qubits=self.qubits)

    def reader(self, values: Values) -> Callable[[Readable], NDArray[np.float64]]:
        return lambda state: state.probabilities(range(self.qubits), np.zeros((1, self.qubits), np.uint8))
