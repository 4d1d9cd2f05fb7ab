"""A Cirq circuit as a Circuit. Its symbols keep their names, and each measured qubit gets the next bit."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import cirq
import numpy as np
import sympy

from flowsim.circuit import channels
from flowsim.circuit.expression import Apply, Bits, Expression, Symbol, folded, substituted
from flowsim.circuit.formula import brief, finite, parse
from flowsim.circuit.io.arrays import from_textbook_order, nearest_unitary
from flowsim.circuit.limits import MAX_MATRIX_QUBITS, MAX_OPERATIONS, check_width, too_many_operations
from flowsim.circuit.modifiers import controlled
from flowsim.circuit.operations import (
    UNITARY,
    Channel,
    Circuit,
    Composite,
    Duration,
    Gate,
    If,
    Measure,
    Operation,
    Reset,
    delay,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError

_SAME = {
    **{
        getattr(cirq, name): name.lower() for name in ("X", "Y", "Z", "H", "S", "T", "CX", "CZ", "CCX", "CCZ")
    },
    **{cirq.SWAP: "swap", cirq.ISWAP: "iswap", cirq.CSWAP: "cswap", cirq.I: "id"},
    **{cirq.S**-1: "sdg", cirq.T**-1: "tdg", cirq.X**0.5: "sx", cirq.X**-0.5: "sxdg"},
}
_POWERS = (
    *(
        (getattr(cirq, f"{name}PowGate"), f"r{name.lower()}", 0.5)
        for name in ("X", "Y", "Z", "XX", "YY", "ZZ")
    ),
    (cirq.CZPowGate, "cp", 0.0),
)
"""G**t is the table's gate at the angle πt, times exp(iπt (s + shift)), where s is Cirq's global shift."""


def from_cirq(circuit: Any) -> Circuit:
    """`LineQubit(k)` is qubit k. Other qubits are numbered in Cirq's own order."""
    if not isinstance(circuit, cirq.AbstractCircuit):
        raise _unsupported(
            f"the file holds a {type(circuit).__name__}, not one circuit", "save one `cirq.Circuit`"
        )
    qubits = sorted(circuit.all_qubits())
    if not qubits or any(qubit.dimension != 2 for qubit in qubits):
        raise _unsupported("the Cirq circuit has no qubits, or has qudits", "give it qubits alone")
    is_line = all(isinstance(qubit, cirq.LineQubit) and qubit.x >= 0 for qubit in qubits)
    numbers = {qubit: qubit.x if is_line else number for number, qubit in enumerate(qubits)}
    check_width(width := max(numbers.values()) + 1, 0, None)
    if _size(circuit) > MAX_OPERATIONS:
        raise too_many_operations(None)
    converter = _Converter(numbers)
    operations = tuple(step for one in circuit.all_operations() for step in converter.steps(one))
    return Circuit(width, operations, converter.bits)


def _unsupported(message: str, help: str) -> ConfigError:
    return ConfigError.of(Code.UNKNOWN_GATE, message, help=help)


def _size(circuit: Any) -> int:
    inner = (one.without_classical_controls().untagged for one in circuit.all_operations())
    return sum(
        abs(int(one.repetitions)) * max(_size(one.circuit), 1)
        if isinstance(one, cirq.CircuitOperation)
        else 1
        for one in inner
    )


def _angle(value: Any, factor: float = 1.0) -> Expression:
    if not cirq.is_parameterized(value):
        return finite(float(value) * factor)
    plain = {f"p{number}": one for number, one in enumerate(value.free_symbols)}
    text = str(value.xreplace({one: sympy.Symbol(name) for name, one in plain.items()}))
    tree = substituted(
        parse(text), lambda symbol: Symbol(plain[symbol.name].name) if symbol.name in plain else math.pi
    )
    return folded("*", tree, factor)


