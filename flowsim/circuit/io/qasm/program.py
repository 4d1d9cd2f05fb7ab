"""What the readers of both versions give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from flowsim.circuit.expression import Values
from flowsim.circuit.io.sources import InputFile
from flowsim.circuit.operations import Circuit
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

UPhase = Literal["qiskit", "openqasm"]
"""Whose global phases `U`, `u2` and `u3` have in version 3."""


@dataclass(frozen=True)
class Binding:
    """A program's circuit for some parameters."""

    circuit: Circuit
    inputs: frozenset[str] = frozenset()
    """The parameters that it takes."""
    structural: frozenset[str] = frozenset()
    """The inputs whose values are built into `circuit`. The others are Symbols in its angles."""
    skipped: frozenset[str] = frozenset()
    """The gates that stand in statements which these parameters never reach."""


class Program(Protocol):
    """A parsed file."""

    files: Sequence[InputFile]
    """Itself and its includes, as an archive keeps them."""

    def bind(self, parameters: Values, u_phase: UPhase | None = None) -> Binding:
        """Raises ConfigError if an input has no value, or the program is wrong for these values."""


def no_qubits(place: Place) -> ConfigError:
    return ConfigError.of(Code.QASM, "the program has no qubits", place, "declare some, as in `qreg q[2];`")


def not_finite(gate: str, place: Place | None = None) -> ConfigError:
    help = "look for a number past 1e308, or a function outside its domain"
    return ConfigError.of(Code.ANGLES, f"an angle of `{gate}` is not a finite number", place, help)
