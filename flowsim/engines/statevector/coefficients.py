"""Where each coefficient of an operation comes from on the tape.

A table has a row for each real coefficient and a column for each lane. Its entries count reals from the
start of the operation's value or, if negative, from the end of the tape.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from flowsim.engines.statevector.passes import OpKind
from flowsim.engines.statevector.tape import ONE, ZERO

Table = NDArray[np.intp]

NO_COEFFICIENTS: Table = np.empty((0, 1), np.intp)


def _as_reals(entries: Table, real_only: bool = False) -> Table:
    reals = 2 * entries
    return reals if real_only else np.stack([reals, reals + 1], axis=1).reshape(-1, entries.shape[1])


@lru_cache(8)
def shear_table(lanes: int) -> Table:
    """The shear -s / (1 + c), then s."""
    return _as_reals(np.repeat([[4], [2]], 1 << lanes, axis=1), real_only=True)


@lru_cache(1024)
def factor_table(lanes: int, lane_mask: int, lane_want: int) -> Table:
    """The factor in the lanes that match, and 1 in the others."""
    return _as_reals(np.where(np.arange(1 << lanes) & lane_mask == lane_want, 0, ONE)[None])


@lru_cache(4096)
def matrix_table(
    kind: OpKind, targets: tuple[int, ...], nonzero: int, lanes: int, lane_mask: int, lane_want: int
) -> tuple[Table, int]:
    """A matrix by its diagonals, with the mask of the coefficients that are always 0.

    `targets` are in the matrix's own order. For each setting of the register targets and each set of
    targets to flip, both counted over the sorted targets, the coefficient multiplies the flipped amplitude.
    A matrix on two targets has no controls, and three reals an entry: its real part and `Tape.with_sums`.
    """
    lane, side = np.arange(1 << lanes), 1 << len(targets)
    order = sorted(targets)
    registers = [target for target in order if target >= 0]
    rows: list[Table] = []
    zeros = 0
    for setting in range(1 << len(registers)):
        row = np.zeros_like(lane)
        for place, target in enumerate(targets):
            row |= ((setting >> registers.index(target) if target >= 0 else lane >> -1 - target) & 1) << place
        for flips in range(side):
            column = row ^ sum(
                (flips >> order.index(target) & 1) << place for place, target in enumerate(targets)
            )
            entries = np.where(nonzero >> row * side + column & 1, row * side + column, ZERO)
            entries = np.where(lane & lane_mask == lane_want, entries, ZERO if flips else ONE)
            zeros |= bool((entries == ZERO).all()) << len(rows)
            rows.append(entries)
    table = np.array(rows)
    if len(targets) == 1:
        return _as_reals(table, real_only=kind == "real"), zeros
    sums = np.where(table < 0, table, table + side**2)
    return np.stack([2 * table, 2 * sums, 2 * sums + 1], axis=1).reshape(-1, len(lane)), zeros


def sources_of(tables: list[Table], offsets: list[int]) -> Table:
    """The tables one after another, as places on the tape."""
    entries = np.concatenate([table.ravel() for table in tables] or [np.empty(0, np.intp)])
    starts = np.repeat(np.array(offsets, np.intp), [table.size for table in tables])
    return np.where(entries < 0, entries, entries + 2 * starts)
