"""Arithmetic as a config writes it, parsed into expression trees with Python's precedence.

Errors raised here have no place: the caller knows where the text stands.
"""

import cmath
import math
import operator
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Protocol, TypeAlias, cast

from flowsim.circuit.expression import FUNCTIONS, Apply, Expression, Symbol, is_constant
from flowsim.circuit.limits import MAX_NESTING
from flowsim.codes import Code
from flowsim.errors import ConfigError, did_you_mean

MAX_FORMULA_CHARACTERS = 20_000
MAX_FORMULA_SIZE = 2_000
"""Numbers, names and operators in one expression, once derived parameters are written out."""
MAX_FORMULA_DEPTH = 100

CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
FUNCTION_NAMES = ("sin", "cos", "tan", "asin", "acos", "atan", "exp", "log", "sqrt", "abs")
NAME = re.compile(r"[^\W\d]\w*")
NUMBER = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
DECIMAL_COMMA = re.compile("[0-9],[0-9]")
DECIMAL_COMMA_HELP = "write decimals with a point, as in 0.5, and large numbers with no separator"

_TOKEN = re.compile(rf"{NUMBER}(?:[ijJ](?!\w))?|{NAME.pattern}|\*\*|\S")
_TYPESET = str.maketrans({"−": "-", "×": "*", "·": "*"})
_CLOSING = {"(": ")", "[": "]"}
_ITEM = "item"
_COMPLEX_FUNCTIONS: dict[str, Callable[..., Any]] = (
    FUNCTIONS
    | {"**": operator.pow}
    | {name: getattr(cmath, name) for name in FUNCTION_NAMES if name != "abs"}
)

Form: TypeAlias = Expression | tuple[Expression, ...]
"""What a name stands for: an expression, or a list of them."""


class Names(Protocol):
    """The parameters and loop variables that a formula may use."""

    def form(self, name: str) -> Form | None:
        """What the name stands for, or None if it is unknown."""

    def value(self, expression: Expression) -> float:
        """The number that a bound expression has now."""

    def known(self) -> Iterable[str]:
        """Every name."""


def brief(value: object, length: int = 60) -> str:
    """A user's value, short enough to quote in a message."""
    text = " ".join(str(value)[: 4 * length].split())
    return text if len(text) <= length else f"{text[: length - 1]}…"


