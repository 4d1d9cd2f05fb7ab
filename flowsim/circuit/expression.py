"""Expression trees: gate angles over parameters, and conditions over classical bits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from flowsim.circuit import integers

Values: TypeAlias = Mapping[str, float]
"""Parameters by name. A list is flattened: its items are named `theta[0]`, `theta[1]` and so on."""


@dataclass(frozen=True, slots=True)
class Symbol:
    """A parameter, or a variable that the circuit assigns while it runs."""

    name: str


@dataclass(frozen=True, slots=True)
class Bits:
    """Classical bits read as an unsigned integer, the first listed being worth 1."""

    indices: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Apply:
    """A row of `FUNCTIONS` on its arguments."""

    function: str
    arguments: tuple[Expression, ...]


Expression: TypeAlias = float | Symbol | Bits | Apply

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "**": math.pow,
    "neg": operator.neg,
    "abs": abs,
    **{
        name: getattr(math, name)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "exp", "log", "sqrt")
    },
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "not": operator.not_,
    "and": lambda left, right: bool(left and right),
    "or": lambda left, right: bool(left or right),
    **integers.FUNCTIONS,
}


def evaluate(expression: Expression, values: Values, bits: int = 0) -> float:
    """The value, where classical bit k is bit k of `bits`. Raises ArithmeticError or ValueError if none.

    >>> evaluate(Apply("*", (2, Symbol("beta"))), {"beta": 0.25})
    0.5
    """
    if isinstance(expression, Symbol):
        return values[expression.name]
    if isinstance(expression, Apply):
        arguments = [evaluate(argument, values, bits) for argument in expression.arguments]
        value: float = FUNCTIONS[expression.function](*arguments)
        return value
    if isinstance(expression, Bits):
        return sum((bits >> index & 1) << place for place, index in enumerate(expression.indices))
    return expression


def is_constant(expression: Expression) -> bool:
    """Whether it is a plain number. Readers fold whatever holds no symbol or bit into one."""
    return not isinstance(expression, Symbol | Bits | Apply)


def leaves(expression: Expression) -> set[Symbol | Bits]:
    """The symbols and bits that it reads."""
    if isinstance(expression, Apply):
        return set().union(*map(leaves, expression.arguments))
    return {expression} if isinstance(expression, Symbol | Bits) else set()


def folded(function: str, *arguments: Expression) -> Expression:
    """The function on these arguments: a number where they all are. Raises as `evaluate` does.

    >>> folded("+", 1, 2), folded("neg", Symbol("t"))
    (3, Apply(function='neg', arguments=(Symbol(name='t'),)))
    """
    if all(map(is_constant, arguments)):
        value: float = FUNCTIONS[function](*arguments)
        return value
    return Apply(function, arguments)


def any_of(conditions: Sequence[Expression]) -> Expression:
    """Whether one of them holds, as a tree that stays shallow however many they are."""
    if len(conditions) < 2:
        return conditions[0] if conditions else False
    middle = len(conditions) // 2
    return folded("or", any_of(conditions[:middle]), any_of(conditions[middle:]))


def substituted(expression: Expression, replace: Callable[[Symbol], Expression]) -> Expression:
    """The expression with each symbol replaced, folded again."""
    if isinstance(expression, Apply):
        return folded(expression.function, *(substituted(part, replace) for part in expression.arguments))
    return replace(expression) if isinstance(expression, Symbol) else expression


def symbols_of(expression: Expression) -> list[str]:
    return sorted(leaf.name for leaf in leaves(expression) if isinstance(leaf, Symbol))


def each_row(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function for each row of the arguments that are arrays. NumPy's own would round differently."""
    rows = next((len(one) for one in arguments if isinstance(one, np.ndarray)), None)
    if rows is None:
        return function(*arguments)
    if function in (operator.add, operator.sub, operator.mul, operator.neg) or (
        function is operator.truediv and np.all(arguments[1])
    ):
        with np.errstate(over="ignore", invalid="ignore"):
            return function(*arguments)
    lists = (one.tolist() if isinstance(one, np.ndarray) else repeat(one) for one in arguments)
    return np.fromiter(map(function, *lists), np.float64, rows)
