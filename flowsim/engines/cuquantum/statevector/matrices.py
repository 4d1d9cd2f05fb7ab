"""Gates in the form that the updater takes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.engines.statevector.structure import Outline, Structure


class Operator(NamedTuple):
    entries: Matrix
    """A square matrix in C order, or only its diagonal. The first target is the index's lowest bit."""
    targets: tuple[int, ...]
    controls: tuple[int, ...]
    control_values: tuple[int, ...]


def operators(structure: Structure, values: Values) -> Iterator[Operator]:
    """The gates in order, with these angles. Only a global phase comes out with no target."""
    sizes = [outline.form.entries for outline in structure.outlines if outline.form.literal is None]
    bounds = np.cumsum([0, *sizes])
    numbers = np.empty(bounds[-1], np.complex128)
    structure.write_matrices(values, numbers, bounds[:-1])
    start = 0
    for outline in structure.outlines:
        form = outline.form
        if form.literal is None:
            entries = numbers[start : start + form.entries]
            start += len(entries)
            if len(entries) < form.side**2:
                entries = np.ascontiguousarray(structure.wide_matrix(entries[0]))
        else:
            entries = np.frombuffer(form.literal, np.complex128)
        yield _operator(outline, entries.reshape(form.side, form.side))


def _operator(outline: Outline, matrix: Matrix) -> Operator:
    _, targets, ones, zeros = outline
    controls, wanted = ones + zeros, (1,) * len(ones) + (0,) * len(zeros)
    if controls and not targets:
        entries = np.ones(2, np.complex128)
        entries[wanted[0]] = matrix.item()
        return Operator(entries, controls[:1], controls[1:], wanted[1:])
    # The updater fuses diagonals over far more qubits than dense matrices, but only if it is told.
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    return Operator(matrix.diagonal().copy() if is_diagonal else matrix, targets, controls, wanted)
