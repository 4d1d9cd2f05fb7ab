"""A program's steps as one array of words, for `kernels.cu`.

A step has its numbers of columns and probes, the offset of its mixing, its places, its probes, and for each
pattern a phase, a hash and a basis string. A mixing has the size of its largest group, and for each pattern
the offset of its group, or 0 if the step leaves such a term alone. A group has its size, its patterns and
their matrix.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flowsim.methods.pauli_propagation.program import PackedStep, Words
from flowsim.methods.pauli_propagation.store import hashes_of


def step_table(steps: Sequence[PackedStep], width: int) -> tuple[Words, list[int]]:
    """With the offset of each step. What occurs again is stored once."""
    parts: list[Words] = []
    offsets: dict[int, int] = {}
    end = 0
    for step in steps:
        if id(step.matrix) not in offsets:
            offsets[id(step.matrix)] = end
            parts.append(_mixing(step.matrix))
            end += len(parts[-1])
        if id(step) not in offsets:
            offsets[id(step)] = end
            head = np.array(
                [len(step.places), len(step.probes), offsets[id(step.matrix)], *step.places.tolist()],
                np.uint64,
            )
            patterns = np.empty((len(step.basis), 3 + len(step.places)), np.uint64)
            patterns[:, 0], patterns[:, 3:] = step.phases, step.basis
            patterns[:, 1:3] = hashes_of(step.basis, step.places, width)
            parts += [head, step.probes.ravel(), patterns.ravel()]
            end += head.size + step.probes.size + patterns.size
    return np.concatenate([*parts, np.zeros(1, np.uint64)]), [offsets[id(step)] for step in steps]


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
