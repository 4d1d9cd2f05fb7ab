"""Merges branches that have become equal: the same state, and the same live memory."""

from collections.abc import Mapping

import numpy as np

from flowsim.executor.jobs.branch import Branch
from flowsim.executor.jobs.liveness import Liveness
from flowsim.executor.jobs.program import Program
from flowsim.executor.jobs.records import Records
from flowsim.executor.jobs.room import Room


class Merger:
    """With `rng`, the load is shots, and they may merge though the bits that they will report differ."""

    def __init__(
        self, program: Program, observed: Mapping[str | None, frozenset[int]], rng: np.random.Generator | None
    ) -> None:
        recorded = frozenset().union(*observed.values()) if rng else frozenset()
        self.memory = Liveness(program, {} if rng else observed, recorded).memory
        self._columns = {bit: column for column, bit in enumerate(sorted(recorded))}
        self._mask = sum(1 << bit for bit in recorded)
        self._rng = rng

    def merge(self, branch: Branch, into: Branch, room: Room) -> None:
        if branch.records or into.records or (branch.bits ^ into.bits) & self._mask:
            into.records = self._records(into)
            into.records.add(self._records(branch), room)
        into.load += branch.load

    def _records(self, branch: Branch) -> Records:
        assert self._rng is not None
        return branch.records or Records.alike(self._columns, branch.bits, int(branch.load), self._rng)
