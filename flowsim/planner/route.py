"""The circuits that are run for a point, and how their answers give the point's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from flowsim.circuit.operations import Circuit
from flowsim.circuit.requests import Request

MAX_PAIRED_SHOTS = 10**9 - 1
"""NumPy's hypergeometric draws, which pair independent shots, take no more."""


@dataclass(frozen=True, eq=False)
class Part:
    """A circuit over some of the point's qubits. Each request has the name of the output that it serves."""

    circuit: Circuit
    requests: Mapping[str, Request]
    label: tuple[int, ...] = ()
    """The point's qubits, in the part's order, or nothing for the whole circuit. It keys random streams."""


@dataclass(frozen=True)
class Direct:
    """One part answers the request as it stands."""

    part: int


@dataclass(frozen=True)
class Columns:
    """Independent parts give some columns each of a distribution or of shots. The other columns are 0."""

    width: int
    of_part: Mapping[int, tuple[int, ...]]


class Slot(NamedTuple):
    """One number of a part's answer."""

    part: int
    position: int


class Product(NamedTuple):
    """A term of the output's number at `position`. Its slots lie in different parts."""

    position: int
    coefficient: float
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class Sums:
    """Each of the output's `size` numbers is a sum of products of the parts' numbers."""

    size: int
    products: tuple[Product, ...]
    parts: tuple[int, ...]


Recipe: TypeAlias = Direct | Columns | Sums


@dataclass(frozen=True, eq=False)
class Route:
    parts: tuple[Part, ...]
    recipes: Mapping[str, Recipe]

    @classmethod
    def whole(cls, circuit: Circuit, outputs: Mapping[str, Request]) -> "Route":
        """The circuit as it was written."""
        return cls((Part(circuit, outputs),), dict.fromkeys(outputs, Direct(0)))

    @property
    def width(self) -> int:
        """The qubits of the widest part."""
        return max((part.circuit.qubits for part in self.parts), default=0)
