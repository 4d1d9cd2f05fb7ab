"""A program's steps as one array of words, for `kernels.cu`.

A step has its numbers of columns and probes, the offset of its mixing, its places, its probes, and for each
pattern a phase, a hash and a basis string. A mixing has the size of its largest group, and for each pattern
the offset of its group, or 0 if the step leaves such a term alone. A group has its size, its patterns and
their matrix.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, count

import numpy as np
from numpy.typing import NDArray

from flowsim.methods.pauli_propagation.program import PackedStep, Words
from flowsim.methods.pauli_propagation.store import hashes_of


def step_table(steps: Sequence[PackedStep], width: int) -> tuple[Words, list[int]]:
    """With the offset of each step. What occurs again is stored once."""
    mixings = {id(step.matrix): step.matrix for step in steps}
    parts = [np.zeros(1, np.uint64), *map(_mixing, mixings.values())]
    offsets = dict(zip(mixings, accumulate(map(len, parts)), strict=False))
    shapes, end = defaultdict(list), sum(map(len, parts))
    for step in {id(step): step for step in steps}.values():
        shapes[step.probes.shape, len(step.basis)].append(step)
    for alike in shapes.values():
        rows = _rows(alike, [offsets[id(step.matrix)] for step in alike], width)
        offsets.update(zip(map(id, alike), count(end, rows.shape[1]), strict=False))
        parts.append(rows.ravel())
        end += rows.size
    return np.concatenate(parts), [offsets[id(step)] for step in steps]


def _rows(steps: Sequence[PackedStep], mixings: Sequence[int], width: int) -> Words:
    """One for each of these steps, which have the same shapes."""
    places, probes = np.array([step.places for step in steps]), np.array([step.probes for step in steps])
    basis, phases = np.array([step.basis for step in steps]), np.array([step.phases for step in steps])
    hashes = hashes_of(basis.ravel(), np.broadcast_to(places[:, None], basis.shape).ravel(), width)
    hashes = np.bitwise_xor.reduce(hashes.reshape(*basis.shape, 2), axis=2)
    patterns = np.concatenate([phases[..., None].astype(np.uint64), hashes, basis], axis=2)
    heads = np.array([(places.shape[1], probes.shape[1], mixing) for mixing in mixings])
    parts = (part.reshape(len(steps), -1).astype(np.uint64) for part in (heads, places, probes, patterns))
    return np.hstack(list(parts))


def _mixing(matrix: NDArray[np.float64]) -> Words:
    """Patterns that only receive come last in their group, and never lead it."""
    size = len(matrix)
    is_linked, acts = (matrix != 0) | (matrix.T != 0), (matrix != np.eye(size)).any(axis=1)
    labels = np.arange(size)
    while ((lower := np.where(is_linked, labels, labels[:, None]).min(axis=1)) < labels).any():
        labels = np.minimum(labels, lower)
    head, groups, end = np.zeros(1 + size, np.uint64), list[Words](), 1 + size
    for label in dict.fromkeys(labels[acts].tolist()):
        leaders = np.flatnonzero((labels == label) & acts)
        members = np.append(leaders, np.flatnonzero((labels == label) & ~acts))
        head[0], head[1 + leaders] = max(head[0], len(members)), end
        groups += [
            np.append(len(members), members).astype(np.uint64),
            matrix[np.ix_(members, members)].ravel().view(np.uint64),
        ]
        end += 1 + len(members) + len(members) ** 2
    return np.concatenate([head, *groups])
