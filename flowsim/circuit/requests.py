"""What a user may ask of a circuit, checked against it.

Bitstrings here, and in every layer below the results, have the first bit on the left.
"""

from dataclasses import dataclass
from typing import TypeAlias

from flowsim.circuit.pauli import PauliSum
from flowsim.errors import Place


@dataclass(frozen=True, eq=False, kw_only=True)
class _Request:
    at: str | None = None
    """A snapshot's name: the value is then a list, one for each time the circuit passes it."""
    place: Place | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class _OverBits(_Request):
    """Exactly one of `qubits` and `bits` is set, also where the user named neither."""

    qubits: tuple[int, ...] | None = None
    bits: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False)
class Counts(_OverBits):
    shots: int


@dataclass(frozen=True, eq=False)
class Probabilities(_OverBits):
    bitstrings: tuple[str, ...] | None
    """None asks for all of them."""


@dataclass(frozen=True, eq=False)
class Expectation(_Request):
    observables: tuple[PauliSum, ...]
    each: bool = False
    """The value is a list, one number for each observable, not the only observable's number."""


@dataclass(frozen=True, eq=False)
class Amplitudes(_Request):
    bitstrings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Entropy(_Request):
    qubits: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class SavedState(_Request):
    pass


Request: TypeAlias = Counts | Probabilities | Expectation | Amplitudes | Entropy | SavedState
