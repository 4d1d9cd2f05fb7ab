"""Plans trips through memory for Pauli strings. One trip reads all strings whose flips lie within its tile.

Such a tile need not be a set of slots: it is any subspace of the indices that holds the lowest slots.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import mask_of
from flowsim.methods.statevector.tuning import Tuning

Integers = NDArray[np.int64]

GROUP_TERMS = 256
RUN_BITS = 3
"""A CPU forms the products of 2^3 cells at once, so a tile of fewer than twice as many is not halved."""
_HORIZON = 512


class Trips(NamedTuple):
    """Each term is one part of the sum of conj(bra[i ^ flip]) ket[i] (-1)^|i & signs| over all indices i."""

    inside: Integers
    """For each trip, the index that each position of its tile stands for. An amplitude's is their xor."""
    outside: Integers
    """For each trip, the same for each bit of a tile's number."""
    bounds: Integers
    """Each trip's first group, and then their number."""
    groups: Integers
    """A row for each: its flip over positions, `above`, whether it is imaginary, and its range of terms.

    The sum runs over `j + (j & above)`, which leaves out one position unless `above` is 0.
    """
    masks: Integers
    """Each term's signs, over `tile << positions | j`."""
    order: Integers
    """Each term's number among those that were asked for."""
    weights: NDArray[np.float64]
    """2 for a term of which only half is summed, else 1."""


def plan_trips(
    flips: Integers, signs: Integers, imaginary: NDArray[np.bool_], live: int, tuning: Tuning, is_even: bool
) -> Trips:
    """`is_even`: bra and ket are one state, and each part is the same for an index and for its partner."""
    bits = min(live, tuning.read_tile - (not is_even))
    inside, outside, bounds, groups = [], [], [0], []
    masks, order, weights, done = [], [], [], 0
    for basis, served in _tiles(np.unique(flips), min(tuning.low, bits), bits):
        pivots = [vector.bit_length() - 1 for vector in basis]
        inside.append(basis)
        outside.append([1 << slot for slot in range(live) if slot not in pivots])
        terms = np.flatnonzero(np.isin(flips, served))
        terms = terms[np.lexsort((imaginary[terms], flips[terms]))]
        own = _parities(flips[terms], [1 << pivot for pivot in pivots])
        is_halved = (own >> tuning.lanes != 0) & (is_even and bits - tuning.lanes > RUN_BITS)
        above = np.where(is_halved, -1 << np.maximum(np.frexp(own)[1] - 1, 0), 0)
        within = _parities(signs[terms], basis)
        masks.append(within & ~above | within >> 1 & above | _parities(signs[terms], outside[-1]) << bits)
        for start, stop in group_ranges(own, imaginary[terms]):
            groups.append((own[start], above[start], imaginary[terms[start]], done + start, done + stop))
        bounds.append(len(groups))
        order.append(terms)
        done += len(terms)
        weights.append(1.0 + is_halved)
    tables: list[Any] = [np.array(table, np.int64) for table in (inside, outside, bounds, groups)]
    return Trips(*tables, *map(np.concatenate, (masks, order, weights)))


def group_ranges(flips: Integers, imaginary: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """The runs of terms that agree in both, none longer than GROUP_TERMS."""
    edges = [*np.flatnonzero(np.diff(2 * flips + imaginary, prepend=-1)).tolist(), len(flips)]
    for first, last in pairwise(edges):
        yield from ((start, min(start + GROUP_TERMS, last)) for start in range(first, last, GROUP_TERMS))


def _parities(masks: Integers, vectors: list[int]) -> Integers:
    """Bit k of each result says whether the mask shares an odd number of bits with vector k."""
    shared = np.bitwise_count(masks[:, None] & np.array(vectors, np.int64)).astype(np.int64)
    return np.asarray(((shared & 1) << np.arange(len(vectors))).sum(axis=1))


def _tiles(flips: Integers, low: int, bits: int) -> Iterator[tuple[list[int], Integers]]:
    """Each basis, with the flips that it spans. No vector has the highest bit of another.

    The basis grows by the direction that brings in the most flips.
    """
    while len(flips):
        basis, rest = [1 << slot for slot in range(low)], flips >> low << low
        while len(basis) < bits:
            if len(left := rest[np.flatnonzero(rest)[:_HORIZON]]):
                directions, counts = np.unique(left, return_counts=True)
                vector = int(directions[counts.argmax()])
            else:
                taken = mask_of(vector.bit_length() - 1 for vector in basis)
                vector = ~taken & taken + 1
            pivot = vector.bit_length() - 1
            rest ^= (rest >> pivot & 1) * vector
            basis = [*(other ^ vector * (other >> pivot & 1) for other in basis), vector]
        yield sorted(basis), flips[rest == 0]
        flips = flips[rest != 0]
