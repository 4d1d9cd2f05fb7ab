"""Puts the answers of a route's parts together into the point's outputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.requests import Amplitudes, Counts, Request
from flowsim.codes import Code
from flowsim.engines.protocol import MAX_OUTCOMES, Outcomes
from flowsim.errors import BudgetError
from flowsim.executor.jobs import RawOutput
from flowsim.planner.route import Columns, Slot, Sums
from flowsim.records.results import Accuracy

_CHUNK_BYTES = 2 << 20


def assemble_sums(recipe: Sums, request: Request, answers: Mapping[int, RawOutput], passes: int) -> RawOutput:
    """Expectations, amplitudes, listed probabilities or an entropy."""
    values, stderrs = [], []
    for moment in range(passes):
        numbers = {part: cast(NDArray[Any], raw.values[moment]).tolist() for part, raw in answers.items()}
        totals = np.zeros(recipe.size, complex if isinstance(request, Amplitudes) else float)
        for position, coefficient, slots in recipe.products:
            totals[position] += coefficient * math.prod(numbers[part][index] for part, index in slots)
        values.append(totals)
        if errors := {part: raw.stderrs[moment] for part, raw in answers.items() if raw.stderrs}:
            stderrs.append(_stderrs(recipe, numbers, errors))
    return RawOutput(tuple(values), _accuracy(answers), tuple(stderrs) or None)


def sensitivities(recipe: Sums, numbers: Mapping[int, Sequence[float]]) -> dict[tuple[int, Slot], float]:
    """The derivative of each of the output's numbers by each number of a part."""
    derivatives: dict[tuple[int, Slot], float] = defaultdict(float)
    for position, coefficient, slots in recipe.products:
        for slot in slots:
            others = math.prod(numbers[part][index] for part, index in slots if part != slot.part)
            derivatives[position, slot] += coefficient * others
    return derivatives


def _stderrs(
    recipe: Sums, numbers: Mapping[int, Sequence[float]], errors: Mapping[int, NDArray[np.float64]]
) -> NDArray[np.float64]:
    """Parts are sampled independently. The errors within one are added as if wholly correlated."""
    of_part: dict[tuple[int, int], float] = defaultdict(float)
    for (position, slot), derivative in sensitivities(recipe, numbers).items():
        if slot.part in errors:
            of_part[position, slot.part] += abs(derivative) * errors[slot.part][slot.position]
    variances = np.zeros(recipe.size)
    for (position, _), error in of_part.items():
        variances[position] += error**2
    return np.sqrt(variances)


def _accuracy(answers: Mapping[int, RawOutput]) -> Accuracy:
    ranking: list[Accuracy] = ["exact", "sampled", "truncated"]
    return max((raw.accuracy for raw in answers.values()), key=ranking.index, default="exact")


