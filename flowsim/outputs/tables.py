"""Tables of bitstrings, and the memory that they may take. How large they grow shows only as a run goes."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.codes import Code
from flowsim.errors import BudgetError
from flowsim.records.settings import BitOrder
from flowsim.records.text import format_bytes

MAX_OUTCOMES = 1 << 24
"""The most outcomes that `State.distribution` lists."""

_TEXT_CHUNK_BYTES = 1 << 18
_MIRRORED = np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)), bitorder="little")
"""Each byte with its bits in the other order."""


def too_many_outcomes() -> BudgetError:
    message = f"`probabilities: all` has more than {MAX_OUTCOMES:,} outcomes"
    advice = "list the bitstrings that you need, name fewer `qubits`, or ask for `counts`"
    return BudgetError.of(Code.LIMIT, message, help=advice)


def check_listable(rows: int) -> None:
    if rows > MAX_OUTCOMES:
        raise too_many_outcomes()


@dataclass(frozen=True)
class Outcomes:
    """Bitstrings with a weight each: an integer count or a probability. Rows are distinct, in any order."""

    packed: NDArray[np.uint8]
    """A row for each outcome, as `np.packbits(bits, axis=1, bitorder="little")` gives, or padded with 0."""
    weights: NDArray[np.int64] | NDArray[np.float64]
    width: int

    def with_weights(self, weights: NDArray[Any]) -> "Outcomes":
        return Outcomes(self.packed, weights, self.width)

    def bits(self) -> NDArray[np.uint8]:
        """A row for each outcome, and a column for each qubit that was asked for."""
        return np.unpackbits(self.packed, axis=1, count=self.width, bitorder="little")


def bit_rows(bitstrings: Sequence[str], width: int) -> NDArray[np.uint8]:
    """A row of bits for each bitstring."""
    digits = np.frombuffer("".join(bitstrings).encode(), np.uint8)
    return (digits - np.uint8(ord("0"))).reshape(len(bitstrings), width)


def by_bitstring(outcomes: Outcomes, bit_order: BitOrder) -> dict[str, Any]:
    """As the results show it: sorted by bitstring."""
    if not outcomes.width:
        return {"": outcomes.weights.sum().item()}
    width, packed = outcomes.width, outcomes.packed[:, : (outcomes.width + 7) // 8]
    order = row_order(_MIRRORED[packed[:, ::-1]] if bit_order == "zero_left" else packed)
    found: dict[str, Any] = {}
    step = max(_TEXT_CHUNK_BYTES // width, 1)
    for start in range(0, len(order), step):
        rows = order[start : start + step]
        bits = np.unpackbits(packed.take(rows, axis=0), axis=1, count=width, bitorder="little")
        digits = np.full((len(rows), width + 1), ord(" "), np.uint8)
        np.add(bits if bit_order == "zero_left" else bits[:, ::-1], ord("0"), out=digits[:, :width])
        texts = str(digits.data, "ascii").split(" ")
        found.update(zip(texts, outcomes.weights[rows].tolist(), strict=False))
    return found


def row_order(packed: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Sorts rows stably as little-endian numbers.

    A radix sort: each digit is sorted with its position below it, as NumPy sorts plain integers fastest.

    >>> row_order(np.array([[0, 2], [9, 1], [0, 2]], np.uint8)).tolist()
    [1, 0, 2]
    """
    low = max((len(packed).bit_length() + 7) // 8, 1)
    order = positions = np.arange(len(packed))
    for start in range(0, packed.shape[1], 8 - low):
        digits, own = np.zeros((len(packed), 8), np.uint8), packed[:, start : start + 8 - low]
        digits[:, low : low + own.shape[1]] = own
        keys = digits.view("<u8").ravel()[order]
        keys |= positions.view(np.uint64)
        keys.sort()
        keys &= np.uint64((1 << 8 * low) - 1)
        order = order[keys.view(np.int64)]
    return order


def by_listed(bitstrings: Sequence[str], numbers: NDArray[Any], bit_order: BitOrder) -> dict[str, Any]:
    step = 1 if bit_order == "zero_left" else -1
    return {text[::step]: number for text, number in zip(bitstrings, numbers.tolist(), strict=True)}


FEWER_RESULTS = "ask for fewer shots, `qubits` or snapshots, or raise `budget.host_memory`"


def text_bytes(entries: int, width: int) -> int:
    """Bitstrings with their numbers as Python objects, and as JSON on its way to the disk."""
    return entries * (200 + 4 * width)


def sorting_bytes(width: int) -> int:
    """For each row of a table that is being made or sorted: its copies, keys and positions."""
    return 32 + 3 * row_bytes(width)


def row_bytes(width: int) -> int:
    return 8 + 8 * -(-width // 64)


class ResultBudget:
    """The host memory that a point's tables may take, together with the work on one of them."""

    def __init__(self, size: int = 1 << 62) -> None:
        self._size, self._kept = size, 0
        self._sizes: dict[int, int] = {}

    @property
    def free(self) -> int:
        return max(self._size - self._kept, 0)

    def keep(self, table: Outcomes) -> Outcomes:
        """Count the table for as long as it lives."""
        if id(table) not in self._sizes:
            self._sizes[id(table)] = table.packed.nbytes + table.weights.nbytes
            self._kept += self._sizes[id(table)]
            weakref.finalize(table, self._release, id(table))
        return table

    def _release(self, key: int) -> None:
        self._kept -= self._sizes.pop(key)

    def check(self, rows: int, width: int) -> None:
        """Raises BudgetError unless this many rows can be made or sorted."""
        if rows * sorting_bytes(width) > self.free:
            message = (
                f"the results outgrow the {format_bytes(self._size)} of host memory that is left for them: "
                f"the next {rows:,} bitstrings need {format_bytes(rows * sorting_bytes(width))}"
            )
            raise BudgetError.of(Code.MEMORY, message, help=FEWER_RESULTS)
