"""The conditions and classical expressions of a Qiskit circuit."""

from dataclasses import dataclass
from typing import Any

from qiskit.circuit import ClassicalRegister, Clbit
from qiskit.circuit.classical import expr, types

from flowsim.circuit.expression import Bits, Expression, Symbol, folded
from flowsim.circuit.io.jumps import variable
from flowsim.circuit.operations import Assign, Store
from flowsim.codes import Code
from flowsim.errors import ConfigError

_OPERATORS = {
    "LOGIC_NOT": "not",
    "NEGATE": "neg",
    "BIT_AND": "&",
    "BIT_OR": "|",
    "BIT_XOR": "xor",
    "LOGIC_AND": "and",
    "LOGIC_OR": "or",
    "EQUAL": "==",
    "NOT_EQUAL": "!=",
    "LESS": "<",
    "LESS_EQUAL": "<=",
    "GREATER": ">",
    "GREATER_EQUAL": ">=",
    "SHIFT_LEFT": "<<",
    "SHIFT_RIGHT": ">>",
    "ADD": "+",
    "SUB": "-",
    "MUL": "*",
    "DIV": "/",
}


@dataclass(frozen=True)
class Classical:
    """Translates within one block, whose Clbits have these numbers. `variables` is the whole circuit's."""

    bits: dict[Any, int]
    variables: dict[Any, str]

    def condition(self, condition: Any) -> Expression:
        if isinstance(condition, tuple):
            return folded("==", self.value(condition[0]), int(condition[1]))
        return self.value(condition)

    def hold(self, node: Any) -> Assign:
        """Copy a value into a new variable."""
        return Assign(self._name(object(), "value"), self.value(node))

    def set(self, target: Any, value: Expression) -> Assign | Store:
        place = self.value(target)
        return (
            Store(place.indices, value) if isinstance(place, Bits) else Assign(self._name(target.var), value)
        )

    def store(self, target: Any, source: Any) -> Assign | Store:
        value = self.value(source)
        if isinstance(target, expr.Index):
            mask = folded("<<", 1, self.value(target.index))
            others = folded("&", self.value(target.target), folded("-", -1, mask))
            target, value = target.target, folded("|", others, folded("*", mask, value))
        return self.set(target, value)

    def value(self, node: Any) -> Expression:
        if isinstance(node, Clbit | ClassicalRegister):
            return Bits(tuple(self.bits[bit] for bit in ([node] if isinstance(node, Clbit) else node)))
        if not isinstance(node.type, types.Bool | types.Uint | types.Float):
            raise _unsupported(f"a value of type {node.type}")
        if isinstance(node, expr.Var):
            return Symbol(self._name(node.var, node.name)) if node.standalone else self.value(node.var)
        if isinstance(node, expr.Value):
            number: float = node.value
            return number
        if isinstance(node, expr.Cast):
            return _as_type(self.value(node.operand), node.type)
        if isinstance(node, expr.Index):
            return folded("&", folded(">>", self.value(node.target), self.value(node.index)), 1)
        return self._operation(node)

    def _operation(self, node: Any) -> Expression:
        name, is_integer = node.op.name, isinstance(node.type, types.Uint)
        parts = [node.operand] if isinstance(node, expr.Unary) else [node.left, node.right]
        operands = [self.value(part) for part in parts]
        if name == "BIT_NOT":
            result = folded("-", -1, *operands) if is_integer else folded("not", *operands)
        elif name in _OPERATORS:
            result = folded("quotient" if name == "DIV" and is_integer else _OPERATORS[name], *operands)
        else:
            raise _unsupported(f"the operator {name}")
        return _as_type(result, node.type) if is_integer else result

    def _name(self, identity: Any, name: str = "variable") -> str:
        return self.variables.setdefault(identity, variable(f"{name}.", len(self.variables)))


def _as_type(value: Expression, type: Any) -> Expression:
    if isinstance(type, types.Uint):
        return folded("unsigned", value, type.width)
    return folded("!=", value, 0) if isinstance(type, types.Bool) else folded("*", value, 1.0)


def _unsupported(what: str) -> ConfigError:
    message = f"the Qiskit circuit computes with {what}, which flowsim does not"
    return ConfigError.of(Code.EXPRESSION, message, help="keep to bits, unsigned integers and floats")
