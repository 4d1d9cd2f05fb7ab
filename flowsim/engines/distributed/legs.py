"""A block's route as one rank runs it, kept with the block."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowsim.circuit.block import Block
from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Gate
from flowsim.engines.distributed.gates import renamed, restricted
from flowsim.engines.distributed.layout import Exchange, Layout
from flowsim.engines.distributed.routing import Leg, route
from flowsim.engines.statevector.tape import is_unitary

KEPT_ROUTES = 8
KEPT_GATES = 4096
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
        if kept and (len(kept) == KEPT_ROUTES or len(kept) * len(block.gates) > KEPT_GATES):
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
