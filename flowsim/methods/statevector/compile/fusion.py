"""Turns swaps into relabellings, and merges the gates on a pair of wires where one matrix is cheaper."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from flowsim.circuit.bits import mask_of
from flowsim.methods.statevector.compile import patterns
from flowsim.methods.statevector.compile.structure import ERROR_SITE, ORDERED_SITE, Form, Outline
from flowsim.methods.statevector.compile.tape import ONE, ZERO, Tape, Value

# Multiply-adds for each amplitude, with a little for each operation's overhead.
_ONE_TARGET_COST, _TWO_TARGET_COST = 4, 15

_UNSWAPPED = tuple(4 * row + column for row in (0, 2, 1, 3) for column in range(4))


class Piece(NamedTuple):
    """A matrix on some wires, where the wires of mask `ones` are 1 and those of `zeros` are 0."""

    value: Value
    targets: tuple[int, ...]
    ones: int = 0
    zeros: int = 0


@cache
def _embedding(targets: tuple[int, ...], ones: int, zeros: int) -> tuple[int, ...]:
    """The table that widens a piece on wires 0 and 1 to a 4x4 matrix."""

    def entry(row: int, column: int) -> int:
        if (row ^ column) & ~mask_of(targets):
            return ZERO
        if row & (ones | zeros) != ones:
            return ONE if row == column else ZERO
        row, column = (
            sum((state >> wire & 1) << k for k, wire in enumerate(targets)) for state in (row, column)
        )
        return (row << len(targets)) + column

    return tuple(entry(row, column) for row in range(4) for column in range(4))


class _Group:
    """Consecutive pieces within one or two wires, or a single wider piece."""

    def __init__(self, wires: tuple[int, ...], pieces: list[Piece]) -> None:
        self.wires, self.pieces = wires, pieces

    def cost_apart(self) -> int:
        cost = turned = 0
        for value, targets, ones, zeros in self.pieces:
            if len(targets) == 1 and not ones | zeros:
                # One-qubit gates in a row count once.
                if not value.is_diagonal and not turned >> targets[0] & 1:
                    turned |= 1 << targets[0]
                    cost += _ONE_TARGET_COST
                continue
            turned = 0
            if not value.is_diagonal:
                cost += _ONE_TARGET_COST if len(targets) == 1 else _TWO_TARGET_COST + 1
        return cost


class Fusion:
    """`wire_of[q]` is the wire on which qubit q ends; `inputs[k]` is free gate k's place on the tape.

    The free gates take those places that are `given`. Error sites are numbered from 0.
    """

    def __init__(
        self, outlines: Sequence[Outline], qubits: int, tape: Tape, given: Iterable[int] = ()
    ) -> None:
        self.wire_of = list(range(qubits))
        self.inputs: list[int] = []
        self._tape, self._given, self._sites = tape, iter(given), count()
        self._literals: dict[Form, Value] = {}
        self._groups: list[_Group] = []
        self._open: dict[int, _Group] = {}
        for outline in outlines:
            self._add_gate(outline)

    def _value(self, form: Form) -> Value:
        if form.literal is None:
            offset = next(self._given, None)
            self.inputs.append(self._tape.reserve(form.entries) if offset is None else offset)
            axis = form.name if form.name in ("rx", "ry") else ""
            return Value(self.inputs[-1], form.side, form.nonzero, form.untouched, form.unitary, axis=axis)
        if form not in self._literals:
            self._literals[form] = self._tape.literal(
                np.frombuffer(form.literal, np.complex128).reshape(form.side, -1)
            )
        return self._literals[form]

    def _add_gate(self, outline: Outline) -> None:
        value, wire_of = self._value(outline.form), self.wire_of
        wire = wire_of.__getitem__
        wires = targets = tuple(map(wire, outline.targets))
        ones = zeros = 0
        if outline.form.name in (ERROR_SITE, ORDERED_SITE):
            site = replace(value, site=next(self._sites), is_ordered=outline.form.name == ORDERED_SITE)
            self._groups.append(_Group((), [Piece(site, wires)]))
            for closed in wires:
                self._open.pop(closed, None)
            return
        if outline.controls or outline.anticontrols:
            wires = (*targets, *map(wire, outline.controls + outline.anticontrols))
            ones, zeros = mask_of(map(wire, outline.controls)), mask_of(map(wire, outline.anticontrols))
        if len(wires) == len(targets) == 2 and value.nonzero == patterns.SWAP:
            value = self._tape.pick(value, _UNSWAPPED)
            first, second = outline.targets
            wire_of[first], wire_of[second] = wire_of[second], wire_of[first]
        if value.side > patterns.MAX_SIDE or value.untouched != (1 << value.side) - 1:
            self._add_piece(Piece(value, targets, ones, zeros), wires)

    def _add_piece(self, piece: Piece, wires: tuple[int, ...]) -> None:
        groups = [self._open.get(wire) for wire in wires]
        if groups and groups[0] and groups.count(groups[0]) == len(groups):
            self._extend(groups[0], piece)
            return
        group = _Group(wires, [])
        self._groups.append(group)
        for wire, earlier in zip(wires, groups, strict=True):
            if len(wires) > 2:
                self._open.pop(wire, None)
                continue
            self._open[wire] = group
            if earlier and len(earlier.wires) == 1:
                group.pieces += earlier.pieces
                earlier.pieces = []
        group.pieces.append(piece)

    def _extend(self, group: _Group, piece: Piece) -> None:
        """Append the piece. Two like CX gates around diagonal ones become one diagonal."""
        pieces = group.pieces
        pieces.append(piece)
        if piece.ones | piece.zeros and piece.value.nonzero == patterns.ANTIDIAGONAL:
            start = len(pieces) - 2
            while start > 0 and pieces[start].value.is_diagonal:
                start -= 1
            if pieces[start] == piece:
                pieces[start:] = [self._merged(pieces[start:], group.wires)]

    def _merged(self, pieces: list[Piece], wires: tuple[int, ...]) -> Piece:
        def local(mask: int) -> int:
            return (mask >> wires[0] & 1) | (mask >> wires[1] & 1) << 1

        def widened(piece: Piece) -> Value:
            if piece.targets == wires:
                return piece.value
            table = _embedding(tuple(map(wires.index, piece.targets)), local(piece.ones), local(piece.zeros))
            return self._tape.pick(piece.value, table)

        return Piece(self._tape.product([widened(piece) for piece in pieces]), wires)

    def pieces(self) -> Iterator[Piece]:
        for group in self._groups:
            if len(group.wires) == 2 and group.cost_apart() > _TWO_TARGET_COST:
                yield self._merged(group.pieces, group.wires)
            else:
                yield from group.pieces
