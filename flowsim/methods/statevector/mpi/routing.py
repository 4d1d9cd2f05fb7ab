"""Orders a block's gates into legs that need no traffic, with as few exchanges between them as can be found.

Each leg takes every gate that its layout and the order of the gates allow. When none is left, the qubits to
spread next are those that hold up the fewest of the coming gates.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import mask_of, members_of
from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Block, Gate
from flowsim.methods.statevector.compile.tape import is_unitary
from flowsim.methods.statevector.mpi.gates import moved_qubits, narrowed, renamed, restricted
from flowsim.methods.statevector.mpi.layout import Exchange, Layout

LEG_GATES = 2048
"""The furthest that the router looks ahead, and the longest that the ranks go without a word."""

_BEAM = 16


class Leg(NamedTuple):
    """An exchange, which may move nothing, and then gates. They name qubits as the block began with them."""

    exchange: Exchange
    layout: Layout
    gates: list[Gate]
    opening: Sequence[Gate] = ()
    """One-qubit gates on spread qubits of a new state, which only set each rank's factor."""


class Route(NamedTuple):
    legs: list[Leg]
    end: Layout


class _Item(NamedTuple):
    gate: Gate
    moves: int
    support: int


def route(gates: Iterable[Gate], layout: Layout) -> Route:
    """A swap only trades names, so it costs nothing wherever its qubits lie."""
    wire_of = list(range(len(layout.local) + len(layout.spread)))
    items = list(_items(gates, wire_of, len(layout.local)))
    legs = list(_Router(items, layout).legs())
    last = legs[-1].layout if legs else layout
    name = {wire: qubit for qubit, wire in enumerate(wire_of)}
    local, spread = (tuple(name[wire] for wire in wires) for wires in (last.local, last.spread))
    touched = mask_of(name[wire] for wire in members_of(last.touched))
    return Route(legs, replace(last, local=local, spread=spread, touched=touched))


def _items(gates: Iterable[Gate], wire_of: list[int], width: int) -> Iterator[_Item]:
    has_swapped = False
    for whole in gates:
        if whole.name == "swap" and len(whole.support) == 2:
            first, second = whole.qubits
            wire_of[first], wire_of[second], has_swapped = wire_of[second], wire_of[first], True
            continue
        for gate in narrowed(renamed(whole, wire_of) if has_swapped else whole, width):
            yield _Item(gate, moved_qubits(gate), mask_of(gate.support))


class _Router:
    def __init__(self, items: list[_Item], layout: Layout) -> None:
        self._pending, self._layout = deque(items), layout
        self._first_moves = {
            qubit: turn
            for turn, item in reversed(list(enumerate(items[:LEG_GATES])))
            for qubit in members_of(item.moves)
        }

    def legs(self) -> Iterator[Leg]:
        if self._layout.is_new and self._pending:
            yield self._opening_leg()
        while self._pending:
            first = self._pending[0].moves
            is_stuck = first & self._layout.spread_mask
            yield self._leg(self._choose(self._pending, first) if is_stuck else self._layout.spread)

    def _opening_leg(self) -> Leg:
        """Any layout is free at the start, and so is a spread qubit until a gate joins it to another."""
        joined, lone, rest = 0, [], []
        for item in self._pending:
            is_lone = len(item.gate.qubits) == item.support.bit_count() == 1 and not item.support & joined
            joined |= 0 if is_lone else item.support
            lone.append(is_lone)
            rest += [] if is_lone else [item]
        spread = self._choose(rest, 0)
        mask = mask_of(spread)
        free = [is_lone and item.support & mask for item, is_lone in zip(self._pending, lone, strict=True)]
        opening = [item for item, is_free in zip(self._pending, free, strict=True) if is_free]
        self._pending = deque(item for item, is_free in zip(self._pending, free, strict=True) if not is_free)
        leg = self._leg(spread)
        self._layout = self._layout.touching(_union(item.moves for item in opening))
        return leg._replace(layout=self._layout, opening=[item.gate for item in opening])

    def _leg(self, spread: Iterable[int]) -> Leg:
        layout, exchange = self._layout.spreading(spread)
        taken, held = [], []
        moved, read, every = 0, layout.spread_mask, (1 << layout.qubits) - 1
        for _ in range(LEG_GATES):
            if not self._pending or moved == every:
                break
            item = self._pending.popleft()
            if item.moves & read or item.support & moved:
                held.append(item)
                moved, read = moved | item.moves, read | item.support
            else:
                taken.append(item)
        self._pending.extendleft(reversed(held))
        self._layout = layout.touching(_union(item.moves for item in taken))
        return Leg(exchange, self._layout, [item.gate for item in taken])

    def _choose(self, items: Iterable[_Item], wanted: int) -> list[int]:
        """The qubits to spread, by a beam search. Those of the mask `wanted` must be local."""
        layout = self._layout
        allowed = [qubit for qubit in range(layout.qubits) if not wanted >> qubit & 1]
        padding = [qubit for qubit in (*layout.spread, *layout.local) if qubit >= layout.qubits]
        if len(allowed) <= len(layout.spread):
            return (allowed + padding)[: len(layout.spread)]
        needs, counts = np.unique(np.array([0, *_needs(items, layout)], np.int64), return_counts=True)
        cost = self._costs()
        beam = {0: 0.0}
        for _ in layout.spread:
            grown = {
                chosen | 1 << qubit: total + cost[qubit]
                for chosen, total in beam.items()
                for qubit in allowed
                if not chosen >> qubit & 1
            }
            masks: NDArray[np.int64] = np.array(list(grown), np.int64)
            held_up = (masks[:, None] & needs != 0) @ counts
            best = masks[np.lexsort((list(grown.values()), held_up))[:_BEAM]].tolist()
            beam = {mask: grown[mask] for mask in best}
        return members_of(next(iter(beam)))

    def _costs(self) -> list[float]:
        """What breaks a tie: a qubit should stay where it is, and be needed late if the block comes again."""
        layout = self._layout
        return [
            (not layout.spread_mask >> qubit & 1) * (1e-6 if layout.is_new else 2)
            - self._first_moves.get(qubit, LEG_GATES) / LEG_GATES
            for qubit in range(layout.qubits)
        ]


