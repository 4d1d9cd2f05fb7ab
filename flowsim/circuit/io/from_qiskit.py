"""A Qiskit circuit as a Circuit, with its control flow. Its Parameters become Symbols of the same names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from qiskit import circuit as qiskit
from qiskit.circuit.library import UGate, UnitaryGate
from qiskit.exceptions import QiskitError

from flowsim.circuit import channels, modifiers
from flowsim.circuit.expression import Apply, Expression, Symbol, any_of, folded, substituted
from flowsim.circuit.formula import parse
from flowsim.circuit.gates import GATE_NAMES, controlled_name
from flowsim.circuit.io import jumps
from flowsim.circuit.io.arrays import nearest_unitary
from flowsim.circuit.io.qiskit_classical import Classical
from flowsim.circuit.limits import MAX_NESTING, MAX_OPERATIONS, check_width, too_deep, too_many_operations
from flowsim.circuit.operations import (
    DELAY,
    UNITARY,
    UNKNOWN_DURATION,
    Body,
    Channel,
    Circuit,
    Composite,
    Duration,
    Gate,
    If,
    Measure,
    Operation,
    Reset,
    While,
    delay,
    size_of,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError

_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}


def from_qiskit(circuit: Any, forms: Mapping[Any, Expression] | None = None) -> Circuit:
    """The same circuit, global phase included. `forms` has what stands for any of its Parameters."""
    check_width(circuit.num_qubits, circuit.num_clbits, None)
    if not circuit.num_qubits:
        raise ConfigError.of(Code.QUBIT, "the Qiskit circuit has no qubits", help="give it at least one")
    if circuit.num_input_vars:
        raise _unsupported("an input variable", "use a Parameter, or give it a value with `add_var`")
    operations = _Converter(forms or {}).block(circuit, range(circuit.num_qubits), range(circuit.num_clbits))
    return Circuit(circuit.num_qubits, jumps.without_unread(operations), circuit.num_clbits)


def _unsupported(what: str, help: str) -> ConfigError:
    return ConfigError.of(
        Code.UNKNOWN_GATE, f"the Qiskit circuit has {what}, which cannot be simulated", None, help
    )


class _Converter:
    def __init__(self, forms: Mapping[Any, Expression]) -> None:
        self._size = self._depth = 0
        self._counters: dict[Any, Expression] = dict(forms)
        """With the value of each `for` loop's Parameter on this turn."""
        self._variables: dict[Any, str] = {}
        self._loops: list[tuple[str, str]] = []
        """For each loop that is open, the flags of `break` and of `continue`."""

    def block(self, circuit: Any, qubits: Sequence[int], bits: Sequence[int]) -> list[Operation]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise too_deep(None)
        qubit_numbers = dict(zip(circuit.qubits, qubits, strict=True))
        classical = Classical(dict(zip(circuit.clbits, bits, strict=True)), self._variables)
        phase = self._angle(circuit.global_phase, "global_phase")
        operations: list[Operation] = [Gate("global_phase", (), (phase,))] if phase else []
        for instruction in circuit.data:
            self._grow(1)
            count = len(operations)
            on = tuple([qubit_numbers[qubit] for qubit in instruction.qubits])
            if instruction.is_standard_gate() and instruction.name in GATE_NAMES:
                angles = tuple([self._angle(param, instruction.name) for param in instruction.params])
                operations.append(Gate(GATE_NAMES[instruction.name].name, on, angles))
            else:
                written = [classical.bits[bit] for bit in instruction.clbits]
                operations += self._other(instruction.operation, on, written, classical)
            if instruction.label and len(operations) == count + 1:
                operations[-1] = _labelled(operations[-1], on, instruction.label)
        self._depth -= 1
        return operations

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_OPERATIONS:
            raise too_many_operations(None)

    def _angle(self, param: Any, gate: str) -> Expression:
        if isinstance(param, qiskit.Parameter):
            return self._counters[param] if param in self._counters else Symbol(param.name)
        if getattr(param, "parameters", None):
            # A Parameter's name may be any text, so the expression is printed with plain ones.
            plain = {f"p{number}": one for number, one in enumerate(param.parameters)}
            text = str(param.subs({one: qiskit.Parameter(name) for name, one in plain.items()}))
            tree = parse(text)
            if "sign(" in text or "conj(" in text:
                raise _unsupported(f"the angle `{param}`", "write it with arithmetic and the usual functions")
            return substituted(tree, lambda symbol: self._angle(plain[symbol.name], gate))
        number = complex(param)
        if number.imag or not math.isfinite(number.real):
            message = f"an angle of `{gate}` is {param}, not a finite real number"
            raise ConfigError.of(Code.ANGLES, message, help="correct the Qiskit circuit")
        return number.real

    def _other(
        self, operation: Any, qubits: tuple[int, ...], bits: Sequence[int], classical: Classical
    ) -> Sequence[Operation]:
        if isinstance(operation, qiskit.Delay):
            return [delay(qubits[0], self._duration(operation))]
        if isinstance(operation, qiskit.Barrier) or operation.name.startswith("save_"):
            return []
        if isinstance(operation, qiskit.Measure):
            return [Measure(qubits[0], bits[0])]
        if isinstance(operation, qiskit.Reset):
            return [Reset(qubits[0])]
        if isinstance(operation, qiskit.Store):
            return [classical.store(operation.lvalue, operation.rvalue)]
        if isinstance(operation, qiskit.BreakLoopOp | qiskit.ContinueLoopOp):
            if not self._loops:
                raise _unsupported(f"`{operation.name}` outside a loop", "move it into one")
            return [jumps.jump(self._loops[-1][isinstance(operation, qiskit.ContinueLoopOp)])]
        if isinstance(operation, qiskit.ControlFlowOp):
            return self._control_flow(operation, qubits, bits, classical)
        if operation.name == "quantum_channel":
            # Aer's error as an instruction. Its definition would be no gates.
            operation = operation._quantum_error.to_quantumchannel().to_instruction()
        if operation.name == "kraus":
            return [Channel(qubits, channels.kraus(operation.params))]
        if isinstance(operation, UnitaryGate):
            return [_unitary(operation.to_matrix(), qubits)]
        parts = self._parts(operation, qubits, bits)
        gates = _gates(parts)
        return parts if gates is None else [Composite(_name_of(operation), qubits, gates)]

    def _duration(self, wait: Any) -> Duration:
        if wait.unit == "expr":
            return UNKNOWN_DURATION
        amount = self._angle(wait.params[0], DELAY)
        return (
            Duration(amount, "dt")
            if wait.unit == "dt"
            else Duration(folded("*", amount, _SECONDS[wait.unit]), "s")
        )

    def _parts(self, operation: Any, qubits: tuple[int, ...], bits: Sequence[int]) -> Sequence[Operation]:
        if isinstance(operation, qiskit.AnnotatedOperation):
            return self._modified(operation.base_op, operation.modifiers, qubits)
        if _is_plainly_controlled(operation):
            control = qiskit.ControlModifier(operation.num_ctrl_qubits, operation.ctrl_state)
            return self._modified(operation.base_gate, [control], qubits)
        if hasattr(operation, "to_circuit") and not isinstance(operation, qiskit.Instruction):
            return self.block(operation.to_circuit(), qubits, bits)
        try:
            definition = getattr(operation, "definition", None)
            if definition is None:
                return [_unitary(operation.to_matrix(), qubits)]
        except (QiskitError, AttributeError, TypeError):
            raise _unsupported(f"`{operation.name}`", "give it a definition or a matrix") from None
        return self.block(definition, qubits, bits)

    def _modified(self, base: Any, changes: Sequence[Any], qubits: tuple[int, ...]) -> Body:
        """Each control modifier takes the qubits just before those that it controls."""
        width = base.num_qubits
        alone = qiskit.QuantumCircuit(width)
        alone.append(base, range(width))
        gates = _gates(self.block(alone, range(width), ()))
        if gates is None:
            raise _unsupported(f"a modifier on `{base.name}`", "modify only unitary gates")
        states: list[bool] = []
        for change in changes:
            if isinstance(change, qiskit.ControlModifier):
                states[:0] = [bool(change.ctrl_state >> bit & 1) for bit in range(change.num_ctrl_qubits)]
            elif isinstance(change, qiskit.InverseModifier):
                gates = modifiers.inverted(gates)
            elif change.power == int(change.power):
                gates = modifiers.whole_power(gates, width, int(change.power))
            elif modifiers.are_fixed(gates):
                gates = modifiers.real_power(gates, width, change.power)
            else:
                raise _unsupported("a fractional power of a gate with Parameters", "assign them first")
        self._grow(size_of(gates))
        return modifiers.controlled(
            modifiers.placed(gates, qubits[len(states) :]), qubits[: len(states)], states
        )

    def _control_flow(
        self, operation: Any, qubits: Sequence[int], bits: Sequence[int], classical: Classical
    ) -> list[Operation]:
        if isinstance(operation, qiskit.WhileLoopOp | qiskit.ForLoopOp):
            return self._loop(operation, qubits, bits, classical)
        blocks = [tuple(self.block(block, qubits, bits)) for block in operation.blocks]
        if isinstance(operation, qiskit.IfElseOp):
            return [If(classical.condition(operation.condition), *blocks)]
        if isinstance(operation, qiskit.SwitchCaseOp):
            held = classical.hold(operation.target)
            cases: list[Operation] = [held]
            earlier: list[Expression] = []
            for (labels, _), block in zip(operation.cases_specifier(), blocks, strict=True):
                if qiskit.CASE_DEFAULT in labels:
                    cases.append(If(folded("not", any_of(earlier)), block))
                else:
                    earlier.append(any_of([Apply("==", (Symbol(held.name), int(one))) for one in labels]))
                    cases.append(If(earlier[-1], block))
            return cases
        if operation.name != "box":
            raise _unsupported(f"`{operation.name}`", "write it with `if_test`, `while_loop` or `for_loop`")
        return list(blocks[0])

    def _loop(
        self, loop: Any, qubits: Sequence[int], bits: Sequence[int], classical: Classical
    ) -> list[Operation]:
        leave, skip = (jumps.variable(name, len(self._loops)) for name in ("break", "continue"))
        self._loops.append((leave, skip))

        def turn() -> list[Operation]:
            return jumps.landing(self.block(loop.blocks[0], qubits, bits), skip)

        operations: list[Operation] = []
        if isinstance(loop, qiskit.WhileLoopOp):
            operations.append(While(classical.condition(loop.condition), tuple(turn())))
        else:
            numbers, counter, body = loop.params
            if not isinstance(numbers, Sequence):
                raise _unsupported("a `for_loop` over a run-time range", "write it with `while_loop`")
            if self._size + len(numbers) * max(len(body.data), 1) > MAX_OPERATIONS:
                raise too_many_operations(None)
            for number in numbers:
                if counter is None or isinstance(counter, qiskit.Parameter):
                    self._counters[counter] = float(number)
                else:
                    operations.append(classical.set(counter, int(number)))
                operations += turn()
        self._loops.pop()
        return jumps.landing(operations, leave)


