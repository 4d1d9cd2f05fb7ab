"""What the process holds besides its methods' buffers: the runtime, the optimiser and the results.

The figures are upper bounds on resident sizes; `benchmarks/memory.py` holds them against measurements.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Channel, Circuit, Gate, walk
from flowsim.config.point import Objective, Point
from flowsim.config.points import Points
from flowsim.devices.gpu import CONTEXT_BYTES
from flowsim.methods.runner import Task
from flowsim.outputs.tables import row_bytes, sorting_bytes, text_bytes
from flowsim.records.machine import Machine
from flowsim.records.plan import Allocation, Space
from flowsim.records.settings import Optimizer
from flowsim.records.text import KIB, MIB

RUNTIME, SEARCH, RESULTS = "runtime", "optimiser", "results"
LARGE_TEXT_BYTES = 16 * MIB
"""Results past this size are turned into text only once the methods have given their memory back."""

_SORTING_BATCH_BYTES = MIB
_PYTHON_BYTES = 64 * MIB
"""The interpreter with NumPy, pydantic and flowsim's modules."""
_RUNNING_BYTES = 8 * MIB
"""The archive, the printed tables and the allocator's slack."""
_THREAD_BYTES = 1 * MIB
_LIBRARY_BYTES = {
    "openqasm3": 8 * MIB,
    "qiskit": 48 * MIB,
    "scipy.linalg": 32 * MIB,
    "scipy.optimize": 24 * MIB,
    "cupy": 420 * MIB,
}
_LINGERING_BYTES: dict[Space, int] = {"host": 40 * MIB, "device": 256 * MIB}
"""What another kind of engine leaves behind once it is closed: a compiler's heap, or libraries' handles."""

_LOADED_OPERATION_BYTES = 400
_LOADING_OPERATION_BYTES = 2 * KIB
_RUNNING_OPERATION_BYTES = 700
_CACHED_OPERATION_BYTES, _MOST_CACHED_OPERATIONS = 3 * KIB, 1 << 15
_POINT_BYTES, _ROW_BYTES, _SETTING_BYTES, _CHECK_BYTES = 4 * KIB, 640, 40, 256
_SUMMED_POINT_BYTES, _SUMMED_NUMBER_BYTES = 2 * KIB, 320
_MATRIX_TEMPORARIES = 6
_ROUNDING_BYTES = 8 * MIB
_SQUARES: dict[Optimizer, int] = {"l-bfgs-b": 0, "nelder-mead": 5, "cobyla": 16, "spsa": 0}
"""How many arrays an optimiser holds at once whose sides are the number of parameters."""
MOST_HANDED_OVER = 200
"""Up to this many parameters, a default search whose line search fails goes on without gradients."""


class Footprint(NamedTuple):
    """The libraries that a method loads, with their sizes."""

    libraries: tuple[tuple[str, int], ...]
    on_gpu: bool


@dataclass(frozen=True)
class ExperimentSize:
    """The size of a whole experiment, which stays in memory while any of its points runs."""

    point_bytes: int
    operations: int
    optimises: bool
    matrix_bytes: int = 0
    """Wide unitaries and Kraus operators, with what is derived from them."""
    footprints: frozenset[Footprint] = frozenset()
    """Those of all its points, once they are known. A library is never unloaded."""

    @classmethod
    def of(cls, points: Points, loaded: frozenset[Footprint] = frozenset()) -> "ExperimentSize":
        distinct = points.distinct
        circuits = {point.circuit for point in distinct}
        operations = sum(len(circuit.operations) for circuit in circuits)
        row = _ROW_BYTES + max(
            _SETTING_BYTES * len(one.settings) + _CHECK_BYTES * len(one.checks) for one in distinct
        )
        size = len(distinct) * _POINT_BYTES + len(points) * row
        searches = any(point.objective and point.objective.is_search for point in distinct)
        searches = searches or any(summary.fit == "exponential" for summary in points.summaries)
        return cls(size + _summary_bytes(points), operations, searches, _matrix_bytes(circuits), loaded)


