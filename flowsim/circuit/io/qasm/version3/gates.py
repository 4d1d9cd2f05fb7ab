"""Gate definitions and calls: broadcasting, expansion and modifiers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from openqasm3 import ast

from flowsim.circuit import modifiers
from flowsim.circuit.expression import Expression, folded
from flowsim.circuit.gate_names import gate_help
from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.io.jumps import without_unread
from flowsim.circuit.io.qasm.braket import BRAKET_GATES, Definition
from flowsim.circuit.io.qasm.program import UPhase, not_finite
from flowsim.circuit.io.qasm.source import Source
from flowsim.circuit.io.qasm.version3.builder import varies
from flowsim.circuit.io.qasm.version3.evaluator import Evaluator
from flowsim.circuit.io.qasm.version3.faults import depends_on_measurement, invalid, timing
from flowsim.circuit.io.qasm.version3.names import Qubits, Scope
from flowsim.circuit.io.qasm.version3.sizes import Sizes
from flowsim.circuit.io.qasm.version3.syntax import Node
from flowsim.circuit.io.qasm.version3.values import FLOAT, Value
from flowsim.circuit.limits import MAX_DEFINITIONS, past_limit
from flowsim.circuit.operations import Body, Channel, Composite, Gate, gates_in, size_of
from flowsim.codes import Code
from flowsim.errors import ConfigError
from flowsim.records.text import plural

_BUILT_IN = GATE_NAMES | {"U": GATE_NAMES["u"], "CX": GATE_NAMES["cx"], "gphase": GATE_NAMES["global_phase"]}

_Angles = tuple[Expression, ...]


_PHASE_GAPS: dict[str, Callable[..., Expression]] = {
    "U": lambda theta, phi, lam: folded("/", theta, 2.0),
    "u3": lambda theta, phi, lam: folded("/", folded("+", phi, lam), -2.0),
    "u2": lambda phi, lam: folded("/", folded("+", phi, lam), -2.0),
}
"""The global phase that the specification and its `stdgates.inc` give a gate, over Qiskit's matrix."""


class _Expansion(NamedTuple):
    """What a call stands for, on qubits 0, 1, 2 and so on."""

    body: Body
    size: int
    gap: Expression = 0.0
    """While no convention is stated: the global phase by which the specification's gate differs from this."""


@dataclass(frozen=True, eq=False)
class _Definition:
    node: Node
    number: int
    """Its body sees only the definitions before it."""
    expansions: dict[_Angles, _Expansion] = field(default_factory=dict)
    calls: dict[tuple[_Angles, tuple[int, ...]], Composite] = field(default_factory=dict)


class _Modifiers(NamedTuple):
    states: tuple[bool, ...] = ()
    """For each control, whether it must be 1."""
    powers: tuple[Value | None, ...] = ()
    """From the innermost outwards. None stands for `inv`."""


_UNMODIFIED = _Modifiers()


