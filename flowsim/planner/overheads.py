"""What the process holds besides its engine's buffers and its results.

The figures are upper bounds on resident sizes; `benchmarks/memory.py` holds them against measurements.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from flowsim.config.point import Point
from flowsim.devices.gpu import CONTEXT_BYTES
from flowsim.planner.route import Route
from flowsim.planner.target import Target
from flowsim.records.plan import Allocation
from flowsim.records.settings import EngineSettings
from flowsim.records.units import KIB, MIB

RUNTIME = "runtime"

_PYTHON_BYTES = 64 * MIB
"""The interpreter with NumPy, pydantic and flowsim's modules."""
_RUNNING_BYTES = 8 * MIB
"""The archive, the printed tables and the allocator's slack."""
_THREAD_BYTES = 1 * MIB
_LIBRARY_BYTES = {
    "llvmlite.binding": 52 * MIB,
    "openqasm3": 8 * MIB,
    "qiskit": 48 * MIB,
    "scipy.linalg": 32 * MIB,
    "scipy.optimize": 24 * MIB,
    "cupy": 480 * MIB,
}
_GPU_LINEAR_ALGEBRA_BYTES = 800 * MIB

_LOADED_OPERATION_BYTES = 400
_LOADING_OPERATION_BYTES = 2 * KIB
_RUNNING_OPERATION_BYTES = 700
_CACHED_OPERATION_BYTES, _MOST_CACHED_OPERATIONS = 3 * KIB, 1 << 15
_POINT_BYTES = 4 * KIB
_ROUNDING_BYTES = 8 * MIB


@dataclass(frozen=True)
class Bulk:
    """The size of a whole experiment, which stays in memory while any of its points runs."""

    points: int
    operations: int
    optimises: bool

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Bulk":
        operations = sum(len(circuit.operations) for circuit in {point.circuit for point in points})
        return cls(len(points), operations, any(point.objective for point in points))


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
    size += _library_bytes(settings, target, bulk)
    size += _schedule_bytes(point, route, bulk)
    # Reading a large file may have taken more than the run will.
    size = max(size, min(machine.process_peak_bytes, held + bulk.operations * _LOADING_OPERATION_BYTES))
    rows = [Allocation(RUNTIME, "host", size + -size % _ROUNDING_BYTES, estimate=not machine.is_here)]
    if target.gpu:
        rows.append(Allocation(RUNTIME, "device", CONTEXT_BYTES, estimate=not machine.is_here))
    return rows


def _schedule_bytes(point: Point, route: Route, bulk: Bulk) -> int:
    """An engine counts the schedules of the job in hand; those of other parts and points linger too."""
    lengths = [len(part.circuit.operations) for part in route.parts]
    every = sum(lengths) * bulk.operations // max(len(point.circuit.operations), 1)
    others = min(every - max(lengths, default=0), _MOST_CACHED_OPERATIONS)
    return every * _RUNNING_OPERATION_BYTES + max(others, 0) * _CACHED_OPERATION_BYTES


def _library_bytes(settings: EngineSettings, target: Target, bulk: Bulk) -> int:
    is_mps = settings.method == "mps"
    names = {"cupy" if target.gpu else "scipy.linalg" if is_mps else "llvmlite.binding"}
    if bulk.optimises:
        names |= {"scipy.linalg", "scipy.optimize"}
    size = sum(_LIBRARY_BYTES[name] for name in names - target.machine.loaded)
    if target.gpu:
        size += _GPU_LINEAR_ALGEBRA_BYTES * (is_mps or settings.engine != "native")
    return size
