"""Bitstrings from all shards, brought together on rank 0 one rank at a time."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import mask_of, moved_bits
from flowsim.methods.statevector import marginals, sampling
from flowsim.methods.statevector.engine import VectorState
from flowsim.methods.statevector.mpi.layout import Layout
from flowsim.methods.statevector.mpi.world import World
from flowsim.outputs.tables import MAX_OUTCOMES, Outcomes, too_many_outcomes

_Part: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Outcomes as integers, and their weights."""

_FLOOR_MARGIN = 1024
"""Where ranks add to one outcome, all that they leave out of it is this much less than the floor."""


class ShardReading:
    """Some qubits of a shard."""

    def __init__(self, world: World, layout: Layout, vector: VectorState, qubits: Sequence[int]) -> None:
        self._world, self._layout, self._vector, self._qubits = world, layout, vector, qubits
        self._local = [place for place, qubit in enumerate(qubits) if qubit in layout.position_of]
        self._spread = [place for place, qubit in enumerate(qubits) if qubit not in layout.position_of]
        self._positions = [layout.position_of[qubits[place]] for place in self._local]
        ones = layout.ones(world.rank)
        self._ones = mask_of(place for place in self._spread if ones >> qubits[place] & 1)
        self._is_summed = len(self._spread) < len(layout.spread)

    def _own_rows(self, bits: NDArray[np.uint8]) -> NDArray[np.bool_]:
        return np.asarray(
            (bits[:, self._spread] == [self._ones >> place & 1 for place in self._spread]).all(axis=1)
        )

    def probabilities(self, bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        values, own = np.zeros(len(bits)), self._own_rows(bits)
        if own.any():
            values[own] = self._vector.probabilities(self._positions, bits[own][:, self._local])
        return self._world.total(values)

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        """For a reading of all qubits."""
        values, own = np.zeros(len(bits), np.complex128), self._own_rows(bits)
        if own.any() and not self._layout.ones(self._world.rank) >> self._layout.qubits:
            local = np.zeros((own.sum(), len(self._layout.local)), np.uint8)
            local[:, self._positions] = bits[own][:, self._local]
            values[own] = self._vector.amplitudes(local)
        return self._world.total(values)

    def distribution(self, floor: float) -> Outcomes:
        own_floor = floor / (self._world.size * _FLOOR_MARGIN) if self._is_summed else floor
        joined = self._joined(self._vector.distribution(self._positions, own_floor), MAX_OUTCOMES)
        kept = joined.weights >= floor
        return Outcomes(joined.packed[kept], joined.weights[kept], joined.width)

    def sample(self, shots: int, rng: np.random.Generator) -> Outcomes:
        """Only rank 0 draws from `rng`: the shots of each rank, and a seed for them."""
        world, is_first = self._world, self._world.rank == 0
        if sampling.is_listable(self._layout.touched.bit_count(), len(self._qubits), shots):
            listed = self.distribution(float(np.finfo(np.float64).tiny))
            return sampling.counts_from(listed, shots, rng) if is_first else listed
        norms = np.array(world.share(self._vector.squared_norm()))
        draws = (rng.multinomial(shots, norms / norms.sum()), rng.integers(1 << 63)) if is_first else None
        world.agree()
        shares, seed = world.broadcast(draws)
        counts = marginals.outcomes_of(np.empty(0, np.int64), np.empty(0, np.int64), len(self._positions))
        if own_shots := int(shares[world.rank]):
            counts = self._vector.sample(
                self._positions, own_shots, np.random.default_rng([seed, world.rank])
            )
        return self._joined(counts, shots)

    def _joined(self, own: Outcomes, most: int) -> Outcomes:
        """On rank 0, all ranks' outcomes. It holds the distinct ones about twice over at most."""
        world = self._world
        keys = moved_bits(own.packed.view(np.int64).ravel(), self._local) | self._ones
        parts: list[_Part] = [(keys, own.weights)]
        merged = len(keys)
        for rank, size in list(enumerate(world.share(len(keys))))[1:]:
            part = parts[0] if world.rank else (np.empty(size, np.int64), np.empty(size, own.weights.dtype))
            for array in part:
                world.carry(array, rank, 0)
            if world.rank:
                continue
            parts.append(part)
            held = sum(len(keys) for keys, _ in parts)
            if held > min(2 * merged, most) or rank == world.size - 1:
                parts = [self._merged(parts)]
                if (merged := len(parts[0][0])) > most:
                    raise too_many_outcomes()
        return marginals.outcomes_of(*parts[0], len(self._qubits))

    def _merged(self, parts: Sequence[_Part]) -> _Part:
        keys, weights = map(np.concatenate, zip(*parts, strict=True))
        if not self._is_summed or not len(keys):
            return keys, weights
        order = keys.argsort(kind="stable")
        return sampling.tally(keys[order], weights[order])
