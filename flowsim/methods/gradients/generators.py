"""What derivatives need to know of a gate. All of it is worked out from the gate table's matrices."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Expression
from flowsim.circuit.gates import GATES, GENERIC_ANGLES, Matrix, pauli_basis
from flowsim.circuit.operations import PAULI_ROTATION, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.methods.gradients.calculus import shift_rule

_HARMONICS = 4
"""A matrix entry is a sum of waves exp(i k angle/2), with |k| no more than this."""
_ROUNDING = 1e-12


class Generator:
    """The Pauli sum G for which the gate's derivative by one angle is -i G times the gate."""

    def __init__(self, gate: Gate, angle: int) -> None:
        self.expression = gate.params[angle]
        self._gate, self._angle = gate, angle
        letters = [gate.paulis] if gate.name == PAULI_ROTATION else _letters(gate.name, angle, gate.inverse)
        on_targets = [PauliString.of(zip(gate.targets, string, strict=True)) for string in letters]
        masks, self._projector = _projector(gate)
        self.strings = [PauliString(string.x, string.z | mask) for string in on_targets for mask in masks]
        # A gate of one angle is exp(-i angle G), so its G never changes.
        self._fixed = self._coefficients(GENERIC_ANGLES[:1]) if len(gate.params) == 1 else None

    def coefficients(self, evaluate: Callable[[Expression], Any]) -> NDArray[np.float64]:
        """The last axis runs over the strings. If the angles are arrays, the first runs over their rows."""
        if self._fixed is not None:
            return self._fixed
        return self._coefficients([evaluate(param) for param in self._gate.params])

    def _coefficients(self, angles: Sequence[Any]) -> NDArray[np.float64]:
        name, inverse = self._gate.name, self._gate.inverse
        if name == PAULI_ROTATION:
            return self._projector * (-0.5 if inverse else 0.5)
        terms = _pauli_terms(name, self._angle, inverse, angles)[..., _present(name, self._angle, inverse)]
        return np.asarray((terms[..., None] * self._projector).reshape(*terms.shape[:-1], -1))


def _projector(gate: Gate) -> tuple[list[int], NDArray[np.float64]]:
    """The projector on the controls' values, as masks of Z and their coefficients."""
    masks, coefficients = [0], np.ones(1)
    for qubit in gate.all_controls + gate.anticontrols:
        sign = 1 if qubit in gate.anticontrols else -1
        masks += [mask | 1 << qubit for mask in masks]
        coefficients = np.concatenate([coefficients, sign * coefficients]) / 2
    return masks, coefficients


def _matrices(name: str, angle: int, angles: Sequence[Any], shifts: NDArray[np.float64]) -> Matrix:
    """The gate's matrix at each shift of one angle. The shifts run along the first axis."""
    moved = (
        np.add.outer(shifts * (place == angle), one) for place, one in enumerate(np.broadcast_arrays(*angles))
    )
    return GATES[name].matrix(*moved)


def _pauli_terms(name: str, angle: int, inverse: bool, angles: Sequence[Any]) -> NDArray[np.float64]:
    """No product goes to BLAS, whose rounding would depend on the number of rows."""
    shifts, weights = shift_rule(0.5, _HARMONICS)
    matrix, *moved = _matrices(name, angle, angles, np.append(0, shifts))
    slope = sum(map(mul, weights.tolist(), moved))
    pair = ("...ki,...kj", np.conj(slope), matrix) if inverse else ("...ik,...jk", slope, matrix.conj())
    basis = pauli_basis(GATES[name].targets)[1]
    return np.asarray(-np.einsum("...ij,pij->...p", np.einsum(*pair), basis.conj()).imag / len(basis[0]))


@cache
def _present(name: str, angle: int, inverse: bool) -> NDArray[np.intp]:
    terms = _pauli_terms(name, angle, inverse, GENERIC_ANGLES[: len(GATES[name].params)])
    return np.flatnonzero(np.abs(terms) > _ROUNDING)


def _letters(name: str, angle: int, inverse: bool) -> list[str]:
    return [pauli_basis(GATES[name].targets)[0][place] for place in _present(name, angle, inverse)]


def frequencies(gate: Gate, angle: int) -> tuple[float, int]:
    """How an expectation can depend on an angle: the lowest frequency, and the number of its harmonics."""
    waves = {-1, 1} if gate.name == PAULI_ROTATION else _waves(gate.name, angle)
    if gate.all_controls or gate.anticontrols:
        waves = waves | {0}
    gaps = [wave - min(waves) for wave in waves]
    lowest = math.gcd(*gaps) or 1
    return lowest / 2, max(gaps) // lowest


@cache
def _waves(name: str, angle: int) -> set[int]:
    """The k of each wave exp(i k angle/2) in the gate's matrix."""
    count = 2 * _HARMONICS + 1
    shifts = 4 * np.pi * np.arange(count) / count
    spectrum = np.fft.fft(_matrices(name, angle, GENERIC_ANGLES[: len(GATES[name].params)], shifts), axis=0)
    present = np.abs(spectrum).max(axis=(1, 2)) > _ROUNDING * count
    return {round(wave) for wave in np.fft.fftfreq(count, 1 / count)[present]}
