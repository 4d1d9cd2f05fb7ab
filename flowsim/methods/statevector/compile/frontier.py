"""Which nodes can run next, and which few wires let the most of them run."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from flowsim.methods.statevector.compile.graph import Node
from flowsim.methods.statevector.tuning import PASS_NODES

Reach: TypeAlias = dict[Node, int]
"""Nodes in a valid order, each with the wires that it and its unfinished ancestors target."""


class Frontier:
    """The unfinished nodes of a graph or of one pass."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._waiting = dict.fromkeys(nodes, 0)
        for node in self._waiting:
            for later in node.before:
                if later in self._waiting:
                    self._waiting[later] += 1
        self.ready = [node for node, count in self._waiting.items() if not count]

    def reach(self, fits: Callable[[Node, int], bool], ignored: int, most: int = PASS_NODES) -> Reach:
        """The nodes that could run, given all the wires that `fits` accepts. `ignored` wires cost nothing."""
        found: Reach = {}
        inherited: Reach = {}
        left: dict[Node, int] = {}
        waiting, queue = self._waiting, list(self.ready)
        for node in queue:
            wires = inherited.get(node, 0) | node.mask & ~ignored
            if not fits(node, wires):
                continue
            found[node] = wires
            if len(found) == most:
                break
            for later in node.before:
                if later in waiting:
                    inherited[later] = inherited.get(later, 0) | wires
                    left[later] = left.get(later, waiting[later]) - 1
                    if not left[later]:
                        queue.append(later)
        return found

    def finish(self, nodes: Iterable[Node]) -> None:
        waiting = self._waiting
        for node in nodes:
            del waiting[node]
            for later in node.before:
                if later in waiting:
                    waiting[later] -= 1
                    if not waiting[later]:
                        self.ready.append(later)
        self.ready = [node for node in self.ready if node in waiting]


def within(reach: Reach, wires: int) -> list[Node]:
    return [node for node, needed in reach.items() if not needed & ~wires]


def greedy_wires(reach: Reach, size: int) -> int:
    """At most `size` wires, taken by the most nodes gained for each wire."""
    counts = Counter(reach.values())
    chosen = 0
    while True:
        missing: Counter[int] = Counter()
        for needed, count in counts.items():
            if needed & ~chosen and (needed | chosen).bit_count() <= size:
                missing[needed & ~chosen] += count
        if not missing:
            return chosen
        gains = {
            extra: sum([count for other, count in missing.items() if not other & ~extra]) / extra.bit_count()
            for extra in missing
        }
        chosen |= max(gains, key=gains.__getitem__)


def best_wires(reach: Reach, weights: list[float], size: int, near: int, far: int, beam: int) -> list[int]:
    """The best sets that a beam search finds of at most `size` wires, at most `far` outside `near`."""
    needs, places = np.unique(np.array(list(reach.values()), np.int64), return_inverse=True)
    worth = np.bincount(places, weights)
    pool = np.zeros(1, np.int64)
    scored: list[tuple[float, int]] = []
    for count in range(size + 1):
        sizes = np.bitwise_count(pool)
        sets, pool = np.unique(pool[sizes == count]), pool[sizes > count]
        if not len(sets):
            continue
        scores = np.einsum("ij,j", (needs & ~sets[:, None]) == 0, worth)
        best = np.argsort(-scores, kind="stable")[:beam]
        scored += zip(scores[best].tolist(), sets[best].tolist(), strict=True)
        grown = (sets[best, None] | needs).ravel()
        sizes = np.bitwise_count(grown)
        pool = np.append(
            pool, grown[(sizes > count) & (sizes <= size) & (np.bitwise_count(grown & ~near) <= far)]
        )
    return [wires for _, wires in sorted(scored, key=lambda pair: -pair[0])[:beam]]