def _summary_bytes(points: Points) -> int:
    """Every point's numbers are held while they are summed up, and a summary may have half as many."""
    total = 0
    for summary in points.summaries:
        for owner, count in Counter(points.owners).items():
            point = points.models[owner].point
            request = point.outputs[summary.output]
            passes = flow_of(point.circuit).snapshots.get(request.at or "", 1)
            total += count * (
                _SUMMED_POINT_BYTES + _SUMMED_NUMBER_BYTES * passes * request.size(point.circuit).entries
            )
    return total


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
    point: Point, tasks: Sequence[Task], own: frozenset[Footprint], machine: Machine, size: ExperimentSize
) -> list[Allocation]:
    """The process as the operating system and the driver count it, with what it has yet to load."""
    others, every = size.footprints - own, size.footprints | own
    needed = {name: amount for footprint in every for name, amount in footprint.libraries}
    shared = ["cupy"] * any(one.on_gpu for one in every) + ["scipy.linalg", "scipy.optimize"] * size.optimises
    needed |= {name: _LIBRARY_BYTES[name] for name in shared}
    loaded = machine.loaded if machine.is_here else {"qiskit"}
    # The tables' figures come first, so that `plan` and `run` agree though their processes differ a little.
    held = _PYTHON_BYTES + size.operations * _LOADED_OPERATION_BYTES
    held += sum(amount for name, amount in (_LIBRARY_BYTES | needed).items() if name in loaded)
    held = max(held, machine.process_bytes)
    total = held + _RUNNING_BYTES + size.point_bytes + _THREAD_BYTES * (point.budget.threads or machine.cores)
    total += sum(amount for name, amount in needed.items() if name not in loaded)
    total += _LINGERING_BYTES["host"] * bool(others) + _schedule_bytes(point, tasks, size) + size.matrix_bytes
    # Reading a large file may have taken more than the run will.
    total = max(total, min(machine.process_peak_bytes, held + size.operations * _LOADING_OPERATION_BYTES))
    rows = [Allocation(RUNTIME, "host", total + -total % _ROUNDING_BYTES, estimate=not machine.is_here)]
    if any(one.on_gpu for one in own):
        context = CONTEXT_BYTES + _LINGERING_BYTES["device"] * any(other.on_gpu for other in others)
        rows.append(Allocation(RUNTIME, "device", context, estimate=not machine.is_here))
    return rows


def results_bytes(point: Point, freed: int) -> int:
    """The most that a point's outputs add to the peak, if closing its methods frees this much."""
    snapshots = flow_of(point.circuit).snapshots
    tables = sorting = text = 0
    for request in point.outputs.values():
        entries, width, rows = request.size(point.circuit)
        passes = snapshots.get(request.at or "", 1)
        # A mean over trajectories keeps a second table, for its standard errors.
        tables += 2 * passes * rows * row_bytes(width)
        sorting = max(sorting, rows * sorting_bytes(width) + _SORTING_BATCH_BYTES * bool(rows))
        text += text_bytes(passes * entries, width)
    return tables + max(sorting, min(text, LARGE_TEXT_BYTES), text - freed)


def search_row(objective: Objective, optimizer: Optimizer) -> Allocation:
    """SciPy's arrays. The history is on the disk. L-BFGS-B may hand over to COBYLA."""
    count = len(objective.symbols)
    may_hand_over = optimizer == "l-bfgs-b" and objective.optimizer is None and count <= MOST_HANDED_OVER
    squares = _SQUARES["cobyla" if may_hand_over else optimizer]
    return Allocation(SEARCH, "host", 2 * MIB + count * (objective.together * KIB + 8 * squares * count))


def _schedule_bytes(point: Point, tasks: Sequence[Task], size: ExperimentSize) -> int:
    """A method counts the schedules of the task in hand; those of other tasks and points linger too."""
    lengths = [len(task.circuit.operations) for task in tasks]
    every = sum(lengths) * size.operations // max(len(point.circuit.operations), 1)
    others = min(every - max(lengths, default=0), _MOST_CACHED_OPERATIONS)
    return every * _RUNNING_OPERATION_BYTES + max(others, 0) * _CACHED_OPERATION_BYTES
