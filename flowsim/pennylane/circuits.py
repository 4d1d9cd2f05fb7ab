"""PennyLane's operations as a circuit whose angles are columns, so that tapes of one shape share it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from numpy.typing import NDArray

from flowsim.adapting import angle, saved
from flowsim.circuit import channels, modifiers
from flowsim.circuit.expression import Expression, folded
from flowsim.circuit.io.arrays import from_textbook_order
from flowsim.circuit.io.objects import MemoryFile
from flowsim.circuit.limits import MAX_CHANNEL_QUBITS, MAX_MATRIX_QUBITS
from flowsim.circuit.operations import (
    PAULI_ROTATION,
    UNITARY,
    Body,
    Channel,
    Circuit,
    Gate,
    Operation,
)

_SAME = {
    **{
        name: name.lower()
        for name in ("S", "T", "SX", "RX", "RY", "RZ", "U2", "SWAP", "ISWAP", "ECR", "CSWAP")
    },
    **{name: name.lower() for name in ("CY", "CZ", "CH", "CCZ", "CRX", "CRY", "CRZ")},
    **{f"Pauli{letter}": letter.lower() for letter in "XYZ"},
    **{f"Ising{letters}": f"r{letters.lower()}" for letters in ("XX", "YY", "ZZ")},
    **{"Hadamard": "h", "CNOT": "cx", "Toffoli": "ccx", "PhaseShift": "p", "U1": "p", "U3": "u"},
    **{
        "ControlledPhaseShift": "cp",
        "SingleExcitation": "single_excitation",
        "DoubleExcitation": "double_excitation",
    },
}
_OTHERS = ("Identity", "Barrier", "WireCut", "GlobalPhase", "Rot", "MultiRZ", "PauliRot")
NAMES = frozenset([*_SAME, *_OTHERS])
_SMALL = 2
"""A fixed gate on no more wires than this is taken as its matrix rather than decomposed."""


class Step(NamedTuple):
    """An operation without its angles."""

    name: str
    qubits: tuple[int, ...]
    angles: int = 0
    detail: Hashable = None
    """A Pauli word; the bytes of matrices; or the step under a modifier, with the controls' values."""


def is_symbolic(operation: Any) -> bool:
    """Whether its parameters become columns."""
    if operation.name in NAMES:
        return True
    return isinstance(operation, qml.ops.Adjoint | qml.ops.Controlled) and is_symbolic(operation.base)


def is_supported(operation: Any) -> bool:
    if isinstance(operation, qml.operation.Channel):
        return len(operation.wires) <= MAX_CHANNEL_QUBITS
    return is_symbolic(operation) or _is_matrix(operation)


def is_differentiable(operation: Any) -> bool:
    """By the adjoint method."""
    return is_symbolic(operation) or (
        _is_matrix(operation) and not any(map(qml.math.requires_grad, operation.data))
    )


def _is_matrix(operation: Any) -> bool:
    if not (operation.has_matrix and 0 < len(operation.wires) <= MAX_MATRIX_QUBITS):
        return False
    is_small = not operation.data and len(operation.wires) <= _SMALL
    return (
        is_small
        or not operation.has_decomposition
        or operation.name in ("QubitUnitary", "DiagonalQubitUnitary")
    )


def step_of(operation: Any, numbers: Mapping[Any, int]) -> Step:
    name, qubits = operation.name, tuple([numbers[wire] for wire in operation.wires])
    if name in NAMES:
        return Step(name, qubits, len(operation.data), operation.hyperparameters.get("pauli_word"))
    if is_symbolic(operation):
        base = step_of(operation.base, numbers)
        if isinstance(operation, qml.ops.Adjoint):
            return Step("adjoint", (), base.angles, (base, ()))
        controls = tuple(numbers[wire] for wire in operation.control_wires)
        return Step("control", controls, base.angles, (base, tuple(map(bool, operation.control_values))))
    is_channel = isinstance(operation, qml.operation.Channel)
    matrices = operation.kraus_matrices() if is_channel else [operation.matrix()]
    return Step("kraus" if is_channel else UNITARY, qubits, 0, np.array(matrices, np.complex128).tobytes())


def angles_of(operations: Iterable[Any], steps: Iterable[Step], rows: int | None) -> NDArray[np.float64]:
    """A row for each entry of the batch, or one."""
    values = [
        value
        for operation, step in zip(operations, steps, strict=True)
        if step.angles
        for value in operation.data
    ]
    table = np.array([np.broadcast_to(value, rows) for value in values] if rows else values)
    if table.dtype.kind == "c" and table.imag.any():
        raise qml.exceptions.DeviceError("flowsim.qubit takes only real angles")
    return np.asarray(table.real.T, np.float64).reshape(rows or 1, len(values))


@lru_cache(8)
def circuit_of(steps: tuple[Step, ...], qubits: int) -> MemoryFile:
    operations, column = list[Operation](), 0
    for step in steps:
        if step.name == "kraus":
            operations.append(Channel(step.qubits, channels.kraus(_matrices(step))))
        else:
            operations += _gates(step, [angle(column + own) for own in range(step.angles)])
        column += step.angles
    return saved(Circuit(qubits, tuple(operations)))


def _matrices(step: Any) -> list[Any]:
    side = 1 << len(step.qubits)
    return list(map(from_textbook_order, np.frombuffer(step.detail, np.complex128).reshape(-1, side, side)))


def _gates(step: Any, angles: Sequence[Expression]) -> Body:
    name, qubits = step.name, step.qubits
    if name in _SAME:
        return (Gate(_SAME[name], qubits, tuple(angles)),)
    if name == UNITARY:
        return (Gate(UNITARY, qubits, matrix=_matrices(step)[0]),)
    if name in ("adjoint", "control"):
        base = _gates(step.detail[0], angles)
        return modifiers.controlled(base, qubits, step.detail[1]) if qubits else modifiers.inverted(base)
    if name == "Rot":
        return tuple(Gate(own, qubits, (one,)) for own, one in zip(("rz", "ry", "rz"), angles, strict=True))
    if not angles:
        return ()
    word = "Z" * len(qubits) if name == "MultiRZ" else step.detail or "I" * len(qubits)
    if factors := {qubit: letter for qubit, letter in zip(qubits, word, strict=True) if letter != "I"}:
        return (Gate(PAULI_ROTATION, tuple(factors), tuple(angles), paulis="".join(factors.values())),)
    return (Gate("global_phase", (), (folded("*", angles[0], -1.0 if name == "GlobalPhase" else -0.5),)),)
