"""A state vector behind the State protocol."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.block import Block
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix, pauli_basis
from flowsim.circuit.operations import UNITARY, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.engines.bits import members_of
from flowsim.engines.protocol import Outcomes
from flowsim.engines.statevector import files, marginals, paulis, sampling
from flowsim.engines.statevector.programs import structures_of
from flowsim.engines.statevector.store import Store
from flowsim.engines.statevector.structure import Structure

if TYPE_CHECKING:
    from flowsim.engines.statevector.engine import VectorEngine

DRIFT_GATES = 1500
"""In single precision a gate can move the squared norm by 6e-8, always one way. Restore it this often."""


class VectorState:
    truncation = None
    truncated = False
    distance = 0.0

    def __init__(self, engine: VectorEngine, store: Store, squared_norm: float | None = 1.0) -> None:
        """`squared_norm` is what it would be without rounding, where that is known."""
        self.store, self._engine = store, engine
        self._squared_norm, self._drifted_gates = squared_norm, 0

    def squared_norm(self) -> float:
        return float(sampling.leaf_weights(self.store)[0].sum()) * abs(self.store.factor) ** 2

    def _run(self, structure: Structure, values: Values) -> None:
        if structure.is_unitary:
            self._drifted_gates += len(structure.outlines)
        else:
            self._squared_norm = None
        restore = (
            self._drifted_gates > DRIFT_GATES
            and structure.is_unitary
            and self.store.backend.precision == "single"
        )
        if restore and self._squared_norm is None:
            self._squared_norm = self.squared_norm()
        self._engine.evolve(structure, self.store, values)
        if restore and self._squared_norm:
            self.store.factor *= (self._squared_norm / self.squared_norm()) ** 0.5
            self._drifted_gates = 0

    def apply(self, block: Block, values: Values) -> None:
        for structure in structures_of(block):
            self._run(structure, values)

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        self._run(Structure([Gate(UNITARY, tuple(qubits), matrix=matrix)]), {})

    def _sibling(self, squared_norm: float | None) -> VectorState:
        """With this state's slots and factor, and no amplitudes yet."""
        store = self.store
        return self._engine.state_on(
            self._engine.new_store(store.qubits, store.slots, store.factor), squared_norm
        )

    def copy(self) -> VectorState:
        twin = self._sibling(self._squared_norm)
        twin._drifted_gates = self._drifted_gates
        self.store.backend.device.copy(self.store.used, twin.store.used)
        return twin

    def close(self) -> None:
        self._engine.recycle(self.store)

    def density_matrix(self, qubits: Sequence[int]) -> Matrix:
        if len(qubits) > 2 or len(self.store.slots) <= 12:
            return marginals.density_matrix(self.store, qubits)
        words, basis = pauli_basis(len(qubits))
        strings = [PauliString.of(zip(qubits, word, strict=True)) for word in words]
        return np.asarray(np.einsum("p,pij", self.expectations(strings), basis) / len(basis[0]))

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        return paulis.expectations(self.store, strings)

    def probabilities(self, qubits: Sequence[int], bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        return marginals.probabilities(self.store, qubits, bits)

    def distribution(self, qubits: Sequence[int], floor: float) -> Outcomes:
        return marginals.distribution(self.store, qubits, floor)

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        return sampling.sample(self.store, qubits, shots, rng)

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        store = self.store
        indices, possible = marginals.indices_of(store, range(store.qubits), bits)
        found = store.backend.device.to_host(store.read(indices, np.zeros(1, np.int64))).ravel()
        return np.where(possible, found * store.factor, 0)

    def entropy(self, qubits: Sequence[int]) -> float:
        return marginals.entropy(self.store, qubits)

    def save(self, stem: Path) -> Path:
        path = stem.with_name(f"{stem.name}.npy")
        files.save(self.store, path)
        return path

    def times(self, strings: Sequence[PauliString], coefficients: Sequence[float]) -> VectorState:
        self.store.give_slots(sorted({qubit for string in strings for qubit in members_of(string.x)}))
        total = self._sibling(None)
        self.store.backend.device.clear(total.store.used)
        paulis.add_products(total.store, self.store, strings, coefficients)
        return total

    def overlaps(self, ket: VectorState, strings: Sequence[PauliString]) -> NDArray[np.complex128]:
        if self.store.slots != ket.store.slots:
            ket.store.give_slots(self.store.slot_of)
            self.store.give_slots(ket.store.slot_of)
            self.store.rearrange(ket.store.slots)
        return paulis.overlaps(self.store, ket.store, strings)
