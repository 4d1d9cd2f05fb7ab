"""A device's noise: an error for each gate on its qubits, relaxation while idle, and readout errors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from flowsim.circuit.channels import Kraus, Relaxation
from flowsim.circuit.gates import Matrix, pauli_basis, pauli_terms
from flowsim.circuit.operations import Channel
from flowsim.codes import Code
from flowsim.errors import ConfigError

Site: TypeAlias = tuple[str, tuple[int, ...] | None]
"""A gate's name and its qubits in their order, or None for any qubits."""
Error: TypeAlias = Callable[[tuple[int, ...], float], Iterable[Channel]]
"""The channels on a gate's qubits at a scale. A device has thousands, so each is worked out on demand."""

_NEGLIGIBLE = 1e-15
_UNPHYSICAL = 1e-9


@dataclass(frozen=True, eq=False)
class DeviceNoise:
    """The error of `measure` acts before it, and every other after its gate."""

    errors: Mapping[Site, Error]
    readout: Mapping[int | None, tuple[float, float]] = field(default_factory=dict)
    """p(1|0) and p(0|1) by qubit. None stands for all others."""
    idle: Sequence[Relaxation] = ()
    """For each qubit, during a delay."""
    dt: float | None = None
    is_complete: bool = False
    """It lists every gate of the device, so that any other cannot run there."""


def process_matrix(operators: Matrix) -> Matrix:
    """χ of a stack of Kraus operators: the channel is ρ -> Σ χ_jk P_j ρ P_k."""
    terms = pauli_terms(operators)
    return np.asarray(terms.T @ terms.conj())


def fewest_operators(chi: Matrix) -> Kraus:
    """By Cholesky's factors, the likeliest first. Those of a Pauli channel are Paulis."""
    basis, rest, operators = pauli_basis((len(chi).bit_length() - 1) // 2)[1], chi.copy(), []
    if _is_diagonal(chi):
        weights, rest = chi.diagonal().real, np.minimum(chi.diagonal().real, 0)
        order = np.argsort(-weights, kind="stable")
        operators = [np.sqrt(weights[at]) * basis[at] for at in order if weights[at] > _NEGLIGIBLE]
    else:
        while (weight := rest.diagonal().real.max()) > _NEGLIGIBLE:
            column = rest[:, rest.diagonal().real.round(17).argmax()] / np.sqrt(weight)
            operators.append(np.tensordot(column, basis, 1))
            rest -= np.outer(column, column.conj())
    if not np.abs(rest).max() <= _UNPHYSICAL:
        message = "at this scale the error is no longer a physical channel"
        raise ConfigError.of(Code.CHANNEL, message, help="choose a smaller `scale`, or a whole number")
    return tuple(operators)


def scaled(chi: Matrix, scale: float) -> Matrix:
    """A Pauli channel's probabilities are multiplied. Any other channel acts `scale` times."""
    if scale == 1:
        return chi
    if _is_diagonal(chi):
        return np.asarray(scale * chi + (1 - scale) * np.diag(np.eye(len(chi))[0]))
    from scipy.linalg import fractional_matrix_power

    basis = pauli_basis((len(chi).bit_length() - 1) // 2)[1]
    flat, side = basis.reshape(len(basis), -1), basis.shape[1]

    def reshuffled(matrix: Matrix) -> Matrix:
        """Between the Choi matrix and the superoperator."""
        return matrix.reshape((side,) * 4).transpose(0, 2, 1, 3).reshape(chi.shape)

    power = fractional_matrix_power(reshuffled(flat.T @ chi @ flat.conj()), scale)
    return np.asarray(flat.conj() @ reshuffled(power) @ flat.T / side**2)


def _is_diagonal(chi: Matrix) -> bool:
    return bool(np.abs(chi - np.diag(chi.diagonal())).max() <= _NEGLIGIBLE)
