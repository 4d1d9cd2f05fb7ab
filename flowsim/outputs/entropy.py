"""`entropy`: von Neumann's or Rényi's, in bits."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.commuting import ANY
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import Circuit
from flowsim.codes import Code
from flowsim.outputs.combining import Product, Slot, Sums
from flowsim.outputs.request import Division, Homes, Probe, Readable, Reading, Reads, Statement, WholeState


@dataclass(frozen=True, eq=False)
class Entropy(WholeState):
    key, written_as, options, axis = "entropy", "qubits", ("order",), "cut"
    doc = "The entropy of these qubits, in bits. With `cuts`, a list: that of the first 1, 2, … n − 1 qubits."

    qubits: tuple[int, ...]
    order: float = 1.0
    is_profile: bool = False
    """Then `qubits` are all but the last, and each run from the first of them has its own number."""

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        stated = statement.option("order")
        order = 1.0 if stated.raw is None else math.inf if stated.raw == math.inf else stated.number()
        if order <= 0:
            raise stated.error(Code.VALUE, f"`order` must be above 0, not {order:g}", "write `order: 2`")
        if not statement.is_word("cuts"):
            return cls(statement.qubits(), order)
        if statement.width() < 2:
            raise statement.error(Code.QUBIT, "one qubit has no cut", "write `entropy: 0`")
        return cls(tuple(range(statement.width() - 1)), order, True)

    @cached_property
    def reads(self) -> Reads:
        return Reads(subsystems=[range(cut) for cut in self.labels] if self.labels else [self.qubits])

    @classmethod
    def quantity_of(cls, written: Mapping[str, Any]) -> str:
        order = written.get("order", 1)
        return "entropy (bits)" if order == 1 else f"Rényi entropy of order {order} (bits)"

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.qubits),) if self.is_profile else ()

    @property
    def labels(self) -> Sequence[int] | None:
        return range(1, len(self.qubits) + 1) if self.is_profile else None

    def read(self, state: Readable, width: int, path: Callable[[], Path]) -> NDArray[Any]:
        if self.is_profile and hasattr(state, "cut_entropies"):
            return np.array(state.cut_entropies(self.order))
        return np.array([state.entropy(qubits, self.order) for qubits in self.reads.subsystems])

    def mixed_qubits(self, width: int) -> Sequence[int]:
        return self.qubits

    def read_mixture(self, density: Matrix, dtype: str, path: Callable[[], Path]) -> NDArray[Any]:
        entropies = []
        for _ in self.reads.subsystems:
            entropies.append(matrix_entropy(density, self.order))
            half = len(density) // 2
            density = density[:half, :half] + density[half:, half:]
        return np.array(entropies[::-1])

    def spans(self, values: Values) -> NDArray[np.float64]:
        return np.array([len(qubits) for qubits in self.reads.subsystems], np.float64)

    def error(self, spans: NDArray[np.float64], distance: float, value: Any) -> NDArray[np.float64]:
        """Fannes and Audenaert's inequality; or, for another order, how far the trace of a power can move."""
        order, share = self.order, min(max(distance, 1e-300), 0.5)
        with np.errstate(over="ignore", divide="ignore"):
            if order == 1:
                bound = spans * distance - share * math.log2(share) - (1 - share) * math.log2(1 - share)
            elif order < 1:
                bound = np.log2(1 + 2 * distance**order * np.exp2((1 - order) * spans)) / (1 - order)
            else:
                # The norm of this order moves by no more than the trace norm does.
                power = 1 - 1 / order
                bound = -np.log2(np.maximum(1 - 2 * distance * np.exp2(power * value), 0)) / power
        return np.minimum(bound, spans)

    @property
    def magnifies_rounding(self) -> bool:
        return self.order < 1

    def probes(self, circuit: Circuit) -> list[Reading] | None:
        return None if self.is_profile else [tuple(Probe(self.at, qubit, ANY) for qubit in self.qubits)]

    def divide(self, readings: Sequence[Reading], homes: Sequence[Homes]) -> Division:
        (reading,), (home,) = readings, homes
        sums = Sums(1, tuple(Product(0, 1.0, (Slot(part, 0),)) for part in home.columns))
        return sums, {part: replace(self, qubits=home.moved(part, reading)) for part in home.columns}


def matrix_entropy(density: Matrix, order: float = 1) -> float:
    """
    >>> matrix_entropy(np.eye(4) / 4)
    2.0
    """
    weights = np.linalg.eigvalsh(density)
    # Rounding scatters the zero eigenvalues evenly about 0, and the lowest shows how far.
    return spectrum_entropy(weights[weights > max(-2 * weights[0], 0)].astype(np.float64), order)


def spectrum_entropy(weights: NDArray[np.float64], order: float = 1) -> float:
    weights = weights[weights > 0] / weights.sum()
    if order == 1:
        return abs(float(weights @ np.log2(weights)))
    # About the largest weight, and by expm1, so that neither a high order nor one near 1 loses digits.
    largest = float(weights.max())
    if order == math.inf:
        return abs(math.log2(largest))
    change = float(weights @ np.expm1((order - 1) * np.log(weights / largest)))
    return abs(math.log2(largest) + math.log1p(change) / math.log(2) / (order - 1))
