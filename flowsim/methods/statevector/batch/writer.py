"""Writes a script, a step at a time, and keeps track of where the qubits are."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import mask_of, subset_sums
from flowsim.circuit.expression import Expression, Symbol
from flowsim.circuit.gates import GATES
from flowsim.circuit.pauli import PauliString
from flowsim.methods.runner import Bindings, ColumnTable
from flowsim.methods.statevector.batch.formulas import TURN, Call, Formulas, gate_matrices, unary
from flowsim.methods.statevector.batch.script import (
    Bind,
    Evolve,
    Grow,
    Inputs,
    Multiply,
    Read,
    Script,
    Step,
    Total,
    Traces,
)
from flowsim.methods.statevector.compile.fusion import Fusion, Piece
from flowsim.methods.statevector.compile.graph import Graph
from flowsim.methods.statevector.compile.passes import Pass
from flowsim.methods.statevector.compile.reading import Integers, group_ranges, plan_trips
from flowsim.methods.statevector.compile.schedule import Scheduler, slot_of, with_slots_for
from flowsim.methods.statevector.compile.structure import Structure
from flowsim.methods.statevector.compile.tape import Numbers, Scalar, Tape, Value
from flowsim.methods.statevector.tuning import Tuning

READ_TERMS = 2048
"""The most that one step reads, which bounds its partial sums."""

_POWERS_OF_I = np.array([1, 1j, -1, -1j])


class TooWide(Exception):
    """A gate's matrix does not fit the registers, so no script can apply it."""


