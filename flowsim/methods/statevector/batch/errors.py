"""Where the errors of many trajectories fall, and which they are.

All is drawn in the circuit's own order, a fixed number of trajectories at a time. So the draws depend neither
on the schedule nor on the batch.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix, pauli_basis, pauli_matrix, pauli_terms
from flowsim.devices.device import Array
from flowsim.methods.stateful.noise import UnitaryErrors, Unravelling, hazard
from flowsim.methods.statevector.backend import Backend

_MOST_TRAJECTORIES, _MOST_EVENTS = 4096, 1 << 16
_DIGITS = 12
"""Odds are rounded to this, so that rounding in the kernels does not change what is drawn."""


class Events(NamedTuple):
    """A row for each trajectory. One with fewer events than others ends in the number past the last site."""

    sites: NDArray[np.intp]
    draws: NDArray[np.float64]
    """For each event, a uniform number that picks the error."""
    shots: NDArray[np.float64]
    """For each trajectory, one that picks its outcome."""


def draw_events(rates: Sequence[float], count: int, rng: np.random.Generator) -> tuple[int, Iterator[Events]]:
    """How many of the trajectories meet no event, and the events of the others."""
    hazards = np.cumsum([hazard(rate) for rate in rates])
    chance = -math.expm1(-hazards[-1])
    struck = int(rng.binomial(count, chance))
    size = max(min(int(_MOST_EVENTS / (1 + sum(rates))), _MOST_TRAJECTORIES), 1)

    def blocks() -> Iterator[Events]:
        for start in range(0, struck, size):
            rows = min(size, struck - start)
            first = hazards.searchsorted(-np.log1p(-chance * rng.random(rows)), "right")
            columns = [np.minimum(first, len(hazards) - 1)]
            while (columns[-1] < len(hazards)).any():
                passed = hazards[np.minimum(columns[-1], len(hazards) - 1)]
                columns.append(hazards.searchsorted(passed + rng.standard_exponential(rows), "right"))
            sites = np.column_stack(columns)
            yield Events(sites, rng.random(sites.shape), rng.random(rows))

    return count - struck, blocks()


class ErrorMatrices:
    """The errors of one kind of site, as matrices."""

    def __init__(self, errors: Unravelling, width: int) -> None:
        self._errors = errors
        if isinstance(errors, UnitaryErrors):
            self._operators = np.array(
                [pauli_matrix(one) if isinstance(one, str) else one for one in errors.errors]
            )
            self.letters: list[str] = []
            return
        self._operators = errors.kraus
        effects = pauli_terms(errors.kraus.conj().swapaxes(1, 2) @ errors.kraus).real
        needed = np.flatnonzero(abs(effects).max(axis=0) > 1e-16)
        self._effects, self.letters = effects[:, needed], [pauli_basis(width)[0][place] for place in needed]
        """The Pauli strings whose sums decide the odds."""

    def matrices(self, draws: NDArray[np.float64], sums: NDArray[np.float64]) -> Matrix:
        """The error that each draw picks, scaled so that it leaves a state of norm 1."""
        if isinstance(self._errors, UnitaryErrors):
            return self._operators[_picked(self._errors.odds[None], draws)]
        weights = (sums[:, None] * self._effects).sum(axis=2)
        odds = weights / weights.sum(axis=1, keepdims=True)
        odds[:, 0] -= 1 - self._errors.rate
        picked = _picked(np.maximum(np.round(odds, _DIGITS), 0), draws)
        sizes = np.sqrt(weights[np.arange(len(picked)), picked])
        return np.asarray(
            (self._operators[picked].view(np.float64) / sizes[:, None, None]).view(np.complex128)
        )


def _picked(odds: NDArray[np.float64], draws: NDArray[np.float64]) -> NDArray[np.intp]:
    """For each row, the first place where the running sum passes its draw. Never one whose odds are 0."""
    running = odds.cumsum(axis=1)
    return np.asarray((running > draws[:, None] * running[:, -1:]).argmax(axis=1))


def draw_indices(backend: Backend, kets: Array, slots: int, draws: NDArray[np.float64]) -> NDArray[np.int64]:
    """One shot from each of the states: a leaf by its weight, and then an amplitude within it."""
    bits, count = max((slots + 1) // 2, backend.tuning.lanes), len(draws)
    weights = backend.leaf_weights(kets, count << slots - bits, bits).reshape(count, -1)
    leaves, rows = _picked(weights, draws), np.arange(count)
    running, own = weights.cumsum(axis=1), weights[rows, leaves]
    within = np.clip((draws * running[:, -1] - (running[rows, leaves] - own)) / own, 0, 1 - 1e-15)
    window = backend.device.xp.empty((count, 1 << bits), np.complex128)
    backend.read(kets, rows << slots | leaves << bits, np.arange(1 << bits), window)
    amplitudes = backend.device.to_host(window)
    return np.asarray(leaves << bits | _picked(amplitudes.real**2 + amplitudes.imag**2, within))
