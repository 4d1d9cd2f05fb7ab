"""Circuits, and the operations that they are made of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from flowsim.circuit.expression import Expression, Values, evaluate
from flowsim.circuit.gates import GATES, Matrix, rotation
from flowsim.circuit.pauli import PauliSum
from flowsim.errors import Place

UNITARY = "unitary"
PAULI_ROTATION = "pauli_rotation"
DELAY = "delay"


class Gate(NamedTuple):
    """A row of the gate table, a `unitary` with its matrix, or a `pauli_rotation` with its letters."""

    name: str
    qubits: tuple[int, ...]
    """As written, so the row's own controls come first."""
    params: tuple[Expression, ...] = ()
    """Numbers, or expressions over symbols (never over bits: assign those to a variable first)."""
    controls: tuple[int, ...] = ()
    """Further qubits that must be 1."""
    anticontrols: tuple[int, ...] = ()
    """Further qubits that must be 0."""
    inverse: bool = False
    matrix: Matrix | None = None
    """For `unitary`: the first of `qubits` is the index's lowest bit."""
    paulis: str = ""
    """For `pauli_rotation`, and for any gate of a product formula: X, Y or Z for each of `qubits`."""

    @property
    def targets(self) -> tuple[int, ...]:
        return self.qubits[GATES[self.name].controls :] if self.name in GATES else self.qubits

    @property
    def all_controls(self) -> tuple[int, ...]:
        """Every qubit that must be 1: the row's own and the further ones."""
        return self.qubits[: len(self.qubits) - len(self.targets)] + self.controls

    @property
    def support(self) -> tuple[int, ...]:
        return self.qubits + self.controls + self.anticontrols

    def target_matrix(self, values: Values) -> Matrix:
        """What acts on `targets` where the controls hold. A Pauli rotation may be too wide to ask."""
        angles = [evaluate(param, values) for param in self.params]
        if self.matrix is not None:
            matrix = self.matrix
        elif self.name == PAULI_ROTATION:
            matrix = rotation(self.paulis)(*angles)
        else:
            matrix = GATES[self.name].matrix(*angles)
        return matrix.conj().T if self.inverse else matrix

    def full_matrix(self, values: Values) -> Matrix:
        """The matrix over `support`, its first qubit the lowest bit. For narrow gates only."""
        bit = {qubit: 1 << place for place, qubit in enumerate(self.support)}
        indices = [sum(bit[qubit] for qubit in self.all_controls)]
        for qubit in self.targets:
            indices += [index | bit[qubit] for index in indices]
        matrix = np.eye(1 << len(bit), dtype=np.complex128)
        matrix[np.ix_(indices, indices)] = self.target_matrix(values)
        return matrix


@dataclass(frozen=True, slots=True)
class Duration:
    """How long a delay lasts."""

    amount: Expression
    unit: str
    """`s`; `dt`, a device's sample time; nothing; or `?` where the source does not tell."""


UNKNOWN_DURATION = Duration(0.0, "?")


@dataclass(frozen=True, slots=True, eq=False)
class Composite:
    """A call of a defined or modified gate, kept whole so that noise can follow it. Lowering unpacks it."""

    name: str
    qubits: tuple[int, ...]
    body: tuple[Gate | Composite, ...]
    merged: tuple[str, ...] = ()
    """The names of the gates that a power multiplied into one matrix of the body."""
    duration: Duration | None = None
    label: str = ""
    """Qiskit's, by which a noise model may know it."""


def delay(qubit: int, duration: Duration) -> Composite:
    """A call that does nothing, unless noise follows it."""
    return Composite(DELAY, (qubit,), (), duration=duration)


Body: TypeAlias = tuple[Gate | Composite, ...]


def gates_in(body: Iterable[Gate | Composite]) -> Iterator[Gate]:
    """The plain gates, with every call unpacked."""
    for step in body:
        if isinstance(step, Gate):
            yield step
        else:
            yield from gates_in(step.body)


def distinct_steps(body: Iterable[Gate | Composite]) -> Iterable[Gate | Composite]:
    """Each gate and call at any depth, once, however often nested definitions repeat it."""
    seen: dict[int, Gate | Composite] = {}
    pending = list(body)
    while pending:
        step = pending.pop()
        if id(step) not in seen:
            seen[id(step)] = step
            pending += step.body if isinstance(step, Composite) else ()
    return seen.values()


