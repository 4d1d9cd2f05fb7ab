"""Makes density matrices on the state-vector engine that the settings name."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from flowsim.circuit.gates import Matrix
from flowsim.devices.device import Device
from flowsim.engines import registry
from flowsim.engines.bits import index_bits
from flowsim.engines.density.state import DensityState, Schedules
from flowsim.engines.protocol import State
from flowsim.records.settings import COMPLEX_TYPE, EngineSettings


class DensityEngine:
    def __init__(self, settings: EngineSettings, device: Device) -> None:
        self._vectors = registry.open_engine(replace(settings, method="statevector"), device)
        self._resolution = float(np.finfo(COMPLEX_TYPE[settings.precision]).eps)
        self._host_ledger = device.host_ledger
        self._schedules = Schedules()

    def start(self, qubits: int, initial_state: Path | None = None) -> DensityState:
        """All zeros, or from a file that holds a pure state or a density matrix."""
        if initial_state is None:
            vector = self._vectors.start(2 * qubits)
        elif initial_state.suffix == ".npy" and np.load(initial_state, mmap_mode="r").ndim == 2:
            vector = self._from_rows(qubits, lambda row: np.load(initial_state, mmap_mode="r")[row])
        else:
            with closing(self._vectors.start(qubits, initial_state)) as pure:
                amplitudes = pure.amplitudes(index_bits(np.arange(1 << qubits), qubits))
            vector = self._from_rows(qubits, lambda row: amplitudes[row] * amplitudes.conj())
        return DensityState(vector, qubits, self._resolution, self._schedules, self._host_ledger)

    def _from_rows(self, qubits: int, row_at: Callable[[int], Matrix]) -> State:
        """Engines load unit vectors from files, so the matrix goes through one, a row at a time."""
        rows = range(1 << qubits)
        norm = np.linalg.norm([np.linalg.norm(row_at(row)) for row in rows])
        with tempfile.TemporaryDirectory(prefix="flowsim-") as folder:
            path = Path(folder) / "density.npy"
            with path.open("wb") as file:
                header = {"descr": "<c16", "fortran_order": False, "shape": (len(rows) ** 2,)}
                npy.write_array_header_1_0(file, header)
                for row in rows:
                    file.write((row_at(row) / norm).astype("<c16").tobytes())
            vector = self._vectors.start(2 * qubits, path)
        trace = sum(row_at(row)[row].real for row in rows)
        vector.apply_operator(norm / trace * np.eye(2, dtype=np.complex128), [0])
        return vector

    def wait(self) -> None:
        self._vectors.wait()

    @property
    def compile_seconds(self) -> float:
        return self._vectors.compile_seconds

    def close(self) -> None:
        self._vectors.close()


def open_engine(settings: EngineSettings, device: Device) -> DensityEngine:
    return DensityEngine(settings, device)