class Parser:
    """Recursive descent. In its trees, names are still Symbols and `theta(3)` is an `item`."""

    code = Code.EXPRESSION

    def start(self, text: str) -> None:
        self.text = text
        self.tokens = [*_TOKEN.findall(text if text.isascii() else text.translate(_TYPESET)), ""]
        self.position = 0
        self.depth = 0

    @property
    def next(self) -> str:
        return self.tokens[self.position]

    def take(self) -> str:
        token = self.tokens[self.position]
        self.position += bool(token)
        return token

    def error(self, cause: str, help: str = "") -> ConfigError:
        return ConfigError.of(self.code, f"cannot read `{brief(self.text)}`: {cause}", help=help)

    def decimal_comma(self) -> ConfigError:
        return self.error("it has a decimal comma", DECIMAL_COMMA_HELP)

    def unexpected(self) -> ConfigError:
        """The error for the next token."""
        if not self.next:
            is_percent = self.text.rstrip().endswith("%")
            help = "write one percent as 0.01" if is_percent else "check for a missing bracket or operand"
            return self.error("it ends too early", help)
        if self.next == "," and DECIMAL_COMMA.search(self.text):
            return self.decimal_comma()
        if self.next == ".":
            return self.error("`.` cannot stand here", "write names bare, as in pi/2 or sqrt(2)")
        if self.next[0].isalnum() or self.next[0] in "(.":
            return self.error(f"an operator is missing before `{brief(self.next)}`", "write 2*pi, not 2pi")
        return self.error(f"`{self.next}` cannot stand here", "the operators are + - * / % and ** or ^")

    def expect(self, token: str) -> None:
        if self.next != token:
            raise self.unexpected()
        self.take()

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise _too_large(f"{MAX_NESTING} levels of nesting")

    def sum(self) -> Expression:
        tree = self._product()
        while self.next in ("+", "-"):
            tree = _folded_if_finite(self.take(), tree, self._product())
        return tree

    def _product(self) -> Expression:
        tree = self.signed()
        while self.next in ("*", "/", "%"):
            tree = _folded_if_finite(self.take(), tree, self.signed())
        return tree

    def signed(self) -> Expression:
        """A power, with any signs before it."""
        self.descend()
        if self.next in ("+", "-"):
            tree = self.signed() if self.take() == "+" else _folded_if_finite("neg", self.signed())
        else:
            tree = self._atom()
            if self.next in ("**", "^"):
                self.take()
                tree = _folded_if_finite("**", tree, self.signed())
        self.depth -= 1
        return tree

    def bracketed(self) -> Expression:
        closing = _CLOSING[self.take()]
        tree = self.sum()
        self.expect(closing)
        return tree

    def takes_index(self, name: str) -> bool:
        """Whether a bracket after this name belongs to it."""
        return True

    def _atom(self) -> Expression:
        if self.next == "(":
            return self.bracketed()
        if is_number(self.next):
            return _literal(self.take())
        if not NAME.match(self.next):
            raise self.unexpected()
        name = self.take()
        if name in CONSTANTS:
            return CONSTANTS[name]
        if name in FUNCTION_NAMES:
            if self.next != "(":
                raise self.error(f"`{name}` is a function", f"write {name}(…)")
            return _folded_if_finite(name, self.bracketed())
        if self.next in _CLOSING and self.takes_index(name):
            return Apply(_ITEM, (Symbol(name), self.bracketed()))
        return Symbol(name)


def is_number(token: str) -> bool:
    return token not in ("", ".") and token[0] in "0123456789."


def _literal(token: str) -> Expression:
    if token[-1] in "ijJ":
        return cast(float, complex(0, float(token[:-1])))  # Only `complex_value` accepts it.
    # Whole numbers stay exact, as a seed may have more digits than a float.
    return int(token) if token.isdigit() and len(token) < 100 else float(token)


def _folded_if_finite(function: str, *arguments: Expression) -> Expression:
    """Leaves to `bind` what has no real value, because a matrix entry may be complex."""
    try:
        return combine(function, *arguments)
    except ConfigError:
        return Apply(function, arguments)


def combine(function: str, *arguments: Expression) -> Expression:
    """The function on its arguments, worked out if they are all numbers."""
    if not all(map(is_constant, arguments)):
        return Apply(function, arguments)
    try:
        return finite(float(FUNCTIONS[function](*arguments)))
    except (ArithmeticError, ValueError, TypeError) as error:
        raise no_value(error) from None


def finite(number: float) -> float:
    """The number itself, or an error if it is infinite, NaN or not real."""
    if isinstance(number, complex):
        if abs(number.imag) > 1e-14:
            message = "the number has an imaginary part, but a real number is needed"
            raise ConfigError.of(Code.EXPRESSION, message, help="only matrices and amplitudes are complex")
        number = number.real
    if not math.isfinite(number):
        raise ConfigError.of(
            Code.EXPRESSION, f"the value is {number}, not a finite number", help="give a number"
        )
    return number


def no_value(error: Exception) -> ConfigError:
    """The diagnostic for what Python raised while working out an expression."""
    causes: dict[type, str] = {ZeroDivisionError: "it divides by zero", OverflowError: "it is too large"}
    cause = causes.get(type(error), "a function or power is taken outside its domain")
    help = "check its operands, and the values of its parameters"
    return ConfigError.of(Code.EXPRESSION, f"the expression has no finite value: {cause}", help=help)


def _too_large(limit: str) -> ConfigError:
    message = f"the expression passes the limit of {limit}"
    return ConfigError.of(Code.LIMIT, message, help="work part of it out beforehand")