class _Converter:
    def __init__(self, numbers: dict[Any, int]) -> None:
        self.bits, self._numbers, self._records = 0, numbers, dict[str, list[Bits]]()

    def steps(self, operation: Any) -> Iterator[Operation]:
        operation = operation.untagged
        gate, qubits = operation.gate, tuple(self._numbers[qubit] for qubit in operation.qubits)
        if isinstance(operation, cirq.ClassicallyControlledOperation):
            body: tuple[Operation, ...] = tuple(self.steps(operation.without_classical_controls()))
            for condition in operation.classical_controls:
                body = (If(self._condition(condition), body),)
            yield from body
        elif isinstance(gate, cirq.MeasurementGate) and not gate.confusion_map:
            flips = [
                Gate("x", (one,)) for one, flip in zip(qubits, gate.full_invert_mask(), strict=True) if flip
            ]
            bits = range(self.bits, self.bits + len(qubits))
            self.bits = bits.stop
            self._records.setdefault(gate.key, []).append(Bits(tuple(reversed(bits))))
            yield from flips
            yield from map(Measure, qubits, bits)
            yield from flips
        elif isinstance(gate, cirq.ResetChannel):
            yield Reset(qubits[0])
        elif isinstance(gate, cirq.WaitGate):
            yield from (
                delay(qubit, Duration(_angle(gate.duration.total_nanos(), 1e-9), "s")) for qubit in qubits
            )
        else:
            yield from _named(gate, qubits) or self._other(operation, qubits)

    def _condition(self, condition: Any) -> Expression:
        if type(condition) is cirq.KeyCondition and str(condition.key) in self._records:
            return self._records[str(condition.key)][int(condition.index)]
        expression = getattr(condition, "expr", None)
        if (
            isinstance(expression, sympy.Rel)
            and str(expression.lhs) in self._records
            and expression.rhs.is_Integer
        ):
            return Apply(expression.rel_op, (self._records[str(expression.lhs)][-1], int(expression.rhs)))
        message = f"the condition `{brief(condition)}` is not on one earlier measurement"
        raise _unsupported(message, "name a measurement's key, or compare it with a number")

    def _other(self, operation: Any, qubits: tuple[int, ...]) -> Sequence[Operation]:
        if (
            isinstance(operation, cirq.ControlledOperation)
            and len(rows := list(operation.control_values.expand())) == 1
        ):
            body = tuple(
                step for step in self.steps(operation.sub_operation) if isinstance(step, Gate | Composite)
            )
            if cirq.has_unitary(operation) or cirq.is_parameterized(operation):
                return controlled(body, qubits[: len(rows[0])], list(map(bool, rows[0])))
        is_block = isinstance(operation, cirq.CircuitOperation)
        if is_block and operation.repeat_until:
            raise _unsupported(
                "the Cirq circuit has a `repeat_until`", "write it in OpenQASM 3, with `while`"
            )
        parts = cirq.decompose_once(operation, None) if is_block or len(qubits) > 3 else None
        if parts is None and len(qubits) <= MAX_MATRIX_QUBITS and cirq.has_unitary(operation):
            matrix = nearest_unitary(np.array(cirq.unitary(operation), np.complex128))
            if not qubits:
                return [Gate("global_phase", (), (float(np.angle(matrix[0, 0])),))]
            return [Gate(UNITARY, qubits, matrix=from_textbook_order(matrix))]
        if parts is None and not cirq.is_measurement(operation) and cirq.has_kraus(operation):
            channels.check_channel_width(len(qubits))
            return [
                Channel(qubits, channels.kraus([from_textbook_order(one) for one in cirq.kraus(operation)]))
            ]
        if parts is None and (parts := cirq.decompose_once(operation, None)) is None:
            message = f"the Cirq circuit has `{brief(operation)}`, which cannot be simulated"
            raise _unsupported(message, "write it as gates, channels and plain measurements")
        return [step for part in parts for step in self.steps(part)]


def _named(gate: Any, qubits: tuple[int, ...]) -> list[Operation]:
    """The gate as a row of the table, if it is one."""
    if same := next((name for known, name in _SAME.items() if gate == known), None):
        return [Gate(same, qubits)]
    if isinstance(gate, cirq.FSimGate):
        return [Gate("fsim", qubits, (_angle(gate.theta), _angle(gate.phi)))]
    for kind, name, shift in _POWERS:
        if isinstance(gate, kind):
            phase = Gate("global_phase", (), (_angle(gate.exponent, math.pi * (gate.global_shift + shift)),))
            return [
                Gate(name, qubits, (_angle(gate.exponent, math.pi),)),
                *[phase] * bool(gate.global_shift + shift),
            ]
    return []
