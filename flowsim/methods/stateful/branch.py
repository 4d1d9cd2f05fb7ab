"""The measured bits of shots that have merged into one branch though they read different things."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from flowsim.methods.stateful.states import Action, Parked
from flowsim.outputs import tally
from flowsim.outputs.tables import Outcomes, ResultBudget


class Records:
    """A count for each string of the recorded bits. `columns` gives each such bit's place in a string.

    What follows cannot depend on these bits. So when the branch parts, its shots are dealt out at random.
    """

    def __init__(self, columns: Mapping[int, int], counts: Outcomes, rng: np.random.Generator) -> None:
        self.columns, self.counts, self._rng = columns, counts, rng

    @staticmethod
    def alike(columns: Mapping[int, int], bits: int, shots: int, rng: np.random.Generator) -> Records:
        """Those of shots that all read `bits`."""
        row = np.array([[bits >> bit & 1 for bit in columns]], np.uint8)
        return Records(columns, Outcomes(tally.pack(row), np.array([shots]), len(columns)), rng)

    def write(self, bit: int, value: int) -> None:
        if bit in self.columns:
            byte, place = divmod(self.columns[bit], 8)
            self.counts.packed[:, byte] &= 0xFF ^ 1 << place
            self.counts.packed[:, byte] |= value << place

    def take(self, shots: int) -> Records:
        """Remove this many shots, at random, and return them."""
        taken, self.counts = tally.deal(self.counts, shots, self._rng)
        return Records(self.columns, taken, self._rng)

    def add(self, other: Records, room: ResultBudget) -> None:
        self.counts = tally.merge([self.counts, other.counts], room)

    def places(self, bits: Iterable[int]) -> list[int]:
        return [self.columns[bit] for bit in bits]


@dataclass(slots=True, eq=False)
class Branch:
    weight: float
    """A whole number of shots or trajectories or, in an exact walk, a probability."""
    step: int = 0
    site: int = 0
    """Inside a NoisySegment: the next site that may be hit."""
    piece: int = 0
    """Inside a NoisySegment: the next piece to apply."""
    bits: int = 0
    """Classical bit k is bit k of this."""
    variables: dict[str, float] = field(default_factory=dict)
    sources: dict[int, int] = field(default_factory=dict)
    """For each bit that still awaits its readout error, the qubit that it was measured from."""
    visits: dict[int | str, int] = field(default_factory=dict)
    """How often it has passed each loop, by step, and each snapshot, by name."""
    records: Records | None = None
    """Once shots with different results have merged into it. `bits` then holds only for the live bits."""

    chance: float = 1.0
    """The probability of its measurements' outcomes."""

    parked: Parked | None = None
    """While it waits: the state that it will go on from."""
    action: Action | None = None
    """While it waits: what is first done to that state."""

    def child(self, weight: float, action: Action | None = None, chance: float = 1.0) -> Branch:
        """A branch that takes `weight` away from this one."""
        self.weight -= weight
        memory = self.variables.copy(), self.sources.copy(), self.visits.copy()
        records = self.records.take(int(weight)) if self.records and weight else None
        place = self.step, self.site, self.piece
        return Branch(weight, *place, self.bits, *memory, records, self.chance * chance, action=action)

    def write(self, bit: int, value: int) -> None:
        self.bits ^= ((self.bits >> bit ^ value) & 1) << bit
        self.sources.pop(bit, None)
        if self.records is not None:
            self.records.write(bit, value)

    def visit(self, key: int | str) -> int:
        """Count a visit, and return how many came before."""
        before = self.visits.get(key, 0)
        self.visits[key] = before + 1
        return before
