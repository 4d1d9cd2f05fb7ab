"""State vectors on one device, behind the protocols of a stateful method."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import members_of
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix, pauli_basis
from flowsim.circuit.operations import UNITARY, Block, Circuit, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.devices.device import Array, Device
from flowsim.devices.gpu import GpuDevice
from flowsim.methods.runner import BATCH, Settings
from flowsim.methods.stateful.hamiltonian import Hamiltonian
from flowsim.methods.stateful.protocol import evolve_to_the_end
from flowsim.methods.statevector import marginals, sampling, sizes
from flowsim.methods.statevector import store as files
from flowsim.methods.statevector.backend import REAL_TYPE, Backend, renderer_digest
from flowsim.methods.statevector.compile.structure import Structure
from flowsim.methods.statevector.gpu.backend import GpuBackend
from flowsim.methods.statevector.paulis import Paulis
from flowsim.methods.statevector.program import Programs, structures_of
from flowsim.methods.statevector.store import Store
from flowsim.methods.statevector.tuning import gpu_tuning
from flowsim.outputs.tables import Outcomes
from flowsim.records.results import GroundStateSearch
from flowsim.records.settings import AMPLITUDE_BYTES, Precision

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
        self._live = 0
        """In the midst of a structure: the slots that its steps have filled."""
        self._series: list[Store] = []
        """In the midst of an evolution: the last two vectors of its series."""

    def squared_norm(self) -> float:
        return float(sampling.leaf_weights(self.store)[0].sum()) * abs(self.store.factor) ** 2

    def _will_drift(self, structure: Structure) -> None:
        if structure.is_unitary:
            self._drifted_gates += len(structure.outlines)
        else:
            self._squared_norm = None
        if self._has_drifted(structure) and self._squared_norm is None:
            self._squared_norm = self.squared_norm()

    def _has_drifted(self, structure: Structure) -> bool:
        is_single = self.store.backend.precision == "single"
        return is_single and structure.is_unitary and self._drifted_gates > DRIFT_GATES

    def _undo_drift(self, structure: Structure) -> None:
        if self._has_drifted(structure) and self._squared_norm:
            self.store.factor *= (self._squared_norm / self.squared_norm()) ** 0.5
            self._drifted_gates = 0

    def _run(self, structure: Structure, values: Values) -> None:
        self._will_drift(structure)
        self._engine.evolve(structure, self.store, values)
        self._undo_drift(structure)

    def apply(self, block: Block, values: Values) -> None:
        for structure in structures_of(block):
            self._run(structure, values)

    def applying(
        self, block: Block, values: Values, start: tuple[int, int] | None
    ) -> Iterator[tuple[int, int]]:
        """A position is a structure's number, and how many of its steps are done."""
        first, done = start or (0, 0)
        for number, structure in islice(enumerate(structures_of(block)), first, None):
            if not done:
                self._will_drift(structure)
            for steps, live in self._engine.programs.running(structure, self.store, values, done):
                self._live = live
                yield number, steps
            self._live = done = 0
            self._undo_drift(structure)

    def evolving(self, hamiltonian: Hamiltonian, time: float, start: Any) -> Iterator[Any]:
        from flowsim.methods.statevector import krylov

        return krylov.evolving(self._engine, self.store, hamiltonian, time, start, self._series)

    def dump(self) -> tuple[Any, Sequence[Array]]:
        store, size = self.store, 2 << max(len(self.store.slots), self._live)
        described = store.slots, store.factor, self._squared_norm, self._drifted_gates, self.distance
        return (*described, size, len(self._series)), [one.buffer[:size] for one in (store, *self._series)]

    def restore(self, described: Any, fill: Callable[[Array], None]) -> None:
        store = self.store
        store.slots, store.factor, self._squared_norm, self._drifted_gates, self.distance, size, count = (
            described
        )
        self._live = size.bit_length() - 2
        self._series[:] = (self._engine.new_store(store.qubits, store.slots, 1) for _ in range(count))
        for one in (store, *self._series):
            fill(one.buffer[:size])

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        self._run(Structure([Gate(UNITARY, tuple(qubits), matrix=matrix)]), {})

    def evolve(self, hamiltonian: Hamiltonian, time: float, tick: Callable[[float], None]) -> None:
        evolve_to_the_end(self.evolving(hamiltonian, time, None), tick)

    def _sibling(self, squared_norm: float | None) -> VectorState:
        """With this state's slots and factor, and no amplitudes yet."""
        store = self.store
        return self._engine.state_on(
            self._engine.new_store(store.qubits, store.slots, store.factor), squared_norm
        )

    def copy(self) -> VectorState:
        twin = self._sibling(self._squared_norm)
        twin._drifted_gates, twin.distance = self._drifted_gates, self.distance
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
        return self._engine.paulis.expectations(self.store, strings)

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

    def entropy(self, qubits: Sequence[int], order: float = 1) -> float:
        return marginals.entropy(self.store, qubits, order)

    def overlap(self, ket: VectorState) -> complex:
        return marginals.overlap(self.store, ket.store)

    def fidelity(self, pure: VectorState) -> float:
        return abs(pure.overlap(self)) ** 2

    def save(self, stem: Path) -> Path:
        path = stem.with_name(f"{stem.name}.npy")
        files.save(self.store, path)
        return path

    def times(self, strings: Sequence[PauliString], coefficients: Sequence[float]) -> VectorState:
        self.store.give_slots(sorted({qubit for string in strings for qubit in members_of(string.x)}))
        total = self._sibling(None)
        self._engine.paulis.multiply(total.store, self.store, strings, coefficients)
        return total

    def overlaps(self, ket: VectorState, strings: Sequence[PauliString]) -> NDArray[np.complex128]:
        if self.store.slots != ket.store.slots:
            ket.store.give_slots(self.store.slot_of)
            self.store.give_slots(ket.store.slot_of)
            self.store.rearrange(ket.store.slots)
        return self._engine.paulis.overlaps(self.store, ket.store, strings)


