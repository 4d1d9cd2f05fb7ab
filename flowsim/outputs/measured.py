"""What counts and probabilities share: they are of measured qubits, or of classical bits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from flowsim.circuit.commuting import Z, gate_letters
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit, Gate, Measure, Reset, Snapshot
from flowsim.outputs.request import Answer, Homes, Probe, Reading, Request
from flowsim.outputs.tables import Outcomes, ResultBudget

UNMERGED_ROWS = 3
"""A sum of tables holds up to this many rows for each distinct one, and a batch besides."""

_KEEP_BASIS_STATES = frozenset({"x", "y", "cx", "cy", "ccx", "c3x", "c4x", "swap", "cswap", "iswap", "dcx"})


@dataclass(frozen=True, eq=False, kw_only=True)
class Measured(Request):
    """Exactly one of `qubits` and `bits` is set, also where the user named neither."""

    options = ("qubits", "bits")

    qubits: tuple[int, ...] | None = None
    bits: tuple[int, ...] | None = None

    @property
    def width(self) -> int:
        return len(self.bits or self.qubits or ())

    def most_outcomes(self, circuit: Circuit, most: int) -> int:
        return min(most, 1 << _random_bits(circuit, min(self.width, most.bit_length())))

    def probes(self, circuit: Circuit) -> list[Reading]:
        if self.bits is None:
            return [tuple(Probe(self.at, qubit, Z) for qubit in self.qubits or ())]
        at, final = self.at, flow_of(circuit).final
        return [
            tuple(Probe(at, final[bit], Z) if bit in final else Probe(at, bit, None) for bit in self.bits)
        ]

    def of_part(self, part: int, reading: Reading, home: Homes) -> Self:
        if self.bits is None:
            return replace(self, qubits=home.moved(part, reading))
        return replace(self, bits=tuple(self.bits[column] for column in home.columns[part]))


@dataclass(frozen=True)
class PartColumns:
    """Independent parts give some columns each of a distribution or of shots. The other columns are 0."""

    width: int
    of_part: Mapping[int, tuple[int, ...]]

    def tables(self, answers: Mapping[int, Answer], moment: int) -> dict[int, Outcomes]:
        """By their columns: the parts' numbers depend on the other outputs, and the shots must not."""
        parts = sorted(answers, key=self.of_part.__getitem__)
        return {part: cast(Outcomes, answers[part].values[moment]) for part in parts}

    def widened(self, part: int, outcomes: Outcomes, budget: ResultBudget) -> Outcomes:
        """A part's outcomes with its bits in their columns of the whole, and 0 in the others."""
        budget.check(len(outcomes.weights), self.width)
        packed = np.zeros((len(outcomes.packed), (self.width + 7) // 8), np.uint8)
        for own, column in enumerate(self.of_part[part]):
            packed[:, column // 8] |= (outcomes.packed[:, own // 8] >> own % 8 & 1) << column % 8
        return Outcomes(packed, outcomes.weights, self.width)


def _random_bits(circuit: Circuit, enough: int) -> int:
    """A bound on log2 of the number of outcomes: only some gates turn a basis state into several.

    >>> _random_bits(Circuit(3, (Gate("h", (0,)), Gate("cx", (0, 1)), Gate("rzz", (1, 2), (0.3,)))), 3)
    1
    """
    if not circuit.starts_at_zero or circuit.readout:
        return enough
    bits = 0
    for operation in circuit.operations:
        if not isinstance(operation, Gate | Measure | Reset | Snapshot):
            return enough
        if isinstance(operation, Gate) and operation.name not in _KEEP_BASIS_STATES:
            bits += sum(letter != Z for letter in gate_letters(operation))
        if bits >= enough:
            return enough
    return bits
