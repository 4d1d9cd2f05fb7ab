"""Splits gates into their structure, which decides the schedule, and their numbers, which do not."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Expression, Symbol, Values, evaluate, is_constant
from flowsim.circuit.gates import GATES, GENERIC_ANGLES, Matrix
from flowsim.circuit.operations import PAULI_ROTATION, UNITARY, Gate
from flowsim.methods.statevector.compile import patterns
from flowsim.methods.statevector.compile.tape import Numbers, are_unitary, is_unitary, snapped

ERROR_SITE, ORDERED_SITE = "error site", "ordered error site"
"""Names of gates that mark where a trajectory may stop. Their matrices are diagonal and start with 1."""


class Form(NamedTuple):
    """What is known of a gate's matrix, whatever its free angles are."""

    name: str
    inverse: bool
    angles: tuple[float | None, ...]
    """None where the angle is free."""
    side: int
    nonzero: int
    untouched: int
    unitary: bool
    literal: bytes | None
    """The matrix itself, where nothing is free."""

    @property
    def entries(self) -> int:
        """How many numbers stand for a free matrix of this form."""
        return self.side**2 if self.side <= patterns.MAX_SIDE else 1


class Outline(NamedTuple):
    """A gate without its numbers."""

    form: Form
    targets: tuple[int, ...]
    controls: tuple[int, ...]
    anticontrols: tuple[int, ...]


def _fixed_angle(angle: Expression) -> float | None:
    """A multiple of pi/4 is part of the structure, as it makes zeros and signs. Other angles are free."""
    if isinstance(angle, int | float) and abs(angle) < 20 and abs(math.remainder(angle, math.pi / 4)) < 1e-15:
        return angle
    return None


def _form(name: str, inverse: bool, angles: tuple[float | None, ...], matrix: Matrix, fixed: bool) -> Form:
    matrix = matrix.conj().T if inverse else matrix
    shape = patterns.nonzero_of(matrix), patterns.untouched_of(matrix), is_unitary(matrix)
    return Form(name, inverse, angles, len(matrix), *shape, matrix.tobytes() if fixed else None)


@lru_cache(4096)
def _named_form(name: str, inverse: bool, angles: tuple[float | None, ...]) -> Form:
    sample = [
        generic if angle is None else angle for angle, generic in zip(angles, GENERIC_ANGLES, strict=False)
    ]
    return _form(name, inverse, angles, snapped(GATES[name].matrix(*sample)), None not in angles)


def _matrix_form(matrix: Matrix, inverse: bool) -> Form:
    if len(matrix) > patterns.MAX_SIDE:
        return Form(UNITARY, inverse, (), len(matrix), -1, 0, is_unitary(matrix), None)
    parts = np.array([matrix.real, matrix.imag])
    return _form(
        UNITARY, inverse, (), np.asarray(matrix, np.complex128), bool((parts == np.rint(parts)).all())
    )


def _plain_forms(gates: list[Gate]) -> dict[int, Form]:
    """By the gate's number, the forms of 4x4 unitaries with no zero: the usual case, tested all at once."""
    numbers = [k for k, gate in enumerate(gates) if gate.matrix is not None and len(gate.matrix) == 4]
    if len(numbers) < 2:
        return {}
    matrices = np.array([gates[number].matrix for number in numbers])
    plain = matrices.all(axis=(1, 2)) & are_unitary(matrices)
    forms = [Form(UNITARY, inverse, (), 4, 0xFFFF, 0, True, None) for inverse in (False, True)]
    return {number: forms[gates[number].inverse] for number in compress(numbers, plain.tolist())}


def _elementary(gates: Sequence[Gate]) -> list[Gate]:
    parts: list[Gate] = []
    for gate in gates:
        if gate.name == PAULI_ROTATION:
            parts += _rotation_parts(gate)
        else:
            parts.append(gate)
    return parts


def _rotation_parts(gate: Gate) -> Iterator[Gate]:
    """A Pauli rotation as one RZ, with its qubits turned to Z and their parity gathered on the last."""
    *others, last = gate.qubits
    turns = zip(gate.qubits, gate.paulis, strict=True)
    around = [Gate("h" if letter == "X" else "sx", (qubit,)) for qubit, letter in turns if letter != "Z"]
    around += [Gate("cx", (qubit, last)) for qubit in others]
    yield from around
    yield gate._replace(name="rz", qubits=(last,), paulis="")
    yield from (step._replace(inverse=True) for step in reversed(around))


