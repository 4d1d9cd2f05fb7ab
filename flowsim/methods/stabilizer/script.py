"""A circuit as a flat list of steps that every shot goes through, if it has one; and what keeps it out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from flowsim.circuit.bits import mask_of, members_of
from flowsim.circuit.expression import Apply, Bits, Expression, Values, evaluate, is_constant, leaves
from flowsim.circuit.flow import bits_read, bits_written, flow_of, qubits_of
from flowsim.circuit.operations import (
    Channel,
    Circuit,
    Evolution,
    Gate,
    If,
    Measure,
    Operation,
    Reset,
    Snapshot,
    Store,
    walk,
)
from flowsim.methods.stabilizer.clifford import PauliErrors, as_error, clifford_pieces, pauli_errors
from flowsim.methods.stateful.program import Misread

MAX_CONDITION_BITS = 16
"""An exact value follows a condition through its table, so the condition may read only so many bits."""


class PauliNoise(NamedTuple):
    qubits: tuple[int, ...]
    errors: PauliErrors


class Feedback(NamedTuple):
    """Paulis, certain or random, in the shots in which a condition holds."""

    condition: Expression
    noise: PauliNoise


Step: TypeAlias = Gate | PauliNoise | Feedback | Measure | Misread | Reset | Store


class Moment(NamedTuple):
    """One pass of a snapshot, or the end."""

    stop: int
    """The steps before it."""
    sources: Mapping[int, int]
    """For each bit that still awaits its readout error, the qubit that it was measured from."""


class Script:
    """Worked out once for a circuit, whatever its values."""

    def __init__(self, circuit: Circuit) -> None:
        self.flow, self._readout = flow_of(circuit), circuit.readout
        self.steps: list[Step] = []
        self.moments: dict[str | None, list[Moment]] = defaultdict(list)
        self.obstacle = "" if circuit.starts_at_zero else "its initial state need not be a stabiliser state"
        """Why no values make it a circuit of Clifford gates and Pauli channels."""
        self.varying: dict[object, Gate] = {}
        """One of each kind of gate whose angles have symbols."""
        self.is_flat = True
        """False if it has loops, variables, or more than Paulis under a condition."""
        self._channels: dict[int, PauliErrors | None] = {}
        self._sources: dict[int, int] = {}
        self.obstacle = self.obstacle or next(filter(None, map(self._survey, walk(self.flow.body))), "")
        if not self.obstacle:
            self._read = (
                set().union(*map(bits_read, self.flow.body))
                if circuit.readout and self.flow.has_conditions
                else set()
            )
            for operation in self.flow.body:
                self._add(operation)
            self.moments[None] = [Moment(len(self.steps), self._sources)]

    def obstacle_at(self, values: Values) -> str:
        gates = (gate for gate in self.varying.values() if clifford_pieces(gate, values) is None)
        return self.obstacle or next((_not_clifford(gate, values) for gate in gates), "")

    @cached_property
    def condition_bits(self) -> list[set[int]]:
        """Those that each different condition or stored value reads."""
        steps = (step for step in self.steps if isinstance(step, Feedback | Store))
        return [
            set(bits_in(one))
            for one in {step.condition if isinstance(step, Feedback) else step.value for step in steps}
        ]

    @cached_property
    def written_bits(self) -> int:
        return len({bit for step in self.flow.body for bit in bits_written(step)}.union(*self.condition_bits))

    @cached_property
    def records(self) -> int:
        """Those of measurements, and those that are made up to steer Paulis."""
        steered = sum(2 * len(step.noise.qubits) for step in self.steps if isinstance(step, Feedback))
        return steered + sum(isinstance(step, Measure) for step in self.steps) + self.written_bits

    def _survey(self, operation: Operation) -> str:
        if isinstance(operation, Evolution):
            return "the terms of an `evolve` do not commute"
        if isinstance(operation, Channel):
            if id(operation.kraus) not in self._channels:
                self._channels[id(operation.kraus)] = pauli_errors(operation.kraus)
            if self._channels[id(operation.kraus)] is None:
                return f"the noise on {_on(operation.qubits)} is not a Pauli channel"
        elif isinstance(operation, Gate) and not all(map(is_constant, operation.params)):
            kind = operation._replace(qubits=(), controls=(), anticontrols=())
            self.varying.setdefault((kind, len(operation.controls), len(operation.anticontrols)), operation)
        elif isinstance(operation, Gate) and clifford_pieces(operation, {}) is None:
            return _not_clifford(operation, {})
        return ""

    def _add(self, operation: Operation) -> None:
        if isinstance(operation, Snapshot):
            self.moments[operation.name].append(Moment(len(self.steps), self._sources.copy()))
        elif isinstance(operation, Gate | Reset | Store | Measure):
            self.steps.append(operation)
            for bit in bits_written(operation) if self._readout else ():
                self._sources.pop(bit, None)
            if isinstance(operation, Measure) and operation.bit in self._read:
                self.steps.append(Misread(operation.bit, self._readout[operation.qubit]))
            elif isinstance(operation, Measure) and self._readout:
                self._sources[operation.bit] = operation.qubit
        else:
            self._add_paulis(operation, None)

    def _add_paulis(self, operation: Operation, condition: Expression | None) -> None:
        if isinstance(operation, If):
            for own, body in (
                (operation.condition, operation.then),
                (Apply("not", (operation.condition,)), operation.otherwise),
            ):
                for inner in body:
                    self._add_paulis(inner, own if condition is None else Apply("and", (condition, own)))
            return
        errors = as_error(operation) if isinstance(operation, Gate) else None
        errors = self._channels[id(operation.kraus)] if isinstance(operation, Channel) else errors
        if errors is None:
            self.is_flat = False
        elif errors.words:
            noise = PauliNoise(qubits_of(operation), errors)
            self.steps.append(noise if condition is None else Feedback(condition, noise))


_SCRIPTS: WeakKeyDictionary[Circuit, Script] = WeakKeyDictionary()


def script_of(circuit: Circuit) -> Script:
    if circuit not in _SCRIPTS:
        _SCRIPTS[circuit] = Script(circuit)
    return _SCRIPTS[circuit]


def bits_in(expression: Expression) -> list[int]:
    return sorted({bit for leaf in leaves(expression) if isinstance(leaf, Bits) for bit in leaf.indices})


def value_at(expression: Expression, values: Values, bits: Sequence[int], pattern: int) -> int:
    """Where these classical bits hold the bits of `pattern`. Raises ArithmeticError if there is none."""
    try:
        return int(evaluate(expression, values, mask_of(bits[place] for place in members_of(pattern))))
    except ValueError as error:
        raise ArithmeticError from error


def _on(qubits: Sequence[int]) -> str:
    return f"qubit{'s' * (len(qubits) > 1)} {', '.join(map(str, qubits[:8]))}"


def _not_clifford(gate: Gate, values: Values) -> str:
    named = f"`{gate.name}` on {_on(gate.support)}"
    try:
        angles = ", ".join(f"{evaluate(angle, values):.15g}" for angle in gate.params)
    except (KeyError, ArithmeticError, ValueError):
        return f"{named} has an angle that is searched for or computed as the circuit runs"
    return f"{named} is not a Clifford gate{f' at {angles}' if angles else ''}"
