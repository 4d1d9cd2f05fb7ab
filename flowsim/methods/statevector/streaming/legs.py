"""Which gates each leg applies."""

from collections.abc import Sequence
from typing import NamedTuple

from flowsim.circuit.bits import mask_of
from flowsim.circuit.operations import Gate

RUN_BITS = 16
"""The lowest slots are never outer, so that a chunk is copied in long runs."""
BUFFERS = 3
"""One chunk arrives and one leaves while a third is worked on."""
CHUNKS = "chunks in transit"
"""Their name in the plan and in the ledger."""


class Leg(NamedTuple):
    gates: list[Gate]
    qubits: int
    """A mask of those that a chunk must hold. If it passes a chunk's width, the gates act in place."""
    rest: list[Gate]


def run_bits(chunk: int) -> int:
    return min(RUN_BITS, 2 * chunk // 3)


def next_leg(gates: Sequence[Gate], lowest: int, chunk: int) -> Leg:
    """Gates are taken while their qubits fit beside the `lowest`. One that waits holds up its qubits."""
    taken, rest, held, waiting = list[Gate](), list[Gate](), lowest, 0
    for gate in gates:
        own = mask_of(gate.support)
        if own & waiting or ((held | own).bit_count() > chunk and taken):
            rest.append(gate)
            waiting |= own
        else:
            taken.append(gate)
            held |= own
    return Leg(taken, held, rest)
