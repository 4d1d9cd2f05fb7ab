"""OpenQASM 3's classical types, with their casts and operators."""

import math
from typing import Literal, NamedTuple

from flowsim.circuit.expression import Expression, folded
from flowsim.circuit.integers import signed
from flowsim.circuit.io.qasm.version3.faults import invalid

_DEFAULT_WIDTH = 64
_FINEST_ANGLE = 50
"""An angle of more bits than this is finer than a double, and is not rounded."""


class Type(NamedTuple):
    kind: Literal["bool", "bit", "int", "uint", "float", "angle"]
    width: int | None = None

    def __str__(self) -> str:
        return self.kind if self.width is None else f"{self.kind}[{self.width}]"

    @property
    def is_whole(self) -> bool:
        return self.kind not in ("float", "angle")

    @property
    def bit_count(self) -> int:
        return self.width or (1 if self.kind in ("bool", "bit") else _DEFAULT_WIDTH)


BOOL, BIT, INT, FLOAT = Type("bool"), Type("bit"), Type("int"), Type("float")


class Value(NamedTuple):
    """Bits are held as an unsigned integer, and an angle as radians."""

    type: Type
    expression: Expression


def pattern(value: Value) -> Expression:
    """The value's bits, as an unsigned integer."""
    kind, width = value.type.kind, value.type.bit_count
    if kind == "float":
        raise invalid("a float has no bits to work on", "cast it first, as in `int(x)`")
    if kind == "angle":
        return folded("unsigned", folded("round", folded("*", value.expression, 2**width / math.tau)), width)
    return folded("unsigned", value.expression, width) if kind == "int" else value.expression


def from_pattern(bits: Expression, type: Type) -> Value:
    """The value of this type that has these lowest bits."""
    wrapped = folded("signed" if type.kind == "int" else "unsigned", bits, type.bit_count)
    if type.kind == "angle":
        return Value(type, folded("*", wrapped, math.tau / 2**type.bit_count))
    return Value(type, wrapped)


def cast(value: Value, type: Type) -> Value:
    """Convert as an assignment does: integers wrap, floats lose their fraction, and angles are rounded."""
    if value.type == type:
        return value
    if type.kind == "bool":
        return Value(type, folded("!=", value.expression, 0))
    if type.kind == "float":
        return Value(type, folded("*", value.expression, 1.0) if value.type.is_whole else value.expression)
    if type.kind == "angle":
        return _to_angle(value, type)
    if type == INT:
        return Value(type, folded("int", value.expression))
    if type.kind == "bit" and value.type.kind in ("bit", "angle"):
        if value.type.bit_count != type.bit_count:
            raise invalid(f"a {value.type} does not fit a {type}", "give both the same number of bits")
        return Value(type, pattern(value))
    return from_pattern(value.expression, type)


def _to_angle(value: Value, type: Type) -> Value:
    if value.type.kind == "bit":
        return from_pattern(value.expression, type)
    if type.bit_count > _FINEST_ANGLE:
        return Value(type, folded("%", value.expression, math.tau))
    return from_pattern(pattern(Value(type, value.expression)), type)


def unary(operator: str, value: Value) -> Value:
    if operator == "!" or (operator == "~" and value.type == BOOL):
        return Value(BOOL, folded("not", value.expression))
    if operator == "~":
        return from_pattern(folded("-", -1, pattern(value)), value.type)
    return _arithmetic_result(folded("neg", value.expression), value.type, value.type)


_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_BITWISE = {"&": "&", "|": "|", "^": "xor"}
_ON_INTEGERS = {"*": "product", "/": "quotient", "%": "remainder", "**": "power"}


