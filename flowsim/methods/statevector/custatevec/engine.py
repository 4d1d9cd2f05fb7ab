"""The native state vector, with cuStateVec's memory, updater, sampler and Pauli expectations."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.pauli import PauliString
from flowsim.devices.cuquantum import require_nvidia
from flowsim.devices.device import Array, Device
from flowsim.devices.gpu import GpuDevice
from flowsim.methods.runner import Settings
from flowsim.methods.statevector import sampling
from flowsim.methods.statevector.compile.structure import Structure
from flowsim.methods.statevector.custatevec.binding import Library, Vector, operators
from flowsim.methods.statevector.custatevec.cost import LIBRARY_BYTES
from flowsim.methods.statevector.engine import VectorEngine, VectorState
from flowsim.methods.statevector.gpu.backend import GpuBackend
from flowsim.methods.statevector.store import Store
from flowsim.methods.statevector.tuning import gpu_tuning
from flowsim.outputs.tables import Outcomes
from flowsim.records.settings import Precision


class CuStateVecState(VectorState):
    _engine: "CuStateVecEngine"

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        return self._engine.vector_of(self.store).expectations(strings) * abs(self.store.factor) ** 2

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        return sampling.sample(self.store, qubits, shots, rng, self._engine.vector_of(self.store).draw)


class CuStateVecEngine(VectorEngine):
    def __init__(self, device: GpuDevice, precision: Precision) -> None:
        tuning = replace(gpu_tuning(precision, device.gpu), grow=False)
        super().__init__(GpuBackend(device, precision, tuning, device.open_compiler()))
        self._library = Library(device, precision)
        self._claim = device.ledger.claim("the cuStateVec library", LIBRARY_BYTES)
        self._vectors: WeakValueDictionary[int, Vector] = WeakValueDictionary()

    @property
    def layout(self) -> None:
        """The library applies a block in one call, so no checkpoint can be taken."""

    def _allocate(self, name: str, reals: int) -> Array:
        vector = Vector(self._library, name, reals.bit_length() - 2)
        self._vectors[vector.address] = vector
        return vector.reals()

    def vector_of(self, store: Store) -> Vector:
        return self._vectors[store.buffer.data.ptr]

    def state_on(self, store: Store, squared_norm: float | None = 1.0) -> CuStateVecState:
        return CuStateVecState(self, store, squared_norm)

    def evolve(self, structure: Structure, store: Store, values: Values) -> None:
        every = list(operators(structure, values))
        store.factor *= prod(one.entries.item() for one in every if not one.targets)
        if gates := [one for one in every if one.targets]:
            self.vector_of(store).apply(gates)

    def close(self) -> None:
        super().close()
        self._library.close()
        self._claim.release()


def open_engine(settings: Settings, device: Device) -> CuStateVecEngine:
    require_nvidia(device)
    return CuStateVecEngine(cast(GpuDevice, device), settings.precision)
