"""Draws shots without copying the state: weigh its leaves, then search only those that were hit."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from flowsim.circuit.bits import moved_bits
from flowsim.methods.statevector import marginals, sizes
from flowsim.methods.statevector.backend import Indices, Leaves, Reals
from flowsim.methods.statevector.sizes import BATCH_SHOTS
from flowsim.methods.statevector.store import Store
from flowsim.outputs.tables import Outcomes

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
    edges = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
    return keys[edges[:-1]], np.diff(edges) if counts is None else np.add.reduceat(counts, edges[:-1])


def _leaves(store: Store) -> Leaves:
    weights, bits = leaf_weights(store)
    numbers = np.flatnonzero(weights)
    return Leaves(bits, numbers, np.append(0, weights[numbers].cumsum()))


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
    """`draw` is a library's sampler, to use in place of the backend's. It gives rising indices in memory."""
    if is_listable(len(store.slot_of), len(qubits), shots):
        return counts_from(marginals.distribution(store, qubits, np.finfo(np.float64).tiny), shots, rng)
    places, device = marginals.places_of(store, qubits), store.backend.device
    draw_keys: Callable[[int, np.random.Generator], Indices] = (
        (lambda count, rng: moved_bits(draw(count, rng), places))
        if draw
        else partial(store.backend.draw, store.buffer, _leaves(store), places)
    )
    keys = counts = np.empty(0, np.int64)
    with device.holding(*sizes.sampling(shots, len(store.slots), bool(device.gpu))):
        for done in range(0, shots, BATCH_SHOTS):
            new_keys, new_counts = tally(draw_keys(min(shots - done, BATCH_SHOTS), rng))
            if done or not store.slot_of.keys() <= set(qubits):
                keys, counts = np.append(keys, new_keys), np.append(counts, new_counts)
                order = keys.argsort()
                keys, counts = tally(keys[order], counts[order])
            else:
                keys, counts = new_keys, new_counts
    return marginals.outcomes_of(keys, counts, len(qubits))
