"""`amplitudes`: of listed bitstrings, with the global phase."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.commuting import ANY
from flowsim.circuit.operations import Circuit
from flowsim.outputs.combining import divide_bitstrings
from flowsim.outputs.request import (
    Division,
    Homes,
    Probe,
    Readable,
    Reading,
    Reads,
    Size,
    Statement,
    WholeState,
)
from flowsim.outputs.tables import bit_rows, by_listed
from flowsim.records.settings import BitOrder


@dataclass(frozen=True, eq=False)
class Amplitudes(WholeState):
    key, written_as, number, quantity = "amplitudes", "bitstrings", "complex", "|amplitude|"
    doc = "The amplitudes of these bitstrings over all qubits, or of those in `{file: PATH}`."

    bitstrings: tuple[str, ...]

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        return cls(statement.bitstrings(statement.width(), "qubits"))

    @property
    def reads(self) -> Reads:
        return Reads(rows=len(self.bitstrings), qubits=self.keys[0], amplitudes=True)

    @property
    def keys(self) -> tuple[int, Sequence[str]]:
        return len(self.bitstrings[0]), self.bitstrings

    def size(self, circuit: Circuit) -> Size:
        return Size(2 * len(self.bitstrings), circuit.qubits)

    def read(self, state: Readable, width: int, path: Callable[[], Path]) -> NDArray[Any]:
        return state.amplitudes(bit_rows(self.bitstrings, width))

    def error(self, spans: NDArray[np.float64], distance: float, value: Any) -> float:
        return 2.0 if distance == 1 else 2 * math.sin(math.asin(distance) / 2)

    def plain(self, value: Any, bit_order: BitOrder) -> Any:
        parts = np.stack([value.real, value.imag], axis=1) if value.dtype.kind == "c" else value
        return by_listed(self.bitstrings, parts, bit_order)

    def probes(self, circuit: Circuit) -> list[Reading]:
        return [tuple(Probe(self.at, qubit, ANY) for qubit in range(circuit.qubits))]

    def divide(self, readings: Sequence[Reading], homes: Sequence[Homes]) -> Division:
        sums, listed = divide_bitstrings(self.bitstrings, readings[0], homes[0], complex)
        return sums, {part: replace(self, bitstrings=pieces) for part, pieces in listed.items()}
