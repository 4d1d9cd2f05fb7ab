"""Expressions, types and indices."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from openqasm3 import ast

from flowsim.circuit.expression import Apply, Bits, Expression, folded, is_constant, leaves
from flowsim.circuit.io.qasm.version3 import storage, values
from flowsim.circuit.io.qasm.version3.builder import Builder, varies
from flowsim.circuit.io.qasm.version3.faults import depends_on_measurement, invalid, timing, unsupported
from flowsim.circuit.io.qasm.version3.names import (
    Array,
    BitRegister,
    Entity,
    Qubits,
    Scope,
    Variable,
    VariableBits,
)
from flowsim.circuit.io.qasm.version3.syntax import Node
from flowsim.circuit.io.qasm.version3.values import BIT, BOOL, FLOAT, INT, Type, Value
from flowsim.circuit.limits import MAX_BITS, MAX_INTEGER_BITS, past_limit
from flowsim.codes import Code
from flowsim.errors import ConfigError
from flowsim.records.text import plural

_KINDS: dict[type, Any] = {
    ast.IntType: "int",
    ast.UintType: "uint",
    ast.FloatType: "float",
    ast.AngleType: "angle",
    ast.BitType: "bit",
}
_DIFFERENTIABLE = frozenset(
    ["+", "-", "*", "/", "**", "neg", "sin", "cos", "tan", "asin", "acos", "atan", "exp", "log", "sqrt"]
)


class Evaluator:
    """Reads expressions in `scope`. `call` runs a function by its node; `physical` numbers `$n`."""

    def __init__(
        self, builder: Builder, call: Callable[[Node], Value], physical: Callable[[int], Qubits]
    ) -> None:
        self.builder = builder
        self.scope = Scope()
        self._call = call
        self._physical = physical

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def find(self, name: str) -> Entity:
        return self._physical(int(name[1:])) if name[0] == "$" else self.scope.find(name)

    def entity(self, node: Node) -> Entity:
        """What a name, an indexed name or a concatenation stands for. Anything else gives its Value."""
        kind = type(node)
        if kind is ast.Identifier:
            return self.find(node.name)
        if kind is ast.IndexedIdentifier:
            entity = self.find(node.name.name)
            for index in node.indices:
                entity = self._indexed(entity, index)
            return entity
        if kind is ast.IndexExpression:
            return self._indexed(self.entity(node.collection), node.index)
        if kind is ast.Concatenation:
            return storage.concatenated(self.entity(node.lhs), self.entity(node.rhs))
        return self.value(node)

    def qubits(self, node: Node) -> Qubits:
        return storage.as_qubits(self.entity(node))

    def value(self, node: Node, division: str = "whole") -> Value:
        """`division` says what dividing integers gives: a `whole` number, a `real` one, or the `evident` one.

        The specification drops the remainder, yet its examples write `arccos(3 / 5)`. Where a real number is
        wanted, literals evidently keep their fraction, and a remainder from anything else is refused.
        """
        kind = type(node)
        if kind is ast.IntegerLiteral:
            return Value(INT, node.value)
        if kind is ast.FloatLiteral:
            return Value(FLOAT, node.value)
        if kind is ast.BinaryExpression:
            return self._binary(node, division)
        if kind in (ast.Identifier, ast.IndexExpression, ast.IndexedIdentifier, ast.Concatenation):
            return storage.read(self.builder, self.entity(node))
        if kind is ast.UnaryExpression:
            return values.unary(node.op.name, self.value(node.expression, division))
        if kind is ast.Cast:
            target = self.type_of(node.type)
            return values.cast(self.value(node.argument, "whole" if target.is_whole else division), target)
        if kind is ast.FunctionCall:
            return self._function(node, division)
        return self._other(node)

    def angle(self, node: Node) -> Expression:
        """A gate's angle. It keeps inputs as Symbols where it has a derivative by them."""
        expression = self.value(node, "evident").expression
        if not is_constant(expression):
            expression = self.builder.bounded(expression)
            if any(isinstance(leaf, Bits) for leaf in leaves(expression)):
                expression = self.builder.held(expression)
            elif varies(expression) or not _is_differentiable(expression):
                expression = self.builder.with_parameters(expression)
        return float(expression) if isinstance(expression, int | float) else expression

    def fixed(self, value: Value, what: str) -> float:
        """The number, which must be known by now."""
        number = self.builder.with_parameters(value.expression)
        if not isinstance(number, int | float):
            raise depends_on_measurement(what)
        return number

    def whole(self, node: Node, what: str) -> int:
        number = self.fixed(self.value(node), what)
        if number != int(number):
            raise invalid(f"{what} must be a whole number, but is {number:g}", "round it, as in `int(x)`")
        return int(number)

    def size(self, node: Node, limit: int | None = MAX_BITS) -> int:
        size = self.whole(node, "a size")
        if size < 1:
            raise invalid(f"a size must be 1 or more, but is {size}", "correct the size")
        if limit is not None and size > limit:
            raise past_limit("in one size", limit, None, "declare only as many as it uses")
        return size

    def type_of(self, node: Node) -> Type:
        kind = _KINDS.get(type(node))
        if kind is not None:
            limit = {"bit": MAX_BITS, "angle": 512}.get(kind, MAX_INTEGER_BITS)
            width = None if node.size is None else self.size(node.size, limit)
            return FLOAT if kind == "float" else Type(kind, width)
        if isinstance(node, ast.BoolType):
            return BOOL
        if isinstance(node, ast.DurationType | ast.StretchType):
            raise timing("a `duration` or `stretch`")
        if isinstance(node, ast.ComplexType):
            raise _complex_number()
        raise invalid("an array cannot stand here", "use its items one at a time")

    def range_of(self, node: Node, what: str, length: int | None = None) -> range:
        """Both ends are included. With a `length`, ends may be left out or counted back from it."""
        step = 1 if node.step is None else self.whole(node.step, what)
        if not step:
            raise invalid("a range's step is 0", "a range is `start:end` or `start:step:end`")
        ends = [None if end is None else self.whole(end, what) for end in (node.start, node.end)]
        if length is not None:
            defaults = (0, length - 1) if step > 0 else (length - 1, 0)
            ends = [
                default if end is None else storage.position(end, length)
                for end, default in zip(ends, defaults, strict=True)
            ]
        start, end = ends
        if start is None or end is None:
            raise invalid("a loop's range needs both its ends", "write it as in `[0:3]`")
        return range(start, end + (1 if step > 0 else -1), step)

    def _other(self, node: Node) -> Value:
        if isinstance(node, ast.BooleanLiteral):
            return Value(BOOL, node.value)
        if isinstance(node, ast.BitstringLiteral):
            return Value(Type("bit", node.width), node.value)
        if isinstance(node, ast.SizeOf):
            axis = 0 if node.index is None else self.whole(node.index, "a dimension")
            return Value(INT, storage.length(self.entity(node.target), axis))
        if isinstance(node, ast.DurationLiteral | ast.DurationOf):
            raise timing("a duration")
        if isinstance(node, ast.ImaginaryLiteral):
            raise _complex_number()
        raise invalid("a single value must stand here", "give a number, a name or an expression")

    def _binary(self, node: Node, division: str) -> Value:
        operator = node.op.name
        if operator in ("&&", "||"):
            return self._logical(node, operator == "&&")
        if operator in ("%", "<<", ">>", "&", "|", "^"):
            division = "whole"
        left, right = self.value(node.lhs, division), self.value(node.rhs, division)
        if operator == "/" and division != "whole" and left.type.is_whole and right.type.is_whole:
            remainder = folded("remainder", left.expression, right.expression)
            if division == "real" or _is_literal(node):
                left = values.cast(left, FLOAT)
            elif is_constant(remainder) and remainder:
                top, bottom = left.expression, right.expression
                message = f"this divides the integers {top}/{bottom}, and may or may not mean to round"
                help = "write `float(i)/n` to keep the fraction, or `int(i/n)` to drop it"
                raise invalid(message, help, Code.ANGLES)
        return values.binary(operator, left, right)

    def _logical(self, node: Node, is_and: bool) -> Value:
        """The right side may call a subroutine, and so runs only if the left does not decide."""
        builder = self.builder
        left = builder.with_parameters(self.value(node.lhs).expression)
        if is_constant(left):
            return (
                values.cast(self.value(node.rhs), BOOL) if bool(left) == is_and else Value(BOOL, not is_and)
            )
        if not has_call(node.rhs):
            return Value(BOOL, folded("and" if is_and else "or", left, self.value(node.rhs).expression))
        result = Variable(builder.new_variable("value"), BOOL)
        builder.branch(
            left if is_and else folded("not", left),
            lambda: storage.write(builder, result, self.value(node.rhs)),
            lambda: builder.assign(result.name, not is_and),
        )
        return storage.read(builder, result)

    def _function(self, node: Node, division: str) -> Value:
        name = node.name.name
        if name not in values.ARGUMENT_COUNTS:
            return self._call(node)
        count = values.ARGUMENT_COUNTS[name]
        if len(node.arguments) != count:
            message = f"`{name}` takes {plural(count, 'argument')}, not {len(node.arguments)}"
            raise invalid(message, "correct the call")
        return values.built_in(name, [self.value(argument, division) for argument in node.arguments])

    def _indexed(self, entity: Entity, index: Node) -> Entity:
        elements = index if isinstance(index, list) else [index]
        if isinstance(entity, Array):
            if len(elements) > entity.cells.ndim:
                raise invalid("the array has fewer dimensions than this has indices", "remove an index")
            shape = entity.cells.shape
            return storage.items(
                entity, [self._select(one, shape[axis]) for axis, one in enumerate(elements)]
            )
        if len(elements) != 1:
            raise invalid("a register takes one index", "to pick several, put them in braces: `q[{0, 2}]`")
        if isinstance(entity, Qubits | BitRegister):
            chosen = self._select(elements[0], len(entity.indices), isinstance(entity, Qubits))
            return type(entity)(_picked(entity.indices, chosen), isinstance(chosen, int))
        chosen = self._select(elements[0], entity.type.bit_count)
        result = BIT if isinstance(chosen, int) else Type("bit", len(chosen))
        if isinstance(entity, VariableBits):
            return VariableBits(entity.variable, _picked(entity.positions, chosen), result)
        positions = _picked(range(entity.type.bit_count), chosen)
        if isinstance(entity, Variable):
            return VariableBits(entity, positions, result)
        return Value(result, storage.gathered(values.pattern(entity), positions))

    def _select(self, element: Node, length: int, of_qubits: bool = False) -> int | Sequence[int]:
        if isinstance(element, ast.RangeDefinition):
            if chosen := self.range_of(element, "an index", length):
                return chosen
            raise invalid("the range is empty", "to count down, give a step: `3:-1:0`")
        if isinstance(element, ast.DiscreteSet):
            return [
                storage.position(self.whole(item, "an index"), length, of_qubits) for item in element.values
            ]
        return storage.position(self.whole(element, "an index"), length, of_qubits)


def _picked(items: Sequence[int], chosen: int | Sequence[int]) -> tuple[int, ...]:
    return (items[chosen],) if isinstance(chosen, int) else tuple(items[place] for place in chosen)


def _is_differentiable(expression: Expression) -> bool:
    if not isinstance(expression, Apply):
        return True
    return expression.function in _DIFFERENTIABLE and all(map(_is_differentiable, expression.arguments))


def _is_literal(node: Node) -> bool:
    if isinstance(node, ast.BinaryExpression):
        return _is_literal(node.lhs) and _is_literal(node.rhs)
    return (
        _is_literal(node.expression)
        if isinstance(node, ast.UnaryExpression)
        else isinstance(node, ast.IntegerLiteral)
    )


def has_call(node: Node) -> bool:
    if isinstance(node, list):
        return any(map(has_call, node))
    if isinstance(node, ast.FunctionCall) and node.name.name not in values.ARGUMENT_COUNTS:
        return True
    return isinstance(node, ast.QASMNode) and has_call(list(vars(node).values()))


def _complex_number() -> ConfigError:
    return unsupported("flowsim has no complex variables", "keep the real and imaginary parts as floats")
