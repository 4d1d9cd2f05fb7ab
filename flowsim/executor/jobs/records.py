"""The measured bits of shots that have merged into one branch though they read different things."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from flowsim.engines.protocol import Outcomes
from flowsim.executor.jobs import tally
from flowsim.executor.jobs.room import Room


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

    def add(self, other: Records, room: Room) -> None:
        self.counts = tally.merge([self.counts, other.counts], room)

    def places(self, bits: Iterable[int]) -> list[int]:
        return [self.columns[bit] for bit in bits]
