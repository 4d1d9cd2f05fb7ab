"""Exact means of Pauli strings and of parities of classical bits, by carrying them back to the start.

A Clifford gate turns a string into another, and a Pauli channel scales it. A measurement turns its bit's
parity into Z on its qubit. Only a condition that is no parity, or readout error that favours one value,
splits a term into several.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import members_of
from flowsim.circuit.expression import Apply, Expression, Values
from flowsim.circuit.operations import Gate, Measure, Reset, Store
from flowsim.circuit.pauli import PauliString
from flowsim.methods.stabilizer import sizes
from flowsim.methods.stabilizer.instructions import conjugation, instructions
from flowsim.methods.stabilizer.script import Feedback, PauliNoise, Script, Step, bits_in, value_at
from flowsim.methods.stateful.program import Misread

Observable: TypeAlias = tuple[PauliString, Sequence[int]]
"""A Pauli string, times -1 for each of these classical bits that is 1."""

_NEGLIGIBLE = 1e-14
"""The share of a term below which a split leaves only rounding."""


class TooManyTerms(Exception):
    """Splits have made more terms than there is room for."""


def walsh(table: NDArray[np.float64]) -> NDArray[np.float64]:
    """Entry s is the sum of `table[k]`, each with the sign of the parity of `k & s`.

    >>> walsh(np.array([0.0, 1.0])).tolist()
    [1.0, -1.0]
    """
    for bit in range(len(table).bit_length() - 1):
        low, high = table.reshape(-1, 2, 1 << bit).transpose(1, 0, 2)
        table = np.stack([low + high, low - high], axis=1).reshape(-1)
    return table


class Terms:
    """A column for each term, and a row for each wire: a qubit's letters or, under `~bit`, a bit's 0 or 1."""

    def __init__(self, values: Values, most: int) -> None:
        self._values, self._most = values, most
        self.rows: dict[int, NDArray[Any]] = {}
        """Without most of the wires on which no term has anything."""
        self.weights, self.owners = np.zeros(0), np.zeros(0, np.intp)

    def add(self, observables: Sequence[Observable], owners: NDArray[np.intp]) -> None:
        rows: dict[int, NDArray[np.uint8]] = defaultdict(lambda: np.zeros(len(observables), np.uint8))
        for column, (string, bits) in enumerate(observables):
            for qubit, letter in string.factors():
                rows[qubit][column] = "IXZY".index(letter)
            for bit in bits:
                rows[~bit][column] ^= 1
        self.rows = {wire: np.append(self._row(wire), rows[wire]) for wire in {*self.rows, *rows}}
        self.weights, self.owners = (
            np.append(self.weights, np.ones(len(owners))),
            np.append(self.owners, owners),
        )

    def means(self, count: int) -> NDArray[np.float64]:
        """At the start, where every qubit and bit is 0."""
        weights = self.weights
        for wire, row in self.rows.items():
            weights = weights if wire < 0 else np.where(row & 1, 0, weights)
        return np.bincount(self.owners, weights, count).astype(np.float64)

    def _row(self, wire: int) -> NDArray[np.uint8]:
        return self.rows[wire] if wire in self.rows else np.zeros(len(self.weights), np.uint8)

    def _numbers(self, qubits: Sequence[int]) -> NDArray[Any]:
        numbers: NDArray[Any] = self._row(qubits[0])
        for place, qubit in enumerate(qubits[1:], 1):
            numbers = numbers | self._row(qubit).astype(np.uint16) << 2 * place
        return numbers

    def undo(self, step: Step) -> None:
        rows = self.rows
        if isinstance(step, Gate):
            if not rows.keys().isdisjoint(step.support):
                for name, qubits in reversed(list(instructions(step, self._values))):
                    (letters, signs), numbers = conjugation(name), self._numbers(qubits)
                    self.weights *= signs.take(numbers)
                    rows.update(zip(qubits, (own.take(numbers) for own in letters), strict=True))
        elif isinstance(step, PauliNoise):
            if not rows.keys().isdisjoint(step.qubits):
                self.weights *= step.errors.eigenvalues.take(self._numbers(step.qubits))
        elif isinstance(step, Measure | Reset):
            if (letters_there := rows.pop(step.qubit, None)) is not None:
                self.weights *= letters_there & 1 == 0
            if isinstance(step, Measure) and (letters_there is not None or ~step.bit in rows):
                kept = np.uint8(0) if letters_there is None else letters_there & 2
                rows[step.qubit] = kept ^ self._row(~step.bit) << 1
                rows.pop(~step.bit, None)
        elif isinstance(step, Misread):
            if ~step.bit in rows:
                (up, down), has = step.rates, rows[~step.bit] > 0
                self._split([((), np.where(has, 1 - up - down, 1)), ((step.bit,), has * (down - up))])
        elif isinstance(step, Feedback):
            if not rows.keys().isdisjoint(step.noise.qubits):
                change = step.noise.errors.eigenvalues.take(self._numbers(step.noise.qubits)) - 1
                parities = (
                    self._parities(Apply("not", (step.condition,)), lambda value: 1 - value)
                    if change.any()
                    else []
                )
                self._split(
                    [((), np.ones(len(change))), *((bits, share * change) for bits, share in parities)]
                )
        else:
            self._undo_store(step)

    def _undo_store(self, step: Store) -> None:
        patterns = np.zeros(len(self.weights), object)
        for place, bit in enumerate(step.bits):
            if ~bit in self.rows:
                patterns += self.rows.pop(~bit).astype(object) << place
        shares: list[tuple[Sequence[int], Any]] = [((), patterns == 0)]
        for pattern in set(patterns.tolist()) - {0}:
            parities = self._parities(step.value, partial(_sign, pattern))
            shares += [(bits, share * (patterns == pattern)) for bits, share in parities]
        self._split(shares)

    def _parities(
        self, expression: Expression, of_value: Callable[[int], int]
    ) -> list[tuple[list[int], float]]:
        """A function of the expression's value, as a sum of the parities of the bits that it reads."""
        bits = bits_in(expression)
        table = np.array(
            [of_value(value_at(expression, self._values, bits, k)) for k in range(1 << len(bits))], np.float64
        )
        shares = walsh(table) / len(table)
        if np.count_nonzero(shares) * len(self.weights) > 2 * self._most:
            raise TooManyTerms
        return [
            ([bits[place] for place in members_of(k)], shares[k]) for k in np.flatnonzero(shares).tolist()
        ]

    def _split(self, shares: Sequence[tuple[Sequence[int], Any]]) -> None:
        """Each term becomes one for each share: its weight times that, and its parity times the bits'."""
        factors: dict[tuple[int, ...], Any] = defaultdict(float)
        for bits, share in shares:
            factors[tuple(bits)] += share
        kept = {
            bits: np.flatnonzero((np.abs(own) > _NEGLIGIBLE) & (self.weights != 0))
            for bits, own in factors.items()
        }
        columns = np.concatenate(list(kept.values()))
        if len(columns) > self._most:
            raise TooManyTerms
        wires = {*self.rows, *(~bit for bits in kept for bit in bits)}
        rows = {wire: self._row(wire)[columns] for wire in wires}
        weights, start = self.weights[columns], 0
        for bits, own in kept.items():
            weights[start : start + len(own)] *= factors[bits][own]
            for bit in bits:
                rows[~bit][start : start + len(own)] ^= 1
            start += len(own)
        self.rows, self.weights, self.owners = (
            {wire: row for wire, row in rows.items() if row.any()},
            weights,
            self.owners[columns],
        )
        if len(np.unique(columns)) < len(columns):
            self._merge()

    def _merge(self) -> None:
        """Add up the terms that have become equal."""
        table = np.column_stack(
            [self.owners.astype("<u4").view(np.uint8).reshape(-1, 4), *self.rows.values()]
        )
        keys = np.ascontiguousarray(table).view(f"V{table.shape[1]}").ravel()
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        self.weights, self.owners = np.bincount(which, self.weights).astype(np.float64), self.owners[first]
        self.rows = {wire: row[first] for wire, row in self.rows.items()}


def _sign(mask: int, value: int) -> int:
    return 1 - 2 * ((value & mask).bit_count() & 1)


def means(
    script: Script,
    stops: Sequence[int],
    observable: Callable[[int], Observable],
    count: int,
    wires: int,
    values: Values,
    tick: Callable[[float], None],
) -> NDArray[np.float64]:
    """A row for each stop, with the mean of each of `count` observables after that many steps."""
    found, batch = np.empty(len(stops) * count), sizes.batch_strings(wires)
    for start in range(0, len(found), batch):
        terms, end = Terms(values, sizes.most_terms(wires)), min(start + batch, len(found))
        for turn in reversed(range(start // count, (end - 1) // count + 1)):
            numbers = np.arange(max(start, turn * count), min(end, (turn + 1) * count))
            terms.add([observable(number) for number in (numbers % count).tolist()], numbers - start)
            for index in reversed(range(stops[turn - 1] if turn > start // count else 0, stops[turn])):
                if not index % 256:
                    tick((end - (end - start) * index / stops[-1]) / len(found))
                terms.undo(script.steps[index])
        found[start:end] = terms.means(end - start)
    return found.reshape(len(stops), count)
