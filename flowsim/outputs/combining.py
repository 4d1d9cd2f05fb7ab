"""Numbers that are sums of products of the numbers of independent parts."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.outputs.request import Answer, Assembly, Homes, Reading, Value
from flowsim.records.results import ACCURACIES


class Slot(NamedTuple):
    """One number of a part's answer."""

    part: int
    position: int


class Product(NamedTuple):
    """A term of the output's number at `position`. Its slots lie in different parts."""

    position: int
    coefficient: float
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class Direct:
    """One part answers the request as it stands."""

    part: int

    def combine(self, answers: Mapping[int, Answer], assembly: Assembly) -> Answer:
        return answers[self.part]


@dataclass(frozen=True)
class Sums:
    """Each of the output's `size` numbers is a sum of products of the parts' numbers."""

    size: int
    products: tuple[Product, ...]
    dtype: type = float

    def combine(self, answers: Mapping[int, Answer], assembly: Assembly) -> Answer:
        values, stderrs = [], []
        for moment in range(assembly.passes):
            numbers = {part: np.asarray(one.values[moment]).tolist() for part, one in answers.items()}
            values.append(self.totals(numbers))
            if errors := {part: one.stderrs[moment] for part, one in answers.items() if one.stderrs}:
                stderrs.append(self._stderrs(numbers, errors))
        return joined(values, stderrs, answers)

    def totals(self, numbers: Mapping[int, Any], *shape: int) -> NDArray[Any]:
        """Each of the parts' numbers may be an array of this shape."""
        totals: NDArray[Any] = np.zeros((self.size, *shape), self.dtype)
        for position, coefficient, slots in self.products:
            totals[position] += coefficient * math.prod(numbers[part][index] for part, index in slots)
        return totals

    def sensitivities(self, numbers: Mapping[int, Any]) -> dict[tuple[int, Slot], float]:
        """The derivative of each of the output's numbers by each number of a part."""
        derivatives: dict[tuple[int, Slot], float] = defaultdict(float)
        for position, coefficient, slots in self.products:
            for slot in slots:
                others = math.prod(numbers[part][index] for part, index in slots if part != slot.part)
                derivatives[position, slot] += coefficient * others
        return derivatives

    def _stderrs(
        self, numbers: Mapping[int, Sequence[float]], errors: Mapping[int, NDArray[np.float64]]
    ) -> NDArray[np.float64]:
        """Parts are sampled independently. The errors within one are added as if wholly correlated."""
        of_part: dict[tuple[int, int], float] = defaultdict(float)
        for (position, slot), derivative in self.sensitivities(numbers).items():
            if slot.part in errors:
                of_part[position, slot.part] += abs(derivative) * errors[slot.part][slot.position]
        variances = np.zeros(self.size)
        for (position, _), error in of_part.items():
            variances[position] += error**2
        return np.sqrt(variances)


def joined(
    values: Sequence[Value], stderrs: Sequence[NDArray[np.float64]], answers: Mapping[int, Answer]
) -> Answer:
    """As accurate as the worst part. The distances of independent parts add up."""
    accuracy = max((one.accuracy for one in answers.values()), key=ACCURACIES.index, default=ACCURACIES[0])
    distances = (sum(one.distances[moment] for one in answers.values()) for moment in range(len(values)))
    losses = map(sum, zip(*(one.losses for one in answers.values() if one.losses), strict=True))
    grains = map(np.max, zip(*(one.grains for one in answers.values() if one.grains), strict=True))
    return Answer(
        tuple(values), accuracy, tuple(stderrs) or None, tuple(distances), tuple(losses), tuple(grains)
    )


def divide_bitstrings(
    bitstrings: Sequence[str], reading: Reading, home: Homes, dtype: type
) -> tuple[Sums, dict[int, tuple[str, ...]]]:
    """A bitstring's number is the product of those of its pieces. Also gives each part's pieces."""
    listed: dict[int, dict[str, int]] = {part: {} for part in home.columns}
    idle = home.idle(reading)
    products = []
    for position, bitstring in enumerate(bitstrings):
        slots = []
        for part, columns in home.columns.items():
            piece = "".join(bitstring[column] for column in columns)
            slots.append(Slot(part, listed[part].setdefault(piece, len(listed[part]))))
        if all(bitstring[column] == "0" for column in idle):
            products.append(Product(position, 1.0, tuple(slots)))
    return Sums(len(bitstrings), tuple(products), dtype), {part: tuple(own) for part, own in listed.items()}
