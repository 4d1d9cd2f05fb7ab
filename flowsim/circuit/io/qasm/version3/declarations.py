"""Declarations of qubits, variables, arrays and inputs, and assignments to them."""

import math
import re
from collections.abc import Callable

import numpy as np
from openqasm3 import ast

from flowsim.circuit.expression import Symbol
from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.io.qasm.version3 import storage, values
from flowsim.circuit.io.qasm.version3.builder import varies
from flowsim.circuit.io.qasm.version3.evaluator import Evaluator
from flowsim.circuit.io.qasm.version3.faults import depends_on_measurement, invalid
from flowsim.circuit.io.qasm.version3.names import Array, BitRegister, Entity, Qubits, Storage, Variable
from flowsim.circuit.io.qasm.version3.syntax import RESERVED, Node
from flowsim.circuit.io.qasm.version3.values import FLOAT, INT, Type, Value
from flowsim.circuit.limits import MAX_ARRAY_ITEMS, MAX_QUBITS, check_width, past_limit
from flowsim.codes import Code
from flowsim.errors import ConfigError, did_you_mean

_EXPORTED_ITEM = re.compile(r"_?(\w+?)_(\d+)_")
"""Qiskit exports the parameter `theta[3]` as `_theta_3_`."""


class Declarations:
    """`call_into` runs a function's call, and leaves its result in the given place."""

    def __init__(self, evaluator: Evaluator, call_into: Callable[[Node, Storage], None]) -> None:
        self._evaluator = evaluator
        self._builder = evaluator.builder
        self._call_into = call_into
        self._has_physical = self._has_declared = False
        self._renamed: dict[str, str] = {}
        self.placed: dict[int, BitRegister] = {}
        """By the `id` of a declaration, the bits that it must use."""

    def qubits(self, node: Node) -> None:
        if self._has_physical:
            raise _mixed_qubits()
        self._has_declared = True
        first = self._builder.qubits
        self._builder.qubits += 1 if node.size is None else self._evaluator.size(node.size, None)
        check_width(self._builder.qubits, 0, None)
        self._evaluator.scope.declare(
            node.qubit.name, Qubits(range(first, self._builder.qubits), single=node.size is None)
        )

    def physical_qubit(self, number: int) -> Qubits:
        if self._has_declared:
            raise _mixed_qubits()
        check_width(min(number, MAX_QUBITS) + 1, 0, None)
        self._has_physical = True
        self._builder.qubits = max(self._builder.qubits, number + 1)
        return Qubits((number,), single=True)

    def variable(self, node: Node) -> None:
        """A ClassicalDeclaration, or an `output`. Without a value, a variable starts at 0."""
        entity = self.placed.get(id(node)) or self._allocate(node.identifier.name, node.type)
        mark = self._builder.mark()
        initial = getattr(node, "init_expression", None)
        if initial is not None:
            self.put(entity, initial)
        else:
            for cell in entity.cells.flat if isinstance(entity, Array) else [entity]:
                storage.write(self._builder, cell, Value(INT, 0))
        self._builder.release(mark)
        self._evaluator.scope.declare(node.identifier.name, entity)

    def constant(self, node: Node) -> None:
        type = self._evaluator.type_of(node.type)
        value = values.cast(self._value_for(type, node.init_expression), type)
        if varies(value.expression):
            raise depends_on_measurement("a constant")
        bounded = Value(value.type, self._builder.bounded(value.expression))
        self._evaluator.scope.declare(node.identifier.name, bounded)

    def alias(self, node: Node) -> None:
        entity = self._evaluator.entity(node.value)
        if isinstance(entity, Value):
            raise invalid(
                "`let` gives another name to qubits, bits or an array", "declare a variable instead"
            )
        self._evaluator.scope.declare(node.target.name, entity)

    def input_or_output(self, node: Node) -> None:
        name = node.identifier.name
        if node.io_identifier.name == "output":
            self.variable(node)
        elif isinstance(node.type, ast.ArrayType):
            array = self._array(name, node.type)
            for index, cell in enumerate(array.cells.flat):
                value = self._input(f"{name}[{index}]", cell.type)
                array.cells.flat[index] = Variable(cell.name, value.type)
                self._builder.assign(cell.name, value.expression)
            self._evaluator.scope.declare(name, array)
        else:
            self._evaluator.scope.declare(name, self._input(name, self._evaluator.type_of(node.type)))

    def assignment(self, node: Node) -> None:
        target, operator = self._evaluator.entity(node.lvalue), node.op.name
        if operator == "=":
            self.put(target, node.rvalue)
            return
        target, change = storage.as_storage(target), self._evaluator.value(node.rvalue)
        if operator == "~=":
            result = values.unary("~", change)
        else:
            result = values.binary(operator[:-1], storage.read(self._builder, target), change)
        storage.write(self._builder, target, result)

    def put(self, target: Entity, source: Node) -> None:
        """Assign an expression, a measurement or a whole array."""
        if isinstance(target, Array):
            items = self._items(source, target.cells.shape)
            for cell, value in zip(target.cells.flat, items, strict=True):
                storage.write(self._builder, cell, value)
        elif isinstance(source, ast.QuantumMeasurement):
            storage.measure(self._builder, self._evaluator.qubits(source.qubit), storage.as_storage(target))
        elif isinstance(source, ast.FunctionCall) and source.name.name not in values.ARGUMENT_COUNTS:
            self._call_into(source, storage.as_storage(target))
        else:
            target = storage.as_storage(target)
            storage.write(self._builder, target, self._value_for(target.type, source))

    def _value_for(self, type: Type, source: Node) -> Value:
        return self._evaluator.value(source, "whole" if type.is_whole else "evident")

    def _items(self, source: Node, shape: tuple[int, ...]) -> list[Value]:
        if isinstance(source, ast.ArrayLiteral):
            if shape and len(source.values) == shape[0]:
                return [item for part in source.values for item in self._items(part, shape[1:])]
        else:
            entity = self._evaluator.entity(source)
            if (entity.cells.shape if isinstance(entity, Array) else ()) == shape:
                cells = entity.cells.flat if isinstance(entity, Array) else [entity]
                read = (storage.read(self._builder, cell) for cell in cells)
                return [Value(value.type, self._builder.held(value.expression)) for value in read]
        raise invalid("the value does not have the array's shape", "give one item for each of the array's")

    def _allocate(self, name: str, node: Node) -> BitRegister | Variable | Array:
        if isinstance(node, ast.ArrayType):
            return self._array(name, node)
        type = self._evaluator.type_of(node)
        if type.kind != "bit" or self._evaluator.scope.parent is not None:
            return storage.allocate(self._builder, name, type)
        first = self._builder.bits
        self._builder.bits += type.bit_count
        check_width(0, self._builder.bits, None)
        return BitRegister(range(first, self._builder.bits), single=type.width is None)

    def _array(self, name: str, node: Node) -> Array:
        type = self._evaluator.type_of(node.base_type)
        shape = [self._evaluator.size(dimension) for dimension in node.dimensions]
        if math.prod(shape) > MAX_ARRAY_ITEMS:
            raise past_limit("items in an array", MAX_ARRAY_ITEMS, None, "work the items out in a loop")
        cells = [Variable(self._builder.new_variable(name), type) for _ in range(math.prod(shape))]
        return Array(np.array(cells, dtype=object).reshape(shape))

    def _before_renaming(self, name: str) -> str:
        """Qiskit exports a parameter that has a gate's name, or a keyword's, with a number: `t` as `t_1`."""
        stem, _, number = name.rpartition("_")
        is_renamed = number.isdigit() and (stem in GATE_NAMES or stem in RESERVED or stem in ("U", "CX"))
        is_alone = is_renamed and self._renamed.setdefault(stem, name) == name
        return stem if is_alone and stem in self._builder.parameters else name

    def _input(self, name: str, type: Type) -> Value:
        """A float or an angle is taken as it is given, and stays a Symbol."""
        builder = self._builder
        exported = _EXPORTED_ITEM.fullmatch(name)
        if name not in builder.parameters and exported:
            item = f"{exported[1]}[{exported[2]}]"
            name = item if item in builder.parameters else name
        if name not in builder.parameters:
            name = self._before_renaming(name)
        if name not in builder.parameters:
            help = did_you_mean(name, builder.parameters) or "give it one under `parameters`"
            raise invalid(f"the input `{name}` has no value", help, Code.UNKNOWN_NAME)
        builder.inputs.add(name)
        if not type.is_whole:
            return Value(FLOAT, Symbol(name))
        number = self._evaluator.fixed(Value(FLOAT, Symbol(name)), "an input")
        value = values.cast(Value(FLOAT, number), type)
        if value.expression != number:
            message = f"the input `{name}` has the type {type}, which cannot hold {number:g}"
            raise invalid(message, "correct the parameter, or widen the type", Code.VALUE)
        return value


def _mixed_qubits() -> ConfigError:
    help = "use either declared qubits or physical ones throughout"
    return invalid("the program has both declared qubits and physical ones such as `$0`", help, Code.QUBIT)
