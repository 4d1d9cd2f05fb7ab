"""A pass as the table that the generic kernel interprets.

Finding a case takes a GPU longer than applying a rotation. So a *record* is a fixed row of *cells*, with a
flag for each that is filled: for each register in turn its phases, its rotation and its exchange. The few
other operations share the first cell. A record consists of pairs of words.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, combinations
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.methods.statevector.compile.passes import Op, Pass
from flowsim.methods.statevector.gpu.layout import layout_of
from flowsim.methods.statevector.tuning import PASS_NODES, PASS_TERMS, Tuning

TEST_BITS = 32
"""A test is a mask and a reading of this many bits of `tile << positions | position`.

All the tiles of one launch agree in the bits above, so the host settles those.
"""
_NEVER = 0, 1 << TEST_BITS - 1


class Cell(NamedTuple):
    kind: Literal["other", "factor", "shears", "exchange"]
    registers: int = 0
    """A mask: the target, or the register bits that must be 1."""


@cache
def cells_of(tuning: Tuning) -> list[list[Cell]]:
    """The first cell, and then those of each register."""
    bits = [1 << register for register in range(tuning.registers)]
    return [[Cell("other")]] + [
        [
            *(Cell("factor", own | other) for other in sorted(bits, key=lambda other: other != own)),
            Cell("shears", own),
            Cell("exchange", own),
        ]
        for own in bits
    ]


@cache
def other_targets(tuning: Tuning) -> list[tuple[int, ...]]:
    """For each case of the first cell. With none it is a factor, and else a matrix."""
    return [targets for count in range(3) for targets in combinations(range(tuning.registers), count)]


def most_words(tuning: Tuning) -> int:
    """Each term, and each node, may need a record and a stage of its own."""
    return 4 + 3 * tuning.tile + (PASS_NODES + 2) * (tuning.tile + 2) + (PASS_NODES + PASS_TERMS) * 6


class GenericTable(NamedTuple):
    words: NDArray[np.uint32]
    """First come the number of stages, which registers exist, the tile's slots, the reads and the writes.

    A stage has its places, its end and its records. A record has its flags, its first coefficient with its
    end in the high half, and its cells' words. Each stage and each record starts at an even place.
    """
    addresses: NDArray[np.int64]
    """For each operation that starts a record, and for the end: the record's place among the words."""


def generic_table(step: Pass, tuning: Tuning, first_tile: int = 0) -> GenericTable:
    """For the launch that starts at this tile."""
    layout, addresses, number = layout_of(step, tuning), np.zeros(step.ops + 1, np.int64), 0
    new = sum(1 << bit for bit, slot in enumerate(layout.reads.registers) if slot >= step.live_before)
    words = [len(step.stages), _matching(new, 0, tuning), *step.reads, *chain(*layout.reads, *layout.writes)]
    words += [0] * (len(words) % 2)
    breaks = {op for site in step.sites for op in (site.start, site.stop)}
    for stage, places in zip(step.stages, layout.stages, strict=True):
        end, record, last = len(words) + tuning.tile, 0, 32
        words += [*places.threads, *places.registers, *[0] * (2 - tuning.tile % 2)]
        for ops in _applications(stage.ops):
            flags, own = _entry(ops, tuning, first_tile << tuning.tile >> TEST_BITS)
            flag = next((flag for flag in flags if flag > last), None)
            if flag is None or number in breaks:
                flag, record, addresses[number] = flags[0], len(words), len(words)
                words += [0, ops[0].first]
            words += own
            words[record] |= 1 << flag
            words[record + 1] = words[record + 1] & 0xFFFF | len(words) << 16
            number, last = number + len(ops), flag
        words[end] = len(words)
    addresses[-1] = len(words)
    return GenericTable(np.array(words, np.uint32), addresses)


def _applications(ops: Sequence[Op]) -> Iterator[Sequence[Op]]:
    """Each operation that changes amplitudes, after the factors that were gathered for it."""
    start = 0
    for stop, op in enumerate(ops, 1):
        if op.shape.kind != "gather":
            yield ops[start:stop]
            start = stop


@cache
def _matching(mask: int, want: int, tuning: Tuning) -> int:
    """A bit for each of a thread's amplitudes whose register bits read so."""
    return sum(1 << number for number in range(1 << tuning.registers) if number & mask == want)


@cache
def _flags(cell: Cell, tuning: Tuning) -> list[int]:
    return [flag for flag, other in enumerate(chain(*cells_of(tuning))) if other == cell]


def _entry(ops: Sequence[Op], tuning: Tuning, above: int) -> tuple[list[int], list[int]]:
    """The cells that could take it, and its words. `above` are the launch's bits past those of a test.

    The words are the amplitudes that it acts on; twice the number of tests, plus 1 for signs; and the tests.
    """
    kind, targets, guard, *_ = ops[-1].shape
    if kind == "shears":
        return _flags(Cell("shears", 1 << targets[0]), tuning), []
    (mask, want), low, tests = guard or (0, 0), (1 << TEST_BITS) - 1, list[int]()
    for *_, tested, reading in ops:
        tests += (
            (tested & low, reading & low) if above & tested >> TEST_BITS == reading >> TEST_BITS else _NEVER
        )
    chosen, count = _matching(mask, want, tuning), 2 * len(ops) + (kind == "sign")
    if kind == "exchange":
        return _flags(Cell("exchange", 1 << targets[0]), tuning), [chosen, 0, *tests]
    if not targets and mask == want and (flags := _flags(Cell("factor", mask), tuning)):
        return flags, [0, count, *tests]
    return [0], [other_targets(tuning).index(targets) << 16 | chosen, count, *tests]
