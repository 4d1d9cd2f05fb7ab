"""`entropy`: von Neumann's, in bits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.commuting import ANY
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import Circuit
from flowsim.outputs.combining import Product, Slot, Sums
from flowsim.outputs.request import Division, Homes, Probe, Readable, Reading, Reads, Statement, WholeState


@dataclass(frozen=True, eq=False)
class Entropy(WholeState):
    key, written_as = "entropy", "qubits"
    doc = "The von Neumann entropy of these qubits, in bits."

    qubits: tuple[int, ...]

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        return cls(statement.qubits())

    @property
    def reads(self) -> Reads:
        return Reads(subsystems=(self.qubits,))

    def read(self, state: Readable, width: int, path: Callable[[], Path]) -> NDArray[Any]:
        return np.array([state.entropy(self.qubits)])

    def mixed_qubits(self, width: int) -> Sequence[int]:
        return self.qubits

    def read_mixture(self, density: Matrix, dtype: str, path: Callable[[], Path]) -> NDArray[Any]:
        return np.array([von_neumann_entropy(density)])

    def spans(self, values: Values) -> NDArray[np.float64]:
        return np.array([len(self.qubits)], np.float64)

    def error(self, spans: NDArray[np.float64], distance: float) -> NDArray[np.float64]:
        """Fannes and Audenaert's inequality."""
        share = min(max(distance, 1e-300), 0.5)
        mixing = -share * math.log2(share) - (1 - share) * math.log2(1 - share)
        return np.minimum(spans * distance + mixing, spans)

    def probes(self, circuit: Circuit) -> list[Reading]:
        return [tuple(Probe(self.at, qubit, ANY) for qubit in self.qubits)]

    def divide(self, readings: Sequence[Reading], homes: Sequence[Homes]) -> Division:
        (reading,), (home,) = readings, homes
        sums = Sums(1, tuple(Product(0, 1.0, (Slot(part, 0),)) for part in home.columns))
        return sums, {part: replace(self, qubits=home.moved(part, reading)) for part in home.columns}


def von_neumann_entropy(density: Matrix) -> float:
    """
    >>> von_neumann_entropy(np.eye(4) / 4)
    2.0
    """
    weights = np.linalg.eigvalsh(density)
    # Rounding scatters the zero eigenvalues evenly about 0, and the lowest shows how far.
    return shannon_entropy(weights[weights > max(-2 * weights[0], 0)].astype(np.float64))


def shannon_entropy(weights: NDArray[np.float64]) -> float:
    weights = weights[weights > 0] / weights.sum()
    return abs(float(weights @ np.log2(weights)))
