"""Delays, and the durations that they take. Only noise tells a delay from nothing."""

from openqasm3 import ast

from flowsim.circuit.expression import folded
from flowsim.circuit.io.qasm.version3.builder import varies
from flowsim.circuit.io.qasm.version3.evaluator import Evaluator
from flowsim.circuit.io.qasm.version3.faults import invalid
from flowsim.circuit.io.qasm.version3.names import Qubits
from flowsim.circuit.io.qasm.version3.syntax import Node
from flowsim.circuit.operations import UNKNOWN_DURATION, Duration, delay

_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


def _written(amount: float, unit: str) -> Duration:
    return Duration(amount, "dt") if unit == "dt" else Duration(amount * _SECONDS[unit], "s")


def is_duration(declaration: Node) -> bool:
    return isinstance(getattr(declaration, "type", None), ast.DurationType | ast.StretchType)


class Timing:
    """A stretch, and whatever else takes a schedule to work out, has an unknown duration."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._named = evaluator, dict[str, Duration]()

    def declare(self, node: Node) -> None:
        name, value = node.identifier.name, getattr(node, "init_expression", None)
        known = (value and self._duration(value)) or UNKNOWN_DURATION
        # Names have no scopes here, so one that is given two values has none.
        self._named[name] = known if self._named.get(name, known) == known else UNKNOWN_DURATION

    def delay(self, node: Node) -> None:
        if (duration := self._duration(node.duration)) is None:
            raise invalid("a `delay` takes a duration", "give it a unit, as in `delay[100ns]`")
        every = [Qubits(range(self._evaluator.builder.qubits), single=False)]
        self._emit(duration, [self._evaluator.qubits(operand) for operand in node.qubits] or every)

    def plain_delay(self, name: str, operands: list[Qubits]) -> None:
        """`name` reads as `delay[100ns]`."""
        text = name.removeprefix("delay[").removesuffix("]")
        unit = text.lstrip("0123456789.")
        self._emit(_written(float(text.removesuffix(unit)), unit), operands)

    def _emit(self, duration: Duration, operands: list[Qubits]) -> None:
        for qubit in (qubit for operand in operands for qubit in operand.indices):
            self._evaluator.builder.emit(delay(qubit, duration))

    def _duration(self, node: Node) -> Duration | None:
        """None for a plain number."""
        if isinstance(node, ast.DurationLiteral):
            return _written(node.value, node.unit.name)
        if isinstance(node, ast.Identifier):
            return self._named.get(node.name)
        if isinstance(node, ast.DurationOf):
            return UNKNOWN_DURATION
        if isinstance(node, ast.UnaryExpression):
            return self._duration(node.expression) and UNKNOWN_DURATION
        if not isinstance(node, ast.BinaryExpression):
            return None
        left, right, operator = self._duration(node.lhs), self._duration(node.rhs), node.op.name
        if left and right:
            is_sum = operator in ("+", "-") and left.unit == right.unit
            return (
                Duration(folded(operator, left.amount, right.amount), left.unit)
                if is_sum
                else UNKNOWN_DURATION
            )
        if (own := left or right) and (operator == "*" or (operator == "/" and left)):
            factor = self._evaluator.value(node.rhs if left else node.lhs, "real").expression
            return (
                UNKNOWN_DURATION
                if varies(factor)
                else Duration(folded(operator, own.amount, factor), own.unit)
            )
        return own and UNKNOWN_DURATION
