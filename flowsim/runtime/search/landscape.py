"""The objective as the optimisers see it: a function to minimise, whose every call goes into the trace."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.codes import Code
from flowsim.config.point import Objective
from flowsim.errors import RunError
from flowsim.methods.runner import Bindings, Gradient
from flowsim.records.results import Evaluation, Trace

Vector: TypeAlias = NDArray[np.float64]
Evaluate: TypeAlias = Callable[[Values, int], float]
"""A sampled objective makes the same random draws for the same number, and for 0 those of the results."""
Differentiate: TypeAlias = Callable[[Bindings, Sequence[str]], Gradient]


class Query(NamedTuple):
    position: Vector
    with_slope: bool
    search: int | None = None
    draw: int = 0


class Landscape:
    """The optimisers are deterministic. To resume, they start again and are answered from the trace."""

    def __init__(
        self,
        objective: Objective,
        values: Values,
        evaluate: Evaluate,
        gradient: Differentiate | None,
        trace: Trace,
    ) -> None:
        self.objective, self.symbols, self.gradient = objective, objective.symbols, gradient
        self.sign, self.evaluations = -1.0 if objective.maximize else 1.0, 0
        ends = [objective.bounds.get(symbol, (-math.inf, math.inf)) for symbol in self.symbols]
        self.low, self.high = np.array(ends).T
        self._values, self._evaluate, self._record = values, evaluate, trace.record
        self._earlier = iter(trace.earlier)
        self._method: str | None = None

    def inside(self, position: Vector) -> Vector:
        return np.clip(position, self.low, self.high)

    def values_at(self, position: Vector) -> Values:
        return {**self._values, **dict(zip(self.symbols, position.tolist(), strict=True))}

    def gradient_method(self, position: Vector) -> str:
        if self.gradient is None:
            return "finite-difference"
        # If the trace answered every call, only a real one can tell.
        return self._method or self.gradient(Bindings(self.values_at(position)), self.symbols).method

    def answer(self, queries: Sequence[Query]) -> list[Evaluation]:
        """The trace answers for as long as the searches ask what they asked before."""
        found = []
        for query in queries:
            if known := next((one for one in self._earlier if answers(one, query)), None):
                found.append(known)
        for evaluation in self._compute(queries[len(found) :]):
            self._record(evaluation)
            found.append(evaluation)
        self.evaluations += len(found)
        return found

    def _compute(self, queries: Sequence[Query]) -> list[Evaluation]:
        try:
            slopes: list[tuple[float, ...] | None] = [None] * len(queries)
            if self.gradient and queries and queries[0].with_slope:
                found = self.gradient(self._bindings(queries), self.symbols)
                values, self._method = found.values[:, 0].tolist(), found.method
                slopes = list(map(tuple, found.derivatives.tolist()))
            else:
                values = [self._evaluate(self.values_at(one.position), one.draw) for one in queries]
            if not all(map(math.isfinite, [*values, *(part for own in slopes for part in own or ())])):
                raise OverflowError("the result is not finite")
        except (ArithmeticError, ValueError) as error:
            if queries[1:]:
                return [evaluation for query in queries for evaluation in self._compute([query])]
            raise self._undefined(queries[0].position, error) from error
        return [
            Evaluation(tuple(query.position.tolist()), float(value), slope, query.search)
            for query, value, slope in zip(queries, values, slopes, strict=True)
        ]

    def _bindings(self, queries: Sequence[Query]) -> Bindings:
        if len(queries) == 1:
            return Bindings(self.values_at(queries[0].position))
        columns = np.array([query.position for query in queries]).T
        return Bindings(self._values, dict(zip(self.symbols, columns, strict=True)), len(queries))

    def _undefined(self, position: Vector, error: Exception) -> RunError:
        shown = ", ".join(
            f"{name} = {value:.6g}" for name, value in zip(self.symbols[:6], position, strict=False)
        )
        where = shown + (", …" if len(position) > 6 else "")
        message = f"the optimiser reached {where}, where `{self.objective.output}` is not defined: {error}"
        help = "give the search `bounds`, or write expressions that hold for any value, as in `sqrt(abs(x))`"
        return RunError.of(Code.EXPRESSION, message, help=help)


def answers(known: Evaluation, query: Query) -> bool:
    is_there = tuple(known.parameters) == tuple(query.position.tolist()) and known.search == query.search
    return is_there and (bool(known.gradient) or not query.with_slope)


class Climber:
    """One search's view of the landscape. It never looks outside the bounds."""

    def __init__(self, landscape: Landscape, search: int | None) -> None:
        self.landscape, self.search = landscape, search
        self.ask: Callable[[Query], Evaluation] = self.ask_alone
        self._last: Evaluation | None = None

    def ask_alone(self, query: Query) -> Evaluation:
        return self.landscape.answer([query])[0]

    def height(self, position: Vector, draw: int = 0) -> float:
        return self.landscape.sign * self._at(position, False, draw).value

    def height_and_slope(self, position: Vector) -> tuple[float, Vector]:
        evaluation, sign = self._at(position, True, 0), self.landscape.sign
        return sign * evaluation.value, sign * np.array(evaluation.gradient)

    def _at(self, position: Vector, with_slope: bool, draw: int) -> Evaluation:
        query = Query(self.landscape.inside(position), with_slope, self.search, draw)
        if draw or not (self._last and answers(self._last, query)):
            self._last = self.ask(query)
        return self._last
