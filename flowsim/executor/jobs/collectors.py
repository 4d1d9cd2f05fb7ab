"""Gather one value of an output from the branches that reach it."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from flowsim.engines.protocol import Outcomes, State, check_listable
from flowsim.executor.jobs import tally
from flowsim.executor.jobs.branch import Branch
from flowsim.executor.jobs.columns import Columns
from flowsim.executor.jobs.results import RawValue
from flowsim.executor.jobs.room import Room

Answer = tuple[RawValue, NDArray[np.float64] | None]
"""A value and, if it is an average over trajectories, its standard error."""


class Collector(Protocol):
    def add(self, load: float, branch: Branch, state: State) -> None:
        """Take a branch that holds `load` of the shots, the trajectories or the probability."""

    def answer(self) -> Answer:
        """The value, once every branch is in."""


class Shots:
    """Counts. Readout error is drawn at the end, for all branches at once."""

    def __init__(self, columns: Columns, rng: np.random.Generator, room: Room) -> None:
        self._columns, self._rng, self._room = columns, rng, room
        self._tallies: dict[tally.Rates, tally.Tally] = defaultdict(lambda: tally.Tally(room))

    def add(self, load: float, branch: Branch, state: State) -> None:
        shots, rng, room = int(load), self._rng, self._room
        counts = self._columns.table(
            branch, shots, lambda qubits: tally.sample(state, qubits, shots, rng, room)
        )
        if branch.records is not None:
            counts = tally.paired([counts, self._columns.recorded(branch.records)], rng, room)
        self._tallies[self._columns.rates(branch)].add(counts)

    def answer(self) -> Answer:
        total = tally.Tally(self._room)
        for rates in list(self._tallies):
            counts = self._tallies.pop(rates).total()
            total.add(tally.misread_counts(counts, rates, self._rng, self._room) if rates else counts)
        return total.total(), None


class Mean:
    """The weighted mean of some numbers that each branch gives, with its spread by Welford's update."""

    def __init__(self, numbers: Callable[[Branch, State], NDArray[np.float64]], sampled: bool) -> None:
        self._numbers, self._sampled = numbers, sampled
        self._load = 0.0
        self._mean: Any = 0.0
        self._squares: Any = 0.0

    def add(self, load: float, branch: Branch, state: State) -> None:
        numbers = self._numbers(branch, state)
        change = numbers - self._mean
        self._load += load
        self._mean = self._mean + change * (load / self._load)
        self._squares = self._squares + load * change * (numbers - self._mean)

    def answer(self) -> Answer:
        return self._mean, _stderr(self._squares, self._load) if self._sampled else None


class Distribution:
    """Every probability of at least `floor`."""

    def __init__(self, columns: Columns, floor: float, sampled: bool, room: Room) -> None:
        self._columns, self._floor, self._sampled, self._room = columns, floor, sampled, room
        self._load = 0.0
        self._sums, self._squares = tally.Tally(room), tally.Tally(room)

    def add(self, load: float, branch: Branch, state: State) -> None:
        table = true_distribution(self._columns, self._floor, branch, state, self._room)
        table = tally.misread_distribution(table, self._columns.rates(branch), self._floor, self._room)
        self._load += load
        self._sums.add(tally.reweighted(table, load * table.weights))
        if self._sampled:
            self._squares.add(tally.reweighted(table, load * table.weights**2))

    def answer(self) -> Answer:
        sums = self._sums.total()
        check_listable(len(sums.weights))
        self._room.check(len(sums.weights), sums.width)
        means = sums.weights / self._load
        kept = means >= self._floor
        value = self._room.keep(Outcomes(sums.packed[kept], means[kept], sums.width))
        if not self._sampled:
            return value, None
        return value, _stderr(self._squares.total().weights - self._load * means**2, self._load)[kept]


def true_distribution(columns: Columns, floor: float, branch: Branch, state: State, room: Room) -> Outcomes:
    """A branch's distribution over the columns, before readout error."""
    return columns.table(branch, 1.0, lambda qubits: room.distribution(state, qubits, floor))


def _stderr(squared_deviations: NDArray[np.float64], count: float) -> NDArray[np.float64]:
    return np.sqrt(np.maximum(squared_deviations, 0) / (count * max(count - 1, 1)))
