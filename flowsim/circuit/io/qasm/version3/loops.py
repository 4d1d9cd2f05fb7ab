"""Loops: unrolled while their course is known, and written as a While where it is not."""

import functools
from collections.abc import Callable, Iterable

from openqasm3 import ast

from flowsim.circuit.expression import Expression, Symbol, folded, is_constant
from flowsim.circuit.io.qasm.version3 import storage, values
from flowsim.circuit.io.qasm.version3.builder import Exit, varies
from flowsim.circuit.io.qasm.version3.evaluator import Evaluator, has_call
from flowsim.circuit.io.qasm.version3.faults import invalid
from flowsim.circuit.io.qasm.version3.names import Array, Scope
from flowsim.circuit.io.qasm.version3.sizes import Sizes
from flowsim.circuit.io.qasm.version3.syntax import Node, Syntax
from flowsim.circuit.io.qasm.version3.values import BIT, INT, Value
from flowsim.circuit.limits import MAX_LOOP_TURNS, past_limit
from flowsim.circuit.operations import While

_MOST_UNROLLED = 256
"""Turns of a `while` that a measurement may end, before the rest are left to the run."""


class Loops:
    """`run` lowers a loop's body in a scope."""

    def __init__(
        self, syntax: Syntax, evaluator: Evaluator, sizes: Sizes, run: Callable[[list[Node], Scope], None]
    ) -> None:
        self._syntax = syntax
        self._evaluator = evaluator
        self._builder = evaluator.builder
        self._sizes = sizes
        self._run = run
        self._loop_ends: list[Exit] = []
        self._turn_ends: list[Exit] = []

    def leave(self, node: Node) -> None:
        """`break` or `continue`. The parser has seen that a loop surrounds it."""
        self._builder.jump((self._loop_ends if isinstance(node, ast.BreakStatement) else self._turn_ends)[-1])

    def loop(self, node: Node) -> None:
        self._loop_ends.append(self._builder.open_exit())
        if isinstance(node, ast.WhileLoop):
            self._while(node)
        elif isinstance(node.set_declaration, ast.RangeDefinition):
            self._for_range(node)
        else:
            self._for_each(node, self._members(node.set_declaration))
        self._builder.close_exit(self._loop_ends.pop())

    def _turn(self, node: Node, counter: Value | None = None) -> bool:
        """Run the body once, and say whether it read the counter."""
        builder, scope = self._builder, Scope(self._evaluator.scope)
        if counter is not None:
            scope.entities[node.identifier.name] = values.cast(counter, self._evaluator.type_of(node.type))
        mark = builder.mark()
        self._turn_ends.append(builder.open_exit())
        self._run(node.block, Scope(scope))
        builder.close_exit(self._turn_ends.pop())
        builder.release(mark)
        return scope.was_read

    def _members(self, node: Node) -> list[Value]:
        builder = self._builder
        if isinstance(node, ast.DiscreteSet):
            members = [self._evaluator.value(item) for item in node.values]
        elif isinstance(entity := self._evaluator.entity(node), Array):
            members = [storage.read(builder, cell) for cell in entity.cells.flat]
        else:
            whole = storage.read(builder, entity)
            if whole.type.kind != "bit":
                raise invalid("a `for` runs over a range, a set, bits or an array", "write a range: `[0:3]`")
            bits = builder.held(whole.expression)
            return [Value(BIT, storage.gathered(bits, [place])) for place in range(whole.type.bit_count)]
        return [Value(member.type, builder.held(member.expression)) for member in members]

    def _for_each(self, node: Node, members: Iterable[Value]) -> None:
        for member in members:
            self._turn(node, member)
            if not self._builder.facts.reachable:
                return

    def _for_range(self, node: Node) -> None:
        builder, bounds = self._builder, node.set_declaration
        if not self._is_fixed(bounds):
            self._for_measured_range(node)
            return
        turns = self._evaluator.range_of(bounds, "a loop's step")
        self._sizes.check_loop(node, turns)
        for done, number in enumerate(turns, 1):
            if done > 2:
                self._turn(node, Value(INT, number))
            elif self._repeated(node, Value(INT, number), len(turns) - done):
                return
            if not builder.facts.reachable:
                return

    def _repeated(self, node: Node, counter: Value, remaining: int) -> bool:
        """Run one turn. If the remaining ones can only do the same, copy it and say so."""
        builder = self._builder
        before, start, size = builder.facts.copy(), len(builder.operations), builder.size
        gaps = len(builder.phase_gaps)
        if self._turn(node, counter) or builder.facts != before:
            return False
        builder.grow((builder.size - size) * remaining)
        builder.operations += builder.operations[start:] * remaining
        builder.phase_gaps += builder.phase_gaps[gaps:] * remaining
        return True

    def _is_fixed(self, bounds: Node) -> bool:
        ends = [end for end in (bounds.start, bounds.end) if end is not None]
        if len(ends) < 2:
            return True
        return not any(varies(self._foreseen(end)) for end in ends)

    def _foreseen(self, node: Node) -> Expression:
        """An expression's value, with nothing done that a subroutine in it does."""
        if not has_call(node):
            return self._evaluator.value(node).expression
        mark = self._builder.mark()
        with self._builder.rehearsal():
            expression = self._evaluator.value(node).expression
        self._builder.release(mark)
        return expression

    def _for_measured_range(self, node: Node) -> None:
        builder, evaluator, bounds = self._builder, self._evaluator, node.set_declaration
        step = 1 if bounds.step is None else evaluator.whole(bounds.step, "a loop's step")
        counter = builder.new_variable(node.identifier.name)
        builder.assign(counter, values.cast(evaluator.value(bounds.start), INT).expression)
        builder.facts.variables.pop(counter, None)
        last = builder.held(evaluator.value(bounds.end).expression)

        def turn() -> None:
            self._turn(node, Value(INT, Symbol(counter)))
            builder.assign(counter, folded("+", Symbol(counter), step))

        self._roll(node, lambda: folded("<=" if step > 0 else ">=", Symbol(counter), last), turn)

    def _while(self, node: Node) -> None:
        builder, test = self._builder, node.while_condition
        jumps_before = builder.jump_count
        for done in range(MAX_LOOP_TURNS + 1):
            may_have_left = builder.jump_count > jumps_before
            if varies(self._foreseen(test)) or (may_have_left and done >= _most_unrolled(test)):
                break
            mark = builder.mark()
            if not self._evaluator.fixed(self._evaluator.value(test), "the condition"):
                return
            before = builder.facts.copy()
            self._turn(node)
            builder.release(mark)
            if not builder.facts.reachable:
                return
            if builder.facts == before:
                if builder.jump_count > jumps_before:
                    break
                raise invalid("this loop never ends", "change what its condition reads, or add a `break`")
        else:
            help = "check that it ends; a `for` may take more turns"
            raise past_limit("turns of a `while` loop", MAX_LOOP_TURNS, None, help)
        self._roll(node, lambda: self._evaluator.value(test).expression, functools.partial(self._turn, node))

    def _roll(self, node: Node, test: Callable[[], Expression], turn: Callable[[], object]) -> None:
        """Write a While. Its body is lowered again, knowing less, until what it knows holds on every turn."""
        builder, mark = self._builder, self._builder.mark()
        size, entry = builder.size, builder.facts
        conditions: list[Expression] = []
        while True:
            builder.size, builder.facts = size, entry.copy()
            builder.release(mark)
            before_test = builder.collect(lambda: conditions.append(builder.with_parameters(test())))
            after_test = builder.facts.copy()
            body = builder.collect(turn)
            entry, assumed = entry.join(builder.facts), entry
            if entry == assumed:
                break
        builder.operations += before_test
        builder.emit(While(conditions[-1], body + before_test, self._syntax.place(node)))
        builder.facts = after_test
        builder.facts.reachable = not (is_constant(conditions[-1]) and conditions[-1])


def _most_unrolled(test: Node) -> int:
    return 0 if isinstance(test, ast.BooleanLiteral | ast.IntegerLiteral) else _MOST_UNROLLED
