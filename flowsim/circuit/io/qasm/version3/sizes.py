"""How large statements will grow, judged before they are run so that a refusal comes at once."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from openqasm3 import ast

from flowsim.circuit.expression import Symbol
from flowsim.circuit.io.jumps import variable
from flowsim.circuit.io.qasm.version3.evaluator import Evaluator, has_call
from flowsim.circuit.io.qasm.version3.names import Scope
from flowsim.circuit.io.qasm.version3.storage import as_qubits
from flowsim.circuit.io.qasm.version3.syntax import Node, Run, Syntax
from flowsim.circuit.io.qasm.version3.values import INT, Value
from flowsim.circuit.limits import MAX_OPERATIONS, too_many_operations
from flowsim.errors import ConfigError

_LONG_RUN = 1000
"""A longer run is read twice only if it could pass the limit."""
_UNKNOWN = Value(INT, Symbol(variable("unknown", 0)))


class Sizes:
    """Estimates that err low: what cannot be worked out yet counts as nothing."""

    def __init__(self, syntax: Syntax, evaluator: Evaluator) -> None:
        self._syntax = syntax
        self._evaluator = evaluator
        self._defined: dict[str, int] = {}

    def define(self, name: str, arguments: Iterable[str], body: list[Node]) -> None:
        """Note the size of a gate or subroutine."""
        self._defined[name] = max(self._inside(dict.fromkeys(arguments), body), 1)

    def first_too_large(self, statements: list[Node]) -> Node | None:
        """The statement with which these pass the limit."""
        size = self._evaluator.builder.size
        with self._evaluator.within(Scope(self._evaluator.scope)):
            for statement in statements:
                size += self._statement(statement)
                if size > MAX_OPERATIONS:
                    return statement
        return None

    def check_call(self, name: str, repeats: int = 1) -> None:
        self._check(self._defined.get(name, 1) * repeats)

    def check_loop(self, loop: Node, turns: range) -> None:
        self._check(self._turns(loop, turns))

    def _check(self, size: int) -> None:
        if self._evaluator.builder.size + size > MAX_OPERATIONS:
            raise too_many_operations(None)

    def _turns(self, loop: Node, turns: range) -> int:
        """The middle turn stands for all, which is exact where inner ranges follow the counter."""
        count = max((turns.stop - turns.start + turns.step - (1 if turns.step > 0 else -1)) // turns.step, 0)
        if not count:
            return 0
        return count * max(self._inside({loop.identifier.name: turns[count // 2]}, loop.block), 1)

    def _inside(self, names: dict[str, int | None], body: list[Node]) -> int:
        with self._evaluator.within(Scope(self._evaluator.scope)):
            for name, number in names.items():
                self._bind(name, number)
            return sum(map(self._statement, body))

    def _bind(self, name: str, number: int | None) -> None:
        self._evaluator.scope.entities[name] = _UNKNOWN if number is None else Value(INT, number)

    def _statement(self, node: Node) -> int:
        if isinstance(node, ast.QuantumGate):
            if run := self._syntax.run_of(node):
                return self._run(run)
            names = [one.name for one in node.qubits if isinstance(one, ast.Identifier)]
            return self._defined.get(node.name.name, 1) * self._width(names)
        if isinstance(node, ast.QuantumReset) and isinstance(node.qubits, ast.Identifier):
            return self._width([node.qubits.name])
        if isinstance(node, ast.ForInLoop):
            return self._loop(node)
        if isinstance(node, ast.BranchingStatement):
            return min(self._inside({}, node.if_block), self._inside({}, node.else_block))
        if isinstance(node, ast.ExpressionStatement) and isinstance(node.expression, ast.FunctionCall):
            return self._defined.get(node.expression.name.name, 1)
        if isinstance(node, ast.ClassicalDeclaration | ast.ConstantDeclaration):
            self._bind(node.identifier.name, None)
        elif isinstance(node, ast.AliasStatement):
            self._bind(node.target.name, None)
        elif isinstance(node, ast.ClassicalAssignment) and isinstance(node.lvalue, ast.Identifier):
            self._bind(node.lvalue.name, None)
        return 1

    def _run(self, run: Run) -> int:
        largest = max(self._defined.values(), default=1) * self._evaluator.builder.qubits
        if run.length > _LONG_RUN and run.length * largest < MAX_OPERATIONS:
            return run.length
        calls = Counter(one.group("name", "operands") for one in self._syntax.plain_statements(run))
        return sum(
            count * self._defined.get(name, 1) * self._width(map(str.strip, operands.split(",")))
            for (name, operands), count in calls.items()
            if name != "barrier"
        )

    def _width(self, operands: Iterable[str]) -> int:
        """How often a statement is broadcast."""
        width = 1
        for operand in operands:
            if operand.isidentifier():
                with suppress(ConfigError):
                    width = max(width, len(as_qubits(self._evaluator.find(operand)).indices))
        return width

    def _loop(self, loop: Node) -> int:
        if isinstance(loop.set_declaration, ast.RangeDefinition) and not has_call(loop.set_declaration):
            with suppress(ConfigError, ArithmeticError, ValueError):
                return self._turns(loop, self._evaluator.range_of(loop.set_declaration, "a range"))
        return 0
