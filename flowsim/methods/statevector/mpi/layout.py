"""Which qubits are spread over ranks, and where the others lie within a shard."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from flowsim.circuit.bits import mask_of, members_of
from flowsim.circuit.limits import MAX_MATRIX_QUBITS


def local_qubits(qubits: int, ranks: int) -> int:
    """The width of a shard. It has room for any gate, and for the smaller side of any cut.

    >>> local_qubits(40, 256), local_qubits(2, 4)
    (32, 2)
    """
    return max(qubits - (ranks - 1).bit_length(), min(qubits, MAX_MATRIX_QUBITS), qubits // 2)


class Exchange(NamedTuple):
    """Each of these bits of the rank's number trades its qubit with a position."""

    bits: tuple[int, ...]
    positions: tuple[int, ...]
    others: tuple[int, ...]
    """The other positions whose qubits may be 1."""

    @property
    def amplitudes(self) -> int:
        """How many each rank sends."""
        return (1 << len(self.bits)) - 1 << len(self.others)


@dataclass(frozen=True)
class Layout:
    """A number from `qubits` up is padding, which lets a small circuit run on many ranks. It is always 0."""

    qubits: int
    local: tuple[int, ...]
    """The qubit at each position."""
    spread: tuple[int, ...]
    """The qubit at each bit of the rank's number."""
    touched: int = 0
    """A mask of the qubits that may be 1."""
    is_new: bool = True
    """Nothing has been applied: every shard is all zeros, times a factor of 1 on rank 0 and 0 elsewhere."""

    @classmethod
    def first(cls, qubits: int, ranks: int) -> "Layout":
        """The top qubits are spread."""
        bits = (ranks - 1).bit_length()
        low, end = max(qubits - bits, 0), local_qubits(qubits, ranks) + bits
        return cls(qubits, (*range(low), *range(low + bits, end)), tuple(range(low, low + bits)))

    @cached_property
    def position_of(self) -> dict[int, int]:
        return {qubit: position for position, qubit in enumerate(self.local)}

    @cached_property
    def spread_mask(self) -> int:
        return mask_of(self.spread)

    def positions(self, qubits: int) -> int:
        """As a mask, the positions of those of these qubits that are local."""
        return mask_of(self.position_of[qubit] for qubit in members_of(qubits & ~self.spread_mask))

    def bits(self, qubits: int) -> int:
        """As a mask, the rank's bits for those of these qubits that are spread."""
        return mask_of(bit for bit, qubit in enumerate(self.spread) if qubits >> qubit & 1)

    def ones(self, rank: int) -> int:
        """A mask of the spread qubits that are 1 on a rank."""
        return mask_of(self.spread[bit] for bit in members_of(rank))

    def touching(self, qubits: int) -> "Layout":
        return replace(self, touched=self.touched | qubits, is_new=False)

    def spreading(self, qubits: Iterable[int]) -> tuple["Layout", Exchange]:
        """The layout that spreads just these qubits, and the way there."""

        def touched_last(qubits: Iterable[int]) -> list[int]:
            return sorted(qubits, key=lambda qubit: (self.touched >> qubit & 1, qubit))

        wanted, present = set(qubits), set(self.spread)
        return self.trading(zip(touched_last(present - wanted), touched_last(wanted - present), strict=True))

    def trading(self, pairs: Iterable[tuple[int, int]]) -> tuple["Layout", Exchange]:
        """Each spread qubit trades places with a local one. Two that are both 0 need only trade names."""
        local, spread = list(self.local), list(self.spread)
        moved: dict[int, int] = {}
        for incoming, outgoing in pairs:
            bit, position = spread.index(incoming), self.position_of[outgoing]
            spread[bit], local[position] = outgoing, incoming
            if self.touched & mask_of((incoming, outgoing)):
                moved[bit] = position
        others = members_of(self.positions(self.touched) & ~mask_of(moved.values()))
        exchange = Exchange(tuple(moved), tuple(moved.values()), tuple(others))
        return replace(self, local=tuple(local), spread=tuple(spread)), exchange

    def gathering(self, qubits: int) -> tuple["Layout", Exchange]:
        """A layout in which the qubits of this mask are local, and the way there."""
        spare = [qubit for qubit in reversed(self.local) if not qubits >> qubit & 1]
        return self.trading(zip(members_of(qubits & self.spread_mask), spare, strict=False))

    def smaller_side(self, qubits: int) -> int:
        """Of a cut through the qubits that may be 1. Both sides of a pure state have the same entropy."""
        sides = qubits & self.touched, ~qubits & self.touched
        return min(sides, key=lambda side: (side.bit_count(), (side & self.spread_mask).bit_count()))
