"""Exact derivatives: of expressions by the chain rule, and of trigonometric polynomials by shifts."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Apply, Expression, Symbol, each_row, leaves
from flowsim.outputs.expectation import Expectation

_SLOPES: dict[str, tuple[Callable[..., float], ...]] = {
    "+": (lambda x, y: 1, lambda x, y: 1),
    "-": (lambda x, y: 1, lambda x, y: -1),
    "*": (lambda x, y: y, lambda x, y: x),
    "/": (lambda x, y: 1 / y, lambda x, y: -x / y**2),
    "%": (lambda x, y: 1, lambda x, y: -(x // y)),
    "**": (
        lambda x, y: y * math.pow(x, y - 1) if y else 0,
        lambda x, y: math.pow(x, y) * math.log(x) if x else 0,
    ),
    "remainder": (lambda x, y: 1, lambda x, y: -math.trunc(x / y)),
    "neg": (lambda x: -1,),
    "abs": (lambda x: math.copysign(1, x),),
    "sin": (math.cos,),
    "cos": (lambda x: -math.sin(x),),
    "tan": (lambda x: 1 / math.cos(x) ** 2,),
    "asin": (lambda x: 1 / math.sqrt(1 - x * x),),
    "acos": (lambda x: -1 / math.sqrt(1 - x * x),),
    "atan": (lambda x: 1 / (1 + x * x),),
    "exp": (math.exp,),
    "log": (lambda x: 1 / x,),
    "sqrt": (lambda x: 0.5 / math.sqrt(x),),
}
"""Each function's derivative by each argument. The functions that are absent are constant in steps."""
_SLOPES |= {"product": _SLOPES["*"], "power": _SLOPES["**"]}


class Derivatives:
    """The derivatives of one number by some symbols, summed from its derivatives by expressions.

    Wherever a number stands, an array with one for each row of bindings may stand instead.
    """

    def __init__(self, symbols: Sequence[str], evaluate: Callable[[Expression], Any]) -> None:
        self.symbols = {symbol: place for place, symbol in enumerate(symbols)}
        self.evaluate = evaluate
        self._totals: list[Any] = [0.0] * len(symbols)

    def add(self, expression: Expression, slope: Any) -> None:
        """Take in that the number rises by `slope` for each unit that `expression` rises."""
        if isinstance(expression, Symbol) and expression.name in self.symbols:
            self._totals[self.symbols[expression.name]] += slope
        elif isinstance(expression, Apply) and expression.function in _SLOPES:
            numbers = [self.evaluate(argument) for argument in expression.arguments]
            for argument, rule in zip(expression.arguments, _SLOPES[expression.function], strict=True):
                if depends_on(argument, self.symbols):
                    self.add(argument, slope * each_row(rule, *numbers))

    def add_coefficients(
        self, request: Expectation, means: NDArray[np.float64], weights: NDArray[np.float64]
    ) -> None:
        """Take in the coefficients that depend on the symbols, given the mean of each term's string."""
        for term, formula in request.terms.formulas.items():
            self.add(formula, means[..., term] * weights[..., request.terms.owners[term]])

    def totals(self, *rows: int) -> NDArray[np.float64]:
        """The last axis runs over the symbols."""
        totals = np.empty((len(self._totals), *rows))
        for place, total in enumerate(self._totals):
            totals[place] = total
        return totals.T


def depends_on(expression: Expression, symbols: Mapping[str, int]) -> bool:
    return any(isinstance(leaf, Symbol) and leaf.name in symbols for leaf in leaves(expression))


def shift_rule(lowest: float, harmonics: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Shifts and weights that give the derivative of a sum of waves of frequency `lowest`, twice that, ….

    See Wierichs, Izaac, Wang and Lin, "General parameter-shift rules for quantum gradients" (2022).

    >>> shifts, weights = shift_rule(1, 2)
    >>> round(float(weights @ np.sin(2 * shifts)), 12)
    2.0
    """
    terms = np.arange(2 * harmonics)
    phases = (2 * terms + 1) * np.pi / (2 * harmonics)
    return phases / lowest, lowest * (-1.0) ** terms / (4 * harmonics * np.sin(phases / 2) ** 2)