class VectorEngine:
    state_type = VectorState

    def __init__(self, backend: Backend, repeats: int = 1) -> None:
        self.backend, self.programs = backend, Programs(backend, repeats)
        self.paulis = Paulis(backend)
        self._spare: list[Array] = []
        self._pool: Array = None

    @property
    def layout(self) -> str | None:
        backend = self.backend
        return f"{type(backend).__name__} {backend.precision} {backend.tuning} {renderer_digest()}"

    def new_store(self, qubits: int, slots: tuple[int, ...], factor: complex) -> Store:
        """On a buffer with no set contents: that of a closed state, if it has the right size."""
        backend = self.backend
        size = sizes.state_bytes(qubits, backend.tuning, backend.precision)
        reals = 2 * size // AMPLITUDE_BYTES[backend.precision]
        self._pool = None
        self._spare = [buffer for buffer in self._spare if buffer.size == reals]
        if self._spare:
            return Store(backend, self._spare.pop(), qubits, slots, factor)
        buffer = self._allocate(f"a state vector of {qubits} qubits", reals)
        return Store(backend, buffer, qubits, slots, factor)

    def pool(self, size: int) -> Array:
        """Bytes for a batch. They take the place of the closed states, and the next state takes theirs."""
        if self._pool is None or self._pool.size < size:
            self.trim()
            self._pool = self.backend.device.allocate(BATCH, size, np.uint8)
        return self._pool

    def trim(self) -> None:
        """Give back the buffers that are kept for later."""
        self._spare, self._pool = [], None

    def _allocate(self, name: str, reals: int) -> Array:
        return self.backend.device.allocate(name, reals, REAL_TYPE[self.backend.precision])

    def state_on(self, store: Store, squared_norm: float | None = 1.0) -> VectorState:
        return VectorState(self, store, squared_norm)

    def evolve(self, structure: Structure, store: Store, values: Values) -> None:
        self.programs.run(structure, store, values)

    def recycle(self, store: Store) -> None:
        if store.buffer is not None:
            self._spare.append(store.buffer)
            store.buffer = None

    def start(self, qubits: int, initial_state: Path | None = None) -> VectorState:
        tuning, device = self.backend.tuning, self.backend.device
        store = self.new_store(qubits, tuple(range(qubits, qubits + tuning.least)), 1)
        device.clear(store.used)
        store.buffer[:1].fill(1)
        if not tuning.grow:
            store.give_slots(range(qubits))
        state = self.state_on(store)
        if initial_state is not None:
            files.load(store, initial_state)
            store.factor = state.squared_norm() ** -0.5
        return state

    def ground_state(
        self, circuit: Circuit, hamiltonian: Hamiltonian, tick: Callable[[float], None]
    ) -> tuple[VectorState, GroundStateSearch]:
        from flowsim.methods.statevector import krylov

        assert circuit.ground_state
        return krylov.ground_state(
            self, circuit.qubits, hamiltonian, circuit.ground_state.max_iterations, tick
        )

    def wait(self) -> None:
        self.backend.device.wait()

    @property
    def compile_seconds(self) -> float:
        return self.backend.compiler.seconds

    def close(self) -> None:
        self.trim()
        self.backend.close()


def open_backend(device: Device, precision: Precision) -> Backend:
    if isinstance(device, GpuDevice):
        return GpuBackend(device, precision, gpu_tuning(precision, device.gpu), device.open_compiler())
    from flowsim.methods.statevector.cpu.backend import CpuBackend

    return CpuBackend(device, precision)


def open_engine(settings: Settings, device: Device) -> VectorEngine:
    return VectorEngine(open_backend(device, settings.precision), settings.repeats)