def check_size(expression: Expression) -> Expression:
    """The expression, if it is small enough to walk quickly and by recursion."""
    level, size = [expression], 0
    for _ in range(MAX_FORMULA_DEPTH):
        size += len(level)
        if size > MAX_FORMULA_SIZE:
            raise _too_large(f"{MAX_FORMULA_SIZE:,} numbers, names and operators")
        level = [argument for node in level if isinstance(node, Apply) for argument in node.arguments]
        if not level:
            return expression
    raise _too_large(f"{MAX_FORMULA_DEPTH} operations applied one to the result of another")


@lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """
    >>> parse("-2^2"), parse("2**3**2 % 5")
    (-4.0, 2.0)
    """
    if len(text) > MAX_FORMULA_CHARACTERS:
        raise _too_large(f"{MAX_FORMULA_CHARACTERS:,} characters")
    parser = Parser()
    parser.start(text)
    tree = parser.sum()
    parser.expect("")
    return check_size(tree)


def bind(tree: Expression, names: Names) -> Expression:
    """A parsed tree with each name replaced by what it stands for, and its constants folded."""
    if isinstance(tree, Symbol):
        form = _form(tree.name, names)
        if isinstance(form, tuple):
            message = f"`{tree.name}` is a list, but one number is needed here"
            raise ConfigError.of(Code.EXPRESSION, message, help=f"choose an item, as in {tree.name}(0)")
        return form
    if not isinstance(tree, Apply):
        return finite(tree)  # type: ignore[arg-type]  # The parser makes no Bits.
    if tree.function == _ITEM:
        return _item(tree, names)
    return combine(tree.function, *[bind(argument, names) for argument in tree.arguments])


def _form(name: str, names: Names) -> Form:
    form = names.form(name)
    if form is not None:
        return form
    choices = [*names.known(), *CONSTANTS, *FUNCTION_NAMES]
    help = (
        did_you_mean(name, choices) or did_you_mean(name.lower(), choices) or "define it under `parameters`"
    )
    if name == "weight":
        help = "`weight` is known only in the angles of a gate on `edges`"
    if name.lower() in ("nan", "inf", "infinity"):
        raise ConfigError.of(Code.EXPRESSION, f"`{name}` is not a finite number", help="give a number")
    raise ConfigError.of(Code.UNKNOWN_NAME, f"no parameter is called `{brief(name)}`", help=help)


def _item(tree: Apply, names: Names) -> Expression:
    symbol, position = tree.arguments
    assert isinstance(symbol, Symbol)
    items = _form(symbol.name, names)
    if not isinstance(items, tuple):
        message = f"`{symbol.name}` is one number, not a list"
        raise ConfigError.of(Code.EXPRESSION, message, help=f"for a product write {symbol.name}*(…)")
    index = names.value(bind(position, names))
    if index != int(index) or not 0 <= index < len(items):
        message = f"`{symbol.name}` has no item {index:g}"
        raise ConfigError.of(Code.EXPRESSION, message, help=f"its items are 0 to {len(items) - 1}")
    return items[int(index)]


def complex_value(tree: Expression, names: Names) -> complex:
    """The value of a parsed tree over the complex numbers, where a free `i` or `j` is the imaginary unit."""
    if tree in (Symbol("i"), Symbol("j")) and isinstance(tree, Symbol) and names.form(tree.name) is None:
        return 1j
    try:
        if isinstance(tree, Apply) and tree.function != _ITEM:
            arguments = [complex_value(argument, names) for argument in tree.arguments]
            # Real arguments stay floats: a complex zero has a sign, which would choose the branch of sqrt.
            value = _COMPLEX_FUNCTIONS[tree.function](*(z if z.imag else z.real for z in arguments))
        else:
            value = tree if is_constant(tree) else names.value(bind(tree, names))
        finite(abs(value))
    except (ArithmeticError, ValueError, TypeError) as error:
        raise no_value(error) from None
    return complex(value)
