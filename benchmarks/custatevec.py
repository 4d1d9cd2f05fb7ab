"""cuStateVec's fusing updater and batched calls, through ctypes so that no Python wrapper slows them."""

import ctypes
import time
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from benchmarks.circuits import Instance
from benchmarks.harness import compared_runs
from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Gate

_DATA_TYPE = {"single": 4, "double": 5}
_DENSE, _DIAGONAL = 1, 2
_ROW_MAJOR, _DENSE_FUSION_SIZE = 1, 1
_PAULI_Z = 3
FUSION_SIZES = (None, 4, 5)
"""None is the library's own choice."""


def _integers(values: tuple[int, ...]) -> ctypes.Array:
    return (ctypes.c_int32 * len(values))(*values)


def _arguments(gate: Gate, values: Values) -> tuple[object, ...]:
    matrix, targets, controls = gate.target_matrix(values), gate.targets, gate.all_controls
    diagonal = not np.any(matrix - np.diag(matrix.diagonal()))
    entries = (matrix.diagonal() if diagonal else matrix).astype(np.complex128).tobytes()
    form = _DATA_TYPE["double"], _DIAGONAL if diagonal else _DENSE, _ROW_MAJOR, 0
    ones = _integers((1,) * len(controls))
    return entries, *form, _integers(targets), len(targets), _integers(controls), ones, len(controls)


def _library() -> ctypes.CDLL:
    for needed in ("cublasLt", "cublas"):
        load_nvidia_dynamic_lib(needed)
    return ctypes.CDLL(load_nvidia_dynamic_lib("custatevec").abs_path)


class BatchedCalls:
    """On a CuPy array with a state in each row, in double precision."""

    def __init__(self, qubits: int) -> None:
        import cupy

        self._library, self._handle, self._qubits = _library(), ctypes.c_void_p(), qubits
        self._call("Create", ctypes.byref(self._handle))
        self._memory = cupy.empty(1 << 30, np.uint8)
        self._workspace = ctypes.c_void_p(self._memory.data.ptr), ctypes.c_size_t(self._memory.size)
        self._rows = cupy.arange(1 << 20, dtype=np.int32)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"custatevec{name}")(*arguments):
            raise RuntimeError(f"custatevec{name} returned {status}")

    def _states(self, states: Any) -> tuple[object, ...]:
        sizes = self._qubits, len(states), ctypes.c_int64(1 << self._qubits)
        return self._handle, ctypes.c_void_p(states.data.ptr), _DATA_TYPE["double"], *sizes

    def apply(self, states: Any, matrices: Any, targets: Sequence[int], controls: Sequence[int] = ()) -> None:
        """A matrix for each state, or one for all."""
        mapping = (
            int(len(matrices) > 1),
            ctypes.c_void_p(self._rows.data.ptr),
            ctypes.c_void_p(matrices.data.ptr),
        )
        form = _DATA_TYPE["double"], _ROW_MAJOR, 0, len(matrices)
        wires = _integers(tuple(targets)), len(targets), _integers(tuple(controls)), None, len(controls)
        self._call("ApplyMatrixBatched", *self._states(states), *mapping, *form, *wires, 0, *self._workspace)

    def means(self, states: Any, matrix: np.ndarray, qubits: tuple[int, ...]) -> np.ndarray:
        import cupy

        values = np.empty(len(states), complex)
        pointers = (ctypes.c_void_p(one.ctypes.data) for one in (values, matrix))
        form = _DATA_TYPE["double"], _ROW_MAJOR, 1, _integers(qubits), len(qubits), 0
        self._call("ComputeExpectationBatched", *self._states(states), *pointers, *form, *self._workspace)
        cupy.cuda.Device().synchronize()
        return values.real


class Updater:
    def __init__(self, qubits: int, precision: str, on_device: int | None = None) -> None:
        """With fewer qubits `on_device`, the rest of the state migrates from the host."""
        self._library = _library()
        self._qubits, self._type = qubits, _DATA_TYPE[precision]
        self._dtype = np.complex128 if precision == "double" else np.complex64
        settings, self._state = ctypes.c_void_p(), ctypes.c_void_p()
        self._call(
            "ConfigureStateVectorSingleDevice",
            ctypes.byref(settings),
            self._type,
            qubits,
            on_device or qubits,
            0,
            0,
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

    def evolve(self, circuit: Instance, fusion: int | None) -> tuple[float, float]:
        """The seconds from no gates to the final state, and the part of them in fusing and applying.

        The gates' matrices and the calls' arguments are made beforehand, at no charge.
        """
        updater, enqueue = self._updaters[fusion], self._library.custatevecExSVUpdaterEnqueueMatrix
        calls = [(updater, *_arguments(gate, circuit.values)) for gate in circuit.gates]
        self._call("SVUpdaterClear", updater)
        start = time.perf_counter()
        self._call("StateVectorSetZeroState", self._state)
        if any(starmap(enqueue, calls)):
            raise RuntimeError("custatevecExSVUpdaterEnqueueMatrix failed")
        self._call("StateVectorSynchronize", self._state)
        queued = time.perf_counter()
        self._call("SVUpdaterApply", updater, self._state, None, 0)
        self._call("StateVectorSynchronize", self._state)
        end = time.perf_counter()
        return end - start, end - queued

    def mean_of_z(self, qubit: int) -> float:
        mean, one = ctypes.c_double(), ctypes.c_int32
        letters, wires = (ctypes.pointer(ctypes.pointer(one(number))) for number in (_PAULI_Z, qubit))
        self._call(
            "ComputeExpectationOnPauliBasis",
            self._state,
            ctypes.byref(mean),
            letters,
            1,
            wires,
            ctypes.byref(one(1)),
        )
        self._call("StateVectorSynchronize", self._state)
        return mean.value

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
