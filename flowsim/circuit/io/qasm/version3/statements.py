"""Runs a program's statements, and gives each error the place of the one that caused it."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from openqasm3 import ast

from flowsim.circuit.expression import Expression, any_of, folded
from flowsim.circuit.io.qasm.program import UPhase
from flowsim.circuit.io.qasm.version3 import storage, values
from flowsim.circuit.io.qasm.version3.builder import Builder
from flowsim.circuit.io.qasm.version3.declarations import Declarations
from flowsim.circuit.io.qasm.version3.evaluator import Evaluator
from flowsim.circuit.io.qasm.version3.faults import invalid, pulses, timing
from flowsim.circuit.io.qasm.version3.gates import Gates
from flowsim.circuit.io.qasm.version3.loops import Loops
from flowsim.circuit.io.qasm.version3.names import Entity, Qubits, Scope
from flowsim.circuit.io.qasm.version3.sizes import Sizes
from flowsim.circuit.io.qasm.version3.subroutines import Subroutines
from flowsim.circuit.io.qasm.version3.syntax import Node, Run, Syntax
from flowsim.circuit.io.qasm.version3.timing import Timing, is_duration
from flowsim.circuit.io.qasm.version3.values import Value
from flowsim.circuit.limits import MAX_IDLE_STEPS, MAX_NESTING, past_limit, too_deep, too_many_operations
from flowsim.circuit.operations import Reset
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

_STEPS_PER_OPERATION = 20
_STEPS_PER_CALL = 8
_KEEP_THEIR_STORAGE = (ast.ClassicalDeclaration, ast.IODeclaration)
_DECLARATIONS = (ast.QubitDeclaration, ast.ConstantDeclaration, *_KEEP_THEIR_STORAGE)
_SET_SIZES = (ast.QubitDeclaration, ast.QuantumGateDefinition, ast.SubroutineDefinition)
_REFUSALS: dict[type, Callable[[], ConfigError]] = {
    ast.CalibrationGrammarDeclaration: lambda: pulses("`defcalgrammar`"),
    ast.CalibrationDefinition: lambda: pulses("`defcal`"),
    ast.CalibrationStatement: lambda: pulses("`cal`"),
}


class Interpreter:
    def __init__(self, syntax: Syntax, builder: Builder, u_phase: UPhase | None) -> None:
        self._syntax = syntax
        self._builder = builder
        self._depth = self._steps = 0
        self._end = builder.open_exit()
        self._evaluator = evaluator = Evaluator(builder, self._call, self._physical_qubit)
        self._sizes = sizes = Sizes(syntax, evaluator)
        self._gates = Gates(evaluator, sizes, self._block, u_phase, syntax.source)
        self._timing = Timing(evaluator)
        self._declarations = declarations = Declarations(
            evaluator, lambda node, target: self._subroutines.call_into(node, target)
        )
        self._subroutines: Subroutines = Subroutines(evaluator, declarations, sizes, self._gates, self._body)
        loops = Loops(syntax, evaluator, sizes, self._block)
        self._handlers: dict[type, Callable[[Node], object]] = {
            ast.QubitDeclaration: declarations.qubits,
            ast.ClassicalDeclaration: declarations.variable,
            ast.ConstantDeclaration: declarations.constant,
            ast.IODeclaration: declarations.input_or_output,
            ast.AliasStatement: declarations.alias,
            ast.ClassicalAssignment: declarations.assignment,
            ast.QuantumGateDefinition: self._gates.define,
            ast.QuantumGate: self._gate,
            ast.QuantumPhase: self._gates.call_node,
            ast.QuantumMeasurementStatement: self._measure,
            ast.QuantumReset: lambda node: self._reset(evaluator.qubits(node.qubits)),
            ast.DelayInstruction: self._timing.delay,
            ast.QuantumBarrier: lambda node: [evaluator.qubits(operand) for operand in node.qubits],
            ast.SubroutineDefinition: self._subroutines.define,
            ast.ExternDeclaration: self._subroutines.define,
            ast.ReturnStatement: self._subroutines.leave,
            ast.ExpressionStatement: self._expression,
            ast.ForInLoop: loops.loop,
            ast.WhileLoop: loops.loop,
            ast.BreakStatement: loops.leave,
            ast.ContinueStatement: loops.leave,
            ast.BranchingStatement: self._if,
            ast.SwitchStatement: self._switch,
            ast.CompoundStatement: lambda node: self._block(node.statements),
            ast.Box: self._box,
            ast.EndStatement: lambda node: builder.jump(self._end),
            ast.Pragma: lambda node: None,
        }

    def run_program(self) -> None:
        statements = self._syntax.statements
        last = next((node for node in reversed(statements) if isinstance(node, _SET_SIZES)), None)
        for index, node in enumerate(statements):
            # Registers that are declared after an `end` still belong to the results.
            if self._builder.facts.reachable or isinstance(node, _DECLARATIONS):
                self._statement(node)
            if node is last and (culprit := self._sizes.first_too_large(statements[index + 1 :])):
                raise too_many_operations(self._syntax.place(culprit))
        self._builder.close_exit(self._end)

    def _block(self, statements: list[Node], scope: Scope | None = None) -> None:
        builder, evaluator = self._builder, self._evaluator
        outer, mark = evaluator.scope, builder.mark()
        evaluator.scope = scope or Scope(outer)
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise too_deep(None)
        self._step()
        for node in statements:
            if builder.facts.reachable:
                self._statement(node)
        self._depth -= 1
        evaluator.scope = outer
        builder.release(mark)

    def _body(self, statements: list[Node], scope: Scope) -> None:
        """A subroutine's. A call takes as long as several statements."""
        self._steps += _STEPS_PER_CALL
        self._block(statements, scope)

    def _statement(self, node: Node) -> None:
        mark = self._builder.mark()
        try:
            self._step()
            (self._timing.declare if is_duration(node) else self._handlers.get(type(node), _refuse))(node)
        except (ConfigError, ArithmeticError, ValueError) as error:
            raise _located(error, lambda: self._syntax.place(node)) from None
        if not isinstance(node, _KEEP_THEIR_STORAGE):
            self._builder.release(mark)

    def _step(self) -> None:
        self._steps += 1
        made = self._builder.size - self._builder.assignments
        if self._steps > MAX_IDLE_STEPS + _STEPS_PER_OPERATION * made:
            help = "check that its loops end, and work long calculations out beforehand"
            raise past_limit("classical steps", MAX_IDLE_STEPS, None, help)

    def _call(self, node: Node) -> Value:
        return self._subroutines.value(node)

    def _physical_qubit(self, number: int) -> Qubits:
        if self._gates.in_definition:
            raise invalid("a gate's body cannot name a physical qubit", "pass it as an argument", Code.QUBIT)
        return self._declarations.physical_qubit(number)

    def _gate(self, node: Node) -> None:
        self._builder.reached.add(id(node))
        run = self._syntax.run_of(node)
        if run is None:
            self._gates.call_node(node)
        else:
            self._plain_statements(run)

    def _plain_statements(self, run: Run) -> None:
        @functools.cache
        def operands_of(text: str) -> list[Qubits]:
            return [storage.as_qubits(self._plain_operand(part.strip())) for part in text.split(",")]

        mark = self._builder.mark()
        for statement in self._syntax.plain_statements(run):
            target, name, angles, operands = statement.groups()
            try:
                if name in ("measure", "reset", "barrier"):
                    self._plain_keyword(name, target, angles, operands_of(operands))
                elif name.startswith("delay[") and angles is None:
                    self._timing.plain_delay(name, operands_of(operands))
                else:
                    self._gates.call(
                        name, self._syntax.angles(angles) if angles else [], operands_of(operands)
                    )
            except (ConfigError, ArithmeticError, ValueError) as error:
                place = functools.partial(self._syntax.source.place, statement.start("name"))
                raise _located(error, place) from None
            self._builder.release(mark)

    def _plain_keyword(self, name: str, target: str, angles: str | None, operands: list[Qubits]) -> None:
        if angles is not None or (name != "barrier" and len(operands) > 1):
            raise invalid(f"`{name}` takes one qubit or register, and no angles", "write one for each")
        if name == "measure":
            storage.measure(self._builder, operands[0], storage.as_storage(self._plain_operand(target)))
        elif name == "reset":
            self._reset(operands[0])

    def _plain_operand(self, text: str) -> Entity:
        name, _, index = text.partition("[")
        node = ast.Identifier(name)
        return self._evaluator.entity(
            ast.IndexExpression(node, [ast.IntegerLiteral(int(index[:-1]))]) if index else node
        )

    def _measure(self, node: Node) -> None:
        target = None if node.target is None else storage.as_storage(self._evaluator.entity(node.target))
        storage.measure(self._builder, self._evaluator.qubits(node.measure.qubit), target)

    def _reset(self, qubits: Qubits) -> None:
        for qubit in qubits.indices:
            self._builder.emit(Reset(qubit))

    def _expression(self, node: Node) -> None:
        """The parser takes `h;` and `rx(0.5);` for expressions too."""
        expression = node.expression
        if isinstance(expression, ast.FunctionCall) and expression.name.name not in values.ARGUMENT_COUNTS:
            self._subroutines.call(expression)
        else:
            help = "a gate is written as in `h q[0];`, and an assignment with one `=`"
            raise invalid("this statement does nothing", help)

    def _if(self, node: Node) -> None:
        self._builder.branch(
            self._evaluator.value(node.condition).expression,
            lambda: self._block(node.if_block),
            lambda: self._block(node.else_block),
        )

    def _switch(self, node: Node) -> None:
        """The cases stand side by side, so that many of them do not nest deeply."""
        builder, target = self._builder, self._evaluator.value(node.target)
        target = Value(target.type, builder.held(target.expression))
        seen: set[int] = set()
        tests: list[Expression] = []
        for labels, _ in node.cases:
            numbers = [self._evaluator.whole(label, "a case") for label in labels]
            if seen & set(numbers):
                raise invalid(f"the case {min(seen & set(numbers))} stands twice", "remove one")
            seen.update(numbers)
            equal = [values.binary("==", target, Value(values.INT, number)) for number in numbers]
            tests.append(any_of([test.expression for test in equal]))
        blocks = [block.statements for _, block in node.cases]
        if node.default is not None:
            tests.append(folded("not", any_of(tests)))
            blocks.append(node.default.statements)
        for test, block in zip(tests, blocks, strict=True):
            if builder.facts.reachable:
                builder.branch(test, functools.partial(self._block, block), lambda: None)

    def _box(self, node: Node) -> None:
        if node.duration is not None:
            raise timing("a `box` with a duration")
        self._block(node.body)


def _refuse(node: Node) -> NoReturn:
    if type(node) in _REFUSALS:
        raise _REFUSALS[type(node)]()
    raise invalid("this statement cannot stand here", "remove it")


def _located(error: Exception, place: Callable[[], Place]) -> ConfigError:
    if not isinstance(error, ConfigError):
        cause = "it divides by zero" if isinstance(error, ZeroDivisionError) else str(error)
        help = "check the values that it is given, and each function's domain"
        return ConfigError.of(Code.EXPRESSION, f"an expression has no finite value: {cause}", place(), help)
    finding = error.diagnostics[0]
    return error if finding.place else ConfigError(replace(finding, place=place()))
