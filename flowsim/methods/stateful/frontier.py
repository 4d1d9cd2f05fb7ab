"""The branches that wait, the order in which they go on, and the search for equal ones."""

import heapq
from collections.abc import Hashable, Mapping
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import index_bits
from flowsim.methods.stateful.branch import Branch, Records
from flowsim.methods.stateful.liveness import Liveness
from flowsim.methods.stateful.program import Program
from flowsim.methods.stateful.protocol import State
from flowsim.outputs.tables import ResultBudget

MERGE_WIDTH = 256
"""This many branches advance side by side, so that equal ones meet. Any more run to their end one by one."""

Entries = NDArray[Any]


class Frontier:
    """The order never depends on the memory at hand, so neither do the random draws."""

    def __init__(self, merges: bool) -> None:
        self._width = MERGE_WIDTH if merges else 0
        self._abreast: list[tuple[int, int, Branch, Hashable]] = []
        """A heap by step. Of one step, the newest child comes first, then those at a Join as they came."""
        self._overflow: list[Branch] = []
        self._joined: dict[Hashable, tuple[Branch, Entries]] = {}
        self._serials = count(1)

    def __len__(self) -> int:
        return len(self._abreast) + len(self._overflow)

    def add_children(self, children: list[Branch]) -> None:
        """The last of them goes on first."""
        if self._overflow or len(self._abreast) + len(children) > self._width:
            self._overflow += children
            return
        for child in children:
            heapq.heappush(self._abreast, (child.step, -next(self._serials), child, None))

    def pop(self) -> Branch:
        if self._overflow:
            return self._overflow.pop()
        *_, branch, key = heapq.heappop(self._abreast)
        self._joined.pop(key, None)
        return branch

    def has_company(self, branch: Branch) -> bool:
        """Whether another branch waits at this one's Join, or may yet come to it."""
        return (
            0 < len(self._abreast) < self._width and not self._overflow and self._abreast[0][0] <= branch.step
        )

    def join(
        self, branch: Branch, memory: Hashable, entries: Entries, distance: float
    ) -> tuple[Branch, float] | None:
        """A waiting branch with this memory and nearly this state, and how near; or this one waits."""
        key = branch.step, memory, round(float(abs(_probe(len(entries)) @ entries)) / (100 * distance))
        if key in self._joined:
            other, other_entries = self._joined[key]
            phase = np.exp(1j * np.angle(np.vdot(other_entries, entries)))
            if (apart := float(np.linalg.norm(entries - phase * other_entries))) <= distance:
                return other, apart
        self._joined[key] = branch, entries
        heapq.heappush(self._abreast, (branch.step, next(self._serials), branch, key))
        return None


def entries_of(state: State, qubits: int, mixed: bool) -> Entries:
    """All the numbers of a small state."""
    return state.density_matrix(range(qubits)).ravel() if mixed else state.amplitudes(_all_bits(qubits))


@cache
def _all_bits(width: int) -> NDArray[np.uint8]:
    return index_bits(np.arange(1 << width), width)


@cache
def _probe(size: int) -> Entries:
    """A vector with no pattern, whose overlap with a state serves as that state's hash."""
    return np.random.default_rng(0).normal(size=2 * size).view(np.complex128)


class Merger:
    """With `rng`, the weight is shots, and they may merge though the bits that they will report differ."""

    def __init__(
        self, program: Program, observed: Mapping[str | None, frozenset[int]], rng: np.random.Generator | None
    ) -> None:
        recorded = frozenset().union(*observed.values()) if rng else frozenset()
        self.memory = Liveness(program, {} if rng else observed, recorded).memory
        self._columns = {bit: column for column, bit in enumerate(sorted(recorded))}
        self._mask = sum(1 << bit for bit in recorded)
        self._rng = rng

    def merge(self, branch: Branch, into: Branch, room: ResultBudget) -> None:
        if branch.records or into.records or (branch.bits ^ into.bits) & self._mask:
            into.records = self._records(into)
            into.records.add(self._records(branch), room)
        into.weight += branch.weight

    def _records(self, branch: Branch) -> Records:
        assert self._rng is not None
        return branch.records or Records.alike(self._columns, branch.bits, int(branch.weight), self._rng)
