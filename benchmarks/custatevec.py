"""cuStateVec's fusing updater as a peer, called through ctypes so that no Python wrapper slows it."""

import ctypes
import time

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from benchmarks.circuits import Instance
from benchmarks.harness import compared_runs

_DATA_TYPE = {"single": 4, "double": 5}
_DENSE, _DIAGONAL = 1, 2
_ROW_MAJOR, _DENSE_FUSION_SIZE = 1, 1
FUSION_SIZES = (None, 4, 5)
"""None is the library's own choice."""


def _integers(values: tuple[int, ...]) -> ctypes.Array:
    return (ctypes.c_int32 * len(values))(*values)


class Updater:
    def __init__(self, qubits: int, precision: str) -> None:
        for needed in ("cublasLt", "cublas"):
            load_nvidia_dynamic_lib(needed)
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib("custatevec").abs_path)
        self._qubits, self._type = qubits, _DATA_TYPE[precision]
        self._dtype = np.complex128 if precision == "double" else np.complex64
        settings, self._state = ctypes.c_void_p(), ctypes.c_void_p()
        self._call(
            "ConfigureStateVectorSingleDevice", ctypes.byref(settings), self._type, qubits, qubits, 0, 0
        )
        self._call("StateVectorCreateSingleProcess", ctypes.byref(self._state), settings, None, 0, None)
        self._updaters = {size: self._updater(size) for size in FUSION_SIZES}

    @property
    def version(self) -> int:
        return self._library.custatevecGetVersion()

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"custatevecEx{name}")(*arguments):
            raise RuntimeError(f"custatevecEx{name} returned {status}")

    def _updater(self, size: int | None) -> ctypes.c_void_p:
        settings, updater = ctypes.c_void_p(), ctypes.c_void_p()
        item = (ctypes.c_int32 * 12)(_DENSE_FUSION_SIZE, 0, 0, 0, size) if size else None
        self._call("ConfigureSVUpdater", ctypes.byref(settings), self._type, item, int(bool(size)))
        self._call("SVUpdaterCreate", ctypes.byref(updater), settings, None)
        return updater

    def evolve(self, circuit: Instance, fusion: int | None) -> float:
        """The seconds to fuse and apply the gates. Queueing them and clearing the state are not counted."""
        updater = self._updaters[fusion]
        self._call("SVUpdaterClear", updater)
        for gate in circuit.gates:
            matrix, controls = gate.target_matrix(circuit.values), gate.all_controls
            diagonal = not np.any(matrix - np.diag(matrix.diagonal()))
            entries = np.ascontiguousarray(matrix.diagonal() if diagonal else matrix)
            form = (
                ctypes.c_void_p(entries.ctypes.data),
                _DATA_TYPE["double"],
                _DIAGONAL if diagonal else _DENSE,
            )
            wires = (
                _integers(gate.targets),
                len(gate.targets),
                _integers(controls),
                _integers((1,) * len(controls)),
            )
            self._call("SVUpdaterEnqueueMatrix", updater, *form, _ROW_MAJOR, 0, *wires, len(controls))
        self._call("StateVectorSetZeroState", self._state)
        self._call("StateVectorSynchronize", self._state)
        start = time.perf_counter()
        self._call("SVUpdaterApply", updater, self._state, None, 0)
        self._call("StateVectorSynchronize", self._state)
        return time.perf_counter() - start

    def compared_amplitudes(self) -> np.ndarray:
        runs = compared_runs(self._qubits)
        amplitudes = np.empty((len(runs), len(runs[0])), self._dtype)
        for row, run in zip(amplitudes, runs, strict=True):
            bounds = ctypes.c_int64(run.start), ctypes.c_int64(run.stop)
            self._call(
                "StateVectorGetState", self._state, ctypes.c_void_p(row.ctypes.data), self._type, *bounds, 1
            )
        self._call("StateVectorSynchronize", self._state)
        return amplitudes.ravel()

    def close(self) -> None:
        for updater in self._updaters.values():
            self._call("SVUpdaterDestroy", updater)
        self._call("StateVectorDestroy", self._state)
