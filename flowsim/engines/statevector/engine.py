"""Makes state vectors on one device."""

from pathlib import Path

from flowsim.circuit.expression import Values
from flowsim.devices.device import Array, Device
from flowsim.devices.gpu import GpuDevice
from flowsim.engines.statevector import files
from flowsim.engines.statevector.backend import REAL_TYPE, Backend
from flowsim.engines.statevector.gpu.backend import GpuBackend
from flowsim.engines.statevector.programs import Programs
from flowsim.engines.statevector.state import VectorState
from flowsim.engines.statevector.store import Store
from flowsim.engines.statevector.structure import Structure
from flowsim.engines.statevector.tuning import gpu_tuning
from flowsim.records.settings import EngineSettings, Precision


class VectorEngine:
    def __init__(self, backend: Backend, repeats: int = 1) -> None:
        self.backend, self.programs = backend, Programs(backend, repeats)
        self._spare: list[Array] = []

    def new_store(self, qubits: int, slots: tuple[int, ...], factor: complex) -> Store:
        """On a buffer with no set contents: that of a closed state, if it has the right size."""
        backend = self.backend
        reals = 2 << max(qubits, backend.tuning.least)
        self._spare = [buffer for buffer in self._spare if buffer.size == reals]
        if self._spare:
            return Store(backend, self._spare.pop(), qubits, slots, factor)
        buffer = self._allocate(f"a state vector of {qubits} qubits", reals)
        return Store(backend, buffer, qubits, slots, factor)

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

    def wait(self) -> None:
        self.backend.device.wait()

    @property
    def compile_seconds(self) -> float:
        return self.backend.compiler.seconds

    def close(self) -> None:
        self._spare.clear()
        self.backend.close()


def open_backend(device: Device, precision: Precision) -> Backend:
    if isinstance(device, GpuDevice):
        return GpuBackend(device, precision, gpu_tuning(precision, device.gpu), device.open_compiler())
    from flowsim.engines.statevector.cpu.backend import CpuBackend

    return CpuBackend(device, precision)


def open_engine(settings: EngineSettings, device: Device) -> VectorEngine:
    return VectorEngine(open_backend(device, settings.precision), settings.repeats)
