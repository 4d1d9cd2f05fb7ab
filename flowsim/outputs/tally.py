"""Arithmetic on weighted bitstrings: adding them up, laying them out, and readout error."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.outputs.request import Readable
from flowsim.outputs.tables import (
    MAX_OUTCOMES,
    Outcomes,
    ResultBudget,
    check_listable,
    row_order,
    sorting_bytes,
)

Rates = Sequence[tuple[float, float]]
"""For each column, p(1|0) and p(0|1). Empty for perfect readout."""

MAX_PAIRED_SHOTS = 10**9 - 1
"""NumPy's hypergeometric draws, which pair independent shots, take no more."""

_CHUNK_BYTES = 1 << 22
_LEAST_BATCH = 1 << 12
_LEAST_ROUND = 1 << 15
_FIRST_ROUND_BITS, _ROUND_GROWTH = 1 << 23, 7


def pack(bits: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.packbits(bits, axis=1, bitorder="little")


def merge(parts: Sequence[Outcomes], room: ResultBudget) -> Outcomes:
    """The sum of some tables of one width, whose rows may repeat. The order depends on the rows alone."""
    width = parts[0].width
    room.check(sum(len(part.weights) for part in parts), width)
    size = (width + 7) // 8
    packed = np.concatenate([part.packed[:, :size] for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    words = np.zeros((len(packed), max(size + -size % 8, 8)), np.uint8)
    words[:, :size] = packed
    keys = words.view("<u8")
    order = np.argsort(keys[:, 0], kind="stable") if size <= 8 else row_order(packed)
    keys = keys.take(order, axis=0)
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]).any(axis=1)
    starts = np.flatnonzero(is_first)
    return room.keep(
        Outcomes(packed.take(order[starts], axis=0), np.add.reduceat(weights[order], starts), width)
    )


class Tally:
    """A running sum of tables, merged often enough that its size follows the distinct rows."""

    def __init__(self, room: ResultBudget) -> None:
        self._room = room
        self._parts: list[Outcomes] = []
        self._rows = self._merged_rows = 0

    def add(self, outcomes: Outcomes) -> None:
        self._parts.append(self._room.keep(outcomes))
        self._rows += len(outcomes.weights)
        if self._rows > 2 * self._merged_rows + _LEAST_BATCH:
            self.total()

    def total(self) -> Outcomes:
        if len(self._parts) > 1:
            self._parts = [merge(self._parts, self._room)]
        self._rows = self._merged_rows = len(self._parts[0].weights)
        return self._parts[0]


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


def paired(
    tables: Sequence[Outcomes],
    rng: np.random.Generator,
    room: ResultBudget,
    widened: Callable[[int, Outcomes], Outcomes] = lambda place, table: table,
) -> Outcomes:
    """Join the shots of tables at random. Once widened, each is 0 where the others have their bits."""
    left, total = list(tables), Tally(room)
    shots, lengths = int(left[0].weights.sum()), [len(table.weights) for table in left]
    if len(left) == 2 and lengths[0] * lengths[1] <= shots:
        few, many = sorted(map(widened, range(2), left), key=lambda table: len(table.weights))
        for row, count in zip(few.packed, few.weights.tolist(), strict=True):
            part, many = deal(many, count, rng)
            total.add(Outcomes(part.packed | row, part.weights, part.width))
        return total.total()
    # Dealing takes time for each row of a table, so a round has no fewer shots.
    step = max(_LEAST_ROUND, *lengths)
    for start in range(0, shots, step):
        size = min(step, shots - start)
        rows: Any = np.uint8(0)
        for place, table in enumerate(left):
            dealt, left[place] = deal(table, size, rng)
            dealt = widened(place, dealt)
            room.check(size, dealt.width)
            row_of_shot = np.arange(len(dealt.weights)).repeat(np.asarray(dealt.weights, np.int64))
            rows |= dealt.packed[rng.permutation(row_of_shot)]
        total.add(merge([Outcomes(rows, np.ones(size, np.int64), dealt.width)], room))
    return total.total()


def sample(
    state: Readable, qubits: Sequence[int], shots: int, rng: np.random.Generator, room: ResultBudget
) -> Outcomes:
    """Many shots are drawn in growing rounds, as each shows how many outcomes the next can have."""
    drawn = _FIRST_ROUND_BITS // max(len(qubits), 64)
    if min(shots, 1 << len(qubits)) <= drawn:
        return state.sample(qubits, shots, rng)
    counts = state.sample(qubits, drawn, rng)
    while more := min(shots - drawn, _ROUND_GROWTH * drawn):
        # Good and Turing: new outcomes come as often as the shots so far gave one that is still alone.
        room.check(len(counts.weights) + int((counts.weights == 1).sum()) * more // drawn, counts.width)
        counts = merge([counts, state.sample(qubits, more, rng)], room)
        drawn += more
    return counts


def distribution(state: Readable, qubits: Sequence[int], floor: float, room: ResultBudget) -> Outcomes:
    """Where all outcomes might not fit, those of fewer qubits first show how many there can be."""
    most = room.free // sorting_bytes(len(qubits))
    known, rows = 0, 1
    while min(rows << len(qubits) - known, MAX_OUTCOMES) > most:
        room.check(2 * rows, len(qubits))
        known += (most // rows).bit_length() - 1
        rows = len(state.distribution(qubits[:known], floor).weights)
    return state.distribution(qubits, floor)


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


def misread_counts(counts: Outcomes, rates: Rates, rng: np.random.Generator, room: ResultBudget) -> Outcomes:
    """Flip each bit of each shot with its probability."""
    counts = merge([counts], room)
    for column, pair in enumerate(rates):
        if any(pair):
            flipped = rng.binomial(counts.weights.astype(np.int64), _flip_chances(counts, column, pair))
            counts = _flip(counts, column, flipped, 1, room)
    return counts


def misread_distribution(distribution: Outcomes, rates: Rates, floor: float, room: ResultBudget) -> Outcomes:
    """The distribution of what is read, without the terms below `floor`."""
    if rates and all(map(all, rates)) and 1 << distribution.width <= MAX_OUTCOMES:
        room.check(1 << distribution.width, distribution.width)
        return _misread_densely(distribution, rates, floor)
    for column, pair in enumerate(rates):
        if any(pair):
            flipped = distribution.weights * _flip_chances(distribution, column, pair)
            distribution = _flip(distribution, column, flipped, floor, room)
            check_listable(len(distribution.weights))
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


def _flip_chances(outcomes: Outcomes, column: int, pair: tuple[float, float]) -> NDArray[np.float64]:
    return np.where(outcomes.packed[:, column // 8] >> column % 8 & 1, pair[1], pair[0])


def _flip(
    outcomes: Outcomes, column: int, flipped: NDArray[Any], floor: float, room: ResultBudget
) -> Outcomes:
    """Move some of each row's weight to the row that differs in this column."""
    remaining = outcomes.weights - flipped
    stay, move = remaining >= floor, flipped >= floor
    moved = outcomes.packed[move]
    moved[:, column // 8] ^= 1 << column % 8
    unmoved = Outcomes(outcomes.packed[stay], remaining[stay], outcomes.width)
    return merge([unmoved, Outcomes(moved, flipped[move], outcomes.width)], room)
