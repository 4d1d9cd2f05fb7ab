"""`expectation`: the mean of a Pauli sum, or a list of them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.commuting import LETTERS, Z
from flowsim.circuit.expression import Expression, Values, evaluate, is_constant
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.outputs.combining import Product, Slot, Sums
from flowsim.outputs.request import (
    Average,
    Division,
    Homes,
    Probe,
    Readable,
    Reading,
    Reads,
    Request,
    Statement,
)

STRING_BYTES = 640
"""What a list of expectations holds for each string, besides its masks."""
USUAL_TOLERANCE = 0.01
"""As a share of the sum of an observable's absolute coefficients."""
_LARGEST = 1e300
_MANY_ROWS = 512


class Terms:
    """Observables as one list of distinct Pauli strings and a sparse table over it."""

    def __init__(self, observables: Sequence[PauliSum]) -> None:
        places = {PauliString(): 0}
        every = [string for observable in observables for string in observable.strings]
        self.places = np.array([places.setdefault(string, len(places)) for string in every], np.intp)
        """For each term, its string's place in `strings` plus one, or 0 for the identity."""
        self.strings = tuple(places)[1:]
        self.count = len(observables)
        self.owners = np.repeat(np.arange(self.count), [len(one.strings) for one in observables])
        """For each term, its observable."""
        factors = [factor for observable in observables for factor in observable.coefficients]
        self.formulas = {term: factor for term, factor in enumerate(factors) if not is_constant(factor)}
        self._constants = np.array([factor if is_constant(factor) else 0 for factor in factors], np.float64)

    def coefficients(self, values: Values) -> NDArray[np.float64]:
        coefficients = self._constants.copy()
        for term, formula in self.formulas.items():
            coefficients[term] = evaluate(formula, values)
        return coefficients

    def coefficient_rows(self, evaluate: Callable[[Expression], Any], rows: int) -> NDArray[np.float64]:
        """A row for each binding, or one for all."""
        coefficients = np.tile(self._constants, (rows if self.formulas else 1, 1))
        for term, formula in self.formulas.items():
            coefficients[:, term] = evaluate(formula)
        return coefficients

    def spans(self, coefficients: NDArray[np.float64]) -> NDArray[np.float64]:
        return 2 * self.totals(np.minimum(np.abs(coefficients), _LARGEST) * (self.places > 0))

    def means(self, state: Readable) -> NDArray[np.float64]:
        """The expectation of each term's string."""
        means = np.ones(len(self.strings) + 1)
        if self.strings:
            means[1:] = state.expectations(self.strings)
        return means[self.places]

    def totals(self, products: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each observable, the sum of its terms' entries, which run along the last axis."""
        return sums_by(self.owners, products, self.count)


def sums_by(bins: NDArray[np.intp], numbers: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Along the last axis, and always in the same order, so that a row's sums do not depend on other rows."""
    if numbers.ndim == 1 or len(numbers) < _MANY_ROWS:
        flat = bins if numbers.ndim == 1 else (np.arange(len(numbers))[:, None] * count + bins).ravel()
        sums = np.bincount(flat, numbers.ravel(), count * math.prod(numbers.shape[:-1]))
        return sums.astype(np.float64).reshape(*numbers.shape[:-1], count)
    columns = np.zeros((count, len(numbers)))
    for place, column in zip(bins.tolist(), numbers.T, strict=True):
        columns[place] += column
    return columns.T


@dataclass(frozen=True, eq=False)
class Expectation(Average):
    key, written_as, options, axis = "expectation", "observable", ("shots",), "observable"
    doc = (
        "A Pauli sum such as `0.5 Z0 Z1 - X2`, an observable's name, `maxcut`, a mapping, or a list of these."
    )

    observables: tuple[PauliSum, ...]
    each: bool = False
    """The value is a list, one number for each observable, not the only observable's number."""
    names: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, statement: Statement) -> Request:
        exact = cls(*statement.observables())
        if (shots := statement.option("shots")).raw is None:
            return exact
        from flowsim.outputs.sampled_expectation import SampledExpectation

        return SampledExpectation.of(exact, shots)

    @classmethod
    def of_strings(cls, strings: Iterable[PauliString], like: Request) -> Self:
        """A list of their means, where and when `like` is read."""
        one = (1.0,)
        return cls(tuple(PauliSum((string,), one) for string in strings), True, at=like.at, place=like.place)

    @cached_property
    def terms(self) -> Terms:
        """Made once, so that engines are handed the same strings at every point."""
        return Terms(self.observables)

    @classmethod
    def quantity_of(cls, written: Mapping[str, Any]) -> str:
        match written.get(cls.key):
            case str(text) | {"observable": str(text)} | {"file": str(text)}:
                return f"⟨{text.rpartition('inputs/')[2]}⟩"
            case {"mean": str(letter)}:
                return f"mean of ⟨{letter.upper()}⟩"
            case {"each": str(letter)}:
                return f"⟨{letter.upper()}(i)⟩"
            case {"sum": str(text)}:
                return f"⟨Σ {text}⟩"
        return "expectation"

    @property
    def reads(self) -> Reads:
        return Reads(strings=self.terms.strings)

    @property
    def formulas(self) -> Sequence[Expression]:
        return list(self.terms.formulas.values())

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.observables),) if self.each else ()

    @property
    def labels(self) -> Sequence[str] | None:
        return self.names

    def reader(self, values: Values) -> Callable[[Readable], NDArray[np.float64]]:
        terms, coefficients = self.terms, self.terms.coefficients(values)
        return lambda state: terms.totals(coefficients * terms.means(state))

    def spans(self, values: Values) -> NDArray[np.float64]:
        return self.terms.spans(self.terms.coefficients(values))

    def usual_tolerance(self, values: Values) -> float:
        return USUAL_TOLERANCE * float(self.spans(values).max()) / 2

    def probes(self, circuit: Circuit) -> list[Reading]:
        strings = (string for observable in self.observables for string in observable.strings)
        return [
            tuple(Probe(self.at, qubit, LETTERS[letter]) for qubit, letter in string.factors())
            for string in strings
        ]

    def divide(self, readings: Sequence[Reading], homes: Sequence[Homes]) -> Division:
        """Terms that lie in one part are summed there, which keeps a sampled sum's standard error true."""
        observables = _Observables()
        products: list[Product] = []
        terms = [
            (position, coefficient)
            for position, observable in enumerate(self.observables)
            for coefficient in observable.coefficients
        ]
        for (position, coefficient), reading, home in zip(terms, readings, homes, strict=True):
            if any(reading[column].letter != Z for column in home.idle(reading)):
                continue
            factors = [(part, _string(part, reading, home)) for part in home.columns]
            if len(factors) == 1:
                ((part, string),) = factors
                slot, summed = observables.slot(part, position)
                if not summed:
                    products.append(Product(position, 1.0, (slot,)))
                summed.append((string, coefficient))
            else:
                outer, inner = (
                    (cast(float, coefficient), 1.0) if is_constant(coefficient) else (1.0, coefficient)
                )
                slots = [observables.factor(*factors[0], inner)]
                slots += [observables.factor(part, string, 1.0) for part, string in factors[1:]]
                products.append(Product(position, outer, tuple(slots)))
        parts = tuple(observables.of_part)
        asked: dict[int, Request] = {
            part: replace(self, observables=observables.sums(part), each=True) for part in parts
        }
        return Sums(len(self.observables), tuple(products)), asked


class _Observables:
    """Gathers what the parts are asked to evaluate."""

    def __init__(self) -> None:
        self.of_part: dict[int, dict[object, tuple[int, list[tuple[PauliString, Expression]]]]] = defaultdict(
            dict
        )

    def slot(self, part: int, key: object) -> tuple[Slot, list[tuple[PauliString, Expression]]]:
        """The observable of this key, with its terms so far."""
        position, terms = self.of_part[part].setdefault(key, (len(self.of_part[part]), []))
        return Slot(part, position), terms

    def factor(self, part: int, string: PauliString, coefficient: Expression) -> Slot:
        slot, terms = self.slot(part, (string, coefficient))
        terms[:] = [(string, coefficient)]
        return slot

    def sums(self, part: int) -> tuple[PauliSum, ...]:
        return tuple(
            PauliSum(tuple(string for string, _ in terms), tuple(coefficient for _, coefficient in terms))
            for _, terms in self.of_part[part].values()
        )


def _string(part: int, reading: Reading, home: Homes) -> PauliString:
    letters = ("XYZ"[cast(int, reading[column].letter)] for column in home.columns[part])
    return PauliString.of(zip(home.moved(part, reading), letters, strict=True))
