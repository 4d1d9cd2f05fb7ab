"""`detectors`: how often each of a Stim circuit's detectors and logical observables fires."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Circuit, Parity
from flowsim.outputs.counts import MAX_SHOTS, Counts
from flowsim.outputs.request import Answer, Derived, Size, Statement
from flowsim.outputs.tables import Outcomes
from flowsim.outputs.tally import row_chunks


@dataclass(frozen=True, eq=False)
class Detectors(Derived):
    key, written_as, axis, quantity = "detectors", "number", "detector", "share of shots"
    doc = "For a Stim circuit: the share of so many shots in which each detector or observable fires."

    parities: tuple[Parity, ...]
    shots: int

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        return cls(statement.parities(), statement.integer(1, MAX_SHOTS))

    @cached_property
    def asked(self) -> Counts:
        bits = tuple(sorted({bit for parity in self.parities for bit in parity.bits}))
        return Counts(self.shots, bits=bits, at=self.at, place=self.place)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.parities),)

    @property
    def labels(self) -> Sequence[str]:
        return [parity.name for parity in self.parities]

    def size(self, circuit: Circuit) -> Size:
        _, width, rows = self.asked.size(circuit)
        return Size(len(self.parities), width, rows)

    def spans(self, values: Values) -> NDArray[np.float64]:
        return np.ones(len(self.parities))

    def derived(self, answer: Answer, values: Values) -> Answer:
        shares = tuple(self._fired(cast(Outcomes, table)) / self.shots for table in answer.values)
        # A detector that never fired may yet fire, so its error is that of one event.
        least = 1 / (self.shots + 1)
        stderrs = tuple(
            np.sqrt(np.maximum(one * (1 - one), least * (1 - least)) / self.shots) for one in shares
        )
        return Answer(shares, answer.accuracy, stderrs, answer.distances)

    def _fired(self, table: Outcomes) -> NDArray[np.float64]:
        column = {bit: at for at, bit in enumerate(self.asked.bits or ())}
        columns = [[column[bit] for bit in parity.bits] for parity in self.parities]
        odd = np.zeros(len(columns))
        for chunk in row_chunks(table, 2 * table.width + 16):
            bits, weights = np.ascontiguousarray(chunk.bits().T), chunk.weights
            odd += [weights[np.bitwise_xor.reduce(bits[own]).view(bool)].sum() for own in columns]
        return np.where([parity.usual for parity in self.parities], self.shots - odd, odd)
