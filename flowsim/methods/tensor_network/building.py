"""Turns operations into a network: of the ket alone, or doubled with its bra.

Where a gate commutes with a Pauli on a qubit, the wire is held in that Pauli's basis, and the gate shares
its index. A `cz`, a `cx` and an `rzz` thus each become one 2 × 2 matrix between two wires.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.commuting import ANY, LETTERS, ChannelShapes, X, Y, Z, gate_letters
from flowsim.circuit.expression import Values, evaluate
from flowsim.circuit.gates import Matrix, pauli_stack
from flowsim.circuit.operations import PAULI_ROTATION, Channel, Gate, Operation, Reset
from flowsim.methods.tensor_network.network import ZERO, Leaf, Legs, Network, Source
from flowsim.methods.tensor_network.saved import saved_leaves

_BASES = {X: np.array([[1, 1], [1, -1]]) / 2**0.5, Y: np.array([[1, 1], [1j, -1j]]) / 2**0.5, Z: np.eye(2)}
_PAULIS = pauli_stack("IZXY")
"""By a string's z bit plus twice its x bit."""
_MOST_CONTROLS = 2
_ONES, _SIGNS = (1, 1), (1, -1)
_CONTROL, _ANTICONTROL = (0, 1), (1, 0)


@cache
def _constant(rows: tuple[tuple[complex, ...], ...]) -> Source:
    array = np.array(rows)
    return lambda _: array


def _of(array: NDArray[Any]) -> Source:
    return _constant(tuple(map(tuple, array.tolist())))


_TURNS = {(old, new): _of(_BASES[new].conj().T @ _BASES[old]) for old in _BASES for new in _BASES}


def _pauli_options(_: Values) -> Matrix:
    return _PAULIS


