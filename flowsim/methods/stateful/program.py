"""A circuit compiled into a flat list of steps: Blocks of gates, collapses, classical work and jumps."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeAlias, cast
from weakref import WeakKeyDictionary

import numpy as np

from flowsim.circuit.expression import Apply, Expression, Symbol, Values, leaves
from flowsim.circuit.flow import bits_read, flow_of
from flowsim.circuit.operations import (
    Assign,
    Block,
    Channel,
    Circuit,
    Composite,
    Evolution,
    Gate,
    If,
    Measure,
    Operation,
    Reset,
    Snapshot,
    Store,
    While,
    walk,
)
from flowsim.devices.ledger import Ledger
from flowsim.errors import Place
from flowsim.methods.runner import Context, Task
from flowsim.methods.stateful.noise import NoisySegment
from flowsim.methods.stateful.protocol import Engine, Traits
from flowsim.methods.stateful.starts import Starts
from flowsim.records.settings import Precision

MERGE_ENTRIES = 1 << 10
"""Branches are compared, and merged where equal, if a state has at most this many entries."""

_RESET = (np.array([[1, 0], [0, 0]], np.complex128), np.array([[0, 1], [0, 0]], np.complex128))


@dataclass(frozen=True, slots=True, eq=False)
class Noisy:
    """Gates and channels for a density matrix, which takes them whole."""

    operations: tuple[Gate | Channel, ...]


@dataclass(frozen=True, slots=True)
class Misread:
    """Readout error on a bit that the circuit itself goes on to read."""

    bit: int
    rates: tuple[float, float]


@dataclass(slots=True)
class Jump:
    """Go on at `target` if the condition holds."""

    condition: Expression
    target: int = 0


@dataclass(frozen=True, slots=True)
class Turn:
    """Count a turn of a loop."""

    place: Place | None


class Join:
    """A place where branches wait for each other, to merge if they have become equal."""


Step: TypeAlias = (
    Block
    | Noisy
    | NoisySegment
    | Evolution
    | Measure
    | Reset
    | Misread
    | Store
    | Assign
    | Snapshot
    | Jump
    | Turn
    | Join
)


@dataclass(frozen=True, eq=False)
class Program:
    steps: tuple[Step, ...]
    final: Mapping[int, int]
    """The qubit of each bit that a final measurement decides."""
    ends: Mapping[str | None, int]
    """For each snapshot, and None for the end: the step from which it cannot be reached any more."""
    draws_errors: bool
    """Whether it has noise that only trajectories can follow."""
    merges: bool
    derived: dict[Hashable, list[int]] = field(default_factory=dict)
    """Liveness tables, by what a walk observes."""


_PROGRAMS: WeakKeyDictionary[Circuit, dict[Hashable, Program]] = WeakKeyDictionary()


def program_of(task: Task, traits: Traits) -> Program:
    """It is compiled once for each Circuit object, so sweep points share its Blocks."""
    snapshots = frozenset(request.at for request in task.requests.values() if request.at is not None)
    programs = _PROGRAMS.setdefault(task.circuit, {})
    key = traits, snapshots
    if key not in programs:
        programs[key] = _Compiler(task.circuit, *key).compile()
    return programs[key]


class _Compiler:
    def __init__(self, circuit: Circuit, traits: Traits, snapshots: frozenset[str]) -> None:
        self.flow = flow_of(circuit)
        self.mixed, self.may_shrink = traits.mixed, traits.may_shrink
        self.snapshots = snapshots
        self.readout = circuit.readout
        self.read_bits: set[int] = set()
        if circuit.readout and self.flow.has_conditions:
            self.read_bits.update(*map(bits_read, self.flow.body))
        classical = walk(self.flow.body if self.flow.has_conditions else ())
        self.variables = {Symbol(one.name) for one in classical if isinstance(one, Assign)}
        self.merges = merges_branches(circuit, self.mixed)
        self.steps: list[Step] = []
        self.runs: dict[Hashable, Block | Noisy | NoisySegment] = {}

    def compile(self) -> Program:
        self._add_all(self.flow.body)
        self._join()
        draws_errors = any(isinstance(step, NoisySegment) for step in self.steps)
        return Program(tuple(self.steps), self.flow.final, self._ends(), draws_errors, self.merges)

    def _ends(self) -> dict[str | None, int]:
        ends: dict[str | None, int] = dict.fromkeys(self.snapshots, 0)
        for index, step in enumerate(self.steps):
            if isinstance(step, Snapshot):
                ends[step.name] = index + 1
            elif isinstance(step, Jump) and step.target < index:
                ends.update({name: index + 1 for name, end in ends.items() if end > step.target})
        return ends | {None: len(self.steps)}

    def _add_all(self, operations: Sequence[Operation]) -> None:
        kinds = (Gate, Channel, Reset) if self.mixed else (Gate, Channel)
        wanted = (one for one in operations if type(one) is not Snapshot or one.name in self.snapshots)
        for is_run, group in groupby(wanted, lambda operation: type(operation) in kinds):
            members = tuple(group)
            if not is_run:
                for operation in members:
                    self._add(operation)
            elif len(members) == len(self.flow.body):
                self.steps.append(self._run(members))
            else:
                self.steps += *self._angle_checks(members), self._shared_run(members)

    def _angle_checks(self, operations: Sequence[Operation]) -> list[Assign]:
        """Angles that variables decide are first assigned, which refuses one that has no finite value."""
        if not self.variables:
            return []
        angles = {angle: None for one in operations if isinstance(one, Gate) for angle in one.params}
        return [Assign("#angle", angle) for angle in angles if leaves(angle) & self.variables]

    def _shared_run(self, operations: tuple[Operation, ...]) -> Step:
        """Equal runs, such as the steps of a time series, become one object and so are scheduled once."""
        key = tuple(map(_identity, operations))
        if key not in self.runs:
            self.runs[key] = self._run(operations)
        return self.runs[key]

    def _run(self, operations: tuple[Operation, ...]) -> Block | Noisy | NoisySegment:
        if all(type(operation) is Gate for operation in operations):
            return Block(cast(tuple[Gate, ...], operations))
        lowered = (Channel((one.qubit,), _RESET) if type(one) is Reset else one for one in operations)
        noisy = cast(tuple[Gate | Channel, ...], tuple(lowered))
        if self.mixed:
            return Noisy(noisy)
        segment = NoisySegment(noisy, self.may_shrink)
        return segment if segment.sites else Block(segment.gates())

    def _add(self, operation: Operation) -> None:
        if isinstance(operation, If):
            self._add_condition(operation)
        elif isinstance(operation, While):
            self._add_loop(operation)
        elif isinstance(operation, Store | Assign | Evolution):
            self.steps.append(operation)
        else:
            assert not isinstance(operation, Gate | Channel | Composite)
            self._join()
            self.steps.append(operation)
        if isinstance(operation, Measure) and operation.bit in self.read_bits:
            self.steps.append(Misread(operation.bit, self.readout[operation.qubit]))

    def _add_condition(self, operation: If) -> None:
        skip = self._jump(Apply("not", (operation.condition,)))
        self._add_all(operation.then)
        if operation.otherwise:
            leave = self._jump(True)
            skip.target = len(self.steps)
            self._add_all(operation.otherwise)
            skip = leave
        skip.target = len(self.steps)

    def _add_loop(self, loop: While) -> None:
        # The test stands after the body: earlier steps go first, so all branches end a turn together.
        enter = self._jump(True)
        top = len(self.steps)
        self.steps.append(Turn(loop.place))
        self._add_all(loop.body)
        enter.target = len(self.steps)
        self._join()
        self._jump(loop.condition).target = top

    def _jump(self, condition: Expression) -> Jump:
        jump = Jump(condition)
        self.steps.append(jump)
        return jump

    def _join(self) -> None:
        if self.merges:
            self.steps.append(Join())


def merges_branches(circuit: Circuit, mixed: bool) -> bool:
    return 1 << circuit.qubits * (1 + mixed) <= MERGE_ENTRIES and flow_of(circuit).collapses > 0


def _identity(operation: Operation) -> object:
    """What equal operations share, in a form that can be hashed."""
    if isinstance(operation, Channel):
        return operation.qubits, id(operation.kraus)
    if isinstance(operation, Gate) and operation.matrix is not None:
        return operation._replace(matrix=None), id(operation.matrix)
    return operation


@dataclass(frozen=True, eq=False)
class Job:
    """One task at one row of values, with all that a walk over its program needs."""

    task: Task
    program: Program
    traits: Traits
    engine: Engine
    starts: Starts
    precision: Precision
    held_states: int
    min_fidelity: float | None
    """Where the bound does not prove this much, a second run checks it."""
    values: Values
    row: int
    context: Context
    host_ledger: Ledger

    def rng(self, name: str) -> np.random.Generator:
        return self.context.rng(self.row, self.task.label, name)
