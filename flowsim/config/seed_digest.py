"""The digest that, with the seed and an output's name, fixes a point's shots.

It depends on what the circuit does, not on how it was written: an angle counts by its value, whether it
came from a number, a parameter or a sweep. Angles enter as a weighted sum modulo a prime, so that each
further point costs one term for each distinct expression, however many gates use it.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from flowsim.circuit.expression import Expression, Symbol, is_constant, substituted, symbols_of
from flowsim.circuit.io.jumps import is_variable
from flowsim.circuit.operations import Assign, Channel, Circuit, Evolution, Gate, If, Operation, Store, While
from flowsim.circuit.pauli import PauliSum

_PRIME = 2**61 - 1
_RATIO = 0x1B873593CC9E2D51
_PARTS_AT_ONCE = 4096


def _quantised(angle: float) -> int:
    """Coarse enough to ignore the last bits, in which math libraries differ."""
    return round(math.fmod(angle, 2**20) * 2**40)


class SeedDigest:
    def __init__(self, circuit: Circuit, initial_state: str = "") -> None:
        self.weights: dict[Expression, int] = {}
        """For each expression over parameters, the sum of its uses' weights."""
        self._weight, self._constant = 1, 0
        self._arrays: dict[int, str] = {}
        self._sums: dict[PauliSum, int] = {}
        self._parts = [repr((circuit.qubits, circuit.bits, initial_state, circuit.readout))]
        self._structure = hashlib.sha256()
        if circuit.ground_state:
            self._add_sum(circuit.ground_state.hamiltonian)
        self._add(circuit.operations)
        self._flush()

    def digest(self, value: Callable[[Expression], float]) -> str:
        """For the point at which expressions have these values."""
        varying = sum(weight * _quantised(value(angle)) for angle, weight in self.weights.items())
        digest = self._structure.copy()
        digest.update(str((self._constant + varying) % _PRIME).encode())
        return digest.hexdigest()

    def _flush(self) -> None:
        self._structure.update(";".join(self._parts).encode(errors="replace"))
        self._parts.clear()

    def _add(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            if len(self._parts) > _PARTS_AT_ONCE:
                self._flush()
            if isinstance(operation, Gate):
                self._add_gate(operation)
            elif isinstance(operation, Channel):
                self._parts.append(f"{operation.qubits}{self._array(operation.kraus)}")
            elif isinstance(operation, Evolution):
                self._add_sum(operation.hamiltonian)
                self._add_angle(operation.time)
            elif isinstance(operation, If | While):
                self._parts.append(type(operation).__name__)
                self._add_classical(operation.condition)
                for body in (
                    (operation.then, operation.otherwise) if isinstance(operation, If) else [operation.body]
                ):
                    self._add(body)
                    self._parts.append("end")
            elif isinstance(operation, Store | Assign):
                self._parts.append(str(operation.bits) if isinstance(operation, Store) else "assign")
                self._add_classical(operation.value)
            else:
                self._parts.append(repr(operation))

    def _add_gate(self, gate: Gate) -> None:
        name, qubits, params, controls, anticontrols, inverse, matrix, paulis = gate
        self._parts.append(f"{name}{qubits}{paulis}")
        if controls or anticontrols or inverse or matrix is not None:
            self._parts.append(
                f"{controls}{anticontrols}{inverse}{matrix is not None and self._array(matrix)}"
            )
        for angle in params:
            if is_constant(angle) or angle in self.weights or not any(map(is_variable, symbols_of(angle))):
                self._add_angle(angle)
            else:
                self._add_classical(angle)

    def _add_sum(self, hamiltonian: PauliSum) -> None:
        """One that comes again counts by its number."""
        if hamiltonian not in self._sums:
            self._parts += (f"{x:x},{z:x}" for x, z in hamiltonian.strings)
            for coefficient in hamiltonian.coefficients:
                self._add_angle(coefficient)
        self._parts.append(f"sum {self._sums.setdefault(hamiltonian, len(self._sums))}")

    def _add_angle(self, angle: Any) -> None:
        self._weight = self._weight * _RATIO % _PRIME
        if is_constant(angle):
            self._constant += self._weight * _quantised(angle)
        else:
            self.weights[angle] = self.weights.get(angle, 0) + self._weight

    def _add_classical(self, expression: Expression) -> None:
        """An expression that has no value until the circuit runs counts by its shape and its parameters."""
        self._parts.append(
            repr(substituted(expression, lambda symbol: Symbol(symbol.name.partition("#")[0])))
        )
        for symbol in symbols_of(expression):
            if not is_variable(symbol):
                self._add_angle(Symbol(symbol))

    def _array(self, array: Any) -> str:
        if id(array) not in self._arrays:
            rounded = np.round(np.asarray(array, np.complex128), 9) + 0
            self._arrays[id(array)] = hashlib.sha256(rounded.astype("<c16").tobytes()).hexdigest()
        return self._arrays[id(array)]
