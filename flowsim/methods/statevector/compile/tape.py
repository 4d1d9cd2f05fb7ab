"""Arithmetic on matrices whose values are not known yet.

Each result has a place in one array of complex numbers. Operations of one kind and depth run as a single
NumPy call, so binding new angles takes a few dozen calls however many gates there are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.methods.statevector.compile import patterns

Numbers: TypeAlias = NDArray[np.complex128]

ZERO, ONE = -2, -1
"""Where the array holds these two, counted from its end."""

_ROUNDING = 1e-15


@dataclass(eq=False, slots=True)
class Value:
    """A matrix on the tape, with what is known of it for any angles."""

    offset: int
    side: int
    nonzero: int
    untouched: int
    unitary: bool
    depth: int = 0
    axis: str = ""
    """`rx` or `ry` for a pure rotation about that axis."""
    known: Matrix | None = None
    site: int | None = None
    """The number of the place for an error that it marks. The matrix applies if none occurs there."""
    is_ordered: bool = False
    """Whether that place must follow the others of its kind in the circuit's order."""

    @property
    def is_diagonal(self) -> bool:
        return self.side <= patterns.MAX_SIDE and not self.nonzero & ~patterns.diagonal(self.side)


class Scalar(NamedTuple):
    offset: int
    depth: int
    known: complex | None = None


class Rotation(NamedTuple):
    """A one-qubit unitary as `overall * diag(1, after) @ [[c, -s], [s, c]] @ diag(1, before)`; c >= 0."""

    overall: Scalar
    after: Scalar
    before: Scalar
    matrix: Value
    """The real rotation. The entry that follows its four is -s / (1 + c), for applying it as shears."""


def snapped(numbers: Any) -> Numbers:
    """With real and imaginary parts that are within rounding of -1, 0 or 1 made exact."""
    parts = np.array(numbers, np.complex128, order="C", ndmin=1).view(np.float64)
    whole = np.rint(parts)
    return np.where(abs(parts - whole) < _ROUNDING, whole + 0.0, parts).view(np.complex128)


def are_unitary(matrices: Matrix) -> NDArray[np.bool_]:
    errors = abs(matrices @ matrices.conj().swapaxes(-1, -2) - np.eye(matrices.shape[-1]))
    return np.asarray(errors.max(axis=(-1, -2)) < 1e-13)


def is_unitary(matrix: Matrix) -> bool:
    return bool(are_unitary(matrix))


def _direction(numbers: Numbers) -> Numbers:
    size = abs(numbers)
    return np.where(size > 1e-150, numbers / np.maximum(size, 1e-150), 1)


def split_rotations(rows: Numbers) -> Numbers:
    """For each 2x2 unitary: c, -s, s, c, the shear, and the phases overall, after and before."""
    top, bottom = rows[:, 0], rows[:, 2]
    overall = _direction(top)
    after = _direction(bottom) * overall.conj()
    # The sign goes to s, so that a real matrix needs no phases and RX always needs the same ones.
    sign = np.where((after.real < 0) | ((after.real == 0) & (after.imag > 0)), -1, 1)
    after *= sign
    before = _direction(top * rows[:, 3] - bottom * rows[:, 1]) * (overall * overall * after).conj()
    cos, sin = abs(top), abs(bottom) * sign
    return np.stack([cos, -sin, sin, cos, -sin / (1 + cos), overall, after, before], axis=1)


def monomials_of(rows: Numbers) -> Numbers:
    """For each diagonal unitary, the phases z[m] whose product over the subsets m of i is entry i."""
    side = round(rows.shape[1] ** 0.5)
    phases = rows[:, :: side + 1].copy()
    for bit in range(side.bit_length() - 1):
        halves = phases.reshape(len(rows), -1, 2, 1 << bit)
        halves[:, :, 1] *= halves[:, :, 0].conj()
    return phases


