"""A channel as random events on a pure state: mostly nothing, at times an error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix, pauli_basis, pauli_terms
from flowsim.circuit.operations import UNITARY, Gate

_ROUNDING = 1e-15
_CERTAIN = 50.0
"""The hazard that stands for a rate of 1: in double precision, 1 - exp(-50) is 1."""
_LEAST_QUIET_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class UnitaryErrors:
    """Errors whose odds do not depend on the state, as in every Pauli channel."""

    rate: float
    odds: NDArray[np.float64]
    """The probability of each error, given that there is one."""
    errors: tuple[str | Matrix, ...]
    """Pauli letters, one for each qubit, or a unitary matrix."""

    def gates(self, error: int, qubits: tuple[int, ...]) -> list[Gate]:
        operator = self.errors[error]
        if not isinstance(operator, str):
            return [Gate(UNITARY, qubits, matrix=operator)]
        pairs = zip(operator.lower(), qubits, strict=True)
        return [Gate(letter, (qubit,)) for letter, qubit in pairs if letter != "i"]


@dataclass(frozen=True, eq=False)
class KrausErrors:
    """Any channel. The state is looked at only in a share `rate` of the cases.

    Whatever the state, the first operator has a probability of at least 1 - rate. That much is decided
    ahead, and the operator then applied as a gate that shrinks the state. The cases left over make up the
    rest of its probability, and that of the others.
    """

    rate: float
    kraus: Matrix
    """The operators, stacked."""

    def weights(self, density: Matrix) -> NDArray[np.float64]:
        """The squared norm that each operator leaves of a state with this reduced density matrix."""
        return np.asarray(np.einsum("kij,kij->k", self.kraus @ density, self.kraus.conj()).real)

    def odds(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """The probability of each operator, given that the state is looked at."""
        odds: NDArray[np.float64] = weights / weights.sum()
        odds[0] -= 1 - self.rate
        return odds / self.rate


Unravelling = UnitaryErrors | KrausErrors


def hazard(rate: float) -> float:
    """-log of the probability that nothing happens."""
    return _CERTAIN if rate >= 1 else -math.log1p(-rate)


def unravel(kraus: Sequence[Matrix], may_shrink: bool) -> Unravelling:
    """The cheapest form of a channel. `may_shrink`: the engine takes gates that are not unitary.

    >>> damping = [np.diag([1, 0.8]), np.diag([0, 0.6])]  # Phase damping is a phase flip in disguise.
    >>> errors = unravel(damping, may_shrink=True)
    >>> errors.errors, round(errors.rate, 12)
    (('Z',), 0.1)
    """
    stack = np.array(kraus, np.complex128)
    return _as_paulis(stack) or _as_unitaries(stack) or _as_kraus(stack, may_shrink)


def _as_paulis(stack: Matrix) -> UnitaryErrors | None:
    strings, terms = pauli_basis(stack.shape[1].bit_length() - 1)[0], pauli_terms(stack)
    process = terms.T @ terms.conj()
    if np.abs(process - np.diag(process.diagonal())).max() > _ROUNDING:
        return None
    return _unitary_errors(process.diagonal().real[1:], strings[1:])


def _as_unitaries(stack: Matrix) -> UnitaryErrors | None:
    effects = stack.conj().transpose(0, 2, 1) @ stack
    weights = effects[:, 0, 0].real
    if np.abs(effects - weights[:, None, None] * np.eye(stack.shape[1])).max() > _ROUNDING:
        return None
    errors = np.abs(stack - stack[:, :1, :1] * np.eye(stack.shape[1])).max(axis=(1, 2)) > _ROUNDING
    return _unitary_errors(weights[errors], list(stack[errors] / np.sqrt(weights[errors, None, None])))


def _unitary_errors(weights: NDArray[np.float64], errors: Sequence[str | Matrix]) -> UnitaryErrors:
    kept = np.flatnonzero(weights > _ROUNDING**2)
    rate = float(weights[kept].sum())
    return UnitaryErrors(rate, weights[kept] / rate, tuple(errors[index] for index in kept.tolist()))


def _as_kraus(stack: Matrix, may_shrink: bool) -> KrausErrors:
    least = np.linalg.svd(stack, compute_uv=False)[:, -1] ** 2
    rate = 1 - least.max() if may_shrink and least.max() >= _LEAST_QUIET_SHARE else 1.0
    return KrausErrors(max(float(rate), _ROUNDING), stack[np.argsort(-least, kind="stable")])
