"""The leading right singular vectors of a stack of matrices, by the cheapest way that is accurate enough."""

import contextlib
from typing import NamedTuple

import numpy as np

from flowsim.codes import Code
from flowsim.devices.device import Array
from flowsim.errors import RunError
from flowsim.methods.mps.algebra.base import Algebra, Indices, Reals
from flowsim.methods.mps.truncation import Rule

GRAM_FLOOR = 1e-22
"""The smallest cutoff that two stages of the Gram split resolve."""

_FIRST_STAGE_FLOOR = 1e-12
"""A Gram matrix's eigenvalues are good to about 1e-16 of their sum. A cut below this asks for better."""
_SECOND_STAGE_BELOW = 1e-9
_SMALL_SIDE = 16
"""Up to this side a CPU's SVD costs no more than the Gram split."""


class Bases(NamedTuple):
    """For each matrix of a stack: its basis, and where that is cut."""

    rows: Array
    """The adjoint right singular vectors, the largest first."""
    weights: Reals
    """The squared singular values over their sum."""
    totals: Reals
    kept: Indices
    dropped: Reals

    def schmidt(self, index: int) -> tuple[Reals, float]:
        """One matrix's kept singular values, normalised, and the factor that normalises what is kept."""
        share = 1 - float(self.dropped[index])
        values = np.sqrt(self.weights[index, : self.kept[index]] / share)
        return values, (float(self.totals[index]) * share) ** -0.5


def cut_bases(rows: Array, squares: Reals, ranks: Indices, rule: Rule) -> Bases:
    """Apply the rule to falling squared singular values. Those past a matrix's known rank are rounding."""
    squares = np.maximum(squares, 0) * (np.arange(squares.shape[1]) < ranks[:, None])
    totals = squares.sum(axis=1)
    if not 0 < totals.min() <= totals.max() < np.inf:
        raise np.linalg.LinAlgError("the singular values are zero or not finite")
    weights = squares / totals[:, None]
    return Bases(rows, weights, totals, *rule.cut(weights))


def leading_bases(algebra: Algebra, stack: Array, ranks: Indices, rule: Rule, driver: str) -> Bases:
    """Factor the stack by `driver`, and by the device's other drivers if that one fails."""
    if driver == "auto":
        is_small = not algebra.on_gpu and min(stack.shape[1:]) <= _SMALL_SIDE
        driver = algebra.svd_drivers[0] if is_small or rule.cutoff < GRAM_FLOOR else "gram"
    count, height, width = stack.shape
    square = algebra.empty((count * width * (width if driver == "gram" else min(height, width)),))
    if driver == "gram":
        with contextlib.suppress(np.linalg.LinAlgError), algebra.workspace.scope():
            return _gram_bases(algebra, stack, square.reshape(count, width, width), ranks, rule)
    rows = square[: count * min(height, width) * width].reshape(count, -1, width)
    return svd_bases(algebra, stack, rows, ranks, rule, driver)


def svd_bases(algebra: Algebra, stack: Array, rows: Array, ranks: Indices, rule: Rule, driver: str) -> Bases:
    """By a true SVD into `rows`, trying `driver` first."""
    _, height, width = stack.shape
    failure = None
    for attempt in sorted(algebra.svd_drivers, key=lambda name: name != driver):
        try:
            return cut_bases(rows, algebra.svd(stack, rows, attempt) ** 2, ranks, rule)
        except np.linalg.LinAlgError as error:
            failure = error
    raise RunError.of(
        Code.ENGINE,
        f"no SVD driver could split a {height}×{width} matrix of the MPS: {failure}",
        help="try `precision: double` or another `device`, and please report this as a bug",
    )


def _gram_bases(algebra: Algebra, stack: Array, rows: Array, ranks: Indices, rule: Rule) -> Bases:
    def wanted(squares: Reals) -> int:
        """Those within the cap, unless the second stage may need them all."""
        is_sure = rule.cap < len(squares) and squares[rule.cap] > 2 * _FIRST_STAGE_FLOOR * squares.sum()
        return rule.cap if is_sure else len(squares)

    with algebra.workspace.scope():
        squares = algebra.eigh(algebra.gram(stack), rows, wanted)
    bases = cut_bases(rows, squares, ranks, rule)
    smallest_kept = bases.weights[np.arange(len(ranks)), bases.kept - 1]
    at_cut = np.where(bases.kept < ranks, np.minimum(bases.dropped, smallest_kept), smallest_kept)
    if at_cut.min() >= _FIRST_STAGE_FLOOR:
        return bases
    starts = (bases.weights > _SECOND_STAGE_BELOW).sum(axis=1)
    starts[at_cut >= _FIRST_STAGE_FLOOR] = stack.shape[2]
    return cut_bases(rows, _resolve_tails(algebra, stack, bases, starts, rule), ranks, rule)


def _resolve_tails(algebra: Algebra, stack: Array, bases: Bases, starts: Indices, rule: Rule) -> Reals:
    """The squared singular values, the faint ones worked out again with the large ones projected away.

    The faint rows of `bases`, which are each matrix's from its start on, are replaced with better ones.
    """
    squares = bases.weights * bases.totals[:, None]
    first, side = int(starts.min()), squares.shape[1]
    wanted, planned = (algebra.eigh_request(len(starts), size) for size in (side - first, side))
    if wanted.device > planned.device or wanted.host > planned.host:
        # The smaller problem asks for more workspace than the whole one, for which there was room.
        first = 0
    is_faint = np.arange(first, side) >= starts[:, None]
    faint = algebra.copied(bases.rows[:, first:], is_faint[:, :, None].astype(np.float64))
    residue = algebra.matmul(faint, stack, "right")
    tails = algebra.row_weights(residue)
    if (tails.sum(axis=1) <= min(rule.cutoff, _FIRST_STAGE_FLOOR) * bases.totals).all():
        squares[:, first:][is_faint] = tails[is_faint]
        return squares
    turn = algebra.empty((len(starts), side - first, side - first))
    with algebra.workspace.scope():
        tails = algebra.eigh(algebra.matmul(residue, residue, "right"), turn)
    better = algebra.matmul(turn, faint)
    for index, start in enumerate(starts.tolist()):
        if start < side:
            squares[index, start:] = tails[index, : side - start]
            algebra.assign(bases.rows[index, start:], better[index, : side - start])
    return squares
