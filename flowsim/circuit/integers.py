"""Integer functions for a circuit's classical code. Division and wrapping follow C, as OpenQASM's do."""

import math
import operator
from collections.abc import Callable
from typing import Any

from flowsim.circuit.limits import MAX_INTEGER_BITS


def _check_width(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise OverflowError(f"the integer has more than {MAX_INTEGER_BITS:,} bits")


def unsigned(value: float, width: int) -> int:
    return int(value) & (1 << width) - 1


def signed(value: float, width: int) -> int:
    """
    >>> signed(0b110, 3), signed(0b110, 4)
    (-2, 6)
    """
    half = 1 << width - 1
    return unsigned(int(value) + half, width) - half


def quotient(left: int, right: int) -> int:
    """
    >>> quotient(7, 2), quotient(-7, 2)
    (3, -3)
    """
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def product(left: int, right: int) -> int:
    _check_width(int(left).bit_length() + int(right).bit_length() - 1)
    return left * right


def power(base: int, exponent: int) -> float:
    _check_width((int(base).bit_length() - 1) * exponent)
    value: float = base**exponent
    return value


def shift_left(value: int, places: int) -> int:
    _check_width(places)
    return product(int(value), 1 << int(places))


def rotate_left(value: int, places: int, width: int) -> int:
    pattern, places = unsigned(value, width), int(places) % width
    return unsigned(pattern << places | pattern >> width - places, width)


def _on_integers(function: Callable[[int, int], int]) -> Callable[[float, float], int]:
    return lambda left, right: function(int(left), int(right))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "round": round,
    "floor": math.floor,
    "ceiling": math.ceil,
    "signed": signed,
    "unsigned": unsigned,
    "quotient": quotient,
    "remainder": lambda left, right: left - right * quotient(left, right),
    "product": product,
    "power": power,
    "&": _on_integers(operator.and_),
    "|": _on_integers(operator.or_),
    "xor": _on_integers(operator.xor),
    "<<": shift_left,
    ">>": _on_integers(operator.rshift),
    "rotl": rotate_left,
    "popcount": lambda value: int(value).bit_count(),
}