def _is_plainly_controlled(operation: Any) -> bool:
    """Some controlled gates have ancillas or several targets, and `cu` has a phase that its base lacks."""
    return (
        isinstance(operation, qiskit.ControlledGate)
        and operation.num_qubits == operation.num_ctrl_qubits + operation.base_gate.num_qubits
        and not isinstance(operation.base_gate, UGate)
    )


def _name_of(operation: Any) -> str:
    """A gate under modifiers goes by its name in the table, as `x` with a control is `cx`."""
    if isinstance(operation, qiskit.AnnotatedOperation):
        name, controls = _name_of(operation.base_op), operation.num_qubits - operation.base_op.num_qubits
        return controlled_name(name, controls) if controls else name
    if _is_plainly_controlled(operation):
        name = controlled_name(operation.base_gate.name, operation.num_ctrl_qubits)
        # Qiskit's own name for it, such as `mcx`, still serves where it differs by more than an open control.
        return name if name in GATE_NAMES and operation.name.startswith(name) else str(operation.name)
    return str(operation.name)


def _labelled(operation: Operation, qubits: tuple[int, ...], label: str) -> Operation:
    if isinstance(operation, Gate):
        return Composite(operation.name, qubits, (operation,), label=label)
    return replace(operation, label=label) if isinstance(operation, Composite) else operation


def _gates(operations: Sequence[Operation]) -> Body | None:
    """The operations as a gate's body, or None if one is no gate."""
    body = tuple(operation for operation in operations if isinstance(operation, Gate | Composite))
    return body if len(body) == len(operations) else None


def _unitary(entries: Any, qubits: tuple[int, ...]) -> Gate:
    return Gate(UNITARY, qubits, matrix=nearest_unitary(np.array(entries, np.complex128)))