class Builder:
    def __init__(
        self, qubits: int, start: Path | None, operations: Iterable[Operation], doubled: bool
    ) -> None:
        self._sides, self._qubits = range(1 + doubled), qubits
        self._wires: list[dict[int, int]] = [{} for _ in self._sides]
        self._bases: dict[int, int] = {}
        self._leaves: list[Leaf] = []
        self._sizes: list[int] = []
        self._joined: dict[int, int] = {}
        self._sources: dict[Hashable, Source] = {}
        self._shapes = ChannelShapes()
        if start:
            self._wires = [{qubit: self._index() for qubit in range(qubits)} for _ in self._sides]
            self._add_saved(start, False)
        for operation in operations:
            if isinstance(operation, Gate):
                self._add_gate(operation)
            elif isinstance(operation, Channel):
                self._add_channel(operation)
            elif isinstance(operation, Reset):
                self._join(operation.qubit)
                for held in (*self._wires, self._bases):
                    held.pop(operation.qubit, None)

    def with_paulis(self, qubits: Sequence[int], flipped: int) -> Network:
        """A leaf for each qubit, with the options I and Z, and also X and Y if `flipped` has its bit."""
        for qubit in qubits:
            self._turn(qubit, Z)
            if flipped >> qubit & 1:
                self._leaves.append(
                    Leaf(_pauli_options, (self._wire(1, qubit), self._wire(0, qubit)), options=4)
                )
            else:
                self._leaves.append(Leaf(_constant((_ONES, _SIGNS)), (self._wire(0, qubit),), options=2))
        return self._closed((), [qubit for qubit in self._wires[0] if not flipped >> qubit & 1])

    def with_bits(
        self, origins: Sequence[int | None], fixed: int, readout: Sequence[tuple[float, float]]
    ) -> Network:
        """A column reads its qubit, or 0. The first `fixed` are leaves with options; the rest are open."""
        output = []
        for column, qubit in enumerate(origins):
            rise, fall = readout[qubit] if readout and qubit is not None else (0.0, 0.0)
            chances = _constant(((1 - rise, fall), (rise, 1 - fall)))
            if qubit is not None:
                self._turn(qubit, Z)
            wire = ZERO if qubit is None else self._wire(0, qubit)
            if column < fixed:
                self._leaves.append(Leaf(chances, (wire,), options=2))
            else:
                output.append(self._index())
                self._leaves.append(Leaf(chances, (output[-1], wire)))
        return self._closed(tuple(output), list(self._wires[0]))

    def with_state(self, path: Path) -> Network:
        """Projected on a saved state."""
        for qubit in range(self._qubits):
            self._turn(qubit, Z)
        self._add_saved(path, True)
        return self._closed((), ())

    def _closed(self, output: Legs, traced: Iterable[int]) -> Network:
        for qubit in traced if self._sides[1:] else ():
            self._join(qubit)
        rename = self._joined.get
        leaves = [leaf._replace(legs=tuple(rename(leg, leg) for leg in leaf.legs)) for leaf in self._leaves]
        return Network(leaves, output, self._sizes)

    def _index(self, size: int = 2) -> int:
        self._sizes.append(size)
        return len(self._sizes) - 1

    def _wire(self, side: int, qubit: int) -> int:
        return self._wires[side].get(qubit, ZERO)

    def _join(self, qubit: int) -> None:
        self._joined[self._wire(1, qubit)] = self._wire(0, qubit)

    def _source(self, key: Hashable, source: Source) -> Source:
        return self._sources.setdefault(key, source)

    def _through(self, side: int, qubits: Sequence[int], letters: Sequence[int]) -> Legs:
        """The legs of a matrix on these qubits, whose wires move on where it has no letter."""
        before = [self._wire(side, qubit) for qubit in reversed(qubits)]
        for qubit, letter in zip(qubits, letters, strict=True):
            if letter == ANY:
                self._wires[side][qubit] = self._index()
        return *(self._wire(side, qubit) for qubit in reversed(qubits)), *before

    def _add(self, source: Source, legs: Callable[[int], Legs]) -> None:
        self._leaves += [Leaf(source, legs(side), bool(side)) for side in self._sides]

    def _turn(self, qubit: int, letter: int) -> None:
        letter = Z if letter == ANY else letter
        if (old := self._bases.get(qubit, Z)) != letter:
            self._add(_TURNS[old, letter], lambda side: self._through(side, (qubit,), (ANY,)))
            self._bases[qubit] = letter

    def _add_gate(self, gate: Gate) -> None:
        support, letters = gate.support, gate_letters(gate)
        if gate.name == "swap" and len(support) == 2:
            for held in (*self._wires, self._bases):
                moved = {other: held.pop(one) for one, other in (support, support[::-1]) if one in held}
                held.update(moved)
            return
        if gate.name == PAULI_ROTATION and len(support) > 2:
            self._add_rotation(gate)
            return
        controls = len(support) - len(gate.targets)
        key = gate.name, gate.params, gate.inverse, id(gate.matrix), gate.paulis
        if controls > _MOST_CONTROLS:
            for qubit in gate.targets:
                self._turn(qubit, Z)
            terms, free = self._controls(gate, 2), (ANY,) * len(gate.targets)
            source = self._source(key, partial(_identity_and_rest, gate))
            self._add(source, lambda side: (terms[side], *self._through(side, gate.targets, free)))
            return
        if len(support) == 1 and letters[0] != self._bases.get(support[0], Z):
            letters = (Z if letters[0] == Z else ANY,)
        for qubit, letter in zip(support, letters, strict=True):
            self._turn(qubit, letter)
        source = self._source((*key, len(gate.controls), letters), partial(_in_bases, gate, letters))
        self._add(source, lambda side: self._through(side, support, letters))

    def _controls(self, gate: Gate, count: int) -> list[int]:
        """For each side, an index over `count` terms. All but the first need the controls to hold."""
        terms = [self._index(count) for _ in self._sides]
        for qubits, row in ((gate.all_controls, _CONTROL), (gate.anticontrols, _ANTICONTROL)):
            for qubit in qubits:
                self._factor(terms, qubit, Z, (_ONES, *[row] * (count - 1)))
        return terms

    def _factor(
        self, terms: Sequence[int], qubit: int, letter: int, rows: tuple[tuple[int, int], ...]
    ) -> None:
        self._turn(qubit, letter)
        self._add(_constant(rows), lambda side: (terms[side], self._wire(side, qubit)))

    def _add_rotation(self, gate: Gate) -> None:
        count = 3 if gate.controls or gate.anticontrols else 2
        terms = self._controls(gate, count)
        for qubit, letter in zip(gate.qubits, gate.paulis, strict=True):
            self._factor(terms, qubit, LETTERS[letter], (*[_ONES] * (count - 1), _SIGNS))
        source = self._source((gate.params, gate.inverse, count), partial(_rotation_weights, gate, count))
        self._add(source, lambda side: (terms[side],))

    def _add_channel(self, channel: Channel) -> None:
        letters = [Z if letter == Z else ANY for letter in self._shapes.shape(channel.kraus).letters]
        for qubit in channel.qubits:
            self._turn(qubit, Z)
        source = self._source(id(channel.kraus), partial(_superoperator, channel.kraus))
        ket, bra = (self._through(side, channel.qubits, letters) for side in self._sides)
        self._leaves.append(Leaf(source, ket + bra))

    def _add_saved(self, path: Path, is_bra: bool) -> None:
        sources = None
        for side in self._sides:
            own = saved_leaves(path, [self._wire(side, qubit) for qubit in range(self._qubits)], self._index)
            sources = sources or [source for source, _ in own]
            self._leaves += (
                Leaf(source, legs, bool(side) != is_bra)
                for source, (_, legs) in zip(sources, own, strict=True)
            )


def _in_bases(gate: Gate, letters: Sequence[int], values: Values) -> Matrix:
    matrix = gate.full_matrix(values)
    if X in letters or Y in letters:
        basis = reduce(np.kron, (_BASES.get(letter, _BASES[Z]) for letter in reversed(letters)))
        matrix = basis.conj().T @ matrix @ basis
    return matrix.reshape((2,) * 2 * len(letters))


def _identity_and_rest(gate: Gate, values: Values) -> Matrix:
    matrix = gate.target_matrix(values)
    return np.array([identity := np.eye(len(matrix)), matrix - identity]).reshape(
        (2,) * (1 + 2 * len(gate.targets))
    )


def _rotation_weights(gate: Gate, count: int, values: Values) -> Matrix:
    half = evaluate(gate.params[0], values) / (-2 if gate.inverse else 2)
    weights = [np.cos(half)] if count == 2 else [1, np.cos(half) - 1]
    return np.array([*weights, -1j * np.sin(half)])


def _superoperator(kraus: Sequence[Matrix], _: Values) -> Matrix:
    flat = np.reshape(kraus, (len(kraus), -1))
    return (flat.T @ flat.conj()).reshape((2,) * 2 * (flat.shape[1].bit_length() - 1))
