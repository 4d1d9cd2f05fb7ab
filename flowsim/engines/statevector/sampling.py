"""Draws shots without copying the state: weigh its leaves, then search only those that were hit."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from flowsim.engines.protocol import Outcomes
from flowsim.engines.statevector import marginals
from flowsim.engines.statevector.backend import Indices, Reals
from flowsim.engines.statevector.store import Store

BATCH_SHOTS = 1 << 20
MAX_LEAVES_BITS = 16
_LEAST_LEAF_BITS = 8
_FEW_BITS = 10


def leaf_weights(store: Store) -> tuple[Reals, int]:
    """The squared norms of the state's leaves, without its factor, and the slots in a leaf."""
    slots = len(store.slots)
    leaf_bits = min(slots, max(slots - MAX_LEAVES_BITS, _LEAST_LEAF_BITS))
    return store.backend.leaf_weights(store.buffer, 1 << slots - leaf_bits, leaf_bits), leaf_bits


def tally(keys: Indices, counts: np.ndarray | None = None) -> tuple[Indices, np.ndarray]:
    """Adds up the counts of equal neighbours."""
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    return keys[starts], np.diff(starts, append=len(keys)) if counts is None else np.add.reduceat(
        counts, starts
    )


def _draw(store: Store, weights: Reals, leaf_bits: int, shots: int, rng: np.random.Generator) -> Indices:
    """Indices in memory, with equal ones together."""
    leaves = np.flatnonzero(weights)
    ends = weights[leaves].cumsum()
    # The running sums of exponential gaps are uniform draws that come already sorted.
    depths = rng.standard_exponential(shots + 1)
    np.cumsum(depths, out=depths)
    depths *= ends[-1] / depths[-1]
    depths = depths[:-1]
    starts = np.concatenate([[0], depths.searchsorted(ends[:-1]), [shots]])
    hits = np.diff(starts)
    depths -= np.concatenate([[0], ends[:-1]]).repeat(hits)
    return store.backend.locate(
        store.buffer, leaf_bits, leaves[hits > 0], np.append(starts[:-1][hits > 0], shots), depths
    )


def is_listable(live: int, width: int, shots: int) -> bool:
    """Whether shots are better drawn from a list of all outcomes, for `width` of `live` qubits."""
    return not shots or live <= _FEW_BITS or (shots >> live > 0 and width <= 20)


def counts_from(outcomes: Outcomes, shots: int, rng: np.random.Generator) -> Outcomes:
    # In the outcomes' own order the counts do not depend on how the device lays the qubits out.
    order = outcomes.packed.view(np.int64).ravel().argsort()
    counts = rng.multinomial(shots, outcomes.weights[order] / outcomes.weights.sum())
    return Outcomes(outcomes.packed[order[counts > 0]], counts[counts > 0], outcomes.width)


def sample(
    store: Store,
    qubits: Sequence[int],
    shots: int,
    rng: np.random.Generator,
    draw: Callable[[int, np.random.Generator], Indices] | None = None,
) -> Outcomes:
    """`draw` is a library's sampler, to use in place of `_draw`."""
    if is_listable(len(store.slot_of), len(qubits), shots):
        return counts_from(marginals.distribution(store, qubits, np.finfo(np.float64).tiny), shots, rng)
    draw = draw or partial(_draw, store, *leaf_weights(store))
    keys = counts = np.empty(0, np.int64)
    for done in range(0, shots, BATCH_SHOTS):
        indices, new_counts = tally(draw(min(shots - done, BATCH_SHOTS), rng))
        new_keys = marginals.keys_of(store, qubits, indices)
        if done or not store.slot_of.keys() <= set(qubits):
            keys, counts = np.append(keys, new_keys), np.append(counts, new_counts)
            order = keys.argsort()
            keys, counts = tally(keys[order], counts[order])
        else:
            keys, counts = new_keys, new_counts
    return marginals.outcomes_of(keys, counts, len(qubits))
