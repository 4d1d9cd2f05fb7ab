"""Noise channels as Kraus operators. Each builder refuses one that is not physical."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from flowsim.circuit.gates import PAULI, Matrix, pauli_basis, pauli_matrix
from flowsim.circuit.limits import MAX_CHANNEL_QUBITS, past_limit
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

Kraus: TypeAlias = tuple[Matrix, ...]

COMPLETENESS_TOLERANCE = 1e-6
"""How far typed Kraus operators may be from preserving the trace. What remains is divided out."""


@dataclass(frozen=True, eq=False)
class Depolarizing:
    """rho -> (1 - p) rho + p I/d, on as many qubits as the gate before it has."""

    probability: float
    _by_width: dict[int, Kraus] = field(default_factory=dict, repr=False)

    def on(self, width: int) -> Kraus:
        """The operators for this many qubits, the identity first."""
        if width not in self._by_width:
            weights = np.full(4**width, self.probability / 4**width)
            weights[0] += 1 - self.probability
            self._by_width[width] = _operators(
                np.sqrt(weights.clip(0))[:, None, None] * pauli_basis(width)[1]
            )
        return self._by_width[width]


@dataclass(frozen=True, eq=False)
class Relaxation:
    """Decay by T1 and T2, for as long as the delay before it lasts, or else for `duration`."""

    t1: float
    t2: float
    duration: float | None = None
    unit: str = "s"
    """Of the times: `s`, or nothing."""
    excited: float = 0.0
    """The population of 1 at which it comes to rest."""
    _by_time: dict[float, Kraus] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        check_probability(self.excited, "excited")
        self.over(self.duration or 0.0)

    def over(self, time: float) -> Kraus:
        if time not in self._by_time:
            self._by_time[time] = towards(thermal(self.t1, self.t2, time), self.excited)
        return self._by_time[time]


Noise: TypeAlias = Kraus | Depolarizing | Relaxation


def check_probability(value: float, name: str, place: Place | None = None) -> None:
    """Refuse a number that is no probability."""
    if not 0 <= value <= 1:
        message = f"`{name}` is a probability, and {value:g} is not between 0 and 1"
        raise ConfigError.of(Code.CHANNEL, message, place, "write one percent as 0.01")


def _operators(matrices: Iterable[object]) -> Kraus:
    """Those that are not zero, as complex arrays."""
    arrays = (np.array(matrix, np.complex128) for matrix in matrices)
    return tuple(array for array in arrays if array.any())


def _flip(letter: str, probability: float) -> Kraus:
    return _operators([math.sqrt(1 - probability) * PAULI["I"], math.sqrt(probability) * PAULI[letter]])


def _damping(decay: float, dephasing: float) -> Kraus:
    """State 1 decays to 0 with probability `decay`, and is observed in place with `dephasing`."""
    kept = math.sqrt(max(1 - decay - dephasing, 0))
    return _operators(
        [np.diag([1, kept]), [[0, math.sqrt(decay)], [0, 0]], np.diag([0, math.sqrt(dephasing)])]
    )


BY_PROBABILITY: dict[str, Callable[[float], Kraus | Depolarizing]] = {
    "depolarizing": Depolarizing,
    "bit_flip": lambda probability: _flip("X", probability),
    "phase_flip": lambda probability: _flip("Z", probability),
    "amplitude_damping": lambda probability: _damping(probability, 0),
    "phase_damping": lambda probability: _damping(0, probability),
}
"""The channels that one probability describes, by their key in a config."""


def named(name: str, probability: float) -> Kraus | Depolarizing:
    """A row of `BY_PROBABILITY`."""
    check_probability(probability, name)
    return BY_PROBABILITY[name](probability)


def pauli(chances: Mapping[str, float]) -> Kraus:
    """Strings of one length, the first letter on the first qubit. The identity has what is left."""
    width = len(next(iter(chances)))
    check_channel_width(width)
    for string, chance in chances.items():
        check_probability(chance, string)
    errors = {string: chance for string, chance in chances.items() if string != "I" * width}
    rest = 1 - math.fsum(errors.values())
    if rest < -1e-12 or abs(chances.get("I" * width, rest) - rest) > COMPLETENESS_TOLERANCE:
        message = f"the probabilities of the Paulis add up to {math.fsum(chances.values()):.9g}"
        help = "list only the errors, which add up to 1 at most; the identity has the rest"
        raise ConfigError.of(Code.CHANNEL, message, help=help)
    every = {"I" * width: max(rest, 0)} | errors
    return _operators(math.sqrt(chance) * pauli_matrix(string) for string, chance in every.items())


def towards(damping: Kraus, excited: float) -> Kraus:
    """A decay to 0 that runs the other way, to 1, with this probability."""
    upwards = (math.sqrt(excited) * one[::-1, ::-1] for one in damping)
    return _operators([*(math.sqrt(1 - excited) * one for one in damping), *upwards])


def check_channel_width(width: int) -> None:
    if width > MAX_CHANNEL_QUBITS:
        help = "write it as channels on fewer qubits"
        raise past_limit("qubits in one noise channel", MAX_CHANNEL_QUBITS, None, help)


def thermal(t1: float, t2: float, duration: float) -> Kraus:
    """Relaxation towards 0 for `duration`. All three times are in one unit."""
    if not (t1 > 0 and t2 > 0 and 0 <= duration < math.inf):
        message = "`t1` and `t2` must be positive, and `duration` not negative"
        raise ConfigError.of(Code.CHANNEL, message, help="give all three times in the same unit")
    if t2 > 2 * t1:
        message = f"`t2` ({t2:g}) is more than twice `t1` ({t1:g}), which no qubit can have"
        raise ConfigError.of(Code.CHANNEL, message, help=f"lower `t2` to {2 * t1:g} or less")
    decay = -math.expm1(-duration / t1)
    dephasing = -math.expm1(-duration * (2 / t2 - 1 / t1)) * math.exp(-duration / t1)
    return _damping(decay, dephasing)


def kraus(matrices: Sequence[Matrix]) -> Kraus:
    """A user's own operators, the first qubit being their index's lowest bit."""
    side = len(matrices[0]) if len(matrices) else 0
    if side < 2 or side & side - 1 or any(np.shape(matrix) != (side, side) for matrix in matrices):
        message = "Kraus operators must be square matrices of one size, with a power of two as their side"
        raise ConfigError.of(Code.CHANNEL, message, help="give a list of 2×2 matrices for one qubit")
    check_channel_width(side.bit_length() - 1)
    stack = np.array(matrices, np.complex128)
    total = np.einsum("kij,kil->jl", stack.conj(), stack)
    miss = np.abs(total - np.eye(side)).max()
    if not miss <= COMPLETENESS_TOLERANCE:
        message = f"the sum of K†K over the Kraus operators is {miss:.2g} away from the identity"
        help = "list every operator, with exact entries such as `sqrt(0.99)`"
        raise ConfigError.of(Code.CHANNEL, message, help=help)
    weights, vectors = np.linalg.eigh(total)
    return _operators(stack @ (vectors / np.sqrt(weights) @ vectors.conj().T))
