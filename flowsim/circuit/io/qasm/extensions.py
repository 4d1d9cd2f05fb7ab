"""What PennyLane, pytket and Qiskit write into OpenQASM 2 beyond its specification.

Each such part is noted, and blanked or respelled at the same length, so that Qiskit's reader takes the rest
and places stay true.
"""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from flowsim.circuit.expression import Apply, Bits, Expression, folded, substituted
from flowsim.circuit.formula import brief, check_size, finite, parse
from flowsim.circuit.operations import (
    UNKNOWN_DURATION,
    Composite,
    Gate,
    If,
    Operation,
    Store,
    delay,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError

RESET = "rESET"
"""Stands for `reset` inside a gate's definition, as in Qiskit's `initialize`."""

_QUANTINUUM = {"Rz": "rz", "RZZ": "rzz", "U1q": "r  ", "ZZ": "zZ", "Rxxyyzz": "rxxyyzz"}
QUANTINUUM_GATES = {"zZ": (0, 2), "rxxyyzz": (3, 2)}
"""Those of `hqslib1.inc` that have no row in the table, with their angles and qubits."""
_PREPARATION = re.compile(r"(?<!gate )\b((?:initialize|state_preparation)\w*\()([^;{}]*)(?=\))")
_DEFINITION = re.compile(r"\bgate\s[^{};]*+\{[^{}]*+\}")
_DELAY = re.compile(r"delay(?:_[0-9]+)?")
_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "product", ast.Div: "quotient", ast.Pow: "power"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "xor", ast.LShift: "<<", ast.RShift: ">>"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}


def respelled(text: str, is_quantinuum: bool) -> str:
    if is_quantinuum:
        text = re.sub(rf"\b(?:{'|'.join(_QUANTINUUM)})\b", lambda name: _QUANTINUUM[name[0]], text)
    if "reset" in text and "gate" in text:
        text = _DEFINITION.sub(lambda definition: re.sub(r"\breset\b", RESET, definition[0]), text)
    # Qiskit passes amplitudes or labels to these, and writes definitions that never read them.
    if re.search(r"gate (?:initialize|state_preparation)\w*\(param0", text) and not re.search(
        r"\{[^}]*\bparam[0-9]", text
    ):
        text = _PREPARATION.sub(
            lambda call: call[1] + re.sub(r"[^,]+", lambda one: "0".ljust(len(one[0])), call[2]), text
        )
    return text


def extra_gate(name: str, qubits: tuple[int, ...], angles: tuple[float, ...]) -> Gate | Composite | None:
    if name == RESET:
        return Gate(RESET, qubits)
    if name == "zZ":
        return Composite("ZZ", qubits, (Gate("rzz", qubits, (math.pi / 2,)),))
    if name == "rxxyyzz" and (len(angles), len(qubits)) == QUANTINUUM_GATES[name]:
        parts = zip(("rxx", "ryy", "rzz"), angles, strict=True)
        return Composite("Rxxyyzz", qubits, tuple(Gate(one, qubits, (angle,)) for one, angle in parts))
    return delay(qubits[0], UNKNOWN_DURATION) if _DELAY.fullmatch(name) and len(qubits) == 1 else None


class Extensions:
    """By the number of the instruction that each stands before."""

    def __init__(self) -> None:
        self.inserted: dict[int, list[Operation]] = defaultdict(list)
        self.conditions: dict[int, tuple[Expression, int]] = {}
        """With the number of instructions under it."""
        self.registers: dict[str, range] = {}
        """The classical ones."""
        self._blanks: list[tuple[int, int]] = []

    def note(self, statement: re.Match[str], number: int, repeats: Callable[[], int]) -> bool:
        """Takes what Qiskit's reader would refuse, and says whether that was the whole statement."""
        written, name, rest = statement["condition"], statement["name"], statement["rest"]
        operation: Operation | None = None
        if name == "gphase":
            operation = _phase(rest)
        elif name in self.registers and "=" in rest:
            target, _, value = rest.partition("=")
            if not isinstance(bits := self._expression(name + target), Bits):
                raise _unreadable(name + target)
            operation = Store(bits.indices, self._expression(value))
        elif not written or re.fullmatch(r"if\s*\(\s*\w+\s*==\s*[0-9]+\s*\)\s*", written):
            return False
        condition = self._expression(written.strip()[2:]) if written else None
        start = statement.start("condition" if written else "name")
        self._blanks.append((start, statement.end() if operation else statement.start("name")))
        if operation:
            self.inserted[number].append(operation if condition is None else If(condition, (operation,)))
        elif condition is not None and name != "barrier":
            self.conditions[number] = condition, repeats()
        return operation is not None

    def blanked(self, text: str) -> str:
        def parts() -> Iterator[str]:
            position = 0
            for start, end in self._blanks:
                yield from (text[position:start], re.sub(r"[^\n]", " ", text[start:end]))
                position = end
            yield text[position:]

        return "".join(parts())

    def _expression(self, text: str) -> Expression:
        # A register may have the name of one of Python's keywords.
        marked = re.sub(r"\b(?=[A-Za-z_])", "_", " ".join(text.split()))
        try:
            return check_size(
                _classical(
                    ast.parse(marked[:20_000] + "(" * (len(marked) > 20_000), mode="eval").body,
                    self.registers,
                )
            )
        except (SyntaxError, ValueError, LookupError, ArithmeticError, MemoryError, RecursionError):
            raise _unreadable(text) from None


def _unreadable(text: str) -> ConfigError:
    message = f"`{brief(text.strip())}` is not arithmetic on the declared classical bits and whole numbers"
    return ConfigError.of(
        Code.QASM, message, help="write it as in `c[0] == 1` or `(a + b) >> 1`; functions are not called"
    )


def _classical(node: ast.AST, registers: Mapping[str, range]) -> Expression:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return Bits(tuple(registers[name[1:]]))
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=int(index))):
            return Bits((registers[name[1:]][index],))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return folded("neg", _classical(operand, registers))
        case ast.UnaryOp(op=ast.Invert(), operand=operand):
            return Apply("-", (-1, _classical(operand, registers)))
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            return folded(
                _OPERATORS[type(operator)], _classical(left, registers), _classical(right, registers)
            )
    raise ValueError


def _phase(rest: str) -> Gate:
    """PennyLane's GlobalPhase, which is exp(-iφ). The qubits after it do not matter."""
    if not (written := re.fullmatch(r"\s*\((.*)\)[\w\s,\[\]]*", rest, re.DOTALL)):
        raise ConfigError.of(Code.ANGLES, "`gphase` takes one angle", help="write `gphase(0.5) q[0];`")
    angle = substituted(parse(written[1]), lambda symbol: math.pi if symbol.name == "pi" else math.nan)
    if not isinstance(angle, int | float):
        raise ConfigError.of(Code.ANGLES, "the angle of `gphase` is not a real number", help="write a number")
    return Gate("global_phase", (), (-finite(angle),))