class Gates:
    """`run` lowers a gate's body in a scope."""

    def __init__(
        self,
        evaluator: Evaluator,
        sizes: Sizes,
        run: Callable[[list[Node], Scope], None],
        u_phase: UPhase | None,
        source: Source,
    ) -> None:
        self._evaluator = evaluator
        self._builder = evaluator.builder
        self._globals = evaluator.scope
        self._sizes = sizes
        self._run = run
        self._definitions: dict[str, _Definition] = {}
        self._visible = math.inf
        self._u_phase = u_phase
        self._pragmas = source.pragmas
        self._brakets = {} if source.libraries else BRAKET_GATES
        """Braket's files include no library."""

    def __contains__(self, name: object) -> bool:
        return name in self._definitions or name in _BUILT_IN

    @property
    def in_definition(self) -> bool:
        return self._visible != math.inf

    def define(self, node: Node) -> None:
        name = node.name.name
        if name in self._definitions:
            raise invalid(f"`{name}` is defined twice", "rename or remove one")
        if len(self._definitions) == MAX_DEFINITIONS:
            help = "define one gate with parameters in place of many"
            raise past_limit("gate definitions", MAX_DEFINITIONS, None, help)
        self._sizes.define(name, [one.name for one in (*node.arguments, *node.qubits)], node.body)
        self._definitions[name] = _Definition(node, len(self._definitions))

    def call_node(self, node: Node) -> None:
        """A QuantumGate or a QuantumPhase."""
        operands = [self._evaluator.qubits(operand) for operand in node.qubits]
        changes = self._modifiers(node.modifiers) if node.modifiers else _UNMODIFIED
        if isinstance(node, ast.QuantumPhase):
            self.call("gphase", [node.argument], operands, changes)
        elif node.duration is not None:
            raise timing("a gate's duration")
        else:
            self.call(node.name.name, node.arguments, operands, changes)

    def call(
        self, name: str, arguments: list[Node], operands: Sequence[Qubits], changes: _Modifiers = _UNMODIFIED
    ) -> None:
        if name in self._pragmas:
            self._pragma(self._pragmas[name], operands)
            return
        definition = self._find(name)
        if isinstance(definition, Definition):
            angle_count, width = definition.angles, definition.qubits
        elif definition is None:
            angle_count, width = len(_BUILT_IN[name].params), _BUILT_IN[name].qubits
        else:
            angle_count, width = len(definition.node.arguments), len(definition.node.qubits)
        if not width:
            operands = operands[: len(changes.states)]
        _check_counts(name, (angle_count, len(arguments)), (width + len(changes.states), len(operands)))
        angles = tuple([self._evaluator.angle(argument) for argument in arguments])
        if angles and not all(math.isfinite(angle) for angle in angles if isinstance(angle, float)):
            raise not_finite(name)
        if definition is not None:
            self._sizes.check_call(name, max(len(operand.indices) for operand in operands))
        if changes is not _UNMODIFIED:
            self._call_modified(name, self._expansion(name, definition, angles), width, operands, changes)
            return
        is_plain = definition is None and (name not in _PHASE_GAPS or self._u_phase == "qiskit")
        for qubits in _broadcast(name, operands):
            if is_plain or (definition is None and self._u_phase is None and not self.in_definition):
                self._builder.emit(Gate(_BUILT_IN[name].name, qubits, angles))
                continue
            expansion = self._expansion(name, definition, angles)
            calls = definition.calls if isinstance(definition, _Definition) else {}
            if (angles, qubits) not in calls:
                own_name = name if definition else _BUILT_IN[name].name
                calls[angles, qubits] = Composite(own_name, qubits, modifiers.placed(expansion.body, qubits))
            self._builder.emit(calls[angles, qubits], expansion.size or 1)
            self._note_gap(expansion.gap)

    def _pragma(self, operation: Gate | Channel, operands: Sequence[Qubits]) -> None:
        qubits = [Qubits((index,), single=True) for operand in operands for index in operand.indices]
        _check_counts("#pragma", (0, 0), (len(operation.qubits), len(qubits)))
        (own,) = _broadcast("#pragma", qubits)
        self._builder.emit(
            operation._replace(qubits=own) if isinstance(operation, Gate) else Channel(own, operation.kraus)
        )

    def _note_gap(self, gap: Expression) -> None:
        if self.in_definition and gap != 0:
            self._builder.phase_gaps.append(gap)

    def _find(self, name: str) -> _Definition | Definition | None:
        """None for a built-in gate."""
        definition = self._definitions.get(name)
        if definition is not None and definition.number < self._visible:
            return definition
        if name in _BUILT_IN:
            return None
        if definition is None and name in self._brakets:
            return self._brakets[name]
        if definition is None and name in BRAKET_GATES:
            help = "for Braket's gate of that name, remove the `include`; or define it with `gate`"
        elif definition is None:
            help = gate_help(name, [*self._definitions, *_BUILT_IN, "reset", "barrier", "measure"])
        else:
            help = "move its definition above this one; a gate cannot call itself"
        help = help or f"define it with `gate` before this line; a subroutine is called as `{name}(q)`"
        raise invalid(f"no gate is named `{name}`", help, Code.UNKNOWN_GATE)

    def _expansion(
        self, name: str, definition: _Definition | Definition | None, angles: _Angles
    ) -> _Expansion:
        if isinstance(definition, Definition):
            return _Expansion(body := definition.body(*angles), len(body))
        if definition is not None:
            if angles not in definition.expansions:
                definition.expansions[angles] = self._expand(definition, angles)
            return definition.expansions[angles]
        gate = Gate(_BUILT_IN[name].name, tuple(range(_BUILT_IN[name].qubits)), angles)
        gap = _PHASE_GAPS[name](*angles) if name in _PHASE_GAPS and self._u_phase != "qiskit" else 0.0
        if self._u_phase == "openqasm" and gap != 0:
            return _Expansion((gate, _phase(gap)), 2)
        return _Expansion((gate,), 1, gap)

    def _expand(self, definition: _Definition, angles: _Angles) -> _Expansion:
        node = definition.node
        scope = Scope(self._globals, "gate")
        for argument, angle in zip(node.arguments, angles, strict=True):
            scope.declare(argument.name, Value(FLOAT, angle))
        for index, qubit in enumerate(node.qubits):
            scope.declare(qubit.name, Qubits((index,), single=True))
        outer = self._visible, self._builder.phase_gaps
        self._visible, self._builder.phase_gaps = definition.number, []
        with self._builder.rehearsal():
            self._run(node.body, scope)
            operations = without_unread(self._builder.operations)
        gap = _total(self._builder.phase_gaps)
        self._visible, self._builder.phase_gaps = outer
        body = tuple(operation for operation in operations if isinstance(operation, Gate | Composite))
        if len(body) < len(operations):
            message = f"the gate `{node.name.name}` does more than apply gates"
            raise invalid(message, "make it a subroutine, with `def`")
        return _Expansion(body, size_of(body), gap)

    def _modifiers(self, nodes: list[Node]) -> _Modifiers:
        states: list[bool] = []
        powers: list[Value | None] = []
        for node in nodes:
            kind = node.modifier.name
            if kind in ("inv", "pow"):
                powers.insert(0, None if kind == "inv" else self._evaluator.value(node.argument, "real"))
            else:
                states += [kind == "ctrl"] * (
                    1 if node.argument is None else self._evaluator.size(node.argument)
                )
        return _Modifiers(tuple(states), tuple(powers))

    def _call_modified(
        self, name: str, expansion: _Expansion, width: int, operands: Sequence[Qubits], changes: _Modifiers
    ) -> None:
        body, _, gap = expansion
        for power in changes.powers:
            if power is None:
                body, gap = modifiers.inverted(body), folded("neg", gap)
            else:
                body, gap = self._power(name, body, gap, width, power)
        count, size = len(changes.states), size_of(body)
        if count and not _is_whole_turns(gap):
            raise _unstated_phase(name, "a control")
        if name not in self._definitions and name in _BUILT_IN:
            name = _BUILT_IN[name].name
        for qubits in _broadcast(name, operands):
            call = Composite(name, qubits[count:], modifiers.placed(body, qubits[count:]))
            self._builder.emit(modifiers.controlled((call,), qubits[:count], changes.states)[0], size or 1)
            self._note_gap(0.0 if count else gap)

    def _power(
        self, name: str, body: Body, gap: Expression, width: int, power: Value
    ) -> tuple[Body, Expression]:
        builder = self._builder
        if power.type.is_whole and modifiers.is_additive(body) and varies(power.expression):
            return modifiers.whole_power(body, width, builder.held(power.expression)), gap
        exponent = self._evaluator.fixed(power, "this power")
        if exponent == int(exponent):
            return modifiers.whole_power(body, width, int(exponent)), folded("*", gap, exponent)
        if any(varies(angle) for gate in gates_in(body) for angle in gate.params):
            raise depends_on_measurement("an angle under a fractional power")
        fixed = modifiers.rewritten(
            body, lambda gate: gate._replace(params=tuple(map(builder.with_parameters, gate.params)))
        )
        root, gap = modifiers.real_power(fixed, width, exponent), builder.with_parameters(gap)
        if _is_whole_turns(gap):
            return root, 0.0
        # A global phase can move an eigenvalue across the branch cut.
        other = modifiers.real_power((*fixed, _phase(gap)), width, exponent)
        if (left := modifiers.phase_between(root, other, width)) is None:
            raise _unstated_phase(name, "this power")
        return root, left


