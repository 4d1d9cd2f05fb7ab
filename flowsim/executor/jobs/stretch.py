"""Gates with noise between them, laid out so that trajectories share their work and their schedules."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.block import Block
from flowsim.circuit.gates import PAULI, Matrix
from flowsim.circuit.operations import UNITARY, Channel, Gate
from flowsim.engines.protocol import State
from flowsim.executor.jobs.states import Action
from flowsim.executor.jobs.unravelling import KrausErrors, UnitaryErrors, Unravelling, hazard, unravel


class Site(NamedTuple):
    """A place where an error may strike. It then stands in for the pieces from `start` up to `stop`."""

    qubits: tuple[int, ...]
    errors: Unravelling
    start: int
    stop: int


class Stretch:
    """The error-free path, cut into pieces at the sites of its channels.

    A channel waits until a gate needs one of its qubits, so a whole layer is one piece. Any range of
    pieces is covered by a few Blocks from one fixed set, and so no trajectory is scheduled anew.
    """

    def __init__(self, operations: Sequence[Gate | Channel], may_shrink: bool) -> None:
        self.operations = operations
        self.pieces: list[Sequence[Gate]] = []
        self.sites: list[Site] = []
        self._blocks: dict[tuple[int, int], Block] = {}
        self._unitary_errors: dict[tuple[UnitaryErrors, tuple[int, ...], int], Action] = {}
        distinct = {id(one.kraus): one.kraus for one in operations if isinstance(one, Channel)}
        unravelled = {key: unravel(kraus, may_shrink) for key, kraus in distinct.items()}
        for gates, channels in _layers(operations):
            self.pieces.append(gates)
            for channel in channels:
                self._add_site(channel.qubits, unravelled[id(channel.kraus)])
        self._shrunk_qubit = next((site.qubits[:1] for site in self.sites if site.stop > site.start), ())
        self._hazards = [0.0, *accumulate(hazard(site.errors.rate) for site in self.sites)]

    def _add_site(self, qubits: tuple[int, ...], errors: Unravelling) -> None:
        start = len(self.pieces)
        if isinstance(errors, KrausErrors) and errors.rate < 1:
            self.pieces.append([Gate(UNITARY, qubits, matrix=errors.kraus[0])])
        if errors.rate > 0:
            self.sites.append(Site(qubits, errors, start, len(self.pieces)))

    def gates(self) -> Iterator[Gate]:
        return chain.from_iterable(self.pieces)

    def next_strike(self, first: int, shots: int, rng: np.random.Generator) -> tuple[int, int] | None:
        """The first site, from `first` on, where any of `shots` trajectories is struck, and how many are.

        Site by site and trajectory by trajectory, the hazard up to the first strike is exponential.
        """
        reached = self._hazards[first] + rng.standard_exponential() / shots
        index = bisect_right(self._hazards, reached) - 1
        if index >= len(self.sites):
            return None
        if shots == 1:
            return index, 1
        low, high = self._hazards[index : index + 2]
        spared = min(math.floor(shots * (reached - low) / (high - low)), shots - 1)
        rate = min(self.sites[index].errors.rate, 1.0)
        return index, 1 + int(rng.binomial(shots - spared - 1, rate))

    def blocks(self, start: int, stop: int) -> Iterator[Block]:
        """Blocks for the pieces from `start` up to `stop`: aligned ranges of a power of two, made once."""
        count = len(self.pieces)
        while start < stop:
            size = start & -start or 1 << count.bit_length()
            while min(start + size, count) > stop:
                size //= 2
            span = start, min(start + size, count)
            if span not in self._blocks:
                self._blocks[span] = Block(chain.from_iterable(self.pieces[slice(*span)]))
            yield self._blocks[span]
            start += size

    def errors_at(self, site: Site, state: State) -> tuple[NDArray[np.float64], Callable[[int], Action]]:
        """The odds of each error where a site is struck, and a function to the action of each."""
        errors, qubits = site.errors, site.qubits
        if isinstance(errors, UnitaryErrors):
            return errors.odds, partial(self._unitary_error, errors, qubits)
        weights = errors.weights(state.density_matrix(qubits))
        return errors.odds(weights), lambda error: _scaled(errors.kraus[error], weights[error], qubits)

    def _unitary_error(self, errors: UnitaryErrors, qubits: tuple[int, ...], error: int) -> Action:
        key = errors, qubits, error
        if key not in self._unitary_errors:
            self._unitary_errors[key] = methodcaller("apply", Block(errors.gates(error, qubits)), {})
        return self._unitary_errors[key]

    def normalising(self, state: State) -> Action | None:
        """What restores the norm at the end, if gates of the error-free path shrink it."""
        if not self._shrunk_qubit:
            return None
        return _scaled(PAULI["I"], state.density_matrix(self._shrunk_qubit).trace().real, self._shrunk_qubit)


def _scaled(operator: Matrix, squared_norm: float, qubits: tuple[int, ...]) -> Action:
    return methodcaller("apply_operator", operator / math.sqrt(squared_norm), qubits)


def _layers(operations: Sequence[Gate | Channel]) -> Iterator[tuple[list[Gate], list[Channel]]]:
    gates: list[Gate] = []
    channels: list[Channel] = []
    waiting: set[int] = set()
    for operation in operations:
        if isinstance(operation, Channel):
            channels.append(operation)
            waiting.update(operation.qubits)
            continue
        if not waiting.isdisjoint(operation.support):
            yield gates, channels
            gates, channels, waiting = [], [], set()
        gates.append(operation)
    yield gates, channels
