"""Pauli strings and their sums."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from flowsim.circuit.bits import members_of
from flowsim.circuit.expression import Expression, is_constant


class PauliString(NamedTuple):
    """A product of Paulis as two masks, bit k for qubit k: X sets `x`, Z sets `z` and Y sets both.

    >>> str(PauliString.of([(2, "Y"), (0, "Z")]))
    'Z0 Y2'
    """

    x: int = 0
    z: int = 0

    @classmethod
    def of(cls, factors: Iterable[tuple[int, str]]) -> "PauliString":
        """From (qubit, letter) pairs on distinct qubits."""
        x = z = 0
        for qubit, letter in factors:
            x |= (letter in "XY") << qubit
            z |= (letter in "YZ") << qubit
        return cls(x, z)

    def factors(self) -> Iterator[tuple[int, str]]:
        """(qubit, letter) for each factor that is not the identity, by rising qubit."""
        rest = self.x | self.z
        while rest:
            qubit = (rest & -rest).bit_length() - 1
            yield qubit, "IXZY"[(self.x >> qubit & 1) + 2 * (self.z >> qubit & 1)]
            rest &= rest - 1

    def commutes_with(self, other: "PauliString") -> bool:
        return not (self.x & other.z ^ self.z & other.x).bit_count() % 2

    def __str__(self) -> str:
        return " ".join(f"{letter}{qubit}" for qubit, letter in self.factors()) or "I"


@dataclass(frozen=True, eq=False)
class PauliSum:
    """An observable. Its coefficients are real, and may depend on parameters."""

    strings: tuple[PauliString, ...]
    coefficients: tuple[Expression, ...]

    @cached_property
    def formulas(self) -> tuple[Expression, ...]:
        """The distinct coefficients that depend on parameters."""
        return tuple(dict.fromkeys(one for one in self.coefficients if not is_constant(one)))

    @cached_property
    def qubits(self) -> tuple[int, ...]:
        return tuple(members_of(reduce(or_, (string.x | string.z for string in self.strings), 0)))
