"""What the process holds besides its engine's buffers and its results.

The figures are upper bounds on resident sizes; `benchmarks/memory.py` holds them against measurements.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flowsim.circuit.operations import Channel, Circuit, Gate, walk
from flowsim.config.point import Objective, Point
from flowsim.devices.gpu import CONTEXT_BYTES
from flowsim.planner.route import Route
from flowsim.planner.target import Target
from flowsim.records.machine import Gpu, Machine
from flowsim.records.plan import Allocation, PointPlan, Space
from flowsim.records.settings import EngineName, EngineSettings, Optimizer
from flowsim.records.units import KIB, MIB

RUNTIME, SEARCH = "runtime", "optimiser"


class EngineKind(NamedTuple):
    """What decides the libraries that a point loads."""

    is_mps: bool
    engine: EngineName
    on_gpu: bool

    @classmethod
    def of(cls, plan: EngineSettings | PointPlan, gpu: Gpu | None) -> "EngineKind":
        return cls(plan.method == "mps", plan.engine, gpu is not None)


_PYTHON_BYTES = 64 * MIB
"""The interpreter with NumPy, pydantic and flowsim's modules."""
_RUNNING_BYTES = 8 * MIB
"""The archive, the printed tables and the allocator's slack."""
_THREAD_BYTES = 1 * MIB
_LIBRARY_BYTES = {
    # Twice the usual: where Linux caches the file in large pages, each one that is touched counts in full.
    "llvmlite.binding": 100 * MIB,
    "openqasm3": 8 * MIB,
    "qiskit": 48 * MIB,
    "scipy.linalg": 32 * MIB,
    "scipy.optimize": 24 * MIB,
    "cupy": 420 * MIB,
}
_GPU_LIBRARY_HOST_BYTES = {
    EngineKind(False, "cuquantum", True): 100 * MIB,
    EngineKind(True, "native", True): 400 * MIB,
    EngineKind(True, "cuquantum", True): 850 * MIB,
}
_LINGERING_BYTES: dict[Space, int] = {"host": 40 * MIB, "device": 256 * MIB}
"""What another kind of engine leaves behind once it is closed: a compiler's heap, or libraries' handles."""

_LOADED_OPERATION_BYTES = 400
_LOADING_OPERATION_BYTES = 2 * KIB
_RUNNING_OPERATION_BYTES = 700
_CACHED_OPERATION_BYTES, _MOST_CACHED_OPERATIONS = 3 * KIB, 1 << 15
_POINT_BYTES = 4 * KIB
_MATRIX_TEMPORARIES = 6
_ROUNDING_BYTES = 8 * MIB
_SQUARES: dict[Optimizer, int] = {"l-bfgs-b": 0, "nelder-mead": 5, "cobyla": 16}
"""How many arrays an optimiser holds at once whose sides are the number of parameters."""
MOST_HANDED_OVER = 200
"""Up to this many parameters, a default search whose line search fails goes on without gradients."""


@dataclass(frozen=True)
class Bulk:
    """The size of a whole experiment, which stays in memory while any of its points runs."""

    points: int
    operations: int
    optimises: bool
    matrix_bytes: int = 0
    """Wide unitaries and Kraus operators, with what is derived from them."""
    kinds: frozenset[EngineKind] = frozenset()
    """Those of all its points, once they are known. A library is never unloaded."""

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Bulk":
        circuits = {point.circuit for point in points}
        operations = sum(len(circuit.operations) for circuit in circuits)
        return cls(len(points), operations, any(point.objective for point in points), _matrix_bytes(circuits))


def _matrix_bytes(circuits: Iterable[Circuit]) -> int:
    """Each is held with a conjugate or a stack of its own. Checking or converting one takes several more."""
    sizes: dict[int, int] = {}
    for operation in (one for circuit in circuits for one in walk(circuit.operations)):
        if isinstance(operation, Channel) and len(operation.qubits) > 2:
            # As a matrix on a density matrix, or over all Pauli strings.
            sizes[id(operation.kraus)] = 16 << 4 * len(operation.qubits)
        elif isinstance(operation, Gate) and operation.matrix is not None and len(operation.qubits) > 2:
            sizes[id(operation.matrix)] = operation.matrix.nbytes
    return 2 * sum(sizes.values()) + _MATRIX_TEMPORARIES * max(sizes.values(), default=0)


def runtime_rows(
    point: Point, route: Route, settings: EngineSettings, target: Target, bulk: Bulk
) -> list[Allocation]:
    """The process as the operating system and the driver count it, with what it has yet to load."""
    machine = target.machine
    loaded = machine.loaded if machine.is_here else {"qiskit"}
    # The tables' figures come first, so that `plan` and `run` agree though their processes differ a little.
    held = (
        _PYTHON_BYTES
        + bulk.operations * _LOADED_OPERATION_BYTES
        + sum(map(_LIBRARY_BYTES.__getitem__, loaded))
    )
    held = max(held, machine.process_bytes)
    size = held + _RUNNING_BYTES + bulk.points * _POINT_BYTES + target.threads * _THREAD_BYTES
    kind = EngineKind.of(settings, target.gpu)
    others = bulk.kinds - {kind}
    size += _library_bytes(others | {kind}, machine, bulk) + _LINGERING_BYTES["host"] * bool(others)
    size += _schedule_bytes(point, route, bulk) + bulk.matrix_bytes
    # Reading a large file may have taken more than the run will.
    size = max(size, min(machine.process_peak_bytes, held + bulk.operations * _LOADING_OPERATION_BYTES))
    rows = [Allocation(RUNTIME, "host", size + -size % _ROUNDING_BYTES, estimate=not machine.is_here)]
    if target.gpu:
        context = CONTEXT_BYTES + _LINGERING_BYTES["device"] * any(other.on_gpu for other in others)
        rows.append(Allocation(RUNTIME, "device", context, estimate=not machine.is_here))
    return rows


def search_row(objective: Objective, optimizer: Optimizer) -> Allocation:
    """SciPy's arrays. The history is on the disk. L-BFGS-B may hand over to COBYLA."""
    count = len(objective.symbols)
    may_hand_over = optimizer == "l-bfgs-b" and objective.optimizer is None and count <= MOST_HANDED_OVER
    squares = _SQUARES["cobyla" if may_hand_over else optimizer]
    return Allocation(SEARCH, "host", 2 * MIB + count * (KIB + 8 * squares * count))


def _schedule_bytes(point: Point, route: Route, bulk: Bulk) -> int:
    """An engine counts the schedules of the job in hand; those of other parts and points linger too."""
    lengths = [len(part.circuit.operations) for part in route.parts]
    every = sum(lengths) * bulk.operations // max(len(point.circuit.operations), 1)
    others = min(every - max(lengths, default=0), _MOST_CACHED_OPERATIONS)
    return every * _RUNNING_OPERATION_BYTES + max(others, 0) * _CACHED_OPERATION_BYTES


def _library_bytes(kinds: frozenset[EngineKind], machine: Machine, bulk: Bulk) -> int:
    names = {
        "cupy" if on_gpu else "scipy.linalg" if is_mps else "llvmlite.binding" for is_mps, _, on_gpu in kinds
    }
    if bulk.optimises:
        names |= {"scipy.linalg", "scipy.optimize"}
    size = sum(_LIBRARY_BYTES[name] for name in names - machine.loaded)
    return size + max(_GPU_LIBRARY_HOST_BYTES.get(kind, 0) for kind in kinds)
