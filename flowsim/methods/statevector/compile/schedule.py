"""Splits a graph into passes, each one trip through memory, and decides where every wire lives."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, takewhile

import numpy as np

from flowsim.circuit.bits import mask_of, members_of
from flowsim.methods.statevector.compile.frontier import Frontier, best_wires, within
from flowsim.methods.statevector.compile.graph import Node, Term
from flowsim.methods.statevector.compile.passes import Pass
from flowsim.methods.statevector.compile.stages import PassDraft
from flowsim.methods.statevector.tuning import PASS_NODES, PASS_TERMS, Tuning

_HORIZON = 400


@dataclass(frozen=True)
class WideStep:
    """A matrix too large for registers, on slots. The state first grows from `live_before` to `live`."""

    offset: int
    targets: tuple[int, ...]
    ones: int
    zeros: int
    live_before: int
    live: int


class Scheduler:
    """`slots[s]` is the wire in slot s. A number past the last qubit is padding, which is always 0."""

    def __init__(self, nodes: list[Node], slots: tuple[int, ...], qubits: int, tuning: Tuning) -> None:
        self._nodes, self._qubits, self._tuning = nodes, qubits, tuning
        new = iter(set_levels(nodes, [wire for wire in slots if wire < qubits], tuning))
        # Lanes are dearer to work on than other slots, so they are given away last.
        self.slots = [wire if wire < qubits else next(new, wire) for wire in reversed(slots)][::-1]
        self._levels = growth_steps(nodes, tuning)
        self._frontier = Frontier(nodes)
        self._applied: set[Term] = set()

    def steps(self) -> Iterator[Pass | WideStep]:
        """Each step as soon as it is settled: a pass needs the next one's wires to choose where it stores."""
        draft: PassDraft | None = None
        while self._frontier.ready:
            nodes = self._next_nodes(draft)
            wires = mask_of(wire for node in nodes for wire in node.piece.targets)
            if draft:
                yield draft.finish(self.slots, wires)
            if nodes:
                self._frontier.finish(nodes)
                draft = self._draft(nodes, wires)
            else:
                draft = None
                yield self._wide_step()
        if draft:
            yield draft.finish(self.slots, 0)
        # With links in one direction only, the graph is freed without waiting for the cycle collector.
        for node in self._nodes:
            node.before.clear()

    def _next_nodes(self, draft: PassDraft | None) -> list[Node]:
        """The next pass's nodes, or none if a wide node is due."""
        while True:
            near = draft.wires if draft and self._tuning.moves else self.slots[: self._tuning.low]
            nodes = self._choose(mask_of(near))
            if len(self._levels) == 1 or (not nodes and self._due_wide_node()):
                return nodes
            # A thin pass is not worth its trip if the state is about to grow only a little.
            if len(nodes) << self._levels[1] - self._levels[0] >= self._tuning.tile:
                return nodes
            del self._levels[0]

    def _choose(self, near: int) -> list[Node]:
        """The low slots will hold wires of `near`, so only the rest of the tile can reach beyond those."""
        tuning, level = self._tuning, self._levels[0]
        size, far = tuning.tile - tuning.lanes, tuning.tile - tuning.low

        def fits(node: Node, wires: int) -> bool:
            small = wires.bit_count() <= size and (wires & ~near).bit_count() <= far
            return small and node.level <= level and node.kind != "wide"

        # With no choice of wires to make, it is enough to see the nodes that a pass can hold.
        horizon = PASS_NODES if self._qubits <= tuning.tile else _HORIZON
        reach = self._frontier.reach(fits, mask_of(self.slots[: tuning.lanes]), horizon)
        nodes, wires = list(reach), 0
        for needed in reach.values():
            wires |= needed
        if nodes and not fits(nodes[0], wires):
            beam = 4 if max(level, len(self.slots)) >= 20 else 1
            nodes = within(reach, best_wires(reach, [1.0] * len(reach), size, near, far, beam)[0])
        totals = accumulate(len(node.terms) + len(node.quiet) for node in nodes[: tuning.nodes])
        return nodes[: len(list(takewhile(PASS_TERMS.__ge__, totals)))]

    def _give_slots(self, wires: int) -> int:
        """Returns how many slots there were before."""
        before = len(self.slots)
        self.slots += members_of(wires & ~mask_of(self.slots))
        return before

    def _draft(self, nodes: list[Node], wires: int) -> PassDraft:
        live_before = self._give_slots(wires)
        low = self._tuning.low
        wanted = sorted(
            range(len(self.slots)), key=lambda slot: slot >= low and not wires >> self.slots[slot] & 1
        )
        tile = sorted(wanted[: self._tuning.tile])
        return PassDraft(nodes, tile, self.slots, live_before, self._applied, self._tuning)

    def _due_wide_node(self) -> Node | None:
        due = (node for node in self._frontier.ready if node.kind == "wide" and node.level <= self._levels[0])
        return next(due, None)

    def _wide_step(self) -> WideStep:
        node = self._due_wide_node()
        assert node is not None, "any other node fits a tile on its own"
        self._frontier.finish([node])
        live_before = self._give_slots(node.mask)
        value, targets, *controls = node.piece
        ones, zeros = (mask_of(map(self.slots.index, members_of(mask))) for mask in controls)
        slots = tuple(map(self.slots.index, targets))
        return WideStep(value.offset, slots, ones, zeros, live_before, len(self.slots))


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


@lru_cache(256)
def slot_of(slots: tuple[int, ...], qubits: int) -> dict[int, int]:
    """For each qubit that has one."""
    return {qubit: slot for slot, qubit in enumerate(slots) if qubit < qubits}


def with_slots_for(wanted: Iterable[int], slots: tuple[int, ...], qubits: int) -> tuple[int, ...]:
    """Qubits that have none take the padding first."""
    new = iter([qubit for qubit in wanted if qubit not in slot_of(slots, qubits)])
    return (*[qubit if qubit < qubits else next(new, qubit) for qubit in slots], *new)
