"""Arithmetic on weighted bitstrings: adding them up, laying them out, and readout error."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.codes import Code
from flowsim.engines.protocol import MAX_OUTCOMES, Outcomes
from flowsim.errors import BudgetError

Rates = Sequence[tuple[float, float]]
"""For each column, p(1|0) and p(0|1). Empty for perfect readout."""

_CHUNK_BYTES = 1 << 22
_LEAST_BATCH = 1 << 12


def pack(bits: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.packbits(bits, axis=1, bitorder="little")


def merge(parts: Sequence[Outcomes]) -> Outcomes:
    """The sum of some tables of one width, whose rows may repeat. The order depends on the rows alone."""
    width = parts[0].width
    size = (width + 7) // 8
    packed = np.concatenate([part.packed[:, :size] for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    words = np.zeros((len(packed), max(size + -size % 8, 8)), np.uint8)
    words[:, :size] = packed
    keys = words.view("<u8")
    order = np.argsort(keys[:, 0], kind="stable") if size <= 8 else np.lexsort(keys.T)
    keys = keys[order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]).any(axis=1)
    starts = np.flatnonzero(is_first)
    return Outcomes(packed[order[starts]], np.add.reduceat(weights[order], starts), width)


class Tally:
    """A running sum of tables, merged often enough that its size follows the distinct rows."""

    def __init__(self) -> None:
        self._parts: list[Outcomes] = []
        self._rows = self._merged_rows = 0

    def add(self, outcomes: Outcomes) -> None:
        self._parts.append(outcomes)
        self._rows += len(outcomes.weights)
        if self._rows > 2 * self._merged_rows + _LEAST_BATCH:
            self.total()

    def total(self) -> Outcomes:
        if len(self._parts) > 1:
            self._parts = [merge(self._parts)]
        self._rows = self._merged_rows = len(self._parts[0].weights)
        return self._parts[0]


def reweighted(outcomes: Outcomes, weights: NDArray[Any]) -> Outcomes:
    return Outcomes(outcomes.packed, weights, outcomes.width)


def row_chunks(outcomes: Outcomes, bytes_a_row: int) -> list[Outcomes]:
    """The table in parts that are small enough to unpack."""
    step = max(_CHUNK_BYTES // max(bytes_a_row, 1), 1)
    return [
        Outcomes(
            outcomes.packed[start : start + step], outcomes.weights[start : start + step], outcomes.width
        )
        for start in range(0, max(len(outcomes.weights), 1), step)
    ]


def deal(counts: Outcomes, shots: int, rng: np.random.Generator) -> tuple[Outcomes, Outcomes]:
    """This many of the shots, drawn without replacement, and the rest."""
    weights = counts.weights.astype(np.int64)
    if shots < len(weights) // 8:
        ends = weights.cumsum()
        rows = ends.searchsorted(rng.choice(ends[-1], shots, replace=False), side="right")
        drawn = np.bincount(rows, minlength=len(weights))
    else:
        drawn = rng.multivariate_hypergeometric(weights, shots)
    return _without_zeros(counts, drawn), _without_zeros(counts, weights - drawn)


def _without_zeros(outcomes: Outcomes, weights: NDArray[np.int64]) -> Outcomes:
    kept = np.flatnonzero(weights)
    return Outcomes(outcomes.packed.take(kept, axis=0), weights[kept], outcomes.width)


def paired(first: Outcomes, second: Outcomes, rng: np.random.Generator) -> Outcomes:
    """Pair the shots of two tables at random. Both are equally wide, and 0 where the other has its bits."""
    few, many = sorted((first, second), key=lambda counts: len(counts.weights))
    shots, total = int(few.weights.sum()), Tally()
    if len(few.weights) * len(many.weights) <= shots:
        for row, count in zip(few.packed, few.weights.tolist(), strict=True):
            part, many = deal(many, count, rng)
            total.add(Outcomes(part.packed | row, part.weights, part.width))
        return total.total()
    step = max(_CHUNK_BYTES // (few.packed.shape[1] + 8), 1)
    for start in range(0, shots, step):
        size = min(step, shots - start)
        (left, few), (right, many) = deal(few, size, rng), deal(many, size, rng)
        rows = left.packed.repeat(left.weights.astype(np.int64), axis=0)
        rows |= right.packed.repeat(right.weights.astype(np.int64), axis=0)[rng.permutation(size)]
        total.add(merge([Outcomes(rows, np.ones(size, np.int64), first.width)]))
    return total.total()


def rearranged(
    outcomes: Outcomes, places: Sequence[int], columns: Sequence[int], blank: NDArray[np.uint8]
) -> Outcomes:
    """Rows that are `blank`, but for the bits from these places in these columns."""
    parts = []
    for chunk in row_chunks(outcomes, len(blank) + outcomes.width):
        rows = np.tile(blank, (len(chunk.weights), 1))
        rows[:, columns] = chunk.bits()[:, places]
        parts.append(pack(rows))
    return Outcomes(np.concatenate(parts), outcomes.weights, len(blank))


def misread_counts(counts: Outcomes, rates: Rates, rng: np.random.Generator) -> Outcomes:
    """Flip each bit of each shot with its probability."""
    counts = merge([counts])
    for column, pair in enumerate(rates):
        if any(pair):
            flipped = rng.binomial(counts.weights.astype(np.int64), _flip_chances(counts, column, pair))
            counts = _flip(counts, column, flipped, floor=1)
    return counts


def misread_distribution(distribution: Outcomes, rates: Rates, floor: float) -> Outcomes:
    """The distribution of what is read, without the terms below `floor`."""
    if rates and all(map(all, rates)) and 1 << distribution.width <= MAX_OUTCOMES:
        return _misread_densely(distribution, rates, floor)
    for column, pair in enumerate(rates):
        if any(pair):
            flipped = distribution.weights * _flip_chances(distribution, column, pair)
            distribution = _flip(distribution, column, flipped, floor)
            check_listable(distribution)
    return distribution


def _misread_densely(distribution: Outcomes, rates: Rates, floor: float) -> Outcomes:
    """The same where every bitstring can be read, so that a plain array serves best."""
    places = 256 ** np.arange((distribution.width + 7) // 8)
    dense = np.zeros(1 << distribution.width)
    dense[distribution.packed[:, : len(places)] @ places] = distribution.weights
    for column, (up, down) in enumerate(rates):
        zeros, ones = dense.reshape(-1, 2, 1 << column).transpose(1, 0, 2)
        zeros[:], ones[:] = (1 - up) * zeros + down * ones, up * zeros + (1 - down) * ones
    kept = np.flatnonzero(dense >= floor)
    return Outcomes(kept.astype("<u4").view(np.uint8).reshape(-1, 4), dense[kept], distribution.width)


def misread_probabilities(
    distribution: Outcomes, rates: Rates, rows: NDArray[np.uint8]
) -> NDArray[np.float64]:
    """The probability of reading each of `rows`, given the distribution of the true bits."""
    confusions = [np.array([[1 - up, up], [down, 1 - down]]) for up, down in rates]
    total = np.zeros(len(rows))
    for chunk in row_chunks(distribution, 8 * len(rows) + distribution.width):
        chances = np.repeat(chunk.weights[:, None], len(rows), axis=1).astype(np.float64)
        for confusion, truth, wanted in zip(confusions, chunk.bits().T, rows.T, strict=True):
            chances *= confusion[:, wanted][truth]
        total += chances.sum(axis=0)
    return total


def check_listable(distribution: Outcomes) -> None:
    if len(distribution.weights) > MAX_OUTCOMES:
        message = f"`probabilities: all` has more than {MAX_OUTCOMES:,} outcomes"
        raise BudgetError.of(
            Code.MEMORY, message, help="list bitstrings, name fewer bits, or ask for `counts`"
        )


def _flip_chances(outcomes: Outcomes, column: int, pair: tuple[float, float]) -> NDArray[np.float64]:
    return np.where(outcomes.packed[:, column // 8] >> column % 8 & 1, pair[1], pair[0])


def _flip(outcomes: Outcomes, column: int, flipped: NDArray[Any], floor: float) -> Outcomes:
    """Move some of each row's weight to the row that differs in this column."""
    remaining = outcomes.weights - flipped
    stay, move = remaining >= floor, flipped >= floor
    moved = outcomes.packed[move]
    moved[:, column // 8] ^= 1 << column % 8
    unmoved = Outcomes(outcomes.packed[stay], remaining[stay], outcomes.width)
    return merge([unmoved, Outcomes(moved, flipped[move], outcomes.width)])
