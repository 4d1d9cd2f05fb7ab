"""Which thread holds which amplitudes in each stage, and where they wait in shared memory.

A position's *place* is an integer: its bit in the low half, and its offset in shared memory in the high
half. An amplitude's place is the exclusive or of its positions' places.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.methods.statevector.compile.passes import Pass, Stage, generic_code
from flowsim.methods.statevector.tuning import Tuning

RECORD_WORDS = 6
NO_CASE, TURNS_SHIFT = 255, 24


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
    places = [1 << position | (1 << position | 1 << bank) << 16 for position, bank in enumerate(banks)]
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


def _records(stage: Stage, tile: int, tuning: Tuning) -> list[list[int]]:
    """A record is one operation, or none, and the rotations on rising registers that follow it.

    Rotations are the commonest operation, and finding a case takes a GPU as long as applying one. The words
    are: the generic code with the rotations' mask; both first coefficients; and the test, in two parts.
    """
    records: list[list[int]] = []
    within = (1 << tile) - 1
    for shape, first, mask, want in stage.ops:
        if shape.kind != "shears":
            test = mask & within, want & within, mask >> tile, want >> tile
            records.append([generic_code(shape, tuning), first, *test])
            continue
        turn = TURNS_SHIFT + shape.targets[0]
        if not records or records[-1][0] >> turn:
            records.append([NO_CASE, 0, 0, 0, 0, 0])
        if not records[-1][0] >> TURNS_SHIFT:
            records[-1][1] |= first << 16
        records[-1][0] |= 1 << turn
    return records


def generic_table(step: Pass, tuning: Tuning) -> NDArray[np.uint32]:
    """The pass as the generic kernel reads it.

    First come the number of stages, the tile's slots, the reads and the writes. Each stage then has its
    places, its number of records and those records.
    """
    layout = layout_of(step, tuning)
    words = [len(step.stages), *step.reads, *layout.reads.threads, *layout.reads.registers]
    words += [*layout.writes.threads, *layout.writes.registers]
    for stage, places in zip(step.stages, layout.stages, strict=True):
        records = _records(stage, len(step.reads), tuning)
        words += [*places.threads, *places.registers, len(records), *chain.from_iterable(records)]
    return np.array(words, np.uint32)
