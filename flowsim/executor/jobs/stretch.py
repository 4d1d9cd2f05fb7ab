"""Gates with noise between them, laid out so that trajectories share their work and their schedules."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from flowsim.circuit.block import Block
from flowsim.circuit.operations import UNITARY, Channel, Gate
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
        self.pieces: list[Sequence[Gate]] = []
        self.sites: list[Site] = []
        self._blocks: dict[tuple[int, int], Block] = {}
        self._error_blocks: dict[tuple[UnitaryErrors, int, tuple[int, ...]], Block] = {}
        distinct = {id(one.kraus): one.kraus for one in operations if isinstance(one, Channel)}
        unravelled = {key: unravel(kraus, may_shrink) for key, kraus in distinct.items()}
        for gates, channels in _layers(operations):
            self.pieces.append(gates)
            for channel in channels:
                self._add_site(channel.qubits, unravelled[id(channel.kraus)])
        self.shrunk_qubit = next((site.qubits[0] for site in self.sites if site.stop > site.start), None)
        """A qubit on which a gate of the error-free path is not unitary, if there is one."""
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

    def error_block(self, errors: UnitaryErrors, error: int, qubits: tuple[int, ...]) -> Block:
        key = errors, error, qubits
        if key not in self._error_blocks:
            self._error_blocks[key] = Block(errors.gates(error, qubits))
        return self._error_blocks[key]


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
