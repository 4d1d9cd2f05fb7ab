"""Gates on disjoint pairs of neighbouring sites, applied and split as batches."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from flowsim.circuit.gates import Matrix
from flowsim.devices.device import Array
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Algebra, Reals
from flowsim.methods.mps.algebra.workspace import aligned
from flowsim.methods.mps.factoring import Bases, leading_bases
from flowsim.methods.mps.truncation import Rule

Shape = tuple[int, int, int]
"""A pair's left, middle and right bond."""

_THREADED_SIDE = 32
"""Below this side the interpreter takes the time, and CPU threads would only wait for each other."""


class Pair(NamedTuple):
    """A gate on `site` and the next one."""

    site: int
    gate: Matrix
    shape: Shape

    @property
    def rank(self) -> int:
        """The most Schmidt values that the gate can leave."""
        left, middle, right = self.shape
        return min(2 * left, 4 * middle, 2 * right)


class Batch(NamedTuple):
    """Pairs that are padded to one shape."""

    pairs: Sequence[Pair]
    shape: Shape
    buffer_bytes: int
    library_bytes: int


class Splitter:
    """Updates pairs in Hastings' form, which never divides by a Schmidt value.

    With C the gated pair and S the Schmidt values on its left, the leading right singular vectors V of S C
    give the new tensors C V and V^H. Nothing outside the pair changes, so a layer's pairs are independent.
    """

    def __init__(self, algebra: Algebra, driver: str, dtype: DTypeLike) -> None:
        self.algebra, self.driver = algebra, driver
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self._tries_gram = driver in ("auto", "gram")

    def split_layer(
        self, tensors: list[Array], values: list[Reals], pairs: Sequence[Pair], rule: Rule
    ) -> dict[int, float]:
        """Replace each pair's tensors and the values between them. Returns the dropped weight by site."""
        workspace, dropped = self.algebra.workspace, {}
        batches, lanes = self._plan(pairs, rule)
        lane_bytes = max(batch.buffer_bytes for batch in batches)

        def split(lane: int, batch: Batch) -> None:
            with workspace.lane(lane, lane_bytes):
                dropped.update(self._split_batch(tensors, values, batch, rule))
            self.algebra.tidy()

        self.algebra.lanes.share(sorted(batches, key=lambda batch: -batch.buffer_bytes), split, lanes)
        return dropped

    def close(self) -> None:
        self.algebra.close()

    def _plan(self, pairs: Sequence[Pair], rule: Rule) -> tuple[list[Batch], int]:
        """Batches and a number of lanes for which there is room, and a buffer that holds them."""
        algebra, workspace = self.algebra, self.algebra.workspace
        bond = max(max(pair.shape) for pair in pairs)
        room = workspace.room(set_aside=self._growth_bytes(pairs, rule))
        budget = min(room, sizes.batch_bytes(bond, len(pairs), algebra.on_gpu, algebra.device.threads))
        groups: dict[Hashable, list[Pair]] = defaultdict(list)
        for pair in pairs:
            groups[self._group(pair)].append(pair)
        for lanes in range(min(self._most_lanes(2 * bond), len(pairs)), 0, -1):
            batches = [batch for group in groups.values() for batch in self._batches(group, budget, lanes)]
            buffer_bytes = max(batch.buffer_bytes for batch in batches)
            library_bytes = max(batch.library_bytes for batch in batches)
            if lanes * (buffer_bytes + library_bytes) <= budget:
                break
        lanes = min(lanes, len(batches))
        workspace.reserve(lanes * buffer_bytes, at_most=max(room - lanes * library_bytes, buffer_bytes))
        return batches, lanes

    def _growth_bytes(self, pairs: Sequence[Pair], rule: Rule) -> int:
        """The most that the tensors can grow by, with a new pair standing beside the old one in each lane."""
        growth = largest = 0
        for pair in pairs:
            (left, middle, right), bond = pair.shape, min(pair.rank, rule.cap)
            growth += 2 * (left + right) * max(bond - middle, 0)
            largest = max(largest, 2 * (left + right) * bond)
        return (
            growth + largest * min(len(pairs), self._most_lanes(sizes.LARGE_SIDE + 1))
        ) * self.dtype.itemsize

    def _most_lanes(self, side: int) -> int:
        is_worth_lanes = side > sizes.LARGE_SIDE if self.algebra.on_gpu else side >= _THREADED_SIDE
        return self.algebra.lanes.most if is_worth_lanes else 1

    def _group(self, pair: Pair) -> Hashable:
        """On a GPU a call costs more than some padding, so shapes of a similar size go together."""
        if self.algebra.on_gpu and self._tries_gram:
            return (max(pair.shape[0], pair.shape[2], 64) - 1).bit_length()
        return pair.shape

    def _batches(self, group: list[Pair], budget: int, lanes: int) -> list[Batch]:
        """The group in batches that fit a lane. Each is sized by its own shape: a smaller may need more."""
        count = -(-len(group) // lanes)
        if 2 * max(pair.shape[2] for pair in group) > sizes.LARGE_SIDE:
            count = 1
        parts = 1 + (len(group) - 1) // count
        while True:
            count = -(-len(group) // parts)
            batches = [self._batch(group[start : start + count]) for start in range(0, len(group), count)]
            largest = max(batch.buffer_bytes + batch.library_bytes for batch in batches)
            if count == 1 or largest <= budget // lanes:
                return batches
            parts = max(parts + 1, parts * largest // max(budget // lanes, 1))

    def _batch(self, pairs: Sequence[Pair]) -> Batch:
        left, middle, right = map(max, zip(*(pair.shape for pair in pairs), strict=True))
        shape = left, middle, right
        buffer_bytes, library_bytes = sizes.temporary_bytes(len(pairs), *shape), 0
        if self._tries_gram:
            buffer_bytes += self.algebra.eigh_request(len(pairs), 2 * right).device
        if not (self.algebra.solves_in_buffer and self._tries_gram):
            side = 2 * max(left, right)
            library_bytes = sizes.library_bytes((len(pairs), side, 2 * right), self.algebra.on_gpu)
        return Batch(pairs, shape, aligned(buffer_bytes), library_bytes)

    def _split_batch(
        self, tensors: list[Array], values: list[Reals], batch: Batch, rule: Rule
    ) -> dict[int, float]:
        algebra, (left, _, right) = self.algebra, batch.shape
        gated = self._gated(tensors, batch)
        bases = self._bases(tensors, values, batch, gated, rule)
        rows = bases.rows[:, : int(bases.kept.max())]
        firsts = algebra.matmul(gated.reshape(-1, 2 * left, 2 * right), rows, "right")
        for index, (site, _, (own_left, _, own_right)) in enumerate(batch.pairs):
            values[site + 1], factor = bases.schmidt(index)
            bond = len(values[site + 1])
            first = firsts[index].reshape(left, 2, -1)[:own_left, :, :bond]
            second = rows[index].reshape(-1, 2, right)[:bond, :, :own_right]
            tensors[site] = algebra.kept(first, self.dtype, factor)
            tensors[site + 1] = algebra.kept(second, self.dtype)
        return dict(zip((pair.site for pair in batch.pairs), bases.dropped.tolist(), strict=True))

    def _gated(self, tensors: list[Array], batch: Batch) -> Array:
        """Each pair joined, with its gate applied."""
        algebra, count, (left, middle, right) = self.algebra, len(batch.pairs), batch.shape
        gated = algebra.empty((count, left, 4, right))
        with algebra.workspace.scope():
            firsts = self._stacked([tensors[pair.site] for pair in batch.pairs], (left, 2, middle))
            seconds = self._stacked([tensors[pair.site + 1] for pair in batch.pairs], (middle, 2, right))
            joined = algebra.matmul(firsts.reshape(count, -1, middle), seconds.reshape(count, middle, -1))
            algebra.mix(np.array([pair.gate for pair in batch.pairs]), joined.reshape(gated.shape), gated)
        return gated

    def _stacked(self, tensors: list[Array], shape: tuple[int, int, int]) -> Array:
        if len(tensors) == 1:
            return self.algebra.widened(tensors[0])
        is_ragged = any(tensor.shape != shape for tensor in tensors)
        stack = (self.algebra.zeros if is_ragged else self.algebra.empty)((len(tensors), *shape))
        for index, tensor in enumerate(tensors):
            self.algebra.assign(stack[index, : tensor.shape[0], :, : tensor.shape[2]], tensor)
        return stack

    def _bases(
        self, tensors: list[Array], values: list[Reals], batch: Batch, gated: Array, rule: Rule
    ) -> Bases:
        """The split itself, which is all that another library replaces."""
        count, left, _, right = gated.shape
        scales = np.zeros((count, left, 1, 1))
        for index, pair in enumerate(batch.pairs):
            scales[index, : pair.shape[0], 0, 0] = values[pair.site]
        weighted = self.algebra.copied(gated, scales).reshape(count, 2 * left, 2 * right)
        ranks = np.array([pair.rank for pair in batch.pairs])
        return leading_bases(self.algebra, weighted, ranks, rule, self.driver)