def _phase(angle: Expression) -> Gate:
    return Gate("global_phase", (), (angle,))


def _total(terms: Sequence[Expression]) -> Expression:
    """A sum as a tree that stays shallow however many they are."""
    if len(terms) < 2:
        return terms[0] if terms else 0.0
    return folded("+", _total(terms[: len(terms) // 2]), _total(terms[len(terms) // 2 :]))


def _is_whole_turns(angle: Expression) -> bool:
    return isinstance(angle, int | float) and abs(math.remainder(angle, math.tau)) < 1e-12


def _unstated_phase(name: str, modifier: str) -> ConfigError:
    what = f"`{name}`" if name in _PHASE_GAPS else f"`U`, `u2` or `u3` inside `{name}`"
    message = f"OpenQASM 3 and Qiskit give {what} different global phases, and under {modifier} that shows"
    help = (
        "under `circuit`, add `u_phase: openqasm` for the specification's, or `u_phase: qiskit` for Qiskit's"
    )
    return ConfigError.of(Code.QASM, message, help=help)


def _check_counts(name: str, angles: tuple[int, int], qubits: tuple[int, int]) -> None:
    """Each pair is how many the gate takes, and how many it was given."""
    if angles[0] != angles[1]:
        message = f"`{name}` takes {plural(angles[0], 'angle')}, not {angles[1]}"
        raise invalid(message, "list its angles in brackets, with points in decimals", Code.ANGLES)
    if qubits[0] != qubits[1]:
        message = f"`{name}` takes {plural(qubits[0], 'qubit')} here, not {qubits[1]}"
        raise invalid(message, "list any controls first, then the gate's own qubits", Code.QUBIT)


def _broadcast(name: str, operands: Sequence[Qubits]) -> Iterator[tuple[int, ...]]:
    """The qubits of each application. Registers advance together, and single qubits repeat."""
    lengths = {len(operand.indices) for operand in operands if not operand.single}
    if len(lengths) > 1:
        message = f"`{name}` is given registers of different sizes"
        raise invalid(message, "give registers of one size, or single qubits", Code.QUBIT)
    for turn in range(lengths.pop() if lengths else 1):
        qubits = tuple([operand.indices[0 if operand.single else turn] for operand in operands])
        if len(qubits) > 1 and len(set(qubits)) < len(qubits):
            raise invalid(f"`{name}` is given one qubit twice", "give each of its qubits once", Code.QUBIT)
        yield qubits
