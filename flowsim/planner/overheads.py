"""What a run holds besides its engine's buffers: the process itself, and the results.

The figures are upper bounds on resident sizes; `benchmarks/memory.py` holds them against measurements.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from flowsim.circuit.operations import Circuit, Gate, Measure, Reset, Snapshot
from flowsim.circuit.requests import Amplitudes, Counts, Expectation, Probabilities, Request
from flowsim.config.point import Point
from flowsim.devices.gpu import CONTEXT_BYTES
from flowsim.engines.protocol import MAX_OUTCOMES
from flowsim.planner.flow import flow_of
from flowsim.planner.route import Route
from flowsim.planner.simplify.commuting import Z, gate_letters
from flowsim.planner.target import Target
from flowsim.records.plan import Allocation
from flowsim.records.settings import EngineSettings
from flowsim.records.units import KIB, MIB

RUNTIME = "runtime"
RESULTS = "results"

_PYTHON_BYTES = 56 * MIB
"""The interpreter with NumPy, pydantic and flowsim's modules."""
_QASM_READER_BYTES = 40 * MIB
_RUNNING_BYTES = 16 * MIB
"""The executor's modules, the archive, the printed tables and the allocator's slack."""
_THREAD_BYTES = 1 * MIB
_LIBRARY_BYTES = {
    "llvmlite.binding": 52 * MIB,
    "scipy.linalg": 32 * MIB,
    "scipy.optimize": 56 * MIB,
    "cupy": 480 * MIB,
}
_GPU_LINEAR_ALGEBRA_BYTES = 800 * MIB

_LOADED_OPERATION_BYTES = 400
_LOADING_OPERATION_BYTES = 2 * KIB
_RUNNING_OPERATION_BYTES = 700
_CACHED_OPERATION_BYTES, _MOST_CACHED_OPERATIONS = 3 * KIB, 1 << 15
_POINT_BYTES = 4 * KIB
_ROUNDING_BYTES = 8 * MIB

_ENTRY_BYTES, _ENTRY_BYTES_PER_BIT = 200, 4
_PACKED_COPIES = 3

LARGE_TEXT_BYTES = 16 * MIB
"""Results past this size are turned into text only once the engine has given its memory back."""

_KEEP_BASIS_STATES = frozenset({"x", "y", "cx", "cy", "ccx", "c3x", "c4x", "swap", "cswap", "iswap", "dcx"})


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
    held = _PYTHON_BYTES + bulk.operations * _LOADED_OPERATION_BYTES
    held = max(held, machine.process_bytes) if machine.is_here else held + _QASM_READER_BYTES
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
        names = names - {"scipy.linalg"} | {"scipy.optimize"}
    size = sum(_LIBRARY_BYTES[name] for name in names - target.machine.loaded)
    if target.gpu:
        size += _GPU_LINEAR_ALGEBRA_BYTES * (is_mps or settings.engine != "native")
    return size


def text_bytes(entries: int, width: int) -> int:
    """Bitstrings with their numbers as Python objects, and as JSON on its way to the disk."""
    return entries * (_ENTRY_BYTES + _ENTRY_BYTES_PER_BIT * width)


def results_bytes(point: Point, freed: int) -> int:
    """The most that a point's outputs add to the peak, if closing the engine frees this much."""
    snapshots = flow_of(point.circuit).snapshots
    packed = text = 0
    for request in point.outputs.values():
        entries, width = _entries(point.circuit, request)
        entries *= snapshots.get(request.at or "", 1)
        packed += entries * _PACKED_COPIES * (width // 8 + 16)
        text += text_bytes(entries, width)
    return packed + max(min(text, LARGE_TEXT_BYTES), text - freed)


def _entries(circuit: Circuit, request: Request) -> tuple[int, int]:
    """The most numbers that a value can hold, and the bits in each one's key."""
    if isinstance(request, Expectation):
        return len(request.observables), 0
    if isinstance(request, Amplitudes):
        return 2 * len(request.bitstrings), circuit.qubits
    if not isinstance(request, Counts | Probabilities):
        return 1, 0
    width = len(request.bits or request.qubits or ())
    if isinstance(request, Probabilities) and request.bitstrings is not None:
        return len(request.bitstrings), width
    most = request.shots if isinstance(request, Counts) else MAX_OUTCOMES
    return min(most, 1 << _random_bits(circuit, min(width, most.bit_length()))), width


def _random_bits(circuit: Circuit, enough: int) -> int:
    """A bound on log2 of the number of outcomes: only some gates turn a basis state into several.

    >>> _random_bits(Circuit(3, (Gate("h", (0,)), Gate("cx", (0, 1)), Gate("rzz", (1, 2), (0.3,)))), 3)
    1
    """
    if circuit.initial_state or circuit.readout:
        return enough
    bits = 0
    for operation in circuit.operations:
        if not isinstance(operation, Gate | Measure | Reset | Snapshot):
            return enough
        if isinstance(operation, Gate) and operation.name not in _KEEP_BASIS_STATES:
            bits += sum(letter != Z for letter in gate_letters(operation))
        if bits >= enough:
            return enough
    return bits
