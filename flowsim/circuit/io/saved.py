"""A Circuit as JSON, exactly: how an archive keeps one that no file describes."""

import dataclasses
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flowsim.circuit import channels
from flowsim.circuit.expression import FUNCTIONS, Apply, Bits, Expression, Symbol
from flowsim.circuit.formula import brief, check_size
from flowsim.circuit.gates import GATES
from flowsim.circuit.io.arrays import matrix_width, nearest_unitary
from flowsim.circuit.limits import MAX_BITS, MAX_NESTING, check_width, too_deep
from flowsim.circuit.operations import (
    PAULI_ROTATION,
    UNITARY,
    Assign,
    Channel,
    Circuit,
    Composite,
    Duration,
    Gate,
    If,
    Measure,
    Operation,
    Reset,
    Snapshot,
    Store,
    While,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError

_KINDS = {
    kind.__name__.lower(): kind
    for kind in (Gate, Composite, Channel, Measure, Reset, Snapshot, Store, Assign, If, While)
}


def dump_circuit(circuit: Circuit) -> str:
    """An operation on each line."""
    lines = ",\n".join(json.dumps(_encode(operation), ensure_ascii=False) for operation in circuit.operations)
    return (
        f'{{"format": 1, "qubits": {circuit.qubits}, "bits": {circuit.bits}, "operations": [\n{lines}\n]}}\n'
    )


def _encode(value: Any) -> Any:
    if isinstance(value, Gate):
        given = {name: item for name, item in value._asdict().items() if name in ("qubits", "matrix") or item}
        return {"kind": "gate", **{name: _encode(item) for name, item in given.items() if item is not None}}
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.name != "place"]
        names = [
            name for name in names if name not in ("merged", "duration", "label") or getattr(value, name)
        ]
        return {
            "kind": type(value).__name__.lower(),
            **{name: _encode(getattr(value, name)) for name in names},
        }
    if isinstance(value, np.ndarray):
        return np.stack([value.real, value.imag], axis=-1).tolist()
    return [_encode(item) for item in value] if isinstance(value, tuple) else value


def load_circuit(text: str) -> Circuit:
    """The circuit, checked as closely as one that a user wrote."""
    try:
        data = json.loads(text)
        _require(data["format"] == 1, "its format is not 1")
        qubits, bits = _whole(data["qubits"], math.inf), _whole(data["bits"], math.inf)
        _require(qubits > 0, "it has no qubits")
        check_width(qubits, bits, None)
        return Circuit(qubits, _Reader(qubits).operations(data["operations"]), bits)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        message = f"the file is not a circuit that flowsim saved: {brief(error, 100)}"
        raise ConfigError.of(Code.FILE, message, help="restore it from the archive") from None


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _whole(value: Any, count: float) -> int:
    _require(type(value) is int and 0 <= value < count, f"{brief(value)} is out of range")
    return int(value)


def _bits(indices: Any) -> tuple[int, ...]:
    return tuple(_whole(index, 2 * MAX_BITS) for index in indices)


def _expression(data: Any) -> Expression:
    if isinstance(data, int | float):
        _require(isinstance(data, int) or math.isfinite(data), "a number is not finite")
        return data
    if data["kind"] == "symbol":
        return Symbol(str(data["name"]))
    if data["kind"] == "bits":
        return Bits(_bits(data["indices"]))
    _require(data["function"] in FUNCTIONS, "a function is unknown")
    return Apply(data["function"], tuple(map(_expression, data["arguments"])))


def _checked_expression(data: Any) -> Expression:
    return check_size(_expression(data))


def _complex(data: Any) -> Any:
    return np.array(data, np.float64) @ np.array([1, 1j])


def _matrix(data: Any) -> Any:
    matrix = _complex(data)
    matrix_width(matrix)
    return nearest_unitary(matrix)


class _Reader:
    def __init__(self, qubits: int) -> None:
        self._qubits, self._depth = qubits, 0
        self._fields: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("name", "paulis", "label"), str),
            **dict.fromkeys(("qubits", "controls", "anticontrols"), self._group),
            **dict.fromkeys(("body", "then", "otherwise"), self.operations),
            **dict.fromkeys(("condition", "value"), _checked_expression),
            "params": lambda params: tuple(map(_checked_expression, params)),
            "qubit": lambda qubit: _whole(qubit, qubits),
            "bit": lambda bit: _bits([bit])[0],
            "bits": _bits,
            "inverse": bool,
            "duration": lambda data: Duration(_checked_expression(data["amount"]), str(data["unit"])),
            "merged": lambda names: tuple(map(str, names)),
            "matrix": _matrix,
            "kraus": lambda data: channels.kraus(_complex(data)),
        }

    def _group(self, qubits: Any) -> tuple[int, ...]:
        return tuple(_whole(qubit, self._qubits) for qubit in qubits)

    def operations(self, items: Any) -> tuple[Operation, ...]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise too_deep(None)
        operations = tuple(map(self._operation, items))
        self._depth -= 1
        return operations

    def _operation(self, item: dict[str, Any]) -> Operation:
        kind = _KINDS[item.pop("kind")]
        operation: Operation = kind(**{name: self._fields[name](value) for name, value in item.items()})
        if isinstance(operation, Gate):
            _require(_is_sound(operation), f"a `{operation.name}` gate has the wrong qubits or angles")
        if isinstance(operation, Composite):
            _require(
                all(isinstance(gate, Gate | Composite) for gate in operation.body),
                "a gate's body is not all gates",
            )
        if isinstance(operation, Channel):
            _require(len(operation.kraus[0]) == 1 << len(operation.qubits), "a channel has the wrong size")
        if isinstance(operation, Composite | Channel):
            _require(len(set(operation.qubits)) == len(operation.qubits), "a qubit is repeated")
        return operation


def _is_sound(gate: Gate) -> bool:
    if len(set(gate.support)) < len(gate.support) or (gate.matrix is None) == (gate.name == UNITARY):
        return False
    if gate.matrix is not None:
        return len(gate.matrix) == 1 << len(gate.qubits) and not gate.params
    if gate.name == PAULI_ROTATION:
        return (
            len(gate.params) == 1 and len(gate.paulis) == len(gate.qubits) and set(gate.paulis) <= set("XYZ")
        )
    spec = GATES[gate.name]
    return (len(gate.qubits), len(gate.params)) == (spec.qubits, len(spec.params))