def products(rows: Numbers) -> Numbers:
    side = round((rows.shape[1] / 2) ** 0.5)
    pairs = rows.reshape(-1, 2, side, side)
    return np.asarray((pairs[:, 0, :, :, None] * pairs[:, 1, None]).sum(axis=2))


def sums_appended(rows: Numbers) -> Numbers:
    return np.concatenate([rows, -(rows.real + rows.imag) + 1j * (rows.imag - rows.real)], axis=1)


def unchanged(rows: Numbers) -> Numbers:
    return rows


@lru_cache(4096)
def _picked(table: tuple[int, ...], nonzero: int, untouched: int, side: int) -> tuple[int, int]:
    """The `nonzero` and `untouched` of a matrix that is made of another's entries."""
    sample = np.append(patterns.flags(nonzero, side) * 2.0, [0, 1]).astype(np.complex128)
    sample[[state * (side + 1) for state in range(side) if untouched >> state & 1]] = 1
    matrix = sample[list(table)].reshape(round(len(table) ** 0.5), -1)
    return patterns.nonzero_of(matrix), patterns.untouched_of(matrix)


class _Kind(NamedTuple):
    """Operations that can run as one call: `function` on a row of entries for each."""

    depth: int
    function: Callable[[Numbers], Numbers]
    reads: tuple[int, ...]
    """Within each operand."""
    results: int


