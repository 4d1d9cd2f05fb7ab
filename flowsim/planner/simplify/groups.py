"""Decides which cones run as one circuit.

The costs here depend on widths alone, never on the machine or the sweep, so the same config is cut the
same way everywhere and draws the same shots.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

Qubits: TypeAlias = frozenset[int]

SMALL_WIDTH = 14
"""A state of this many qubits costs less to evolve than its circuit does to schedule."""

WORTHWHILE = 0.75
"""One way replaces a plainer one if it costs this share of it, or less."""

_RECENT = 32


def connected(sets: Sequence[Qubits]) -> list[list[int]]:
    """The positions of the sets, gathered wherever sets meet.

    >>> connected([frozenset({0, 1}), frozenset({5}), frozenset({1, 2})])
    [[0, 2], [1]]
    """
    leader = list(range(len(sets)))

    def find(position: int) -> int:
        while leader[position] != position:
            leader[position] = leader[leader[position]]
            position = leader[position]
        return position

    first_seen: dict[int, int] = {}
    for position, qubits in enumerate(sets):
        for other in {first_seen.setdefault(qubit, position) for qubit in qubits}:
            leader[find(position)] = find(other)
    members: dict[int, list[int]] = defaultdict(list)
    for position in range(len(sets)):
        members[find(position)].append(position)
    return list(members.values())


@dataclass(frozen=True)
class Grouping:
    copies: int
    """Qubits of the state for each qubit of the circuit: 2 for a density matrix."""
    branches: bool
    """The circuit branches or draws noise, so parts that are run together multiply their branches."""
    narrowest: bool
    """Save memory, not time: no group is wider than the widest cone."""

    def cost(self, *widths: int) -> float:
        """In rough units of a layer of gates on one amplitude."""
        return sum(
            (width + 4) * (2.0 ** min(width * self.copies, 500) + (2 << SMALL_WIDTH)) for width in widths
        )

    def share(self, cones: Iterable[Qubits]) -> dict[Qubits, Qubits]:
        """For each cone, the qubits of the circuit that serves it."""
        ordered = sorted(set(cones), key=lambda cone: (-len(cone), sorted(cone)))
        widest = len(ordered[0]) if ordered else 0
        homes: dict[Qubits, Qubits] = {}
        rest: list[Qubits] = []
        for positions in connected(ordered):
            members = [ordered[position] for position in positions]
            union = frozenset().union(*members)
            apart = self._merge(members, widest)
            too_wide = self.narrowest and len(union) > widest
            if not too_wide and WORTHWHILE * self.cost(len(union)) < self.cost(
                *map(len, set(apart.values()))
            ):
                apart = dict.fromkeys(members, union)
            homes |= apart
            rest += dict.fromkeys(apart.values())
        packed = self._merge(sorted(rest, key=len, reverse=True), widest)
        return {cone: packed[home] for cone, home in homes.items()}

    def _merge(self, cones: Sequence[Qubits], widest: int) -> dict[Qubits, Qubits]:
        """Put each cone, widest first, into the group that it widens least, or into one of its own."""
        groups: list[Qubits] = []
        holding: dict[int, list[int]] = defaultdict(list)
        chosen: dict[Qubits, int] = {}
        for cone in cones:
            nearby = {*holding[min(cone)][-_RECENT:], *holding[max(cone)][-_RECENT:]}
            if groups and not self.branches:
                nearby.add(len(groups) - 1)
            willing = [index for index in sorted(nearby) if self._pays(groups[index], cone, widest)]
            index = min(willing, key=lambda index: len(cone - groups[index]), default=len(groups))
            if index == len(groups):
                groups.append(frozenset())
            for qubit in cone - groups[index]:
                holding[qubit].append(index)
            groups[index] |= cone
            chosen[cone] = index
        return {cone: groups[index] for cone, index in chosen.items()}

    def _pays(self, group: Qubits, cone: Qubits, widest: int) -> bool:
        width = len(group | cone)
        if self.narrowest and width > widest:
            return False
        if width == len(group) or width * self.copies <= SMALL_WIDTH:
            return True
        return self.cost(width) <= WORTHWHILE * self.cost(len(group), len(cone))
