"""Which thread holds which amplitudes in each stage, and where they wait in shared memory.

A position's *place* is an integer: its bit in the low half, and its offset in shared memory, in bytes, in
the high half. An amplitude's place is the exclusive or of its positions' places.
"""

from typing import NamedTuple

from flowsim.methods.statevector.compile.passes import Pass
from flowsim.methods.statevector.tuning import ROW_BYTES, Tuning


class ThreadMapping(NamedTuple):
    """A number for each bit of the thread's index, and one for each register bit."""

    threads: tuple[int, ...]
    registers: tuple[int, ...]


class Layout(NamedTuple):
    reads: ThreadMapping
    """The first stage's slots."""
    writes: ThreadMapping
    """The last stage's slots."""
    stages: tuple[ThreadMapping, ...]
    """Each stage's places."""


def _banks(step: Pass, width: int) -> list[int]:
    """Each position also flips one of the `width` lowest bits of the shared offset, which choose the bank.

    Neighbouring threads miss each other's banks if the positions along them flip different bits.
    """
    banks = [position % width for position in range(len(step.reads))]
    stored_low = [position for position, slot in enumerate(step.writes) if slot < width]
    free = [bank for bank in range(width) if bank not in stored_low]
    for position in stored_low:
        if position >= width:
            banks[position] = free.pop()
    return banks


def layout_of(step: Pass, tuning: Tuning) -> Layout:
    banks = _banks(step, tuning.coalesced)
    size = ROW_BYTES >> tuning.coalesced
    places = [1 << position | size * (1 << position | 1 << bank) << 16 for position, bank in enumerate(banks)]
    positions = []
    for number, stage in enumerate(step.stages):
        others = [position for position in range(len(banks)) if position not in stage.registers]
        if number == len(step.stages) - 1:
            others.sort(key=step.writes.__getitem__)
        elif number:
            leading = {banks[position]: position for position in others}.values()
            others.sort(key=lambda position: position not in leading)
        positions.append(ThreadMapping(tuple(others), stage.registers))

    def through(table: list[int] | tuple[int, ...], mapping: ThreadMapping) -> ThreadMapping:
        return ThreadMapping(*(tuple(table[position] for position in side) for side in mapping))

    stages = tuple(through(places, mapping) for mapping in positions)
    return Layout(through(step.reads, positions[0]), through(step.writes, positions[-1]), stages)