class Picked(NamedTuple):
    """Numbers that are outputs times factors."""

    places: Integers
    factors: NDArray[np.float64]

    def of(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """A row for each member."""
        picked = outputs.take(self.places, axis=1)
        picked[:, self.factors == 0] = 0
        picked *= self.factors
        return picked


class _Free(NamedTuple):
    """Where a structure's numbers go on the tape."""

    angles: int
    """The first of its expressions."""
    offsets: Integers
    """Each free gate's matrix."""


class _Schedule(NamedTuple):
    passes: list[Pass]
    slots: tuple[int, ...]
    overall: list[Scalar]


@dataclass(frozen=True, eq=False)
class TapeLayout:
    """A script's tape before any numbers are put in."""

    constants: Numbers
    free: Sequence[_Free]


class Arguments:
    """What one task's structures put on a script's tape. Tasks with equal patterns share the script."""

    def __init__(self, layout: TapeLayout, structures: Sequence[Structure]) -> None:
        numbers = layout.constants.copy()
        self._formulas: dict[int, Expression] = {}
        for structure, (angles, offsets) in zip(structures, layout.free, strict=True):
            for place, expression in enumerate(structure.expressions, angles):
                if isinstance(expression, int | float):
                    numbers[place] = expression
                else:
                    self._formulas[2 * place] = expression
            for form, places, matrices in structure.free:
                if form.name not in GATES:
                    own = matrices.conj().swapaxes(1, 2) if form.inverse else matrices
                    numbers[offsets[places, None] + np.arange(form.entries)] = own.reshape(len(places), -1)
        self._constants = numbers.view(np.float64)

    @property
    def count(self) -> int:
        """How many numbers may vary."""
        return len(self._formulas)

    def inputs(self, bindings: Bindings, given: Iterable[tuple[int, Any]] = ()) -> Inputs:
        """`given` has the places of further reals, each with its value or its column.

        Raises ArithmeticError or ValueError if an angle has no value.
        """
        shared, places, columns = self._constants.copy(), [], list[NDArray[np.float64]]()
        table, formulas = bindings.columns, self._formulas
        if isinstance(table, ColumnTable) and not given and (direct := self._direct(table)) is not None:
            return Inputs(shared, direct, np.ascontiguousarray(table.array), len(table))
        for place, value in chain(
            zip(formulas, map(bindings.evaluate, formulas.values()), strict=True), given
        ):
            if isinstance(value, np.ndarray):
                places.append((place, len(columns) * bindings.rows))
                columns.append(value)
            else:
                shared[place] = value
        varying = np.array(columns, np.float64).reshape(len(columns), bindings.rows)
        if not (np.isfinite(shared).all() and np.isfinite(varying).all()):
            raise OverflowError("it is not finite")
        return Inputs(shared, np.array(places, np.int64), varying)

    def _direct(self, table: ColumnTable) -> Integers | None:
        """Each angle's place and column, if all are plain columns and the table has few others."""
        try:
            places = [
                (place, table.places[one.name if isinstance(one, Symbol) else ""])
                for place, one in self._formulas.items()
            ]
        except KeyError:
            return None
        return np.array(places, np.int64) if 2 * len(places) >= len(table) else None


class ScriptWriter:
    """`slots[s]` is the qubit in slot s, as in a Store. Without them, the script starts from all zeros."""

    def __init__(self, qubits: int, tuning: Tuning, slots: tuple[int, ...] | None = None) -> None:
        self.tape, self.steps = Tape(), list[Step]()
        self.slots = slots or tuple(range(qubits, qubits + tuning.least))
        self._qubits, self._tuning = qubits, tuning
        self._free: dict[Structure, _Free] = {}
        self._calls: list[Call] = []
        self._schedules: dict[Hashable, _Schedule] = {}
        self._overall: list[Scalar] = []
        self._outputs = self._sums = 0
        if slots is None:
            self.steps.append(Grow(0, 1 << tuning.least))
            if not tuning.grow:
                self.give_slots()

    @property
    def position(self) -> int:
        """The number that the next step has in the script, whose first step binds."""
        return len(self.steps) + 1

    def give_slots(self) -> None:
        """To every qubit."""
        before = len(self.slots)
        self.slots = with_slots_for(range(self._qubits), self.slots, self._qubits)
        if len(self.slots) > before:
            self.steps.append(Grow(1 << before, 1 << len(self.slots)))

    def apply(self, structure: Structure, also_on_bra: bool = False) -> None:
        if (key := (structure, self.slots)) not in self._schedules:
            offsets = self._declared(structure).offsets.tolist()
            fusion = Fusion(structure.outlines, self._qubits, self.tape, offsets)
            self._schedules[key] = self._schedule(fusion.pieces(), fusion.wire_of)
        passes, self.slots, overall = self._schedules[key]
        self._overall += overall
        self.steps += [Evolve(step, on_bra) for on_bra in (False, True)[: 1 + also_on_bra] for step in passes]

    def apply_matrix(self, value: Value, qubits: tuple[int, ...]) -> None:
        self.steps += map(Evolve, self._schedule([Piece(value, qubits)], range(self._qubits)).passes)

    def _schedule(self, pieces: Iterable[Piece], wire_of: Iterable[int]) -> _Schedule:
        graph = Graph(pieces, mask_of(slot_of(self.slots, self._qubits)), self.tape)
        if any(node.kind == "wide" for node in graph.nodes):
            raise TooWide
        scheduler = Scheduler(graph.nodes, self.slots, self._qubits, self._tuning)
        passes = cast(list[Pass], list(scheduler.steps()))
        qubit_of = {wire: qubit for qubit, wire in enumerate(wire_of)}
        return _Schedule(passes, tuple(qubit_of.get(wire, wire) for wire in scheduler.slots), graph.overall)

    def _declared(self, structure: Structure) -> _Free:
        """Gates with the same angles share their matrix, and so all that the tape makes of it."""
        if structure not in self._free:
            count = len(structure.expressions)
            angles, turns = self.tape.reserve(count), self.tape.reserve(count) + np.arange(count)
            self._calls += [unary(TURN, turns, angles + np.arange(count))] if count else []
            offsets = np.zeros(sum(len(one.places) for one in structure.free), np.int64)
            for form, places, arguments in structure.free:
                shares = np.arange(len(places))
                if form.name in GATES:
                    arguments, shares = np.unique(arguments, axis=0, return_inverse=True)
                own = self.tape.reserve(len(arguments) * form.entries) + form.entries * np.arange(
                    len(arguments)
                )
                offsets[places] = own[shares.ravel()]
                self._calls += [gate_matrices(form, own, turns[arguments])] if form.name in GATES else []
            self._free[structure] = _Free(angles, offsets)
        return self._free[structure]

    def _output(self, count: int) -> int:
        self._outputs += count
        return self._outputs - count

    def _over_slots(self, strings: Sequence[PauliString]) -> tuple[Integers, Integers, Numbers]:
        """Each string as phase X^flip Z^signs. If it flips a qubit that has no slot, the phase is 0."""
        places = slot_of(self.slots, self._qubits)
        masks = np.array(strings, np.int64).reshape(-1, 2)
        moved = np.zeros_like(masks)
        for qubit, slot in places.items():
            moved |= (masks >> qubit & 1) << slot
        phases = _POWERS_OF_I[np.bitwise_count(masks[:, 0] & masks[:, 1]) % 4]
        return moved[:, 0], moved[:, 1], np.where(masks[:, 0] & ~mask_of(places), 0, phases)

    def read(self, strings: Sequence[PauliString], has_bra: bool = False, imaginary: Any = False) -> Picked:
        """The real part of each <bra| P |ket>, or the other where `imaginary`. With no bra, of <P>."""
        flips, signs, phases = self._over_slots(strings)
        phases = phases * np.where(imaginary, -1j, 1)
        picked = Picked(np.zeros(len(strings), np.int64), phases.real - phases.imag)
        present = np.flatnonzero(phases)
        present = present[np.argsort(flips[present], kind="stable")]
        for start in range(0, len(present), READ_TERMS):
            own = present[start : start + READ_TERMS]
            trips = plan_trips(
                flips[own], signs[own], phases[own].real == 0, len(self.slots), self._tuning, not has_bra
            )
            first, parts = self._output(len(own)), min(1 << trips.outside.shape[1], self._tuning.parts)
            self.steps.append(Read(trips, parts, first, has_bra))
            if parts > 1:
                self.steps.append(Total(first, len(own), parts))
                self._sums = max(self._sums, parts * len(own))
            picked.places[own[trips.order]] = first + np.arange(len(own))
            picked.factors[own[trips.order]] *= trips.weights
        return picked

    def read_traces(self, strings: Sequence[PauliString]) -> tuple[Picked, Picked]:
        """Both parts of each string's trace with the density matrix that the ket holds, row by row."""
        self.give_slots()
        width, places = self._qubits // 2, slot_of(self.slots, self._qubits)
        columns, rows = (
            subset_sums([places[first + qubit] for qubit in range(width)]) for first in (0, width)
        )
        flips, signs = np.array(strings, np.int64).T
        first = self._output(2 * len(strings))
        self.steps.append(Traces(rows | columns, np.column_stack([columns[flips], signs]), first))
        phases, starts = (
            _POWERS_OF_I[np.bitwise_count(flips & signs) % 4],
            first + 2 * np.arange(len(strings)),
        )
        real, imaginary = (
            Picked(starts + (turned.real == 0), turned.real - turned.imag)
            for turned in (phases, -1j * phases)
        )
        return real, imaginary

    def read_factor(self) -> int:
        """The place of two outputs: the complex number that the ket has yet to be multiplied by."""
        self._overall = [self.tape.scalar_product(self._overall or [self.tape.scalar(1)])]
        first = self._output(2)
        self.steps.append(Total(first, 2, source=2 * self._overall[0].offset))
        return first

    def multiply(self, strings: Sequence[PauliString], unit: complex = 1) -> Picked:
        """Sets the bra to a sum of the strings times the ket, times 1 or -i. Flipped qubits must have slots.

        Each string's weight, times its factor, is to be given at its place.
        """
        flips, signs, phases = self._over_slots(strings)
        phases = unit * phases.conj()
        order = np.lexsort((phases.real == 0, flips))
        places = 2 * (self.tape.reserve(len(strings)) + np.arange(len(strings)))
        flips, imaginary = flips[order], phases[order].real == 0
        groups = [
            (flips[start], imaginary[start], start, stop) for start, stop in group_ranges(flips, imaginary)
        ]
        terms = np.column_stack([signs, places])[order]
        self.steps.append(Multiply(len(self.slots), np.array(groups, np.int64).reshape(-1, 4), terms))
        return Picked(places, phases.real + phases.imag)

    def finish(self) -> tuple[Script, TapeLayout]:
        evaluator = self.tape.finish()
        steps = [Bind(Formulas.of(self._calls, evaluator)), *self.steps]
        times = np.cumsum([0, *(step.step.ops if isinstance(step, Evolve) else 1 for step in steps)])
        sizes = 2 * len(evaluator.start), self._sums, max(self._outputs, 1)
        script = Script(self._tuning, steps, times, max(self._qubits, self._tuning.least), *sizes)
        return script, TapeLayout(evaluator.start, list(self._free.values()))
