"""Orders the wires that have no slot yet, so that as much work as possible is done on a small state."""

from collections import Counter

import numpy as np

from flowsim.engines.bits import mask_of, members_of
from flowsim.engines.statevector.graph import Node
from flowsim.engines.statevector.tuning import Tuning


def _birth_order(needs: list[int], wires: list[int]) -> list[int]:
    """Last comes the wire on which the fewest nodes depend, and so on backwards."""
    masks, counts = np.unique(np.array(needs, np.int64), return_counts=True)
    order = []
    while wires:
        blocked = masks >> np.array(wires)[:, None] & 1
        chosen = len(wires) - 1 - int(np.argmin((blocked * counts).sum(axis=1)[::-1]))
        counts = counts * (1 - blocked[chosen])
        order.append(wires.pop(chosen))
    return order[::-1]


def set_levels(nodes: list[Node], live: list[int], tuning: Tuning) -> list[int]:
    """Set each node's level, and return the new wires in the order in which they should get slots."""
    absent = ~mask_of(live)
    new = members_of(mask_of(wire for node in nodes for wire in node.piece.targets) & absent)
    if not new or len(live) + len(new) <= tuning.tile:
        return new
    needs: dict[Node, int] = {}
    for node in nodes:
        needs[node] = node.mask & absent
        for earlier in node.after:
            needs[node] |= needs[earlier]
    order = _birth_order(list(needs.values()), new)
    level_of = {wire: len(live) + 1 + rank for rank, wire in enumerate(order)}
    for node in nodes:
        own = [level_of.get(wire, 0) for wire in node.piece.targets]
        node.level = max([0, *own, *(earlier.level for earlier in node.after)])
    return order


def growth_steps(nodes: list[Node], tuning: Tuning) -> list[int]:
    """The levels at which the state stays for a while, rising. Each opens about a pass's worth of work."""
    counts = Counter(node.level for node in nodes)
    levels = sorted(counts, reverse=True)
    steps, opened = levels[:1], 0
    for level, lower, lowest in zip(levels, levels[1:], [*levels[2:], 0], strict=False):
        if steps[-1] <= tuning.tile:
            break
        opened += counts[level]
        if opened >= 2 * tuning.tile or steps[-1] - lowest > tuning.tile - tuning.low:
            steps.append(lower)
            opened = 0
    return steps[::-1]
