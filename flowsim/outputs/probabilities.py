"""`probabilities`: of listed bitstrings, or of all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Circuit
from flowsim.outputs.combining import divide_bitstrings, joined
from flowsim.outputs.measured import UNMERGED_ROWS, Measured, PartColumns
from flowsim.outputs.request import Answer, Assembly, Division, Homes, Reading, Reads, Size, Statement
from flowsim.outputs.tables import MAX_OUTCOMES, Outcomes, ResultBudget, check_listable
from flowsim.records.settings import Precision

PROBABILITY_FLOOR: dict[Precision, float] = {"double": 1e-24, "single": 1e-12}
"""`probabilities: all` leaves out what is smaller."""


@dataclass(frozen=True, eq=False)
class Probabilities(Measured):
    key, written_as, quantity = "probabilities", "bitstrings", "probability"
    doc = "The probabilities of these bitstrings, or of `all`."

    bitstrings: tuple[str, ...] | None
    """None asks for all of them."""

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        measured = statement.measured()
        if isinstance(statement.raw, str) and statement.raw.lower() == "all":
            return cls(None, **measured)
        ((noun, indices),) = measured.items()
        return cls(statement.bitstrings(len(indices), noun), **measured)

    @property
    def reads(self) -> Reads:
        rows = min(1 << self.width, MAX_OUTCOMES) if self.bitstrings is None else len(self.bitstrings)
        return Reads(rows=rows, qubits=len(self.qubits or ()))

    @property
    def keys(self) -> tuple[int, Sequence[str] | None]:
        return self.width, self.bitstrings

    def size(self, circuit: Circuit) -> Size:
        outcomes = self.most_outcomes(circuit, MAX_OUTCOMES)
        if self.bitstrings is not None:
            # What is misread may have been any outcome.
            return Size(len(self.bitstrings), self.width, outcomes * bool(circuit.readout))
        is_summed = circuit.readout or flow_of(circuit).is_mixture(self.at)
        return Size(outcomes, self.width, outcomes * (UNMERGED_ROWS if is_summed else 1))

    def divide(self, readings: Sequence[Reading], homes: Sequence[Homes]) -> Division:
        (reading,), (home,) = readings, homes
        asked = {part: self.of_part(part, reading, home) for part in home.columns}
        if self.bitstrings is None:
            return ProductDistribution(len(reading), home.columns), asked
        sums, listed = divide_bitstrings(self.bitstrings, reading, home, float)
        return sums, {part: replace(own, bitstrings=listed[part]) for part, own in asked.items()}


class ProductDistribution(PartColumns):
    """Every outcome of the parts' product whose probability reaches the floor."""

    def combine(self, answers: Mapping[int, Answer], assembly: Assembly) -> Answer:
        values, stderrs, budget = [], [], assembly.budget
        for moment in range(assembly.passes):
            packed = np.zeros((1, (self.width + 7) // 8), np.uint8)
            weights, variances = np.ones(1), np.zeros(1)
            for part, table in self.tables(answers, moment).items():
                piece, own = self.widened(part, table, budget), answers[part].stderrs
                old, new = _likely_pairs(weights, piece, PROBABILITY_FLOOR[assembly.precision], budget)
                errors = own[moment][new] if own else 0.0
                variances = variances[old] * piece.weights[new] ** 2 + (weights[old] * errors) ** 2
                packed, weights = packed[old] | piece.packed[new], weights[old] * piece.weights[new]
            values.append(budget.keep(Outcomes(packed, weights, self.width)))
            if any(one.stderrs for one in answers.values()):
                stderrs.append(np.sqrt(variances))
        return joined(values, stderrs, answers)


def _likely_pairs(
    first: NDArray[Any], second: Outcomes, floor: float, room: ResultBudget
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The positions of the pairs whose product reaches the floor, found without forming the others."""
    order = np.argsort(-second.weights)
    partners = np.searchsorted(-second.weights[order], -floor / first, side="right")
    check_listable(int(partners.sum()))
    room.check(int(partners.sum()), second.width)
    old = np.repeat(np.arange(len(first)), partners)
    return old, order[np.arange(len(old)) - (np.cumsum(partners) - partners)[old]]
