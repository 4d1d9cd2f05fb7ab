"""Which thread holds which amplitudes in each stage, and where they wait in shared memory.

A position's *place* is an integer: its bit in the low half, and its offset in shared memory in the high
half. An amplitude's place is the exclusive or of its positions' places.
"""

from collections.abc import Collection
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


def _records(stage: Stage, breaks: Collection[int], tuning: Tuning) -> dict[int, list[int]]:
    """A record is one operation, or none, and the rotations on rising registers that follow it.

    Rotations are the commonest operation, and finding a case takes a GPU as long as applying one. The words
    are: the generic code with the rotations' mask; both first coefficients; and the test, in two parts.
    Each record stands under the number of its first operation, and each of `breaks` starts one.
    """
    records: dict[int, list[int]] = {}
    tile, within, last = tuning.tile, (1 << tuning.tile) - 1, []
    for number, (shape, first, mask, want) in enumerate(stage.ops):
        if shape.kind != "shears":
            test = mask & within, want & within, mask >> tile, want >> tile
            last = records[number] = [generic_code(shape, tuning), first, *test]
            continue
        turn = TURNS_SHIFT + shape.targets[0]
        if not last or last[0] >> turn or number in breaks:
            last = records[number] = [NO_CASE, 0, 0, 0, 0, 0]
        if not last[0] >> TURNS_SHIFT:
            last[1] |= first << 16
        last[0] |= 1 << turn
    return records


class GenericTable(NamedTuple):
    words: NDArray[np.uint32]
    """First come the number of stages, the tile's slots, the reads and the writes. Each stage then has its
    places, its number of records and those records."""
    addresses: NDArray[np.int64]
    """For each operation that starts a record, and for the end: the record's place among the words."""


def generic_table(step: Pass, tuning: Tuning) -> GenericTable:
    """The pass as the generic kernel reads it."""
    layout, addresses, done = layout_of(step, tuning), np.zeros(step.ops + 1, np.int64), 0
    words = [len(step.stages), *step.reads, *layout.reads.threads, *layout.reads.registers]
    words += [*layout.writes.threads, *layout.writes.registers]
    for stage, places in zip(step.stages, layout.stages, strict=True):
        records = _records(
            stage, {op - done for site in step.sites for op in (site.start, site.stop)}, tuning
        )
        words += [*places.threads, *places.registers, len(records)]
        for number, record in records.items():
            addresses[done + number] = len(words)
            words += record
        done += len(stage.ops)
    addresses[-1] = len(words)
    return GenericTable(np.array(words, np.uint32), addresses)
