"""`counts`: shots by bitstring."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from flowsim.circuit.operations import Circuit
from flowsim.outputs.combining import joined
from flowsim.outputs.measured import UNMERGED_ROWS, Measured, PartColumns
from flowsim.outputs.request import (
    Allowance,
    Answer,
    Assembly,
    Division,
    Homes,
    Reading,
    Reads,
    Size,
    Statement,
)
from flowsim.outputs.tables import Outcomes
from flowsim.outputs.tally import paired
from flowsim.outputs.two_samples import chance_of_difference
from flowsim.records.results import Output

MAX_SHOTS = 10**9


@dataclass(frozen=True, eq=False)
class Counts(Measured):
    key, written_as, number, quantity = "counts", "number", "count", "shots"
    doc = "This many shots of the measured bits."

    shots: int
    experiments: int = 1

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        return cls(statement.integer(1, MAX_SHOTS), **statement.measured())

    @property
    def reads(self) -> Reads:
        return Reads(shots=self.shots, qubits=len(self.qubits or ()), experiments=self.experiments)

    @property
    def keys(self) -> tuple[int, None]:
        return self.width, None

    def size(self, circuit: Circuit) -> Size:
        outcomes = self.most_outcomes(circuit, self.shots)
        return Size(outcomes, self.width, min(UNMERGED_ROWS * outcomes, self.shots))

    def divide(self, readings: Sequence[Reading], homes: Sequence[Homes]) -> Division:
        (reading,), (home,) = readings, homes
        asked = {part: self.of_part(part, reading, home) for part in home.columns}
        return PairedShots(len(reading), home.columns, self.shots), asked

    @classmethod
    def differences(cls, one: Output, other: Output, allowance: Allowance) -> Iterator[tuple[Any, str]]:
        shots = sum(one.value.values()), sum(other.value.values())
        if shots[0] != shots[1]:
            yield None, f"has {shots[0]} shots against {shots[1]}"
        elif (chance := chance_of_difference(one.value, other.value)) < allowance.false_alarm:
            yield None, f"has counts that follow different distributions (p = {chance:.2g})"


@dataclass(frozen=True)
class PairedShots(PartColumns):
    """Pairs the parts' shots at random."""

    shots: int

    def combine(self, answers: Mapping[int, Answer], assembly: Assembly) -> Answer:
        rng = assembly.rng()
        values = [self._paired(self.tables(answers, k), rng, assembly) for k in range(assembly.passes)]
        return joined(values, (), answers) if answers else replace(joined(values, (), {}), accuracy="sampled")

    def _paired(
        self, tables: Mapping[int, Outcomes], rng: np.random.Generator, assembly: Assembly
    ) -> Outcomes:
        constant, budget = np.zeros((1, (self.width + 7) // 8), np.uint8), assembly.budget
        varied = [part for part, table in tables.items() if len(table.weights) > 1]
        for part in tables.keys() - varied:
            constant |= self.widened(part, tables[part], budget).packed

        def widened(place: int, table: Outcomes) -> Outcomes:
            assembly.tick()
            return self.widened(varied[place], table, budget)

        if not varied:
            return Outcomes(constant, np.array([self.shots]), self.width)
        pieces = [tables[part] for part in varied]
        counts = paired(pieces, rng, budget, widened) if pieces[1:] else widened(0, pieces[0])
        counts.packed[:] |= constant
        return budget.keep(counts)