def _needs(items: Iterable[_Item], layout: Layout) -> Iterator[int]:
    """For each gate that some layout allows, the qubits that it and the gates that it waits for move."""
    after_move, after_use = [0] * layout.qubits, [0] * layout.qubits
    room, hopeless, every = len(layout.local), 0, (1 << layout.qubits) - 1
    for _, moves, support in islice(items, LEG_GATES):
        qubits, needs = members_of(support), moves
        for qubit in qubits:
            needs |= after_use[qubit] if moves >> qubit & 1 else after_move[qubit]
        for qubit in qubits:
            after_use[qubit] |= needs
            if moves >> qubit & 1:
                after_move[qubit] = needs
        if needs.bit_count() <= room:
            yield needs
        elif (hopeless := hopeless | moves) == every:
            return


def _union(masks: Iterable[int]) -> int:
    union = 0
    for mask in masks:
        union |= mask
    return union


KEPT_ROUTES = 8
KEPT_ROUTE_GATES = 4096
"""A block keeps a route for each of the last few layouts that it met, or for just one if it is long."""


class OwnLeg(NamedTuple):
    exchange: Exchange
    block: Block
    """Over positions."""
    opening: list[tuple[list[Gate], int]] | None
    """For a new state: the gates that each spread qubit begins with, and its value on this rank."""

    def factor(self, values: Values) -> complex:
        """The amplitude of this rank's setting of the spread qubits, after the opening."""
        factor = 1 + 0j
        for gates, bit in self.opening or ():
            vector = np.array([1, 0j])
            for gate in gates:
                vector = gate.target_matrix(values) @ vector
            factor *= complex(vector[bit])
        return factor


class OwnRoute(NamedTuple):
    legs: Sequence[OwnLeg]
    end: Layout
    is_unitary: bool


def own_route(block: Block, layout: Layout, rank: int) -> OwnRoute:
    kept: dict[Layout, OwnRoute] = block.derived.setdefault(OwnRoute, {})
    if layout not in kept:
        if kept and (len(kept) == KEPT_ROUTES or len(kept) * len(block.gates) > KEPT_ROUTE_GATES):
            del kept[next(iter(kept))]
        legs, end = route(block.gates, layout)
        own = [_own_leg(leg, rank, layout.is_new and not turn) for turn, leg in enumerate(legs)]
        unitary = all(gate.matrix is None or is_unitary(gate.matrix) for gate in block.gates)
        kept[layout] = OwnRoute(own, end, unitary)
    return kept[layout]


def _own_leg(leg: Leg, rank: int, is_first: bool) -> OwnLeg:
    layout = leg.layout
    ones = layout.ones(rank)
    parts = (part for gate in leg.gates for part in restricted(gate, layout.spread_mask, ones))
    block = Block(renamed(part, layout.position_of) for part in parts)
    opening = [
        ([gate for gate in leg.opening if gate.qubits == (qubit,)], ones >> qubit & 1)
        for qubit in layout.spread
    ]
    return OwnLeg(leg.exchange, block, opening if is_first else None)
