"""A pass as the arrays of 64-bit integers that the compiled code reads."""

from itertools import accumulate
from operator import xor

import numpy as np
from numpy.typing import NDArray

from flowsim.methods.statevector.compile.passes import Pass, Stage, generic_code
from flowsim.methods.statevector.tuning import Tuning

OP_FIRST, OP_TEST_MASK, OP_TEST_WANT, OP_WORDS = 1, 2, 3, 4
"""Word 0 is the operation's generic code."""

STAGE_FUNCTION, STAGE_TURNS = 0, 1
"""Then come the number of its operations, the first of them, and its first coefficient's offset."""
STAGE_READS, STAGE_WRITES, STAGE_STEPS, STAGE_WORDS = 6, 22, 38, 86

HEADER = "tiles outside positions stages live_bytes in_place *stages *ops"
"""Then comes each outside slot's stride."""

Words = NDArray[np.int64]


def first_coefficient(stage: Stage) -> int:
    return stage.ops[0].first if stage.ops else 0


def header_table(step: Pass, amplitude_bytes: int, stages: Words, ops: Words) -> Words:
    outside = [amplitude_bytes << slot for slot in range(step.live) if slot not in step.reads]
    counts = step.tiles, len(outside), len(step.reads), len(step.stages)
    rest = amplitude_bytes << step.live_before, step.is_in_place, stages.ctypes.data, ops.ctypes.data
    return np.array([*counts, *rest, *outside], np.int64)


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
    """Without the functions' addresses."""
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
        row[STAGE_TURNS : STAGE_TURNS + 4] = 1 << len(others), len(stage.ops), done, first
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
