"""The circuit as it is made, with what is known of its classical state at the point reached.

Every assignment is written to the circuit, whether or not its value is known, so that knowledge can be
dropped wherever two paths meet. Those that nothing reads are removed at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from flowsim.circuit.expression import Apply, Bits, Expression, Symbol, Values, is_constant, substituted
from flowsim.circuit.io import jumps
from flowsim.circuit.limits import MAX_BITS, MAX_OPERATIONS, past_limit, too_many_operations
from flowsim.circuit.operations import Assign, If, Measure, Operation, Store

_MOST_NODES = 2000
_DEEPEST = 150
"""An expression that keeps its symbols has at most this many parts and levels."""


@dataclass
class Facts:
    """What holds on every path to one point of the program."""

    variables: dict[str, Expression] = field(default_factory=dict)
    """Numbers, or expressions over inputs."""
    unknown_bits: int = 0
    set_bits: int = 0
    """Of the other bits, those that are 1."""
    reachable: bool = True

    def copy(self) -> Facts:
        return Facts(dict(self.variables), self.unknown_bits, self.set_bits, self.reachable)

    def join(self, other: Facts) -> Facts:
        """What holds whichever of two paths was taken."""
        if not (self.reachable and other.reachable):
            return (self if self.reachable else other).copy()
        shared = {name: value for name, value in self.variables.items() if other.variables.get(name) == value}
        unknown = self.unknown_bits | other.unknown_bits | self.set_bits ^ other.set_bits
        return Facts(shared, unknown, self.set_bits & ~unknown)


@dataclass(eq=False)
class Exit:
    """A point that `break`, `continue`, `return` or `end` can jump to."""

    flag: str
    start: int
    """How many operations stood before the part that it ends."""
    arrivals: Facts | None = None
    jump_count: int = 0


class Builder:
    def __init__(self, parameters: Values, first_scratch_bit: int) -> None:
        self.parameters = parameters
        self.inputs: set[str] = set()
        self.structural: set[str] = set()
        self.reached: set[int] = set()
        """The identities of the gate calls that were run."""
        self.phase_gaps: list[Expression] = []
        """What the calls in the definition under way lack of the specification's global phases."""
        self.operations: list[Operation] = []
        self.size = 0
        """Operations so far, with definitions expanded."""
        self.assignments = 0
        self.jump_count = 0
        self.facts = Facts()
        self.qubits = self.bits = 0
        self.used_scratch = False
        self._first_scratch_bit = self._next_scratch_bit = first_scratch_bit
        self._next_variable = 0

    def emit(self, operation: Operation, size: int = 1) -> None:
        self.operations.append(operation)
        self.grow(size)

    def grow(self, size: int) -> None:
        self.size += size
        if self.size > MAX_OPERATIONS:
            raise too_many_operations(None)

    def collect(self, body: Callable[[], object]) -> tuple[Operation, ...]:
        """The operations that `body` emits, kept out of the circuit."""
        outer, self.operations = self.operations, []
        try:
            body()
            return tuple(self.operations)
        finally:
            self.operations = outer

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Whatever is emitted or learnt inside is forgotten."""
        saved = self.operations, self.size, self.assignments, self.facts
        self.operations, self.facts = [], self.facts.copy()
        try:
            yield
        finally:
            self.operations, self.size, self.assignments, self.facts = saved

    def mark(self) -> tuple[int, int]:
        """Variables and scratch bits are a stack: `release` frees all that were made since the mark."""
        return self._next_variable, self._next_scratch_bit

    def release(self, mark: tuple[int, int]) -> None:
        self._next_variable, self._next_scratch_bit = mark

    def new_variable(self, name: str) -> str:
        self._next_variable += 1
        return jumps.variable(name, self._next_variable)

    def scratch_bits(self, count: int) -> range:
        self.used_scratch = True
        self._next_scratch_bit += count
        if self._next_scratch_bit - self._first_scratch_bit > MAX_BITS:
            raise past_limit("local bits", MAX_BITS, None)
        return range(self._next_scratch_bit - count, self._next_scratch_bit)

    def read_variable(self, name: str) -> Expression:
        value = self.facts.variables.get(name)
        return Symbol(name) if value is None else value

    def assign(self, name: str, value: Expression) -> None:
        value = self.bounded(value)
        self.emit(Assign(name, value))
        self.assignments += 1
        if varies(value):
            self.facts.variables.pop(name, None)
        else:
            self.facts.variables[name] = value

    def held(self, value: Expression) -> Expression:
        """The value as it is now, whatever is assigned or measured later. It reads no bits."""
        if not varies(value):
            return value
        name = self.new_variable("value")
        self.assign(name, value)
        return Symbol(name)

    def read_bits(self, indices: Sequence[int]) -> Expression:
        facts = self.facts
        if any(facts.unknown_bits >> index & 1 for index in indices):
            return Bits(tuple(indices))
        return sum((facts.set_bits >> index & 1) << place for place, index in enumerate(indices))

    def store(self, indices: Sequence[int], value: Expression) -> None:
        value = self.with_parameters(value)
        if self.read_bits(indices) == value:
            return
        self.emit(Store(tuple(indices), value))
        for place, index in enumerate(indices):
            self._learn(index, value >> place & 1 if isinstance(value, int) else None)

    def measure(self, qubit: int, bit: int) -> None:
        self.emit(Measure(qubit, bit))
        self._learn(bit, None)

    def _learn(self, index: int, value: int | None) -> None:
        facts, mask = self.facts, 1 << index
        facts.unknown_bits = facts.unknown_bits | mask if value is None else facts.unknown_bits & ~mask
        facts.set_bits = facts.set_bits | mask if value else facts.set_bits & ~mask

    def with_parameters(self, expression: Expression) -> Expression:
        """The expression with its inputs' values in it. Those inputs then shape the circuit."""
        return expression if is_constant(expression) else substituted(self.bounded(expression), self._input)

    def _input(self, symbol: Symbol) -> Expression:
        if jumps.is_variable(symbol.name):
            return symbol
        self.structural.add(symbol.name)
        return self.parameters[symbol.name]

    def bounded(self, expression: Expression) -> Expression:
        """Loops and nested gates can double an expression at each step. A large one is worked out."""
        if not isinstance(expression, Apply) or _is_small(expression):
            return expression
        expression = substituted(expression, self._input)
        if not _is_small(expression):
            raise past_limit("levels in one expression", _DEEPEST, None, "assign its parts to variables")
        return expression

    def branch(
        self, condition: Expression, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> None:
        """Run the side that the condition picks or, if that is not known yet, write both."""
        condition = self.with_parameters(condition)
        if is_constant(condition):
            (then if condition else otherwise)()
            return
        before = self.facts.copy()
        first = self.collect(then)
        after_first, self.facts = self.facts, before
        self.emit(If(condition, first, self.collect(otherwise)))
        self.facts = self.facts.join(after_first)

    def open_exit(self) -> Exit:
        return Exit(self.new_variable("exit"), len(self.operations))

    def jump(self, exit: Exit) -> None:
        self.emit(jumps.jump(exit.flag))
        exit.arrivals = self.facts.join(exit.arrivals or self.facts)
        exit.jump_count += 1
        self.jump_count += 1
        self.facts.reachable = False

    def close_exit(self, exit: Exit) -> None:
        if exit.arrivals is not None:
            self.operations[exit.start :] = jumps.landing(self.operations[exit.start :], exit.flag)
            self.facts = self.facts.join(exit.arrivals)
            self.jump_count -= exit.jump_count


def varies(expression: Expression) -> bool:
    """Whether it reads what only a run decides."""
    if isinstance(expression, Apply):
        return any(map(varies, expression.arguments))
    return (
        jumps.is_variable(expression.name) if isinstance(expression, Symbol) else isinstance(expression, Bits)
    )


def _is_small(expression: Expression) -> bool:
    level, nodes = [expression], 0
    for _ in range(_DEEPEST):
        level = [part for node in level if isinstance(node, Apply) for part in node.arguments]
        nodes += len(level)
        if not level or nodes > _MOST_NODES:
            break
    return not level