def assemble_counts(
    recipe: Columns,
    request: Counts,
    answers: Mapping[int, RawOutput],
    passes: int,
    rng: np.random.Generator,
    tick: Callable[[], None],
) -> RawOutput:
    """Pair the parts' shots at random, a chunk at a time."""
    values = []
    for moment in range(passes):
        pieces = [_widened(recipe, part, raw, moment) for part, raw in answers.items()]
        constant = np.zeros((1, (recipe.width + 7) // 8), np.uint8)
        for piece in pieces:
            if len(piece.packed) == 1:
                constant |= piece.packed
        varied = [piece for piece in pieces if len(piece.packed) > 1]
        joined = varied[0] if varied else Outcomes(constant, np.array([request.shots]), recipe.width)
        if len(varied) > 1:
            joined = _tally(_paired_shots(varied, request.shots, rng), recipe.width, tick)
        values.append(Outcomes(joined.packed | constant, joined.weights, recipe.width))
    return RawOutput(tuple(values), _accuracy(answers) if answers else "sampled")


def _paired_shots(
    pieces: Sequence[Outcomes], shots: int, rng: np.random.Generator
) -> Iterator[NDArray[np.uint8]]:
    row_bytes = pieces[0].packed.shape[1]
    left = [piece.weights.astype(np.int64) for piece in pieces]
    chunk = max(_CHUNK_BYTES // (row_bytes + 16), *map(len, left))
    for start in range(0, shots, chunk):
        rows = np.zeros((min(chunk, shots - start), row_bytes), np.uint8)
        for piece, counts in zip(pieces, left, strict=True):
            drawn = rng.multivariate_hypergeometric(counts, len(rows))
            counts -= drawn
            rows |= piece.packed[rng.permutation(np.repeat(np.arange(len(counts)), drawn))]
        yield rows


def _tally(chunks: Iterator[NDArray[np.uint8]], width: int, tick: Callable[[], None]) -> Outcomes:
    """Rows wait until they are as many as those already counted, so that the sorting stays near linear."""
    counted = Outcomes(np.zeros((0, (width + 7) // 8), np.uint8), np.zeros(0, np.int64), width)
    waiting: list[NDArray[np.uint8]] = []
    for rows in chunks:
        waiting.append(rows)
        if sum(map(len, waiting)) >= len(counted.packed):
            counted, waiting = _merged(counted, waiting), []
        tick()
    return _merged(counted, waiting) if waiting else counted


def _merged(so_far: Outcomes, chunks: Sequence[NDArray[np.uint8]]) -> Outcomes:
    packed = np.concatenate([so_far.packed, *chunks])
    weights = np.concatenate([so_far.weights, np.ones(len(packed) - len(so_far.packed), np.int64)])
    order = np.lexsort(packed.T)
    packed = packed[order]
    starts = np.flatnonzero(np.concatenate([[True], (packed[1:] != packed[:-1]).any(axis=1)]))
    return Outcomes(packed[starts], np.add.reduceat(weights[order], starts), so_far.width)


def assemble_distribution(
    recipe: Columns, request: Request, answers: Mapping[int, RawOutput], passes: int, floor: float
) -> RawOutput:
    """Every outcome of the parts' product whose probability is `floor` or more."""
    values, stderrs = [], []
    for moment in range(passes):
        packed = np.zeros((1, (recipe.width + 7) // 8), np.uint8)
        weights, variances = np.ones(1), np.zeros(1)
        for part, raw in answers.items():
            piece = _widened(recipe, part, raw, moment)
            old, new = _likely_pairs(weights, piece.weights, floor, request)
            errors = raw.stderrs[moment][new] if raw.stderrs else 0.0
            variances = variances[old] * piece.weights[new] ** 2 + (weights[old] * errors) ** 2
            packed, weights = packed[old] | piece.packed[new], weights[old] * piece.weights[new]
        values.append(Outcomes(packed, weights, recipe.width))
        stderrs.append(np.sqrt(variances))
    is_sampled = any(raw.stderrs for raw in answers.values())
    return RawOutput(tuple(values), _accuracy(answers), tuple(stderrs) if is_sampled else None)


def _likely_pairs(
    first: NDArray[Any], second: NDArray[Any], floor: float, request: Request
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The positions of the pairs whose product reaches the floor, found without forming the others."""
    order = np.argsort(-second)
    partners = np.searchsorted(-second[order], -floor / first, side="right")
    if partners.sum() > MAX_OUTCOMES:
        message = f"`probabilities: all` has more than {MAX_OUTCOMES:,} outcomes"
        advice = "list the bitstrings that you need, name fewer `qubits`, or ask for `counts`"
        raise BudgetError.of(Code.MEMORY, message, request.place, advice)
    old = np.repeat(np.arange(len(first)), partners)
    return old, order[np.arange(len(old)) - (np.cumsum(partners) - partners)[old]]


def _widened(recipe: Columns, part: int, raw: RawOutput, moment: int) -> Outcomes:
    """A part's outcomes with its bits in their columns of the whole, and 0 in the others."""
    outcomes = cast(Outcomes, raw.values[moment])
    packed = np.zeros((len(outcomes.packed), (recipe.width + 7) // 8), np.uint8)
    for own, column in enumerate(recipe.of_part[part]):
        packed[:, column // 8] |= (outcomes.packed[:, own // 8] >> own % 8 & 1) << column % 8
    return Outcomes(packed, outcomes.weights, recipe.width)