class FreeGates(NamedTuple):
    """The free gates of one form."""

    form: Form
    places: NDArray[np.intp]
    """Their numbers among all the free gates."""
    arguments: np.ndarray
    """Their matrices, or for each angle of the form the numbers of its expressions."""


class Outlines(tuple[Outline, ...]):
    """A dictionary key that is hashed only once."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


class Structure:
    """Gates with equal `outlines` share a schedule and its kernels."""

    def __init__(self, gates: Sequence[Gate]) -> None:
        outlines = []
        expressions: dict[Expression, int] = {}
        free: dict[Form, tuple[list[int], list[object]]] = defaultdict(lambda: ([], []))
        count = 0
        parts = _elementary(gates)
        plain = _plain_forms(parts)
        self.wide: list[Matrix] = []
        """The matrices that are too wide for a tape. It holds their numbers in this list instead."""
        wide: dict[int, tuple[int, Form]] = {}
        for number, gate in enumerate(parts):
            if gate.matrix is None:
                form = _named_form(gate.name, gate.inverse, tuple(map(_fixed_angle, gate.params)))
                outlines.append(Outline(form, gate.targets, gate.all_controls, gate.anticontrols))
            elif len(gate.matrix) > patterns.MAX_SIDE:
                if id(gate.matrix) not in wide:
                    wide[id(gate.matrix)] = len(self.wide), _matrix_form(gate.matrix, inverse=False)
                    self.wide.append(gate.matrix)
                form = wide[id(gate.matrix)][1]._replace(inverse=gate.inverse)
                outlines.append(Outline(form, gate.qubits, gate.controls, gate.anticontrols))
            else:
                form = plain.get(number) or _matrix_form(gate.matrix, gate.inverse)
                form = form if gate.name == UNITARY else form._replace(name=gate.name, unitary=False)
                outlines.append(Outline(form, gate.qubits, gate.controls, gate.anticontrols))
            if form.literal is None:
                places, arguments = free[form]
                places.append(count)
                count += 1
                if gate.matrix is None:
                    arguments.append([expressions.setdefault(one, len(expressions)) for one in gate.params])
                else:
                    arguments.append(wide[id(gate.matrix)][0] if id(gate.matrix) in wide else gate.matrix)
        self.outlines = Outlines(outlines)
        self.is_constant = all(map(is_constant, expressions))
        self.is_unitary = all(outline.form.unitary for outline in outlines)
        self.expressions = list(expressions)
        self.free = [FreeGates(form, *map(np.array, lists)) for form, lists in free.items()]

    @cached_property
    def pattern(self) -> Hashable:
        """The outlines, and which gates share an angle."""
        return self.outlines, *(one.arguments.tobytes() for one in self.free if one.form.name in GATES)

    def wide_matrix(self, number: complex) -> Matrix:
        """The matrix that `write_matrices` wrote this number for."""
        matrix = self.wide[int(number.real)]
        return matrix.conj().T if number.imag else matrix

    def write_matrices(self, values: Values, numbers: Numbers, offsets: NDArray[np.intp]) -> None:
        """Put the matrix of the k-th free gate at `offsets[k]` of `numbers`."""
        angles = np.array(
            [
                values[angle.name] if type(angle) is Symbol else evaluate(angle, values)
                for angle in self.expressions
            ],
            np.float64,
        )
        for form, places, arguments in self.free:
            if form.side > patterns.MAX_SIDE:
                numbers[offsets[places]] = arguments + 1j * form.inverse
                continue
            matrices = GATES[form.name].matrix(*angles[arguments.T]) if form.name in GATES else arguments
            if form.inverse:
                matrices = matrices.conj().swapaxes(1, 2)
            if any(angle is not None for angle in form.angles):
                matrices = matrices * patterns.flags(form.nonzero, form.side)
            numbers[offsets[places, None] + np.arange(form.side**2)] = matrices.reshape(len(places), -1)