def size_of(body: Iterable[Gate | Composite], known: dict[int, int] | None = None) -> int:
    """How many plain gates it unpacks to."""
    known = {} if known is None else known
    total = 0
    for step in body:
        if isinstance(step, Composite) and id(step) not in known:
            known[id(step)] = size_of(step.body, known)
        total += known.get(id(step), 1)
    return total


@dataclass(frozen=True, slots=True, eq=False)
class Channel:
    """Noise, as Kraus operators. The first of `qubits` is their index's lowest bit."""

    qubits: tuple[int, ...]
    kraus: tuple[Matrix, ...]
    """Channels of one rule share this tuple, so what is derived from it can be cached by identity."""


@dataclass(frozen=True, slots=True, eq=False)
class Evolution:
    """exp(-i `hamiltonian` `time`), by whatever means a method has."""

    hamiltonian: PauliSum
    time: Expression
    size: float = 1.0
    """For estimates: the time times the sum of the absolute coefficients, at the first point."""
    place: Place | None = None


@dataclass(frozen=True, eq=False)
class GroundState:
    """The lowest eigenstate of a Hamiltonian."""

    hamiltonian: PauliSum
    max_iterations: int | None = None
    place: Place | None = None


@dataclass(frozen=True, slots=True)
class Measure:
    qubit: int
    bit: int


@dataclass(frozen=True, slots=True)
class Reset:
    qubit: int


@dataclass(frozen=True, slots=True)
class Snapshot:
    name: str


@dataclass(frozen=True, slots=True)
class Store:
    """Write an integer's lowest bits to classical bits, the first listed being worth 1."""

    bits: tuple[int, ...]
    value: Expression


@dataclass(frozen=True, slots=True)
class Assign:
    """Set a variable, which later conditions and angles of the same branch read as a `Symbol`."""

    name: str
    value: Expression


@dataclass(frozen=True, slots=True, eq=False)
class If:
    condition: Expression
    then: tuple[Operation, ...]
    otherwise: tuple[Operation, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class While:
    condition: Expression
    body: tuple[Operation, ...]
    place: Place | None = None


Operation: TypeAlias = (
    Gate | Composite | Channel | Evolution | Measure | Reset | Snapshot | Store | Assign | If | While
)


@dataclass(frozen=True, eq=False)
class Circuit:
    """Operations on qubits that start at 0. Angles stay symbolic, so sweep points share one Circuit.

    Circuits compare and hash by identity, which lets each layer cache what it derives from one.
    """

    qubits: int
    operations: tuple[Operation, ...]
    bits: int = 0
    """Declared classical bits. Higher-numbered ones are scratch (a subroutine's locals) and never shown."""
    initial_state: Path | None = None
    readout: tuple[tuple[float, float], ...] = ()
    """For each qubit p(1|0) and p(0|1), or nothing for perfect readout."""
    ground_state: GroundState | None = None
    """To start from, in place of an `initial_state`."""
    timeline: tuple[Expression | Snapshot, ...] = ()
    """The snapshots and the spans of simulated time between them, if any time passes."""

    @property
    def starts_at_zero(self) -> bool:
        return self.initial_state is None and self.ground_state is None


class Parity(NamedTuple):
    """A detector or a logical observable."""

    name: str
    bits: tuple[int, ...]
    usual: int
    """Its value without noise."""


def walk(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Every operation in written order, those inside conditions and loops included."""
    for operation in operations:
        yield operation
        if isinstance(operation, If):
            yield from walk(operation.then + operation.otherwise)
        elif isinstance(operation, While):
            yield from walk(operation.body)


class Block:
    """Gates with nothing between them.

    Make a Block once and apply it again with other values: engines keep its schedule in `derived`.
    """

    def __init__(self, gates: Iterable[Gate]) -> None:
        self.gates = tuple(gates)
        self.derived: dict[Any, Any] = {}

    @cached_property
    def inverse(self) -> Block:
        return Block(gate._replace(inverse=not gate.inverse) for gate in reversed(self.gates))

    def __reduce__(self) -> tuple[Any, ...]:
        # What engines derived holds compiled code, which cannot leave the process.
        return Block, (self.gates,)