def binary(operator: str, left: Value, right: Value) -> Value:
    """Any operator but `&&` and `||`, which may leave their right side alone."""
    if operator in _COMPARISONS:
        if operator in ("==", "!="):
            left, right = _as_bits_of(left, right.type), _as_bits_of(right, left.type)
        return Value(BOOL, folded(operator, left.expression, right.expression))
    if operator == "^" and "float" in (left.type.kind, right.type.kind):
        raise invalid(
            "in OpenQASM 3, `^` is exclusive or, which a float cannot take", "write a power with `**`"
        )
    if operator in _BITWISE or operator in ("<<", ">>"):
        return _bitwise(operator, left, right)
    if left.type.is_whole and right.type.is_whole:
        result = folded(_ON_INTEGERS.get(operator, operator), left.expression, right.expression)
        return Value(FLOAT if isinstance(result, float) else INT, result)
    if operator == "/" and left.type.kind == "angle":
        if right.type.kind == "angle":
            return Value(INT, folded("quotient", pattern(left), pattern(cast(right, left.type))))
        if right.type.is_whole and left.type.bit_count <= _FINEST_ANGLE:
            return from_pattern(folded("quotient", pattern(left), right.expression), left.type)
    return _arithmetic_result(folded(operator, left.expression, right.expression), left.type, right.type)


def _arithmetic_result(result: Expression, left: Type, right: Type) -> Value:
    if "float" in (left.kind, right.kind):
        return Value(FLOAT, result)
    angles = [type for type in (left, right) if type.kind == "angle"]
    if angles:
        return cast(Value(FLOAT, result), max(angles, key=lambda type: type.bit_count))
    return Value(INT, result)


def _as_bits_of(value: Value, other: Type) -> Value:
    """No int[2] is 3, so `int[2](c) == 3` can only mean that both bits are set."""
    number, width = value.expression, other.width
    if other.kind == "int" and width and value.type == INT and isinstance(number, int):
        return Value(INT, signed(number, width) if 0 <= number < 1 << width else number)
    return value


def _bitwise(operator: str, left: Value, right: Value) -> Value:
    if operator in _BITWISE:
        sized = [side.type for side in (left, right) if side.type != INT]
        type = max(sized, key=lambda type: type.bit_count) if len(sized) == 2 else None
        if type is None and sized and not sized[0].is_whole:
            type = sized[0]
        bits = folded(_BITWISE[operator], _operand(left), _operand(right))
        return from_pattern(bits, type) if type else Value(INT, bits)
    if not right.type.is_whole:
        raise invalid("a shift is by a whole number of places", "cast it first, as in `int(x)`")
    bits = folded(operator, _operand(left), right.expression)
    return Value(INT, bits) if left.type in (INT, BOOL, BIT) else from_pattern(bits, left.type)


def _operand(value: Value) -> Expression:
    return value.expression if value.type.is_whole else pattern(value)


_REAL_FUNCTIONS = {
    **{name: name for name in ("sin", "cos", "tan", "exp", "log", "sqrt", "floor", "ceiling")},
    **{f"{prefix}{name}": f"a{name}" for name in ("sin", "cos", "tan") for prefix in ("arc", "a")},
    "ln": "log",
}
ARGUMENT_COUNTS = dict.fromkeys([*_REAL_FUNCTIONS, "abs", "popcount"], 1) | dict.fromkeys(
    ["mod", "rotl", "rotr"], 2
)
"""The built-in functions."""


def built_in(name: str, arguments: list[Value]) -> Value:
    first = arguments[0]
    if name in _REAL_FUNCTIONS:
        result = folded(_REAL_FUNCTIONS[name], first.expression)
        return cast(Value(INT, result), FLOAT) if name in ("floor", "ceiling") else Value(FLOAT, result)
    if name == "abs":
        return Value(INT if first.type.is_whole else FLOAT, folded("abs", first.expression))
    if name == "popcount":
        return Value(INT, folded("popcount", pattern(first)))
    if name == "mod":
        return binary("%", *arguments)
    places = arguments[1].expression if name == "rotl" else folded("neg", arguments[1].expression)
    return from_pattern(folded("rotl", pattern(first), places, first.type.bit_count), first.type)
