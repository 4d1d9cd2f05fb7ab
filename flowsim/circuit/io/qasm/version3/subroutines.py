"""Subroutines, which are expanded where they are called."""

from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from openqasm3 import ast

from flowsim.circuit.io.qasm.version3 import storage, values
from flowsim.circuit.io.qasm.version3.builder import Exit
from flowsim.circuit.io.qasm.version3.declarations import Declarations
from flowsim.circuit.io.qasm.version3.evaluator import Evaluator
from flowsim.circuit.io.qasm.version3.faults import invalid, unsupported
from flowsim.circuit.io.qasm.version3.names import Array, BitRegister, Entity, Qubits, Scope, Storage
from flowsim.circuit.io.qasm.version3.sizes import Sizes
from flowsim.circuit.io.qasm.version3.syntax import Node
from flowsim.circuit.io.qasm.version3.values import INT, Type, Value
from flowsim.codes import Code
from flowsim.errors import did_you_mean
from flowsim.records.text import plural


class _Call(NamedTuple):
    end: Exit
    result: Storage | None


class Subroutines:
    """`run` lowers a subroutine's body in a scope."""

    def __init__(
        self,
        evaluator: Evaluator,
        declarations: Declarations,
        sizes: Sizes,
        gates: Container[str],
        run: Callable[[list[Node], Scope], None],
    ) -> None:
        self._evaluator = evaluator
        self._builder = evaluator.builder
        self._globals = evaluator.scope
        self._declarations = declarations
        self._sizes = sizes
        self._gates = gates
        self._run = run
        self._definitions: dict[str, Node] = {}
        self._calls: list[_Call] = []

    def define(self, node: Node) -> None:
        """A `def` or an `extern`."""
        name = node.name.name
        if name in self._definitions or name in values.ARGUMENT_COUNTS:
            raise invalid(f"a function named `{name}` exists already", "rename this one")
        self._definitions[name] = node
        if isinstance(node, ast.SubroutineDefinition):
            self._sizes.define(name, [argument.name.name for argument in node.arguments], node.body)

    def value(self, node: Node) -> Value:
        result = self.call(node)
        if result is None:
            raise invalid(f"`{node.name.name}` returns nothing", "give it a result type, as in `-> bit`")
        return storage.read(self._builder, result)

    def call_into(self, node: Node, target: Storage) -> None:
        """A result in bits goes straight to the target, so that its measurements can be final ones."""
        definition = self._find(node.name.name)
        if isinstance(target, BitRegister) and definition.return_type is not None:
            type = self._type(definition.return_type)
            if (type.kind, type.bit_count) == ("bit", len(target.indices)):
                self.call(node, BitRegister(target.indices, single=type.width is None))
                return
        storage.write(self._builder, target, self.value(node))

    def call(self, node: Node, result: Storage | None = None) -> Storage | None:
        """Run a call, and give the place of its result."""
        builder, name = self._builder, node.name.name
        definition = self._find(name)
        self._sizes.check_call(name)
        if result is None and definition.return_type is not None:
            result = storage.allocate(builder, name, self._type(definition.return_type))
            storage.write(builder, result, Value(INT, 0))
        mark = builder.mark()
        scope = self._arguments(definition, node.arguments)
        outer_placed = self._declarations.placed
        self._declarations.placed = self._placed(definition, result)
        self._calls.append(call := _Call(builder.open_exit(), result))
        self._run(definition.body, Scope(scope))
        if result is not None and builder.facts.reachable and not call.end.jump_count:
            raise invalid(f"`{name}` ends without returning its value", "add a `return`")
        builder.close_exit(self._calls.pop().end)
        self._declarations.placed = outer_placed
        builder.release(mark)
        return result

    def leave(self, node: Node) -> None:
        """A `return`."""
        call = self._calls[-1]
        if (call.result is None) != (node.expression is None):
            help = "give both a result type, as in `-> bit`, and a value, or neither"
            raise invalid("this `return` does not match the subroutine's result type", help)
        if call.result is not None:
            self._declarations.put(call.result, node.expression)
        self._builder.jump(call.end)

    def _find(self, name: str) -> Node:
        definition = self._definitions.get(name)
        if isinstance(definition, ast.ExternDeclaration):
            raise unsupported(f"`{name}` is `extern`, so its code is not here", "write it out with `def`")
        if definition is not None:
            return definition
        if name in self._gates:
            raise invalid(f"the gate `{name}` is given no qubits", "list them after the angles", Code.QUBIT)
        help = did_you_mean(name, [*self._definitions, *values.ARGUMENT_COUNTS])
        raise invalid(f"no function is named `{name}`", help or "define it with `def` before this line")

    def _type(self, node: Node) -> Type:
        with self._evaluator.within(self._globals):
            return self._evaluator.type_of(node)

    def _arguments(self, definition: Node, given: list[Node]) -> Scope:
        name, wanted = definition.name.name, definition.arguments
        if len(given) != len(wanted):
            message = f"`{name}` takes {plural(len(wanted), 'argument')}, not {len(given)}"
            raise invalid(message, "give its qubits and its values, all inside the brackets")
        scope = Scope(self._globals, "subroutine")
        for formal, actual in zip(wanted, given, strict=True):
            scope.declare(formal.name.name, self._argument(formal, actual))
        qubits = [q for one in scope.entities.values() if isinstance(one, Qubits) for q in one.indices]
        if len(set(qubits)) < len(qubits):
            raise invalid(f"`{name}` is given one qubit twice", "give each qubit once", Code.QUBIT)
        return scope

    def _argument(self, formal: Node, actual: Node) -> Entity:
        """Qubits and arrays are the caller's own. Other values are copied."""
        evaluator, name = self._evaluator, formal.name.name
        if isinstance(formal, ast.QuantumArgument):
            qubits = evaluator.qubits(actual).indices
            with evaluator.within(self._globals):
                size = 1 if formal.size is None else evaluator.size(formal.size)
            if len(qubits) != size:
                message = f"`{name}` stands for {plural(size, 'qubit')}, but is given {len(qubits)}"
                raise invalid(message, "pass a register or a slice of that size", Code.QUBIT)
            return Qubits(qubits, single=formal.size is None)
        if isinstance(formal.type, ast.ArrayReferenceType):
            if not isinstance(array := evaluator.entity(actual), Array):
                raise invalid(f"`{name}` stands for an array, but is given something else", "pass an array")
            return array
        copy = storage.allocate(self._builder, name, self._type(formal.type))
        self._declarations.put(copy, actual)
        return copy

    def _placed(self, definition: Node, result: Storage | None) -> dict[int, BitRegister]:
        """Where the one `return` is last and names local bits, those bits are the result's own."""
        returns = list(_returns(definition.body))
        if not (isinstance(result, BitRegister) and len(returns) == 1 and returns[0] is definition.body[-1]):
            return {}
        name = getattr(returns[0].expression, "name", None)
        return {
            id(statement): result
            for statement in definition.body
            if isinstance(statement, ast.ClassicalDeclaration)
            and statement.identifier.name == name
            and statement.type == definition.return_type
        }


def _returns(node: Node) -> Iterator[Node]:
    if isinstance(node, ast.ReturnStatement):
        yield node
    elif isinstance(node, list | tuple | ast.Statement):
        for part in vars(node).values() if isinstance(node, ast.Statement) else node:
            yield from _returns(part)
