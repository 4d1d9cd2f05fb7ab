"""Puts the answers of a route's parts together into the point's outputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.requests import Amplitudes, Request
from flowsim.engines.protocol import Outcomes, check_listable
from flowsim.executor.jobs import RawOutput
from flowsim.executor.jobs.room import Room
from flowsim.executor.jobs.tally import paired
from flowsim.planner.route import Columns, Slot, Sums
from flowsim.records.results import Accuracy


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
    shots: int,
    answers: Mapping[int, RawOutput],
    passes: int,
    rng: np.random.Generator,
    room: Room,
    tick: Callable[[], None],
) -> RawOutput:
    """Pair the parts' shots at random."""

    def joined(tables: Mapping[int, Outcomes]) -> Outcomes:
        constant = np.zeros((1, (recipe.width + 7) // 8), np.uint8)
        varied = [part for part, table in tables.items() if len(table.weights) > 1]
        for part in tables.keys() - varied:
            constant |= _widened(recipe, part, tables[part], room).packed

        def widened(place: int, table: Outcomes) -> Outcomes:
            tick()
            return _widened(recipe, varied[place], table, room)

        if not varied:
            return Outcomes(constant, np.array([shots]), recipe.width)
        pieces = [tables[part] for part in varied]
        counts = paired(pieces, rng, room, widened) if pieces[1:] else widened(0, pieces[0])
        counts.packed[:] |= constant
        return room.keep(counts)

    values = tuple(joined(_tables(answers, moment)) for moment in range(passes))
    return RawOutput(values, _accuracy(answers) if answers else "sampled")


def _tables(answers: Mapping[int, RawOutput], moment: int) -> dict[int, Outcomes]:
    return {part: cast(Outcomes, raw.values[moment]) for part, raw in answers.items()}


def assemble_distribution(
    recipe: Columns, answers: Mapping[int, RawOutput], passes: int, floor: float, room: Room
) -> RawOutput:
    """Every outcome of the parts' product whose probability is `floor` or more."""
    values, stderrs = [], []
    for moment in range(passes):
        packed = np.zeros((1, (recipe.width + 7) // 8), np.uint8)
        weights, variances = np.ones(1), np.zeros(1)
        for part, table in _tables(answers, moment).items():
            piece, raw = _widened(recipe, part, table, room), answers[part]
            old, new = _likely_pairs(weights, piece, floor, room)
            errors = raw.stderrs[moment][new] if raw.stderrs else 0.0
            variances = variances[old] * piece.weights[new] ** 2 + (weights[old] * errors) ** 2
            packed, weights = packed[old] | piece.packed[new], weights[old] * piece.weights[new]
        values.append(room.keep(Outcomes(packed, weights, recipe.width)))
        if any(raw.stderrs for raw in answers.values()):
            stderrs.append(np.sqrt(variances))
    return RawOutput(tuple(values), _accuracy(answers), tuple(stderrs) or None)


def _likely_pairs(
    first: NDArray[Any], second: Outcomes, floor: float, room: Room
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The positions of the pairs whose product reaches the floor, found without forming the others."""
    order = np.argsort(-second.weights)
    partners = np.searchsorted(-second.weights[order], -floor / first, side="right")
    check_listable(int(partners.sum()))
    room.check(int(partners.sum()), second.width)
    old = np.repeat(np.arange(len(first)), partners)
    return old, order[np.arange(len(old)) - (np.cumsum(partners) - partners)[old]]


def _widened(recipe: Columns, part: int, outcomes: Outcomes, room: Room) -> Outcomes:
    """A part's outcomes with its bits in their columns of the whole, and 0 in the others."""
    room.check(len(outcomes.weights), recipe.width)
    packed = np.zeros((len(outcomes.packed), (recipe.width + 7) // 8), np.uint8)
    for own, column in enumerate(recipe.of_part[part]):
        packed[:, column // 8] |= (outcomes.packed[:, own // 8] >> own % 8 & 1) << column % 8
    return Outcomes(packed, outcomes.weights, recipe.width)
