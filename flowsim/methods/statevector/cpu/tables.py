"""A pass as the arrays of 64-bit integers that the compiled code reads."""

from itertools import accumulate
from operator import xor

import numpy as np
from numpy.typing import NDArray

from flowsim.methods.statevector.compile.passes import Pass, Stage, generic_code
from flowsim.methods.statevector.tuning import Tuning

OP_FIRST, OP_TEST_MASK, OP_TEST_WANT, OP_WORDS = 1, 2, 3, 4
"""Word 0 is the operation's generic code."""

STAGE_FUNCTION, STAGE_END, STAGE_TURNS, STAGE_OPS, STAGE_FIRST_OP, STAGE_FIRST_COEFFICIENT = range(6)
STAGE_READS, STAGE_WRITES, STAGE_STEPS, STAGE_WORDS = 6, 22, 38, 86
"""Cells at or past the address in STAGE_END are new, and read as 0."""

Words = NDArray[np.int64]


def first_coefficient(stage: Stage) -> int:
    return stage.ops[0].first if stage.ops else 0


def header_table(step: Pass, amplitude_bytes: int) -> Words:
    """The counts of tiles, outside slots, positions and stages, then each outside slot's stride."""
    outside = [amplitude_bytes << slot for slot in range(step.live) if slot not in step.reads]
    return np.array([step.tiles, len(outside), len(step.reads), len(step.stages), *outside], np.int64)


def op_table(step: Pass, tuning: Tuning) -> Words:
    rows = [
        (generic_code(op.shape, tuning), op.first - first_coefficient(stage), op.test_mask, op.test_want)
        for stage in step.stages
        for op in stage.ops
    ]
    return np.array(rows, np.int64)


def _offsets(strides: list[int]) -> list[int]:
    offsets = [0]
    for stride in strides:
        offsets += [offset + stride for offset in offsets]
    return offsets


def stage_table(step: Pass, tuning: Tuning, amplitude_bytes: int) -> Words:
    """Without the functions' addresses, and with no end to what exists."""
    table = np.zeros((len(step.stages), STAGE_WORDS), np.int64)
    positions, done = range(len(step.reads)), 0
    for number, (row, stage) in enumerate(zip(table, step.stages, strict=True)):
        reads = [amplitude_bytes << slot for slot in (step.reads if number == 0 else positions)]
        writes = [
            amplitude_bytes << slot for slot in (step.writes if number == len(table) - 1 else positions)
        ]
        others = [position for position in positions[tuning.lanes :] if position not in stage.registers]
        others.sort(key=writes.__getitem__)
        first = first_coefficient(stage) * (amplitude_bytes // 2 << tuning.lanes)
        row[STAGE_END:STAGE_READS] = -1, 1 << len(others), len(stage.ops), done * OP_WORDS * 8, first
        for start, strides in ((STAGE_READS, reads), (STAGE_WRITES, writes)):
            row[start : start + (1 << tuning.registers)] = _offsets(
                [strides[place] for place in stage.registers]
            )
        for column, strides in enumerate((reads, writes, [1 << position for position in positions])):
            row[STAGE_STEPS + column :: 3][: len(others)] = list(
                accumulate((strides[place] for place in others), xor)
            )
        done += len(stage.ops)
    return table
