"""The points of a sweep. Those that differ only in angles and coefficients are rows of numbers."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from flowsim.circuit.expression import Expression, evaluate
from flowsim.config.point import Point, Summary
from flowsim.methods.runner import Bindings


class Model(NamedTuple):
    """A point, and what may differ in the later ones that are built like it."""

    point: Point
    symbols: Mapping[str, str] = {}
    """The symbol of each swept key whose number they may change."""
    derived: Mapping[str, Expression] = {}
    """The parameters that are defined from those."""


class Points(Sequence[Point]):
    """A Point is made when it is asked for."""

    def __init__(self) -> None:
        self.models: list[Model] = []
        self.owners: list[int] = []
        """The number of each point's model."""
        self.summaries: Sequence[Summary] = ()
        self._rows: list[tuple[float, ...]] = []

    @classmethod
    def of(cls, points: Iterable[Point]) -> "Points":
        if isinstance(points, Points):
            return points
        own = cls()
        for point in points:
            own.add_model(Model(point))
        return own

    @classmethod
    def repeating(cls, point: Point, count: int) -> "Points":
        own = cls()
        own.models, own.owners, own._rows = [Model(point)], [0] * count, [()] * count
        return own

    def add_model(self, model: Model) -> int:
        self.models.append(model)
        self.add_row(len(self.models) - 1, ())
        return len(self.models) - 1

    def add_row(self, model: int, numbers: tuple[float, ...]) -> None:
        """With a number for each of the model's symbols."""
        self.owners.append(model)
        self._rows.append(numbers)

    @property
    def distinct(self) -> list[Point]:
        """One point of each model."""
        return [model.point for model in self.models]

    def like(self, index: int) -> Point:
        """A point that has all of this one but its index, values and settings."""
        return self.models[self.owners[index]].point

    def settings(self, index: int) -> dict[str, Any]:
        point, symbols, _ = self.models[self.owners[index]]
        own = dict(zip(symbols, self._rows[index], strict=False))
        return {key: own.get(key, value) for key, value in point.settings.items()}

    def chains(self) -> list[int]:
        """For each point, the number of its chain of warm starts. Without those, that is its own index."""
        chains, count = list[int](), 0
        for index in range(len(self)):
            previous = self.like(index).previous
            chains.append(count if previous is None else chains[previous])
            count += previous is None
        return chains

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[own] for own in range(len(self))[index]]
        (point, symbols, derived), numbers = self.models[self.owners[index]], self._rows[index]
        if not numbers:
            return point
        own = dict(zip(symbols.values(), map(float, numbers), strict=True))
        values = ChainMap(own, cast(dict[str, float], point.values))
        own.update({name: float(evaluate(form, values)) for name, form in derived.items()})
        return replace(point, index=index % len(self), values=values, settings=self.settings(index))

    def bindings(self, indices: Sequence[int]) -> Bindings:
        """For points of one circuit."""
        owners = {self.owners[index] for index in indices}
        point, symbols, _ = self.models[min(owners)]
        if len(owners) == 1:
            own = [point.values[symbol] for symbol in symbols.values()]
            table = np.array([self._rows[index] or own for index in indices], np.float64).T.copy()
            return Bindings(point.values, dict(zip(symbols.values(), table, strict=True)), len(indices))
        rows = [self[index].values for index in indices]
        columns = {name: np.array([row.get(name, np.nan) for row in rows]) for name in point.values}
        varying = {name: own for name, own in columns.items() if (own != point.values[name]).any()}
        return Bindings(point.values, varying, len(indices))
