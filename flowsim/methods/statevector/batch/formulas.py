"""A tape as tables, for a kernel to evaluate for each member. It starts from angles, not from matrices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import GATES
from flowsim.methods.statevector.compile import patterns, tape
from flowsim.methods.statevector.compile.structure import Form
from flowsim.methods.statevector.compile.tape import ONE, Evaluator, Numbers

POLYNOMIAL, TURN, SPLIT = range(3)
"""What a call does to each operation: a weighted sum of products; exp(ix/2); or `tape.split_rotations`."""

_SAMPLES = 8
"""Of an angle's period. A matrix entry is a sum of waves exp(ik angle/2), with |k| below half of this."""

Places = NDArray[np.intp]
Monomial = tuple[complex, Sequence[int]]
"""A weight and its factors: twice an operand's number, plus 1 for its conjugate."""


class Call(NamedTuple):
    """Operations that do not depend on each other."""

    kind: int
    results: Places
    factors: Places
    """By operation, term and factor: twice a place, plus 1 for the conjugate."""
    weights: Numbers
    """By operation and term."""


@dataclass(frozen=True, eq=False)
class Formulas:
    calls: NDArray[np.int64]
    """A row for each: its kind, operations, terms and factors, and where its places and weights start."""
    places: NDArray[np.int32]
    """For each operation its result, and then its factors."""
    weights: Numbers

    @classmethod
    def of(cls, first: Sequence[Call], evaluator: Evaluator) -> "Formulas":
        rows, places, weights = [], [np.zeros(0, np.intp)], [np.zeros(0, np.complex128)]
        done = weighed = 0
        for kind, results, factors, own in (*first, *_lowered(evaluator)):
            rows.append((kind, *factors.shape, done, weighed))
            rest = factors.reshape(len(results), -1) % (2 * len(evaluator.start))
            places.append(np.column_stack([results, rest]).ravel())
            weights.append(own.ravel())
            done, weighed = done + len(places[-1]), weighed + own.size
        calls = np.array(rows, np.int64).reshape(-1, 6)
        return cls(calls, np.concatenate(places).astype(np.int32), np.concatenate(weights))


def unary(kind: int, results: Places, sources: Places) -> Call:
    return Call(kind, results, 2 * sources[:, None, None], np.zeros(0, np.complex128))


def gate_matrices(form: Form, offsets: Places, turns: Places) -> Call:
    """Writes a matrix at each offset. Its row of `turns` has the place of each angle's exp(ix/2)."""
    entries = np.flatnonzero(patterns.flags(form.nonzero, form.side))
    return _polynomials(_waves(form), offsets[:, None] + entries, turns)


class _Template(NamedTuple):
    factors: Places
    weights: Numbers


def _template(results: Sequence[Sequence[Monomial]]) -> _Template:
    """Padded with weights of 0, and with factors that stand for 1."""
    width = max(len(factors) for terms in results for _, factors in terms)
    table = np.full((len(results), max(map(len, results)), width), 2 * ONE)
    weights = np.zeros(table.shape[:2], np.complex128)
    for result, terms in enumerate(results):
        for term, (weight, factors) in enumerate(terms):
            table[result, term, : len(factors)], weights[result, term] = factors, weight
    return _Template(table, weights)


def _polynomials(template: _Template, results: Places, operands: Places) -> Call:
    table, weights = template
    factors = 2 * np.column_stack([operands, np.full(len(operands), ONE)])[:, table >> 1] + (table & 1)
    shape = results.size, *table.shape[1:]
    return Call(POLYNOMIAL, results.ravel(), factors.reshape(shape), np.tile(weights, (len(operands), 1)))


@lru_cache(1024)
def _waves(form: Form) -> _Template:
    """Each entry that may not be 0, by a Fourier transform over the free angles."""
    free = [place for place, angle in enumerate(form.angles) if angle is None]
    grids = iter(np.meshgrid(*[4 * np.pi * np.arange(_SAMPLES) / _SAMPLES] * len(free), indexing="ij"))
    matrices = GATES[form.name].matrix(*(next(grids) if angle is None else angle for angle in form.angles))
    matrices = matrices.conj().swapaxes(-1, -2) if form.inverse else matrices
    entries = matrices[..., patterns.flags(form.nonzero, form.side)]
    parts = np.ascontiguousarray(np.fft.fftn(entries, axes=range(len(free)), norm="forward")).view(np.float64)
    quarters = np.rint(4 * parts) / 4
    spectrum = np.where(abs(parts - quarters) < 1e-14, quarters, parts).view(np.complex128)
    results: list[list[Monomial]] = [[] for _ in range(entries.shape[-1])]
    for *waves, entry in np.argwhere(spectrum).tolist():
        factors = [
            2 * angle + (wave > _SAMPLES // 2)
            for angle, wave in zip(free, waves, strict=True)
            for _ in range(min(wave, _SAMPLES - wave))
        ]
        results[entry].append((spectrum[(*waves, entry)], factors))
    return _template(results)


@cache
def _tape_function(function: Callable[[Numbers], Numbers], operands: int) -> _Template:
    copies: list[list[Monomial]] = [[(1, [2 * entry])] for entry in range(operands)]
    if function is tape.unchanged:
        return _template(copies)
    if function is tape.sums_appended:
        return _template([*copies, *([(-1 - 1j, [2 * entry + 1])] for entry in range(operands))])
    if function is tape.monomials_of:
        side = round(operands**0.5)
        subsets = [[state for state in range(side) if not state & ~mask] for mask in range(side)]
        return _template(
            [
                [(1, [2 * state * (side + 1) + (mask ^ state).bit_count() % 2 for state in states])]
                for mask, states in enumerate(subsets)
            ]
        )
    assert function is tape.products
    side = round((operands / 2) ** 0.5)
    return _template(
        [
            [(1, [2 * (row * side + k), 2 * ((side + k) * side + column)]) for k in range(side)]
            for row, column in product(range(side), repeat=2)
        ]
    )


def _lowered(evaluator: Evaluator) -> Iterator[Call]:
    for function, sources, results in evaluator.calls:
        rows = results.reshape(len(sources), -1)
        if function is tape.split_rotations:
            yield unary(SPLIT, rows[:, 0], sources[:, 0])
        else:
            yield _polynomials(_tape_function(function, sources.shape[1]), rows, sources)
