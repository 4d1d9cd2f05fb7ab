"""One history of a circuit: its classical memory, and its part of the shots or of the probability."""

from __future__ import annotations

from dataclasses import dataclass, field

from flowsim.executor.jobs.records import Records
from flowsim.executor.jobs.states import Action, Parked


@dataclass(slots=True, eq=False)
class Branch:
    load: float
    """A whole number of shots or trajectories or, in an exact walk, a probability."""
    step: int = 0
    site: int = 0
    """Inside a Stretch: the next site that may be struck."""
    piece: int = 0
    """Inside a Stretch: the next piece to apply."""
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

    def child(self, load: float, action: Action | None = None, chance: float = 1.0) -> Branch:
        """A branch that takes `load` away from this one."""
        self.load -= load
        memory = self.variables.copy(), self.sources.copy(), self.visits.copy()
        records = self.records.take(int(load)) if self.records and load else None
        place = self.step, self.site, self.piece
        return Branch(load, *place, self.bits, *memory, records, self.chance * chance, action=action)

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