class Tape:
    def __init__(self) -> None:
        self._size = 0
        self._constants: list[tuple[int, Numbers]] = []
        self._literals: dict[bytes, Value] = {}
        self._scalars: dict[complex, Scalar] = {}
        self._folded: dict[tuple[Any, ...], Any] = {}
        self._operations: dict[_Kind, dict[tuple[int, ...], int]] = {}

    def reserve(self, count: int) -> int:
        self._size += count
        return self._size - count

    def _constant(self, numbers: Numbers) -> int:
        offset = self.reserve(numbers.size)
        self._constants.append((offset, numbers.ravel()))
        return offset

    def _record(self, kind: _Kind, *operands: int) -> int:
        recorded = self._operations.setdefault(kind, {})
        if operands not in recorded:
            recorded[operands] = self.reserve(kind.results)
        return recorded[operands]

    def literal(self, matrix: Matrix) -> Value:
        matrix = snapped(matrix)
        key = matrix.tobytes()
        if key not in self._literals:
            shape = patterns.nonzero_of(matrix), patterns.untouched_of(matrix), is_unitary(matrix)
            self._literals[key] = Value(self._constant(matrix), len(matrix), *shape, known=matrix)
        return self._literals[key]

    def scalar(self, number: complex) -> Scalar:
        if number not in self._scalars:
            exact = snapped(number)
            self._scalars[number] = Scalar(self._constant(exact), 0, complex(exact[0]))
        return self._scalars[number]

    def _fold(self, key: tuple[Any, ...], compute: Callable[[], Matrix]) -> Value:
        if key not in self._folded:
            self._folded[key] = self.literal(compute())
        value: Value = self._folded[key]
        return value

    def entry(self, value: Value, state: int) -> Scalar:
        """An entry of the diagonal."""
        if value.known is not None:
            return self.scalar(complex(value.known[state, state]))
        return Scalar(value.offset + state * (value.side + 1), value.depth)

    def pick(self, value: Value, table: tuple[int, ...]) -> Value:
        """A matrix of `value`'s entries, ZERO and ONE. The table must be one that keeps a unitary unitary."""
        side, known = round(len(table) ** 0.5), value.known
        if known is not None:
            return self._fold(
                (value, table), lambda: np.append(known, [0, 1])[list(table)].reshape(side, side)
            )
        offset = self._record(_Kind(value.depth + 1, unchanged, table, len(table)), value.offset)
        shape = _picked(table, value.nonzero, value.untouched, value.side)
        return Value(offset, side, *shape, value.unitary, value.depth + 1)

    def _times(self, first: Value, second: Value) -> Value:
        earlier, later, side = first.known, second.known, first.side
        if earlier is not None and later is not None:
            return self._fold((first, second), lambda: later @ earlier)
        depth = max(first.depth, second.depth) + 1
        kind = _Kind(depth, products, tuple(range(side * side)), side * side)
        return Value(
            self._record(kind, second.offset, first.offset),
            side,
            patterns.product(second.nonzero, first.nonzero, side),
            first.untouched & second.untouched,
            first.unitary and second.unitary,
            depth,
            first.axis if first.axis == second.axis else "",
        )

    def product(self, values: Sequence[Value]) -> Value:
        """The matrices applied in this order, multiplied in pairs so that the depth stays low."""
        half = len(values) // 2
        return self._times(self.product(values[:half]), self.product(values[half:])) if half else values[0]

    def scalar_product(self, scalars: Sequence[Scalar]) -> Scalar:
        half = len(scalars) // 2
        if not half:
            return scalars[0]
        first, second = self.scalar_product(scalars[:half]), self.scalar_product(scalars[half:])
        if first.known is not None and second.known is not None:
            return self.scalar(first.known * second.known)
        depth = max(first.depth, second.depth) + 1
        return Scalar(self._record(_Kind(depth, products, (0,), 1), first.offset, second.offset), depth)

    def _derive(self, function: Callable[[Numbers], Numbers], value: Value, count: int) -> list[Scalar]:
        """The `count` numbers that `function` makes of a matrix, side by side."""
        if value.known is None:
            kind = _Kind(value.depth + 1, function, tuple(range(value.side**2)), count)
            offset = self._record(kind, value.offset)
            return [Scalar(offset + place, kind.depth) for place in range(count)]
        if (function, value) not in self._folded:
            numbers = snapped(function(value.known.reshape(1, -1))[0])
            offset = self._constant(numbers)
            self._folded[function, value] = [Scalar(offset + k, 0, z) for k, z in enumerate(numbers.tolist())]
        return list(self._folded[function, value])

    def monomials(self, value: Value) -> list[Scalar]:
        """A diagonal unitary as one phase for each subset of its qubits, applied where all of them are 1."""
        return self._derive(monomials_of, value, value.side)

    def with_sums(self, value: Value) -> Value:
        """The matrix, followed by -(a + b) + (b - a)i for each of its entries a + bi."""
        first = self._derive(sums_appended, value, 2 * value.side**2)[0]
        return Value(first.offset, value.side, value.nonzero, value.untouched, value.unitary, first.depth)

    def rotation(self, value: Value) -> Rotation:
        first, *_, overall, after, before = self._derive(split_rotations, value, 8)
        if value.axis:
            turn = 1j if value.axis == "rx" else 1
            after, before = self.scalar(1 / turn), self.scalar(turn)
        return Rotation(overall, after, before, Value(first.offset, 2, 0b1111, 0, True, first.depth))

    def finish(self) -> Evaluator:
        start = np.zeros(self._size + 2, np.complex128)
        start[ONE] = 1
        for offset, numbers in self._constants:
            start[offset : offset + len(numbers)] = numbers
        calls = []
        for kind in sorted(self._operations, key=lambda kind: kind.depth):
            offsets = np.array([(offset, *operands) for operands, offset in self._operations[kind].items()])
            reads = np.array(kind.reads)
            sources = np.where(reads < 0, reads, offsets[:, 1:, None] + reads).reshape(len(offsets), -1)
            calls.append((kind.function, sources, (offsets[:, :1] + np.arange(kind.results)).ravel()))
        return Evaluator(start, calls)


@dataclass(frozen=True)
class Evaluator:
    """A finished tape. Copy `start`, write the inputs into the copy, and `run` it."""

    start: Numbers
    calls: list[tuple[Callable[[Numbers], Numbers], NDArray[np.intp], NDArray[np.intp]]]

    def run(self, numbers: Numbers) -> None:
        for function, sources, results in self.calls:
            numbers[results] = function(numbers[sources]).ravel()
