"""What a measurement or a reset may do to a state."""

import math
from dataclasses import dataclass
from functools import cache
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import Channel
from flowsim.methods.stateful.states import Action
from flowsim.records.settings import Precision


@dataclass(frozen=True)
class Tolerance:
    """What counts as rounding in one precision."""

    probability: float
    """An outcome that is less likely does not happen."""
    distance: float
    """States that are closer are the same."""


TOLERANCES: dict[Precision, Tolerance] = {"double": Tolerance(1e-14, 1e-11), "single": Tolerance(2e-7, 1e-5)}


class Outcome(NamedTuple):
    probability: float
    bit: int
    action: Action | None
    dropped: float = 0.0
    """The probability of what was taken for rounding, and so not followed."""


def measurement(density: Matrix, qubit: int, tolerance: Tolerance, reset: bool = False) -> list[Outcome]:
    """The outcomes that can happen, given the qubit's density matrix. With `reset`, each leaves it at 0."""
    weights = density.diagonal().real.tolist()
    possible = [bit for bit in (0, 1) if weights[bit] > tolerance.probability * sum(weights)]
    total = sum(weights[bit] for bit in possible)
    outcomes = []
    for bit in possible:
        operator = np.zeros((2, 2), np.complex128)
        operator[0 if reset else bit, bit] = 1 / math.sqrt(weights[bit])
        changes = (reset and bit) or abs(weights[1 - bit]) > tolerance.probability**2
        action = methodcaller("apply_operator", operator, (qubit,)) if changes else None
        dropped = 0.0 if possible[1:] else abs(weights[1 - bit]) / total
        outcomes.append(Outcome(weights[bit] / total, bit, action, dropped))
    return outcomes


@cache
def dephasing(qubit: int) -> Action:
    """What a measurement does to a density matrix, if nobody looks at the outcome."""
    return methodcaller("apply_noisy", (Channel((qubit,), (np.diag([1, 0j]), np.diag([0j, 1]))),), {})


def reset(density: Matrix, qubit: int, tolerance: Tolerance) -> list[Outcome]:
    """The same for a reset. A qubit that is not entangled leaves one and the same state either way."""
    outcomes = measurement(density, qubit, tolerance, reset=True)
    if len(outcomes) == 1:
        return outcomes
    (lesser, greater), vectors = np.linalg.eigh(density)
    if lesser > tolerance.probability:
        return outcomes
    own_state = vectors[:, 1] * np.exp(-1j * np.angle(vectors[0, 1]))
    operator = np.outer([1, 0], own_state.conj()) / math.sqrt(greater)
    return [Outcome(1.0, 0, methodcaller("apply_operator", operator, (qubit,)), max(float(lesser), 0.0))]
